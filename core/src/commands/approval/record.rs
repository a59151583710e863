//! Storing a request, and writing its entries in the audit log.

use super::indexes;
use crate::commands::audit;
use crate::commands::deadlines::{self, Deadline};
use crate::model::{AuditEvent, Call, Entry, Request, Status, Vote};
use crate::state::{Txn, table};
use crate::{Id, Label, Name, Result};

/// Appends an entry about `request` to the audit log.
pub(crate) fn log(txn: &mut Txn<'_>, request: &mut Request, entry: Entry) {
    let index =
        audit::append(txn, Entry { request_id: Some(request.id), digest: Some(request.digest), ..entry });
    request.trail.audit.push(index);
}

/// Counts a new, undecided request, stores its arguments and context, and logs its creation.
pub(crate) fn create(txn: &mut Txn<'_>, request: &mut Request, call: &Call) {
    txn.put(table::ARGUMENTS, &request.id, &call.arguments);
    if let Some(context) = &call.context {
        txn.put(table::CONTEXTS, &request.id, context);
    }
    txn.counters.requests[Status::Pending as usize] += 1;
    txn.counters.stored_bytes += request.size;
    let entry = Entry {
        by: Some(request.requester.name.to_label()),
        agent_id: Some(request.agent_id.clone()),
        action: Some(request.action.clone()),
        namespace: Some(request.namespace.clone()),
        mode: Some(request.mode),
        rule: Some(request.verdict.terms.rule.clone()),
        policy_version: Some(request.policy_version),
        ..Entry::new(AuditEvent::RequestCreated)
    };
    log(txn, request, entry);
}

/// Logs a vote as it was signed, and adds it in place of any earlier vote by the same principal.
pub(crate) fn add_vote(txn: &mut Txn<'_>, request: &mut Request, vote: Vote) {
    let entry = Entry {
        by: Some(vote.by.name.to_label()),
        credential: Some(vote.credential.id),
        decision: Some(vote.decision),
        mode: vote.approved_mode(),
        evidence: Some(vote.evidence.clone()),
        ..Entry::new(AuditEvent::DecisionRecorded)
    };
    log(txn, request, entry);

    crate::planted!(CountVoterTwice => return request.votes.push(vote));
    request.votes.retain(|earlier| earlier.by.serial != vote.by.serial);
    request.votes.push(vote);
}

/// Logs an attempt to use a signature or an approval again, or for another call, and saves the request.
pub(crate) fn log_replay(
    txn: &mut Txn<'_>,
    request: &mut Request,
    by: Label,
    cause: &'static str,
    attempt: Option<Label>,
) {
    if !request.still_logs_replays() {
        return;
    }
    request.logged_replays += 1;
    let cause = Some(Label::from_static(cause));
    log(txn, request, Entry { by: Some(by), cause, attempt, ..Entry::new(AuditEvent::ReplayAttempted) });
    save(txn, request);
}

/// Records that the peer `name` cannot vote on a request until it upgrades. The next re-evaluation, such as
/// the one that setting the peer starts, asks the peer again.
pub(crate) fn note_outdated_peer(txn: &mut Txn<'_>, id: Id, name: &Name) -> Result<()> {
    let peer = txn.view().get(table::PRINCIPALS, &name.as_peer())?;
    let (Some(mut request), Some(peer)) = (txn.view().get(table::OPEN, &id)?, peer) else { return Ok(()) };
    request.asked_peers.retain(|&asked| asked != peer.serial);

    let outdated_peers = request.outdated_peers.get_or_insert_default();
    if !outdated_peers.contains(&peer.name) {
        outdated_peers.push(peer.name);
    }
    save(txn, &mut request);
    Ok(())
}

/// Writes `request` to the table for its status. Every command that changes a request ends with this.
pub(crate) fn save(txn: &mut Txn<'_>, request: &mut Request) {
    let is_open = request.status.is_open();
    let was_stored_as_open = request.scheduled_at.is_some();
    reschedule(txn, request);

    if is_open {
        if !was_stored_as_open {
            indexes::add_to_session(txn, request);
        }
        txn.put(table::OPEN, &request.id, request);
        return;
    }

    if was_stored_as_open {
        indexes::remove_from_session(txn, request);
        txn.remove(table::OPEN, &request.id);
    }
    if request.is_proposal() {
        txn.remove(table::PROPOSALS, &request.id);
    }
    if let Some(identity) = request.change_identity.take() {
        txn.remove(table::PROPOSED_CHANGES, &identity);
    }
    txn.put(table::CLOSED, &request.id, request);
}

/// Has the sweeper look at an open request at the first of its deadlines.
fn reschedule(txn: &mut Txn<'_>, request: &mut Request) {
    let next_deadline = if request.status.is_open() {
        let next_lapse =
            request.votes.iter().filter(|vote| !vote.lapsed).filter_map(|vote| vote.lapses_at).min();
        let deadlines =
            [Some(request.expires_at), next_lapse, request.next_escalation(), request.next_reminder()];
        deadlines.into_iter().flatten().min()
    } else {
        None
    };
    if next_deadline == request.scheduled_at {
        return;
    }

    if let Some(old) = request.scheduled_at {
        deadlines::unschedule(txn, old, Deadline::Request(request.id));
    }
    if let Some(new) = next_deadline {
        deadlines::schedule(txn, new, Deadline::Request(request.id));
    }
    request.scheduled_at = next_deadline;
}
