//! Restores one deleted tenant from a backup into a running cluster.
//!
//! The operator's command drives the steps, and passes the tenant's directory entry to each:
//!
//! ```text
//! step      directory                      the tenant's shard
//! begin     Restoring, with a lease        -
//! load…     the lease is renewed           Arriving
//! finish    Serving, and logged            Serving, and silent
//! ```
//!
//! If the command dies, its lease lapses, and the directory's leader deletes the tenant again.
//!
//! # Invariants
//!
//! - The restore has a placement epoch of its own, which is its time in milliseconds. That is above any epoch
//!   that the tenant has had, so a late API call of the deleted tenant, or a step of an earlier attempt, is refused.
//! - Nothing is served before `finish`, which withdraws the same things as a full restore.

use std::time::Duration;

use countersign_core::commands::restore::Restore;
use countersign_core::commands::tenant::Transfer;
use countersign_core::machine::{Maintenance, Operation};
use countersign_core::model::{CommandOutput, DirectoryEntry, DirectoryState, Placement, PlacementState};
use countersign_core::state::Row;
use countersign_core::{Error, IdKey, Result, Timestamp};

use crate::Node;

const LEASE_SECONDS: u64 = 30;
/// How often the directory's leader looks at a restore that is under way.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

impl Node {
    /// Lists the tenant of a backup as being restored, and returns the entry to pass to the other steps.
    pub async fn begin_tenant_restore(
        &self,
        backed_up: DirectoryEntry,
        backed_up_at: Timestamp,
        id_key: &IdKey,
    ) -> Result<DirectoryEntry> {
        // The ids of API keys are keyed hashes, so none of the tenant's keys would be found under another id key.
        if id_key.token_id("") != self.id_key()?.token_id("") {
            return Err(Error::conflict(
                "the backup is of another cluster, so only a full restore can use it",
            ));
        }

        let now = self.context.host.now();
        let has_shard = (backed_up.shard as usize) < self.local_plan()?.shards.len();
        let entry = DirectoryEntry {
            shard: if has_shard { backed_up.shard } else { 0 },
            placement_epoch: now.millis(),
            state: DirectoryState::Restoring { backed_up_at, until: now.plus_seconds(LEASE_SECONDS) },
            ..backed_up
        };
        self.execute_in_directory(Operation::BeginTenantRestore(Box::new(entry.clone()))).await?;
        Ok(entry)
    }

    pub async fn load_tenant_rows(&self, entry: &DirectoryEntry, rows: Vec<Row>) -> Result<()> {
        self.run_step(entry, Operation::Transfer(Transfer::Import(rows))).await.map(drop)
    }

    /// Starts serving the tenant. All of its rows must have been loaded.
    pub async fn finish_tenant_restore(&self, entry: &DirectoryEntry) -> Result<()> {
        let DirectoryState::Restoring { backed_up_at, .. } = entry.state else { return Err(abandoned()) };
        let restore = Restore { backed_up_at, directory: None, silences: Some(true) };
        while self.run_step(entry, Operation::Restore(Box::new(restore.clone()))).await?
            == CommandOutput::MoreToDo
        {}

        let listed = self.current_entry(entry).await?;
        if listed.state.is_restoring() {
            self.mark_reconciled(listed).await?;
        }
        // The lease may have lapsed just before that.
        self.current_entry(entry).await.map(drop)
    }

    /// Deletes a tenant whose restore has failed, without waiting for its lease to lapse. Returns whether the
    /// restore had finished after all, in which case the tenant stays.
    pub async fn abandon_tenant_restore(&self, entry: &DirectoryEntry) -> Result<bool> {
        if let Some(listed) =
            self.find_current_entry(entry).await?.filter(|listed| listed.state.is_restoring())
        {
            self.maintain_directory(Maintenance::AbandonTenantRestore(Box::new(listed))).await?;
            self.reconcile_now.notify_waiters();
        }
        Ok(self.find_current_entry(entry).await?.is_some_and(|listed| !listed.state.is_restoring()))
    }

    /// Completes or abandons a restore whose command has died. `until` is the end of its lease.
    pub(crate) async fn watch_tenant_restore(&self, entry: &DirectoryEntry, until: Timestamp) -> Result<()> {
        if self.context.host.now() <= until {
            tokio::time::sleep(WATCH_INTERVAL).await;
            return Ok(());
        }
        let finished = Placement { epoch: entry.placement_epoch, state: PlacementState::Serving };
        if self.read_tenant_page(entry.shard, entry.id, None).await?.placement == Some(finished) {
            return self.mark_reconciled(entry.clone()).await;
        }
        tracing::warn!(tenant = %entry.name, "its restore was interrupted, so what was loaded is being removed");
        self.maintain_directory(Maintenance::AbandonTenantRestore(Box::new(entry.clone()))).await
    }

    /// Renews the lease if half of it has passed, and commits `operation` in the tenant's shard.
    async fn run_step(&self, entry: &DirectoryEntry, operation: Operation) -> Result<CommandOutput> {
        let mut listed = self.current_entry(entry).await?;
        let now = self.context.host.now();
        if let DirectoryState::Restoring { until, .. } = &mut listed.state
            && *until < now.plus_seconds(LEASE_SECONDS / 2)
        {
            *until = now.plus_seconds(LEASE_SECONDS);
            self.maintain_directory(Maintenance::RenewTenantRestore(Box::new(listed))).await?;
        }
        self.execute(entry.shard, entry.id, entry.placement_epoch, operation).await
    }

    /// The directory's entry for the restore that began with `entry`.
    async fn find_current_entry(&self, entry: &DirectoryEntry) -> Result<Option<DirectoryEntry>> {
        let listed = self.read_directory(|view| view.find_directory_entry_by_id(entry.id)).await?;
        Ok(listed.filter(|listed| listed.placement_epoch == entry.placement_epoch))
    }

    async fn current_entry(&self, entry: &DirectoryEntry) -> Result<DirectoryEntry> {
        self.find_current_entry(entry).await?.ok_or_else(abandoned)
    }
}

fn abandoned() -> Error {
    Error::conflict("the restore paused for too long, or the tenant was deleted meanwhile: start it again")
}
