//! What a leader knows about how far its group's members have replicated the log.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_core::model::{MemberId, NodeId};
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver as _;

use super::{Group, Member};

// A member is *caught up* if it has responded within this time and lacks at most this many entries.
const MAX_SILENCE: Duration = Duration::from_millis(500);
const MAX_LAG_ENTRIES: u64 = 64;

impl Group {
    /// Returns the members that are caught up, each with the index of its last replicated entry. Only a
    /// leader knows this, so on any other replica the result is empty.
    pub fn caught_up_members(&self) -> BTreeMap<MemberId, u64> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let last_responses = metrics.heartbeat.unwrap_or_default();
        let last_index = metrics.last_log_index.unwrap_or(0);

        let mut caught_up = BTreeMap::new();
        for (member, matched) in metrics.replication.unwrap_or_default() {
            let Some(matched) = matched else { continue };
            let last_response = last_responses.get(&member).copied().flatten();
            let is_responsive =
                member == self.member || last_response.is_some_and(|at| at.elapsed() < MAX_SILENCE);

            if is_responsive && matched.index + MAX_LAG_ENTRIES >= last_index {
                caught_up.insert(member, matched.index);
            }
        }
        caught_up
    }

    /// Chooses the voter to transfer leadership to. Of the other voters that are caught up and on an
    /// eligible node, it is the one with the longest log.
    pub fn transfer_target(&self, is_eligible: impl Fn(NodeId) -> bool) -> Option<Member> {
        let caught_up = self.caught_up_members();
        self.current_status()
            .voters
            .into_iter()
            .filter(|voter| voter.id != self.member && is_eligible(voter.node))
            .filter(|voter| caught_up.contains_key(&voter.id))
            .max_by_key(|voter| (caught_up[&voter.id], voter.id))
    }
}
