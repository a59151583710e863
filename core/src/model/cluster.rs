//! The desired shape of the cluster: its nodes, and which of them hold each shard.
//!
//! The plan is a row of the tenant `default`. Each shard's leader brings its own Raft group in line with it.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use crate::Digest;

/// The most nodes, and the most shards.
pub const MAX_CLUSTER_SIZE: usize = 256;

/// The number that the operator gave a node.
pub type NodeId = u64;

/// A replica's identity in Raft. A replica that loses its disk rejoins with a new one, because it no
/// longer remembers the votes and entries that it acknowledged under the old one.
pub type MemberId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ClusterPlan {
    /// Each node's address. A single node outside any cluster has an empty one.
    #[n(0)]
    pub nodes: BTreeMap<NodeId, String>,
    /// The addresses of removed nodes, whose Raft votes may still be needed to complete their removal.
    #[n(1)]
    pub removed_nodes: BTreeMap<NodeId, String>,
    /// How many nodes should hold each shard.
    #[n(2)]
    pub replicas: usize,
    #[n(3)]
    pub shards: Vec<ShardPlan>,
    /// Whether every shard has had all of its voters. Nothing is served before that.
    #[n(4)]
    pub formed: bool,
    /// The newest [version of the commands](crate::machine::VERSION) that every node knows.
    #[n(5)]
    pub version: Option<u32>,
    /// The fingerprint of the last master key that was current on every node at once.
    #[n(6)]
    pub master_key: Option<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ShardPlan {
    /// The shard's voters. The first should be the leader.
    #[n(0)]
    pub nodes: Vec<NodeId>,
    /// The members that may initialize the Raft group. They are set once, so it cannot have two histories.
    #[n(1)]
    pub founders: BTreeMap<MemberId, NodeId>,
}

pub(crate) fn is_single_node(nodes: &BTreeMap<NodeId, String>) -> bool {
    nodes.values().all(String::is_empty)
}

impl ClusterPlan {
    pub fn is_single_node(&self) -> bool {
        is_single_node(&self.nodes)
    }

    /// The shard with the fewest tenants, given how many tenants each shard has.
    pub fn shard_for_new_tenant(&self, tenants_per_shard: &[u64]) -> u32 {
        // Every node follows shard 0, so its writes cost the most once there are more nodes than replicas.
        let avoid_shard_zero = self.shards.len() > 1 && self.nodes.len() > self.replicas;
        let first = usize::from(avoid_shard_zero);
        (first..self.shards.len())
            .filter(|&shard| shard == 0 || !self.shards[shard].founders.is_empty())
            .min_by_key(|&shard| tenants_per_shard.get(shard))
            .unwrap_or(0) as u32
    }

    /// Gives every shard its replicas while moving as few as possible, and spreads the leaders evenly.
    pub(crate) fn rebalance(&mut self) {
        for shard in &mut self.shards {
            shard.nodes.retain(|node| self.nodes.contains_key(node));
        }
        self.spread_replicas();
        self.spread_leaders();
    }

    /// How often each node of the plan occurs in `nodes`.
    fn count_by_node(&self, nodes: impl Iterator<Item = NodeId>) -> BTreeMap<NodeId, usize> {
        let mut counts: BTreeMap<_, _> = self.nodes.keys().map(|&node| (node, 0)).collect();
        for node in nodes {
            *counts.entry(node).or_default() += 1;
        }
        counts
    }

    fn spread_replicas(&mut self) {
        let wanted = self.replicas.min(self.nodes.len());
        let mut load = self.count_by_node(self.shards.iter().flat_map(|shard| shard.nodes.iter().copied()));
        for shard in &mut self.shards {
            loop {
                let outside = load.keys().copied().filter(|node| !shard.nodes.contains(node));
                let Some(lightest) = outside.min_by_key(|node| load[node]) else { break };

                // A full shard trades its busiest node for the lightest, but only if that evens the load.
                if shard.nodes.len() >= wanted {
                    let busiest = shard.nodes.iter().copied().max_by_key(|node| load[node]);
                    let Some(busiest) = busiest.filter(|node| load[node] > load[&lightest] + 1) else {
                        break;
                    };
                    shard.nodes.retain(|&node| node != busiest);
                    *load.entry(busiest).or_default() -= 1;
                }
                shard.nodes.push(lightest);
                *load.entry(lightest).or_default() += 1;
            }
        }
    }

    fn spread_leaders(&mut self) {
        loop {
            let shards_led = self.count_by_node(self.shards.iter().map(|shard| shard.nodes[0]));
            let improvement = self.shards.iter_mut().find_map(|shard| {
                let leader_load = shards_led[&shard.nodes[0]];
                let position = shard.nodes.iter().position(|node| shards_led[node] + 1 < leader_load)?;
                Some((shard, position))
            });
            let Some((shard, position)) = improvement else { return };
            shard.nodes.swap(0, position);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
        counts.clone().max().unwrap() - counts.min().unwrap()
    }

    #[test]
    fn replicas_and_leaders_stay_spread_as_nodes_are_added() {
        for shards in 1..=16 {
            let shards = vec![ShardPlan::default(); shards];
            let mut plan = ClusterPlan { replicas: 3, shards, ..ClusterPlan::default() };
            for nodes in 1..=9 {
                plan.nodes.insert(nodes, format!("node{nodes}:1"));
                plan.rebalance();

                let held =
                    |node: &NodeId| plan.shards.iter().filter(|shard| shard.nodes.contains(node)).count();
                let led = |node: &NodeId| plan.shards.iter().filter(|shard| shard.nodes[0] == *node).count();
                assert!(
                    plan.shards.iter().all(|shard| shard.nodes.len() == nodes.min(3) as usize),
                    "{plan:?}"
                );
                assert!(spread(plan.nodes.keys().map(held)) <= 2, "{plan:?}");
                assert!(spread(plan.nodes.keys().map(led)) <= 2, "{plan:?}");
            }
        }
    }
}
