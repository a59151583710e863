//! `GET /audit/summary`: merges the stored statistics of the period's full blocks, and reads the other entries.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::api::{Point, Step, Summary, SummaryQuery, TimeToDecide, Voter};
use crate::base::time::{DAY, HOUR};
use crate::model::{
    AuditEvent, Decision, EventCounts, Principal, RequestStatistics, SUMMARY_BLOCK_ENTRIES, SummaryBlock,
    add_counts,
};
use crate::state::{View, table};
use crate::{Label, Result, Timestamp};

/// How many stored blocks are merged at a time.
const BLOCKS_PER_CHUNK: usize = 128;
/// The most points in the series, which is 100 days by the hour. The newest are kept.
const MAX_POINTS: usize = 2400;
/// By default, a period of up to this many seconds is charted by the hour, and a longer one by the day.
const MAX_HOURLY_PERIOD: u64 = 4 * DAY;
/// How many releases without an outcome the summary names.
const MAX_UNREPORTED_NAMED: usize = 100;

/// A binary search for the first entry at or after `since`. Times rise with the index, unless the clock
/// was set back.
fn first_index_since(view: View<'_>, size: u64, since: Timestamp) -> Result<u64> {
    let mut range = 0..size;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if view.audit_entry(middle)?.at < since {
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
    totals: SummaryBlock,
}

impl SummaryBuilder {
    pub fn start(view: View<'_>, reader: &Principal, query: &SummaryQuery, now: Timestamp) -> Result<Self> {
        let size = super::open_log(view, reader)?.size();
        let since = query.since.unwrap_or_default();
        let period_start = since.max(view.audit_entry(0)?.at);
        let default_step =
            if now <= period_start.plus_seconds(MAX_HOURLY_PERIOD) { Step::Hour } else { Step::Day };
        Ok(Self {
            since: query.since,
            until: now,
            step: query.step.unwrap_or(default_step),
            unread: first_index_since(view, size, since)?..size,
            totals: SummaryBlock::default(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.unread.is_empty()
    }

    /// Merges stored blocks, and reads at most one block's entries. `view` may be newer each time, since the
    /// log only grows.
    pub fn read_chunk(mut self, view: View<'_>) -> Result<Self> {
        for _ in 0..BLOCKS_PER_CHUNK {
            let number = self.unread.start / SUMMARY_BLOCK_ENTRIES;
            let indexes = self.unread.start..self.unread.end.min((number + 1) * SUMMARY_BLOCK_ENTRIES);
            self.unread.start = indexes.end;

            let is_whole_block = indexes.end - indexes.start == SUMMARY_BLOCK_ENTRIES;
            if is_whole_block && let Some(stored) = view.get(table::SUMMARY_BLOCKS, &number)? {
                self.totals.merge(stored);
            } else {
                self.totals.merge(view.summarize_entries(indexes)?);
                break;
            }
        }
        Ok(self)
    }

    pub fn finish(self) -> Summary {
        let Self { since, until, step, totals, .. } = self;
        let series = series(&totals.events_by_hour, step);
        let mut events = EventCounts::new();
        for counts in totals.events_by_hour.into_values() {
            add_counts(&mut events, counts);
        }

        let requests = totals.requests;
        let per_request = |count: u64| count as f64 / requests.created.max(1) as f64;
        Summary {
            since,
            until,
            events,
            requests: requests.created,
            time_to_decide: time_to_decide(&requests),
            expiry_rate: per_request(requests.expired),
            replay_rate: per_request(requests.replays),
            voters: voters(totals.votes),
            releases: requests.released,
            releases_without_outcome: requests.released.saturating_sub(requests.reported),
            without_outcome: requests.unreported.iter().rev().take(MAX_UNREPORTED_NAMED).copied().collect(),
            step,
            series,
        }
    }
}

fn series(events_by_hour: &BTreeMap<Timestamp, EventCounts>, step: Step) -> Vec<Point> {
    let width = if step == Step::Hour { HOUR } else { DAY };
    let mut points = BTreeMap::new();
    for (hour, counts) in events_by_hour {
        let at = Timestamp::from_seconds(hour.seconds() / width * width);
        let point = points.entry(at).or_insert_with(|| Point { at, ..Point::default() });
        let count = |event| counts.get(&event).copied().unwrap_or(0);
        point.requested += count(AuditEvent::RequestCreated);
        point.approved += count(AuditEvent::QuorumMet);
        point.denied += count(AuditEvent::Denied);
        point.expired += count(AuditEvent::Expired);
        point.cancelled += count(AuditEvent::Cancelled);
        point.consumed += count(AuditEvent::Consumed);
        point.replays += count(AuditEvent::ReplayAttempted);
    }
    let too_old = points.len().saturating_sub(MAX_POINTS);
    points.into_values().skip(too_old).collect()
}

fn voters(votes: BTreeMap<(Label, Decision), u64>) -> Vec<Voter> {
    let mut by_name = BTreeMap::new();
    for ((name, decision), count) in votes {
        let voter = by_name.entry(name.clone()).or_insert(Voter { name, approvals: 0, denials: 0 });
        match decision {
            Decision::Approve => voter.approvals += count,
            Decision::Deny => voter.denials += count,
        }
    }
    let mut voters: Vec<Voter> = by_name.into_values().collect();
    voters.sort_by_key(|voter| Reverse(voter.approvals + voter.denials));
    voters
}

fn time_to_decide(requests: &RequestStatistics) -> Option<TimeToDecide> {
    let count: u64 = requests.waits.values().sum();
    let percentile = |percent: u64| {
        let mut seen = 0;
        requests.waits.iter().find_map(|(&wait, &decided)| {
            seen += decided;
            (seen * 100 >= count * percent).then_some(wait)
        })
    };
    Some(TimeToDecide {
        count,
        median_ms: percentile(50)?,
        p90_ms: percentile(90)?,
        max_ms: requests.longest_wait,
    })
}
