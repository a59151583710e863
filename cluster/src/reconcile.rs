//! Brings the Raft groups in line with the plan, a safe step at a time.
//!
//! Each shard's leader sees to its own members: a new one learns first, and votes only once it has
//! caught up. Nothing here is remembered, so any leader can go on where another stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::cluster::{MemberId, NodeId, Plan, PlanStep};
use countersign_core::machine::Op;
use countersign_core::{Result, TenantId};
use futures_util::future::{join_all, try_join_all};
use openraft::async_runtime::WatchReceiver as _;
use openraft::{ChangeMembers, Instant as _};
use tokio::time::timeout;

use crate::Node;
use crate::group::{Group, Standing};
use crate::link::down;
use crate::nodes::Ask;

const INTERVAL: Duration = Duration::from_millis(250);
/// How long one round may take, so that a group without a majority does not hold up the others.
const ROUND_LIMIT: Duration = Duration::from_secs(8);
/// A member that has answered this lately, and is no more entries behind than this, keeps up.
const LATELY: Duration = Duration::from_millis(500);
const BEHIND: u64 = 64;

/// The members that keep up with this leader, and how far each has got.
fn keeping_up(group: &Group) -> BTreeMap<MemberId, u64> {
    let metrics = group.raft.metrics().borrow_watched().clone();
    let (heard, last) = (metrics.heartbeat.unwrap_or_default(), metrics.last_log_index.unwrap_or(0));
    let lately = |member: &MemberId| {
        *member == group.member
            || heard.get(member).is_some_and(|at| at.is_some_and(|at| at.elapsed() < LATELY))
    };
    let matched = metrics
        .replication
        .unwrap_or_default()
        .into_iter()
        .filter_map(|(member, matched)| Some((member, matched?.index)));
    matched.filter(|(member, index)| lately(member) && index + BEHIND >= last).collect()
}

/// The voter on a `suitable` node that is best placed to take over from this leader.
pub(crate) fn heir(group: &Group, suitable: impl Fn(NodeId) -> bool) -> Option<MemberId> {
    let keeping_up = keeping_up(group);
    let voters =
        group.look().voters.into_iter().filter(|&(voter, node)| voter != group.member && suitable(node));
    voters.filter_map(|(voter, _)| Some((keeping_up.get(&voter)?, voter))).max().map(|(_, voter)| voter)
}

impl Node {
    pub(crate) async fn reconcile(self: Arc<Self>) {
        loop {
            let news = self.news.notified();
            // A lone node that grows under a new number must not hand its data to whoever has the old one.
            let plan =
                self.plan().ok().filter(|plan| !plan.is_lone() || plan.nodes.contains_key(&self.nodes.me));
            plan.iter().for_each(|plan| self.nodes.learn(plan));
            let hears = self.replica(0).is_ok_and(|first| first.group.is_connected());
            let shards = self.running().into_iter().map(async |(shard, running)| {
                if running.group.leads() && !hears {
                    self.abdicate(shard, &running.group).await;
                } else if let Some(plan) = &plan
                    && let Err(fault) = self.tend(shard, &running.group, plan).await
                {
                    tracing::debug!(shard, "its members are not as planned: {fault}");
                }
            });
            timeout(ROUND_LIMIT, join_all(shards)).await.ok();
            timeout(INTERVAL, news).await.ok();
        }
    }

    /// For a leader that does not hear from shard 0. It may have been removed without being told, and
    /// would then hold on to its shard for ever. It may not even have a plan: after a restart its
    /// replica of shard 0 applies nothing that it is not told is committed.
    async fn abdicate(&self, shard: u32, group: &Group) {
        for (_, voter) in group.look().voters {
            if self.hand_over(shard, group, heir(group, |node| node == voter)).await == Ok(true) {
                break;
            }
        }
    }

    async fn tend(&self, shard: u32, group: &Group, plan: &Plan) -> Result<()> {
        let Some(planned) = plan.shards.get(shard as usize) else { return Ok(()) };
        if planned.founders.contains_key(&group.member) && !group.raft.is_initialized().await.map_err(down)? {
            return group.raft.initialize(planned.founders.clone()).await.map_err(down);
        }
        if group.leads() {
            let (members, founded) =
                tokio::join!(self.lead(shard, group, plan), self.found_shards(shard, group, plan));
            return members.and(founded);
        }
        if shard != 0 && !planned.nodes.contains(&self.nodes.me) && plan.nodes.contains_key(&self.nodes.me) {
            return self.leave(shard, group.member).await;
        }
        Ok(())
    }

    async fn member_on(&self, node: NodeId, shard: u32) -> Result<MemberId> {
        match self.nodes.history.get() {
            Some(&history) if node == self.nodes.me => Ok(self.join(shard, history).await?.group.member),
            _ => timeout(2 * LATELY, self.nodes.call(node, Ask::Join { shard })).await.map_err(down)?,
        }
    }

    /// As the leader of shard 0, has the shards that are new started, and says when all is formed.
    async fn found_shards(&self, shard: u32, first: &Group, plan: &Plan) -> Result<()> {
        if shard != 0 {
            return Ok(());
        }
        let take = async |step| {
            self.execute(0, TenantId::DEFAULT, 0, Op::Plan(step)).await.map(|_| self.news.notify_waiters())
        };
        let unfounded =
            plan.shards.iter().enumerate().skip(1).filter(|(_, planned)| planned.founders.is_empty());
        let founding = unfounded.map(async |(shard, planned)| {
            let founders = planned
                .nodes
                .iter()
                .map(async |&node| self.member_on(node, shard as u32).await.map(|member| (member, node)));
            take(PlanStep::Found { shard, founders: try_join_all(founders).await?.into_iter().collect() })
                .await
        });
        if !try_join_all(founding).await?.is_empty() || plan.formed {
            return Ok(());
        }
        for (shard, planned) in (0..).zip(&plan.shards) {
            let standing = if shard == 0 { first.look() } else { self.standing_of(shard).await? };
            if !planned.nodes.iter().all(|planned| standing.voters.iter().any(|(_, node)| node == planned)) {
                return Ok(());
            }
        }
        take(PlanStep::Formed).await
    }

    async fn standing_of(&self, shard: u32) -> Result<Standing> {
        match self.voting(shard) {
            Ok(running) => running.group.barrier().await.map(|()| running.group.look()),
            Err(_) => self.ask_any(shard, || Ask::Standing { shard, confirmed: true }).await,
        }
    }

    /// As a shard's leader, takes the next step toward the members that the plan wants.
    async fn lead(&self, shard: u32, group: &Group, plan: &Plan) -> Result<()> {
        let (me, planned) = (self.nodes.me, &plan.shards[shard as usize].nodes);
        let stored = group.raft.server_metrics().borrow_watched().membership_config.clone();
        let (members, keeping_up) = (stored.membership(), keeping_up(group));
        let change = async |change: ChangeMembers<MemberId, NodeId>| {
            // A plan that this node has only heard of may be one that the others have moved on from.
            if self.confirmed_plan().await? == *plan {
                tracing::info!(shard, "changing members: {change:?}");
                group.raft.change_membership(change, true).await.map_err(down)?;
                self.news.notify_waiters();
            }
            Ok(())
        };
        if members.get_node(&group.member) != Some(&me) {
            return change(ChangeMembers::SetNodes([(group.member, me)].into())).await;
        }

        // Every node follows shard 0, which has the directory.
        let wanted: Vec<NodeId> =
            if shard == 0 { plan.nodes.keys().copied().collect() } else { planned.clone() };
        let living = wanted.iter().map(async |&node| {
            let known = members.nodes().find(|(member, on)| **on == node && keeping_up.contains_key(member));
            Some((
                node,
                if let Some((member, _)) = known {
                    *member
                } else {
                    self.member_on(node, shard).await.ok()?
                },
            ))
        });
        let living: BTreeMap<NodeId, MemberId> = join_all(living).await.into_iter().flatten().collect();
        let new: BTreeMap<_, _> = living
            .iter()
            .filter(|(_, member)| members.get_node(member).is_none())
            .map(|(node, member)| (*member, *node))
            .collect();
        if !new.is_empty() {
            return change(ChangeMembers::AddNodes(new)).await;
        }

        let is_voter = |member: &MemberId| members.voter_ids().any(|voter| voter == *member);
        let is_dead =
            |member: &MemberId, node: &NodeId| living.get(node).is_some_and(|living| living != member);
        let able = |(member, node): &(&MemberId, &NodeId)| {
            !is_dead(member, node) && (is_voter(member) || keeping_up.contains_key(member))
        };
        let mut voters: BTreeSet<_> = members
            .nodes()
            .filter(able)
            .filter(|(_, node)| planned.contains(node))
            .map(|(member, _)| *member)
            .collect();
        let complete = voters.len() == planned.len();
        // Those whose successors have not caught up stay, unless they were removed and are down.
        let stays = |(member, node): &(&MemberId, &NodeId)| {
            !complete
                && is_voter(member)
                && (plan.nodes.contains_key(node) || keeping_up.contains_key(member))
        };
        voters.extend(members.nodes().filter(able).filter(stays).map(|(member, _)| *member));
        let leaving = voters.insert(group.member);
        if members.get_joint_config().as_slice() != std::slice::from_ref(&voters) {
            // A change cannot be taken back, and nothing commits after it without the new majority.
            if 2 * voters.iter().filter(|voter| keeping_up.contains_key(voter)).count() <= voters.len() {
                return Err(down("too few of its next voters keep up"));
            }
            return change(ChangeMembers::ReplaceAllVoters(voters)).await;
        }

        let idle = members
            .nodes()
            .filter(|(member, node)| !is_voter(member) && (is_dead(member, node) || !wanted.contains(node)));
        let idle: BTreeSet<_> = idle.map(|(member, _)| *member).collect();
        if !idle.is_empty() {
            return change(ChangeMembers::RemoveNodes(idle)).await;
        }
        let spreads = |node| plan.shards.len() > 1 && planned[0] == node;
        let heir = heir(group, spreads).or_else(|| heir(group, |_| leaving));
        self.hand_over(shard, group, heir).await.map(drop)
    }

    /// Has `heir` lead, if it is fit to. Says whether there was one.
    async fn hand_over(&self, shard: u32, group: &Group, heir: Option<MemberId>) -> Result<bool> {
        let Some((heir, node)) = group.look().voters.into_iter().find(|(voter, _)| Some(*voter) == heir)
        else {
            return Ok(false);
        };
        self.nodes.call::<()>(node, Ask::Fit { shard }).await?;
        group.raft.trigger().transfer_leader(heir).await.map(|()| true).map_err(down)
    }

    /// Removes this node's replica of a shard, once the group has said that it is no member.
    async fn leave(&self, shard: u32, member: MemberId) -> Result<()> {
        let standing: Standing = self.ask_any(shard, || Ask::Standing { shard, confirmed: true }).await?;
        let _alone = self.rearranging.lock().await;
        if standing.members.contains(&member)
            || self.confirmed_plan().await?.shards[shard as usize].nodes.contains(&self.nodes.me)
        {
            return Ok(());
        }
        let Some(replica) = self.replicas.read().get(&shard).cloned() else { return Ok(()) };
        replica.discard().await;
        self.replicas.write().remove(&shard);
        Ok(())
    }
}
