//! Changes the Raft groups to match the plan.
//!
//! The plan says which nodes should vote in each shard, and which of them should lead. Adding or removing a
//! node only edits the plan. Every node runs a loop that compares each of its replicas with the plan, and
//! takes at most one step for each:
//!
//! | If the replica | Then it |
//! |---|---|
//! | Is a founder of a shard that has not started | Initializes the Raft group |
//! | Leads its group | Makes one change to the members, or transfers leadership (`membership`) |
//! | Leads the directory shard | Also chooses the founders of new shards (`founding`), and records what all the nodes share (`agreement`) |
//! | Is on a node that should no longer hold the shard | Deletes its files, once it is no longer a member |
//!
//! # Invariants
//!
//! - The loop keeps no state between rounds. Each step is derived from the plan and from Raft, so after a
//!   crash or an election the next leader continues where the last one stopped.
//! - A node's copy of the plan may be out of date. Before it changes a group's members or deletes files, the
//!   node reads the plan linearizably.
//! - A failed step is only logged, because the next round retries it.

mod agreement;
mod founding;
mod membership;

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::Result;
use countersign_core::model::{ClusterPlan, MemberId, NodeId};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::error::unavailable;
use crate::group::{Group, GroupStatus, Member};
use crate::replica::OpenReplica;
use crate::rpc::Rpc;
use crate::{DIRECTORY_SHARD, Node};

const ROUND_INTERVAL: Duration = Duration::from_millis(250);
/// Limits a round, so that a group without a majority does not hold up the next steps of the others.
const ROUND_TIMEOUT: Duration = Duration::from_secs(8);
/// How long another node has to report, or create, its replica of a shard.
const ENSURE_REPLICA_TIMEOUT: Duration = Duration::from_secs(1);

impl Node {
    /// Runs the loop until the node stops.
    pub(crate) async fn reconcile_groups(self: Arc<Self>) {
        loop {
            // This is created before the round, so that a wake-up during the round is not lost.
            let woken = self.reconcile_now.notified();

            let plan = self.plan_to_reconcile();
            if let Some(plan) = &plan {
                self.rpc.learn_addresses(plan);
                self.follow_agreement(plan);
            }
            let directory_is_connected =
                self.directory_replica().is_ok_and(|directory| directory.group.is_connected());

            let mut steps = Vec::new();
            for replica in self.open_replicas() {
                steps.push(self.reconcile_replica(replica, plan.as_ref(), directory_is_connected));
            }
            let _ = timeout(ROUND_TIMEOUT, join_all(steps)).await;
            let _ = timeout(ROUND_INTERVAL, woken).await;
        }
    }

    /// A lone node may be given a new number when it is expanded into a cluster. Until formation has updated
    /// the plan, the plan lists the old number, and following it would hand the data to whichever node has
    /// that number now. Such a plan is ignored.
    fn plan_to_reconcile(&self) -> Option<ClusterPlan> {
        let plan = self.local_plan().ok()?;
        let lists_old_number = plan.is_single_node() && !plan.nodes.contains_key(&self.id());
        if lists_old_number { None } else { Some(plan) }
    }

    async fn reconcile_replica(
        &self,
        replica: Arc<OpenReplica>,
        plan: Option<&ClusterPlan>,
        directory_is_connected: bool,
    ) {
        let group = &replica.group;
        if group.leads() && !directory_is_connected {
            self.give_up_leadership(group).await;
            return;
        }

        let Some(plan) = plan else { return };
        if let Err(error) = self.take_next_step(group, plan).await {
            tracing::debug!(shard = group.shard(), "its members are not as planned: {error}");
        }
    }

    async fn take_next_step(&self, group: &Group, plan: &ClusterPlan) -> Result<()> {
        let shard = group.shard();
        let Some(shard_plan) = plan.shards.get(shard as usize) else { return Ok(()) };

        let is_founder = shard_plan.founders.contains_key(&group.member);
        if is_founder && !group.raft.is_initialized().await.map_err(unavailable)? {
            return group.raft.initialize(shard_plan.founders.clone()).await.map_err(unavailable);
        }

        if group.leads() {
            if shard != DIRECTORY_SHARD {
                return self.reconcile_members(group, plan).await;
            }
            let (members, founding, agreement) = tokio::join!(
                self.reconcile_members(group, plan),
                self.found_shards(group, plan),
                self.agree(plan)
            );
            return members.and(founding).and(agreement);
        }

        // Every node keeps the directory shard. A node that was removed from the cluster keeps all its
        // files, and its operator deletes them.
        let is_in_cluster = plan.nodes.contains_key(&self.id());
        if shard != DIRECTORY_SHARD && is_in_cluster && !shard_plan.nodes.contains(&self.id()) {
            return self.delete_replica_if_removed(group).await;
        }
        Ok(())
    }

    /// Transfers leadership to the first voter that can take it. A leader does this when it cannot reach the
    /// directory shard.
    ///
    /// Such a node may have been removed from the cluster without hearing of it, and would then lead its
    /// shard for ever. It may not even have a plan, because after a restart its replica of the directory
    /// shard applies no entry until a leader says that the entry is committed.
    async fn give_up_leadership(&self, group: &Group) {
        for voter in group.current_status().voters {
            let Some(target) = group.transfer_target(|node| node == voter.node) else { continue };
            if self.transfer_leadership(group, target).await.is_ok() {
                return;
            }
        }
    }

    /// Makes `target` the leader, after checking that its node is able to lead.
    async fn transfer_leadership(&self, group: &Group, target: Member) -> Result<()> {
        self.rpc.send::<()>(target.node, Rpc::CheckCanLead { shard: group.shard() }).await?;
        group.raft.trigger().transfer_leader(target.id).await.map_err(unavailable)
    }

    /// Returns the member id of `node`'s replica of `shard`. The node creates an empty one if it has none.
    async fn ensure_replica_on(&self, node: NodeId, shard: u32) -> Result<MemberId> {
        if node == self.id()
            && let Some(&cluster_id) = self.rpc.cluster_id.get()
        {
            let replica = self.ensure_replica(shard, cluster_id).await?;
            return Ok(replica.group.member);
        }

        let response =
            self.rpc.send(node, Rpc::EnsureReplica { shard, id_key: self.context.id_key()?.clone() });
        timeout(ENSURE_REPLICA_TIMEOUT, response).await.map_err(unavailable)?
    }

    /// Deletes this node's replica, if both the group and the plan confirm that it is no longer needed.
    async fn delete_replica_if_removed(&self, group: &Group) -> Result<()> {
        let shard = group.shard();
        let status: GroupStatus =
            self.send_to_shard(shard, || Rpc::GroupStatus { shard, confirmed: true }).await?;

        let _guard = self.replica_change_lock.lock().await;
        if status.members.contains(&group.member) {
            return Ok(());
        }
        if self.confirmed_plan().await?.shards[shard as usize].nodes.contains(&self.id()) {
            return Ok(());
        }

        let Some(replica) = self.replicas.read().get(&shard).cloned() else { return Ok(()) };
        replica.delete().await;
        self.replicas.write().remove(&shard);
        Ok(())
    }
}
