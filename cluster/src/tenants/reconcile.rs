//! The background task that makes the shards match the directory's unsettled entries.
//!
//! The leader of the directory shard does the work that an entry's state calls for, and then commits
//! `Maintenance::MarkReconciled`, which advances the entry:
//!
//! | State | Work | Afterwards |
//! |---|---|---|
//! | `Serving` | Create or update the tenant in its shard | Settled |
//! | `Moving` | Copy the tenant to its new shard, and activate it there | `Moved` |
//! | `Moved` | Purge the tenant's rows from its old shard | `Serving` |
//! | `Deleted` | Purge the tenant's rows | Settled |
//! | `Restoring` | None, unless the restore's lease has lapsed | `Serving` or `Deleted` |
//!
//! # Invariants
//!
//! - The entry is the only record of progress. After a failure or an election, the work for its state
//!   starts again from the beginning, so every step is safe to repeat.
//! - A former leader may still be working on an old entry. The shards refuse a step whose epoch is out of
//!   date, and `Maintenance::MarkReconciled` does nothing if the entry has changed, so that work is harmless.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::commands::tenant::Transfer;
use countersign_core::machine::{Maintenance, Operation};
use countersign_core::model::{CommandOutput, DirectoryEntry, DirectoryState};
use countersign_core::state::{View, table};
use countersign_core::{Result, TenantId};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::relocate::log_move_step;
use super::shards_of_deleted;
use crate::Node;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long to wait before retrying an entry that could not be settled.
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_WORKERS: usize = 64;

/// The tasks that are settling entries, at most one for each tenant.
#[derive(Default)]
struct Workers {
    tasks: JoinSet<()>,
    by_tenant: BTreeMap<TenantId, AbortHandle>,
    /// The tenant that was chosen last. The next scan continues after it and wraps around, so that entries
    /// which keep failing cannot starve the others.
    cursor: Option<TenantId>,
}

impl Workers {
    fn remove_finished(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        self.by_tenant.retain(|_, task| !task.is_finished());
    }

    /// Starts a worker for each unsettled entry that has none, up to the limit.
    fn start_more(&mut self, node: &Arc<Node>, directory: View<'_>) {
        let from_cursor = directory.rows(table::UNRECONCILED).after(self.cursor.as_ref());
        let from_start = directory.rows(table::UNRECONCILED);
        let chosen: Vec<_> = from_cursor
            .chain(from_start)
            .map_while(Result::ok)
            .filter(|(tenant, _)| !self.by_tenant.contains_key(tenant))
            .take(MAX_WORKERS.saturating_sub(self.by_tenant.len()))
            .collect();

        for (tenant, entry) in chosen {
            self.cursor = Some(tenant);
            // The two scans overlap, so a tenant can be chosen twice.
            self.by_tenant.entry(tenant).or_insert_with(|| self.tasks.spawn(node.clone().run_worker(entry)));
        }
    }
}

impl Node {
    /// Settles directory entries whenever this node leads the directory shard, until the node stops.
    pub(crate) async fn reconcile_tenants(self: Arc<Self>) {
        let mut workers = Workers::default();
        loop {
            // This is created before the scan, so that a wake-up during the scan is not lost.
            let woken = self.reconcile_now.notified();

            workers.remove_finished();
            match self.directory_replica() {
                Ok(directory) if directory.group.leads() => {
                    workers.start_more(&self, directory.shard.local_snapshot().view(TenantId::DEFAULT));
                }
                _ => workers.tasks.abort_all(),
            }

            let _ = timeout(POLL_INTERVAL, woken).await;
        }
    }

    async fn run_worker(self: Arc<Self>, entry: DirectoryEntry) {
        match self.settle(&entry).await {
            Ok(()) => self.reconcile_now.notify_waiters(),
            Err(error) => {
                tracing::warn!(tenant = %entry.name, "its shards are not yet as listed: {error}");
                // No other worker starts on this tenant until this one ends.
                sleep(RETRY_DELAY).await;
            }
        }
    }

    async fn settle(&self, entry: &DirectoryEntry) -> Result<()> {
        match entry.state {
            DirectoryState::Serving => {
                self.provision(entry, None, None).await?;
            }
            DirectoryState::Restoring { until, .. } => return self.watch_tenant_restore(entry, until).await,
            DirectoryState::Moving { to } => self.relocate(entry, to).await?,
            DirectoryState::Moved { from } => {
                log_move_step(entry, "switched");
                let epoch_on_old_shard = entry.placement_epoch - 1;
                self.purge_tenant(from, entry.id, epoch_on_old_shard).await?;
                log_move_step(entry, "purged");
            }
            DirectoryState::Deleted { other_shard } => {
                for shard in shards_of_deleted(entry, other_shard) {
                    self.purge_tenant(shard, entry.id, entry.placement_epoch).await?;
                }
            }
        }

        self.mark_reconciled(entry.clone()).await?;
        if matches!(entry.state, DirectoryState::Deleted { .. }) {
            tracing::info!(tenant = %entry.name, "the tenant is deleted, and its rows have been removed");
        }
        Ok(())
    }

    pub(crate) async fn mark_reconciled(&self, entry: DirectoryEntry) -> Result<()> {
        self.maintain_directory(Maintenance::MarkReconciled(Box::new(entry))).await
    }

    pub(crate) async fn maintain_directory(&self, maintenance: Maintenance) -> Result<()> {
        self.execute_in_directory(Operation::Maintenance(maintenance)).await.map(drop)
    }

    /// Deletes all of a tenant's rows from a shard. Each command deletes a limited number.
    async fn purge_tenant(&self, shard: u32, tenant: TenantId, epoch: u64) -> Result<()> {
        loop {
            let reply = self.execute(shard, tenant, epoch, Operation::Transfer(Transfer::Purge)).await?;
            if reply != CommandOutput::MoreToDo {
                return Ok(());
            }
        }
    }
}
