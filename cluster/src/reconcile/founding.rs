//! Starts new shards. The leader of the directory shard does this.
//!
//! A Raft group must be initialized with only one set of members, or it could elect two unrelated leaders.
//! So the leader has each of the shard's planned nodes create an empty replica, and records those replicas
//! in the plan as the shard's *founders*. The plan accepts a shard's founders only once. Each founder then
//! reads the same set from the plan, and initializes the group with it.

use std::collections::BTreeMap;

use countersign_actors::Journal as _;
use countersign_core::Result;
use countersign_core::commands::cluster::PlanUpdate;
use countersign_core::machine::Operation;
use countersign_core::model::{ClusterPlan, ShardPlan};
use futures_util::future::try_join_all;

use crate::group::{Group, GroupStatus};
use crate::rpc::Rpc;
use crate::{DIRECTORY_SHARD, Node};

impl Node {
    /// Chooses founders for the shards that have none. If there are no such shards and every shard has all
    /// its planned voters, this marks the plan as formed, which lets the nodes start serving.
    pub(super) async fn found_shards(&self, directory: &Group, plan: &ClusterPlan) -> Result<()> {
        let mut foundings = Vec::new();
        for (shard, shard_plan) in (0..).zip(&plan.shards) {
            if shard != DIRECTORY_SHARD && shard_plan.founders.is_empty() {
                foundings.push(self.choose_founders(shard, shard_plan));
            }
        }
        if !foundings.is_empty() {
            try_join_all(foundings).await?;
            return Ok(());
        }

        if !plan.formed && self.all_planned_voters_joined(directory, plan).await? {
            self.agree(plan).await?;
            self.update_plan(PlanUpdate::MarkFormed).await?;
        }
        Ok(())
    }

    async fn choose_founders(&self, shard: u32, shard_plan: &ShardPlan) -> Result<()> {
        let nodes = &shard_plan.nodes;
        let members = try_join_all(nodes.iter().map(|&node| self.ensure_replica_on(node, shard))).await?;

        let founders: BTreeMap<_, _> = members.into_iter().zip(nodes.iter().copied()).collect();
        self.update_plan(PlanUpdate::SetFounders { shard: shard as usize, founders }).await
    }

    async fn all_planned_voters_joined(&self, directory: &Group, plan: &ClusterPlan) -> Result<bool> {
        for (shard, shard_plan) in (0..).zip(&plan.shards) {
            let status = match shard {
                DIRECTORY_SHARD => directory.current_status(),
                _ => self.confirmed_status(shard).await?,
            };
            if !shard_plan.nodes.iter().all(|&node| status.has_voter_on(node)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns a shard's status from a replica that has confirmed with a majority that it is up to date.
    async fn confirmed_status(&self, shard: u32) -> Result<GroupStatus> {
        match self.serving_replica(shard) {
            Ok(replica) => {
                replica.group.barrier().await?;
                Ok(replica.group.current_status())
            }
            Err(_) => self.send_to_shard(shard, || Rpc::GroupStatus { shard, confirmed: true }).await,
        }
    }

    async fn update_plan(&self, step: PlanUpdate) -> Result<()> {
        self.execute_in_directory(Operation::UpdatePlan(step)).await?;
        self.reconcile_now.notify_waiters();
        Ok(())
    }
}
