//! `GET /audit/summary`: one pass over the log, in memory that does not grow with its length.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Deserialize;

use super::AuditEvent;
use super::wire::{Point, Step, Summary, SummaryQuery, TimeToDecide, Voter};
use crate::approval::{Authority, Decision};
use crate::identity::Principal;
use crate::policy::RESERVED_ACTIONS;
use crate::state::{View, table};
use crate::time::{DAY, HOUR};
use crate::{Code, Id, Label, Result, Timestamp};

/// How many entries are read in one turn.
const CHUNK: usize = 2048;
/// The most points in a series. The newest are kept.
const SERIES_LIMIT: usize = 1000;
/// The longest span that is charted by the hour unless the caller says, in seconds.
const HOURLY_SPAN: u64 = 4 * DAY;
/// How many releases are remembered while their outcomes may still come, and how many are named.
const UNREPORTED_KEPT: usize = 10_000;
const UNREPORTED_NAMED: usize = 100;

/// The fields of an entry that are counted.
#[derive(Deserialize)]
struct Counted {
    event: AuditEvent,
    at: Timestamp,
    request_id: Option<Id>,
    by: Option<Label>,
    action: Option<Label>,
    decision: Option<Decision>,
    authority: Option<Label>,
}

fn read(view: View<'_>, index: u64) -> Result<Counted> {
    serde_json::from_slice(&view.expect(table::AUDIT, &index)?).map_err(|error| {
        Code::IntegrityFailed.because(format!("audit entry {index} cannot be read: {error}"))
    })
}

/// Where the log reaches `since`. Its times rise with its indexes unless the clock was set back.
fn first_since(view: View<'_>, size: u64, since: Timestamp) -> Result<u64> {
    let mut within = 0..size;
    while !within.is_empty() {
        let middle = within.start.midpoint(within.end);
        within = if read(view, middle)?.at < since { middle + 1..within.end } else { within.start..middle };
    }
    Ok(within.start)
}

/// What became of the requests that were made in the span.
#[derive(Default)]
struct Requests {
    /// Ids rise, so the requests from this one on are those made in the span.
    first: Option<Id>,
    made: u64,
    expired: u64,
    replays: u64,
    released: u64,
    reported: u64,
    /// These two are bounded by the tenant's quotas.
    undecided: BTreeMap<Id, Timestamp>,
    open_proposals: BTreeSet<Id>,
    unreported: BTreeSet<Id>,
    /// How many were decided in each time, cut to two significant digits.
    waits: BTreeMap<u64, u64>,
    longest_wait: u64,
}

impl Requests {
    fn count(&mut self, id: Id, entry: &Counted) {
        use AuditEvent::*;
        if entry.event == RequestCreated {
            self.first.get_or_insert(id);
        }
        if self.first.is_none_or(|first| id < first) {
            return;
        }
        let rests_on = |authority: Authority| entry.authority == Some(authority.label());
        match entry.event {
            RequestCreated => {
                self.made += 1;
                self.undecided.insert(id, entry.at);
                if entry.action.as_ref().is_some_and(|action| action.starts_with(RESERVED_ACTIONS)) {
                    self.open_proposals.insert(id);
                }
            }
            DecisionRecorded if entry.decision == Some(Decision::Deny) => self.decided(id, entry.at),
            QuorumMet if rests_on(Authority::Votes) => self.decided(id, entry.at),
            QuorumMet => drop(self.undecided.remove(&id)),
            Denied | Cancelled | Expired | Consumed => {
                self.undecided.remove(&id);
                self.expired += u64::from(entry.event == Expired);
                // A proposal and a mirror hand no agent a receipt, so no outcome is owed.
                let is_proposal = self.open_proposals.remove(&id);
                if entry.event == Consumed && !is_proposal && !rests_on(Authority::Home) {
                    self.released += 1;
                    self.unreported.insert(id);
                    if self.unreported.len() > UNREPORTED_KEPT {
                        self.unreported.pop_first();
                    }
                }
            }
            OutcomeReported => {
                self.reported += 1;
                self.unreported.remove(&id);
            }
            ReplayAttempted => self.replays += 1,
            _ => {}
        }
    }

    fn decided(&mut self, id: Id, at: Timestamp) {
        let Some(wait) = self.undecided.remove(&id).map(|made| at.since(made)) else { return };
        let unit = 10u64.pow(wait.max(10).ilog10() - 1);
        *self.waits.entry(wait / unit * unit).or_default() += 1;
        self.longest_wait = self.longest_wait.max(wait);
    }

    fn time_to_decide(&self) -> Option<TimeToDecide> {
        let count: u64 = self.waits.values().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            self.waits.iter().find_map(|(&wait, &many)| {
                seen += many;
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

    fn rate(&self, count: u64) -> f64 {
        count as f64 / self.made.max(1) as f64
    }
}

fn plot(series: &mut BTreeMap<Timestamp, Point>, step: Step, entry: &Counted) {
    let width = if step == Step::Hour { HOUR } else { DAY };
    let at = Timestamp::from_seconds(entry.at.seconds() / width * width);
    let point = series.entry(at).or_insert_with(|| Point { at, ..Point::default() });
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
    if series.len() > SERIES_LIMIT {
        series.pop_first();
    }
}

/// A summary in the making. It reads a part at a time, so that the tenant's other work gets its turn.
pub struct Summing {
    since: Option<Timestamp>,
    until: Timestamp,
    step: Step,
    left: Range<u64>,
    events: BTreeMap<AuditEvent, u64>,
    voters: BTreeMap<Label, Voter>,
    series: BTreeMap<Timestamp, Point>,
    requests: Requests,
}

impl Summing {
    pub fn start(view: View<'_>, reader: &Principal, query: &SummaryQuery, now: Timestamp) -> Result<Self> {
        let (size, since) = (super::open(view, reader)?.size(), query.since.unwrap_or_default());
        let short = now <= since.max(read(view, 0)?.at).plus(HOURLY_SPAN);
        Ok(Self {
            since: query.since,
            until: now,
            step: query.step.unwrap_or(if short { Step::Hour } else { Step::Day }),
            left: first_since(view, size, since)?..size,
            events: BTreeMap::new(),
            voters: BTreeMap::new(),
            series: BTreeMap::new(),
            requests: Requests::default(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.left.is_empty()
    }

    /// `view` may be a later one each time, since the log only grows.
    pub fn advance(mut self, view: View<'_>) -> Result<Self> {
        for index in self.left.by_ref().take(CHUNK) {
            let entry = read(view, index)?;
            *self.events.entry(entry.event).or_default() += 1;
            plot(&mut self.series, self.step, &entry);
            if let Some(id) = entry.request_id {
                self.requests.count(id, &entry);
            }
            if let (Some(name), Some(decision)) = (entry.by, entry.decision) {
                let voter =
                    self.voters.entry(name.clone()).or_insert(Voter { name, approvals: 0, denials: 0 });
                match decision {
                    Decision::Approve => voter.approvals += 1,
                    Decision::Deny => voter.denials += 1,
                }
            }
        }
        Ok(self)
    }

    pub fn finish(self) -> Summary {
        let Self { since, until, step, events, voters, series, requests, .. } = self;
        let mut voters: Vec<Voter> = voters.into_values().collect();
        voters.sort_by_key(|voter| Reverse(voter.approvals + voter.denials));
        Summary {
            since,
            until,
            events,
            requests: requests.made,
            time_to_decide: requests.time_to_decide(),
            expiry_rate: requests.rate(requests.expired),
            replay_rate: requests.rate(requests.replays),
            voters,
            releases: requests.released,
            releases_without_outcome: requests.released.saturating_sub(requests.reported),
            without_outcome: requests.unreported.iter().rev().take(UNREPORTED_NAMED).copied().collect(),
            step,
            series: series.into_values().collect(),
        }
    }
}
