//! The metrics of this node's replicas. Collecting them contacts no other node.

use countersign_actors::{Journal as _, TenantMetrics};

use super::Node;
use crate::replica::Replica;

#[derive(Default)]
pub struct ReplicaMetrics {
    pub shard: u32,
    /// Whether the replica is open, and has recently reached a majority of its group.
    pub up: bool,
    pub is_leader: bool,
    pub term: u64,
}

impl ReplicaMetrics {
    fn of(shard: u32, replica: &Replica) -> Self {
        let Ok(open) = replica.get_open() else { return Self { shard, ..Self::default() } };
        let group = &open.group;
        Self { shard, up: group.is_connected(), is_leader: group.leads(), term: group.current_status().term }
    }
}

impl Node {
    pub fn replica_metrics(&self) -> Vec<ReplicaMetrics> {
        self.replicas.read().iter().map(|(&shard, replica)| ReplicaMetrics::of(shard, replica)).collect()
    }

    /// Collects the metrics of the tenants in every open replica. This blocks.
    pub fn tenant_metrics(&self) -> Vec<TenantMetrics> {
        self.open_replicas().iter().flat_map(|replica| replica.shard.tenant_metrics()).collect()
    }
}
