//! The audit routes: who may read, paging, and the summary.

use countersign_core::api::{AuditList, AuditQuery, ErrorCode, Point, Step, Summary, TimeToDecide};
use countersign_core::base::encoding::encode;
use countersign_core::base::time::{DAY, HOUR};
use countersign_core::commands::sweep::Sweep;
use countersign_core::machine::{Maintenance, Operation};
use countersign_core::model::{AuditEvent, Principal};
use countersign_core::queries::audit::{self, SummaryBuilder};
use countersign_core::state::table;
use countersign_core::{RefusalCode, Result};
use serde_json::{Value, json};

use crate::gate::{Gate, TENANT, id_of, leaf_in, read, tenant_key, verify};
use crate::story::story;

fn list(gate: &Gate, query: Value) -> Result<AuditList> {
    audit::list(gate.view(), &gate.principal("admin"), &read(&query))
}

fn events(page: &AuditList) -> Vec<Value> {
    page.entries.iter().map(|entry| leaf_in(entry.as_str())["event"].clone()).collect()
}

fn summary(gate: &Gate, query: Value) -> Summary {
    let mut summing =
        SummaryBuilder::start(gate.view(), &gate.principal("admin"), &read(&query), gate.now).unwrap();
    while !summing.is_done() {
        summing = summing.read_chunk(gate.view()).unwrap();
    }
    summing.finish()
}

fn sweep(gate: &mut Gate) {
    gate.apply(Operation::Maintenance(Maintenance::Sweep(Sweep {
        trusted_now: gate.now,
        may_delete_requests: true,
        may_prune: true,
    })))
    .unwrap();
}

#[test]
fn only_an_auditor_of_every_namespace_reads_the_log() {
    let mut gate = Gate::new();
    gate.enrol("auditor1", "auditor", true);
    gate.enrol("approver1", "approver", true);
    let narrow = Principal { namespaces: vec!["prod/*".parse().unwrap()], ..gate.principal("auditor1") };
    let readers = [
        (gate.principal("auditor1"), None),
        (gate.principal("approver1"), Some(RefusalCode::Forbidden)),
        (narrow, Some(RefusalCode::Forbidden)),
    ];
    for (reader, code) in readers {
        let refusals = [
            audit::list(gate.view(), &reader, &AuditQuery::default()).err(),
            audit::checkpoint(gate.view(), &reader, &tenant_key("default")).err(),
            audit::prove(gate.view(), &reader, &read(&json!({"index": 0}))).err(),
            SummaryBuilder::start(gate.view(), &reader, &read(&json!({})), gate.now).err(),
        ];
        assert_eq!(
            refusals.map(|refusal| refusal.map(|refusal| ErrorCode::of(&refusal))),
            [code.map(ErrorCode::Refused); 4]
        );
    }
}

#[test]
fn a_requests_entries_are_paged_and_outlive_it() {
    let mut gate = Gate::new();
    let id = gate.submit("deploy");
    gate.submit("deploy");
    gate.approve("admin", id);
    gate.consume(id, "first").unwrap();
    let mut tenant = gate.view().tenant().unwrap();
    tenant.settings.retain = Some(7 * DAY);
    gate.state.0.insert(table::TENANT.key(TENANT, &()), encode(&tenant).into());
    for kept in [true, false] {
        assert_eq!(gate.view().get(table::CLOSED, &id).unwrap().is_some(), kept);
        let first = list(&gate, json!({"request": id, "limit": 2})).unwrap();
        assert_eq!(events(&first), ["APPROVAL_REQUEST_CREATED", "APPROVAL_DECISION_RECORDED"]);
        let rest = list(&gate, json!({"request": id, "limit": 2, "from": first.next})).unwrap();
        assert_eq!(
            (json!(events(&rest)), rest.next),
            (json!(["APPROVAL_QUORUM_MET", "APPROVAL_CONSUMED"]), None)
        );
        gate.now = gate.now.plus_seconds(8 * DAY);
        sweep(&mut gate);
    }
    assert!(list(&gate, json!({"request": id_of("none")})).unwrap().entries.is_empty());
}

#[test]
fn a_page_of_large_entries_is_cut_short() {
    let mut gate = Gate::new();
    for version in 0..3 {
        gate.set_policy(&format!("# {version} {}", "x".repeat(300_000)));
    }
    let page = list(&gate, json!({"limit": 1000})).unwrap();
    assert_eq!((page.entries.len(), page.next), (8, Some(8)));
    assert!(verify(&gate.export(), None).ok);
}

#[test]
fn what_lies_outside_the_log_is_refused_and_a_missing_row_is_a_failure() {
    let mut gate = Gate::new();
    assert!(list(&gate, json!({"from": u64::MAX})).unwrap().entries.is_empty());
    for query in [json!({"limit": 0}), json!({"limit": 1001}), json!({"size": 7})] {
        assert_eq!(ErrorCode::of(&list(&gate, query).unwrap_err()), RefusalCode::Invalid);
    }
    let bad = json!([{}, {"index": 6}, {"index": 0, "size": 0}, {"index": 0, "size": 7}, {"old_size": 0},
        {"old_size": 5, "size": 4}, {"index": 1, "old_size": 1}, {"index": u64::MAX}]);
    for query in bad.as_array().unwrap() {
        let refusal = audit::prove(gate.view(), &gate.principal("admin"), &read(query)).unwrap_err();
        assert_eq!(ErrorCode::of(&refusal), RefusalCode::Invalid, "{query}");
    }
    gate.state.0.remove(&table::AUDIT.key(TENANT, &3));
    assert!(list(&gate, json!({})).unwrap_err().is_integrity_fault());
}

#[test]
fn the_summary_counts_what_became_of_the_requests_in_its_span() {
    let mut gate = Gate::new();
    let old = gate.submit("deploy");
    gate.approve("admin", old);
    gate.consume(old, "first").unwrap();
    gate.now = gate.now.plus_seconds(DAY);
    let since = gate.now;
    gate.report(old, "first");
    let [reported, silent, denied, _expired] = [(); 4].map(|()| gate.submit("deploy"));
    for (id, after, decision) in [(reported, 5, "approve"), (silent, 120, "approve"), (denied, 1109, "deny")]
    {
        gate.now = gate.now.plus_seconds(after);
        gate.vote("admin", id, json!({"decision": decision}));
    }
    for id in [reported, silent] {
        gate.consume(id, "first").unwrap();
        gate.consume(id, "second").unwrap_err();
    }
    gate.report(reported, "first");
    gate.now = since.plus_seconds(HOUR);
    sweep(&mut gate);

    let recent = summary(&gate, json!({"since": since}));
    assert_eq!((recent.requests, recent.expiry_rate, recent.replay_rate), (4, 0.25, 0.5));
    let waits = TimeToDecide { count: 3, median_ms: 120_000, p90_ms: 1_200_000, max_ms: 1_234_000 };
    assert_eq!(recent.time_to_decide, Some(waits));
    assert_eq!(
        (recent.releases, recent.releases_without_outcome, recent.without_outcome),
        (2, 1, vec![silent])
    );
    assert_eq!(json!(recent.voters), json!([{"name": "admin", "approvals": 2, "denials": 1}]));
    assert_eq!(recent.events[&AuditEvent::OutcomeReported], 2);
    let busy = Point {
        at: since,
        requested: 4,
        approved: 2,
        denied: 1,
        consumed: 2,
        replays: 2,
        ..Point::default()
    };
    assert_eq!(
        (recent.step, recent.series),
        (Step::Hour, vec![busy, Point { at: gate.now, expired: 1, ..Point::default() }])
    );

    gate.now = gate.now.plus_seconds(30 * DAY);
    let all = summary(&gate, json!({}));
    assert_eq!((all.requests, all.step, all.series.len()), (5, Step::Day, 2));
    let none = summary(&gate, json!({"since": gate.now}));
    assert_eq!((none.requests, none.expiry_rate, none.time_to_decide, none.series), (0, 0.0, None, vec![]));
}

#[test]
fn proposals_and_mirrors_owe_no_outcome() {
    let all = summary(&story().gate, json!({}));
    assert_eq!((all.events[&AuditEvent::Consumed], all.releases, all.releases_without_outcome), (14, 10, 9));
}

#[test]
fn a_long_summary_loses_nothing_between_its_turns_and_bounds_its_series() {
    let mut gate = Gate::new();
    let mut entries = gate.entries();
    entries.extend(
        (1..=3000).map(|hour| json!({"event": "APPROVAL_EXPIRED", "at": gate.now.plus_seconds(hour * HOUR)})),
    );
    gate.rewrite(entries);
    let all = summary(&gate, json!({"step": "hour"}));
    assert_eq!((all.events[&AuditEvent::Expired], all.series.len()), (3000, 1000));
    assert_eq!(all.series[999].at, gate.now.plus_seconds(3000 * HOUR));
}
