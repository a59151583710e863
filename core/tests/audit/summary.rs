//! The statistics that `GET /audit/summary` computes from the log.

use countersign_core::api::{Point, Step, Summary, TimeToDecide};
use countersign_core::base::time::{DAY, HOUR};
use countersign_core::model::AuditEvent;
use countersign_core::queries::audit::SummaryBuilder;
use countersign_core::state::table;
use countersign_core::{Id, Timestamp};
use serde_json::{Value, json};

use crate::sample_log::SampleLog;
use crate::tenant::{TENANT, TestTenant, from_json};

fn summarize(tenant: &TestTenant, query: Value) -> Summary {
    let reader = tenant.principal("admin");
    let mut builder = SummaryBuilder::start(tenant.view(), &reader, &from_json(&query), tenant.now).unwrap();
    while !builder.is_done() {
        builder = builder.read_chunk(tenant.view()).unwrap();
    }
    builder.finish()
}

/// A tenant that had one request yesterday, and four in the last hour.
struct Activity {
    tenant: TestTenant,
    an_hour_ago: Timestamp,
    /// The released request whose outcome was never reported.
    unreported: Id,
}

impl Activity {
    fn new() -> Self {
        let mut tenant = TestTenant::new();
        let yesterdays = tenant.submit("deploy");
        tenant.approve("admin", yesterdays);
        tenant.consume(yesterdays, "first").unwrap();

        tenant.advance_clock(DAY);
        let an_hour_ago = tenant.now;
        tenant.report_success(yesterdays, "first");
        let reported = tenant.submit("deploy");
        let unreported = tenant.submit("deploy");
        let denied = tenant.submit("deploy");
        let _expired = tenant.submit("deploy");

        // The decisions come 5, 125 and 1234 seconds after the submits.
        tenant.advance_clock(5);
        tenant.approve("admin", reported);
        tenant.advance_clock(120);
        tenant.approve("admin", unreported);
        tenant.advance_clock(1109);
        tenant.vote("admin", denied, json!({"decision": "deny"}));

        for id in [reported, unreported] {
            tenant.consume(id, "first").unwrap();
            tenant.consume(id, "second").unwrap_err();
        }
        tenant.report_success(reported, "first");

        tenant.now = an_hour_ago.plus_seconds(HOUR);
        tenant.sweep();
        Self { tenant, an_hour_ago, unreported }
    }

    fn last_hour(&self) -> Summary {
        summarize(&self.tenant, json!({"since": self.an_hour_ago}))
    }
}

#[test]
fn rates_cover_the_requests_that_were_created_in_the_period() {
    let summary = Activity::new().last_hour();
    assert_eq!(summary.requests, 4);
    assert_eq!(summary.expiry_rate, 0.25);
    assert_eq!(summary.replay_rate, 0.5);
}

#[test]
fn percentiles_of_the_time_to_decide_have_two_significant_digits() {
    let expected = TimeToDecide { count: 3, median_ms: 120_000, p90_ms: 1_200_000, max_ms: 1_234_000 };
    assert_eq!(Activity::new().last_hour().time_to_decide, Some(expected));
}

#[test]
fn a_release_without_an_outcome_is_named() {
    let activity = Activity::new();
    let summary = activity.last_hour();
    assert_eq!(summary.releases, 2);
    assert_eq!(summary.releases_without_outcome, 1);
    assert_eq!(summary.without_outcome, [activity.unreported]);
}

#[test]
fn votes_and_events_are_counted_by_the_time_of_their_entries() {
    let summary = Activity::new().last_hour();
    assert_eq!(json!(summary.voters), json!([{"name": "admin", "approvals": 2, "denials": 1}]));
    // One of these is the outcome of yesterday's request.
    assert_eq!(summary.events[&AuditEvent::OutcomeReported], 2);
}

#[test]
fn a_short_period_has_a_point_for_each_hour() {
    let activity = Activity::new();
    let first_hour = Point {
        at: activity.an_hour_ago,
        requested: 4,
        approved: 2,
        denied: 1,
        consumed: 2,
        replays: 2,
        ..Point::default()
    };
    let second_hour = Point { at: activity.tenant.now, expired: 1, ..Point::default() };

    let summary = activity.last_hour();
    assert_eq!(summary.step, Step::Hour);
    assert_eq!(summary.series, [first_hour, second_hour]);
}

#[test]
fn a_long_period_has_a_point_for_each_day_with_entries() {
    let mut tenant = Activity::new().tenant;
    tenant.advance_clock(30 * DAY);

    let summary = summarize(&tenant, json!({}));
    assert_eq!(summary.requests, 5);
    assert_eq!(summary.step, Step::Day);
    assert_eq!(summary.series.len(), 2);
}

#[test]
fn a_period_without_entries_has_an_empty_summary() {
    let mut tenant = Activity::new().tenant;
    tenant.advance_clock(30 * DAY);

    let summary = summarize(&tenant, json!({"since": tenant.now}));
    assert_eq!(summary.requests, 0);
    assert_eq!(summary.expiry_rate, 0.0);
    assert_eq!(summary.time_to_decide, None);
    assert_eq!(summary.series, []);
}

#[test]
fn proposals_and_mirrors_do_not_count_as_releases() {
    let summary = summarize(&SampleLog::new().tenant, json!({}));
    assert_eq!(summary.events[&AuditEvent::Consumed], 14);
    assert_eq!(summary.releases, 10);
    assert_eq!(summary.releases_without_outcome, 9);
}

fn tenant_with_hourly_expiries(hours: u64) -> TestTenant {
    let mut tenant = TestTenant::new();
    let mut entries = tenant.entries();
    for hour in 1..=hours {
        entries.push(json!({"event": "APPROVAL_EXPIRED", "at": tenant.now.plus_seconds(hour * HOUR)}));
    }
    tenant.replace_log(entries);
    tenant
}

#[test]
fn no_entry_is_lost_between_chunks() {
    let summary = summarize(&tenant_with_hourly_expiries(3000), json!({"step": "hour"}));
    assert_eq!(summary.events[&AuditEvent::Expired], 3000);
}

#[test]
fn the_series_keeps_only_the_newest_hundred_days_of_hours() {
    let tenant = tenant_with_hourly_expiries(3000);
    let summary = summarize(&tenant, json!({"step": "hour"}));
    assert_eq!(summary.series.len(), 2400);
    assert_eq!(summary.series[2399].at, tenant.now.plus_seconds(3000 * HOUR));
}

/// A request is consumed 100 seconds after its submit, and many blocks therefore end in the middle of its life.
#[test]
fn stored_blocks_give_the_summary_of_their_entries_without_reading_them() {
    const REQUESTS: usize = 1500;
    let mut tenant = TestTenant::new();
    tenant.enrol_with_hmac("voter", "approver");
    let start = tenant.now;

    let mut ids = Vec::new();
    for number in 0..REQUESTS + 110 {
        ids.extend((number < REQUESTS).then(|| tenant.submit("deploy")));
        let submitted_before = |seconds| ids.get(number.checked_sub(seconds)?).copied();
        if let Some(id) = submitted_before(100) {
            tenant.approve("voter", id);
            tenant.consume(id, "first").unwrap();
        }
        if let Some(id) = submitted_before(110).filter(|_| number % 2 == 0) {
            tenant.report_success(id, "first");
        }
        tenant.advance_clock(1);
    }

    let queries = [json!({}), json!({"since": start.plus_seconds(300)})];
    let from_entries = queries.clone().map(|query| json!(summarize(&tenant, query)));
    assert_eq!(tenant.store_summary_blocks(), 3);
    // This entry is in the second block, and the search for the start of a period does not visit it.
    tenant.state.0.remove(&table::AUDIT.key(TENANT, &4000)).unwrap();
    assert_eq!(queries.map(|query| json!(summarize(&tenant, query))), from_entries);

    for (summary, requests) in from_entries.iter().zip([REQUESTS, REQUESTS - 300]) {
        assert_eq!(summary["requests"], requests);
        assert_eq!(summary["releases"], requests);
        assert_eq!(summary["releases_without_outcome"], requests / 2);
        assert_eq!(summary["without_outcome"], json!(Vec::from_iter(ids.iter().rev().step_by(2).take(100))));
        let waits = json!({"count": requests, "median_ms": 100_000, "p90_ms": 100_000, "max_ms": 100_000});
        assert_eq!(summary["time_to_decide"], waits);
    }
}
