//! What must hold for every tenant, whatever a script does.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::api::{AuditQuery, Checkpoint};
use countersign_core::base::PublicKey;
use countersign_core::base::encoding::Decodable;
use countersign_core::model::{
    DeliveryState, FacetHash, MAX_ORDINARY_ENTRY_SIZE, Principal, Request, Role, Status, StatusCounts,
    TenantCounters,
};
use countersign_core::queries::audit;
use countersign_core::state::table::{self, Table};
use countersign_core::state::{KeyPart, View};
use countersign_core::verify::Verifier;
use countersign_core::{Digest, Id, Name, Pattern, Serial};

use super::node::{all_requests, all_rows};

/// Checks that every counter and index agrees with the rows that it is derived from.
pub fn check_indexes(view: View<'_>) {
    let counters = view.counters().unwrap();
    let requests = all_requests(view);
    check_request_indexes(view, &requests);
    check_request_counts(view, &counters, &requests);
    check_deadlines(view, &counters, &requests);
    check_history(view, &counters, &requests);
    check_live_grants(view);
    check_queues(view, &counters);

    let last_index = counters.audit_log.size() - 1;
    let from_last = view.rows(table::AUDIT).starting_at(&last_index).count();
    assert_eq!(from_last, 1, "the audit log must end at the size in the counters");
}

fn keys<K: KeyPart + Ord, V: Decodable>(view: View<'_>, table: &'static Table<K, V>) -> BTreeSet<K> {
    all_rows(view, table).into_iter().map(|(key, _)| key).collect()
}

fn ids_where(requests: &[Request], is_wanted: impl Fn(&Request) -> bool) -> BTreeSet<Id> {
    requests.iter().filter(|request| is_wanted(request)).map(|request| request.id).collect()
}

fn check_request_indexes(view: View<'_>, requests: &[Request]) {
    let open = ids_where(requests, |request| request.status.is_open());
    assert_eq!(keys(view, table::OPEN), open);
    assert_eq!(keys(view, table::CLOSED), ids_where(requests, |request| !request.status.is_open()));
    assert_eq!(keys(view, table::ARGUMENTS), ids_where(requests, |_| true));
    assert_eq!(keys(view, table::PENDING), ids_where(requests, |request| request.status == Status::Pending));

    let in_sessions = BTreeSet::from_iter(keys(view, table::SESSIONS).into_iter().map(|(_, _, id)| id));
    assert_eq!(in_sessions, open);

    for (_, submit) in all_rows(view, table::IDEMPOTENCY) {
        let request = view.find_request(submit.request).unwrap().unwrap();
        assert_eq!(submit.contents == Digest::default(), request.is_erased());
    }

    let open_proposals = ids_where(requests, |request| request.status.is_open() && request.is_proposal());
    assert_eq!(keys(view, table::PROPOSALS), open_proposals);
}

fn check_request_counts(view: View<'_>, counters: &TenantCounters, requests: &[Request]) {
    for &status in Status::ALL {
        let stored = requests.iter().filter(|request| request.status == status).count();
        assert_eq!(counters.count(status), stored as u64, "{status}");
    }
    // Rendering every entry is slow, and none is large unless more is stored than the requests.
    let mut expected_bytes: u64 = requests.iter().map(|request| request.size).sum();
    if counters.stored_bytes > expected_bytes {
        let sizes = all_rows(view, table::AUDIT).into_iter().map(|(_, leaf)| leaf.into_json().len());
        expected_bytes += sizes.filter(|&size| size > MAX_ORDINARY_ENTRY_SIZE).sum::<usize>() as u64;
    }
    assert_eq!(counters.stored_bytes, expected_bytes);

    let pending_of_agents: u64 =
        all_rows(view, table::PENDING_PER_AGENT).iter().map(|(_, count)| count).sum();
    assert_eq!(pending_of_agents, counters.count(Status::Pending));

    let mut counts = BTreeMap::<_, StatusCounts>::new();
    for request in requests.iter().filter(|request| request.status != Status::Pending) {
        let key = (request.requester.serial, request.namespace.clone());
        counts.entry(key).or_default()[request.status as usize] += 1;
    }
    assert_eq!(all_rows(view, table::COUNTS), Vec::from_iter(counts));
}

fn check_deadlines(view: View<'_>, counters: &TenantCounters, requests: &[Request]) {
    let mut deadlines = BTreeMap::<Id, Vec<_>>::new();
    for (at, _, id) in keys(view, table::DEADLINES) {
        assert!(counters.next_deadline.is_some_and(|next| next <= at), "the sweeper would miss a deadline");
        deadlines.entry(id).or_default().push(at);
    }

    for request in requests {
        let own = deadlines.remove(&request.id).unwrap_or_default();
        assert_eq!(own.len(), usize::from(request.status.is_open()), "only an open request has one deadline");
        assert!(
            own.iter().all(|&at| at <= request.expires_at),
            "a deadline is later than its request's expiry"
        );
    }
}

fn check_history(view: View<'_>, counters: &TenantCounters, requests: &[Request]) {
    let Some(indexed) = counters.indexed_history else { return };
    let blocks = BTreeMap::from_iter(all_rows(view, table::HISTORY));
    let mut counts = BTreeMap::<Id, u64>::new();
    for request in
        requests.iter().filter(|request| !request.status.is_open() && request.id <= indexed.through)
    {
        let (&key, block) = blocks.range(request.id..).next().unwrap();
        assert!(block.first <= request.id && (block.earliest..=block.latest).contains(&request.created_at));
        assert!(request.facets().all(|facet| block.may_have(&FacetHash::new(view.tenant_id, facet))));
        *counts.entry(key).or_default() += 1;
    }
    assert_eq!(indexed.count, counts.values().sum::<u64>());
    assert_eq!(counts, blocks.into_iter().map(|(key, block)| (key, block.count)).collect());
}

fn check_live_grants(view: View<'_>) {
    let in_sessions = keys(view, table::SESSION_GRANTS).into_iter().map(|(_, _, id)| id);
    let mut for_sessions = all_rows(view, table::GRANTS);
    for_sessions.retain(|(_, grant)| grant.ended.is_none() && grant.session().is_some());
    assert_eq!(BTreeSet::from_iter(in_sessions), for_sessions.into_iter().map(|(id, _)| id).collect());

    let indexed = all_rows(view, table::LIVE_GRANTS).into_iter().map(|(key, ())| key.grant);
    let live = all_rows(view, table::GRANTS).into_iter().filter(|(_, grant)| grant.ended.is_none());
    assert_eq!(BTreeSet::from_iter(indexed), live.map(|(id, _)| id).collect());
}

fn check_queues(view: View<'_>, counters: &TenantCounters) {
    let mut queued_deliveries = BTreeSet::new();
    for (id, delivery) in all_rows(view, table::DELIVERIES) {
        if delivery.state == DeliveryState::Queued {
            queued_deliveries.insert((id.channel, id.position));
        }
    }
    assert_eq!(keys(view, table::WEBHOOK_QUEUES), queued_deliveries);

    assert_eq!(counters.push.is_some(), view.rows(table::PUSH_SUBSCRIPTIONS).count() > 0);

    let queued_messages = view.rows(table::PEER_QUEUES).count();
    assert_eq!(counters.backlog, (queued_deliveries.len() + queued_messages) as u64);
    for (_, peer) in all_rows(view, table::PEERS) {
        let queued = view.rows_with_prefix(table::PEER_QUEUES, &peer.credential.serial).count();
        assert_eq!(peer.backlog, queued as u64);
    }
}

/// Checks that the offline verifier, which has only the tenant's `key`, accepts the whole log.
pub fn verify_audit_log(view: View<'_>, key: PublicKey) {
    let auditor = Principal {
        serial: Serial::default(),
        name: Name::from_static("auditor"),
        roles: vec![Role::Auditor],
        namespaces: vec![Pattern::ANY],
        acts_as: Vec::new(),
        groups: None,
        sso: None,
    };
    let note = audit::checkpoint(view, &auditor).unwrap();
    let size = Some(Checkpoint::parse_unverified(&note).unwrap().size);

    let mut verifier = Verifier::for_notes(&note, None, key).unwrap();
    let mut from = Some(0);
    while from.is_some() {
        let page = audit::list(view, &auditor, &AuditQuery { from, size, ..AuditQuery::default() }).unwrap();
        for entry in &page.entries {
            assert!(verifier.read_line(entry.as_str().as_bytes()), "{}", entry.as_str());
        }
        from = page.next;
    }

    let report = verifier.finish();
    assert!(report.ok, "{:?}", report.findings);
}
