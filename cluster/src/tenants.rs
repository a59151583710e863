//! Makes, moves and removes tenants, as the directory says.
//!
//! A listing stays unsettled until its shards are in line with it. The leader of shard 0 works on
//! each such listing from its first step, and every step is safe to repeat, so a crash anywhere
//! ends with the tenant in exactly one shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::identity::wire::{CredentialSpec, IssuedCredential, Signing, TenantInfo};
use countersign_core::identity::{
    Listing, ListingState, NewCredential, Placement, Presence, Provision, count_tenants,
};
use countersign_core::machine::{Chore, Op, Reply};
use countersign_core::state::{Key, table};
use countersign_core::transfer::Transfer;
use countersign_core::{Name, Result, TenantId};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use crate::Node;
use crate::link::down;
use crate::route::Excerpt;

const INTERVAL: Duration = Duration::from_millis(250);
/// How many unsettled listings are worked on at once.
const AT_ONCE: usize = 64;

/// Logs how far a move has got. The simulation cuts the power at these lines.
fn moving(listing: &Listing, step: &str) {
    tracing::info!(tenant = %listing.name, step, shard = listing.shard, "the tenant is moving");
}

impl Node {
    /// What a tenant of this name would be listed as if it were new: in the shard with the fewest.
    /// This reads the whole directory.
    pub fn new_directory_entry(&self, name: Name) -> Result<Listing> {
        let (host, plan) = (&self.context.host, self.plan()?);
        let tenants = match plan.shards.len() {
            1 => Vec::new(),
            shards => count_tenants(self.replica(0)?.shard.peek().view(TenantId::DEFAULT), shards)?,
        };
        let id = TenantId(host.random());
        Ok(Listing::new(id, name, self.context.vault.conceal(id, &host.random::<32>()), plan.place(&tenants)))
    }

    /// Does at once what a changed listing's caller must be able to rely on, and leaves the rest
    /// to the steward. Gives the owner's credential, until that has been used.
    pub async fn apply_directory_entry(&self, listing: &Listing) -> Result<Option<IssuedCredential>> {
        self.news.notify_waiters();
        let (host, vault) = (&self.context.host, &self.context.vault);
        match listing.state {
            ListingState::Serving => {
                let spec = CredentialSpec { signing: Some(Signing::Hmac), ..CredentialSpec::default() };
                let (owner, shown) = spec.mint(vault, listing.id, [host.random(), host.random()])?;
                let issued =
                    self.provision(listing, Some(owner)).await? == Reply::Provisioned { owner_issued: true };
                Ok(issued.then_some(shown))
            }
            ListingState::Deleted { also } => {
                for shard in also.into_iter().chain([listing.shard]) {
                    self.transfer(listing, shard, listing.epoch, Transfer::Purge).await?;
                }
                Ok(None)
            }
            ListingState::Moving { .. } | ListingState::Moved { .. } => Ok(None),
        }
    }

    /// A listing with its usage, if its shard can say.
    pub async fn tenant_info(&self, listing: Listing) -> TenantInfo {
        let asked = timeout(4 * INTERVAL, self.excerpt(listing.shard, listing.id, None)).await;
        match asked.unwrap_or_else(|_| Err(down("its shard does not answer"))) {
            Ok(excerpt) => TenantInfo::new(listing, excerpt.ledger.as_ref()),
            Err(fault) => TenantInfo { error: Some(fault.message), ..TenantInfo::new(listing, None) },
        }
    }

    pub(crate) async fn steward(self: Arc<Self>) {
        let (mut tasks, mut busy) = (JoinSet::new(), BTreeMap::<TenantId, AbortHandle>::new());
        let mut last = None;
        loop {
            let news = self.news.notified();
            while tasks.try_join_next().is_some() {}
            busy.retain(|_, task| !task.is_finished());
            match self.replica(0).ok().filter(|first| first.group.leads()) {
                Some(first) => {
                    let (state, room) = (first.shard.peek(), AT_ONCE.saturating_sub(busy.len()));
                    let rows = || state.view(TenantId::DEFAULT).rows(table::UNSETTLED);
                    // Round and round, so that those that cannot be settled do not shut out the rest.
                    let unsettled = rows().after(last.as_ref()).chain(rows()).map_while(Result::ok);
                    for (tenant, listing) in unsettled
                        .filter(|(tenant, _)| !busy.contains_key(tenant))
                        .take(room)
                        .collect::<Vec<_>>()
                    {
                        last = Some(tenant);
                        busy.entry(tenant).or_insert_with(|| tasks.spawn(self.clone().settle(listing)));
                    }
                }
                None => tasks.abort_all(),
            }
            timeout(INTERVAL, news).await.ok();
        }
    }

    async fn settle(self: Arc<Self>, listing: Listing) {
        let settled = async {
            match listing.state {
                ListingState::Serving => drop(self.provision(&listing, None).await?),
                ListingState::Moving { to } => self.carry(&listing, to).await?,
                ListingState::Moved { from } => {
                    moving(&listing, "switched");
                    self.purge(&listing, from, listing.epoch - 1).await?;
                    moving(&listing, "purged");
                }
                ListingState::Deleted { also } => {
                    for shard in also.into_iter().chain([listing.shard]) {
                        self.purge(&listing, shard, listing.epoch).await?;
                    }
                }
            }
            self.execute(0, TenantId::DEFAULT, 0, Op::Chore(Chore::Settled(Box::new(listing.clone())))).await
        };
        match settled.await {
            Ok(_) => self.news.notify_waiters(),
            Err(fault) => {
                tracing::warn!(tenant = %listing.name, "its shards are not yet as listed: {fault}");
                tokio::time::sleep(4 * INTERVAL).await;
            }
        }
    }

    async fn provision(&self, listing: &Listing, owner: Option<NewCredential>) -> Result<Reply> {
        self.execute(
            listing.shard,
            listing.id,
            listing.epoch,
            Op::Provision(Box::new(Provision { listing: listing.clone(), owner })),
        )
        .await
    }

    async fn transfer(&self, listing: &Listing, shard: u32, epoch: u64, step: Transfer) -> Result<Reply> {
        self.execute(shard, listing.id, epoch, Op::Transfer(step)).await
    }

    async fn purge(&self, listing: &Listing, shard: u32, epoch: u64) -> Result<()> {
        while self.transfer(listing, shard, epoch, Transfer::Purge).await? == Reply::More {}
        Ok(())
    }

    /// Copies a tenant to the shard `to`, and has that serve it.
    async fn carry(&self, listing: &Listing, to: u32) -> Result<()> {
        let (id, from, epoch) = (listing.id, listing.shard, listing.epoch);
        moving(listing, "listed");
        // This also shows that the new shard is up, before the tenant is stopped for its sake.
        if self.excerpt(to, id, None).await?.placement
            == Some(Placement { epoch: epoch + 1, presence: Presence::Serving })
        {
            return Ok(());
        }
        if self.begin_dump(listing).await?.1.placement.is_none() {
            self.provision(listing, None).await?;
        }
        // Entries of the audit log never change, so those that exist now go while the tenant is served.
        let logged = self.excerpt(from, id, None).await?.ledger.map_or(0, |ledger| ledger.audit.size());
        let (log, last) = (table::AUDIT.prefix(id, &()), table::AUDIT.key(id, &logged.saturating_sub(1)));
        self.copy(listing, to, &log, Some(&last)).await?;

        self.transfer(listing, from, epoch, Transfer::Freeze).await?;
        moving(listing, "frozen");
        // The live set goes last: a store takes an open request without its arguments for damage.
        let history = Key::from_slice(&[&id.0[..], &[table::HISTORY]].concat());
        self.copy(listing, to, &last, None).await?;
        self.copy(listing, to, &history, Some(&log)).await?;
        self.copy(listing, to, &Key::new(), Some(&history)).await?;
        moving(listing, "copied");
        self.transfer(listing, to, epoch + 1, Transfer::Activate).await?;
        moving(listing, "activated");
        Ok(())
    }

    /// Copies a tenant's rows from `after` one key, and `through` another or to the end.
    async fn copy(&self, listing: &Listing, to: u32, after: &Key, through: Option<&Key>) -> Result<()> {
        let read = async |after| {
            let Excerpt { placement, mut rows, .. } =
                self.excerpt(listing.shard, listing.id, Some(after)).await?;
            placement
                .filter(|it| it.epoch == listing.epoch && it.presence != Presence::Gone)
                .ok_or_else(Placement::elsewhere)?;
            rows.retain(|(key, _)| through.is_none_or(|through| key <= through));
            Ok(rows)
        };
        let mut rows = read(after.clone()).await?;
        while let Some((last, _)) = rows.last().cloned() {
            let arriving = self.transfer(listing, to, listing.epoch + 1, Transfer::Arrive(rows));
            (_, rows) = tokio::try_join!(biased; arriving, read(last))?;
        }
        Ok(())
    }
}
