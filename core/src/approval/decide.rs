//! Decide: a person votes.

use serde::{Deserialize, Serialize};

use super::lifecycle::{self, Cause};
use super::submit::check_text;
use super::wire::{Choice, DecideBody, Decided};
use super::{Decision, EventKind, Mode, Request, Status, Vote, authority, feed, find_visible, quorum};
use crate::audit::{AuditEvent, Entry};
use crate::identity::{Caller, Evidence};
use crate::policy::{Remember, Verdict, grant};
use crate::state::Txn;
use crate::time::HOUR;
use crate::{Code, Digest, Id, Result, json};

/// The longest `valid_for`, in seconds.
const VALID_FOR_LIMIT: u64 = HOUR;

/// The longest body of a decision. It is kept as evidence, in the request and the log.
const BODY_LIMIT: usize = 32 * 1024;

/// What a voter chose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ballot {
    pub decision: Decision,
    pub mode: Mode,
    pub remember: Remember,
    pub reason: Option<String>,
    pub digest: Option<Digest>,
    pub valid_for: Option<u64>,
}

impl Ballot {
    /// What a proposer's signature counts as.
    pub(crate) const PLAIN_APPROVAL: Self = Self {
        decision: Decision::Approve,
        mode: Mode::Execute,
        remember: Remember::Once,
        reason: None,
        digest: None,
        valid_for: None,
    };

    /// Reads the body of a decision. Under an Ed25519 signature it must name the digest, so that
    /// the vote proves offline what was approved.
    pub fn read(body: &[u8], needs_digest: bool) -> Result<Self> {
        if body.len() > BODY_LIMIT {
            return Code::Invalid
                .refuse(format!("a decision takes at most {BODY_LIMIT} bytes: shorten its reason"));
        }
        let DecideBody { decision, remember, mode, reason, digest, valid_for } = json::read_body(body)?;
        let (decision, implied) = match decision {
            Choice::Approve => (Decision::Approve, None),
            Choice::ApproveExecute => (Decision::Approve, Some(Mode::Execute)),
            Choice::ApproveSimulate => (Decision::Approve, Some(Mode::Simulate)),
            Choice::Deny => (Decision::Deny, None),
        };
        if mode.is_some()
            && (decision == Decision::Deny || implied.is_some_and(|implied| Some(implied) != mode))
        {
            return Code::Invalid.refuse("mode: it conflicts with the decision; leave it out");
        }
        if needs_digest && digest.is_none() {
            return Code::Invalid.refuse("digest: a vote signed with Ed25519 must name the request's digest");
        }
        if valid_for.is_some_and(|seconds| !(1..=VALID_FOR_LIMIT).contains(&seconds)) {
            return Code::Invalid.refuse(format!("valid_for: use 1 to {VALID_FOR_LIMIT} seconds"));
        }
        check_text("reason", reason.as_ref())?;
        let (mode, remember) = (mode.or(implied).unwrap_or_default(), remember.unwrap_or(Remember::Once));
        Ok(Self { decision, mode, remember, reason, digest, valid_for })
    }

    pub(crate) fn cast_by(&self, txn: &Txn<'_>, voter: &Caller, evidence: &Evidence) -> Vote {
        Vote {
            by: voter.principal.who(),
            credential: voter.credential.reference(),
            decision: self.decision,
            mode: self.mode,
            remember: self.remember,
            reason: self.reason.clone(),
            at: txn.now,
            lapses_at: self
                .valid_for
                .filter(|_| self.decision == Decision::Approve)
                .map(|seconds| txn.now.plus(seconds)),
            lapsed: false,
            counts: true,
            evidence: evidence.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decide {
    pub id: Id,
    pub ballot: Ballot,
    /// Today's verdict, if the request's own is older.
    pub verdict: Option<Verdict>,
}

impl Decide {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>, voter: &Caller, evidence: &Evidence) -> Result<Decided> {
        let mut request = find_visible(txn.view(), &voter.principal, self.id)?;
        lifecycle::catch_up(txn, &mut request)?;
        authority::update_verdict(txn, &mut request, self.verdict.as_ref())?;
        self.check(txn, &mut request, voter)?;

        let vote = self.ballot.cast_by(txn, voter, evidence);
        record(txn, &mut request, vote.clone());
        let remember = match vote.decision {
            Decision::Deny => {
                grant::end_vetoed(txn, &request)?;
                let remember = grant::remember_denial(txn, &request, &vote)?;
                let cause = Cause { remember, ..Cause::VOTE };
                lifecycle::end(
                    txn,
                    &mut request,
                    Status::Denied,
                    vote.by.name.to_label(),
                    vote.reason,
                    cause,
                )?;
                remember
            }
            Decision::Approve => lifecycle::settle(txn, &mut request, Cause::VOTE)?,
        };
        if request.status == Status::Pending {
            feed::publish(txn, &mut request, EventKind::Voted, Cause::VOTE);
        }
        lifecycle::save(txn, &mut request);
        Ok(Decided {
            id: request.id,
            status: request.status,
            approved: matches!(request.status, Status::Approved | Status::Consumed),
            rejected: request.status == Status::Denied,
            votes: request.received(),
            quorum: request.verdict.terms.approvals,
            decided_by: request.decided.map(|decided| decided.by),
            remember,
        })
    }

    fn check(&self, txn: &Txn<'_>, request: &mut Request, voter: &Caller) -> Result<()> {
        let (name, rule) = (&voter.principal.name, &request.verdict.terms.rule);
        match request.bar(&voter.principal) {
            Some(Code::SelfApproval) => {
                return Code::SelfApproval
                    .refuse("no one votes on their own request or grant: ask someone else");
            }
            Some(code) => {
                return code.refuse(format!(
                    "{name} may not vote under the rule {rule}: see the request's quorum for who may"
                ));
            }
            None => {}
        }
        if self.ballot.digest.is_some_and(|digest| digest != request.digest) {
            return request.conflict(
                Code::DigestMismatch,
                "the digest is not this request's: fetch it again, and check what it shows",
            );
        }
        if !request.takes(self.ballot.decision) {
            return request.conflict(Code::NotPending, format!("the request is already {}", request.status));
        }
        if self.ballot.decision == Decision::Approve {
            quorum::recount(txn.view(), request, txn.now)?;
            if request.has_vote_of(&voter.principal) {
                return request.conflict(
                    Code::AlreadyVoted,
                    format!("{name} has already voted: it needs someone else"),
                );
            }
        }
        Ok(())
    }
}

impl Request {
    /// A denial can still stop an approved request, until it is consumed.
    pub(crate) fn takes(&self, decision: Decision) -> bool {
        self.status == Status::Pending || (self.status == Status::Approved && decision == Decision::Deny)
    }

    pub(crate) fn has_vote_of(&self, voter: &crate::identity::Principal) -> bool {
        crate::planted!(CountVoterTwice => return false);
        self.votes.iter().any(|vote| vote.counts && vote.by.serial == voter.serial)
    }
}

/// Adds a vote in place of any earlier one by the same principal, and logs it as it was signed.
pub(crate) fn record(txn: &mut Txn<'_>, request: &mut Request, vote: Vote) {
    let entry = Entry {
        by: Some(vote.by.name.to_label()),
        credential: Some(vote.credential.id),
        decision: Some(vote.decision),
        mode: Some(vote.mode).filter(|_| vote.decision == Decision::Approve),
        evidence: Some(vote.evidence.clone()),
        ..Entry::new(AuditEvent::DecisionRecorded)
    };
    lifecycle::log(txn, request, entry);
    crate::planted!(CountVoterTwice => return request.votes.push(vote));
    request.votes.retain(|earlier| earlier.by.serial != vote.by.serial);
    request.votes.push(vote);
}

/// Takes back a peer's approval of the request `id`, if it is still open. This takes no role: a
/// peer that regained one would otherwise find its withdrawn vote counting again.
pub(crate) fn withdraw_vote(txn: &mut Txn<'_>, voter: &Caller, id: Id, evidence: &Evidence) -> Result<()> {
    let mut request = super::find(txn.view(), id)?.ok_or_else(Request::unknown)?;
    lifecycle::catch_up(txn, &mut request)?;
    let vote = request.votes.iter_mut().find(|vote| vote.by.serial == voter.principal.serial && !vote.lapsed);
    let Some(vote) = vote.filter(|_| request.status.is_open()) else { return Ok(()) };
    (vote.lapsed, vote.lapses_at) = (true, Some(txn.now));
    let (by, credential) = (Some(vote.by.name.to_label()), Some(voter.credential.id));
    let entry = Entry {
        by,
        credential,
        evidence: Some(evidence.clone()),
        ..Entry::new(AuditEvent::DecisionWithdrawn)
    };
    lifecycle::log(txn, &mut request, entry);
    let tally = quorum::recount(txn.view(), &mut request, txn.now)?;
    if request.status == Status::Approved && request.authority == Some(super::Authority::Votes) && !tally.met
    {
        lifecycle::lose_quorum(txn, &mut request)?;
    }
    lifecycle::save(txn, &mut request);
    Ok(())
}
