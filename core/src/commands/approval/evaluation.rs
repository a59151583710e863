//! Decides what authorizes a request at this moment. Submit, vote, consume and re-evaluation all ask here.
//!
//! In order of precedence, the answer comes from a deny rule, a remembered denial, a rule that failed, an
//! allow rule, an allow grant, and the request's own votes.

use super::transitions::{self, Cause};
use crate::commands::grant;
use crate::commands::quorum::{self, Tally};
use crate::model::{
    Authority, DECIDED_BY_POLICY, Effect, Grant, Remember, Request, RequestKind, Status, Verdict,
};
use crate::state::Txn;
use crate::{Error, Id, Json, Result};

pub(crate) enum Evaluation {
    Denied(Denial),
    Approved(Authority, Tally),
    NeedsVotes,
}

pub(crate) struct Denial {
    /// The remembered denial that applies. Without one, it is the policy that denies.
    pub grant: Option<Id>,
    reason: Option<String>,
}

impl Denial {
    pub fn close(self, txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<()> {
        let mut by = DECIDED_BY_POLICY;
        if let Some(id) = self.grant {
            grant::count_denial(txn, id)?;
            by = Authority::Grant(id).label();
        }
        transitions::close(txn, request, Status::Denied, by, self.reason, cause)
    }
}

/// The signal that a command was prepared under a policy that has since been replaced.
pub(crate) fn policy_changed() -> Error {
    Error::outdated("the policy keeps changing: try again")
}

/// Makes sure that an open request has the verdict of the policy in force, taking it from the command.
///
/// If that policy fails on the call, the request is held and not denied, so that a typo can be undone.
pub(crate) fn update_verdict(
    txn: &Txn<'_>,
    request: &mut Request,
    from_command: Option<&Verdict>,
) -> Result<()> {
    let current_version = txn.tenant().policy_version;
    if request.status.is_open() && request.verdict.version != current_version {
        let verdict = from_command.filter(|verdict| verdict.version == current_version);
        let verdict = verdict.ok_or_else(policy_changed)?;
        if verdict.failure.is_some() && !request.is_proposal() && !txn.is_migrated {
            request.verdict = request.verdict.held_by(verdict);
            // An approved request becomes pending, which must not expire it.
            request.pending_deadline = request.pending_deadline.max(request.expires_at);
        } else {
            request.verdict = verdict.clone();
        }
    }
    Ok(())
}

/// Evaluates a request whose verdict is current. `arguments` are read from the store if not given.
///
/// The only allow grant that is considered is the one that approved the request, because grants are
/// matched and charged at submit.
pub(crate) fn evaluate(txn: &Txn<'_>, request: &mut Request, arguments: Option<&Json>) -> Result<Evaluation> {
    let own_votes = quorum::recount(txn, request)?;

    if request.verdict.effect == Effect::Deny {
        let reason = Some(reason_of_deny_rule(&request.verdict));
        return Ok(Evaluation::Denied(Denial { grant: None, reason }));
    }
    if let Some(denial) = grant::find_denial(txn, request, arguments)? {
        let reason = reason_of_remembered_denial(&denial);
        return Ok(Evaluation::Denied(Denial { grant: Some(denial.id), reason }));
    }
    if request.verdict.is_held() {
        return Ok(Evaluation::NeedsVotes);
    }
    if request.verdict.effect == Effect::Allow {
        return Ok(Evaluation::Approved(Authority::Policy, own_votes));
    }
    if let Some(Authority::Grant(id)) = request.authority
        && let Some(grant_votes) = grant::recheck(txn, id, request)?
    {
        return Ok(Evaluation::Approved(Authority::Grant(id), grant_votes));
    }
    if own_votes.met {
        return Ok(Evaluation::Approved(Authority::Votes, own_votes));
    }
    Ok(Evaluation::NeedsVotes)
}

fn reason_of_deny_rule(verdict: &Verdict) -> String {
    let given = verdict.failure.as_ref().or(verdict.terms.reason.as_ref());
    given.cloned().unwrap_or_else(|| format!("the rule {} denies this call", verdict.terms.rule))
}

fn reason_of_remembered_denial(denial: &Grant) -> Option<String> {
    let vote = denial.votes.first()?;
    let default = || format!("{} denied this call before, and asked to remember it", vote.by.name);
    Some(vote.reason.clone().unwrap_or_else(default))
}

/// What is left for the caller of [`settle`] to do.
#[must_use]
pub(crate) enum Settlement {
    /// Nothing is left. If the request was approved, this says how far that was remembered.
    Done(Remember),
    /// The request is a proposal that has its quorum. It is still pending until its change is made.
    ProposalPassed(Tally),
}

/// Approves or denies a pending request, if its current verdict and votes decide it.
pub(crate) fn settle(txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<Settlement> {
    let mut remember = Remember::Once;
    if request.is_notify_only() {
        return Ok(Settlement::Done(remember));
    }
    match evaluate(txn, request, None)? {
        Evaluation::NeedsVotes => {}
        Evaluation::Denied(denial) => denial.close(txn, request, cause)?,
        Evaluation::Approved(_, tally) if request.is_proposal() => {
            return Ok(Settlement::ProposalPassed(tally));
        }
        Evaluation::Approved(authority, tally) => {
            if authority == Authority::Votes && request.kind == RequestKind::Call {
                remember = grant::remember_approval(txn, request, &tally)?;
            }
            transitions::approve(txn, request, authority, &tally, Cause { remember, ..cause })?;
        }
    }
    Ok(Settlement::Done(remember))
}

/// Evaluates an approved request again. Returns what authorizes it, or else denies it or returns it to
/// pending.
pub(crate) fn confirm_approval(
    txn: &mut Txn<'_>,
    request: &mut Request,
) -> Result<Option<(Authority, Tally)>> {
    match evaluate(txn, request, None)? {
        Evaluation::Approved(authority, tally) => return Ok(Some((authority, tally))),
        Evaluation::NeedsVotes => transitions::lose_quorum(txn, request)?,
        Evaluation::Denied(denial) => denial.close(txn, request, Cause::OTHER)?,
    }
    Ok(None)
}
