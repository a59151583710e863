//! A call as it will be sent, and its reply as it came.

use std::fmt::Display;
use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use countersign_core::approval::wire::Approval;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// What sending a call a second time means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It changes nothing.
    Read,
    /// A repeat gets the first one's answer.
    Repeatable,
    /// A repeat is refused, so a refusal says nothing of the first.
    Once,
}

/// Any call may be sent again: a write must be signed, or else have one effect however often it arrives.
#[derive(Clone)]
pub struct Call {
    pub(super) method: Method,
    /// From `/api/v1` on, with any query string.
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) kind: Kind,
    /// What the signature names, if it is signed.
    pub(super) target: Option<String>,
    /// How long the node may rightly take, beyond the usual.
    pub(super) hold: Duration,
}

impl Call {
    /// `path` is what follows `/api/v1`.
    pub fn new(method: Method, path: impl Display) -> Self {
        Self {
            kind: if method == Method::GET { Kind::Read } else { Kind::Once },
            method,
            path: format!("/api/v1{path}"),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            target: None,
            hold: Duration::ZERO,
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
        let query = serde_urlencoded::to_string(query).map_err(unwritable)?;
        if !query.is_empty() {
            self.path = format!("{}?{query}", self.path);
        }
        Ok(self)
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self> {
        Ok(self.body("application/json", serde_json::to_vec(body).map_err(unwritable)?))
    }

    pub fn body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { body: body.into(), ..self }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Result<Self> {
        self.headers.insert(name, super::header(name, value)?);
        Ok(self)
    }

    /// Signed over its path as the node sees it, which is without a proxy's prefix.
    pub fn signed(self) -> Self {
        let path = self.path.clone();
        self.signed_for(path)
    }

    pub fn signed_for(self, target: impl Display) -> Self {
        Self { target: Some(target.to_string()), ..self }
    }

    /// For a write whose repeat gets the same answer.
    pub fn repeatable(self) -> Self {
        Self { kind: Kind::Repeatable, ..self }
    }

    /// For a `POST` that changes nothing.
    pub fn read_only(self) -> Self {
        Self { kind: Kind::Read, ..self }
    }

    /// For a call that a sound node may take `hold` over.
    pub fn slow(self, hold: Duration) -> Self {
        Self { hold, ..self }
    }
}

fn unwritable(error: impl Display) -> Error {
    Error::Unusable(format!("the call cannot be written: {error}"))
}

/// A successful reply, which derefs to its value.
#[derive(Clone, Debug)]
pub struct Reply<T = ()> {
    pub value: T,
    pub http_status: StatusCode,
    /// The body as it came.
    pub text: String,
    pub etag: Option<String>,
}

impl<T> Reply<T> {
    pub(super) fn parse<U: DeserializeOwned>(self, kind: Kind) -> Result<Reply<U>> {
        let value = read(&self.text, kind)?;
        Ok(Reply { value, http_status: self.http_status, text: self.text, etag: self.etag })
    }
}

fn read<T: DeserializeOwned>(text: &str, kind: Kind) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let unreadable = Error::Unreadable(format!("{error}; check the URL, and the node's version"));
        if kind == Kind::Once { Error::Unknown(unreadable.to_string()) } else { unreadable }
    })
}

impl<T> Deref for Reply<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The reply to a signed change.
#[derive(Clone, Debug)]
pub struct Change<T = ()> {
    pub reply: Reply<T>,
    /// The request that the change waits on. Nothing has changed while this is set.
    pub proposal: Option<Approval>,
}

impl<T> Change<T> {
    pub(super) fn of(reply: Reply<T>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Accepted {
            approval: Option<Approval>,
        }
        let proposal = match reply.http_status {
            StatusCode::ACCEPTED => read::<Accepted>(&reply.text, Kind::Once)?.approval,
            _ => None,
        };
        Ok(Self { reply, proposal })
    }
}
