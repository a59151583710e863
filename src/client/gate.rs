//! One action, from asking to its reported outcome.
//!
//! Only a [`Release`] permits running, and only a receipt makes one. A gate keeps one idempotency key
//! and one attempt, so however often a call is repeated it makes one request and is released once.

use std::time::Duration;

use countersign_core::approval::wire::{Approval, ConsumeBody, OutcomeBody, SubmitBody};
use countersign_core::approval::{OutcomeState, Status};
use countersign_core::name::shorten;
use countersign_core::{Code, Id, Label};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Client, Error, PATIENCE, Result, now, random_label};

/// Seconds that one long poll lasts. It is also how soon a node that has frozen is noticed.
const POLL: u64 = 10;

/// The pause before asking again after a failure.
const PAUSE: Duration = Duration::from_millis(250);

/// Someone is waiting to leave, and a request that is not cancelled still expires.
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);

/// Characters of an outcome's detail, which at four bytes each fit the node's limit.
const DETAIL_LIMIT: usize = 1000;

/// News while waiting.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// It waits for people: at first, and then whenever its votes change or a node is back.
    Pending { request: &'a Approval, link: &'a str },
    /// No node answers, and the gate keeps trying.
    Lost(&'a Error),
}

/// Why the action must not run. The text may hold an approver's reason, exactly as written.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    /// Denied, expired or cancelled.
    #[error("{}", tell_closed(.0))]
    Closed(Box<Approval>),
    /// The deadline came first. The request stays open.
    #[error("approval is still pending at {link}")]
    Pending { link: String },
    /// The request stays open.
    #[error("only a simulation was approved")]
    SimulateOnly,
    /// Another attempt consumed it, so running again takes a new key.
    #[error("its approval has already been used")]
    Used,
    /// No node answered the submit.
    #[error("no node answered: {0}")]
    NoNode(String),
    #[error(transparent)]
    Failed(#[from] Error),
}

fn tell_closed(request: &Approval) -> String {
    let by = request.decided_by.as_ref().filter(|_| request.status != Status::Expired);
    let by = by.map(|by| format!(" by {by}")).unwrap_or_default();
    let reason = request.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    match request.status {
        Status::Expired => format!("the request expired{reason}"),
        status => format!("the request was {status}{by}{reason}"),
    }
}

/// Leave to run the action, once.
pub struct Release {
    pub request: Approval,
    pub receipt: String,
    client: Client,
    attempt: Label,
}

impl Release {
    /// Records what came of the action, riding out a restart.
    pub async fn report(self, state: OutcomeState, detail: Option<&str>) -> Result<()> {
        let client = self.client.until(Instant::now() + PATIENCE);
        report(&client, self.request.id, self.attempt, state, detail).await
    }
}

async fn report(
    client: &Client,
    id: Id,
    attempt: Label,
    state: OutcomeState,
    detail: Option<&str>,
) -> Result<()> {
    let detail = detail.map(|detail| shorten(detail, DETAIL_LIMIT));
    client.report(id, &OutcomeBody { attempt, state, detail }).await.map(drop)
}

pub struct Gate {
    client: Client,
    body: SubmitBody,
    key: Label,
    attempt: Label,
    /// Whether a call with the attempt may have consumed the request, unheard.
    attempted: bool,
    request: Option<Approval>,
}

impl Gate {
    /// A gate for a new request.
    pub fn new(client: Client, body: SubmitBody) -> Self {
        Self::with_key(client, body, random_label())
    }

    /// A gate that picks up the request submitted under `key` with this same body, if there is one.
    pub fn with_key(client: Client, body: SubmitBody, key: Label) -> Self {
        let body = SubmitBody { attempt: None, ..body };
        Self { client, body, key, attempt: random_label(), attempted: false, request: None }
    }

    /// The request as last seen.
    pub fn request(&self) -> Option<&Approval> {
        self.request.as_ref()
    }

    /// Asks, waits and consumes, by `deadline` or else for as long as the request lives. A call that
    /// policy allows takes one round trip.
    ///
    /// If this is dropped or stops, the gate can be passed again or cancelled.
    pub async fn pass(
        &mut self,
        deadline: Option<Instant>,
        mut tell: impl FnMut(Progress<'_>),
    ) -> Result<Release, Stop> {
        let mut request = match self.request.clone() {
            Some(request) => request,
            None => self.submit(deadline).await?,
        };
        let (mut told, mut lost) = (None, None);
        loop {
            if let Some(receipt) = request.receipt.take() {
                // The release owns the attempt now, so this gate can neither repeat nor retract it.
                let attempt = std::mem::replace(&mut self.attempt, random_label());
                (self.attempted, self.request) = (false, Some(request.clone()));
                return Ok(Release { request, receipt, client: self.client.clone(), attempt });
            }
            self.request = Some(request.clone());
            let link = self.client.review_link(&request);
            match request.status {
                Status::Denied | Status::Expired | Status::Cancelled => {
                    return Err(Stop::Closed(request.into()));
                }
                Status::Consumed if !self.attempted => return Err(Stop::Used),
                Status::Pending if lost.is_none() => {
                    let tally = (request.quorum.received, request.quorum.required);
                    if told.replace(tally) != Some(tally) {
                        tell(Progress::Pending { request: &request, link: &link });
                    }
                }
                _ => {}
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(lost.map_or(Stop::Pending { link }, Stop::Failed));
            }

            let step = match request.status {
                Status::Pending => {
                    let poll = self.client.wait(request.id, if lost.is_some() { 0 } else { POLL });
                    let polled = match deadline {
                        Some(deadline) => timeout_at(deadline, poll).await,
                        None => Ok(poll.await),
                    };
                    let Ok(reply) = polled else { continue };
                    reply.map(|reply| reply.value)
                }
                _ => self.consume(request.id, deadline).await,
            };
            match step {
                Ok(latest) => (request, lost) = (latest, None),
                Err(error) if error.code() == Some(Code::SimulateOnly) => return Err(Stop::SimulateOnly),
                Err(error) if error.code() == Some(Code::AlreadyConsumed) => return Err(Stop::Used),
                // Past its expiry there is nothing left to wait for.
                Err(error) if error.is_passing() && now() < request.expires_at => {
                    if lost.is_none() {
                        tell(Progress::Lost(&error));
                    }
                    (told, lost) = (None, Some(error));
                    sleep_until(within(PAUSE, deadline)).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn submit(&mut self, deadline: Option<Instant>) -> Result<Approval, Stop> {
        let client = self.client.until(within(PATIENCE, deadline));
        let body = SubmitBody { attempt: Some(self.attempt.clone()), ..self.body.clone() };
        self.attempted = true;
        let mut reply = client.submit(&body, &self.key).await;
        match reply.as_ref().err().and_then(Error::code) {
            Some(Code::AlreadyConsumed) => return Err(Stop::Used),
            // The refusal is about consuming, and does not name the request.
            Some(Code::QuorumLost | Code::NotApproved | Code::SimulateOnly) => {
                reply = client.submit(&self.body, &self.key).await;
            }
            _ => {}
        }
        let request = reply.map_err(|error| match error {
            Error::Unavailable(cause) | Error::Unknown(cause) | Error::Unreadable(cause) => {
                Stop::NoNode(cause)
            }
            error => error.into(),
        })?;
        self.attempted = false;
        Ok(request.value)
    }

    /// The request with its receipt, or as it stands if it is no longer approved.
    async fn consume(&mut self, id: Id, deadline: Option<Instant>) -> Result<Approval> {
        let client = self.client.until(within(PATIENCE, deadline));
        let SubmitBody { action, arguments, namespace, mode, .. } = self.body.clone();
        let body = ConsumeBody { attempt: self.attempt.clone(), action, arguments, namespace, mode };
        self.attempted = true;
        match client.consume(id, &body).await {
            Ok(reply) => Ok(Approval { receipt: Some(reply.value.receipt), ..reply.value.request }),
            Err(error) if matches!(error.code(), Some(Code::QuorumLost | Code::NotApproved)) => {
                Ok(client.approval(id).await?.value)
            }
            Err(error) => Err(error),
        }
    }

    /// Gives up on the action. Afterwards its request is closed, and if this gate consumed it without
    /// hearing so, the outcome says that it did not run.
    pub async fn cancel(&mut self, reason: &str) -> Result<()> {
        let client = self.client.until(Instant::now() + CANCEL_PATIENCE);
        let id = match &self.request {
            Some(request) => request.id,
            // The submit may have arrived, and only its key can find the request.
            None if self.attempted => client.submit(&self.body, &self.key).await?.id,
            None => return Ok(()),
        };
        let Err(error) = client.cancel(id, Some(reason.into())).await else { return Ok(()) };
        let request = client.approval(id).await.map_err(|_| error.clone())?;
        match request.status {
            Status::Pending | Status::Approved => Err(error),
            Status::Consumed if self.attempted => {
                let detail = format!("not run: {reason}");
                report(&client, id, self.attempt.clone(), OutcomeState::Failed, Some(&detail)).await
            }
            _ => Ok(()),
        }
    }
}

/// `span` from now, or `deadline` if that is sooner.
fn within(span: Duration, deadline: Option<Instant>) -> Instant {
    let end = Instant::now() + span;
    deadline.map_or(end, |deadline| deadline.min(end))
}
