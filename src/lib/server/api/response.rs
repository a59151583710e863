//! HTTP responses, and the one place where an error gets its status.

use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use countersign_actors::{ChangeOutcome, Permit};
use countersign_core::api::{EmptyBody, ErrorBody, ErrorCode, Proposed};
use countersign_core::model::ChangeEffect;
use countersign_core::{Error, Label, RefusalCode};
use futures_util::stream::{BoxStream, Stream, poll_fn};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub(super) const KEEPALIVE_COMMENT: Bytes = Bytes::from_static(b":keepalive\n\n");

pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Whole(Bytes),
    Stream(BoxStream<'static, Bytes>),
}

/// A body that holds an admission permit until the connection has sent all of it.
struct BodyWithPermit {
    bytes: Bytes,
    _permit: Permit,
}

impl AsRef<[u8]> for BodyWithPermit {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[derive(Serialize)]
struct WithProposal<T> {
    #[serde(flatten)]
    body: T,
    #[serde(flatten)]
    proposed: Proposed,
}

impl HttpResponse {
    pub(crate) fn new(content_type: &'static str, body: Body) -> Self {
        Self { status: StatusCode::OK, headers: HeaderMap::with_capacity(4), body }
            .with_header(header::CONTENT_TYPE, content_type)
    }

    pub(crate) fn no_content() -> Self {
        Self { status: StatusCode::NO_CONTENT, headers: HeaderMap::new(), body: Body::Whole(Bytes::new()) }
    }

    pub(super) fn text(text: impl Into<Bytes>) -> Self {
        Self::new("text/plain; charset=utf-8", Body::Whole(text.into()))
    }

    pub(super) fn json(value: &impl Serialize) -> Self {
        let mut body = Vec::with_capacity(2048);
        serde_json::to_writer(&mut body, value).expect("API types are plain JSON");
        Self::new("application/json", Body::Whole(body.into()))
    }

    /// Server-sent events, with a comment every `keepalive` and headers that stop a proxy from buffering.
    pub(crate) fn events(frames: impl Stream<Item = Bytes> + Send + 'static, keepalive: Duration) -> Self {
        let mut ticks = interval_at(Instant::now() + keepalive, keepalive);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut frames = Box::pin(frames);
        let with_keepalives = poll_fn(move |context| match ticks.poll_tick(context) {
            Poll::Ready(_) => Poll::Ready(Some(KEEPALIVE_COMMENT)),
            Poll::Pending => frames.as_mut().poll_next(context),
        });
        Self::new("text/event-stream", Body::Stream(Box::pin(with_keepalives)))
            .with_header(header::CACHE_CONTROL, "no-cache")
            .with_header(HeaderName::from_static("x-accel-buffering"), "no")
    }

    /// The response to an administrative change. If the change has to wait for votes, the status is 202
    /// and the body also has the proposal.
    pub(super) fn for_change(outcome: ChangeOutcome, body: impl Serialize) -> Self {
        if let Some(approval) = outcome.approval {
            return Self::json(&WithProposal { body, proposed: Proposed { approval } })
                .with_status(StatusCode::ACCEPTED);
        }
        let created = matches!(
            outcome.effect,
            ChangeEffect::Created | ChangeEffect::Invite { .. } | ChangeEffect::Grant(_)
        );
        Self::json(&body).created_if(created).with_etag(outcome.etag)
    }

    pub(super) fn for_deletion(outcome: ChangeOutcome) -> Self {
        if outcome.approval.is_some() { Self::for_change(outcome, EmptyBody {}) } else { Self::no_content() }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(super) fn created_if(self, created: bool) -> Self {
        self.with_status(if created { StatusCode::CREATED } else { StatusCode::OK })
    }

    pub(super) fn with_etag(self, tag: Option<Label>) -> Self {
        match tag {
            Some(tag) => self.with_computed_header(header::ETAG, format!("\"{tag}\"")),
            None => self,
        }
    }

    pub(crate) fn with_header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    /// For a value that the node composed itself. One that a header cannot hold is left out.
    pub(crate) fn with_computed_header(mut self, name: HeaderName, value: String) -> Self {
        if let Ok(value) = value.try_into() {
            self.headers.insert(name, value);
        }
        self
    }

    /// Keeps the response out of caches by default, and stops a browser from treating its text as a page.
    pub(crate) fn with_security_headers(mut self) -> Self {
        self.headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        self.with_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
    }

    /// How many bytes of its body are in memory. A stream has none yet.
    pub(super) fn buffered_size(&self) -> usize {
        match &self.body {
            Body::Whole(bytes) => bytes.len(),
            Body::Stream(_) => 0,
        }
    }

    /// Holds `permit` until the last byte of the body has left the node.
    pub(super) fn holding(self, permit: Option<Permit>) -> Self {
        let body = match (self.body, permit) {
            (Body::Whole(bytes), Some(permit)) => {
                Body::Whole(Bytes::from_owner(BodyWithPermit { bytes, _permit: permit }))
            }
            (body, _) => body,
        };
        Self { body, ..self }
    }
}

pub(super) fn status_of(code: ErrorCode) -> StatusCode {
    use RefusalCode::*;
    let code = match code {
        ErrorCode::Refused(code) => code,
        ErrorCode::Overloaded => return StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Unavailable | ErrorCode::IntegrityFailed => return StatusCode::SERVICE_UNAVAILABLE,
    };
    match code {
        Invalid => StatusCode::BAD_REQUEST,
        Unauthenticated | SignatureRequired | NoSigningKey | BadSignature | StaleSignature
        | FutureSignature | SignatureReplay => StatusCode::UNAUTHORIZED,
        Forbidden | AgentIdRefused | SelfApproval | NotEligible | Suspended => StatusCode::FORBIDDEN,
        NotFound => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Timeout => StatusCode::REQUEST_TIMEOUT,
        Conflict | IdempotencyConflict | DigestMismatch | NotPending | AlreadyVoted | AlreadyConsumed
        | NotApproved | SimulateOnly | QuorumLost | NotHome | Erased => StatusCode::CONFLICT,
        PreconditionFailed => StatusCode::PRECONDITION_FAILED,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        QuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
    }
}

impl From<Error> for HttpResponse {
    fn from(error: Error) -> Self {
        let body = ErrorBody::from(error);
        let response = Self::json(&body).with_status(status_of(body.code));
        match response.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.with_header(header::RETRY_AFTER, "1")
            }
            StatusCode::UNAUTHORIZED => response.with_header(header::WWW_AUTHENTICATE, "Bearer"),
            _ => response,
        }
    }
}
