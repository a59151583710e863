//! A group's leader and members, as one replica sees them.

use countersign_core::Error;
use countersign_core::model::{MemberId, NodeId};
use openraft::async_runtime::WatchReceiver as _;
use serde::{Deserialize, Serialize};

use super::Group;
use crate::raft::{Log, Raft};

/// A member of a group, and the node that it is on. Sent by position, so the fields must keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub id: MemberId,
    pub node: NodeId,
}

/// Sent by position, so the fields must keep their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupStatus {
    pub leader: Option<Member>,
    pub term: u64,
    pub voters: Vec<Member>,
    /// The voters, and the learners, which receive the log but do not vote.
    pub members: Vec<MemberId>,
}

impl GroupStatus {
    pub(super) fn of(raft: &Raft) -> Self {
        let metrics = raft.server_metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        let find_member = |id| Some(Member { id, node: *membership.get_node(&id)? });

        Self {
            leader: metrics.current_leader.and_then(find_member),
            term: metrics.vote.leader_id.term,
            voters: membership.voter_ids().filter_map(find_member).collect(),
            members: membership.nodes().map(|(id, _)| *id).collect(),
        }
    }

    pub fn has_voter_on(&self, node: NodeId) -> bool {
        self.voters.iter().any(|voter| voter.node == node)
    }
}

impl Group {
    /// Reads the status from Raft. It may be out of date if this replica is cut off from the others.
    pub fn current_status(&self) -> GroupStatus {
        GroupStatus::of(&self.raft)
    }

    pub fn is_voter(&self) -> bool {
        self.status.borrow().voters.iter().any(|voter| voter.id == self.member)
    }

    pub fn is_only_member(&self) -> bool {
        self.status.borrow().members == [self.member]
    }

    /// Whether Raft takes this replica for the leader. Unlike `Journal::leads`, this can stay true while
    /// the replica is cut off from its majority.
    pub fn is_raft_leader(&self) -> bool {
        self.status.borrow().leader.is_some_and(|leader| leader.id == self.member)
    }

    /// Keeps [`Group::status`] up to date. Returns only when Raft has stopped, with the cause.
    pub(super) async fn publish_status(&self, log: &Log) -> Error {
        let mut metrics = self.raft.server_metrics();
        loop {
            let status = self.current_status();
            if status.leader != self.status.borrow().leader && status.members.len() > 1 {
                tracing::info!(
                    shard = self.shard(),
                    term = status.term,
                    leader = status.leader.map(|leader| leader.node),
                    "the leader changed"
                );
            }
            let leads = status.leader.is_some_and(|leader| leader.id == self.member);
            log.set_has_followers(leads && status.members.len() > 1);

            self.status.send_if_modified(|published| {
                let changed = *published != status;
                *published = status;
                changed
            });

            if metrics.changed().await.is_err() {
                return self.stop_cause();
            }
        }
    }

    fn stop_cause(&self) -> Error {
        let running_state = self.raft.metrics().borrow_watched().running_state.clone();
        match running_state {
            Ok(()) => self.first_fault.explain_stop("Raft ended"),
            Err(fatal) => self.first_fault.explain_stop(fatal),
        }
    }
}
