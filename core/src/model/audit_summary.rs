//! Statistics about a run of consecutive audit entries. Those of adjacent runs can be merged, so a summary of
//! a long log reads one stored [`SummaryBlock`] for every [`SUMMARY_BLOCK_ENTRIES`] entries.
//!
//! A run has the statistics of the requests that were created in it. It keeps its entries about earlier
//! requests as they are, and a merge applies them to the run that those requests belong to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minicbor::{Decode, Encode};

use super::{AuditEvent, Authority, Decision, Entry, RESERVED_ACTION_PREFIX};
use crate::base::time::HOUR;
use crate::{Id, Label, Timestamp};

/// Blocks are stored by number, so this must not change.
pub const SUMMARY_BLOCK_ENTRIES: u64 = 2048;

/// The index at which the block that has the entry `index` starts.
pub(crate) fn block_start(index: u64) -> u64 {
    index - index % SUMMARY_BLOCK_ENTRIES
}

/// How many releases without an outcome are tracked. The newest are kept.
const MAX_UNREPORTED: usize = 10_000;

pub type EventCounts = BTreeMap<AuditEvent, u64>;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct SummaryBlock {
    /// By the start of each hour in which anything was logged.
    #[n(0)]
    pub events_by_hour: BTreeMap<Timestamp, EventCounts>,
    #[n(1)]
    pub votes: BTreeMap<(Label, Decision), u64>,
    #[n(2)]
    pub requests: RequestStatistics,
    /// What happened to requests that were created before the run.
    #[n(3)]
    earlier_requests: Vec<RequestEvent>,
}

impl SummaryBlock {
    /// How many entries of the run are of these kinds.
    pub(crate) fn count(&self, events: &[AuditEvent]) -> u64 {
        self.events_by_hour
            .values()
            .flat_map(|counts| events.iter().filter_map(|event| counts.get(event)))
            .sum()
    }

    /// Extends the run by the next entry.
    pub(crate) fn add(&mut self, entry: Entry) {
        let hour = Timestamp::from_seconds(entry.at.seconds() / HOUR * HOUR);
        *self.events_by_hour.entry(hour).or_default().entry(entry.event).or_default() += 1;

        if let Some(event) = RequestEvent::of(&entry)
            && !self.requests.add(event)
        {
            self.earlier_requests.push(event);
        }
        if let (Some(name), Some(decision)) = (entry.by, entry.decision) {
            *self.votes.entry((name, decision)).or_default() += 1;
        }
    }

    /// Extends the run by the one that follows it. The entries about requests from before both are dropped.
    pub(crate) fn merge(&mut self, next: Self) {
        for (hour, counts) in next.events_by_hour {
            add_counts(self.events_by_hour.entry(hour).or_default(), counts);
        }
        add_counts(&mut self.votes, next.votes);
        for event in next.earlier_requests {
            self.requests.add(event);
        }
        self.requests.merge(next.requests);
    }
}

pub(crate) fn add_counts<K: Ord>(totals: &mut BTreeMap<K, u64>, counts: BTreeMap<K, u64>) {
    for (key, count) in counts {
        *totals.entry(key).or_default() += count;
    }
}

/// What one entry means for the statistics of its request.
#[derive(Clone, Copy, Debug, Encode, Decode)]
struct RequestEvent {
    #[n(0)]
    id: Id,
    #[n(1)]
    at: Timestamp,
    #[n(2)]
    kind: RequestEventKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
enum RequestEventKind {
    #[n(0)]
    Created,
    #[n(1)]
    Proposed,
    #[n(2)]
    DecidedByPeople,
    #[n(3)]
    ApprovedWithoutVotes,
    #[n(4)]
    Expired,
    #[n(5)]
    Released,
    /// It was denied or cancelled, or it is a mirror whose home released it.
    #[n(6)]
    Closed,
    #[n(7)]
    OutcomeReported,
    #[n(8)]
    Replayed,
}

impl RequestEvent {
    fn of(entry: &Entry) -> Option<Self> {
        use RequestEventKind as Kind;
        let rests_on = |authority: Authority| entry.authority == Some(authority.label());
        let is_proposal =
            entry.action.as_ref().is_some_and(|action| action.starts_with(RESERVED_ACTION_PREFIX));
        let kind = match entry.event {
            AuditEvent::RequestCreated if is_proposal => Kind::Proposed,
            AuditEvent::RequestCreated => Kind::Created,
            AuditEvent::DecisionRecorded if entry.decision == Some(Decision::Deny) => Kind::DecidedByPeople,
            AuditEvent::QuorumMet if rests_on(Authority::Votes) => Kind::DecidedByPeople,
            AuditEvent::QuorumMet => Kind::ApprovedWithoutVotes,
            AuditEvent::Expired => Kind::Expired,
            AuditEvent::Consumed if !rests_on(Authority::Home) => Kind::Released,
            AuditEvent::Consumed | AuditEvent::Denied | AuditEvent::Cancelled => Kind::Closed,
            AuditEvent::OutcomeReported => Kind::OutcomeReported,
            AuditEvent::ReplayAttempted => Kind::Replayed,
            _ => return None,
        };
        Some(Self { id: entry.request_id?, at: entry.at, kind })
    }
}

/// What became of the requests that were created in a run.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct RequestStatistics {
    /// Ids increase, so this id and all greater ones belong to the run.
    #[n(0)]
    first_id: Option<Id>,
    #[n(1)]
    pub created: u64,
    #[n(2)]
    pub expired: u64,
    #[n(3)]
    pub replays: u64,
    #[n(4)]
    pub released: u64,
    #[n(5)]
    pub reported: u64,
    /// When each undecided request was created. The tenant's quotas bound this and `open_proposals`.
    #[n(6)]
    undecided: BTreeMap<Id, Timestamp>,
    #[n(7)]
    open_proposals: BTreeSet<Id>,
    /// The releases without an outcome, in ascending order.
    #[n(8)]
    pub unreported: VecDeque<Id>,
    /// A histogram of the milliseconds until a decision, rounded down to two significant digits.
    #[n(9)]
    pub waits: BTreeMap<u64, u64>,
    #[n(10)]
    pub longest_wait: u64,
}

impl RequestStatistics {
    /// Returns `false` if the event is about a request from before the run.
    fn add(&mut self, RequestEvent { id, at, kind }: RequestEvent) -> bool {
        use RequestEventKind as Kind;
        if matches!(kind, Kind::Created | Kind::Proposed) {
            self.first_id.get_or_insert(id);
        }
        if self.first_id.is_none_or(|first| id < first) {
            return false;
        }

        match kind {
            Kind::Created | Kind::Proposed => {
                self.created += 1;
                self.undecided.insert(id, at);
                if kind == Kind::Proposed {
                    self.open_proposals.insert(id);
                }
            }
            Kind::DecidedByPeople => self.add_wait(id, at),
            Kind::ApprovedWithoutVotes => {
                self.undecided.remove(&id);
            }
            Kind::Expired | Kind::Released | Kind::Closed => {
                self.undecided.remove(&id);
                self.expired += u64::from(kind == Kind::Expired);
                // A proposal gives no agent a receipt, so nobody owes an outcome for it.
                let is_proposal = self.open_proposals.remove(&id);
                if kind == Kind::Released && !is_proposal {
                    self.released += 1;
                    self.unreported.insert(self.unreported.partition_point(|&other| other < id), id);
                    self.forget_oldest_unreported();
                }
            }
            Kind::OutcomeReported => {
                self.reported += 1;
                if let Ok(position) = self.unreported.binary_search(&id) {
                    self.unreported.remove(position);
                }
            }
            Kind::Replayed => self.replays += 1,
        }
        true
    }

    fn add_wait(&mut self, id: Id, decided_at: Timestamp) {
        let Some(created_at) = self.undecided.remove(&id) else { return };
        let wait = decided_at.millis_since(created_at);
        let unit = 10u64.pow(wait.max(10).ilog10() - 1);
        *self.waits.entry(wait / unit * unit).or_default() += 1;
        self.longest_wait = self.longest_wait.max(wait);
    }

    fn merge(&mut self, next: Self) {
        self.first_id = self.first_id.or(next.first_id);
        self.created += next.created;
        self.expired += next.expired;
        self.replays += next.replays;
        self.released += next.released;
        self.reported += next.reported;
        self.undecided.extend(next.undecided);
        self.open_proposals.extend(next.open_proposals);
        self.unreported.extend(next.unreported);
        self.forget_oldest_unreported();
        add_counts(&mut self.waits, next.waits);
        self.longest_wait = self.longest_wait.max(next.longest_wait);
    }

    fn forget_oldest_unreported(&mut self) {
        self.unreported.drain(..self.unreported.len().saturating_sub(MAX_UNREPORTED));
    }
}
