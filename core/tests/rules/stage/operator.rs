//! What the node does by itself, or at its operator's word: starting, tenants, moves, time and chores.

use countersign_core::api::TenantSpec;
use countersign_core::base::time::parse_duration;
use countersign_core::commands::sweep::Sweep;
use countersign_core::commands::tenant::{Bootstrap, ConfiguredCredential, Provision, Transfer};
use countersign_core::machine::{Command, Maintenance, Operation};
use countersign_core::model::{Change, CommandOutput, DirectoryEntry, DirectoryState, Signing};
use countersign_core::state::{View, table};
use countersign_core::{Name, TenantId};

use super::{Line, Said, Stage};
use crate::books;

const DEFAULT: TenantId = TenantId::DEFAULT;

impl Stage {
    /// `start [api_key=NAME] [secret=TEXT] [member=1] [code=INVITE]`. The key is the credential's name.
    pub(super) fn start(&mut self, line: &mut Line) -> Said {
        let secret = line.get::<String>("secret");
        let configured = line.get::<String>("api_key").map(|key| {
            let signing = if secret.is_some() { Signing::Hmac } else { Signing::None };
            let (id, fingerprint) =
                (self.node.keyring.token_id(&key), self.node.keyring.token_id(&format!("{key} {secret:?}")));
            ConfiguredCredential {
                credential: self.mint(DEFAULT, &key, id, signing, &secret.unwrap_or_default()),
                fingerprint,
            }
        });
        let (id, seed) = (self.node.keyring.token_id("agent"), self.node.random::<32>());
        let bootstrap = Bootstrap {
            member: line.get("member").unwrap_or(1),
            signing_key: self.node.keyring.encrypt(DEFAULT, &seed),
            configured,
            agent: self.mint(DEFAULT, "agent", id, Signing::None, ""),
            invite: self.node.keyring.token_id(&line.or("code", "welcome")),
        };
        self.tenants.insert("default".into(), DEFAULT);
        let started = self.node.run(DEFAULT, Operation::Bootstrap(bootstrap.into()))?;
        Ok(if matches!(started, CommandOutput::Bootstrapped { invited: true, .. }) {
            "invited admin"
        } else {
            ""
        }
        .into())
    }

    /// `tenant NAME [owner=admin] …` and `delete_tenant NAME`, with what the shards then do.
    pub(super) fn tenant(&mut self, line: &mut Line) -> Said {
        let (name, by, owner) = (line.word::<Name>(), line.or("by", "admin"), line.or("owner", "admin"));
        let change = if line.name == "tenant" {
            let (id, seed) = (TenantId(self.node.random()), self.node.random::<32>());
            let new = DirectoryEntry::new(id, name.clone(), self.node.keyring.encrypt(id, &seed), 0).into();
            Change::PutTenant { name, update: line.body::<TenantSpec>(&[])?.into(), if_new: new }
        } else {
            Change::DeleteTenant { name }
        };
        let mut said = self.change(line, &by, change)?;
        for (id, entry) in books::rows(self.node.view(DEFAULT), table::UNRECONCILED) {
            self.tenants.insert(entry.name.to_string(), id);
            if matches!(entry.state, DirectoryState::Deleted { .. }) {
                while self.node.run(id, Operation::Transfer(Transfer::Purge))? == CommandOutput::MoreToDo {}
            } else {
                let (known, credential) = (self.credentials.clone(), self.node.new_id());
                let owner = Some(self.mint(id, &owner, credential, Signing::Hmac, &credential.to_string()));
                match self
                    .node
                    .run(id, Operation::Provision(Provision { entry: entry.clone(), owner }.into()))?
                {
                    CommandOutput::Provisioned { owner_issued: true } => said += "issued its owner",
                    _ => self.credentials = known,
                }
            }
            self.node.run(DEFAULT, Operation::Maintenance(Maintenance::MarkReconciled(entry.into())))?;
        }
        Ok(said)
    }

    /// `transfer freeze|arrive|activate|purge epoch=N`, on the shard in view. `transfer switch` turns to the other.
    pub(super) fn transfer(&mut self, line: &mut Line) -> Said {
        let step = match line.word::<String>().as_str() {
            "switch" => {
                std::mem::swap(&mut self.node.state, &mut self.other_shard);
                return Ok(String::new());
            }
            "freeze" => Transfer::Freeze,
            "arrive" => {
                Transfer::Import(View::new(&self.other_shard, line.tenant).raw_rows(&[], usize::MAX)?)
            }
            "activate" => Transfer::Activate,
            _ => Transfer::Purge,
        };
        let (id, epoch) = (self.node.new_id(), line.get("epoch").unwrap());
        let reply = self.node.apply(&Command {
            id,
            tenant: line.tenant,
            epoch,
            operation: Operation::Transfer(step),
        })?;
        Ok(if reply == CommandOutput::MoreToDo { "more" } else { "" }.into())
    }

    /// `wait TIME`, `rewind TIME`, `review`, and `sweep [leapt=TIME]` by a clock known to be that far ahead.
    pub(super) fn chore(&mut self, line: &mut Line) -> Said {
        let now = self.node.now;
        match line.name.as_str() {
            "wait" => self.node.now = now.plus_seconds(parse_duration(&line.word::<String>())?),
            "rewind" => self.node.now = now.minus_seconds(parse_duration(&line.word::<String>())?),
            "review" => self.node.review(line.tenant)?,
            _ => {
                let trusted = now.minus_seconds(line.seconds("leapt").unwrap_or(0));
                self.node.sweep(
                    line.tenant,
                    Sweep { trusted_now: trusted, may_delete_requests: true, may_prune: true },
                )?;
            }
        }
        Ok(String::new())
    }
}
