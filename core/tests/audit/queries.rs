//! Who may read the audit log, how it is paginated, and which queries are refused.

use countersign_core::api::{AuditList, AuditQuery};
use countersign_core::base::encoding::encode;
use countersign_core::base::time::DAY;
use countersign_core::model::Principal;
use countersign_core::queries::audit::{self, SummaryBuilder};
use countersign_core::state::table;
use countersign_core::{Error, Id, RefusalCode, Result};
use serde_json::{Value, json};

use crate::export::{decode_leaf, verify};
use crate::tenant::{TENANT, TestTenant, from_json, id_of};

fn list(tenant: &TestTenant, query: Value) -> Result<AuditList> {
    audit::list(tenant.view(), &tenant.principal("admin"), &from_json(&query))
}

fn events(page: &AuditList) -> Vec<Value> {
    page.entries.iter().map(|entry| decode_leaf(entry.as_str())["event"].clone()).collect()
}

/// Runs each kind of query as `reader`, and returns the errors.
fn errors_of_all_queries(tenant: &TestTenant, reader: &Principal) -> [Option<Error>; 4] {
    let view = tenant.view();
    [
        audit::list(view, reader, &AuditQuery::default()).err(),
        audit::checkpoint(view, reader).err(),
        audit::prove(view, reader, &from_json(&json!({"index": 0}))).err(),
        SummaryBuilder::start(view, reader, &from_json(&json!({})), tenant.now).err(),
    ]
}

#[track_caller]
fn assert_forbidden(tenant: &TestTenant, reader: &Principal) {
    for error in errors_of_all_queries(tenant, reader) {
        assert!(error.as_ref().is_some_and(|error| error.is(RefusalCode::Forbidden)), "{error:?}");
    }
}

#[test]
fn an_auditor_may_read_the_log() {
    let mut tenant = TestTenant::new();
    tenant.enrol("auditor1", "auditor");
    assert_eq!(errors_of_all_queries(&tenant, &tenant.principal("auditor1")), [None, None, None, None]);
}

#[test]
fn an_approver_may_not_read_the_log() {
    let mut tenant = TestTenant::new();
    tenant.enrol("approver1", "approver");
    assert_forbidden(&tenant, &tenant.principal("approver1"));
}

#[test]
fn an_auditor_of_only_some_namespaces_may_not_read_the_log() {
    let mut tenant = TestTenant::new();
    tenant.enrol("auditor1", "auditor");
    let auditor = Principal { namespaces: vec!["prod/*".parse().unwrap()], ..tenant.principal("auditor1") };
    assert_forbidden(&tenant, &auditor);
}

/// Releases a request, with an entry of another request between its own.
fn release_request(tenant: &mut TestTenant) -> Id {
    let id = tenant.submit("deploy");
    tenant.submit("deploy");
    tenant.approve("admin", id);
    tenant.consume(id, "first").unwrap();
    id
}

#[track_caller]
fn assert_release_is_listed_in_two_pages(tenant: &TestTenant, id: Id) {
    let first = list(tenant, json!({"request": id, "limit": 2})).unwrap();
    assert_eq!(events(&first), ["APPROVAL_REQUEST_CREATED", "APPROVAL_DECISION_RECORDED"]);

    let second = list(tenant, json!({"request": id, "limit": 2, "from": first.next})).unwrap();
    assert_eq!(events(&second), ["APPROVAL_QUORUM_MET", "APPROVAL_CONSUMED"]);
    assert_eq!(second.next, None);
}

#[test]
fn the_entries_of_one_request_are_paginated() {
    let mut tenant = TestTenant::new();
    let id = release_request(&mut tenant);
    assert_release_is_listed_in_two_pages(&tenant, id);
}

#[test]
fn the_entries_of_a_request_are_still_listed_after_retain_deletes_it() {
    let mut tenant = TestTenant::new();
    let id = release_request(&mut tenant);
    let mut record = tenant.view().tenant().unwrap();
    record.settings.retain = Some(7 * DAY);
    tenant.state.0.insert(table::TENANT.key(TENANT, &()), encode(&record));
    assert!(tenant.view().get(table::CLOSED, &id).unwrap().is_some());

    tenant.advance_clock(8 * DAY);
    tenant.sweep();
    assert!(tenant.view().get(table::CLOSED, &id).unwrap().is_none());
    assert_release_is_listed_in_two_pages(&tenant, id);
}

#[test]
fn an_unknown_request_has_no_entries() {
    let mut tenant = TestTenant::new();
    release_request(&mut tenant);
    assert!(list(&tenant, json!({"request": id_of("none")})).unwrap().entries.is_empty());
}

#[test]
fn a_page_of_large_entries_ends_before_its_limit() {
    let mut tenant = TestTenant::new();
    for version in 0..3 {
        tenant.set_policy(&format!("[default] # {version} {}", "x".repeat(300_000)));
    }

    let page = list(&tenant, json!({"limit": 1000})).unwrap();
    assert_eq!(page.entries.len(), 8);
    assert_eq!(page.next, Some(8));
    assert!(verify(&tenant.export()).ok);
}

#[test]
fn a_page_past_the_end_of_the_log_is_empty() {
    assert!(list(&TestTenant::new(), json!({"from": u64::MAX})).unwrap().entries.is_empty());
}

#[test]
fn a_list_with_a_limit_or_size_out_of_range_is_refused() {
    // A new tenant's log has six entries.
    let tenant = TestTenant::new();
    for query in [json!({"limit": 0}), json!({"limit": 1001}), json!({"size": 7})] {
        assert!(list(&tenant, query.clone()).unwrap_err().is(RefusalCode::Invalid), "{query}");
    }
}

#[test]
fn a_query_for_an_impossible_proof_is_refused() {
    // A new tenant's log has six entries.
    let tenant = TestTenant::new();
    for query in [
        json!({}),
        json!({"index": 6}),
        json!({"index": u64::MAX}),
        json!({"index": 0, "size": 0}),
        json!({"index": 0, "size": 7}),
        json!({"old_size": 0}),
        json!({"old_size": 5, "size": 4}),
        json!({"index": 1, "old_size": 1}),
    ] {
        let error = audit::prove(tenant.view(), &tenant.principal("admin"), &from_json(&query)).unwrap_err();
        assert!(error.is(RefusalCode::Invalid), "{query}: {error}");
    }
}

#[test]
fn a_missing_entry_is_an_integrity_fault() {
    let mut tenant = TestTenant::new();
    tenant.state.0.remove(&table::AUDIT.key(TENANT, &3));
    assert!(list(&tenant, json!({})).unwrap_err().is_integrity_fault());
}
