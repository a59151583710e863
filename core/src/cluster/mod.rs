//! What the cluster should look like: its nodes, and which of them hold each shard.
//!
//! The plan is a row of the tenant `default`. It says what should be; each shard's leader brings
//! its own group in line with it.

pub mod wire;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::machine::{Reply, Step};
use crate::name::quote;
use crate::state::{Txn, View, Writes, encode, table};
use crate::{Code, Result, TenantId};

/// The most nodes, and the most shards.
pub const SIZE_LIMIT: usize = 256;

/// A node's number, as its operator gave it.
pub type NodeId = u64;

/// One life of one replica. A replica that loses its disk comes back as another member, so it can
/// never vote as if it remembered what the first had promised.
pub type MemberId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Addresses by node. A lone node's is empty.
    pub nodes: BTreeMap<NodeId, String>,
    /// Removed nodes, whose votes it may still take to remove them.
    pub former: BTreeMap<NodeId, String>,
    pub replicas: usize,
    pub shards: Vec<ShardPlan>,
    /// Whether every shard has had all its voters. Until then nothing is served.
    pub formed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardPlan {
    /// Its voters. The first should lead.
    pub nodes: Vec<NodeId>,
    /// The members that may start its group. Set once, so that it never has two histories.
    pub founders: BTreeMap<MemberId, NodeId>,
}

/// A change to the plan that the nodes make themselves. Each is safe to repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PlanStep {
    /// What a node's config asks for as it starts.
    Configure {
        nodes: BTreeMap<NodeId, String>,
        replicas: usize,
        shards: usize,
    },
    Found {
        shard: usize,
        founders: BTreeMap<MemberId, NodeId>,
    },
    Formed,
}

/// Checks that `address` is `host:port`.
pub fn check_address(address: &str) -> Result<()> {
    let sound = address.rsplit_once(':').is_some_and(|(host, port)| {
        host.len() <= 253 && url::Host::parse(host).is_ok() && port.parse::<std::num::NonZeroU16>().is_ok()
    });
    if sound {
        return Ok(());
    }
    Code::Invalid.refuse(format!("{} is not an address: write host:port, like 10.0.0.1:9078", quote(address)))
}

fn is_lone(nodes: &BTreeMap<NodeId, String>) -> bool {
    nodes.values().all(String::is_empty)
}

impl Plan {
    /// Empty until the first node has started.
    pub fn load(view: View<'_>) -> Result<Self> {
        Ok(view.get(table::PLAN, &())?.unwrap_or_default())
    }

    pub fn is_lone(&self) -> bool {
        is_lone(&self.nodes)
    }

    /// Gives every shard its replicas, moving as few as it can, and spreads the leaders.
    fn balance(&mut self) {
        let wanted = self.replicas.min(self.nodes.len());
        let mut load: BTreeMap<NodeId, usize> = self.nodes.keys().map(|&node| (node, 0)).collect();
        let mut led = load.clone();
        for shard in &mut self.shards {
            shard.nodes.retain(|node| load.get_mut(node).map(|count| *count += 1).is_some());
        }
        for shard in &mut self.shards {
            while let Some((&lightest, &least)) =
                load.iter().filter(|(node, _)| !shard.nodes.contains(node)).min_by_key(|(_, count)| **count)
            {
                if shard.nodes.len() >= wanted {
                    let heaviest = shard.nodes.iter().copied().max_by_key(|node| load[node]);
                    let Some(heaviest) = heaviest.filter(|node| load[node] > least + 1) else { break };
                    shard.nodes.retain(|&node| node != heaviest);
                    *load.entry(heaviest).or_default() -= 1;
                }
                shard.nodes.push(lightest);
                *load.entry(lightest).or_default() += 1;
            }
            *led.entry(shard.nodes[0]).or_default() += 1;
        }
        let spare = |shard: &ShardPlan, led: &BTreeMap<NodeId, usize>| {
            shard.nodes.iter().position(|node| led[node] + 1 < led[&shard.nodes[0]])
        };
        while let Some((at, shard)) =
            self.shards.iter_mut().find_map(|shard| Some((spare(shard, &led)?, shard)))
        {
            *led.entry(shard.nodes[0]).or_default() -= 1;
            *led.entry(shard.nodes[at]).or_default() += 1;
            shard.nodes.swap(0, at);
        }
    }

    /// The shard for a new tenant: the one with the fewest, given how many each has.
    pub fn place(&self, tenants: &[u64]) -> u32 {
        // Every node follows shard 0, so where some hold no vote in it, its writes cost the most.
        let first = usize::from(self.shards.len() > 1 && self.nodes.len() > self.replicas);
        let started =
            (first..self.shards.len()).filter(|&shard| shard == 0 || !self.shards[shard].founders.is_empty());
        started.min_by_key(|&shard| tenants.get(shard)).unwrap_or(0) as u32
    }
}

impl PlanStep {
    pub(crate) fn apply(&self, view: View<'_>) -> Result<Step> {
        let mut plan = Plan::load(view)?;
        match self {
            Self::Configure { nodes, replicas, shards } => {
                // Once there is a cluster, only signed calls change its nodes.
                if plan.is_lone() || (plan.nodes.len() == 1 && is_lone(nodes)) {
                    plan.formed = is_lone(nodes);
                    (plan.nodes, plan.replicas) = (nodes.clone(), *replicas);
                }
                plan.shards.resize(plan.shards.len().max(*shards), ShardPlan::default());
                plan.balance();
            }
            Self::Found { shard, founders } => {
                let unfounded = plan.shards.get_mut(*shard).filter(|shard| shard.founders.is_empty());
                unfounded.into_iter().for_each(|shard| shard.founders = founders.clone());
            }
            Self::Formed => plan.formed = true,
        }
        let writes = Writes::from([(table::PLAN.key(TenantId::DEFAULT, &()), Some(encode(&plan).into()))]);
        Ok(Step { writes, answer: Ok(Reply::Done) })
    }
}

/// Adds a node, or gives it a new address. Says whether it is new.
pub(crate) fn put_node(txn: &mut Txn<'_>, id: NodeId, address: &str) -> Result<bool> {
    check_address(address)?;
    let mut plan = Plan::load(txn.view())?;
    if plan.is_lone() {
        return Code::Conflict
            .refuse("this is a lone node: restart it with [quic] and [cluster] nodes to grow it");
    }
    if let Some((other, _)) = plan.nodes.iter().find(|&(&other, taken)| other != id && taken == address) {
        return Code::Conflict.refuse(format!("node {other} has this address: remove it first"));
    }
    let created = plan.nodes.insert(id, address.to_owned()).is_none();
    if plan.nodes.len() > SIZE_LIMIT {
        return Code::Conflict.refuse(format!("a cluster has at most {SIZE_LIMIT} nodes"));
    }
    plan.former.remove(&id);
    plan.balance();
    txn.put(table::PLAN, &(), &plan);
    Ok(created)
}

pub(crate) fn delete_node(txn: &mut Txn<'_>, id: NodeId) -> Result<()> {
    let mut plan = Plan::load(txn.view())?;
    let Some(address) = plan.nodes.remove(&id) else {
        return Code::NotFound.refuse(format!("there is no node {id}"));
    };
    if plan.nodes.is_empty() {
        return Code::Conflict.refuse("the last node cannot be removed");
    }
    if plan.former.len() == SIZE_LIMIT {
        plan.former.pop_first();
    }
    plan.former.insert(id, address);
    plan.balance();
    txn.put(table::PLAN, &(), &plan);
    Ok(())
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
            let mut plan =
                Plan { replicas: 3, shards: vec![ShardPlan::default(); shards], ..Plan::default() };
            for nodes in 1..=9 {
                plan.nodes.insert(nodes, format!("node{nodes}:1"));
                plan.balance();
                let holding =
                    |node: &NodeId| plan.shards.iter().filter(|shard| shard.nodes.contains(node)).count();
                let leading =
                    |node: &NodeId| plan.shards.iter().filter(|shard| shard.nodes[0] == *node).count();
                assert!(
                    plan.shards.iter().all(|shard| shard.nodes.len() == nodes.min(3) as usize),
                    "{plan:?}"
                );
                assert!(spread(plan.nodes.keys().map(holding)) <= 2, "{plan:?}");
                assert!(spread(plan.nodes.keys().map(leading)) <= 2, "{plan:?}");
            }
        }
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        for address in ["10.0.0.1:9078", "node-1.example:1", "[::1]:9078"] {
            assert_eq!(check_address(address), Ok(()));
        }
        for address in ["", "host", "host:0", ":9078", "https://host:9078", "::1:9078"] {
            assert!(check_address(address).is_err(), "{address}");
        }
    }
}
