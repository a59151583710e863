//! Consume: the one step that releases a call. Everything is checked again in it.

use serde::{Deserialize, Serialize};

use super::authority;
use super::call::{DEFAULT, fingerprint};
use super::lifecycle::{self, Cause};
use super::quorum::Tally;
use super::wire::ConsumeBody;
use super::{Authority, Mode, OutcomeState, Release, Request, Status, find_visible, receipt};
use crate::audit::{AuditEvent, Entry};
use crate::identity::{Principal, Role};
use crate::policy::Verdict;
use crate::state::Txn;
use crate::{Code, Digest, Id, Label, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Consume {
    pub(crate) id: Id,
    pub(crate) attempt: Label,
    pub(crate) fingerprint: Digest,
    pub mode: Mode,
    /// Today's verdict, if the request's own is older.
    pub verdict: Option<Verdict>,
}

/// A request that only its requester may act on, with its deadlines recorded.
pub(crate) fn find_own(txn: &mut Txn<'_>, principal: &Principal, id: Id) -> Result<Request> {
    let mut request = find_visible(txn.view(), principal, id)?;
    if let Some(origin) = request.origin() {
        return request.conflict(
            Code::NotHome,
            format!("this mirrors a request of the peer {}, which alone can use it", origin.peer),
        );
    }
    if request.requester.serial != principal.serial || request.is_proposal() {
        return Code::Forbidden.refuse("only the agent that submitted a call may consume it or report on it");
    }
    principal.need(Role::Agent)?;
    lifecycle::catch_up(txn, &mut request)?;
    Ok(request)
}

impl Consume {
    pub fn prepare(id: Id, body: ConsumeBody) -> Self {
        let fingerprint = fingerprint(
            &body.action,
            &body.arguments.unwrap_or_default(),
            &body.namespace.unwrap_or(DEFAULT),
        );
        Self { id, attempt: body.attempt, fingerprint, mode: body.mode.unwrap_or_default(), verdict: None }
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, principal: &Principal) -> Result<()> {
        let mut request = find_own(txn, principal, self.id)?;
        self.release(txn, &mut request)
    }

    /// Consumes `request`, or confirms that this attempt did.
    pub(crate) fn release(&self, txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
        let (by, attempt) = (request.requester.name.to_label(), Some(self.attempt.clone()));
        if let Some(release) = &request.release {
            let same = (&release.attempt, release.mode, request.fingerprint)
                == (&self.attempt, self.mode, self.fingerprint);
            if same && release.outcome == OutcomeState::Unknown && txn.now < receipt::expiry(release) {
                return Ok(());
            }
            lifecycle::log_replay(txn, request, by, "second_attempt", attempt);
            return request.conflict(
                Code::AlreadyConsumed,
                "this approval has been used: submit a new request to run again",
            );
        }
        if request.status != Status::Approved {
            return not_approved(request);
        }
        if request.fingerprint != self.fingerprint {
            lifecycle::log_replay(txn, request, by, "changed_arguments", attempt);
            let message = "the action, arguments or namespace are not those approved: present the same call, or submit this one";
            return request.conflict(Code::DigestMismatch, message);
        }
        if self.mode > request.effective_mode {
            return simulate_only(request);
        }
        // The agent id is part of what policy and the voters judged.
        let requester = request.requester.find(txn.view())?.ok_or_else(Request::unknown)?;
        requester.acting_as(Some(&request.agent_id))?;

        authority::update_verdict(txn, request, self.verdict.as_ref())?;
        let result = match lifecycle::reconsider(txn, request)? {
            None if request.status == Status::Denied => not_approved(request),
            None => {
                let message = "the rule got stricter, or a vote or grant no longer counts: wait for it to be approved again";
                request.conflict(Code::QuorumLost, message)
            }
            Some((authority, tally)) => {
                request.effective_mode = tally.mode;
                match self.mode > tally.mode {
                    true => simulate_only(request),
                    false => record(
                        txn,
                        request,
                        self.attempt.clone(),
                        authority,
                        &Tally { mode: self.mode, ..tally },
                    ),
                }
            }
        };
        lifecycle::save(txn, request);
        result
    }
}

pub(crate) fn record(
    txn: &mut Txn<'_>,
    request: &mut Request,
    attempt: Label,
    authority: Authority,
    tally: &Tally,
) -> Result<()> {
    let entry = lifecycle::authority_entry(AuditEvent::Consumed, request, authority, tally);
    let entry = Entry { attempt: Some(attempt.clone()), ..entry };
    let approvers = tally.approvers.clone();
    request.authority = Some(authority);
    request.release = Some(Release {
        attempt,
        at: txn.now,
        mode: tally.mode,
        approvers,
        outcome: OutcomeState::Unknown,
        detail: None,
    });
    lifecycle::move_to(txn, request, Status::Consumed, entry, Cause::OTHER)
}

fn not_approved(request: &Request) -> Result<()> {
    let reason = request.decided.as_ref().and_then(|decided| decided.reason.as_deref());
    let reason = reason.map_or(String::new(), |reason| format!(": {reason}"));
    request
        .conflict(Code::NotApproved, format!("the request is {}, so it must not run{reason}", request.status))
}

fn simulate_only(request: &Request) -> Result<()> {
    request.conflict(Code::SimulateOnly, r#"only a simulation was approved: consume with "mode": "simulate""#)
}
