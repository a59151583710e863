//! How a leader changes its group's members to match the plan, one step in each round.
//!
//! Suppose that the plan moves a shard from nodes 1, 2 and 3 to nodes 1, 2 and 4, and that node 1 leads:
//!
//! ```text
//! step                              voters    learners
//! (before)                          1 2 3
//! add node 4 as a learner           1 2 3     4
//! wait until node 4 has caught up   1 2 3     4
//! replace the voters                1 2 4     3
//! remove the unwanted learner       1 2 4
//! ```
//!
//! Node 3 then finds that it is no longer a member, and deletes its files.
//!
//! A member is one replica's files, not a node. If a node loses its disk, it creates a new replica with a new
//! member id. Its old member is then *superseded*, and the same steps replace it with the new one.
//!
//! # Invariants
//!
//! - A new member joins as a learner, and becomes a voter only after it has caught up.
//! - An outgoing voter stays until all the planned voters are ready, so that a move does not reduce the
//!   number of copies. The exceptions cannot contribute a copy anyway: a superseded member, and a member
//!   that is not caught up and whose node was removed from the cluster.
//! - The voters change only if a majority of the new voters is caught up. Raft cannot take a change back,
//!   and commits nothing after it without that majority.
//! - A leader never removes itself. It transfers leadership, and the next leader removes it.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::Result;
use countersign_core::model::{ClusterPlan, MemberId, NodeId};
use futures_util::future::join_all;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver as _;

use crate::error::unavailable;
use crate::group::{Group, Member};
use crate::{DIRECTORY_SHARD, Node};

/// What a leader knows about its group's members in one round.
struct Roster {
    /// The voters and the learners.
    members: Vec<Member>,
    /// Raft's sets of voters. There are two during a change of voters (joint consensus), and otherwise one.
    voter_sets: Vec<BTreeSet<MemberId>>,
    caught_up: BTreeSet<MemberId>,
    /// The replica that each node holds now. A node is missing if it was not asked, or did not respond.
    live_replicas: BTreeMap<NodeId, MemberId>,
}

impl Roster {
    /// Reads everything but `live_replicas`, which needs RPCs.
    fn of(group: &Group) -> Self {
        let stored = group.raft.server_metrics().borrow_watched().membership_config.clone();
        let membership = stored.membership();
        Self {
            members: membership.nodes().map(|(&id, &node)| Member { id, node }).collect(),
            voter_sets: membership.get_joint_config().clone(),
            caught_up: group.caught_up_members().into_keys().collect(),
            live_replicas: BTreeMap::new(),
        }
    }

    fn is_voter(&self, member: Member) -> bool {
        self.voter_sets.iter().any(|voters| voters.contains(&member.id))
    }

    fn is_caught_up(&self, member: Member) -> bool {
        self.caught_up.contains(&member.id)
    }

    /// Whether the member's node now holds a different replica, which means that the member's files are gone.
    fn is_superseded(&self, member: Member) -> bool {
        self.live_replicas.get(&member.node).is_some_and(|&live| live != member.id)
    }

    fn caught_up_member_on(&self, node: NodeId) -> Option<Member> {
        self.members.iter().copied().find(|&member| member.node == node && self.is_caught_up(member))
    }

    /// Returns the live replicas that are not members yet, each with its node.
    fn new_learners(&self) -> BTreeMap<MemberId, NodeId> {
        let mut learners = BTreeMap::new();
        for (&node, &id) in &self.live_replicas {
            if !self.members.iter().any(|member| member.id == id) {
                learners.insert(id, node);
            }
        }
        learners
    }

    /// Returns the members that should be the voters now, on the way to `planned_nodes`.
    fn next_voters(&self, plan: &ClusterPlan, planned_nodes: &[NodeId]) -> BTreeSet<MemberId> {
        let mut candidates = self.members.clone();
        candidates.retain(|&member| {
            !self.is_superseded(member) && (self.is_voter(member) || self.is_caught_up(member))
        });

        let mut voters = BTreeSet::new();
        for member in &candidates {
            if planned_nodes.contains(&member.node) {
                voters.insert(member.id);
            }
        }
        if voters.len() == planned_nodes.len() {
            return voters;
        }

        // Some planned voter is not ready yet, so the outgoing voters stay.
        for member in candidates {
            let is_in_cluster = plan.nodes.contains_key(&member.node);
            if self.is_voter(member) && (is_in_cluster || self.is_caught_up(member)) {
                voters.insert(member.id);
            }
        }
        voters
    }

    fn is_majority_caught_up(&self, voters: &BTreeSet<MemberId>) -> bool {
        2 * voters.intersection(&self.caught_up).count() > voters.len()
    }

    fn unwanted_learners(&self, wanted_nodes: &[NodeId]) -> BTreeSet<MemberId> {
        let mut unwanted = BTreeSet::new();
        for &member in &self.members {
            if !self.is_voter(member) && (self.is_superseded(member) || !wanted_nodes.contains(&member.node))
            {
                unwanted.insert(member.id);
            }
        }
        unwanted
    }
}

impl Node {
    /// Takes the first of the steps below that is needed. This node must lead `group`.
    pub(super) async fn reconcile_members(&self, group: &Group, plan: &ClusterPlan) -> Result<()> {
        let shard = group.shard();
        let planned_nodes = &plan.shards[shard as usize].nodes;
        let mut roster = Roster::of(group);

        // Record this node's number, which can change when a lone node is expanded into a cluster.
        if !roster.members.contains(&Member { id: group.member, node: self.id() }) {
            let change = ChangeMembers::SetNodes(BTreeMap::from([(group.member, self.id())]));
            return self.change_members(group, plan, change).await;
        }

        // Add learners. Every node has a replica of the directory shard, whether or not it votes there.
        let wanted_nodes = match shard {
            DIRECTORY_SHARD => plan.nodes.keys().copied().collect(),
            _ => planned_nodes.clone(),
        };
        roster.live_replicas = self.find_live_replicas(shard, &wanted_nodes, &roster).await;
        let new_learners = roster.new_learners();
        if !new_learners.is_empty() {
            return self.change_members(group, plan, ChangeMembers::AddNodes(new_learners)).await;
        }

        // Replace the voters. This also completes a change that an earlier leader left half done.
        let mut voters = roster.next_voters(plan, planned_nodes);
        let leader_is_outgoing = !voters.contains(&group.member);
        voters.insert(group.member);
        if roster.voter_sets != std::slice::from_ref(&voters) {
            if !roster.is_majority_caught_up(&voters) {
                return Err(unavailable("too few of its next voters keep up"));
            }
            return self.change_members(group, plan, ChangeMembers::ReplaceAllVoters(voters)).await;
        }

        // Remove learners.
        let unwanted = roster.unwanted_learners(&wanted_nodes);
        if !unwanted.is_empty() {
            return self.change_members(group, plan, ChangeMembers::RemoveNodes(unwanted)).await;
        }

        // Transfer leadership. The plan spreads the leaders over the nodes by listing each shard's intended
        // leader first. With only one shard there is nothing to spread.
        let is_planned_leader = |node| plan.shards.len() > 1 && planned_nodes[0] == node;
        let mut target = group.transfer_target(is_planned_leader);
        if target.is_none() && leader_is_outgoing {
            target = group.transfer_target(|_| true);
        }
        match target {
            Some(target) => self.transfer_leadership(group, target).await,
            None => Ok(()),
        }
    }

    /// Finds the replica that each node holds, and has the nodes that hold none create one.
    async fn find_live_replicas(
        &self,
        shard: u32,
        nodes: &[NodeId],
        roster: &Roster,
    ) -> BTreeMap<NodeId, MemberId> {
        let lookups = nodes.iter().map(async |&node| {
            // A member that is caught up has just responded to Raft, so its node need not be asked.
            let id = match roster.caught_up_member_on(node) {
                Some(member) => member.id,
                None => self.ensure_replica_on(node, shard).await.ok()?,
            };
            Some((node, id))
        });
        join_all(lookups).await.into_iter().flatten().collect()
    }

    /// Makes a change that was derived from `plan`, unless that plan turns out to be out of date.
    async fn change_members(
        &self,
        group: &Group,
        plan: &ClusterPlan,
        change: ChangeMembers<MemberId, NodeId>,
    ) -> Result<()> {
        if self.confirmed_plan().await? != *plan {
            return Ok(());
        }

        tracing::info!(shard = group.shard(), "changing members: {change:?}");
        let keep_removed_voters_as_learners = true;
        group.raft.change_membership(change, keep_removed_voters_as_learners).await.map_err(unavailable)?;
        self.reconcile_now.notify_waiters();
        Ok(())
    }
}
