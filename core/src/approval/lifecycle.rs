//! The only code that changes a request's status.
//!
//! Each transition keeps the counters, the indexes, the audit log and the feed in step with it.
//! A command ends with [`save`].

use super::authority::{self, Standing};
use super::quorum::{self, Tally};
use super::{Authority, Decided, EventKind, Kind, Request, Status, census, feed};
use crate::audit::{self, AuditEvent, Entry};
use crate::federation::{mirror, outgoing};
use crate::identity::Serial;
use crate::policy::{Remember, grant, proposal};
use crate::state::{Txn, table};
use crate::sweep::{self, Due};
use crate::{Digest, Id, Json, Label, Result};

/// How many replays are logged for one request. More would let a caller fill the log for free.
pub(crate) const REPLAY_LIMIT: u8 = 10;

pub(crate) const SWEEPER: Label = Label::fixed("sweeper");

/// What led to a transition, as far as the feed tells of it.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub vote: bool,
    pub remember: Remember,
}

impl Cause {
    pub const OTHER: Self = Self { vote: false, remember: Remember::Once };
    pub const VOTE: Self = Self { vote: true, remember: Remember::Once };
}

pub(crate) fn session_key(requester: Serial, session: &str) -> (Serial, Id) {
    (requester, Digest::of(session.as_bytes()).short())
}

pub(crate) fn agent_key(requester: Serial, agent_id: &str) -> (Serial, Id) {
    (requester, Digest::of(agent_id.to_lowercase().as_bytes()).short())
}

/// Appends an entry about `request` to the audit log.
pub(crate) fn log(txn: &mut Txn<'_>, request: &mut Request, entry: Entry) {
    let entry = Entry { request_id: Some(request.id), digest: Some(request.digest), ..entry };
    request.trail.audit.push(audit::append(txn, entry));
}

/// Logs a reused signature, a second attempt or changed arguments.
pub(crate) fn log_replay(
    txn: &mut Txn<'_>,
    request: &mut Request,
    by: Label,
    cause: &'static str,
    attempt: Option<Label>,
) {
    if request.logs_replays() {
        request.replays += 1;
        let entry = Entry {
            by: Some(by),
            cause: Some(Label::fixed(cause)),
            attempt,
            ..Entry::new(AuditEvent::ReplayAttempted)
        };
        log(txn, request, entry);
        save(txn, request);
    }
}

/// Enters a new request, still undecided, in the ledger and the log.
pub(crate) fn begin(txn: &mut Txn<'_>, request: &mut Request, arguments: &Json) {
    txn.put(table::ARGUMENTS, &request.id, arguments);
    txn.ledger.requests[Status::Pending as usize] += 1;
    txn.ledger.stored_bytes += request.size;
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

/// Puts a pending request before the people.
pub(crate) fn announce(txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<()> {
    request.announced = true;
    census::enter(txn, request)?;
    count_for_agent(txn, request, 1)?;
    feed::publish(txn, request, EventKind::Requested, cause);
    tell_peers(txn, request, cause)
}

fn tell_peers(txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<()> {
    outgoing::tell(txn, request, true)?;
    mirror::answer(txn, request, cause)
}

fn count_for_agent(txn: &mut Txn<'_>, request: &Request, change: i64) -> Result<()> {
    let key = agent_key(request.requester.serial, &request.agent_id);
    match txn.view().get(table::AGENT_PENDING, &key)?.unwrap_or(0).saturating_add_signed(change) {
        0 => txn.remove(table::AGENT_PENDING, &key),
        count => txn.put(table::AGENT_PENDING, &key, &count),
    }
    Ok(())
}

/// Sets the status, and tells the log and the feed.
pub(crate) fn move_to(
    txn: &mut Txn<'_>,
    request: &mut Request,
    to: Status,
    entry: Entry,
    cause: Cause,
) -> Result<()> {
    let from = std::mem::replace(&mut request.status, to);
    assert!(from.is_open() && from != to, "a request cannot go from {from} to {to}");
    txn.ledger.requests[from as usize] -= 1;
    txn.ledger.requests[to as usize] += 1;
    log(txn, request, entry);
    if request.announced || from != Status::Pending {
        census::leave(txn, request, from)?;
    }
    if to == Status::Pending {
        return announce(txn, request, cause);
    }
    census::enter(txn, request)?;
    if request.announced && from == Status::Pending {
        count_for_agent(txn, request, -1)?;
        feed::publish(txn, request, EventKind::Decided, cause);
    } else if request.announced {
        feed::publish(txn, request, EventKind::Closed, cause);
    }
    tell_peers(txn, request, cause)
}

/// Ends an open request as denied, expired or cancelled.
pub(crate) fn end(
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
    request.decided = Some(Decided { by: by.clone(), at: txn.now, reason });
    move_to(txn, request, to, Entry { by: Some(by), ..Entry::new(event) }, cause)
}

/// The entry for an approval or a release: what it rests on, and what the rule demanded.
pub(crate) fn authority_entry(
    event: AuditEvent,
    request: &Request,
    authority: Authority,
    tally: &Tally,
) -> Entry {
    Entry {
        authority: Some(authority.label()),
        mode: Some(tally.mode),
        policy_version: Some(request.verdict.version),
        ..Entry::with_quorum(event, &request.verdict.terms, tally.approvers.clone())
    }
}

pub(crate) fn approve(
    txn: &mut Txn<'_>,
    request: &mut Request,
    authority: Authority,
    tally: &Tally,
    cause: Cause,
) -> Result<()> {
    let last = request.votes.iter().rfind(|vote| vote.counts).filter(|_| authority == Authority::Votes);
    let by = last.map_or_else(|| authority.label(), |vote| vote.by.name.to_label());
    request.decided = Some(Decided { by, at: txn.now, reason: last.and_then(|vote| vote.reason.clone()) });
    request.authority = Some(authority);
    request.effective_mode = tally.mode;
    request.expires_at = txn.now.plus(request.verdict.terms.use_within);
    // No consume will count again the votes of a grant that covers a mirror, so it ends with the first.
    if let (Some(_), Authority::Grant(_), Some(lapse)) = (request.origin(), authority, tally.first_lapse) {
        request.expires_at = request.expires_at.min(lapse);
    }
    let entry = authority_entry(AuditEvent::QuorumMet, request, authority, tally);
    move_to(txn, request, Status::Approved, entry, cause)
}

/// Decides a pending request if today's rule and votes do. Says what was remembered.
pub(crate) fn settle(txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<Remember> {
    if request.is_hearsay() {
        return Ok(Remember::Once);
    }
    match authority::standing(txn, request, None)? {
        Standing::Denied { by, reason } => end(txn, request, Status::Denied, by, reason, cause)?,
        Standing::Carried(_, tally) if request.is_proposal() => {
            proposal::carry_out(txn, request, &tally, cause)?
        }
        Standing::Carried(authority, tally) => {
            let by_people = authority == Authority::Votes && request.kind == Kind::Call;
            let remember =
                if by_people { grant::remember_approval(txn, request, &tally)? } else { Remember::Once };
            approve(txn, request, authority, &tally, Cause { remember, ..cause })?;
            return Ok(remember);
        }
        Standing::Short => {}
    }
    Ok(Remember::Once)
}

/// Judges an approved request again. Gives what it still stands on, unless it no longer does.
pub(crate) fn reconsider(txn: &mut Txn<'_>, request: &mut Request) -> Result<Option<(Authority, Tally)>> {
    match authority::standing(txn, request, None)? {
        Standing::Denied { by, reason } => end(txn, request, Status::Denied, by, reason, Cause::OTHER)?,
        Standing::Short => lose_quorum(txn, request)?,
        Standing::Carried(authority, tally) => return Ok(Some((authority, tally))),
    }
    Ok(None)
}

/// Sends an approved request back to the people, under its first deadline.
pub(crate) fn lose_quorum(txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
    (request.authority, request.decided, request.expires_at) = (None, None, request.deadline);
    let entry = Entry::new(AuditEvent::QuorumFailed);
    if txn.now < request.deadline {
        return move_to(txn, request, Status::Pending, entry, Cause::OTHER);
    }
    log(txn, request, entry);
    end(
        txn,
        request,
        Status::Expired,
        SWEEPER,
        Some("its quorum was lost after its deadline".into()),
        Cause::OTHER,
    )
}

/// Marks the votes of an open request that still count. An approval stays as it was given until a
/// consume judges it again, but a mirror is never consumed here.
pub(crate) fn refresh_votes(txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
    let approved_mode = request.effective_mode;
    let met = quorum::recount(txn.view(), request, txn.now)?.met;
    if !met && request.authority == Some(Authority::Votes) && request.origin().is_some() {
        lose_quorum(txn, request)?;
    } else if request.status == Status::Approved {
        request.effective_mode = approved_mode;
    }
    Ok(())
}

/// Records the deadlines that have passed. Every command does this before it looks at a request,
/// so a deadline holds from its instant, whether or not the sweeper has run.
pub(crate) fn catch_up(txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
    if !request.is_overdue(txn.now) {
        return Ok(());
    }
    if request.expires_at <= txn.now {
        let reason = match request.status {
            Status::Pending => "it was not decided before its deadline",
            _ => "it was approved, but not used in time",
        };
        end(txn, request, Status::Expired, SWEEPER, Some(reason.into()), Cause::OTHER)?;
    } else {
        refresh_votes(txn, request)?;
    }
    save(txn, request);
    Ok(())
}

pub(crate) fn save(txn: &mut Txn<'_>, request: &mut Request) {
    let (id, open, was_open) = (request.id, request.status.is_open(), request.due.is_some());
    let lapses = request.votes.iter().filter(|vote| !vote.lapsed).filter_map(|vote| vote.lapses_at);
    let due = open.then(|| lapses.fold(request.expires_at, Ord::min));
    if due != request.due {
        request.due.inspect(|&at| sweep::unschedule(txn, at, Due::Request, id));
        due.inspect(|&at| sweep::schedule(txn, at, Due::Request, id));
        request.due = due;
    }
    if open != was_open {
        let (requester, session) = session_key(request.requester.serial, &request.session);
        if open {
            txn.put(table::SESSIONS, &(requester, session, id), &());
        } else {
            txn.remove(table::SESSIONS, &(requester, session, id));
            txn.remove(table::OPEN, &id);
        }
    }
    if !open && request.is_proposal() {
        txn.remove(table::PROPOSALS, &id);
    }
    txn.put(if open { table::OPEN } else { table::CLOSED }, &id, request);
}
