//! `GET /audit/summary`: one pass over the log, in memory that does not grow with the log's length.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Deserialize;

use crate::api::{Point, Step, Summary, SummaryQuery, TimeToDecide, Voter};
use crate::base::time::{DAY, HOUR};
use crate::model::{AuditEvent, Authority, Decision, Principal, RESERVED_ACTION_PREFIX};
use crate::state::{View, table};
use crate::{Error, Id, Label, Result, Timestamp};

/// How many entries are read at a time.
const CHUNK_SIZE: usize = 2048;
/// The most points in the series. The newest are kept.
const MAX_POINTS: usize = 1000;
/// By default, a period of up to this many seconds is charted by the hour, and a longer one by the day.
const MAX_HOURLY_PERIOD: u64 = 4 * DAY;
/// How many releases without an outcome are tracked, and how many of those the summary names.
const MAX_UNREPORTED_TRACKED: usize = 10_000;
const MAX_UNREPORTED_NAMED: usize = 100;

/// The fields of an audit entry that the summary needs.
#[derive(Deserialize)]
struct EntryFields {
    event: AuditEvent,
    at: Timestamp,
    request_id: Option<Id>,
    by: Option<Label>,
    action: Option<Label>,
    decision: Option<Decision>,
    authority: Option<Label>,
}

fn read_entry(view: View<'_>, index: u64) -> Result<EntryFields> {
    serde_json::from_slice(&view.require(table::AUDIT, &index)?.into_json())
        .map_err(|error| Error::integrity(format!("audit entry {index} cannot be read: {error}")))
}

/// A binary search for the first entry at or after `since`. Times rise with the index, unless the clock
/// was set back.
fn first_index_since(view: View<'_>, size: u64, since: Timestamp) -> Result<u64> {
    let mut range = 0..size;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if read_entry(view, middle)?.at < since {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    Ok(range.start)
}

/// Builds a summary one chunk at a time, so that the tenant's other reads can run in between.
pub struct SummaryBuilder {
    since: Option<Timestamp>,
    until: Timestamp,
    step: Step,
    unread: Range<u64>,
    events: BTreeMap<AuditEvent, u64>,
    voters: BTreeMap<Label, Voter>,
    series: BTreeMap<Timestamp, Point>,
    requests: RequestStatistics,
}

impl SummaryBuilder {
    pub fn start(view: View<'_>, reader: &Principal, query: &SummaryQuery, now: Timestamp) -> Result<Self> {
        let size = super::open_log(view, reader)?.size();
        let since = query.since.unwrap_or_default();
        let period_start = since.max(read_entry(view, 0)?.at);
        let default_step =
            if now <= period_start.plus_seconds(MAX_HOURLY_PERIOD) { Step::Hour } else { Step::Day };
        Ok(Self {
            since: query.since,
            until: now,
            step: query.step.unwrap_or(default_step),
            unread: first_index_since(view, size, since)?..size,
            events: BTreeMap::new(),
            voters: BTreeMap::new(),
            series: BTreeMap::new(),
            requests: RequestStatistics::default(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.unread.is_empty()
    }

    /// `view` may be newer each time, since the log only grows.
    pub fn read_chunk(mut self, view: View<'_>) -> Result<Self> {
        for _ in 0..CHUNK_SIZE {
            let Some(index) = self.unread.next() else { break };
            let entry = read_entry(view, index)?;
            *self.events.entry(entry.event).or_default() += 1;
            self.add_to_series(&entry);
            if let Some(id) = entry.request_id {
                self.requests.add(id, &entry);
            }
            if let (Some(name), Some(decision)) = (entry.by, entry.decision) {
                self.add_vote(name, decision);
            }
        }
        Ok(self)
    }

    fn add_vote(&mut self, name: Label, decision: Decision) {
        let voter = self.voters.entry(name.clone()).or_insert(Voter { name, approvals: 0, denials: 0 });
        match decision {
            Decision::Approve => voter.approvals += 1,
            Decision::Deny => voter.denials += 1,
        }
    }

    fn add_to_series(&mut self, entry: &EntryFields) {
        let width = if self.step == Step::Hour { HOUR } else { DAY };
        let at = Timestamp::from_seconds(entry.at.seconds() / width * width);
        let point = self.series.entry(at).or_insert_with(|| Point { at, ..Point::default() });
        match entry.event {
            AuditEvent::RequestCreated => point.requested += 1,
            AuditEvent::QuorumMet => point.approved += 1,
            AuditEvent::Denied => point.denied += 1,
            AuditEvent::Expired => point.expired += 1,
            AuditEvent::Cancelled => point.cancelled += 1,
            AuditEvent::Consumed => point.consumed += 1,
            AuditEvent::ReplayAttempted => point.replays += 1,
            _ => {}
        }
        if self.series.len() > MAX_POINTS {
            self.series.pop_first();
        }
    }

    pub fn finish(self) -> Summary {
        let Self { since, until, step, events, voters, series, requests, .. } = self;
        let mut voters: Vec<Voter> = voters.into_values().collect();
        voters.sort_by_key(|voter| Reverse(voter.approvals + voter.denials));
        Summary {
            since,
            until,
            events,
            requests: requests.created,
            time_to_decide: requests.time_to_decide(),
            expiry_rate: requests.per_request(requests.expired),
            replay_rate: requests.per_request(requests.replays),
            voters,
            releases: requests.released,
            releases_without_outcome: requests.released.saturating_sub(requests.reported),
            without_outcome: requests.unreported.iter().rev().take(MAX_UNREPORTED_NAMED).copied().collect(),
            step,
            series: series.into_values().collect(),
        }
    }
}

/// What became of the requests that were created in the summary's period.
#[derive(Default)]
struct RequestStatistics {
    /// Ids increase, so this id and all greater ones belong to the period.
    first_id: Option<Id>,
    created: u64,
    expired: u64,
    replays: u64,
    released: u64,
    reported: u64,
    /// When each undecided request was created. The tenant's quotas bound this and `open_proposals`.
    undecided: BTreeMap<Id, Timestamp>,
    open_proposals: BTreeSet<Id>,
    unreported: BTreeSet<Id>,
    /// A histogram of the milliseconds until a decision, rounded down to two significant digits.
    waits: BTreeMap<u64, u64>,
    longest_wait: u64,
}

impl RequestStatistics {
    fn add(&mut self, id: Id, entry: &EntryFields) {
        if entry.event == AuditEvent::RequestCreated {
            self.first_id.get_or_insert(id);
        }
        if self.first_id.is_none_or(|first| id < first) {
            return;
        }

        let rests_on = |authority: Authority| entry.authority == Some(authority.label());
        match entry.event {
            AuditEvent::RequestCreated => {
                self.created += 1;
                self.undecided.insert(id, entry.at);
                if entry.action.as_ref().is_some_and(|action| action.starts_with(RESERVED_ACTION_PREFIX)) {
                    self.open_proposals.insert(id);
                }
            }
            AuditEvent::DecisionRecorded if entry.decision == Some(Decision::Deny) => {
                self.add_wait(id, entry.at)
            }
            AuditEvent::QuorumMet if rests_on(Authority::Votes) => self.add_wait(id, entry.at),
            AuditEvent::QuorumMet => {
                self.undecided.remove(&id);
            }
            AuditEvent::Denied | AuditEvent::Cancelled | AuditEvent::Expired | AuditEvent::Consumed => {
                self.undecided.remove(&id);
                self.expired += u64::from(entry.event == AuditEvent::Expired);
                // A proposal or a mirror gives no agent a receipt, so nobody owes an outcome for it.
                let is_proposal = self.open_proposals.remove(&id);
                if entry.event == AuditEvent::Consumed && !is_proposal && !rests_on(Authority::Home) {
                    self.add_release(id);
                }
            }
            AuditEvent::OutcomeReported => {
                self.reported += 1;
                self.unreported.remove(&id);
            }
            AuditEvent::ReplayAttempted => self.replays += 1,
            _ => {}
        }
    }

    fn add_release(&mut self, id: Id) {
        self.released += 1;
        self.unreported.insert(id);
        if self.unreported.len() > MAX_UNREPORTED_TRACKED {
            self.unreported.pop_first();
        }
    }

    fn add_wait(&mut self, id: Id, decided_at: Timestamp) {
        let Some(created_at) = self.undecided.remove(&id) else { return };
        let wait = decided_at.millis_since(created_at);
        let unit = 10u64.pow(wait.max(10).ilog10() - 1);
        *self.waits.entry(wait / unit * unit).or_default() += 1;
        self.longest_wait = self.longest_wait.max(wait);
    }

    fn time_to_decide(&self) -> Option<TimeToDecide> {
        let count: u64 = self.waits.values().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            self.waits.iter().find_map(|(&wait, &requests)| {
                seen += requests;
                (seen * 100 >= count * percent).then_some(wait)
            })
        };
        Some(TimeToDecide {
            count,
            median_ms: percentile(50)?,
            p90_ms: percentile(90)?,
            max_ms: self.longest_wait,
        })
    }

    fn per_request(&self, count: u64) -> f64 {
        count as f64 / self.created.max(1) as f64
    }
}
