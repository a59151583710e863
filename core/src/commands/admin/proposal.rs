//! Proposals: a change that needs several people waits as a request that shows the change exactly. The
//! deciding vote makes the change and consumes the request, in one command.

use super::permission::{self, ProposalQuorum};
use super::{describe, execute, quota};
use crate::commands::approval::evaluation::{self, Settlement};
use crate::commands::approval::transitions::{self, Cause};
use crate::commands::approval::{Submit, quotas, record};
use crate::commands::authorization::Authorization;
use crate::commands::deadlines::{self, Deadline};
use crate::commands::quorum::Tally;
use crate::model::{
    Authority, Call, Caller, Change, DECIDED_BY_POLICY, Mode, OutcomeState, Proposal, Remember, Request,
    RequestKind, Status, Vote,
};
use crate::state::{Txn, table};
use crate::{Error, Id, Label, Result};

/// Finds the proposal that is already waiting to make the same `PUT`, and that can still pass.
pub(super) fn find_identical(txn: &Txn<'_>, change: &Change) -> Result<Option<Id>> {
    let view = txn.view();
    let Some(identity) = identity_of(txn, change)? else { return Ok(None) };
    let Some(id) = view.get(table::PROPOSED_CHANGES, &identity)? else { return Ok(None) };

    let can_pass = txn.now < view.require(table::OPEN, &id)?.expires_at
        && view.find_credential(view.require(table::PROPOSALS, &id)?.proposer)?.is_some();
    Ok(can_pass.then_some(id))
}

fn identity_of(txn: &Txn<'_>, change: &Change) -> Result<Option<Id>> {
    if !txn.has_v4_rules {
        return Ok(None);
    }
    Ok(describe::identity(txn, change, describe::state_digest(txn, change)?))
}

/// Indexes `request`, in place of an identical proposal that can no longer pass.
fn add_to_index(txn: &mut Txn<'_>, request: &mut Request, identity: Id) -> Result<()> {
    if let Some(id) = txn.view().get(table::PROPOSED_CHANGES, &identity)? {
        let earlier = txn.view().require(table::OPEN, &id)?;
        txn.put(table::OPEN, &id, &Request { change_identity: None, ..earlier });
    }
    request.change_identity = Some(identity);
    txn.put(table::PROPOSED_CHANGES, &identity, &request.id);
    Ok(())
}

/// Creates the request for a proposal, and returns its id. The author's signature is its first vote, if
/// the author may vote on it.
pub(super) fn create(
    txn: &mut Txn<'_>,
    change: &Change,
    author: &Caller,
    authors_vote: Vote,
    quorum: ProposalQuorum,
    salt: [u8; 16],
) -> Result<Id> {
    let ProposalQuorum { kind, mut verdict, namespace } = quorum;
    verdict.terms.remember = Remember::Once;
    let name = &author.principal.name;
    let has_allowance = quota::is_exempt(txn.view(), change)? && !txn.is_migrated;
    let allowance = if has_allowance { quota::EXEMPT_PROPOSALS } else { 0 };
    quotas::check_pending_per_agent(txn, author.principal.serial, name, allowance)?;

    let description = describe::for_voters(txn, change, name)?;
    let call = Call {
        action: describe::action(change),
        arguments: description.arguments,
        namespace,
        agent_id: name.to_label(),
        requested_by: name.to_label(),
        mode: Mode::Execute,
        origin: None,
        context: None,
    };
    let submit =
        Submit { summary: description.warning, ..Submit::new(call, verdict, &txn.tenant().name, salt) };
    let mut request = submit.to_request(txn, author.principal.reference(), kind);

    let proposal = Proposal {
        change: change.clone(),
        proposer: author.credential.reference(),
        precondition: describe::state_digest(txn, change)?,
    };
    txn.put(table::PROPOSALS, &request.id, &proposal);
    if let Some(identity) = identity_of(txn, change)? {
        add_to_index(txn, &mut request, identity)?;
    }
    if let Change::Invite { id, .. } = change
        && txn.has_v4_rules
    {
        txn.put(table::PROPOSED_INVITES, id, &request.id);
        deadlines::schedule(txn, request.expires_at, Deadline::ProposedInvite(*id));
    }
    record::create(txn, &mut request, &submit.call);

    let mut cause = Cause::OTHER;
    if request.is_eligible(&author.principal) {
        record::add_vote(txn, &mut request, authors_vote);
        cause = Cause::VOTE;
    }
    transitions::announce(txn, &mut request, cause)?;
    record::save(txn, &mut request);
    Ok(request.id)
}

/// Decides any pending request if its verdict and votes now do, and makes the change of a proposal that
/// passes. Returns how far the decision was remembered.
pub(crate) fn settle(txn: &mut Txn<'_>, request: &mut Request, cause: Cause) -> Result<Remember> {
    let tally = match evaluation::settle(txn, request, cause)? {
        Settlement::Done(remember) => return Ok(remember),
        Settlement::ProposalPassed(tally) => tally,
    };
    match txn.atomically(|txn| execute_passed(txn, request.clone(), &tally, cause)) {
        Ok(consumed) => *request = consumed,
        Err(Error::Refused(refusal)) => {
            let reason = Some(format!("the change can no longer be made: {refusal}"));
            transitions::close(txn, request, Status::Denied, DECIDED_BY_POLICY, reason, cause)?;
        }
        Err(error) => return Err(error),
    }
    Ok(Remember::Once)
}

/// Approves and consumes the request of a proposal, and makes its change. Returns the consumed request.
fn execute_passed(txn: &mut Txn<'_>, mut request: Request, tally: &Tally, cause: Cause) -> Result<Request> {
    let proposal = txn.view().require(table::PROPOSALS, &request.id)?;
    let author = revalidate(txn, &proposal, &request, tally)?;
    transitions::approve(txn, &mut request, Authority::Votes, tally, cause)?;
    transitions::release(txn, &mut request, Label::from_static("proposal"), Authority::Votes, tally)?;

    let votes: Vec<Vote> = request.votes.iter().filter(|vote| vote.counts).cloned().collect();
    let authorization = Authorization { author: &author, votes: &votes, proposal: Some(request.id) };
    execute::execute(txn, &proposal.change, &authorization)?;
    if let Some(release) = &mut request.release {
        release.outcome = OutcomeState::Succeeded;
    }
    Ok(request)
}

/// Checks that everything that the voters relied on still holds, and returns the proposer.
fn revalidate(txn: &Txn<'_>, proposal: &Proposal, request: &Request, tally: &Tally) -> Result<Caller> {
    if request.kind == RequestKind::AdminProposal && tally.mode == Mode::Simulate {
        return Err(Error::conflict("a voter approved only a simulation of it"));
    }
    if describe::state_digest(txn, &proposal.change)? != proposal.precondition {
        return Err(Error::conflict(
            "what it changes has changed since it was proposed, so propose it again",
        ));
    }
    let credential = txn.view().find_credential(proposal.proposer)?;
    let principal = txn.view().find_principal(&request.requester)?;
    let (Some(credential), Some(principal)) = (credential, principal) else {
        return Err(Error::conflict("the credential that proposed it has been revoked"));
    };

    let author = Caller { credential, principal };
    permission::check(txn, &proposal.change, &author)?;
    Ok(author)
}
