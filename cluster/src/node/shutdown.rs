//! Stops a node gracefully, in two steps between which the API calls in progress can finish.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::Error;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Node;
use crate::group::GroupStatus;
use crate::quic::CLOSED_NORMALLY;
use crate::replica::OpenReplica;

/// How long a node that is stopping waits for another to take over as a shard's leader.
const LEADER_TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

impl Node {
    /// Refuses new API calls, ends streams and long polls, and transfers the leadership of each shard that
    /// this node leads.
    pub async fn drain(&self) {
        let stopping = Error::unavailable("the node is stopping: try another, or try again shortly");
        *self.not_serving.write() = Some(stopping);
        self.draining.send_replace(true);

        join_all(self.open_replicas().into_iter().map(drain_replica)).await;
    }

    /// Waits until [`Node::drain`] has been called.
    pub fn draining(&self) -> impl Future<Output = ()> + use<> {
        let mut draining = self.draining.subscribe();
        async move {
            let _ = draining.wait_for(|&draining| draining).await;
        }
    }

    /// Ends the background tasks, closes the socket, and flushes and closes every replica.
    pub async fn stop(&self) {
        let _guard = self.replica_change_lock.lock().await;

        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        if let Some(quic) = &self.quic {
            quic.endpoint.close(CLOSED_NORMALLY.into(), b"the node is stopping");
        }

        let replicas = std::mem::take(&mut *self.replicas.write());
        join_all(replicas.values().map(|replica| replica.stop())).await;
    }
}

/// Transferring leadership spares the shard's clients from waiting for an election timeout.
async fn drain_replica(replica: Arc<OpenReplica>) {
    let group = &replica.group;
    let mut status = group.status.subscribe();
    replica.shard.end_streams_and_long_polls();

    // A node that is stopping must not become a leader again.
    group.raft.runtime_config().elect(false);

    let Some(target) = group.transfer_target(|_| true) else { return };
    let _ = group.raft.trigger().transfer_leader(target.id).await;
    let has_new_leader = |status: &GroupStatus| status.leader.is_some_and(|leader| leader.id != group.member);
    let _ = timeout(LEADER_TRANSFER_TIMEOUT, status.wait_for(has_new_leader)).await;
}
