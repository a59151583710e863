//! Changes to the cluster plan: those that the nodes make themselves, and those that an operator signs.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::Applied;
use crate::base::encoding::encode;
use crate::base::network::check_address;
use crate::model::{
    ChangeEffect, CommandOutput, MAX_CLUSTER_SIZE, MemberId, NodeId, ShardPlan, is_single_node,
};
use crate::state::{Txn, View, Writes, table};
use crate::{Digest, Error, Result};

/// A change to the plan that the nodes make themselves. Each is safe to repeat.
#[derive(Clone, Debug, Encode, Decode)]
pub enum PlanUpdate {
    /// What a node's config asks for when the node starts.
    #[n(0)]
    Configure {
        #[n(0)]
        nodes: BTreeMap<NodeId, String>,
        #[n(1)]
        replicas: usize,
        #[n(2)]
        shards: usize,
    },
    /// Names the members that may initialize a shard, unless it already has some.
    #[n(1)]
    SetFounders {
        #[n(0)]
        shard: usize,
        #[n(1)]
        founders: BTreeMap<MemberId, NodeId>,
    },
    #[n(2)]
    MarkFormed,
    /// Records what every node has reported: the commands that it knows and, if it is the same on all of
    /// them, the fingerprint of its current master key.
    #[n(3)]
    Agree {
        #[n(0)]
        version: u32,
        #[n(1)]
        master_key: Option<Digest>,
    },
}

impl PlanUpdate {
    /// This uses no transaction, because the plan is written before the tenant `default` exists.
    pub(crate) fn apply(&self, view: View<'_>) -> Result<Applied> {
        let mut plan = view.cluster_plan()?;
        match self {
            Self::Configure { nodes, replicas, shards } => {
                // A config can turn a single node into a cluster, or the last node back into a single
                // one. Any other change to the nodes takes a signed API call.
                let becomes_single = plan.nodes.len() == 1 && is_single_node(nodes);
                if plan.is_single_node() || becomes_single {
                    plan.formed = is_single_node(nodes);
                    plan.nodes = nodes.clone();
                    plan.replicas = *replicas;
                }
                plan.shards.resize(plan.shards.len().max(*shards), ShardPlan::default());
                plan.rebalance();
            }
            Self::SetFounders { shard, founders } => {
                if let Some(shard) = plan.shards.get_mut(*shard)
                    && shard.founders.is_empty()
                {
                    shard.founders = founders.clone();
                }
            }
            Self::MarkFormed => plan.formed = true,
            Self::Agree { version, master_key } => {
                plan.version = plan.version.max(Some(*version));
                plan.master_key = master_key.or(plan.master_key);
            }
        }
        let writes = Writes::from([(table::PLAN.key(view.tenant_id, &()), Some(encode(&plan)))]);
        Ok(Applied::of_writes(writes, Ok(CommandOutput::Done)))
    }
}

/// Adds a node, or changes its address.
pub(crate) fn put_node(txn: &mut Txn<'_>, id: NodeId, address: &str) -> Result<ChangeEffect> {
    check_address(address)?;
    let mut plan = txn.view().cluster_plan()?;
    if plan.is_single_node() {
        return Err(Error::conflict(
            "this is a lone node: restart it with [quic] and [cluster] nodes to grow it",
        ));
    }
    if let Some((other, _)) = plan.nodes.iter().find(|&(&other, taken)| other != id && taken == address) {
        return Err(Error::conflict(format!("node {other} has this address: remove it first")));
    }
    let previous = plan.nodes.insert(id, address.to_owned());
    if plan.nodes.len() > MAX_CLUSTER_SIZE {
        return Err(Error::conflict(format!("a cluster has at most {MAX_CLUSTER_SIZE} nodes")));
    }

    plan.removed_nodes.remove(&id);
    plan.rebalance();
    txn.put(table::PLAN, &(), &plan);
    Ok(if previous.is_some() { ChangeEffect::Done } else { ChangeEffect::Created })
}

pub(crate) fn delete_node(txn: &mut Txn<'_>, id: NodeId) -> Result<()> {
    let mut plan = txn.view().cluster_plan()?;
    let Some(address) = plan.nodes.remove(&id) else {
        return Err(Error::not_found(format!("there is no node {id}")));
    };
    if plan.nodes.is_empty() {
        return Err(Error::conflict("the last node cannot be removed"));
    }

    if plan.removed_nodes.len() == MAX_CLUSTER_SIZE {
        plan.removed_nodes.pop_first();
    }
    plan.removed_nodes.insert(id, address);
    plan.rebalance();
    txn.put(table::PLAN, &(), &plan);
    Ok(())
}
