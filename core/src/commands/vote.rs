//! A person or a peer votes on a request.

use minicbor::{Decode, Encode};

use super::approval::transitions::{self, Cause};
use super::approval::{evaluation, record};
use super::{admin, grant, quorum};
use crate::model::{
    AuditEvent, Authority, Ballot, Caller, Decision, Entry, EventKind, Principal, Remember, Request,
    SignatureEvidence, Status, Verdict, Vote, VoteOutput,
};
use crate::state::Txn;
use crate::{Error, Id, RefusalCode, Result};

#[derive(Clone, Debug, Encode, Decode)]
pub struct CastVote {
    /// The request's id.
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub ballot: Ballot,
    /// The verdict of the policy in force, if the request's own verdict is older.
    #[n(2)]
    pub verdict: Option<Verdict>,
}

impl CastVote {
    pub(crate) fn apply(
        &self,
        txn: &mut Txn<'_>,
        voter: &Caller,
        evidence: &SignatureEvidence,
    ) -> Result<VoteOutput> {
        let mut request = txn.view().visible_request(&voter.principal, self.id)?;
        transitions::apply_deadlines(txn, &mut request)?;
        evaluation::update_verdict(txn, &mut request, self.verdict.as_ref())?;
        self.check(txn, &mut request, &voter.principal)?;

        let mut vote = self.ballot.to_vote(voter, evidence, txn.now);
        if request.needs_escalation_for(&voter.principal) {
            vote.remember = Remember::Once;
        }
        record::add_vote(txn, &mut request, vote.clone());
        let remember = match vote.decision {
            Decision::Approve => admin::settle(txn, &mut request, Cause::VOTE)?,
            Decision::Deny => deny(txn, &mut request, vote)?,
        };
        if request.status == Status::Pending {
            transitions::publish(txn, &mut request, EventKind::Voted, Cause::VOTE);
        }
        record::save(txn, &mut request);

        Ok(VoteOutput {
            id: request.id,
            status: request.status,
            approved: matches!(request.status, Status::Approved | Status::Consumed),
            denied: request.status == Status::Denied,
            received: request.approvals_received(),
            required: request.verdict.terms.approvals,
            decided_by: request.resolution.map(|resolution| resolution.by),
            remember,
        })
    }

    fn check(&self, txn: &Txn<'_>, request: &mut Request, voter: &Principal) -> Result<()> {
        let name = &voter.name;
        if request.benefits(voter) {
            let message = "no one votes on their own request or grant: ask someone else";
            return Err(Error::refused(RefusalCode::SelfApproval, message));
        }
        if !request.is_eligible(voter) {
            let rule = &request.verdict.terms.rule;
            let message =
                format!("{name} may not vote under the rule {rule}: see the request's quorum for who may");
            return Err(Error::refused(RefusalCode::NotEligible, message));
        }
        if self.ballot.digest.is_some_and(|digest| digest != request.digest) {
            let message = "the digest is not this request's: fetch it again, and check what it shows";
            return Err(request.conflict(RefusalCode::DigestMismatch, message));
        }
        if !request.accepts(self.ballot.decision) {
            let message = format!("the request is already {}", request.status);
            return Err(request.conflict(RefusalCode::NotPending, message));
        }
        if self.ballot.decision == Decision::Approve {
            // Someone whose earlier vote has lapsed or lost its credential may vote again.
            quorum::recount(txn, request)?;
            if request.has_counted_vote_by(voter) {
                let message = format!("{name} has already voted: it needs someone else");
                return Err(request.conflict(RefusalCode::AlreadyVoted, message));
            }
        }
        Ok(())
    }

    /// Logs that this vote was sent with a signature that had already been spent.
    pub(crate) fn log_replay(&self, txn: &mut Txn<'_>, voter: &Caller) -> Result<()> {
        if let Some(mut request) = txn.view().find_request(self.id)?
            && request.is_visible_to(&voter.principal)
        {
            record::log_replay(txn, &mut request, voter.principal.name.to_label(), "reused_signature", None);
        }
        Ok(())
    }
}

/// One denial is final, even for a request that is already approved. Returns how far it was remembered.
fn deny(txn: &mut Txn<'_>, request: &mut Request, vote: Vote) -> Result<Remember> {
    grant::end_vetoed(txn, request)?;
    let remember = grant::remember_denial(txn, request, &vote)?;
    let cause = Cause { remember, ..Cause::VOTE };
    transitions::close(txn, request, Status::Denied, vote.by.name.to_label(), vote.reason, cause)?;
    Ok(remember)
}

/// Withdraws a peer's approval of an open request.
///
/// This requires no role. Otherwise a peer that lost its role and later regained it would find that an
/// approval it had withdrawn counts again.
pub(crate) fn withdraw_vote(
    txn: &mut Txn<'_>,
    voter: &Caller,
    id: Id,
    evidence: &SignatureEvidence,
) -> Result<()> {
    let mut request = txn.view().find_request(id)?.ok_or_else(Request::not_found)?;
    transitions::apply_deadlines(txn, &mut request)?;
    if !request.status.is_open() {
        return Ok(());
    }
    let is_own_live_vote = |vote: &&mut Vote| vote.by.serial == voter.principal.serial && !vote.lapsed;
    let Some(vote) = request.votes.iter_mut().find(is_own_live_vote) else { return Ok(()) };
    vote.lapsed = true;
    vote.lapses_at = Some(txn.now);

    let entry = Entry {
        by: Some(vote.by.name.to_label()),
        credential: Some(voter.credential.id),
        evidence: Some(evidence.clone()),
        ..Entry::new(AuditEvent::DecisionWithdrawn)
    };
    record::log(txn, &mut request, entry);

    let tally = quorum::recount(txn, &mut request)?;
    if request.status == Status::Approved && request.authority == Some(Authority::Votes) && !tally.met {
        transitions::lose_quorum(txn, &mut request)?;
    }
    record::save(txn, &mut request);
    Ok(())
}
