//! What an operator's monitoring is told of this node's replicas. It asks no other node.

use countersign_actors::{Journal as _, TenantFigures};

use crate::Node;

#[derive(Default)]
pub struct ReplicaState {
    pub shard: u32,
    /// Whether it is open, and hears from its majority.
    pub up: bool,
    pub leads: bool,
    pub term: u64,
}

impl Node {
    pub fn replica_states(&self) -> Vec<ReplicaState> {
        let state =
            |(&shard, replica): (&u32, &std::sync::Arc<crate::replica::Replica>)| match replica.running() {
                Ok(it) => ReplicaState {
                    shard,
                    up: it.group.is_connected(),
                    leads: it.group.leads(),
                    term: it.group.look().term,
                },
                Err(_) => ReplicaState { shard, ..ReplicaState::default() },
            };
        self.replicas.read().iter().map(state).collect()
    }

    /// This blocks.
    pub fn tenant_figures(&self) -> Vec<TenantFigures> {
        self.running().iter().flat_map(|(_, running)| running.shard.tenant_figures()).collect()
    }
}
