//! Finding the grant that covers a request.

use crate::commands::quorum::{self, Tally};
use crate::model::{CallKind, Effect, Grant, GrantKey, GrantScope, PinnedValues, Request, RequestKind};
use crate::state::{Txn, View, table};
use crate::{Id, Json, Result, Timestamp};

/// What a decision on `request` holds fixed if it is remembered, apart from its session. `arguments` is
/// the hash of the request's arguments under some shape. `None` if the decision cannot be remembered.
///
/// A denial ignores the context and `remember_by`, so that changing directory does not get around it.
pub(super) fn values_to_pin(
    request: &Request,
    effect: Effect,
    arguments: PinnedValues,
) -> Option<PinnedValues> {
    if effect == Effect::Deny {
        return Some(arguments);
    }
    if request.verdict.terms.remember_by.is_some() {
        return request.verdict.remember_key.map(PinnedValues::of_remember_key);
    }
    Some(arguments.with_context(request.context_hash))
}

/// The shapes of a principal's remembered decisions about one kind of call. This costs one lookup for each
/// shape, however many calls have been remembered.
pub(super) fn shapes_in_use(view: View<'_>, request: &Request) -> Result<Vec<Option<Vec<String>>>> {
    let prefix = (request.requester.serial, CallKind::of(request).hash());
    let mut shapes = Vec::new();
    let mut end_of_last_shape = None;
    loop {
        let of_this_kind = view.rows_with_prefix(table::LIVE_GRANTS, &prefix);
        let Some((first, ())) = of_this_kind.after(end_of_last_shape.as_ref()).first()? else {
            return Ok(shapes);
        };
        end_of_last_shape = Some(GrantKey { values: Id::MAX, grant: Id::MAX, ..first });

        // The key has only a hash of the shape, so take the shape itself from the first grant that has it.
        if let GrantScope::Remembered(sample) = view.require(table::GRANTS, &first.grant)?.scope {
            shapes.push(sample.pinned.shape);
        }
    }
}

/// The live grants with `effect` that were remembered for calls like `request`, and hold `pinned` fixed.
pub(super) fn grants_pinning(
    view: View<'_>,
    request: &Request,
    effect: Effect,
    pinned: &PinnedValues,
) -> Result<Vec<Grant>> {
    let kind = CallKind::of(request);
    let prefix = (request.requester.serial, kind.hash(), pinned.shape_hash(), pinned.values_hash());

    let mut grants = Vec::new();
    for key in view.rows_with_prefix(table::LIVE_GRANTS, &prefix).keys() {
        let grant = view.require(table::GRANTS, &key?.grant)?;
        let applies = grant.remembered_call().is_some_and(|call| {
            call.kind == kind
                && call.pinned == *pinned
                && call.session.as_ref().is_none_or(|session| *session == request.session)
        });
        if applies && grant.effect == effect {
            grants.push(grant);
        }
    }
    Ok(grants)
}

/// The remembered decisions with `effect` that are in force for `request`. `arguments` are read if not given.
pub(super) fn remembered_decisions(
    txn: &Txn<'_>,
    request: &Request,
    effect: Effect,
    arguments: Option<&Json>,
) -> Result<Vec<Grant>> {
    if txn.counters.live_grants == 0 || request.kind != RequestKind::Call {
        return Ok(Vec::new());
    }
    let view = txn.view();
    let shapes = shapes_in_use(view, request)?;
    if shapes.is_empty() {
        return Ok(Vec::new());
    }
    let arguments = match arguments {
        Some(arguments) => arguments.clone(),
        None => view.arguments(request)?,
    };

    let mut candidates = Vec::new();
    for of_arguments in PinnedValues::of_arguments_by_shape(&shapes, &arguments) {
        if let Some(pinned) = values_to_pin(request, effect, of_arguments)
            && !candidates.contains(&pinned)
        {
            candidates.extend([pinned.clone(), pinned.in_session(&request.session)]);
        }
    }

    let mut decisions = Vec::new();
    for pinned in &candidates {
        decisions.extend(grants_pinning(view, request, effect, pinned)?);
    }
    decisions.retain(|grant| grant.is_in_force(txn.now));
    Ok(decisions)
}

/// A remembered denial that applies to `request`. `arguments` are read if not given.
pub(crate) fn find_denial(
    txn: &Txn<'_>,
    request: &Request,
    arguments: Option<&Json>,
) -> Result<Option<Grant>> {
    Ok(remembered_decisions(txn, request, Effect::Deny, arguments)?.into_iter().next())
}

/// Counts one more call that the remembered denial `id` has refused.
pub(crate) fn count_denial(txn: &mut Txn<'_>, id: Id) -> Result<()> {
    if txn.has_v4_rules {
        let mut grant = txn.view().require(table::GRANTS, &id)?;
        grant.used_calls += 1;
        txn.put(table::GRANTS, &id, &grant);
    }
    Ok(())
}

/// The tally of the grant's votes, if the grant covers `request` and those votes would approve it now.
fn tally_if_approves(txn: &Txn<'_>, grant: &Grant, request: &Request) -> Result<Option<Tally>> {
    let verdict = &request.verdict;
    let is_in_scope = match &grant.scope {
        GrantScope::Patterns { action, namespace } => {
            action.matches(&request.action) && namespace.matches(&request.namespace)
        }
        // The rule may have become stricter about remembering since the grant was made.
        GrantScope::Remembered(call) => call.duration() <= verdict.terms.remember,
    };
    let covers = is_in_scope
        && grant.effect == Effect::Allow
        && grant.is_in_force(txn.now)
        && grant.rule == verdict.terms.rule
        && request.mode <= grant.mode
        && grant.max_amount.is_none_or(|cap| verdict.amount.is_some_and(|amount| amount <= cap));
    if !covers || txn.view().why_obsolete(grant, &txn.counters, txn.now)?.is_some() {
        return Ok(None);
    }

    let tally = quorum::count(txn, request, &mut grant.votes.clone())?;
    Ok((tally.met && !tally.needs_escalation && tally.mode >= request.mode).then_some(tally))
}

/// Checks that the grant that approved `request` still does, and returns the tally of its votes if so.
pub(crate) fn recheck(txn: &Txn<'_>, grant: Id, request: &Request) -> Result<Option<Tally>> {
    tally_if_approves(txn, &txn.view().require(table::GRANTS, &grant)?, request)
}

/// Finds a grant that approves `request`, and counts the request against its caps. If several do, the one
/// that expires first is used.
pub(crate) fn charge(txn: &mut Txn<'_>, request: &Request, arguments: &Json) -> Result<Option<(Id, Tally)>> {
    if txn.counters.live_grants == 0 {
        return Ok(None);
    }
    let mut grants = remembered_decisions(txn, request, Effect::Allow, Some(arguments))?;
    let by_patterns = GrantKey::prefix_for_patterns(request.requester.serial);
    for key in txn.view().rows_with_prefix(table::LIVE_GRANTS, &by_patterns).keys() {
        grants.push(txn.view().require(table::GRANTS, &key?.grant)?);
    }
    grants.sort_by_key(|grant| (grant.expires_at.unwrap_or(Timestamp::MAX), grant.id));

    for mut grant in grants {
        let new_total = grant.used_total.checked_add(request.verdict.amount.unwrap_or(0));
        let is_within_caps = grant.max_calls.is_none_or(|cap| grant.used_calls < cap)
            && grant.max_total.is_none_or(|cap| new_total.is_some_and(|total| total <= cap));
        if is_within_caps && let Some(tally) = tally_if_approves(txn, &grant, request)? {
            grant.used_calls += 1;
            grant.used_total = new_total.unwrap_or(u64::MAX);
            txn.put(table::GRANTS, &grant.id, &grant);
            return Ok(Some((grant.id, tally)));
        }
    }
    Ok(None)
}
