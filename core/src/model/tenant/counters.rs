//! The tenant's counters, which nearly every command changes.

use minicbor::{Decode, Encode};

use crate::base::merkle::Frontier;
use crate::model::{PrunedNonces, Status, StatusCounts};
use crate::{Id, Timestamp};

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct TenantCounters {
    /// The last serial given out. The same sequence numbers peer messages and re-evaluations.
    #[n(0)]
    pub(crate) last_serial: u64,
    /// The tick of the last id given out.
    #[n(1)]
    pub(crate) last_id_tick: u64,
    /// How many requests are stored.
    #[n(2)]
    pub(crate) requests: StatusCounts,
    #[n(3)]
    pub stored_bytes: u64,
    #[n(4)]
    submit_rate: SubmitRate,
    #[n(5)]
    pub(crate) live_grants: u64,
    /// The number of the last event in the feed. Events are numbered from 1.
    #[n(6)]
    pub last_event: u64,
    /// How many webhook deliveries and peer messages are queued.
    #[n(7)]
    pub backlog: u64,
    #[n(8)]
    pub audit_log: Frontier,
    #[n(9)]
    pub(crate) pruned_nonces: PrunedNonces,
    /// Increases whenever a principal or credential changes, so that caches can tell that they are stale.
    #[n(10)]
    pub identity_version: u64,
    /// No deadline is earlier than this.
    #[n(11)]
    pub next_deadline: Option<Timestamp>,
    /// When there may next be something to prune.
    #[n(12)]
    pub next_prune: Option<Timestamp>,
    #[n(13)]
    pub reevaluation: Option<Reevaluation>,
    /// The generation of the signing key, while the directory may still have an earlier key.
    #[n(14)]
    pub unpublished_key: Option<u64>,
}

crate::serde_as_cbor!(TenantCounters);

/// How many submits there were in the latest second that had any.
#[derive(Clone, Copy, Debug, Default, Encode, Decode)]
struct SubmitRate {
    #[n(0)]
    second: u64,
    #[n(1)]
    count: u64,
}

/// The progress of a pass that judges the open requests again after the policy or the voters changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Reevaluation {
    /// Distinguishes this pass from one that a later change started.
    #[n(0)]
    pub round: u64,
    /// The last request that has been judged.
    #[n(1)]
    pub after: Option<Id>,
}

impl TenantCounters {
    pub fn count(&self, status: Status) -> u64 {
        self.requests[status as usize]
    }

    /// Whether a deadline may have passed without being recorded.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.next_deadline.is_some_and(|deadline| deadline <= now)
    }

    /// When the sweeper next has work.
    pub fn next_sweep(&self) -> Option<Timestamp> {
        Timestamp::earliest(self.next_deadline, self.next_prune)
    }

    /// How many requests have been submitted in the same second as `now`.
    pub fn submits_in(&self, now: Timestamp) -> u64 {
        if self.submit_rate.second == now.seconds() { self.submit_rate.count } else { 0 }
    }

    pub(crate) fn count_submit(&mut self, now: Timestamp) {
        self.submit_rate = SubmitRate { second: now.seconds(), count: self.submits_in(now) + 1 };
    }

    pub(crate) fn schedule_prune(&mut self, no_later_than: Timestamp) {
        self.next_prune = Timestamp::earliest(self.next_prune, Some(no_later_than));
    }

    /// Has every open request judged again, starting from the oldest.
    pub(crate) fn start_reevaluation(&mut self) {
        self.last_serial += 1;
        let any_open = self.count(Status::Pending) + self.count(Status::Approved) > 0;
        self.reevaluation = any_open.then_some(Reevaluation { round: self.last_serial, after: None });
    }
}
