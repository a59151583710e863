//! Replies, and the one place where a refusal gets its status.

use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use countersign_actors::{ChangeOutcome, Permit};
use countersign_core::admin::Enacted;
use countersign_core::approval::Status;
use countersign_core::approval::wire::Approval;
use countersign_core::{Code, Refusal, Result};
use futures_util::stream::{BoxStream, Stream, poll_fn};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Whole(Bytes),
    Stream(BoxStream<'static, Bytes>),
}

impl Reply {
    pub(super) fn new(content_type: &'static str, body: Body) -> Self {
        Self { status: StatusCode::OK, headers: HeaderMap::with_capacity(4), body }
            .with(header::CONTENT_TYPE, content_type)
    }

    pub(super) fn empty() -> Self {
        Self { status: StatusCode::NO_CONTENT, headers: HeaderMap::new(), body: Body::Whole(Bytes::new()) }
    }

    pub(super) fn text(text: impl Into<Bytes>) -> Self {
        Self::new("text/plain; charset=utf-8", Body::Whole(text.into()))
    }

    pub(super) fn json(value: &impl Serialize) -> Self {
        let mut body = Vec::with_capacity(2048);
        serde_json::to_writer(&mut body, value).expect("wire types are plain JSON");
        Self::new("application/json", Body::Whole(body.into()))
    }

    /// Server-sent events, which no proxy may hold back, with a comment every `keepalive`.
    pub(super) fn events(frames: impl Stream<Item = Bytes> + Send + 'static, keepalive: Duration) -> Self {
        let mut ticks = interval_at(Instant::now() + keepalive, keepalive);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut frames = Box::pin(frames);
        let kept_alive = poll_fn(move |context| match ticks.poll_tick(context) {
            Poll::Ready(_) => Poll::Ready(Some(Bytes::from_static(b":keepalive\n\n"))),
            Poll::Pending => frames.as_mut().poll_next(context),
        });
        Self::new("text/event-stream", Body::Stream(Box::pin(kept_alive)))
            .with(header::CACHE_CONTROL, "no-cache")
            .with(HeaderName::from_static("x-accel-buffering"), "no")
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(super) fn created_if(self, created: bool) -> Self {
        self.with_status(if created { StatusCode::CREATED } else { StatusCode::OK })
    }

    pub(super) fn with(mut self, name: impl Into<HeaderName>, value: &'static str) -> Self {
        self.headers.insert(name.into(), HeaderValue::from_static(value));
        self
    }

    /// For a value that the node composed, and that is known to be fit for a header.
    pub(super) fn with_made(mut self, name: HeaderName, value: String) -> Self {
        self.headers.extend(value.try_into().ok().map(|value| (name, value)));
        self
    }

    /// The bytes that it holds. A stream holds none yet.
    pub(super) fn size(&self) -> usize {
        if let Body::Whole(bytes) = &self.body { bytes.len() } else { 0 }
    }

    /// Keeps `room` taken until the last of the body has left the node.
    pub(super) fn keeping(self, room: Option<Permit>) -> Self {
        struct Kept {
            bytes: Bytes,
            _room: Permit,
        }
        impl AsRef<[u8]> for Kept {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        let body = match (self.body, room) {
            (Body::Whole(bytes), Some(_room)) => Body::Whole(Bytes::from_owner(Kept { bytes, _room })),
            (body, _) => body,
        };
        Self { body, ..self }
    }

    /// With what keeps a reply out of caches, and a browser from taking its text for a page.
    pub(super) fn guarded(mut self) -> Self {
        self.headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        self.with(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
    }

    /// The reply to a change: `body`, and 202 with the proposal if it has to wait for one.
    pub(super) fn changed<T>(changed: &ChangeOutcome<T>, body: &impl Serialize) -> Result<Self> {
        #[derive(Serialize)]
        struct Proposed<'a, B> {
            #[serde(flatten)]
            body: &'a B,
            approval: &'a Approval,
        }
        Ok(match &changed.approval {
            Some(approval) => Self::json(&Proposed { body, approval }).with_status(StatusCode::ACCEPTED),
            None => Self::json(body).created_if(matches!(
                changed.enacted,
                Enacted::Created | Enacted::Invite { .. } | Enacted::Grant(_)
            )),
        })
    }

    pub(super) fn removed<T>(changed: &ChangeOutcome<T>) -> Result<Self> {
        match changed.approval {
            Some(_) => Self::changed(changed, &countersign_core::identity::wire::Nothing {}),
            None => Ok(Self::empty()),
        }
    }
}

fn status_of(code: Code) -> StatusCode {
    use Code::*;
    match code {
        Invalid => StatusCode::BAD_REQUEST,
        Unauthenticated | SignatureRequired | NoSigningKey | BadSignature | StaleSignature
        | FutureSignature | SignatureReplay => StatusCode::UNAUTHORIZED,
        Forbidden | AgentIdRefused | SelfApproval | NotEligible => StatusCode::FORBIDDEN,
        NotFound => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Timeout => StatusCode::REQUEST_TIMEOUT,
        Conflict | IdempotencyConflict | DigestMismatch | NotPending | AlreadyVoted | AlreadyConsumed
        | NotApproved | SimulateOnly | QuorumLost | NotHome => StatusCode::CONFLICT,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        QuotaExceeded | Overloaded => StatusCode::TOO_MANY_REQUESTS,
        Unavailable | IntegrityFailed | Storage | Outdated | Misplaced => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal { message, code, status }: Refusal) -> Self {
        #[derive(Serialize)]
        struct Error {
            error: String,
            code: Code,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<Status>,
        }
        let reply =
            Self::json(&Error { error: message, code: code.public(), status }).with_status(status_of(code));
        match reply.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                reply.with(header::RETRY_AFTER, "1")
            }
            StatusCode::UNAUTHORIZED => reply.with(header::WWW_AUTHENTICATE, "Bearer"),
            _ => reply,
        }
    }
}
