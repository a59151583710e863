//! Compaction: rewrites a replica's files under new data keys, while the replica keeps serving.
//!
//! Afterwards the files hold nothing that had been erased or deleted, take no more space than they need,
//! and are under the current master key. Each replica is compacted by itself, in four steps:
//!
//! 1. It catches up with its leader, so that it has applied every erasure that was acknowledged.
//! 2. It starts a new journal segment.
//! 3. It flushes, and purges the journal until the earlier segments are gone.
//! 4. It removes the node's quarantined files, whichever shard they belong to, and rewrites its state file.
//!
//! Every step leaves a complete replica, so a compaction can fail at any point and be repeated.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::model::{DirectoryState, NodeId};
use countersign_core::state::{View, table};
use countersign_core::{Error, Result};
use openraft::async_runtime::WatchReceiver as _;
use tokio::time::{sleep, timeout};

use crate::Node;
use crate::error::unavailable;
use crate::replica::{OpenReplica, is_quarantined};
use crate::rpc::Rpc;

/// How often a node checks whether one of its replicas is due.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a node waits after a compaction of its own has failed.
const RETRY_DELAY: Duration = Duration::from_secs(600);

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const JOURNAL_PURGE_TIMEOUT: Duration = Duration::from_secs(120);
const TENANT_PURGE_TIMEOUT: Duration = Duration::from_secs(600);

impl Node {
    /// Compacts every replica in the cluster, one node at a time, and calls `on_compacted` for each node.
    /// A node that fails does not stop the others from being compacted.
    pub async fn compact_cluster(&self, mut on_compacted: impl FnMut(NodeId)) -> Result<()> {
        timeout(TENANT_PURGE_TIMEOUT, self.wait_for_purged_tenants())
            .await
            .map_err(|_| unavailable("the rows of a deleted tenant are still being removed: try again"))??;

        let plan = self.confirmed_plan().await?;
        let mut failures = Vec::new();
        for &node in plan.nodes.keys() {
            match self.compact_node(node).await {
                Ok(()) => on_compacted(node),
                Err(error) => failures.push(format!("node {node} was not compacted ({error})")),
            }
        }
        if !failures.is_empty() {
            return Err(Error::unavailable(failures.join("; ")));
        }
        self.agree(&plan).await
    }

    /// A deleted tenant's rows are removed in the background, and a compaction must not copy them.
    async fn wait_for_purged_tenants(&self) -> Result<()> {
        let has_rows_to_purge = |view: View<'_>| {
            for entry in view.rows(table::UNRECONCILED).values() {
                if matches!(entry?.state, DirectoryState::Deleted { .. } | DirectoryState::Moved { .. }) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        while self.read_directory(has_rows_to_purge).await? {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn compact_node(&self, node: NodeId) -> Result<()> {
        // The operator drops the old master key once this succeeds, so the node must not rewrite its files
        // under that key.
        if self.capabilities_of(node).await?.master_key != self.capabilities().master_key {
            return Err(Error::conflict(
                "it has another key_file: restart every node with the same one first",
            ));
        }
        if node == self.id() {
            return self.compact_replicas().await;
        }
        // This has no timeout, because it takes as long as the node's files are large.
        self.rpc.open(node, Rpc::Compact).await?.receive_last().await?
    }

    /// Compacts all the replicas on this node.
    pub(crate) async fn compact_replicas(&self) -> Result<()> {
        let shards: Vec<u32> = self.replicas.read().keys().copied().collect();
        for shard in shards {
            let _guard = self.compaction_lock.lock().await;
            compact(&*self.replica(shard)?).await?;
        }
        Ok(())
    }

    /// Compacts each replica whenever it is due, until the node stops.
    pub(crate) async fn compact_when_due(self: Arc<Self>) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let mut any_failed = false;
            for replica in self.open_replicas() {
                let _guard = self.compaction_lock.lock().await;
                let group = &replica.group;
                if group.is_connected()
                    && group.store.is_compaction_due()
                    && let Err(error) = compact(&replica).await
                {
                    tracing::warn!(
                        shard = group.shard(),
                        "the compaction failed, and will be retried: {error}"
                    );
                    any_failed = true;
                }
            }
            if any_failed {
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

async fn compact(replica: &OpenReplica) -> Result<()> {
    let store = &replica.group.store;
    tracing::info!(shard = store.shard, "compacting");
    replica.group.barrier().await?;
    store.begin_compaction();

    timeout(JOURNAL_PURGE_TIMEOUT, replace_journal(replica))
        .await
        .map_err(|_| unavailable("the journal could not be purged: try again"))??;

    let storage = store.storage.clone();
    store.storage.host.offload(move || storage.remove_files(is_quarantined)).await?;
    store.rewrite_file().await?;
    tracing::info!(shard = store.shard, "compacted");
    Ok(())
}

/// Returns once the journal has only segments that were started during this call.
async fn replace_journal(replica: &OpenReplica) -> Result<()> {
    let raft = &replica.group.raft;
    let Some(last_old_index) = replica.log.start_segment().await? else { return Ok(()) };

    // Some of the old entries may not be committed yet. If they are truncated instead, the purge ends
    // where the log then does.
    while replica.log.has_entries_through(last_old_index) {
        let snapshot_index = raft.metrics().borrow_watched().snapshot.map(|snapshot| snapshot.index);
        if snapshot_index < Some(last_old_index) {
            replica.writer.flush().await?;
            raft.trigger().snapshot().await.map_err(unavailable)?;
        }
        if let Some(snapshot_index) = snapshot_index {
            raft.trigger().purge_log(snapshot_index.min(last_old_index)).await.map_err(unavailable)?;
        }
        sleep(POLL_INTERVAL).await;
    }
    replica.log.wait_for_queued_writes().await
}
