//! What an operator's monitoring is told of this node's replicas. It asks no other node.

use countersign_actors::{Journal as _, TenantMetrics};

use crate::Node;

#[derive(Default)]
pub struct ReplicaMetrics {
    pub shard: u32,
    /// Whether it is open, and hears from its majority.
    pub up: bool,
    pub is_leader: bool,
    pub term: u64,
}

impl Node {
    pub fn replica_metrics(&self) -> Vec<ReplicaMetrics> {
        let state =
            |(&shard, replica): (&u32, &std::sync::Arc<crate::replica::Replica>)| match replica.running() {
                Ok(it) => ReplicaMetrics {
                    shard,
                    up: it.group.is_connected(),
                    is_leader: it.group.leads(),
                    term: it.group.look().term,
                },
                Err(_) => ReplicaMetrics { shard, ..ReplicaMetrics::default() },
            };
        self.replicas.read().iter().map(state).collect()
    }

    /// This blocks.
    pub fn tenant_metrics(&self) -> Vec<TenantMetrics> {
        self.running().iter().flat_map(|(_, running)| running.shard.tenant_metrics()).collect()
    }
}
