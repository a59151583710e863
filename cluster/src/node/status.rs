//! Reports whether this node is serving and ready, and describes the cluster for `GET /cluster`.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::api::{ClusterInfo, NodeInfo, ShardInfo};
use countersign_core::model::{NodeId, NodeOperator, ShardPlan};
use countersign_core::{Error, Id, IdKey, Result, TenantId};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Node;
use crate::error::no_response;
use crate::group::GroupStatus;
use crate::rpc::Rpc;

/// How long [`Node::describe`] waits for another node.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

impl Node {
    /// Fails while the node is starting or stopping.
    pub fn check_serving(&self) -> Result<()> {
        match &*self.not_serving.read() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// The cluster's id key, or else what the node is waiting for.
    pub fn id_key(&self) -> Result<&IdKey> {
        self.check_serving()?;
        self.context.id_key()
    }

    /// Fails if this node's copy of the plan says that the node was removed from the cluster.
    pub(crate) fn check_not_removed(&self) -> Result<()> {
        if self.local_plan().is_ok_and(|plan| plan.removed_nodes.contains_key(&self.id())) {
            return Err(Error::unavailable(
                "this node has been removed from the cluster: stop it, or add it again",
            ));
        }
        Ok(())
    }

    /// Fails unless the node is serving, and is an up-to-date voter in every shard that the plan gives it.
    pub async fn check_ready(&self) -> Result<()> {
        self.check_serving()?;

        // A removed node cannot confirm the plan either, but its removal is the more useful error.
        let plan = self.confirmed_plan().await;
        self.check_not_removed()?;
        let plan = plan?;

        let mut checks = Vec::new();
        for (shard, shard_plan) in (0..).zip(&plan.shards) {
            if shard_plan.nodes.contains(&self.id()) {
                checks.push(self.check_replica_ready(shard));
            }
        }
        join_all(checks).await.into_iter().collect()
    }

    async fn check_replica_ready(&self, shard: u32) -> Result<()> {
        let replica = self.replica(shard)?;
        if !replica.group.is_voter() {
            return Err(Error::unavailable(format!("this node is still catching up with shard {shard}")));
        }
        replica.group.barrier().await
    }

    /// Describes every node and shard. One that does not respond is still listed.
    pub async fn describe(&self, _: NodeOperator) -> Result<ClusterInfo> {
        let plan = self.confirmed_plan().await?;

        let directory = self.directory_replica()?.shard.local_snapshot();
        let shard_count = plan.shards.len();
        let count = move || directory.view(TenantId::DEFAULT).tenants_per_shard(shard_count);
        let tenant_counts = self.context.host.offload(count).await?;

        let mut nodes = Vec::new();
        for (&id, address) in &plan.nodes {
            nodes.push(self.describe_node(id, address));
        }
        let mut shards = Vec::new();
        for ((id, shard_plan), tenants) in (0..).zip(&plan.shards).zip(tenant_counts) {
            shards.push(self.describe_shard(id, shard_plan, tenants));
        }

        let (nodes, shards) = tokio::join!(join_all(nodes), join_all(shards));
        Ok(ClusterInfo { nodes, shards })
    }

    async fn describe_node(&self, id: NodeId, address: &str) -> NodeInfo {
        let error = self.ping(id).await.err().map(|error| error.to_string());
        let address = (!address.is_empty()).then(|| address.to_owned());
        NodeInfo { id, address, reachable: error.is_none(), error }
    }

    async fn ping(&self, node: NodeId) -> Result<()> {
        if node != self.id() {
            let hello = self.rpc.send::<Option<Id>>(node, Rpc::Hello);
            timeout(STATUS_TIMEOUT, hello).await.map_err(|_| no_response())??;
        }
        Ok(())
    }

    async fn describe_shard(&self, id: u32, shard_plan: &ShardPlan, tenants: u64) -> ShardInfo {
        let status = self.unconfirmed_status(id).await.unwrap_or_default();
        ShardInfo {
            id,
            leader: status.leader.map(|leader| leader.node),
            term: status.term,
            members: sorted_unique(status.voters.iter().map(|voter| voter.node)),
            planned: sorted_unique(shard_plan.nodes.iter().copied()),
            tenants,
        }
    }

    /// Returns the status as any one replica sees it, which works even if the shard has no majority.
    async fn unconfirmed_status(&self, shard: u32) -> Option<GroupStatus> {
        if let Ok(replica) = self.serving_replica(shard) {
            return Some(replica.group.current_status());
        }

        let query = self.send_to_shard(shard, || Rpc::GroupStatus { shard, confirmed: false });
        timeout(STATUS_TIMEOUT, query).await.ok()?.ok()
    }
}

fn sorted_unique(nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    nodes.collect::<BTreeSet<_>>().into_iter().collect()
}
