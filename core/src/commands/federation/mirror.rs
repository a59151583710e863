//! Creating the mirror of a peer's request, and keeping it in step with that request.

use crate::base::time::{HOUR, MINUTE};
use crate::commands::approval::transitions::{self, Cause};
use crate::commands::approval::{Submit, evaluation, quotas, record};
use crate::commands::outbox::peers;
use crate::model::{
    AuditEvent, Authority, Entry, Mirror, Origin, Principal, Request, RequestKind, Resolution, Status,
};
use crate::state::{Txn, table};
use crate::{Id, Result};

/// By how many seconds a mirror outlasts its request, so that the home's message normally closes it.
pub(crate) const GRACE_PERIOD: u64 = MINUTE;

fn find_mirror(txn: &Txn<'_>, home: &Principal, id_at_home: Id) -> Result<Option<Request>> {
    match txn.view().get(table::MIRRORS, &(home.serial, id_at_home))? {
        Some(id) => txn.view().find_request(id),
        None => Ok(None),
    }
}

/// Handles the home's message that its request is pending.
pub(crate) fn on_pending(
    txn: &mut Txn<'_>,
    home: &Principal,
    submit: &Submit,
    origin: &Origin,
) -> Result<()> {
    let existing = find_mirror(txn, home, origin.id)?;
    if let Some(existing) = &existing {
        let now_asks_for_our_vote = existing.is_notify_only() && origin.answerable;
        if !now_asks_for_our_vote {
            return on_status(txn, home, origin.id, Status::Pending);
        }
    }
    submit.check_acceptable(txn)?;
    quotas::check_pending(txn, home.serial, &submit.call.agent_id)?;

    // A notify-only mirror has no arguments. A request's digest never changes, so it is replaced.
    if let Some(mut notify_only) = existing.filter(|existing| existing.status.is_open()) {
        let reason = "its home now asks for our vote, which a new request stands for";
        transitions::cancel(txn, &mut notify_only, home.name.to_label(), Some(reason))?;
    }

    let kind = RequestKind::Mirror(Box::new(Mirror { origin: origin.clone(), approval_sent: false }));
    let mut request = submit.to_request(txn, home.reference(), kind);
    txn.put(table::MIRRORS, &(home.serial, origin.id), &request.id);
    txn.counters.count_submit(txn.now);
    record::create(txn, &mut request, &submit.call);
    transitions::announce(txn, &mut request, Cause::OTHER)?;
    // A mirror is never a proposal, so settling it leaves nothing to do.
    let _ = evaluation::settle(txn, &mut request, Cause::OTHER)?;
    record::save(txn, &mut request);
    Ok(())
}

/// Handles the home's message that its request has `home_status`. A mirror that is still open follows it.
pub(crate) fn on_status(
    txn: &mut Txn<'_>,
    home: &Principal,
    id_at_home: Id,
    home_status: Status,
) -> Result<()> {
    let Some(mut request) = find_mirror(txn, home, id_at_home)? else { return Ok(()) };
    transitions::apply_deadlines(txn, &mut request)?;
    let RequestKind::Mirror(mirror) = &mut request.kind else { return Ok(()) };
    if !mirror.origin.status.is_open() {
        return Ok(());
    }
    mirror.origin.status = home_status;

    let by = home.name.to_label();
    let entry_for =
        |event| Entry { by: Some(by.clone()), authority: Some(Authority::Home.label()), ..Entry::new(event) };
    match (request.status, home_status) {
        // It was approved here only because the home had approved it.
        (Status::Approved, Status::Pending) if !mirror.approval_sent => {
            transitions::lose_quorum(txn, &mut request)?
        }
        // Our vote may have reached the home at a time when the home could not accept it, so repeat it.
        (Status::Approved | Status::Denied, Status::Pending) => peers::send_vote(txn, &mut request, false)?,
        (Status::Pending, Status::Approved) => {
            request.resolution = Some(Resolution { by: by.clone(), at: txn.now, reason: None });
            request.authority = Some(Authority::Home);
            // No rule at the home can keep an approval usable for more than an hour.
            request.expires_at = txn.now.plus_seconds(HOUR + GRACE_PERIOD);
            let entry = entry_for(AuditEvent::QuorumMet);
            transitions::change_status(txn, &mut request, Status::Approved, entry, Cause::OTHER)?;
        }
        (Status::Pending | Status::Approved, Status::Consumed) => {
            let entry = entry_for(AuditEvent::Consumed);
            transitions::change_status(txn, &mut request, Status::Consumed, entry, Cause::OTHER)?;
        }
        (Status::Pending | Status::Approved, Status::Denied | Status::Expired | Status::Cancelled) => {
            let reason = Some(format!("it was {home_status} at its home"));
            transitions::close(txn, &mut request, home_status, by, reason, Cause::OTHER)?;
        }
        _ => {}
    }
    record::save(txn, &mut request);
    Ok(())
}
