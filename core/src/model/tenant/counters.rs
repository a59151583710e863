//! The tenant's counters, which nearly every command changes.

use minicbor::{Decode, Encode};

use crate::base::merkle::Frontier;
use crate::model::{
    GrantKey, IndexedHistory, PrunedNonces, PushProgress, SUMMARY_BLOCK_ENTRIES, Status, StatusCounts,
};
use crate::{Error, Id, Result, Timestamp};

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
    #[n(15)]
    pub indexed_history: Option<IndexedHistory>,
    #[n(16)]
    pub grant_review: Option<GrantReview>,
    /// Set by the first complete review. Until then, session grants from format 1 may lack their index rows.
    #[n(17)]
    pub(crate) has_indexed_sessions: Option<bool>,
    /// The leader's time at the latest command.
    #[n(18)]
    last_command_at: Option<Timestamp>,
    /// Set once a command has been dated well before the one that preceded it.
    #[n(19)]
    has_seen_clock_set_back: Option<bool>,
    /// How many blocks of the audit log have been summarised, if any.
    #[n(20)]
    pub(crate) summary_blocks: Option<u64>,
    /// Set from the resumption of a peer until a re-evaluation has queued the approvals that it missed.
    #[n(21)]
    pub(crate) resends_approvals: Option<bool>,
    /// Set if another re-evaluation is to follow the one that is under way.
    #[n(22)]
    reevaluates_again: Option<bool>,
    #[n(23)]
    pub push: Option<PushProgress>,
    /// Set from a restore until the operator activates the tenant.
    #[n(24)]
    pub(crate) is_silent: Option<bool>,
    /// How often a request has been given each status, since version 4. Removing requests does not lower it.
    #[n(25)]
    pub(crate) transitions: Option<StatusCounts>,
    /// How many webhook deliveries have been given up, since version 4.
    #[n(26)]
    pub dead_letters: Option<u64>,
}

/// Closed requests are indexed as soon as there are this many that are not.
pub(crate) const UNINDEXED_HISTORY_LIMIT: usize = 512;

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

/// The progress of a pass that ends the grants which a change has made obsolete.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct GrantReview {
    /// The last grant that has been looked at.
    #[n(0)]
    pub after: Option<GrantKey>,
}

impl TenantCounters {
    pub fn count(&self, status: Status) -> u64 {
        self.requests[status as usize]
    }

    pub fn transitions_to(&self, status: Status) -> u64 {
        self.transitions.map_or(0, |counts| counts[status as usize])
    }

    /// Whether the tenant was restored and has not been activated. It may be a copy of one that is running
    /// elsewhere, so it must not talk to that one's receivers, devices or peers.
    pub fn is_silent(&self) -> bool {
        self.is_silent.is_some()
    }

    /// Refuses what a silent tenant must not do.
    pub fn require_activated(&self) -> Result<()> {
        if self.is_silent() {
            return Err(Error::unavailable(
                "the tenant was restored from a backup, and is silent until the operator runs `countersign activate`",
            ));
        }
        Ok(())
    }

    /// Whether a webhook, a peer or a device may have something to be sent now.
    pub fn has_deliveries(&self) -> bool {
        let has_pushes = self.push.is_some_and(|progress| progress.through < self.last_event);
        !self.is_silent() && (self.backlog > 0 || has_pushes)
    }

    /// Whether a deadline may have passed without being recorded.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.next_deadline.is_some_and(|deadline| deadline <= now)
    }

    /// When the sweeper next has work, given that it is `now`.
    pub fn next_sweep(&self, now: Timestamp) -> Option<Timestamp> {
        if self.clock_was_set_back(now) {
            return Some(Timestamp::default());
        }
        Timestamp::earliest(self.next_deadline, self.next_prune)
    }

    /// When there is next anything for the sweeper, a re-evaluation or upkeep to do.
    pub fn next_maintenance(&self, now: Timestamp) -> Option<Timestamp> {
        if self.reevaluation.is_some() || self.needs_upkeep() {
            return Some(Timestamp::default());
        }
        self.next_sweep(now)
    }

    /// Whether there are grants to review or closed requests to index.
    pub fn needs_upkeep(&self) -> bool {
        self.grant_review.is_some() || self.has_history_to_index()
    }

    pub(crate) fn has_history_to_index(&self) -> bool {
        let closed: u64 =
            Status::ALL.iter().filter(|status| !status.is_open()).map(|&it| self.count(it)).sum();
        let indexed = self.indexed_history.map_or(0, |indexed| indexed.count);
        closed >= indexed + UNINDEXED_HISTORY_LIMIT as u64
    }

    /// The number of the audit log's first block that is full but has not been summarised.
    pub fn next_summary_block(&self) -> Option<u64> {
        let number = self.summary_blocks.unwrap_or(0);
        (number < self.audit_log.size() / SUMMARY_BLOCK_ENTRIES).then_some(number)
    }

    fn clock_was_set_back(&self, now: Timestamp) -> bool {
        self.last_command_at.is_some_and(|at| at.is_ahead_of(now))
    }

    /// Whether `at` was read from a clock that has since been set back.
    pub(crate) fn is_from_wrong_clock(&self, at: Timestamp, now: Timestamp) -> bool {
        self.has_seen_clock_set_back.is_some() && at.is_ahead_of(now)
    }

    /// Records the time of a command. If the clock has been set back, what was given a lifetime under the
    /// wrong time is looked at again.
    pub(crate) fn observe_clock(&mut self, now: Timestamp) {
        if self.clock_was_set_back(now) {
            self.has_seen_clock_set_back = Some(true);
            self.start_reevaluation();
            self.start_grant_review();
            self.schedule_prune(now);
        }
        self.last_command_at = Some(now);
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

    /// Has every live grant looked at again, starting from the first.
    pub(crate) fn start_grant_review(&mut self) {
        self.grant_review = Some(GrantReview { after: None });
    }

    /// Like [`Self::start_reevaluation`], for a change that is so frequent that starting over each time could
    /// keep the newest requests from being reached.
    pub(crate) fn queue_reevaluation(&mut self) {
        match self.reevaluation {
            Some(_) => self.reevaluates_again = Some(true),
            None => self.start_reevaluation(),
        }
    }

    pub(crate) fn finish_reevaluation(&mut self) {
        self.resends_approvals = None;
        if self.reevaluates_again.take().is_some() {
            self.start_reevaluation();
        }
    }

    /// Has every open request judged again, starting from the oldest.
    pub(crate) fn start_reevaluation(&mut self) {
        self.last_serial += 1;
        let any_open = self.count(Status::Pending) + self.count(Status::Approved) > 0;
        self.reevaluation = any_open.then_some(Reevaluation { round: self.last_serial, after: None });
    }
}
