//! Finding the grant that covers a request.

use super::{Grant, Reach};
use crate::approval::quorum::{self, Tally};
use crate::approval::{Kind, Request};
use crate::policy::Effect;
use crate::policy::pin::{Pin, Scope};
use crate::state::{Txn, table};
use crate::{Id, Json, Result, Timestamp};

/// The remembered decisions in force about calls like `request`.
///
/// The index is ordered by shape and then by pinned values, so this costs one look-up for each
/// shape in use, however many calls have been remembered.
pub(super) fn remembered(txn: &Txn<'_>, request: &Request, arguments: Option<&Json>) -> Result<Vec<Grant>> {
    if txn.ledger.standing_grants == 0 || request.kind != Kind::Call {
        return Ok(Vec::new());
    }
    let (view, scope, mut arguments) = (txn.view(), Scope::of(request), arguments.cloned());
    let under = (request.requester.serial, scope.key());
    let (mut found, mut past) = (Vec::new(), None);
    while let Some(((_, _, shape, _, id), ())) =
        view.rows_under(table::STANDING, &under).after(past.as_ref()).first()?
    {
        past = Some((under.0, under.1, shape, Id([0xff; 16]), Id([0xff; 16])));
        let Reach::Like { pin: sample, .. } = view.expect(table::GRANTS, &id)?.reach else { continue };
        let arguments = match &arguments {
            Some(arguments) => arguments,
            None => arguments.insert(request.arguments(view)?),
        };
        let wanted = Pin::new(sample.shape.as_ref(), arguments);
        for row in view.rows_under(table::STANDING, &(under.0, under.1, shape, wanted.key().1)) {
            let grant = view.expect(table::GRANTS, &row?.0.4)?;
            if let Reach::Like { scope: its_scope, pin, session, .. } = &grant.reach
                && (its_scope, pin) == (&scope, &wanted)
                && session.as_ref().is_none_or(|session| *session == request.session)
                && grant.is_in_force(txn.now)
            {
                found.push(grant);
            }
        }
    }
    Ok(found)
}

pub(crate) fn denial_of(txn: &Txn<'_>, request: &Request, arguments: Option<&Json>) -> Result<Option<Grant>> {
    Ok(remembered(txn, request, arguments)?.into_iter().find(|grant| grant.effect == Effect::Deny))
}

/// What the grant's votes add up to, if they would carry `request` today.
fn carries(txn: &Txn<'_>, grant: &Grant, request: &Request) -> Result<Option<Tally>> {
    let amount = request.verdict.amount;
    let applies = grant.effect == Effect::Allow
        && grant.is_in_force(txn.now)
        && grant.rule == request.verdict.terms.rule
        && request.mode <= grant.mode
        && grant.max_amount.is_none_or(|cap| amount.is_some_and(|amount| amount <= cap))
        && match &grant.reach {
            Reach::Patterns { action, namespace } => {
                action.matches(&request.action) && namespace.matches(&request.namespace)
            }
            // A rule that has since grown stricter about remembering governs.
            Reach::Like { .. } => grant.info(txn.now).remember <= Some(request.verdict.terms.remember),
        };
    if !applies {
        return Ok(None);
    }
    let tally = quorum::count(txn.view(), request, &mut grant.votes.clone(), txn.now)?;
    Ok(Some(tally).filter(|tally| tally.met && tally.mode >= request.mode))
}

/// Checks again, at consume, the grant that approved a request.
pub(crate) fn still_carries(txn: &Txn<'_>, id: Id, request: &Request) -> Result<Option<Tally>> {
    carries(txn, &txn.view().expect(table::GRANTS, &id)?, request)
}

/// Counts `request` against the grant that covers it and expires first, if any does.
pub(crate) fn charge(txn: &mut Txn<'_>, request: &Request, arguments: &Json) -> Result<Option<(Id, Tally)>> {
    if txn.ledger.standing_grants == 0 {
        return Ok(None);
    }
    let mut grants = remembered(txn, request, Some(arguments))?;
    for row in txn.view().rows_under(table::STANDING, &(request.requester.serial, Id::default())) {
        grants.push(txn.view().expect(table::GRANTS, &row?.0.4)?);
    }
    grants.sort_by_key(|grant| (grant.expires_at.unwrap_or(Timestamp::MAX), grant.id));
    for mut grant in grants {
        let total = grant.used_total.checked_add(request.verdict.amount.unwrap_or(0));
        let fits = grant.max_calls.is_none_or(|cap| grant.used_calls < cap)
            && grant.max_total.is_none_or(|cap| total.is_some_and(|total| total <= cap));
        if fits && let Some(tally) = carries(txn, &grant, request)? {
            (grant.used_calls, grant.used_total) = (grant.used_calls + 1, total.unwrap_or(u64::MAX));
            txn.put(table::GRANTS, &grant.id, &grant);
            return Ok(Some((grant.id, tally)));
        }
    }
    Ok(None)
}
