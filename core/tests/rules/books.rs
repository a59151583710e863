//! Checks, after each command, that a tenant's counters and indexes agree with its rows.

use std::collections::{BTreeMap, BTreeSet};

use countersign_core::api::{AuditQuery, Checkpoint};
use countersign_core::base::TenantKey;
use countersign_core::model::{DeliveryState, Principal, Request, Role, Status, StatusCounts};
use countersign_core::queries::audit;
use countersign_core::state::table::Table;
use countersign_core::state::{KeyPart, View, table};
use countersign_core::verify::Verifier;
use countersign_core::{Name, Pattern, Serial};
use serde::de::DeserializeOwned;

pub fn rows<K: KeyPart, V: DeserializeOwned>(view: View<'_>, table: &'static Table<K, V>) -> Vec<(K, V)> {
    view.rows(table).map(Result::unwrap).collect()
}

fn keys<K: KeyPart, V: DeserializeOwned, T: Ord>(
    view: View<'_>,
    table: &'static Table<K, V>,
    part: impl Fn(K) -> T,
) -> BTreeSet<T> {
    rows(view, table).into_iter().map(|(key, _)| part(key)).collect()
}

/// Open and closed, oldest first.
pub fn requests(view: View<'_>) -> Vec<Request> {
    let all: BTreeMap<_, _> =
        [table::OPEN, table::CLOSED].into_iter().flat_map(|it| rows(view, it)).collect();
    all.into_values().collect()
}

pub fn check(view: View<'_>, requests: &[Request]) {
    let counters = view.counters().unwrap();
    let ids = |pick: &dyn Fn(&Request) -> bool| -> BTreeSet<_> {
        requests.iter().filter(|request| pick(request)).map(|request| request.id).collect()
    };
    for &status in Status::ALL {
        assert_eq!(counters.count(status), ids(&|it| it.status == status).len() as u64, "{status}");
    }
    let (open, pending) = (ids(&|it| it.status.is_open()), ids(&|it| it.status == Status::Pending));
    assert_eq!(keys(view, table::OPEN, |id| id), open);
    assert_eq!(keys(view, table::CLOSED, |id| id), ids(&|it| !it.status.is_open()));
    assert_eq!(keys(view, table::ARGUMENTS, |id| id), ids(&|_| true));
    assert_eq!(keys(view, table::PENDING, |id| id), pending);
    assert_eq!(keys(view, table::SESSIONS, |key| key.2), open);
    assert_eq!(keys(view, table::PROPOSALS, |id| id), ids(&|it| it.status.is_open() && it.is_proposal()));
    assert_eq!(
        rows(view, table::PENDING_PER_AGENT).iter().map(|row| row.1).sum::<u64>(),
        pending.len() as u64
    );
    assert_eq!(counters.stored_bytes == 0, requests.is_empty());

    let mut counts = BTreeMap::<_, StatusCounts>::new();
    for request in requests.iter().filter(|it| it.status != Status::Pending) {
        let key = (request.requester.serial, request.namespace.clone());
        counts.entry(key).or_default()[request.status as usize] += 1;
    }
    assert_eq!(rows(view, table::COUNTS), Vec::from_iter(counts));

    let deadlines = rows(view, table::DEADLINES);
    assert!(deadlines.iter().all(|((at, ..), ())| counters.next_deadline.is_some_and(|due| due <= *at)));
    for request in requests {
        let due = deadlines.iter().filter(|((.., id), ())| *id == request.id);
        let in_time: Vec<_> = due.map(|((at, ..), ())| *at <= request.expires_at).collect();
        assert_eq!(
            in_time,
            Vec::from_iter(request.status.is_open().then_some(true)),
            "one deadline while open"
        );
    }

    let grants = rows(view, table::GRANTS);
    let standing = grants.iter().filter(|(_, grant)| grant.ended.is_none()).map(|(id, _)| *id);
    assert_eq!(keys(view, table::LIVE_GRANTS, |key| key.grant), standing.collect());

    let queued =
        rows(view, table::DELIVERIES).into_iter().filter(|(_, it)| it.state == DeliveryState::Queued);
    let queued: BTreeSet<_> = queued.map(|(id, _)| (id.channel, id.position)).collect();
    assert_eq!(counters.backlog, (queued.len() + view.rows(table::PEER_QUEUES).count()) as u64);
    assert_eq!(keys(view, table::WEBHOOK_QUEUES, |key| key), queued);
    for (_, peer) in rows(view, table::PEERS) {
        assert_eq!(
            peer.backlog,
            view.rows_with_prefix(table::PEER_QUEUES, &peer.credential.serial).count() as u64
        );
    }
    let last = view.rows(table::AUDIT).starting_at(&(counters.audit_log.size() - 1));
    assert_eq!(last.count(), 1, "the log ends where the ledger says");
}

/// The log of whatever the rules allowed must satisfy someone who has only the tenant's public key.
pub fn verify_log(view: View<'_>, key: &TenantKey) {
    let reader = Principal {
        serial: Serial::default(),
        name: Name::from_static("auditor"),
        roles: vec![Role::Auditor],
        namespaces: vec![Pattern::ANY],
        acts_as: Vec::new(),
    };
    let checkpoint =
        Checkpoint::verify(&audit::checkpoint(view, &reader, key).unwrap(), key.public()).unwrap();
    let (size, mut from) = (Some(checkpoint.size), Some(0));
    let mut verifier = Verifier::new(checkpoint, None, key.public());
    while from.is_some() {
        let page =
            audit::list(view, &reader, &AuditQuery { from, size, limit: None, request: None }).unwrap();
        assert!(page.entries.iter().all(|entry| verifier.read_line(entry.as_str().as_bytes())));
        from = page.next;
    }
    let report = verifier.finish();
    assert!(report.ok, "{:?}", report.findings);
}
