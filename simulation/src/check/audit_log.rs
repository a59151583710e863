//! Checks a tenant's audit log against the nodes' checkpoints and against what the clients were told.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::Id;
use countersign_core::api::Checkpoint;
use countersign_core::base::merkle::{Frontier, leaf_hash};
use countersign_core::model::{AuditEvent, Entry, Status};
use countersign_core::verify::Verifier;
use serde_json::Value;

use crate::history::{Operation, OperationRecord, OperationResult, TenantHistory};
use crate::workload::marker_action;

/// Parses the log, and checks that every checkpoint that any node signed is of a prefix of it.
pub(super) fn agreed_entries(tenant: &TenantHistory) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut tree = Frontier::default();
    let mut root_by_size = BTreeMap::new();
    for line in &tenant.audit_log {
        let line = line.as_str();
        let fields: Value = serde_json::from_str(line).unwrap_or_default();
        let leaf = BASE64_STANDARD.decode(fields["leaf"].as_str().unwrap_or_default()).unwrap_or_default();
        entries.push(serde_json::from_slice(&leaf).map_err(|error| anyhow!("{line}: {error}"))?);
        tree.push(leaf_hash(&leaf));
        root_by_size.insert(tree.size(), tree.root());
    }

    for signed in &tenant.checkpoints {
        let Checkpoint { size, root, .. } = verify_checkpoint(tenant, signed)?;
        ensure!(root_by_size.get(&size) == Some(&root.0), "a node signed another log of {size} entries");
    }
    Ok(entries)
}

/// Runs the verifier of `countersign audit verify`, which requires a quorum, rule or grant for each release.
pub(super) fn check_authority(tenant: &TenantHistory) -> Result<()> {
    let latest = tenant.checkpoints.last().context("there is no checkpoint")?;
    let mut verifier = Verifier::new(verify_checkpoint(tenant, latest)?, None, tenant.public_key);
    for line in &tenant.audit_log {
        verifier.read_line(line.as_str().as_bytes());
    }

    if let Some(finding) = verifier.finish().findings.first() {
        bail!("{finding}");
    }
    Ok(())
}

pub(super) fn check_released_at_most_once(tenant: &TenantHistory, entries: &[Entry]) -> Result<()> {
    for request in &tenant.requests {
        let receipts = request.receipts.len();
        let logged = matching(entries, request.id, AuditEvent::Consumed).count();
        ensure!(
            receipts <= logged && logged <= 1,
            "{} has {receipts} different receipts, and {logged} releases in the log",
            request.action
        );
    }
    Ok(())
}

/// Checks that the log has every write that was acknowledged, and every final status that a read returned.
pub(super) fn check_nothing_lost(tenant: &TenantHistory, entries: &[Entry]) -> Result<()> {
    for request in &tenant.requests {
        let action = &request.action;

        let writes: Vec<_> = request.operations.iter().filter_map(acknowledged_write).collect();
        for &event in &writes {
            let acknowledged = writes.iter().filter(|&&other| other == event).count();
            let logged = matching(entries, request.id, event).count();
            ensure!(
                acknowledged <= logged,
                "{action}: {acknowledged} of {event} acknowledged, {logged} logged"
            );
        }

        for event in request.operations.iter().filter_map(observed_closing) {
            let logged = matching(entries, request.id, event).count();
            ensure!(logged == 1, "{action} was shown to have ended, and the log has no {event}");
        }
    }
    Ok(())
}

/// The audit event of a write that the node acknowledged.
fn acknowledged_write(record: &OperationRecord) -> Option<AuditEvent> {
    match (record.operation, record.result) {
        (Operation::Submit { .. }, _) => Some(AuditEvent::RequestCreated),
        (Operation::Vote { .. }, OperationResult::Counted { .. } | OperationResult::Done) => {
            Some(AuditEvent::DecisionRecorded)
        }
        (Operation::Cancel, OperationResult::Done) => Some(AuditEvent::Cancelled),
        _ => None,
    }
}

/// The audit event that must have closed a request, if a read showed the request as closed.
fn observed_closing(record: &OperationRecord) -> Option<AuditEvent> {
    let OperationResult::State { status, .. } = record.result else { return None };
    match status {
        Status::Consumed => Some(AuditEvent::Consumed),
        Status::Denied => Some(AuditEvent::Denied),
        Status::Expired => Some(AuditEvent::Expired),
        Status::Cancelled => Some(AuditEvent::Cancelled),
        _ => None,
    }
}

/// Checks that this tenant's agent submitted each request in the log, and that no retry made a duplicate.
pub(super) fn check_only_own_requests(tenant: &TenantHistory, entries: &[Entry]) -> Result<()> {
    let marker = marker_action(&tenant.name);
    for entry in entries.iter().filter(|entry| entry.event == AuditEvent::RequestCreated) {
        let action = entry.action.as_deref().unwrap_or_default();
        let is_known = tenant
            .requests
            .iter()
            .any(|request| Some(request.id) == entry.request_id && request.action == action);
        ensure!(
            is_known || action == marker,
            "entry {} is of {action}, under an id that no agent was given",
            entry.index
        );
    }
    Ok(())
}

/// Checks that each grant stayed within its limits, and that its counters match the log.
pub(super) fn check_grant_limits(tenant: &TenantHistory, entries: &[Entry]) -> Result<()> {
    ensure!(!tenant.grants.is_empty(), "its grant is gone");

    let limits = tenant.grant_limits;
    for grant in &tenant.grants {
        let authority = format!("grant:{}", grant.id);
        let mut amounts = Vec::new();
        for request in &tenant.requests {
            let mut approvals = matching(entries, request.id, AuditEvent::QuorumMet);
            if approvals.any(|entry| entry.authority.as_deref() == Some(&authority)) {
                amounts.push(request.amount);
            }
        }

        let calls = amounts.len() as u64;
        let total: u64 = amounts.iter().sum();
        let within_limits = calls <= limits.max_calls
            && total <= limits.max_total
            && amounts.iter().all(|&amount| amount <= limits.max_amount);
        let counters_match = calls == grant.used_calls && total == grant.used_total;
        ensure!(
            within_limits && counters_match,
            "the log has calls worth {amounts:?} under {limits:?}: {grant:?}"
        );
    }
    Ok(())
}

/// Checks that the peer has at most one mirror of each request, and none of another tenant's requests.
pub(super) fn check_mirrors(mirrored: &[Id], entries: &[Entry]) -> Result<()> {
    let mut seen = BTreeSet::new();
    for &id in mirrored {
        ensure!(seen.insert(id), "the peer has two mirrors of {id}");

        let is_logged = matching(entries, id, AuditEvent::RequestCreated).next().is_some();
        ensure!(is_logged, "the peer mirrors {id}, which is not in its partner's log");
    }
    Ok(())
}

/// The entries that record `event` for one request.
fn matching(entries: &[Entry], request: Id, event: AuditEvent) -> impl Iterator<Item = &Entry> {
    entries.iter().filter(move |entry| entry.request_id == Some(request) && entry.event == event)
}

fn verify_checkpoint(tenant: &TenantHistory, signed: &str) -> Result<Checkpoint> {
    Checkpoint::verify(signed, tenant.public_key).map_err(|error| anyhow!(error.message))
}
