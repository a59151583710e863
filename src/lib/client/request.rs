//! A builder for API requests. A request is independent of any node, so it can be sent to each in turn.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Serialize;

use super::{Error, Result};

/// What a node does when the same request arrives a second time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Idempotency {
    /// The request changes nothing.
    ReadOnly,
    /// The retry gets the same response as the original.
    Idempotent,
    /// The retry is refused, so an error from a retry does not show whether the original took effect.
    SingleUse,
}

/// An HTTP request to the API.
///
/// Any request may be retried. A write must therefore either be signed, so that the node's replay check
/// rejects a duplicate, or have the same effect however often it arrives.
pub(super) struct ApiRequest {
    pub method: Method,
    /// The path from `/api/v1` on, with any query string.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub idempotency: Idempotency,
    /// The path or approval id that the signature covers, or `None` if the request is not signed.
    pub signature_target: Option<String>,
    /// The time to add to the usual timeout, for a long poll or a slow query.
    pub extra_timeout: Duration,
}

impl ApiRequest {
    /// `path` is the part after `/api/v1`.
    fn new(method: Method, path: impl Display) -> Self {
        Self {
            idempotency: if method == Method::GET { Idempotency::ReadOnly } else { Idempotency::SingleUse },
            method,
            path: format!("/api/v1{path}"),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            signature_target: None,
            extra_timeout: Duration::ZERO,
        }
    }

    pub fn get(path: impl Display) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn post(path: impl Display) -> Self {
        Self::new(Method::POST, path)
    }

    pub fn put(path: impl Display) -> Self {
        Self::new(Method::PUT, path)
    }

    pub fn delete(path: impl Display) -> Self {
        Self::new(Method::DELETE, path)
    }

    pub fn query(mut self, query: &impl Serialize) -> Result<Self> {
        let query = serde_urlencoded::to_string(query).map_err(serialization_error)?;
        if !query.is_empty() {
            self.path = format!("{}?{query}", self.path);
        }
        Ok(self)
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_vec(body).map_err(serialization_error)?;
        Ok(self.body("application/json", body))
    }

    pub fn body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.body = body.into();
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Result<Self> {
        self.headers.insert(name, header_value(name, value)?);
        Ok(self)
    }

    /// Signs the request over its path as the node sees it, which is without a reverse proxy's prefix.
    pub fn signed(self) -> Self {
        let path = self.path.clone();
        self.signed_over(path)
    }

    /// Signs the request over `target` instead of its path.
    pub fn signed_over(self, target: impl Display) -> Self {
        Self { signature_target: Some(target.to_string()), ..self }
    }

    /// Marks a write whose retry gets the same response as the original.
    pub fn idempotent(self) -> Self {
        Self { idempotency: Idempotency::Idempotent, ..self }
    }

    /// Marks a `POST` that changes nothing.
    pub fn read_only(self) -> Self {
        Self { idempotency: Idempotency::ReadOnly, ..self }
    }

    /// Marks a request that a healthy node may take `extra_timeout` longer than usual to answer.
    pub fn extend_timeout(self, extra_timeout: Duration) -> Self {
        Self { extra_timeout, ..self }
    }
}

/// Converts `text` to a header value. The error names `description` and not the text, which may be secret.
pub(super) fn header_value(description: &str, text: &str) -> Result<HeaderValue> {
    HeaderValue::from_str(text)
        .map_err(|_| Error::InvalidInput(format!("{description} has a control character in it: remove that")))
}

fn serialization_error(error: impl Display) -> Error {
    Error::InvalidInput(format!("the call cannot be written: {error}"))
}
