//! Finding old entries in a log of several blocks: earlier policies, what a bundle rests on, and a period.

use countersign_core::api::{AuditQuery, PolicyHistoryQuery, PolicyQuery};
use countersign_core::model::{AuditEvent, SUMMARY_BLOCK_ENTRIES};
use countersign_core::queries::audit::{self, BundleBuilder};
use countersign_core::queries::policy;
use countersign_core::verify::verify_bundle;
use countersign_core::{Id, Timestamp};

use crate::export::decode_leaf;
use crate::tenant::{TestTenant, own_public_key};

const VERSIONS: u64 = 30;

fn policy_text(version: u64) -> String {
    format!("# {version}\n[[rule]]\nname = 'noise'\naction = 'noise'\neffect = 'deny'")
}

/// Every policy and key is older than two blocks that have nothing but other requests. Returns a request after those.
fn long_log() -> (TestTenant, Id) {
    let mut tenant = TestTenant::new();
    tenant.enrol("ann", "approver");
    for version in 1..=VERSIONS {
        tenant.set_policy(&policy_text(version));
    }
    while tenant.view().counters().unwrap().audit_log.size() < 3 * SUMMARY_BLOCK_ENTRIES {
        tenant.advance_clock(10);
        tenant.submit("noise");
    }
    assert_eq!(tenant.store_summary_blocks(), 3);

    let id = tenant.submit("deploy");
    tenant.approve("ann", id);
    tenant.consume(id, "first").unwrap();
    (tenant, id)
}

#[test]
fn old_entries_are_found_across_blocks() {
    let (tenant, id) = long_log();
    finds_every_policy(&tenant);
    bundles_only_what_the_request_rests_on(&tenant, id);
    lists_exactly_a_period(&tenant);
}

fn finds_every_policy(tenant: &TestTenant) {
    let admin = tenant.principal("admin");
    let first = policy::history(tenant.view(), &admin, &PolicyHistoryQuery::default()).unwrap();
    let second = policy::history(tenant.view(), &admin, &PolicyHistoryQuery { cursor: first.next }).unwrap();
    assert!(first.versions.iter().chain(&second.versions).map(|set| set.version).eq((1..=VERSIONS).rev()));
    assert_eq!(second.next, None);

    let query = PolicyQuery { version: Some(7) };
    assert_eq!(policy::get(tenant.view(), &admin, &query).unwrap().text, policy_text(7));
}

fn bundles_only_what_the_request_rests_on(tenant: &TestTenant, id: Id) {
    let mut builder = BundleBuilder::start(tenant.view(), &tenant.principal("admin"), id).unwrap();
    while !builder.is_done() {
        builder = builder.read_chunk(tenant.view()).unwrap();
    }
    let report = verify_bundle(builder.finish(tenant.view()).unwrap(), own_public_key()).unwrap();

    let events: Vec<_> = report.supporting.iter().map(|entry| entry.event).collect();
    assert_eq!(events, [AuditEvent::PrincipalSet, AuditEvent::CredentialIssued, AuditEvent::PolicySet]);
    assert_eq!(report.votes.verified, 1);
}

fn lists_exactly_a_period(tenant: &TestTenant) {
    let all = tenant.entries();
    let time_of = |entry: &serde_json::Value| entry["at"].as_str().unwrap().parse::<Timestamp>().unwrap();
    let period = time_of(&all[4000])..time_of(&all[4200]);

    let mut listed = Vec::new();
    let mut query = AuditQuery {
        from: Some(0),
        since: Some(period.start),
        until: Some(period.end),
        ..Default::default()
    };
    while query.from.is_some() {
        let page = audit::list(tenant.view(), &tenant.principal("admin"), &query).unwrap();
        listed.extend(page.entries.iter().map(|line| decode_leaf(line.as_str())));
        query.from = page.next;
    }
    assert_eq!(listed, Vec::from_iter(all.into_iter().filter(|entry| period.contains(&time_of(entry)))));
}
