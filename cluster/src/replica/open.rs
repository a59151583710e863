//! Opens a replica's state file and journal, checks that they belong together, and starts Raft on them.

use std::sync::Arc;

use countersign_actors::disk::TemporaryName;
use countersign_actors::store::{Store, Writer};
use countersign_actors::{Executor, NodeContext, Shard};
use countersign_core::{Error, Result};
use futures_util::future::BoxFuture;

use super::is_file_of_shard;
use crate::error::wrong_cluster;
use crate::group::Group;
use crate::raft::{
    self, AppliedState, FirstFault, Log, LogFiles, NetworkFactory, Raft, ReplicaIdentity, StateMachine,
};
use crate::rpc::RpcClient;

/// A replica whose files are open. Reopening the files creates a new one.
pub(crate) struct OpenReplica {
    pub group: Arc<Group>,
    /// The actors that serve the shard's tenants.
    pub shard: Arc<Shard>,
    /// Held while a snapshot is being received, so that retries cannot fill the disk with copies.
    pub snapshot_lock: tokio::sync::Mutex<()>,
    pub writer: Arc<Writer>,
    pub log: Log,
}

impl OpenReplica {
    /// Opens a shard's files. If they were never written, this creates them with the identity `create_as`,
    /// or returns `None` if no identity is given. Unless it returns a replica, it leaves its files closed.
    ///
    /// Raft and the store's writer are started on `executor`, which is the shard's thread.
    ///
    /// The future is boxed because an `async fn` is compiled again in every crate that awaits it, and this one
    /// contains all of Raft.
    #[inline(never)]
    pub(super) fn open<'a>(
        context: &Arc<NodeContext>,
        rpc: &Arc<RpcClient>,
        executor: &'a Arc<Executor>,
        shard: u32,
        create_as: Option<ReplicaIdentity>,
    ) -> BoxFuture<'a, Result<Option<Arc<Self>>>> {
        let open = Self::open_files(context.clone(), rpc.clone(), executor.clone(), shard, create_as);
        Box::pin(executor.run(Box::pin(open)))
    }

    async fn open_files(
        context: Arc<NodeContext>,
        rpc: Arc<RpcClient>,
        executor: Arc<Executor>,
        shard: u32,
        create_as: Option<ReplicaIdentity>,
    ) -> Result<Option<Arc<Self>>> {
        let storage = context.storage.clone();
        let open_store = move || {
            storage.remove_files(|name| is_file_of_shard(name, shard) && TemporaryName::matches(name))?;
            Store::open(&storage, shard)
        };
        let store = context.host.offload(open_store).await?;

        let result = Self::open_with_store(&context, &rpc, executor, store.clone(), create_as).await;
        if !matches!(result, Ok(Some(_))) {
            store.close().await;
        }
        result
    }

    async fn open_with_store(
        context: &Arc<NodeContext>,
        rpc: &Arc<RpcClient>,
        executor: Arc<Executor>,
        store: Arc<Store>,
        create_as: Option<ReplicaIdentity>,
    ) -> Result<Option<Arc<Self>>> {
        let applied = AppliedState::from_position(&store.snapshot().progress.position)?;
        let store_is_empty = applied.last_applied.is_none();

        // A new log beside existing state would hide the loss of the old log.
        let create_as = if store_is_empty { create_as } else { None };
        let first_fault = FirstFault::default();
        let Some(log) =
            Log::open(context.storage.clone(), store.shard, create_as, first_fault.clone()).await?
        else {
            if store_is_empty {
                return Ok(None);
            }
            return Err(Error::integrity(format!("{}* is missing", LogFiles::name_prefix(store.shard))));
        };

        let start = async {
            check_files_match(rpc, store.shard, &log, &applied)?;
            context.adopt_id_key(log.identity().id_key.clone());
            Self::start(context, rpc, executor, store, log.clone(), first_fault).await
        };
        match start.await {
            Ok(replica) => Ok(Some(Arc::new(replica))),
            Err(error) => {
                log.close().await;
                Err(error)
            }
        }
    }

    /// Starts the store's writer, Raft and the shard's actors.
    async fn start(
        context: &Arc<NodeContext>,
        rpc: &Arc<RpcClient>,
        executor: Arc<Executor>,
        store: Arc<Store>,
        log: Log,
        first_fault: FirstFault,
    ) -> Result<Self> {
        let member = log.identity().member;
        let host = &context.host;

        let writer = Writer::start(context, store.clone(), executor);
        let state_machine = StateMachine::new(writer.clone(), context.clone(), member, first_fault.clone())?;
        let applied_count = state_machine.applied_count.clone();
        let network = NetworkFactory { store: store.clone(), rpc: rpc.clone(), host: host.clone() };
        let raft = Raft::new(member, raft::config(), network, log.clone(), state_machine)
            .await
            .map_err(|error| first_fault.explain_stop(error))?;

        // The only voter of a group has no other leader to wait for, so it skips the election timeout.
        let is_only_voter =
            raft.with_raft_state(move |state| state.membership_state.effective().voter_ids().eq([member]));
        if is_only_voter.await == Ok(true) {
            let _ = raft.trigger().elect(false).await;
        }

        let group = Arc::new(Group::new(raft, store, applied_count, rpc.clone(), host.clone(), first_fault));
        let shard = Shard::new(context.clone(), writer.clone(), group.clone());
        Ok(Self { group, shard, snapshot_lock: Default::default(), writer, log })
    }

    /// Waits until the store is found to be damaged, and there is another voter to rebuild it from. Without
    /// another voter the replica stays open, and only the damaged tenant fails.
    pub(super) async fn wait_for_repairable_damage(&self) -> Error {
        let cause = self.group.store.damaged().await;

        let own_id = self.group.member;
        let mut status = self.group.status.subscribe();
        let _ = status.wait_for(|status| status.voters.iter().any(|voter| voter.id != own_id)).await;
        cause
    }
}

/// Checks that the log continues from the state, and belongs to the same cluster as the node's other logs.
/// The first log that a node opens determines the node's cluster id.
fn check_files_match(rpc: &RpcClient, shard: u32, log: &Log, applied: &AppliedState) -> Result<()> {
    let state_file = Store::file_name(shard);
    let log_file = format!("{}*", LogFiles::name_prefix(shard));

    // The log is purged only up to a flush, so an intact state file has all the purged entries.
    if log.last_purged() > applied.last_applied {
        return Err(Error::integrity(format!("{state_file} is missing, or is older than {log_file}")));
    }

    let cluster_id = log.identity().cluster_id;
    if *rpc.cluster_id.get_or_init(|| cluster_id) != cluster_id {
        return Err(Error::conflict(format!("{log_file}: {}", wrong_cluster())));
    }
    Ok(())
}
