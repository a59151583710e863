//! Who may vote on a request, and what a set of votes adds up to.

use serde::{Deserialize, Serialize};

use super::{Decision, Kind, Mode, Request};
use crate::identity::{CredentialRef, Evidence, Principal, Role, Who};
use crate::policy::{Remember, Terms};
use crate::state::View;
use crate::{Code, Label, Result, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub by: Who,
    pub credential: CredentialRef,
    pub decision: Decision,
    pub mode: Mode,
    pub remember: Remember,
    pub reason: Option<String>,
    pub at: Timestamp,
    pub lapses_at: Option<Timestamp>,
    /// Once set it stays, so that a clock that steps back does not revive the vote.
    pub lapsed: bool,
    /// As of the last count.
    pub counts: bool,
    pub evidence: Evidence,
}

/// Whether `terms` admit `voter`, whatever the request.
pub(crate) fn is_admitted(terms: &Terms, voter: &Principal) -> bool {
    let named = terms.voters.contains(&voter.name) || terms.including.contains(&voter.name);
    if voter.name.is_peer() {
        return named && voter.has(Role::Approver);
    }
    voter.has(Role::Viewer) && (named || voter.roles.iter().any(|role| terms.roles.contains(role)))
}

impl Request {
    /// Why `voter` cannot vote on this request, if it cannot.
    pub(crate) fn bar(&self, voter: &Principal) -> Option<Code> {
        let own = match self.kind {
            Kind::Call | Kind::Mirror(_) => voter.serial == self.requester.serial,
            Kind::Admin => false,
            Kind::Grant { beneficiary } => voter.serial == beneficiary,
        };
        let eligible = is_admitted(&self.verdict.terms, voter)
            && voter.covers(&self.namespace)
            && !self.is_hearsay()
            && (self.kind == Kind::Call || !voter.name.is_peer());
        if own { Some(Code::SelfApproval) } else { (!eligible).then_some(Code::NotEligible) }
    }

    /// How many of its own votes counted when they were last counted.
    pub fn received(&self) -> u32 {
        self.votes.iter().filter(|vote| vote.counts && vote.decision == Decision::Approve).count() as u32
    }
}

/// The approvals that count.
#[derive(Debug)]
pub(crate) struct Tally {
    pub met: bool,
    pub approvers: Vec<Label>,
    /// The weakest mode that any of them, or the request, chose.
    pub mode: Mode,
    pub remember: Remember,
    pub first_lapse: Option<Timestamp>,
}

/// Counts `votes` as if they had been cast on `request`: under its rule, and by the voters as they
/// stand now. Marks each vote with the result.
pub(crate) fn count(view: View<'_>, request: &Request, votes: &mut [Vote], now: Timestamp) -> Result<Tally> {
    let terms = &request.verdict.terms;
    let mut tally = Tally {
        met: false,
        approvers: Vec::new(),
        mode: request.mode,
        remember: terms.remember,
        first_lapse: None,
    };
    for vote in votes {
        vote.lapsed |= vote.lapses_at.is_some_and(|end| end <= now);
        vote.counts = !vote.lapsed
            && vote.credential.find(view)?.is_some()
            && vote.by.find(view)?.is_some_and(|voter| request.bar(&voter).is_none());
        if vote.counts && vote.decision == Decision::Approve {
            tally.approvers.push(vote.by.name.to_label());
            tally.mode = tally.mode.min(vote.mode);
            tally.remember = tally.remember.min(vote.remember);
            tally.first_lapse = tally.first_lapse.into_iter().chain(vote.lapses_at).min();
        }
    }
    tally.met = tally.approvers.len() >= terms.approvals as usize
        && terms.including.iter().all(|name| tally.approvers.contains(&name.to_label()));
    Ok(tally)
}

/// Counts a request's own votes.
pub(crate) fn recount(view: View<'_>, request: &mut Request, now: Timestamp) -> Result<Tally> {
    let mut votes = std::mem::take(&mut request.votes);
    let tally = count(view, request, &mut votes, now)?;
    request.votes = votes;
    request.effective_mode = tally.mode;
    Ok(tally)
}
