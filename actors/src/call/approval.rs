//! The API calls in the life of a request: submit, wait, vote, consume, report and cancel.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_core::api::{
    Approval, BatchBody, BatchReply, ConsumeBody, Consumed, Decided, MAX_CALL_SIZE, OutcomeBody, SubmitBody,
    parse_ballot, sign_receipt,
};
use countersign_core::base::json::parse_body;
use countersign_core::commands::approval::{Consume, ReportOutcome, Submit, Submitter};
use countersign_core::commands::vote::CastVote;
use countersign_core::machine::{AuthenticatedOperation, Operation, SignedOperation};
use countersign_core::model::{
    CommandOutput, Decision, Placement, Principal, Request, SignedPayload, Status, Verdict,
};
use countersign_core::policy::Policy;
use countersign_core::queries::approval::RequestReader;
use countersign_core::state::table;
use countersign_core::{Error, Id, Label, Result};
use tokio::time::{Instant, timeout_at};

use super::{ALWAYS_OFFLOAD, CallContext};
use crate::approval::CollectorMessage;
use crate::store::Snapshot;

/// How many long polls a tenant may have at once.
const MAX_LONG_POLLS: usize = 10_000;

impl CallContext {
    /// Submits a call for approval. Returns the request, and whether it was newly created.
    pub async fn submit(
        &self,
        body: SubmitBody,
        idempotency_key: Option<Label>,
        agent_id: Option<Label>,
    ) -> Result<(Approval, bool)> {
        // The reply repeats the call in canonical form, which can be longer than the body.
        self.reserve_bytes(body.size().min(MAX_CALL_SIZE)).await?;

        let prepare = async |policy: Arc<Policy>| {
            let cost = if policy.is_costly_for(&body.action) { ALWAYS_OFFLOAD } else { body.size() };

            let body = body.clone();
            let idempotency_key = idempotency_key.clone();
            let agent_id = agent_id.clone();
            let salt = self.node_context().host.random();
            let caller = self.caller.clone();
            let tenant_name = self.tenant.name.clone();
            let job = move || {
                let submitter = Submitter {
                    tenant: &tenant_name,
                    principal: &caller.principal,
                    agent_id: agent_id.as_ref(),
                    idempotency_key: idempotency_key.as_ref(),
                };
                Submit::prepare(body, submitter, &policy, salt)
            };
            let submit = self.offload_if_large(cost, job).await?;

            let now = self.node_context().host.now();
            self.read(|view| submit.precheck(view, &self.tenant, &self.caller.principal.name, now))?;
            if let Err(refusal) = self.check_disk()
                && !self.read(|view| submit.is_retry(view))?
            {
                return Err(refusal);
            }
            Ok(self.authenticated(AuthenticatedOperation::Submit(Box::new(submit))))
        };

        match self.commit_with_policy(prepare).await? {
            CommandOutput::Submitted { id, created, released } => {
                let request = self.render_after_commit(id, released).await?;
                Ok((request, created))
            }
            other => Err(other.unexpected()),
        }
    }

    /// Returns the request `id` as soon as it is not pending, or after `wait` at the latest.
    pub async fn get_request(&self, id: Id, wait: Duration) -> Result<Approval> {
        let context = self.tenant_context();
        let deadline = Instant::now() + wait;
        let mut long_poll_permit = None;
        loop {
            self.catch_up().await?;
            let must_reply = Instant::now() >= deadline || !context.is_available();

            // The caller is authenticated again, because it may have lost its access during the wait.
            let (reader, request) = self.read(|view| {
                let reader = view.authenticate(self.caller.credential.id, self.node_context().host.now())?;
                let request = view.visible_request(&reader.principal, id)?;
                Ok((reader, request))
            })?;

            if must_reply || request.status != Status::Pending {
                let snapshot = context.shard.store.snapshot();
                self.reserve_bytes(request.size as usize).await?;
                return self.render(snapshot, request, reader.principal).await;
            }

            // A long poll gives up its memory and its permits, so that it does not keep out API calls
            // that have work to do. Long polls have their own limit instead.
            drop(reader);
            drop(request);
            drop(self.take_permits());
            if long_poll_permit.is_none() {
                long_poll_permit = context.long_polls.try_acquire(1, MAX_LONG_POLLS);
            }
            if long_poll_permit.is_none() {
                return Err(Error::overloaded("too many calls are waiting: try again shortly"));
            }

            let message = |reply| CollectorMessage::WaitWhilePending { request_id: id, reply };
            if let Ok(woken) = timeout_at(deadline, self.actors.collector.ask(message)).await {
                woken?;
            }
        }
    }

    /// Casts the vote in `call`, whose target is the id of the request.
    pub async fn decide(&self, call: SignedPayload) -> Result<(Decided, Decision)> {
        let body = call.body.clone();
        let id = call.target.parse::<Id>().ok();
        let verified = self.verify_signature(call, id).await?;

        let has_public_key = verified.evidence().public_key.is_some();
        let ballot = match parse_ballot(&body, has_public_key) {
            Ok(ballot) => ballot,
            Err(refusal) => return Err(self.reject_signed(verified, refusal.into()).await),
        };
        let Some(id) = id else {
            return Err(self.reject_signed(verified, Request::not_found()).await);
        };

        let prepare = async |policy| {
            let verdict = self.refresh_verdict(id, policy).await?;
            let vote = CastVote { id, ballot: ballot.clone(), verdict };
            Ok(Operation::Signed(Box::new(verified.clone()), Box::new(SignedOperation::Vote(Box::new(vote)))))
        };
        let answer = self.commit_with_policy(prepare).await;
        self.record_signed_answer(&verified, &answer);

        match answer? {
            CommandOutput::Voted(output) => Ok((output.into(), ballot.decision)),
            other => Err(other.unexpected()),
        }
    }

    /// Casts several votes in order, and reports the result of each.
    pub async fn decide_batch(&self, batch: BatchBody) -> Result<BatchReply> {
        let calls = batch.into_payloads()?;
        self.check_integrity()?;

        let mut reply = BatchReply::default();
        for call in calls {
            let id = call.target.clone();
            // After one vote has gone unanswered, each further vote would probably time out as well.
            let result = if reply.summary.unknown == 0 {
                self.decide(call).await
            } else {
                Err(Error::overloaded(
                    "this was not tried, as the entry before it got no answer: send it again",
                ))
            };
            reply.push(id, result);
        }
        Ok(reply)
    }

    /// Exchanges an approved request for its receipt. The bytes that were reserved for the body, which repeats
    /// the call, serve for the reply.
    pub async fn consume(&self, id: Id, body: Bytes) -> Result<Consumed> {
        let body_size = body.len();
        let parse = move || Ok(Consume::prepare(id, parse_body::<ConsumeBody>(&body)?));
        let consume = self.offload_if_large(body_size, parse).await?;

        let prepare = async |policy| {
            let mut consume = consume.clone();
            consume.verdict = self.refresh_verdict(id, policy).await?;
            Ok(self.authenticated(AuthenticatedOperation::Consume(Box::new(consume))))
        };
        self.commit_with_policy(prepare).await?;

        let mut request = self.render_after_commit(id, true).await?;
        let receipt = request.receipt.take().ok_or_else(Request::not_found)?;
        Ok(Consumed { receipt, mode: consume.mode, request })
    }

    /// Records the outcome of a released call.
    pub async fn report_outcome(&self, id: Id, body: OutcomeBody) -> Result<Approval> {
        self.reserve_bytes_for_request(id).await?;
        self.execute(AuthenticatedOperation::ReportOutcome(ReportOutcome::prepare(id, body)?)).await?;
        self.render_after_commit(id, false).await
    }

    pub async fn cancel(&self, id: Id, reason: Option<String>) -> Result<Approval> {
        self.reserve_bytes_for_request(id).await?;
        self.execute(AuthenticatedOperation::Cancel { id, reason }).await?;
        self.render_after_commit(id, false).await
    }

    /// Reserves the bytes for a reply that shows the request `id`, before a command changes the request.
    async fn reserve_bytes_for_request(&self, id: Id) -> Result<()> {
        let request = self.read(|view| view.find_request(id))?;
        let visible = request.filter(|request| request.is_visible_to(&self.caller.principal));
        self.reserve_bytes(visible.map_or(0, |request| request.size as usize)).await
    }

    /// Ends a session. One command does bounded work, so a large session takes several.
    pub async fn end_session(&self, session: Label) -> Result<()> {
        while self.execute(AuthenticatedOperation::EndSession(session.clone())).await?
            == CommandOutput::MoreToDo
        {}
        Ok(())
    }

    /// Evaluates `policy` on the request `id`, if the request is open and its stored verdict came from
    /// another version of the policy.
    async fn refresh_verdict(&self, id: Id, policy: Arc<Policy>) -> Result<Option<Verdict>> {
        // Version 0 is a tenant's initial policy, so no verdict can be older.
        if policy.version() == 0 {
            return Ok(None);
        }

        let Some(request) = self.read(|view| view.get(table::OPEN, &id))? else { return Ok(None) };
        if request.verdict.version == policy.version() || !request.is_visible_to(&self.caller.principal) {
            return Ok(None);
        }
        self.compute(move |view, _| view.updated_verdict(&request, &policy)).await
    }

    /// Renders the request `id` for the reply to a committed command, and signs its receipt if the
    /// command `released` the call.
    pub(super) async fn render_after_commit(&self, id: Id, released: bool) -> Result<Approval> {
        // This reads the store directly, because the caller must learn the result of its command even if
        // the tenant has since been paused for a move.
        let snapshot = self.tenant_context().shard.store.snapshot();
        let view = snapshot.view(self.tenant_id());
        let request = view.find_request(id)?.ok_or_else(Placement::not_served_here)?;
        // The request may have been erased since the command released its call.
        if released && request.is_erased() {
            return Err(request.erased_conflict());
        }

        // The key is at least as new as the release, so the JWKS lists it for longer than the receipt lives.
        let mut receipt = None;
        if released {
            let record = view.find_tenant()?.ok_or_else(Placement::not_served_here)?;
            receipt =
                sign_receipt(&request, view.context(&request)?, &self.tenant_context().signing_key(&record));
        }

        let principal = &self.caller.principal;
        let reader = view.find_principal(&principal.reference())?.unwrap_or_else(|| principal.clone());
        let rendered = self.render(snapshot, request, reader).await?;
        Ok(Approval { receipt, ..rendered })
    }

    /// Converts a stored request to its full API form, as `reader` sees it.
    fn render(
        &self,
        snapshot: Arc<Snapshot>,
        request: Request,
        reader: Principal,
    ) -> impl Future<Output = Result<Approval>> {
        let context = self.tenant_context().clone();
        self.offload_if_large(request.size as usize, move || {
            let view = snapshot.view(context.id);
            let tenant = view.find_tenant()?.ok_or_else(Placement::not_served_here)?;
            let roster = context.roster(view)?;
            RequestReader { view, tenant: &tenant, roster: &roster, principal: &reader }.render(request)
        })
    }
}
