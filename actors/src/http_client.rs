//! The [`HttpClient`] trait, through which the node calls the URLs that tenants give it.

use bytes::Bytes;
use countersign_core::queries::notify::WebhookMessage;
use countersign_core::{Label, Secret};
use futures_util::future::BoxFuture;

pub trait HttpClient: Send + Sync + 'static {
    /// Sends one request, if its address is permitted. An error is a short code, and never text from the server.
    fn send(&self, request: OutboundRequest) -> BoxFuture<'_, Result<OutboundResponse, Label>>;
}

pub struct OutboundRequest {
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    /// A request with a body is a POST, and any other is a GET.
    pub body: Option<Bytes>,
    /// The most bytes that the response's body may have. If this is `None`, the body is not read.
    pub max_response_size: Option<usize>,
}

impl From<WebhookMessage> for OutboundRequest {
    fn from(WebhookMessage { url, headers, body }: WebhookMessage) -> Self {
        Self { url, headers, body: Some(body.into()), max_response_size: None }
    }
}

pub struct OutboundResponse {
    pub status: u16,
    /// The `Retry-After` header, in seconds from now.
    pub retry_after: Option<u64>,
    pub body: Bytes,
}

impl OutboundResponse {
    /// The code for a status other than 2xx.
    pub fn error(&self) -> Option<Label> {
        (self.status / 100 != 2).then(|| Label::unchecked(format!("http_{}", self.status)))
    }
}
