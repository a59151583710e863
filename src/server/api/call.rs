//! A call as it arrives, and the reading of its parts.

use std::str::FromStr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use countersign_core::identity::SignedCall;
use countersign_core::identity::signature::{SIGNATURE_HEADER, TIMESTAMP_HEADER};
use countersign_core::name::shorten;
use countersign_core::{Code, Refusal, Result};
use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use hyper::{HeaderMap, Method};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

/// How long a body may stall, and how long it may take in all.
const STALL_LIMIT: Duration = Duration::from_secs(10);
const BODY_TIME_LIMIT: Duration = Duration::from_secs(30);

pub struct Head {
    pub method: Method,
    /// As it was sent, so not decoded.
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
}

pub struct Call {
    pub head: Head,
    pub(super) body: BoxStream<'static, Result<Bytes>>,
    /// The parts of the path that its route leaves open, decoded.
    pub(super) params: Vec<String>,
    /// Whether another node passed it on, so that this one must not.
    pub(super) relayed: bool,
}

impl Head {
    /// A header that may be sent once. Two values could be read two ways, so they are refused.
    pub(super) fn header(&self, name: &str) -> Result<Option<&str>> {
        let mut values = self.headers.get_all(name).into_iter();
        let Some(value) = values.next() else { return Ok(None) };
        if values.any(|other| other != value) {
            return Code::Invalid.refuse(format!("the header {name} is there twice: send it once"));
        }
        str::from_utf8(value.as_bytes())
            .map(Some)
            .map_err(|_| Code::Invalid.because(format!("the header {name} is not UTF-8")))
    }

    pub(super) fn parse_header<T: FromStr<Err = Refusal>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse().map_err(|refusal| Code::Invalid.because(format!("the header {name}: {refusal}")))
        };
        self.header(name)?.map(parse).transpose()
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let input = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(self.query.as_bytes()));
        serde_path_to_error::deserialize(input).map_err(|error| {
            let hint =
                if self.query.contains('+') { "; a + in a query is a space, so write it as %2B" } else { "" };
            Code::Invalid.because(format!("the query: {}{hint}", shorten(&error.to_string(), 400)))
        })
    }

    pub fn has_body(&self) -> bool {
        self.body_size(usize::MAX) != Ok(0)
    }

    /// The call with this head and `body`, as one that is signed over `target`.
    pub(super) fn signed(&self, target: &str, body: Bytes) -> Result<SignedCall> {
        let header = |name| {
            self.header(name)
                .map(|value| value.map(String::from))
                .map_err(|it| Code::BadSignature.because(it.message))
        };
        let (timestamp, signature) = (header(TIMESTAMP_HEADER)?, header(SIGNATURE_HEADER)?);
        Ok(SignedCall { timestamp, signature, method: self.method.to_string(), target: target.into(), body })
    }

    /// How many bytes its body may have, or a refusal if it says that it has more than `limit`.
    pub(super) fn body_size(&self, limit: usize) -> Result<usize> {
        match self.header("content-length")?.map(str::parse::<usize>) {
            Some(Ok(length)) if length <= limit => Ok(length),
            Some(_) => Err(too_large(limit)),
            None => Ok(if self.headers.contains_key("transfer-encoding") { limit } else { 0 }),
        }
    }
}

fn too_large(limit: usize) -> Refusal {
    Code::TooLarge.because(format!(
        "the body is over {limit} bytes: send less, such as a hash or a link in place of the content"
    ))
}

impl Call {
    pub fn new(head: Head, body: BoxStream<'static, Result<Bytes>>) -> Self {
        Self { head, body, params: Vec::new(), relayed: false }
    }

    pub(super) async fn read_body(&mut self, limit: usize) -> Result<Bytes> {
        self.head.body_size(limit)?;
        let (mut body, end) = (BytesMut::new(), Instant::now() + BODY_TIME_LIMIT);
        loop {
            let next = timeout_at(end.min(Instant::now() + STALL_LIMIT), self.body.next()).await;
            match next
                .map_err(|_| Code::Timeout.because("the body is too slow in coming: send it at once"))?
                .transpose()?
            {
                Some(chunk) if body.len() + chunk.len() > limit => return Err(too_large(limit)),
                Some(chunk) => body.extend_from_slice(&chunk),
                None => return Ok(body.freeze()),
            }
        }
    }
}
