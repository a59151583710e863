//! The audit log against itself, the replicas' checkpoints, and what the clients were told.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::Id;
use countersign_core::approval::Status;
use countersign_core::audit::verify::Verifier;
use countersign_core::audit::{AuditEvent, Checkpoint, Entry, Frontier, leaf_hash};
use serde_json::Value;

use crate::history::{Act, Event, Outcome, TenantHistory};
use crate::workload::MARKER;

type Checked<T = ()> = Result<T, String>;

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn about(entries: &[Entry], id: Id, event: AuditEvent) -> impl Iterator<Item = &Entry> {
    entries.iter().filter(move |entry| entry.request_id == Some(id) && entry.event == event)
}

fn open(tenant: &TenantHistory, note: &str) -> Checked<Checkpoint> {
    Checkpoint::open(note, tenant.key).map_err(|fault| fault.message)
}

/// The log's entries, if every checkpoint that any node ever signed is of a prefix of it.
pub(super) fn entries(tenant: &TenantHistory) -> Checked<Vec<Entry>> {
    let (mut tree, mut roots, mut entries) = (Frontier::default(), BTreeMap::new(), Vec::new());
    for line in &tenant.log {
        let fields: Value = serde_json::from_str(line.as_str()).unwrap_or_default();
        let leaf = BASE64_STANDARD.decode(fields["leaf"].as_str().unwrap_or_default()).unwrap_or_default();
        entries.push(serde_json::from_slice(&leaf).map_err(|error| format!("{}: {error}", line.as_str()))?);
        tree.push(leaf_hash(&leaf));
        roots.insert(tree.size(), tree.root());
    }
    for note in &tenant.checkpoints {
        let Checkpoint { size, root, .. } = open(tenant, note)?;
        ensure(roots.get(&size) == Some(&root.0), || format!("a node signed another log of {size} entries"))?;
    }
    Ok(entries)
}

/// What `countersign audit verify` makes of the log.
pub(super) fn authority(tenant: &TenantHistory) -> Checked {
    let checkpoint = open(tenant, tenant.checkpoints.last().ok_or("there is no checkpoint")?)?;
    let mut verifier = Verifier::new(checkpoint, None, tenant.key);
    for line in &tenant.log {
        verifier.read(line.as_str().as_bytes());
    }
    verifier.finish().faults.first().map_or(Ok(()), |fault| Err(fault.to_string()))
}

pub(super) fn released_once(tenant: &TenantHistory, entries: &[Entry]) -> Checked {
    tenant.stories.iter().try_for_each(|story| {
        let (receipts, logged) =
            (story.receipts.len(), about(entries, story.id, AuditEvent::Consumed).count());
        ensure(receipts <= logged && logged <= 1, || {
            format!("{} has {receipts} different receipts, and {logged} releases in the log", story.action)
        })
    })
}

pub(super) fn holds_what_was_acknowledged(tenant: &TenantHistory, entries: &[Entry]) -> Checked {
    let logged_as = |event: &Event| match (event.act, event.outcome) {
        (Act::Submit { .. }, _) => Some(AuditEvent::RequestCreated),
        (Act::Vote { .. }, Outcome::Counted(..) | Outcome::Done) => Some(AuditEvent::DecisionRecorded),
        (Act::Cancel, Outcome::Done) => Some(AuditEvent::Cancelled),
        _ => None,
    };
    for story in &tenant.stories {
        let told: Vec<_> = story.events.iter().filter_map(logged_as).collect();
        for &event in &told {
            let (told, logged) =
                (told.iter().filter(|it| **it == event).count(), about(entries, story.id, event).count());
            ensure(told <= logged, || {
                format!("{}: {told} of {event} acknowledged, {logged} logged", story.action)
            })?;
        }
        for event in &story.events {
            let ended_by = match event.outcome {
                Outcome::Shown(Status::Consumed, _) => AuditEvent::Consumed,
                Outcome::Shown(Status::Denied, _) => AuditEvent::Denied,
                Outcome::Shown(Status::Expired, _) => AuditEvent::Expired,
                Outcome::Shown(Status::Cancelled, _) => AuditEvent::Cancelled,
                _ => continue,
            };
            let logged = about(entries, story.id, ended_by).count() == 1;
            ensure(logged, || {
                format!("{} was shown to have ended, and the log has no {ended_by}", story.action)
            })?;
        }
    }
    Ok(())
}

/// Each request in the log is one that this tenant's agent made, and retries made no second one.
pub(super) fn holds_only_its_own(tenant: &TenantHistory, entries: &[Entry]) -> Checked {
    let marker = format!("{MARKER}.{}", tenant.name);
    entries.iter().filter(|entry| entry.event == AuditEvent::RequestCreated).try_for_each(|entry| {
        let action = entry.action.as_deref().unwrap_or_default();
        let own =
            tenant.stories.iter().any(|story| (Some(story.id), &*story.action) == (entry.request_id, action));
        ensure(own || action == marker, || {
            format!("entry {} is of {action}, under an id that no agent was given", entry.index)
        })
    })
}

pub(super) fn within_caps(tenant: &TenantHistory, entries: &[Entry]) -> Checked {
    ensure(!tenant.grants.is_empty(), || "its grant is gone".into())?;
    for grant in &tenant.grants {
        let authority = format!("grant:{}", grant.id);
        let covers = |id| {
            about(entries, id, AuditEvent::QuorumMet).any(|it| it.authority.as_deref() == Some(&authority))
        };
        let amounts: Vec<u64> =
            tenant.stories.iter().filter(|it| covers(it.id)).map(|it| it.amount).collect();
        let (calls, total) = (amounts.len() as u64, amounts.iter().sum());
        let caps = tenant.caps;
        let within =
            calls <= caps.calls && total <= caps.total && amounts.iter().all(|&it| it <= caps.amount);
        ensure(within && (calls, total) == (grant.used_calls, grant.used_total), || {
            format!("the log has calls worth {amounts:?} under {caps:?}: {grant:?}")
        })?;
    }
    Ok(())
}

/// The peer has one mirror at most of each request, and none of another tenant's.
pub(super) fn accounts_for_mirrors(mirrored: &[Id], entries: &[Entry]) -> Checked {
    mirrored.iter().enumerate().try_for_each(|(at, id)| {
        ensure(!mirrored[..at].contains(id), || format!("the peer has two mirrors of {id}"))?;
        let known = about(entries, *id, AuditEvent::RequestCreated).next().is_some();
        ensure(known, || format!("the peer mirrors {id}, which is not in its partner's log"))
    })
}
