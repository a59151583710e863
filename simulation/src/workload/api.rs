//! API requests and responses, and the interface through which they reach simulated or real nodes.

use bytes::Bytes;
use countersign_core::api::ErrorCode;
use countersign_core::base::signature::SigningSecret;
use countersign_core::model::NodeId;
use countersign_core::{RefusalCode, Timestamp};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::BoxStream;
use hyper::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::history::LogicalTime;

/// The credential of the owner of the `default` tenant. Every node must be configured with it.
pub const OPERATOR_API_KEY: &str = "the-operator-api-key";
pub const OPERATOR_HMAC_SECRET: &str = "the-operator-hmac-secret";

/// Connects a client to the nodes, which may be simulated or real.
pub trait Transport {
    /// Returns `None` if the connection was refused or lost.
    fn send(&self, node: NodeId, request: ApiRequest) -> LocalBoxFuture<'_, Option<StreamingResponse>>;

    fn now(&self) -> Timestamp;

    /// Adds a line to the run's transcript.
    fn log(&self, line: std::fmt::Arguments<'_>);
}

#[derive(Clone)]
pub struct ApiRequest {
    pub method: Method,
    /// Includes the query, if there is one.
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl ApiRequest {
    pub fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

/// A response whose body has not been read yet.
pub struct StreamingResponse {
    pub status: u16,
    pub body: BoxStream<'static, Bytes>,
}

/// The result of an API call, including a call that got no response.
#[derive(Clone, Debug)]
pub struct ApiResponse {
    pub started: LogicalTime,
    pub finished: LogicalTime,
    /// The HTTP status, or [`ApiResponse::MISSING`].
    pub status: u16,
    pub text: String,
    /// The parsed body, or null if it is not JSON.
    pub json: Value,
}

impl ApiResponse {
    /// The status of a call that timed out or lost its connection.
    pub const MISSING: u16 = 0;

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.text)
    }

    pub fn refusal_code(&self) -> Option<RefusalCode> {
        self.json["code"].as_str()?.parse().ok()
    }

    fn has_code(&self, code: ErrorCode) -> bool {
        self.json["code"] == code.as_str()
    }

    /// Whether the node promises that the call had no effect, for a reason that may soon go away.
    pub fn is_transient_refusal(&self) -> bool {
        self.has_code(ErrorCode::Overloaded)
            || matches!(self.refusal_code(), Some(RefusalCode::StaleSignature | RefusalCode::FutureSignature))
    }

    /// Whether the call must be repeated to get a definite result.
    pub fn needs_retry(&self) -> bool {
        self.status == Self::MISSING || self.has_code(ErrorCode::Unavailable) || self.is_transient_refusal()
    }
}

#[derive(Clone)]
pub struct Credential {
    api_key: String,
    pub(super) secret: SigningSecret,
    /// The only node that accepts this credential. `None` means any node of the cluster.
    pub(super) node: Option<NodeId>,
}

impl Credential {
    /// The operator of the cluster.
    pub fn operator() -> Self {
        Self {
            api_key: OPERATOR_API_KEY.into(),
            secret: SigningSecret::Hmac(OPERATOR_HMAC_SECRET.into()),
            node: None,
        }
    }

    /// The operator of a node outside the cluster.
    pub(super) fn operator_of(node: NodeId) -> Self {
        Self { node: Some(node), ..Self::operator() }
    }

    /// Reads the JSON of a credential that a node has just issued.
    pub(super) fn from_issued(issued: &Value) -> Self {
        let field = |name: &str| issued[name].as_str().unwrap_or_default();
        Self {
            api_key: field("api_key").into(),
            secret: SigningSecret::Hmac(field("secret").into()),
            node: None,
        }
    }

    /// Builds an unsigned request. `path` is relative to `/api/v1`.
    pub fn request(&self, method: Method, path: &str, body: impl ToString) -> ApiRequest {
        let headers = vec![("x-api-key", self.api_key.clone())];
        ApiRequest { method, path: format!("/api/v1{path}"), headers, body: body.to_string() }
    }

    pub fn get(&self, path: &str) -> ApiRequest {
        self.request(Method::GET, path, "")
    }

    pub fn post(&self, path: &str, body: impl ToString) -> ApiRequest {
        self.request(Method::POST, path, body)
    }
}
