//! Copying every tenant out of a running cluster, and into an empty node.
//!
//! Each tenant is read from one snapshot of its shard. Nothing crosses tenants, so that is a
//! consistent copy of the whole, though tenants may be moving meanwhile.

use std::sync::Arc;

use countersign_actors::store::Snapshot;
use countersign_core::identity::wire::PrincipalInfo;
use countersign_core::identity::{Listing, Presence, all_principals, find_listing, listing_of};
use countersign_core::machine::{Command, Op, Reply};
use countersign_core::restore::{Recover, Restore, is_backed_up};
use countersign_core::state::{Key, Row, table};
use countersign_core::transfer::Transfer;
use countersign_core::{Code, Id, Name, Result, TenantId, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::link::down;
use crate::nodes::Ask;
use crate::route::Excerpt;
use crate::{FrameStream, Node};

/// A backup is a `Begin`, each tenant with its rows, and an `End`. New variants go last.
#[derive(Serialize, Deserialize)]
pub enum BackupPart {
    Begin {
        at: Timestamp,
        shards: usize,
    },
    Tenant(Listing),
    /// Of the last tenant.
    Rows(Vec<Row>),
    /// A tenant whose records fail their seals, and why. A copy would give them new ones.
    Damaged(Name, String),
    End,
    /// In place of the end.
    Failed(String),
}

/// One snapshot of one tenant, an excerpt at a time.
pub(crate) enum Dump {
    Here(Arc<Snapshot>, Key),
    There(FrameStream),
}

impl Node {
    /// Sends the parts of a backup, as fast as they are taken.
    pub async fn back_up(&self, parts: mpsc::Sender<BackupPart>) {
        let send = async |part| parts.send(part).await.map_err(down);
        let all = async {
            let listings =
                self.read_directory(|view| view.rows(table::DIRECTORY).collect::<Result<Vec<_>>>()).await?;
            send(BackupPart::Begin { at: self.context.host.now(), shards: self.plan()?.shards.len() })
                .await?;
            for (name, listing) in listings {
                match self.copy_tenant(listing, &parts).await {
                    Err(fault) if fault.code == Code::IntegrityFailed && name.as_str() != "default" => {
                        send(BackupPart::Damaged(name, fault.message)).await?
                    }
                    copied => copied?,
                }
            }
            Result::<()>::Ok(())
        };
        let sent = all.await.inspect(|()| tracing::info!("the backup has been sent"));
        let sent = sent.inspect_err(|fault| tracing::warn!("the backup failed: {fault}"));
        send(sent.map_or_else(|fault| BackupPart::Failed(fault.message), |()| BackupPart::End)).await.ok();
    }

    async fn copy_tenant(&self, mut listing: Listing, parts: &mpsc::Sender<BackupPart>) -> Result<()> {
        let (tenant, send) = (listing.id, async |part| parts.send(part).await.map_err(down));
        let (mut dump, mut excerpt) = loop {
            let (dump, first) = self.begin_dump(&listing).await?;
            // A frozen tenant is whole, and one with no placement has yet to be given its first row.
            if first
                .placement
                .is_none_or(|here| matches!(here.presence, Presence::Serving | Presence::Frozen))
            {
                break (dump, first);
            }
            match self.read_directory(|view| listing_of(view, tenant)).await? {
                Some(moved) if moved.epoch != listing.epoch => listing = moved,
                Some(_) => return Err(down(format!("{} is not where the directory says", listing.name))),
                None => return Ok(()),
            }
        };
        send(BackupPart::Tenant(listing)).await?;
        while !excerpt.rows.is_empty() {
            excerpt.rows.retain(|(key, _)| is_backed_up(key));
            send(BackupPart::Rows(excerpt.rows)).await?;
            excerpt = self.next_excerpt(&mut dump, tenant).await.map_err(down)?;
        }
        Ok(())
    }

    /// Has every row of the tenant summed, so that no copy gives new seals to what was tampered with.
    pub(crate) async fn begin_dump(
        &self,
        &Listing { id: tenant, shard, .. }: &Listing,
    ) -> Result<(Dump, Excerpt)> {
        let mut dump = match self.voting(shard) {
            Ok(running) => Dump::Here(running.shard.vouched(tenant).await?, Key::new()),
            Err(_) => Dump::There(self.open_any(shard, || Ask::Dump { shard, tenant }).await?),
        };
        self.next_excerpt(&mut dump, tenant).await.map(|first| (dump, first))
    }

    async fn next_excerpt(&self, dump: &mut Dump, tenant: TenantId) -> Result<Excerpt> {
        match dump {
            Dump::There(pipe) => pipe.receive().await?,
            Dump::Here(state, after) => {
                let (state, from) = (state.clone(), after.clone());
                let excerpt =
                    self.context.host.offload(move || Excerpt::read(state.view(tenant), Some(from))).await?;
                excerpt.rows.last().into_iter().for_each(|(key, _)| *after = key.clone());
                Ok(excerpt)
            }
        }
    }

    /// Sends a tenant to the node that is making a backup.
    pub(crate) async fn dump(&self, mut pipe: FrameStream, shard: u32, tenant: TenantId) -> Result<()> {
        let running = self.voting(shard);
        pipe.send(&running.clone().map(drop)).await?;
        pipe.defer();
        let mut dump = running?.shard.vouched(tenant).await.map(|state| Dump::Here(state, Key::new()));
        loop {
            let excerpt = match &mut dump {
                Ok(dump) => self.next_excerpt(dump, tenant).await,
                Err(fault) => Err(fault.clone()),
            };
            pipe.send(&excerpt).await?;
            if excerpt?.rows.is_empty() {
                return Ok(());
            }
        }
    }

    /// Fills an empty, lone node that has the backup's number of shards. It must never have served.
    /// Gives each tenant's principals, with the credentials that work again.
    pub async fn restore(
        &self,
        parts: impl Iterator<Item = Result<BackupPart>>,
    ) -> Result<Vec<(Name, Vec<PrincipalInfo>)>> {
        self.stand_alone().await?;
        let (mut listings, mut filled, mut backed_up_at) =
            (Vec::<Listing>::new(), Vec::new(), Timestamp::default());
        for part in parts {
            match (part?, listings.last()) {
                (BackupPart::Begin { at, .. }, _) => backed_up_at = at,
                (BackupPart::Tenant(listing), _) => listings.push(listing),
                (BackupPart::Rows(rows), Some(listing)) => {
                    self.execute(listing.shard, listing.id, 0, Op::Transfer(Transfer::Arrive(rows))).await?;
                    filled.extend(Some(listing.clone()).filter(|_| filled.last() != Some(listing)));
                }
                _ => {}
            }
        }
        // The directory comes last, or the steward would make anew a tenant that is still to be served.
        filled.sort_by_key(|listing| listing.id == TenantId::DEFAULT);
        let (member, mut revived) = (self.replica(0)?.group.member, Vec::new());
        for Listing { id, name, shard, .. } in filled {
            let restore = Restore {
                backed_up_at,
                directory: (id == TenantId::DEFAULT).then(|| (listings.clone(), member)),
            };
            while self.execute(shard, id, 0, Op::Restore(Box::new(restore.clone()))).await? == Reply::More {}
            revived.push((
                name,
                self.replica(shard)?
                    .shard
                    .read(id, |view| all_principals(view, self.context.host.now()))
                    .await?,
            ));
        }
        Ok(revived)
    }

    /// Has the command `id` make the invite that `recover` gives for the tenant `name`. Gives the
    /// name of the owner that it is for.
    pub async fn recover(
        &self,
        id: Id,
        name: &Name,
        recover: impl FnOnce(TenantId) -> Recover,
    ) -> Result<Name> {
        let Listing { id: tenant, shard, epoch, .. } =
            self.read_directory(|view| find_listing(view, name)).await?;
        match self.commit(shard, Command { id, tenant, epoch, op: Op::Recover(recover(tenant)) }).await? {
            Reply::Recovered { principal } => Ok(principal),
            other => other.unexpected(),
        }
    }
}
