//! An HTTP request as it arrives, and how its headers, query and body are read.

use std::str::FromStr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use countersign_core::base::signature::{NONCE_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER};
use countersign_core::base::text::shorten;
use countersign_core::model::{Precondition, SignedPayload};
use countersign_core::{Error, Label, Refusal, RefusalCode, Result};
use futures_util::StreamExt as _;
use futures_util::stream::{self, BoxStream};
use hyper::{HeaderMap, Method};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

/// How long a body may pause between two chunks.
const BODY_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a whole body may take.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_ENTITY_TAGS: usize = 16;

#[derive(Clone)]
pub struct RequestHead {
    pub method: Method,
    /// The path as it was sent, without percent-decoding.
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
}

pub struct HttpRequest {
    pub head: RequestHead,
    pub(super) body: BoxStream<'static, Result<Bytes>>,
    /// The decoded segments of the path that match the route's placeholders.
    pub(super) path_params: Vec<String>,
    /// Whether another node relayed it, in which case this node must not relay it again.
    pub(super) is_relayed: bool,
}

impl RequestHead {
    /// A header that has one value. Two different values are refused, because a proxy might use the other.
    pub(super) fn header(&self, name: &str) -> Result<Option<&str>> {
        let mut values = self.headers.get_all(name).into_iter();
        let Some(value) = values.next() else { return Ok(None) };
        if values.any(|other| other != value) {
            return Err(Error::invalid(format!("the header {name} is there twice: send it once")));
        }
        match str::from_utf8(value.as_bytes()) {
            Ok(text) => Ok(Some(text)),
            Err(_) => Err(Error::invalid(format!("the header {name} is not UTF-8"))),
        }
    }

    pub(super) fn parse_header<T: FromStr<Err = Refusal>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.header(name)?.map(str::parse).transpose();
        parsed.map_err(|refusal| Error::invalid(format!("the header {name}: {refusal}")))
    }

    pub(super) fn precondition(&self) -> Result<Option<Precondition>> {
        let if_match = self.entity_tags("if-match")?;
        let if_none_match = self.entity_tags("if-none-match")?;
        Ok((if_match.is_some() || if_none_match.is_some())
            .then_some(Precondition { if_match, if_none_match }))
    }

    /// A weak tag counts as the strong one, because a proxy that compresses a response weakens its tag.
    fn entity_tags(&self, name: &str) -> Result<Option<Vec<Label>>> {
        let Some(list) = self.header(name)? else { return Ok(None) };
        let tags =
            list.split(',').map(|tag| tag.trim().trim_start_matches("W/").trim_matches('"').parse().ok());
        match tags.collect::<Option<Vec<_>>>().filter(|tags| tags.len() <= MAX_ENTITY_TAGS) {
            None => Err(Error::invalid(format!("the header {name}: send the ETag that you read, or *"))),
            tags => Ok(tags),
        }
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let input = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(self.query.as_bytes()));
        serde_path_to_error::deserialize(input).map_err(|error| {
            let hint =
                if self.query.contains('+') { "; a + in a query is a space, so write it as %2B" } else { "" };
            Error::invalid(format!("the query: {}{hint}", shorten(&error.to_string(), 400)))
        })
    }

    pub fn has_body(&self) -> bool {
        self.max_body_size(usize::MAX) != Ok(0)
    }

    /// The most bytes that the body can have. This refuses a `Content-Length` that is over `limit`.
    pub(crate) fn max_body_size(&self, limit: usize) -> Result<usize> {
        match self.header("content-length")?.map(str::parse::<usize>) {
            Some(Ok(length)) if length <= limit => Ok(length),
            Some(_) => Err(too_large(limit)),
            None if self.headers.contains_key("transfer-encoding") => Ok(limit),
            None => Ok(0),
        }
    }

    /// What the request's signature headers are supposed to cover, given its `target` and `body`.
    pub(super) fn signed_payload(&self, target: &str, body: Bytes) -> Result<SignedPayload> {
        let signature_header = |name| match self.header(name) {
            Ok(value) => Ok(value.map(String::from)),
            Err(error) => Err(Error::refused(RefusalCode::BadSignature, error.to_string())),
        };
        Ok(SignedPayload {
            timestamp: signature_header(TIMESTAMP_HEADER)?,
            signature: signature_header(SIGNATURE_HEADER)?,
            nonce: signature_header(NONCE_HEADER)?,
            method: self.method.to_string(),
            target: target.into(),
            body,
        })
    }
}

fn too_large(limit: usize) -> Error {
    let message = format!(
        "the body is over {limit} bytes: send less, such as a hash or a link in place of the content"
    );
    Error::refused(RefusalCode::TooLarge, message)
}

impl HttpRequest {
    pub fn new(head: RequestHead, body: BoxStream<'static, Result<Bytes>>) -> Self {
        Self { head, body, path_params: Vec::new(), is_relayed: false }
    }

    pub(crate) async fn read_body(&mut self, limit: usize) -> Result<Bytes> {
        self.head.max_body_size(limit)?;
        let deadline = Instant::now() + BODY_TIMEOUT;
        let mut body = BytesMut::new();
        loop {
            let chunk_deadline = deadline.min(Instant::now() + BODY_IDLE_TIMEOUT);
            let Ok(chunk) = timeout_at(chunk_deadline, self.body.next()).await else {
                return Err(Error::refused(
                    RefusalCode::Timeout,
                    "the body is too slow in coming: send it at once",
                ));
            };
            match chunk.transpose()? {
                Some(chunk) if body.len() + chunk.len() > limit => return Err(too_large(limit)),
                Some(chunk) => body.extend_from_slice(&chunk),
                None => return Ok(body.freeze()),
            }
        }
    }

    /// Puts back a body that has been read, so that the request can be relayed or handled again.
    pub(super) fn copy_with_body(&self, body: Bytes) -> Self {
        Self {
            head: self.head.clone(),
            body: stream::iter([Ok(body)]).boxed(),
            path_params: self.path_params.clone(),
            is_relayed: self.is_relayed,
        }
    }
}
