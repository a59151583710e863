//! The only code that changes a request's status.
//!
//! Each transition updates the counters and indexes, and tells the audit log, the feed and the peers.
//! Unless its comment says otherwise, the caller saves the request afterwards.

use super::{history, indexes, record};
use crate::commands::outbox::peers::{self, Audience};
use crate::commands::outbox::webhooks;
use crate::commands::quorum::{self, Tally};
use crate::model::{
    AuditEvent, Authority, DECIDED_BY_SWEEPER, Entry, Event, EventKind, OutcomeState, Release, Remember,
    Reminders, Request, Resolution, Status,
};
use crate::state::{Txn, table};
use crate::{Label, Name, Result, Timestamp};

/// What led to a transition, as far as the feed reports it.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub by_vote: bool,
    /// How far the decision was remembered.
    pub remember: Remember,
}

impl Cause {
    pub const VOTE: Self = Self { by_vote: true, remember: Remember::Once };
    pub const OTHER: Self = Self { by_vote: false, remember: Remember::Once };
}

/// Appends an event about `request` to the feed, and queues its webhook deliveries.
pub(crate) fn publish(txn: &mut Txn<'_>, request: &mut Request, kind: EventKind, cause: Cause) {
    let event = Event {
        kind,
        request: request.id,
        at: txn.now,
        status: request.status,
        with_vote: cause.by_vote,
        received: request.approvals_received(),
        required: request.verdict.terms.approvals,
        effective_mode: request.effective_mode,
        expires_at: request.expires_at,
        decided_by: request.resolution.as_ref().map(|resolution| resolution.by.clone()),
        remember: cause.remember,
    };
    txn.counters.last_event += 1;
    let number = txn.counters.last_event;
    txn.put(table::FEED, &number, &event);
    request.trail.feed.push(number);
    webhooks::enqueue(txn, number, &event);
}

fn notify_peers(txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<()> {
    peers::send_status(txn, request, Audience::AllWhoSeeIt)?;
    peers::send_vote(txn, request, cause.by_vote)
}

/// Shows a pending request to people. A request that policy decides at once is never announced.
pub(crate) fn announce(txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<()> {
    request.announced = true;
    indexes::add(txn, request)?;
    publish(txn, request, EventKind::Requested, cause);
    notify_peers(txn, request, cause)
}

/// Gives an open request another status, and logs `entry`.
pub(crate) fn change_status(
    txn: &mut Txn<'_>,
    request: &mut Request,
    to: Status,
    entry: Entry,
    cause: Cause,
) -> Result<()> {
    let from = std::mem::replace(&mut request.status, to);
    assert!(from.is_open() && from != to, "a request cannot go from {from} to {to}");
    txn.counters.requests[from as usize] -= 1;
    txn.counters.requests[to as usize] += 1;
    if txn.has_v4_rules {
        txn.counters.transitions.get_or_insert_default()[to as usize] += 1;
    }
    record::log(txn, request, entry);

    let was_indexed = request.announced || from != Status::Pending;
    if was_indexed {
        indexes::remove(txn, request, from)?;
    }
    if to == Status::Pending {
        return announce(txn, request, cause);
    }
    indexes::add(txn, request)?;
    if !to.is_open() {
        history::add_if_passed(txn, request)?;
    }

    if request.announced {
        let kind = if from == Status::Pending { EventKind::Decided } else { EventKind::Closed };
        publish(txn, request, kind, cause);
    }
    notify_peers(txn, request, cause)
}

/// Closes an open request as denied, expired or cancelled.
pub(crate) fn close(
    txn: &mut Txn<'_>,
    request: &mut Request,
    to: Status,
    by: Label,
    reason: Option<String>,
    cause: Cause,
) -> Result<()> {
    let event = match to {
        Status::Expired => AuditEvent::Expired,
        Status::Cancelled => AuditEvent::Cancelled,
        _ => AuditEvent::Denied,
    };
    request.resolution = Some(Resolution { by: by.clone(), at: txn.now, reason });
    change_status(txn, request, to, Entry { by: Some(by), ..Entry::new(event) }, cause)
}

/// Cancels an open request, and saves it.
pub(crate) fn cancel(
    txn: &mut Txn<'_>,
    request: &mut Request,
    by: Label,
    reason: Option<&str>,
) -> Result<()> {
    close(txn, request, Status::Cancelled, by, reason.map(String::from), Cause::OTHER)?;
    record::save(txn, request);
    Ok(())
}

fn expire(txn: &mut Txn<'_>, request: &mut Request, reason: &str) -> Result<()> {
    close(txn, request, Status::Expired, DECIDED_BY_SWEEPER, Some(reason.into()), Cause::OTHER)
}

/// The entry for an approval or a release. It says what that rests on, and what the rule required.
fn authority_entry(event: AuditEvent, request: &Request, authority: Authority, tally: &Tally) -> Entry {
    let terms = &request.verdict.terms;
    let including = terms.including.iter().map(Name::to_label);
    Entry {
        authority: Some(authority.label()),
        mode: Some(tally.mode),
        policy_version: Some(request.verdict.version),
        rule: Some(terms.rule.clone()),
        required: Some(terms.approvals),
        including: (!terms.including.is_empty()).then(|| including.collect()),
        approvers: Some(tally.approvers.clone()),
        ..Entry::new(event)
    }
}

pub(crate) fn approve(
    txn: &mut Txn<'_>,
    request: &mut Request,
    authority: Authority,
    tally: &Tally,
    cause: Cause,
) -> Result<()> {
    let deciding_vote = match authority {
        Authority::Votes => request.votes.iter().rfind(|vote| vote.counts),
        _ => None,
    };
    request.resolution = Some(match deciding_vote {
        Some(vote) => Resolution { by: vote.by.name.to_label(), at: txn.now, reason: vote.reason.clone() },
        None => Resolution { by: authority.label(), at: txn.now, reason: None },
    });
    request.authority = Some(authority);
    request.effective_mode = tally.mode;
    request.has_lost_quorum = None;

    request.expires_at = txn.now.plus_seconds(request.verdict.terms.use_within);
    // A mirror is never consumed here, so nothing would notice later that a grant's vote has lapsed.
    if request.is_mirror() && matches!(authority, Authority::Grant(_)) {
        request.expires_at = request.expires_at.min(tally.first_lapse.unwrap_or(Timestamp::MAX));
    }

    let entry = authority_entry(AuditEvent::QuorumMet, request, authority, tally);
    change_status(txn, request, Status::Approved, entry, cause)
}

/// Marks an approved request as consumed by `attempt`, in the mode of `tally`.
pub(crate) fn release(
    txn: &mut Txn<'_>,
    request: &mut Request,
    attempt: Label,
    authority: Authority,
    tally: &Tally,
) -> Result<()> {
    let mut entry = authority_entry(AuditEvent::Consumed, request, authority, tally);
    entry.attempt = Some(attempt.clone());
    request.authority = Some(authority);
    request.release = Some(Release {
        attempt,
        at: txn.now,
        mode: tally.mode,
        approvers: tally.approvers.clone(),
        outcome: OutcomeState::Unknown,
        detail: None,
    });
    change_status(txn, request, Status::Consumed, entry, Cause::OTHER)
}

/// Returns an approved request to pending under its original deadline, or expires it if that has passed.
pub(crate) fn lose_quorum(txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
    request.authority = None;
    request.resolution = None;
    request.expires_at = request.pending_deadline;
    if txn.has_v4_rules {
        request.has_lost_quorum = Some(true);
    }

    let entry = Entry::new(AuditEvent::QuorumFailed);
    if txn.now < request.pending_deadline {
        return change_status(txn, request, Status::Pending, entry, Cause::OTHER);
    }
    record::log(txn, request, entry);
    expire(txn, request, "its quorum was lost after its deadline")
}

/// Whether an approved request loses its quorum as soon as its votes stop counting. Before version 4, only a
/// mirror did, and any other request waited for its consume.
pub(crate) fn loses_quorum_at_once(txn: &Txn<'_>, request: &Request) -> bool {
    request.is_mirror() || txn.has_v4_rules
}

/// Marks which votes of an open request still count, and returns it to pending if too few do.
pub(crate) fn refresh_votes(txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
    let approved_mode = request.effective_mode;
    let tally = quorum::recount(txn, request)?;
    if !tally.met && loses_quorum_at_once(txn, request) && request.authority == Some(Authority::Votes) {
        lose_quorum(txn, request)?;
    } else if request.status == Status::Approved {
        request.effective_mode = approved_mode;
    }
    Ok(())
}

/// Records the request's deadlines that have passed, and saves it if there were any.
///
/// Every command does this before it looks at a request. A deadline therefore takes effect at its exact
/// time, whether or not the sweeper has run.
pub(crate) fn apply_deadlines(txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
    if pull_back_deadlines(txn, request) {
        record::save(txn, request);
    }
    if !request.is_overdue(txn.now) {
        return Ok(());
    }
    if txn.now < request.expires_at {
        refresh_votes(txn, request)?;
        escalate_or_remind(txn, request);
    } else if request.status == Status::Pending {
        request.has_lost_quorum = None;
        expire(txn, request, "it was not decided before its deadline")?;
    } else {
        expire(txn, request, "it was approved, but not used in time")?;
    }
    record::save(txn, request);
    Ok(())
}

/// Does whichever is due. After an outage there is one reminder, however many were missed.
fn escalate_or_remind(txn: &mut Txn<'_>, request: &mut Request) {
    let is_due = |time: Option<Timestamp>| time.is_some_and(|time| time <= txn.now);
    let kind = if is_due(request.next_escalation()) {
        request.escalated_at = Some(txn.now);
        let rule = Some(request.verdict.terms.rule.clone());
        record::log(txn, request, Entry { rule, ..Entry::new(AuditEvent::Escalated) });
        // An earlier vote of someone who is eligible again could now complete the quorum.
        if request.votes.iter().any(|vote| !vote.counts) {
            txn.counters.queue_reevaluation();
        }
        EventKind::Escalated
    } else if is_due(request.next_reminder()) {
        EventKind::Reminded
    } else {
        return;
    };
    let count = request.reminders.map_or(1, |earlier| earlier.count.saturating_add(1));
    request.reminders = Some(Reminders { count, last_at: txn.now });
    publish(txn, request, kind, Cause::OTHER);
}

/// Shortens the deadlines that were set by a clock which has since been set back, so that none is further
/// away than it could be if it were set now. Returns whether the request has any.
fn pull_back_deadlines(txn: &Txn<'_>, request: &mut Request) -> bool {
    let now = txn.now;
    let approved_at = request.resolution.as_ref().map(|resolution| resolution.at);
    let mut times = request.votes.iter().map(|vote| vote.at).chain(approved_at).chain([request.created_at]);
    if !request.status.is_open() || !times.any(|at| txn.counters.is_from_wrong_clock(at, now)) {
        return false;
    }

    let terms = &request.verdict.terms;
    request.pending_deadline = request.pending_deadline.min(now.plus_seconds(terms.ttl));
    request.expires_at = match request.status {
        Status::Pending => request.pending_deadline,
        _ => request.expires_at.min(now.plus_seconds(terms.use_within)),
    };
    // How long such a vote has really been valid is unknown.
    for vote in request.votes.iter_mut().filter(|vote| vote.at.is_ahead_of(now)) {
        vote.lapses_at = vote.lapses_at.map(|end| end.min(now));
    }
    true
}
