//! JSON-RPC's request and response objects, and the one place where an error gets its A2A code.

use bytes::Bytes;
use countersign_core::api::ErrorCode;
use countersign_core::base::MAX_NAME_LENGTH;
use countersign_core::base::json::parse_body;
use countersign_core::{Error, Json, RefusalCode};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::server::api::HttpResponse;

#[derive(Deserialize)]
pub struct RpcRequest {
    jsonrpc: String,
    /// This is required. A notification has no id and gets no response, and no method here is useful so.
    pub id: RpcId,
    pub method: String,
    #[serde(default)]
    pub params: RawJson,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RpcId(Json);

/// Optional JSON that is parsed later, once its type is known.
#[derive(Default, Deserialize)]
pub struct RawJson(Option<Box<RawValue>>);

impl RawJson {
    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    pub fn into_bytes(self) -> Bytes {
        self.0.map_or_else(Bytes::new, |raw| String::from(Box::<str>::from(raw)).into())
    }
}

impl RpcRequest {
    pub fn parse(body: &[u8]) -> Result<Self, RpcError> {
        let request: Self = parse_body(body).map_err(|refusal| {
            let kind = if Json::parse(body).is_ok() { ErrorKind::InvalidRequest } else { ErrorKind::Parse };
            RpcError::new(kind, refusal.into())
        })?;

        let id = request.id.0.as_str();
        let is_string_or_number = matches!(id.as_bytes(), [b'"' | b'-' | b'0'..=b'9', ..]);
        if !is_string_or_number || id.len() > MAX_NAME_LENGTH {
            let message = format!("id: use a number or a string, within {MAX_NAME_LENGTH} bytes");
            return Err(ErrorKind::InvalidRequest.error(message));
        }
        if request.jsonrpc != "2.0" {
            return Err(ErrorKind::InvalidRequest.error(r#"jsonrpc: use "2.0""#));
        }
        Ok(request)
    }
}

#[derive(Serialize)]
struct RpcResponse<'a, T> {
    jsonrpc: &'static str,
    id: Option<&'a RpcId>,
    #[serde(flatten)]
    outcome: Outcome<T>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<T> {
    Result(T),
    Error { code: i32, message: String, data: [ErrorInfo; 1] },
}

/// A `google.rpc.ErrorInfo`, which is how A2A gives the details of an error.
#[derive(Serialize)]
struct ErrorInfo {
    #[serde(rename = "@type")]
    type_url: &'static str,
    domain: &'static str,
    reason: &'static str,
    metadata: ErrorMetadata,
}

#[derive(Serialize)]
struct ErrorMetadata {
    /// The code that the HTTP API would give.
    code: ErrorCode,
}

impl<'a, T> RpcResponse<'a, T> {
    fn new(id: Option<&'a RpcId>, result: Result<T, &RpcError>) -> Self {
        let outcome = match result {
            Ok(result) => Outcome::Result(result),
            Err(RpcError { kind, error }) => {
                let (code, reason) = kind.code_and_reason();
                let info = ErrorInfo {
                    type_url: "type.googleapis.com/google.rpc.ErrorInfo",
                    domain: "a2a-protocol.org",
                    reason,
                    metadata: ErrorMetadata { code: ErrorCode::of(error) },
                };
                Outcome::Error { code, message: error.to_string(), data: [info] }
            }
        };
        Self { jsonrpc: "2.0", id, outcome }
    }
}

impl RpcId {
    pub fn respond(&self, result: impl Serialize) -> HttpResponse {
        HttpResponse::json(&RpcResponse::new(Some(self), Ok(result)))
    }

    /// One response as a server-sent event.
    pub fn event<T: Serialize>(&self, result: Result<T, &RpcError>) -> String {
        let response =
            serde_json::to_string(&RpcResponse::new(Some(self), result)).expect("a response is plain JSON");
        format!("data: {response}\n\n")
    }
}

#[derive(Clone, Copy)]
pub enum ErrorKind {
    Parse,
    InvalidRequest,
    MethodNotFound,
    InvalidParams,
    Internal,
    TaskNotFound,
    TaskNotCancelable,
    PushNotSupported,
    UnsupportedOperation,
    ContentTypeNotSupported,
    VersionNotSupported,
}

impl ErrorKind {
    fn code_and_reason(self) -> (i32, &'static str) {
        match self {
            Self::Parse => (-32700, "INVALID_REQUEST"),
            Self::InvalidRequest => (-32600, "INVALID_REQUEST"),
            Self::MethodNotFound => (-32601, "METHOD_NOT_FOUND"),
            Self::InvalidParams => (-32602, "INVALID_PARAMS"),
            Self::Internal => (-32603, "INTERNAL_ERROR"),
            Self::TaskNotFound => (-32001, "TASK_NOT_FOUND"),
            Self::TaskNotCancelable => (-32002, "TASK_NOT_CANCELABLE"),
            Self::PushNotSupported => (-32003, "PUSH_NOTIFICATION_NOT_SUPPORTED"),
            Self::UnsupportedOperation => (-32004, "UNSUPPORTED_OPERATION"),
            Self::ContentTypeNotSupported => (-32005, "CONTENT_TYPE_NOT_SUPPORTED"),
            Self::VersionNotSupported => (-32009, "VERSION_NOT_SUPPORTED"),
        }
    }

    /// An error of this kind for a mistake by the caller.
    pub fn error(self, message: impl Into<String>) -> RpcError {
        RpcError::new(self, Error::invalid(message))
    }
}

pub struct RpcError {
    kind: ErrorKind,
    error: Error,
}

impl RpcError {
    pub fn new(kind: ErrorKind, error: Error) -> Self {
        Self { kind, error }
    }

    /// JSON-RPC reports errors with status 200. The statuses that proxies and HTTP clients act on are kept,
    /// along with their headers.
    pub fn into_response(self, id: Option<&RpcId>) -> HttpResponse {
        let body = HttpResponse::json(&RpcResponse::<()>::new(id, Err(&self))).body;
        let plain = HttpResponse::from(self.error);
        let status = if matches!(plain.status.as_u16(), 401 | 403 | 429 | 503) {
            plain.status
        } else {
            StatusCode::OK
        };
        HttpResponse { status, body, ..plain }
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        use RefusalCode::*;
        let Error::Refused(refusal) = &error else { return Self::new(ErrorKind::Internal, error) };
        let kind = match refusal.code {
            NotFound => ErrorKind::TaskNotFound,
            Invalid | TooLarge | IdempotencyConflict | DigestMismatch | SimulateOnly => {
                ErrorKind::InvalidParams
            }
            AlreadyConsumed | NotApproved | QuorumLost | NotHome | Erased => ErrorKind::UnsupportedOperation,
            Unauthenticated | Forbidden | AgentIdRefused | Suspended => ErrorKind::InvalidRequest,
            _ => ErrorKind::Internal,
        };
        Self::new(kind, error)
    }
}
