//! Creating a grant, either from a signed API call or from a vote that asks to be remembered.

use super::end::{end_because, index_session};
use super::matching::{grants_pinning, shapes_in_use, values_to_pin};
use crate::base::time::HOUR;
use crate::commands::audit;
use crate::commands::authorization::Authorization;
use crate::commands::deadlines::{self, Deadline};
use crate::commands::quorum::Tally;
use crate::model::{
    AuditEvent, CallKind, Effect, Entry, Grant, GrantKey, GrantScope, Mode, NewGrant, PinnedValues, Remember,
    RememberedCall, Request, RequestKind, Vote,
};
use crate::state::{Txn, table};
use crate::{Error, Json, Pattern, Result, Timestamp};

/// The most live grants in a tenant.
const MAX_LIVE_GRANTS: u64 = 10_000;
/// The most live grants by patterns that one principal may have. Each of its submits reads them all.
const MAX_PATTERN_GRANTS: usize = 200;

/// The most remembered approvals, or denials, of the same call. A further one replaces the oldest.
const MAX_EQUAL_GRANTS: usize = 16;
/// The most shapes among the remembered decisions about one kind of call. A submit hashes its call for each.
const MAX_SHAPES: usize = 16;

/// For how many seconds a decision is remembered for a session that is never ended.
const SESSION_GRANT_LIFETIME: u64 = 12 * HOUR;

/// Creates a grant by patterns. It is no stronger, and lasts no longer, than the weakest of its votes.
pub(crate) fn create(txn: &mut Txn<'_>, new: &NewGrant, authorization: &Authorization<'_>) -> Result<Grant> {
    let terms = new.terms.clone();
    if terms.expires_at <= txn.now.max(terms.not_before.unwrap_or_default()) {
        return Err(Error::invalid(format!(
            "expires_at: use a time after both now ({}) and not_before",
            txn.now
        )));
    }
    let principal = txn.view().principal(&terms.principal)?.reference();
    let held =
        txn.view().rows_with_prefix(table::LIVE_GRANTS, &GrantKey::prefix_for_patterns(principal.serial));
    if held.up_to(MAX_PATTERN_GRANTS)?.len() == MAX_PATTERN_GRANTS
        || txn.counters.live_grants >= MAX_LIVE_GRANTS
    {
        return Err(Error::conflict(format!(
            "a principal may hold {MAX_PATTERN_GRANTS} grants and a tenant {MAX_LIVE_GRANTS}: revoke one first"
        )));
    }

    let votes = authorization.votes;
    let first_lapse = votes.iter().filter_map(|vote| vote.lapses_at).min();
    let grant = Grant {
        id: new.id,
        effect: Effect::Allow,
        rule: terms.rule,
        principal,
        scope: GrantScope::Patterns {
            action: terms.action.unwrap_or(Pattern::ANY),
            namespace: terms.namespace.unwrap_or(Pattern::ANY),
        },
        mode: votes.iter().map(|vote| vote.mode).min().unwrap_or(Mode::Simulate),
        max_amount: terms.max_amount,
        max_total: terms.max_total,
        max_calls: terms.max_calls,
        not_before: terms.not_before,
        expires_at: Timestamp::earliest(Some(terms.expires_at), first_lapse),
        used_calls: 0,
        used_total: 0,
        votes: votes.to_vec(),
        created_at: txn.now,
        ended: None,
        policy_version: (!txn.is_migrated).then_some(txn.tenant().policy_version),
        revoked_by: None,
        end_cause: None,
    };
    insert(txn, &grant, authorization.entry(AuditEvent::GrantCreated))?;
    Ok(grant)
}

fn insert(txn: &mut Txn<'_>, grant: &Grant, entry: Entry) -> Result<()> {
    txn.put(table::GRANTS, &grant.id, grant);
    txn.put(table::LIVE_GRANTS, &grant.index_key(), &());
    index_session(txn, grant);
    txn.counters.live_grants += 1;
    if let Some(expires_at) = grant.expires_at {
        deadlines::schedule(txn, expires_at, Deadline::Grant(grant.id));
    }
    let snapshot = Json::of(&grant.snapshot(txn.now))?;
    audit::append(txn, Entry { grant: Some(grant.id), change: Some(snapshot), ..entry });
    Ok(())
}

/// Remembers an approval as far as its most cautious voter chose. Returns how far it was remembered.
pub(crate) fn remember_approval(txn: &mut Txn<'_>, request: &Request, tally: &Tally) -> Result<Remember> {
    let Some(mut grant) = new_remembered_grant(txn, request, Effect::Allow, tally.remember)? else {
        return Ok(Remember::Once);
    };
    grant.votes = request.votes.iter().filter(|vote| vote.is_counted_approval()).cloned().collect();
    grant.mode = tally.mode;
    grant.max_amount = request.verdict.amount;
    grant.expires_at = Timestamp::earliest(grant.expires_at, tally.first_lapse);
    insert(txn, &grant, Entry::new(AuditEvent::GrantCreated))?;
    Ok(tally.remember)
}

/// Remembers a denial, which takes only one vote. Returns how far it was remembered.
pub(crate) fn remember_denial(txn: &mut Txn<'_>, request: &Request, vote: &Vote) -> Result<Remember> {
    let duration = vote.remember.min(request.verdict.terms.remember);
    let Some(mut grant) = new_remembered_grant(txn, request, Effect::Deny, duration)? else {
        return Ok(Remember::Once);
    };
    grant.votes = vec![vote.clone()];
    insert(txn, &grant, Entry::new(AuditEvent::GrantCreated))?;

    // The denial also applies to other requests for the same call that are already pending.
    txn.counters.start_reevaluation();
    Ok(duration)
}

/// A grant without votes for calls like `request`, or `None` if nothing is to be remembered.
fn new_remembered_grant(
    txn: &mut Txn<'_>,
    request: &Request,
    effect: Effect,
    duration: Remember,
) -> Result<Option<Grant>> {
    let has_room = txn.counters.live_grants < MAX_LIVE_GRANTS;
    if duration == Remember::Once || request.kind != RequestKind::Call || !has_room {
        return Ok(None);
    }

    let terms = &request.verdict.terms;
    let shapes = std::slice::from_ref(&terms.shape);
    let of_arguments = PinnedValues::of_arguments_by_shape(shapes, &txn.view().arguments(request)?).remove(0);
    let Some(mut pinned) = values_to_pin(request, effect, of_arguments) else { return Ok(None) };

    // With its session in the index, a call that many sessions have remembered costs each of them nothing.
    let for_session = duration == Remember::Session;
    if for_session && !txn.is_migrated {
        pinned = pinned.in_session(&request.session);
    }
    if !txn.is_migrated && !make_room(txn, request, effect, &pinned)? {
        return Ok(None);
    }
    let call = RememberedCall {
        request: request.id,
        kind: CallKind::of(request),
        pinned,
        session: for_session.then(|| request.session.clone()),
        remember_by: terms.remember_by.clone().filter(|_| effect == Effect::Allow),
    };
    Ok(Some(Grant {
        id: txn.next_id(),
        effect,
        rule: request.verdict.terms.rule.clone(),
        principal: request.requester.clone(),
        scope: GrantScope::Remembered(call),
        mode: Mode::Execute,
        max_amount: None,
        max_total: None,
        max_calls: None,
        not_before: None,
        expires_at: for_session.then(|| txn.now.plus_seconds(SESSION_GRANT_LIFETIME)),
        used_calls: 0,
        used_total: 0,
        votes: Vec::new(),
        created_at: txn.now,
        ended: None,
        policy_version: (!txn.is_migrated).then_some(txn.tenant().policy_version),
        revoked_by: None,
        end_cause: None,
    }))
}

/// Keeps the grants that one submit has to read few. Returns whether a grant for `pinned` may be added.
fn make_room(txn: &mut Txn<'_>, request: &Request, effect: Effect, pinned: &PinnedValues) -> Result<bool> {
    let shapes = shapes_in_use(txn.view(), request)?;
    if shapes.len() >= MAX_SHAPES && !shapes.contains(&pinned.shape) {
        return Ok(false);
    }
    let mut equal_grants = grants_pinning(txn.view(), request, effect, pinned)?;
    if equal_grants.len() >= MAX_EQUAL_GRANTS {
        end_because(txn, equal_grants.remove(0), "superseded");
    }
    Ok(true)
}
