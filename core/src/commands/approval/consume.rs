//! Consume: the one step that releases a call. It checks everything again, as of that moment.

use minicbor::{Decode, Encode};

use super::{erase, evaluation, record, transitions};
use crate::api::ConsumeBody;
use crate::commands::quorum::Tally;
use crate::model::{
    DEFAULT_LABEL, Mode, OutcomeState, Principal, Release, Request, Role, Status, Verdict, call_fingerprint,
};
use crate::state::Txn;
use crate::{Digest, Error, Id, Label, RefusalCode, Result, Timestamp};

#[derive(Clone, Debug, Encode, Decode)]
pub struct Consume {
    #[n(0)]
    pub(crate) id: Id,
    #[n(1)]
    pub(crate) attempt: Label,
    #[n(2)]
    pub(crate) fingerprint: Digest,
    #[n(3)]
    pub mode: Mode,
    /// The verdict of the policy in force, if the request's own verdict is older.
    #[n(4)]
    pub verdict: Option<Verdict>,
}

/// Loads a request for an action that only its requester may take, and applies its deadlines.
pub(super) fn load_own_request(txn: &mut Txn<'_>, principal: &Principal, id: Id) -> Result<Request> {
    let mut request = txn.view().visible_request(principal, id)?;
    if let Some(origin) = request.origin() {
        let message = format!("this mirrors a request of the peer {}, which alone can use it", origin.peer);
        return Err(request.conflict(RefusalCode::NotHome, message));
    }
    if request.requester.serial != principal.serial || request.is_proposal() {
        return Err(Error::forbidden("only the agent that submitted a call may consume it or report on it"));
    }
    principal.require_role(Role::Agent)?;
    transitions::apply_deadlines(txn, &mut request)?;
    Ok(request)
}

impl Consume {
    pub fn prepare(id: Id, body: ConsumeBody) -> Self {
        let arguments = body.arguments.unwrap_or_default();
        let namespace = body.namespace.unwrap_or(DEFAULT_LABEL);
        Self {
            id,
            attempt: body.attempt,
            fingerprint: call_fingerprint(&body.action, &arguments, &namespace, body.context.as_ref()),
            mode: body.mode.unwrap_or_default(),
            verdict: None,
        }
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, principal: &Principal) -> Result<()> {
        let mut request = load_own_request(txn, principal, self.id)?;
        self.consume(txn, &mut request)
    }

    /// Consumes `request` and saves it, or confirms that this attempt has already consumed it.
    pub(super) fn consume(&self, txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
        if !request.release.as_ref().is_some_and(|release| self.is_retry_of(request, release, txn.now)) {
            txn.view().require_not_suspended(txn.tenant(), &request.requester.name)?;
        }
        if request.is_erased() {
            if request.release.as_ref().is_some_and(|release| release.attempt != self.attempt) {
                self.log_replay(txn, request, "second_attempt");
            }
            return Err(erase::refuse_retry(txn, request));
        }
        if let Some(release) = &request.release {
            if self.is_retry_of(request, release, txn.now) {
                return Ok(());
            }
            self.log_replay(txn, request, "second_attempt");
            let message = "this approval has been used: submit a new request to run again";
            return Err(request.conflict(RefusalCode::AlreadyConsumed, message));
        }
        if matches!(request.status, Status::Pending | Status::Expired) && request.has_lost_quorum.is_some() {
            return Err(quorum_lost(txn, request));
        }
        if request.status != Status::Approved {
            return Err(not_approved(request));
        }
        if request.fingerprint != self.fingerprint {
            self.log_replay(txn, request, "changed_arguments");
            let message = "the action, arguments, context or namespace are not those approved: present the same call, or submit this one";
            return Err(request.conflict(RefusalCode::DigestMismatch, message));
        }
        if self.mode > request.effective_mode {
            return Err(simulate_only(request));
        }
        // Policy and the voters judged the agent id too, so the requester must still be allowed to use it.
        let requester = txn.view().find_principal(&request.requester)?.ok_or_else(Request::not_found)?;
        requester.resolve_agent_id(Some(&request.agent_id))?;
        evaluation::update_verdict(txn, request, self.verdict.as_ref())?;

        // A refusal can change the request too, for example by returning it to pending.
        let result = self.release_if_still_approved(txn, request);
        record::save(txn, request);
        result
    }

    fn release_if_still_approved(&self, txn: &mut Txn<'_>, request: &mut Request) -> Result<()> {
        let Some((authority, tally)) = evaluation::confirm_approval(txn, request)? else {
            if request.status == Status::Denied {
                return Err(not_approved(request));
            }
            return Err(quorum_lost(txn, request));
        };
        request.effective_mode = tally.mode;
        if self.mode > tally.mode {
            return Err(simulate_only(request));
        }
        transitions::release(
            txn,
            request,
            self.attempt.clone(),
            authority,
            &Tally { mode: self.mode, ..tally },
        )
    }

    /// A retry gets the same receipt again, but only until the receipt expires or an outcome is reported.
    fn is_retry_of(&self, request: &Request, release: &Release, now: Timestamp) -> bool {
        release.attempt == self.attempt
            && release.mode == self.mode
            && request.fingerprint == self.fingerprint
            && release.outcome == OutcomeState::Unknown
            && now < release.receipt_expires_at()
    }

    fn log_replay(&self, txn: &mut Txn<'_>, request: &mut Request, cause: &'static str) {
        let by = request.requester.name.to_label();
        record::log_replay(txn, request, by, cause, Some(self.attempt.clone()));
    }
}

fn not_approved(request: &Request) -> Error {
    let mut message = format!("the request is {}, so it must not run", request.status);
    if let Some(reason) = request.resolution.as_ref().and_then(|resolution| resolution.reason.as_ref()) {
        message = format!("{message}: {reason}");
    }
    request.conflict(RefusalCode::NotApproved, message)
}

fn quorum_lost(txn: &Txn<'_>, request: &Request) -> Error {
    let cause = if request.verdict.is_held() && txn.has_v4_rules {
        "the policy in force fails on this call"
    } else {
        "the rule got stricter, or a vote or grant no longer counts"
    };
    request.conflict(RefusalCode::QuorumLost, format!("{cause}: wait for it to be approved again"))
}

fn simulate_only(request: &Request) -> Error {
    let message = r#"only a simulation was approved: consume with "mode": "simulate""#;
    request.conflict(RefusalCode::SimulateOnly, message)
}
