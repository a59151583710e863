//! Proposals: the gate guards itself.
//!
//! A change that needs several people waits as a request that shows it exactly. The deciding vote
//! makes the change and consumes the request in one step.

use serde::{Deserialize, Serialize};

use super::Remember;
use crate::admin::{Change, Needed, Warrant};
use crate::approval::lifecycle::{self, Cause};
use crate::approval::quorum::Tally;
use crate::approval::{
    Authority, Call, Kind, Mode, OutcomeState, Request, Status, Submit, Vote, consume, decide, submit,
};
use crate::identity::{Caller, CredentialRef};
use crate::state::{Txn, table};
use crate::{Code, Digest, Id, Label, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    change: Change,
    proposer: CredentialRef,
    premise: Digest,
}

/// Puts `change` before the people, with its author's signature as the first vote if that counts.
pub(crate) fn open(
    txn: &mut Txn<'_>,
    change: &Change,
    author: &Caller,
    vote: Vote,
    needed: Needed,
    salt: [u8; 16],
) -> Result<Id> {
    let (name, Needed { kind, mut verdict, namespace }) = (&author.principal.name, needed);
    submit::check_agent_quota(txn, author.principal.serial, name)?;
    let (arguments, summary) = change.describe(txn, name)?;
    let (agent_id, requested_by) = (name.to_label(), name.to_label());
    let call = Call {
        action: change.action(),
        arguments,
        namespace,
        agent_id,
        requested_by,
        mode: Mode::Execute,
        origin: None,
    };
    verdict.terms.remember = Remember::Once;
    let submit = Submit { summary, ..Submit::of_call(call, verdict, &txn.tenant().name, salt) };

    let mut request = submit.request(txn, author.principal.who(), kind);
    let proposal = Proposal {
        change: change.clone(),
        proposer: author.credential.reference(),
        premise: change.premise(txn)?,
    };
    txn.put(table::PROPOSALS, &request.id, &proposal);
    lifecycle::begin(txn, &mut request, &submit.call.arguments);
    let votes = request.bar(&author.principal).is_none();
    if votes {
        decide::record(txn, &mut request, vote);
    }
    lifecycle::announce(txn, &mut request, if votes { Cause::VOTE } else { Cause::OTHER })?;
    lifecycle::save(txn, &mut request);
    Ok(request.id)
}

/// Makes the change of a proposal that has its quorum, or denies it if that can no longer be done.
pub(crate) fn carry_out(txn: &mut Txn<'_>, request: &mut Request, tally: &Tally, cause: Cause) -> Result<()> {
    let proposal = txn.view().expect(table::PROPOSALS, &request.id)?;
    let carried_out = txn.attempt(|txn| {
        let author = proposal.check(txn, request, tally)?;
        let mut request = request.clone();
        lifecycle::approve(txn, &mut request, Authority::Votes, tally, cause)?;
        consume::record(txn, &mut request, Label::fixed("proposal"), Authority::Votes, tally)?;
        let votes: Vec<Vote> = request.votes.iter().filter(|vote| vote.counts).cloned().collect();
        proposal
            .change
            .enact(txn, &Warrant { author: &author, votes: &votes, proposal: Some(request.id) })?;
        request.release.iter_mut().for_each(|release| release.outcome = OutcomeState::Succeeded);
        Ok(request)
    });
    match carried_out {
        Ok(consumed) => *request = consumed,
        Err(fault) if fault.code.is_fault() => return Err(fault),
        Err(refusal) => {
            let reason = format!("the change can no longer be made: {refusal}");
            lifecycle::end(txn, request, Status::Denied, Label::fixed("policy"), Some(reason), cause)?;
        }
    }
    Ok(())
}

impl Proposal {
    /// Gives the proposer, if all that the voters relied on still holds.
    fn check(&self, txn: &Txn<'_>, request: &Request, tally: &Tally) -> Result<Caller> {
        if request.kind == Kind::Admin && tally.mode == Mode::Simulate {
            return Code::Conflict.refuse("a voter approved only a simulation of it");
        }
        if self.change.premise(txn)? != self.premise {
            return Code::Conflict
                .refuse("what it changes has changed since it was proposed, so propose it again");
        }
        let (Some(credential), Some(principal)) =
            (self.proposer.find(txn.view())?, request.requester.find(txn.view())?)
        else {
            return Code::Conflict.refuse("the credential that proposed it has been revoked");
        };
        let author = Caller { credential, principal };
        self.change.gate(txn, &author)?;
        Ok(author)
    }
}
