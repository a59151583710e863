//! The agent's side of an approval: submit a tool call, wait for the decision, consume the approval,
//! and report the outcome.
//!
//! ```text
//! submit ─► pending ─(long poll)─► approved ─(consume)─► Release ─(run the call)─► report
//!    └───────────── allowed by policy ────────────────────▲
//! ```
//!
//! Invariants:
//!
//! - A caller may run the tool call only if it holds a [`Release`], and only a receipt from the node
//!   creates one.
//! - A [`Gate`] uses one idempotency key and one attempt id for all of its retries. However many
//!   responses are lost, it creates one approval request, which is released once.

use std::time::Duration;

use countersign_core::api::{Approval, ConsumeBody, OutcomeBody, SubmitBody};
use countersign_core::base::text::shorten;
use countersign_core::model::{OutcomeState, Status};
use countersign_core::{Id, Label, RefusalCode};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::send::RETRY_TIMEOUT;
use super::{Client, Error, Result, now, random_label};

/// How long one long poll lasts. This also bounds how long it takes to notice that a node has hung.
const LONG_POLL_SECONDS: u64 = 10;

/// The pause before polling or consuming again after a transient error.
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// This timeout is short because the user is waiting to exit, and a request that is not cancelled still
/// expires.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

/// At up to four bytes for each character, an outcome's detail stays within the node's limit.
const MAX_DETAIL_CHARS: usize = 1000;

/// A status update from a gate that is waiting.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// The request is waiting for votes. This is reported at first, whenever the vote count changes, and
    /// when a node answers again after [`Progress::Retrying`].
    Pending { request: &'a Approval, link: &'a str },
    /// No node answers, and the gate keeps trying.
    Retrying(&'a Error),
}

/// Why the tool call must not run. The message may contain an approver's reason, unescaped.
#[derive(Debug, thiserror::Error)]
pub enum GateError {
    /// The request was denied, has expired or was cancelled.
    #[error("{}", describe_closed(.0))]
    Closed(Box<Approval>),
    /// The deadline passed before a decision. The request stays open.
    #[error("approval is still pending at {link}")]
    StillPending { link: String },
    /// The approvers allowed only a dry run. The request stays open.
    #[error("only a simulation was approved")]
    SimulateOnly,
    /// Another attempt consumed the approval. Running the call again needs a new idempotency key.
    #[error("its approval has already been used")]
    AlreadyConsumed,
    /// No node answered the submit.
    #[error("no node answered: {0}")]
    Unreachable(String),
    #[error(transparent)]
    Client(#[from] Error),
}

fn describe_closed(request: &Approval) -> String {
    let reason = request.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    if request.status == Status::Expired {
        return format!("the request expired{reason}");
    }
    let decider = request.decided_by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
    format!("the request was {}{decider}{reason}", request.status)
}

/// Permission to run the tool call once.
pub struct Release {
    /// The consumed request, with its receipt.
    pub request: Approval,
    client: Client,
    attempt: Label,
}

impl Release {
    /// Records the outcome of the call. It retries for long enough to outlast a restart of the node.
    pub async fn report(self, state: OutcomeState, detail: Option<&str>) -> Result<()> {
        let client = self.client.with_deadline(Instant::now() + RETRY_TIMEOUT);
        report_outcome(&client, self.request.id, self.attempt, state, detail).await
    }
}

/// Obtains approval for one tool call.
pub struct Gate {
    client: Client,
    /// The call to submit, without an attempt id.
    body: SubmitBody,
    idempotency_key: Label,
    /// Identifies this gate to the node, which gives the receipt again only to the attempt that consumed.
    attempt: Label,
    /// Whether `attempt` may have consumed the approval in an exchange whose response was lost.
    may_have_consumed: bool,
    /// The approval request as last seen, or `None` until a submit is answered.
    request: Option<Approval>,
}

impl Gate {
    /// Creates a gate for a new approval request.
    pub fn new(client: Client, body: SubmitBody) -> Self {
        Self::with_idempotency_key(client, body, random_label())
    }

    /// Creates a gate that resumes the request that was submitted with this key and body, if one exists.
    pub fn with_idempotency_key(client: Client, body: SubmitBody, idempotency_key: Label) -> Self {
        Self {
            client,
            body: SubmitBody { attempt: None, ..body },
            idempotency_key,
            attempt: random_label(),
            may_have_consumed: false,
            request: None,
        }
    }

    /// Submits the call, waits for approval and consumes it. Without a `deadline`, this waits until the
    /// request expires. A call that the policy allows takes one round trip.
    ///
    /// If this future fails or is dropped, the caller can call it again, or call [`Gate::cancel`].
    pub async fn wait_for_release(
        &mut self,
        deadline: Option<Instant>,
        mut on_progress: impl FnMut(Progress<'_>),
    ) -> Result<Release, GateError> {
        let mut request = match self.request.clone() {
            Some(request) => request,
            None => self.submit(deadline).await?,
        };
        let mut reported_votes = None;
        let mut last_error = None;

        loop {
            if request.receipt.is_some() {
                return Ok(self.release(request));
            }
            self.request = Some(request.clone());

            let link = self.client.review_link(&request);
            match request.status {
                Status::Denied | Status::Expired | Status::Cancelled => {
                    return Err(GateError::Closed(Box::new(request)));
                }
                Status::Consumed if !self.may_have_consumed => return Err(GateError::AlreadyConsumed),
                Status::Pending if last_error.is_none() => {
                    let votes = Some((request.quorum.received, request.quorum.required));
                    if votes != reported_votes {
                        reported_votes = votes;
                        on_progress(Progress::Pending { request: &request, link: &link });
                    }
                }
                _ => {}
            }

            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(match last_error {
                    Some(error) => GateError::Client(error),
                    None => GateError::StillPending { link },
                });
            }

            let result = if request.status == Status::Pending {
                // After an error, ask for an immediate answer, so that the recovery is reported at once.
                let wait_seconds = if last_error.is_some() { 0 } else { LONG_POLL_SECONDS };
                let Some(result) = self.poll(request.id, wait_seconds, deadline).await else { continue };
                result
            } else {
                self.consume(request.id, deadline).await
            };

            let error = match result {
                Ok(latest) => {
                    request = latest;
                    last_error = None;
                    continue;
                }
                Err(error) => error,
            };
            match error.code() {
                Some(RefusalCode::SimulateOnly) => return Err(GateError::SimulateOnly),
                Some(RefusalCode::AlreadyConsumed) => return Err(GateError::AlreadyConsumed),
                _ => {}
            }
            // Once the request has expired, there is nothing left to wait for.
            if !error.is_transient() || now() >= request.expires_at {
                return Err(error.into());
            }

            if last_error.is_none() {
                on_progress(Progress::Retrying(&error));
            }
            last_error = Some(error);
            reported_votes = None;
            sleep_until(capped_deadline(RETRY_DELAY, deadline)).await;
        }
    }

    /// Abandons the call and closes its request. If this gate consumed the approval but never got the
    /// response, the outcome records that the call did not run.
    pub async fn cancel(&mut self, reason: &str) -> Result<()> {
        let client = self.client.with_deadline(Instant::now() + CANCEL_TIMEOUT);
        let id = match &self.request {
            Some(request) => request.id,
            // The submit may have arrived, and only its idempotency key can find the request.
            None if self.may_have_consumed => client.submit(&self.body, &self.idempotency_key).await?.id,
            None => return Ok(()),
        };

        let Err(cancel_error) = client.cancel(id, Some(reason.into())).await else { return Ok(()) };

        // The cancellation may have failed only because the request was already closed.
        let Ok(request) = client.get_approval(id).await else { return Err(cancel_error) };
        match request.status {
            Status::Pending | Status::Approved => Err(cancel_error),
            Status::Consumed if self.may_have_consumed => {
                let detail = format!("not run: {reason}");
                report_outcome(&client, id, self.attempt.clone(), OutcomeState::Failed, Some(&detail)).await
            }
            _ => Ok(()),
        }
    }

    /// Submits the call with the attempt id, so that the node consumes it at once if it is approved.
    async fn submit(&mut self, deadline: Option<Instant>) -> Result<Approval, GateError> {
        let client = self.client.with_deadline(capped_deadline(RETRY_TIMEOUT, deadline));
        let body_with_attempt = SubmitBody { attempt: Some(self.attempt.clone()), ..self.body.clone() };

        self.may_have_consumed = true;
        let mut result = client.submit(&body_with_attempt, &self.idempotency_key).await;
        match result.as_ref().err().and_then(Error::code) {
            Some(RefusalCode::AlreadyConsumed) => return Err(GateError::AlreadyConsumed),
            // These errors come from consuming, and do not identify the request. A submit without the
            // attempt id returns the request.
            Some(RefusalCode::QuorumLost | RefusalCode::NotApproved | RefusalCode::SimulateOnly) => {
                result = client.submit(&self.body, &self.idempotency_key).await;
            }
            _ => {}
        }

        match result {
            Ok(response) => {
                self.may_have_consumed = false;
                Ok(response.value)
            }
            Err(Error::Unavailable(cause) | Error::Indeterminate(cause) | Error::InvalidResponse(cause)) => {
                Err(GateError::Unreachable(cause))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Makes one long poll. Returns `None` if `deadline` passes first.
    async fn poll(&self, id: Id, wait_seconds: u64, deadline: Option<Instant>) -> Option<Result<Approval>> {
        let poll = self.client.poll_approval(id, wait_seconds);
        let result = match deadline {
            Some(deadline) => timeout_at(deadline, poll).await.ok()?,
            None => poll.await,
        };
        Some(result.map(|response| response.value))
    }

    /// Returns the request with its receipt, or in its current state if it is no longer approved.
    async fn consume(&mut self, id: Id, deadline: Option<Instant>) -> Result<Approval> {
        let client = self.client.with_deadline(capped_deadline(RETRY_TIMEOUT, deadline));
        let SubmitBody { action, arguments, context, namespace, mode, .. } = self.body.clone();
        let body = ConsumeBody { attempt: self.attempt.clone(), action, arguments, context, namespace, mode };

        self.may_have_consumed = true;
        match client.consume(id, &body).await {
            Ok(response) => Ok(Approval { receipt: Some(response.value.receipt), ..response.value.request }),
            Err(error)
                if matches!(error.code(), Some(RefusalCode::QuorumLost | RefusalCode::NotApproved)) =>
            {
                Ok(client.get_approval(id).await?.value)
            }
            Err(error) => Err(error),
        }
    }

    /// Moves the attempt id and the receipt into a [`Release`]. Without them, this gate can neither
    /// release the call again nor report that it did not run.
    fn release(&mut self, request: Approval) -> Release {
        let attempt = std::mem::replace(&mut self.attempt, random_label());
        self.may_have_consumed = false;
        self.request = Some(Approval { receipt: None, ..request.clone() });
        Release { request, client: self.client.clone(), attempt }
    }
}

async fn report_outcome(
    client: &Client,
    id: Id,
    attempt: Label,
    state: OutcomeState,
    detail: Option<&str>,
) -> Result<()> {
    let detail = detail.map(|detail| shorten(detail, MAX_DETAIL_CHARS));
    client.report_outcome(id, &OutcomeBody { attempt, state, detail }).await?;
    Ok(())
}

/// Returns the instant `timeout` from now, or `deadline` if that is sooner.
fn capped_deadline(timeout: Duration, deadline: Option<Instant>) -> Instant {
    let timeout_end = Instant::now() + timeout;
    deadline.map_or(timeout_end, |deadline| deadline.min(timeout_end))
}
