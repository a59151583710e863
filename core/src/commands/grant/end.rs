//! The ways in which a grant ends. None of them can be undone.

use super::matching::remembered_decisions;
use crate::commands::audit;
use crate::commands::authorization::Authorization;
use crate::commands::deadlines::{self, Deadline};
use crate::model::{
    AuditEvent, Effect, Entry, Grant, GrantScope, GrantStatus, Request, Status, session_hash,
};
use crate::state::{KeyPart, Txn, table};
use crate::{Id, Label, Result, Serial};

/// How many of a session's grants one command ends.
const SESSION_CHUNK: usize = 256;

fn session_key(grant: &Grant) -> Option<(Serial, Id, Id)> {
    Some((grant.principal.serial, session_hash(grant.session()?), grant.id))
}

pub(super) fn index_session(txn: &mut Txn<'_>, grant: &Grant) {
    if let Some(key) = session_key(grant).filter(|_| !txn.is_migrated) {
        txn.put(table::SESSION_GRANTS, &key, &());
    }
}

fn end(txn: &mut Txn<'_>, mut grant: Grant, status: GrantStatus, entry: Entry) {
    if grant.ended.is_some() {
        return;
    }
    grant.ended = Some(status);
    if txn.has_v4_rules {
        grant.revoked_by = entry.by.clone();
        grant.end_cause = entry.cause.clone();
        // The requests that it has approved need votes again.
        if grant.effect == Effect::Allow && grant.used_calls > 0 && txn.counters.count(Status::Approved) > 0 {
            txn.counters.queue_reevaluation();
        }
    }
    txn.put(table::GRANTS, &grant.id, &grant);
    txn.remove(table::LIVE_GRANTS, &grant.index_key());
    if let Some(key) = session_key(&grant) {
        txn.remove(table::SESSION_GRANTS, &key);
    }
    txn.counters.live_grants -= 1;
    if let Some(expires_at) = grant.expires_at {
        deadlines::unschedule(txn, expires_at, Deadline::Grant(grant.id));
    }
    audit::append(txn, Entry { grant: Some(grant.id), ..entry });
}

fn ended_entry(cause: &'static str) -> Entry {
    Entry { cause: Some(Label::from_static(cause)), ..Entry::new(AuditEvent::GrantEnded) }
}

pub(super) fn end_because(txn: &mut Txn<'_>, grant: Grant, cause: &'static str) {
    end(txn, grant, GrantStatus::Ended, ended_entry(cause));
}

/// Ends the live grants that have `prefix` in the index and that `should_end` selects. This reads all of
/// them at once, so it is only for a restore and for the commands of format 1.
fn end_selected(
    txn: &mut Txn<'_>,
    prefix: &impl KeyPart,
    cause: &'static str,
    should_end: impl Fn(&Grant) -> bool,
) -> Result<()> {
    let keys: Vec<_> =
        txn.view().rows_with_prefix(table::LIVE_GRANTS, prefix).keys().collect::<Result<_>>()?;
    for key in keys {
        let grant = txn.view().require(table::GRANTS, &key.grant)?;
        if should_end(&grant) {
            end_because(txn, grant, cause);
        }
    }
    Ok(())
}

pub(crate) fn revoke(txn: &mut Txn<'_>, id: Id, authorization: &Authorization<'_>) -> Result<()> {
    let grant = txn.view().require(table::GRANTS, &id)?;
    end(txn, grant, GrantStatus::Revoked, authorization.entry(AuditEvent::GrantRevoked));
    Ok(())
}

pub(crate) fn expire(txn: &mut Txn<'_>, id: Id) -> Result<()> {
    let grant = txn.view().require(table::GRANTS, &id)?;
    end(txn, grant, GrantStatus::Expired, ended_entry("expired"));
    Ok(())
}

/// Ends a grant that was remembered from an erased request, and clears what it took from the arguments.
pub(crate) fn erase(txn: &mut Txn<'_>, id: Id) -> Result<()> {
    // The grant is ended first, because the key of its index row is computed from the hash.
    let grant = txn.view().require(table::GRANTS, &id)?;
    end_because(txn, grant, "erased");

    let mut grant = txn.view().require(table::GRANTS, &id)?;
    grant.max_amount = None;
    if let GrantScope::Remembered(call) = &mut grant.scope {
        call.pinned.erase();
    }
    txn.put(table::GRANTS, &id, &grant);
    Ok(())
}

/// Ends the grants of a principal that has been deleted.
pub(crate) fn end_for_principal(txn: &mut Txn<'_>, principal: Serial) -> Result<()> {
    if txn.is_migrated {
        return end_selected(txn, &principal, "principal_deleted", |_| true);
    }
    if txn.view().rows_with_prefix(table::LIVE_GRANTS, &principal).first()?.is_some() {
        txn.counters.start_grant_review();
    }
    Ok(())
}

/// Ends one chunk of a session's grants, and returns whether there may be more.
pub(crate) fn end_for_session(txn: &mut Txn<'_>, principal: Serial, session: &Label) -> Result<bool> {
    if txn.is_migrated {
        end_selected(txn, &principal, "session_ended", |grant| grant.session() == Some(session))?;
        return Ok(false);
    }
    let of_session = txn.view().rows_with_prefix(table::SESSION_GRANTS, &(principal, session_hash(session)));
    let keys = of_session.up_to(SESSION_CHUNK)?;
    for ((_, _, id), ()) in &keys {
        let grant = txn.view().require(table::GRANTS, id)?;
        end_because(txn, grant, "session_ended");
    }
    Ok(keys.len() == SESSION_CHUNK || txn.counters.has_indexed_sessions.is_none())
}

/// Ends the grant that was remembered from the approval of `vetoed`, which has now been denied. Otherwise
/// the agent could get around the veto by submitting the same call again.
pub(crate) fn end_vetoed(txn: &mut Txn<'_>, vetoed: &Request) -> Result<()> {
    for grant in remembered_decisions(txn, vetoed, Effect::Allow, None)? {
        if grant.remembered_call().is_some_and(|call| call.request == vetoed.id) {
            end_because(txn, grant, "vetoed");
        }
    }
    Ok(())
}

pub(crate) fn end_for_changed_rules(txn: &mut Txn<'_>, has_changed: impl Fn(&Label) -> bool) -> Result<()> {
    end_selected(txn, &(), "rule_changed", |grant| grant.effect == Effect::Allow && has_changed(&grant.rule))
}

/// Ends every allow grant, because a backup cannot say how far each was used afterwards.
pub(crate) fn end_after_restore(txn: &mut Txn<'_>) -> Result<()> {
    end_selected(txn, &(), "restored", |grant| grant.effect == Effect::Allow)
}
