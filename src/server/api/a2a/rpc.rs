//! JSON-RPC's envelope, and the one place where a refusal gets its A2A error.

use bytes::Bytes;
use countersign_core::json::read_body;
use countersign_core::name::NAME_LIMIT;
use countersign_core::{Code, Json, Refusal};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::server::api::{Body, Reply};

#[derive(Deserialize)]
pub struct Envelope {
    jsonrpc: String,
    pub id: CallId,
    pub method: String,
    #[serde(default)]
    pub params: Raw,
}

/// JSON that is still to be read, once it is known as what.
#[derive(Default, Deserialize)]
pub struct Raw(Option<Box<RawValue>>);

impl Raw {
    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    pub fn into_bytes(self) -> Bytes {
        self.0.map_or_else(Bytes::new, |raw| String::from(Box::<str>::from(raw)).into())
    }
}

/// The id of a call. One without would get no answer, and no method here is of use without one.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CallId(Json);

impl Envelope {
    pub fn read(body: &[u8]) -> Result<Self, Failure> {
        let envelope: Self = read_body(body).map_err(|refusal| {
            Failure::of(if Json::parse(body).is_ok() { Kind::Request } else { Kind::Parse }, refusal)
        })?;
        let id = envelope.id.0.as_str();
        if id.len() > NAME_LIMIT || !matches!(id.as_bytes(), [b'"' | b'-' | b'0'..=b'9', ..]) {
            return Err(
                Kind::Request.because(format!("id: use a number or a string, within {NAME_LIMIT} bytes"))
            );
        }
        if envelope.jsonrpc != "2.0" {
            return Err(Kind::Request.because(r#"jsonrpc: use "2.0""#));
        }
        Ok(envelope)
    }
}

#[derive(Serialize)]
struct Response<'a> {
    jsonrpc: &'static str,
    id: Option<&'a CallId>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Result(Value),
    Error(Value),
}

fn response(id: Option<&CallId>, outcome: Outcome) -> String {
    serde_json::to_string(&Response { jsonrpc: "2.0", id, outcome }).expect("a response is plain JSON")
}

fn whole(text: String) -> Body {
    Body::Whole(text.into())
}

impl CallId {
    pub fn reply(&self, result: Value) -> Reply {
        Reply::new("application/json", whole(response(Some(self), Outcome::Result(result))))
    }

    /// One server-sent event.
    pub fn frame(&self, answer: Result<Value, Failure>) -> String {
        let outcome = answer.map_or_else(|failure| failure.outcome(), Outcome::Result);
        format!("data: {}\n\n", response(Some(self), outcome))
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Parse,
    Request,
    NoSuchMethod,
    Params,
    Internal,
    NoSuchTask,
    NotCancelable,
    NoPush,
    Unsupported,
    ContentType,
    Version,
}

impl Kind {
    /// The code and the reason that the protocol gives it.
    fn spelling(self) -> (i32, &'static str) {
        match self {
            Self::Parse => (-32700, "INVALID_REQUEST"),
            Self::Request => (-32600, "INVALID_REQUEST"),
            Self::NoSuchMethod => (-32601, "METHOD_NOT_FOUND"),
            Self::Params => (-32602, "INVALID_PARAMS"),
            Self::Internal => (-32603, "INTERNAL_ERROR"),
            Self::NoSuchTask => (-32001, "TASK_NOT_FOUND"),
            Self::NotCancelable => (-32002, "TASK_NOT_CANCELABLE"),
            Self::NoPush => (-32003, "PUSH_NOTIFICATION_NOT_SUPPORTED"),
            Self::Unsupported => (-32004, "UNSUPPORTED_OPERATION"),
            Self::ContentType => (-32005, "CONTENT_TYPE_NOT_SUPPORTED"),
            Self::Version => (-32009, "VERSION_NOT_SUPPORTED"),
        }
    }

    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure::of(self, Code::Invalid.because(message))
    }
}

pub struct Failure {
    kind: Kind,
    refusal: Refusal,
}

impl Failure {
    pub fn of(kind: Kind, refusal: Refusal) -> Self {
        Self { kind, refusal }
    }

    pub fn no_push() -> Self {
        Kind::NoPush.because("this node pushes no notifications: follow the task with SubscribeToTask")
    }

    fn outcome(&self) -> Outcome {
        let (code, reason) = self.kind.spelling();
        let detail = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "domain": "a2a-protocol.org",
            "reason": reason,
            "metadata": {"code": self.refusal.code.public()},
        });
        Outcome::Error(json!({"code": code, "message": self.refusal.message, "data": [detail]}))
    }

    /// What proxies and HTTP clients act on keeps the status and headers that the API gives it.
    pub fn reply(self, id: Option<&CallId>) -> Reply {
        let body = whole(response(id, self.outcome()));
        let plain = Reply::from(self.refusal);
        let kept = matches!(plain.status.as_u16(), 401 | 403 | 429 | 503);
        Reply { status: if kept { plain.status } else { StatusCode::OK }, body, ..plain }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        use Code::*;
        let kind = match refusal.code {
            NotFound => Kind::NoSuchTask,
            Invalid | TooLarge | IdempotencyConflict | DigestMismatch | SimulateOnly => Kind::Params,
            AlreadyConsumed | NotApproved | QuorumLost | NotHome => Kind::Unsupported,
            Unauthenticated | Forbidden | AgentIdRefused => Kind::Request,
            _ => Kind::Internal,
        };
        Self { kind, refusal }
    }
}
