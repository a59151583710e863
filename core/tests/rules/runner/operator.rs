//! The commands that stand for the node and its operator: starting, managing tenants, the clock, and
//! background work.

use countersign_core::api::TenantSpec;
use countersign_core::base::SecretKey;
use countersign_core::base::time::parse_duration;
use countersign_core::commands::audit_summary::StoreSummaryBlock;
use countersign_core::commands::reevaluate::ReevaluationChunk;
use countersign_core::commands::sweep::Sweep;
use countersign_core::commands::tenant::{
    Bootstrap, ConfiguredCredential, CopiedRows, CopyAction, CopyStep, Provision, Transfer,
};
use countersign_core::machine::{Command, Maintenance, Operation};
use countersign_core::model::{Change, CommandOutput, DirectoryEntry, DirectoryState, Signing};
use countersign_core::state::{View, table};
use countersign_core::{Digest, Name, Result, TenantId};

use super::node::all_rows;
use super::{Line, Output, ScriptRunner};

const DEFAULT: TenantId = TenantId::DEFAULT;

/// A sweeper that still has work after this many commands is taken to be stuck.
const MAX_SWEEPS: usize = 100;

impl ScriptRunner {
    /// `start [api_key=CREDENTIAL] [secret=TEXT] [member=1] [code=CODE]` starts a node that has this API key
    /// and secret in its config. `code` is that of the invite for `admin`, if the node creates one.
    pub(super) fn start(&mut self, line: &mut Line) -> Output {
        let secret = line.take::<String>("secret");
        let configured = line.take::<String>("api_key").map(|key| self.configured_credential(&key, secret));
        let seed = self.node.random::<32>();
        let agent_id = self.node.id_key.token_id("agent");
        let bootstrap = Bootstrap {
            member: line.take("member").unwrap_or(1),
            signing_key: SecretKey(seed),
            configured,
            agent: self.new_credential(DEFAULT, "agent", agent_id, Signing::None, ""),
            invite: self.node.id_key.token_id(&line.take_or("code", "welcome")),
        };

        self.tenants.insert("default".into(), DEFAULT);
        match self.node.run(DEFAULT, Operation::Bootstrap(bootstrap.into()))? {
            CommandOutput::Bootstrapped { invited: true, .. } => Ok("invited admin".into()),
            _ => Ok(String::new()),
        }
    }

    fn configured_credential(&mut self, api_key: &str, secret: Option<String>) -> ConfiguredCredential {
        let id = self.node.id_key.token_id(api_key);
        let fingerprint = self.node.id_key.token_id(&format!("{api_key} {secret:?}"));
        let signing = if secret.is_some() { Signing::Hmac } else { Signing::None };
        let credential = self.new_credential(DEFAULT, api_key, id, signing, &secret.unwrap_or_default());
        ConfiguredCredential { credential, fingerprint }
    }

    /// `tenant NAME [owner=admin] FIELD=VALUE…` creates or updates a tenant. `owner` names the credential
    /// that its owner is issued.
    pub(super) fn put_tenant(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name: Name = line.take_word();
        let owner = line.take_or("owner", "admin");
        let spec: TenantSpec = line.take_body(&[])?;

        let id = TenantId(self.node.random());
        let seed = self.node.random::<32>();
        let if_new = DirectoryEntry::new(id, name.clone(), SecretKey(seed), 0);
        let change = Change::PutTenant { name: name.clone(), update: spec.into(), if_new: if_new.into() };
        let output = self.sign_change(line, &signer, change)?;

        // A `PUT` that changes nothing leaves nothing to reconcile, but still replaces an unused credential.
        let directory = self.node.view(DEFAULT);
        let is_unchanged = output.is_empty() && all_rows(directory, table::UNRECONCILED).is_empty();
        if is_unchanged && self.provision(&directory.directory_entry(&name)?, &owner)? {
            return Ok("issued its owner".into());
        }
        Ok(output + &self.reconcile_tenants(&owner)?)
    }

    /// `delete_tenant NAME`
    pub(super) fn delete_tenant(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name = line.take_word();
        let output = self.sign_change(line, &signer, Change::DeleteTenant { name })?;
        Ok(output + &self.reconcile_tenants("admin")?)
    }

    /// Brings the shard in line with the directory, as the node does after a change to a tenant.
    fn reconcile_tenants(&mut self, owner: &str) -> Output {
        let mut output = String::new();
        for (id, entry) in all_rows(self.node.view(DEFAULT), table::UNRECONCILED) {
            self.tenants.insert(entry.name.to_string(), id);
            if matches!(entry.state, DirectoryState::Deleted { .. }) {
                while self.node.run(id, Operation::Transfer(Transfer::Purge))? == CommandOutput::MoreToDo {}
            } else if self.provision(&entry, owner)? {
                output += "issued its owner";
            }
            self.node.run_maintenance(DEFAULT, Maintenance::MarkReconciled(entry.into()))?;
        }
        Ok(output)
    }

    /// Returns whether the tenant's owner was issued a new credential with the name `owner`.
    fn provision(&mut self, entry: &DirectoryEntry, owner: &str) -> Result<bool> {
        let credentials_before = self.credentials.clone();
        let id = self.node.new_id();
        let owner = self.new_credential(entry.id, owner, id, Signing::Hmac, &id.to_string());
        let provision = Provision { entry: entry.clone(), owner: Some(owner), policy: None };

        let output = self.node.run(entry.id, Operation::Provision(provision.into()))?;
        let was_issued = output == CommandOutput::Provisioned { owner_issued: true, kept_own_policy: None };
        if !was_issued {
            self.credentials = credentials_before;
        }
        Ok(was_issued)
    }

    /// `transfer freeze|import|activate|purge epoch=N` runs one step of a move on the current shard.
    /// `transfer switch` makes the other shard the current one.
    pub(super) fn transfer(&mut self, line: &mut Line) -> Output {
        let step = match line.take_word::<String>().as_str() {
            "switch" => {
                std::mem::swap(&mut self.node.state, &mut self.other_shard);
                return Ok(String::new());
            }
            "freeze" => Transfer::Freeze,
            "import" => {
                Transfer::Import(View::new(&self.other_shard, line.tenant).raw_rows(&[], usize::MAX)?)
            }
            "activate" => Transfer::Activate,
            "purge" => Transfer::Purge,
            other => panic!("a transfer has no step {other}"),
        };
        self.apply_transfer(line, step)
    }

    /// `copy clear|write|activate epoch=N attempt=NAME step=N` runs one step of a copy on the current shard. A
    /// write makes the rows those of the other shard.
    pub(super) fn copy(&mut self, line: &mut Line) -> Output {
        let action = match line.take_word::<String>().as_str() {
            "clear" => CopyAction::Clear,
            "write" => {
                let rows = View::new(&self.other_shard, line.tenant).raw_rows(&[], usize::MAX)?;
                let own_keys =
                    self.node.view(line.tenant).raw_rows(&[], usize::MAX)?.into_iter().map(|(key, _)| key);
                let removed = own_keys.filter(|key| !self.other_shard.0.contains_key(key));
                let removed = removed.map(|key| key.to_vec().into()).collect();
                CopyAction::Write(CopiedRows { rows, removed, erases: line.has_tag("erases") })
            }
            "activate" => CopyAction::Activate,
            other => panic!("a copy has no action {other}"),
        };
        let attempt = Digest::of(line.take_or("attempt", "first").as_bytes()).truncate();
        let step = CopyStep { attempt, number: line.take("step").unwrap(), action };
        self.apply_transfer(line, Transfer::Copy(step.into()))
    }

    fn apply_transfer(&mut self, line: &mut Line, step: Transfer) -> Output {
        let command = Command::new(
            self.node.new_id(),
            line.tenant,
            line.take("epoch").unwrap(),
            Operation::Transfer(step),
        );
        let output = self.node.apply(&command)?;
        Ok(self.describe_output(line.tenant, output))
    }

    /// `wait DURATION` moves the clock forward. The sweeper does not run.
    pub(super) fn wait(&mut self, line: &mut Line) -> Output {
        self.node.now = self.node.now.plus_seconds(parse_duration(&line.take_word::<String>())?);
        Ok(String::new())
    }

    /// `rewind DURATION` sets the clock back.
    pub(super) fn rewind(&mut self, line: &mut Line) -> Output {
        self.node.now = self.node.now.minus_seconds(parse_duration(&line.take_word::<String>())?);
        Ok(String::new())
    }

    /// `sweep [clock_jump=DURATION]` runs the sweeper until it has no more work. `clock_jump` is how far
    /// the node knows that its clock has jumped ahead.
    pub(super) fn sweep(&mut self, line: &mut Line) -> Output {
        let now = self.node.now;
        let trusted_now = now.minus_seconds(line.take_seconds("clock_jump").unwrap_or(0));
        let sweep = Sweep { trusted_now, may_delete_requests: true, may_prune: true };

        for _ in 0..MAX_SWEEPS {
            if self.node.view(line.tenant).counters()?.next_sweep(now).is_none_or(|due| due > now) {
                return Ok(String::new());
            }
            let output = self.node.run_maintenance(line.tenant, Maintenance::Sweep(sweep))?;
            assert!(matches!(output, CommandOutput::Done | CommandOutput::MoreToDo), "{output:?}");
        }
        panic!("the sweeper never catches up");
    }

    /// `upkeep` ends the obsolete grants and indexes the closed requests.
    pub(super) fn upkeep(&mut self, line: &Line) -> Output {
        while self.node.view(line.tenant).counters()?.needs_upkeep() {
            self.node.run_maintenance(line.tenant, Maintenance::Upkeep)?;
        }
        Ok(String::new())
    }

    /// `summarize` stores the statistics of the audit log's next full block, and then repeats that command.
    pub(super) fn summarize(&mut self, line: &Line) -> Output {
        let Some(store) = StoreSummaryBlock::prepare(self.node.view(line.tenant))? else {
            return Ok("no block is full".into());
        };
        for _ in 0..2 {
            self.node.run_maintenance(line.tenant, Maintenance::StoreSummaryBlock(store.clone().into()))?;
        }
        Ok(String::new())
    }

    /// `reevaluate` completes the re-evaluation of open requests, if one is under way.
    pub(super) fn reevaluate(&mut self, line: &Line) -> Output {
        loop {
            let policy = self.node.policy(line.tenant);
            let Some(chunk) = ReevaluationChunk::prepare(self.node.view(line.tenant), &policy)? else {
                return Ok(String::new());
            };
            self.node.run_maintenance(line.tenant, Maintenance::Reevaluate(chunk))?;
        }
    }
}
