//! Counting votes. Votes are always counted under the request's current rule, and with the voters and
//! their credentials as they are now.

use crate::model::{Mode, Remember, Request, Vote};
use crate::state::Txn;
use crate::{Label, Result, Timestamp};

/// The approvals that are valid now.
#[derive(Debug)]
pub(crate) struct Tally {
    /// Whether they are enough.
    pub met: bool,
    pub approvers: Vec<Label>,
    /// The weakest mode that the requester or any approver chose.
    pub mode: Mode,
    /// The most cautious choice of the rule and the approvers.
    pub remember: Remember,
    /// When the first of the approvals lapses.
    pub first_lapse: Option<Timestamp>,
    /// Whether any of the approvers counts only because the request was escalated.
    pub needs_escalation: bool,
}

/// Counts `votes` as if they had been cast on `request`, and marks whether each one counts.
pub(crate) fn count(txn: &Txn<'_>, request: &Request, votes: &mut [Vote]) -> Result<Tally> {
    let view = txn.view();
    let terms = &request.verdict.terms;
    let mut tally = Tally {
        met: false,
        approvers: Vec::new(),
        mode: request.mode,
        remember: terms.remember,
        first_lapse: None,
        needs_escalation: false,
    };

    let mut approvers = Vec::new();
    for vote in votes {
        vote.lapsed = vote.has_lapsed(txn.now);
        let voter = view.find_voter(vote, txn.now)?.filter(|voter| request.is_eligible(voter));
        vote.counts = voter.is_some();
        if let Some(voter) = voter.filter(|_| vote.is_counted_approval()) {
            tally.approvers.push(vote.by.name.to_label());
            tally.mode = tally.mode.min(vote.mode);
            tally.remember = tally.remember.min(vote.remember).min(request.remember_limit_for(&voter));
            tally.first_lapse = Timestamp::earliest(tally.first_lapse, vote.lapses_at);
            tally.needs_escalation |= request.needs_escalation_for(&voter);
            approvers.push(voter);
        }
    }

    tally.met = terms.is_met_by(&approvers.iter().collect::<Vec<_>>());
    Ok(tally)
}

/// Counts a request's own votes, and updates its effective mode.
pub(crate) fn recount(txn: &Txn<'_>, request: &mut Request) -> Result<Tally> {
    let mut votes = std::mem::take(&mut request.votes);
    let tally = count(txn, request, &mut votes)?;
    request.votes = votes;
    request.effective_mode = tally.mode;
    Ok(tally)
}
