//! The result of one API call, and assertions on it.

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{TIMEOUT, assert_contains, string};

/// The status of a [`Reply`] when the connection failed or timed out. Its `text` then holds the error.
pub const NO_REPLY: u16 = 0;

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// The parsed body, or null if the body is not JSON.
    pub json: Value,
}

pub async fn send(request: RequestBuilder) -> Reply {
    match try_send(request).await {
        Ok(reply) => reply,
        Err(error) => Reply::new(NO_REPLY, HeaderMap::new(), format!("{error:?}")),
    }
}

async fn try_send(request: RequestBuilder) -> reqwest::Result<Reply> {
    let response = request.timeout(TIMEOUT).send().await?;
    let status = response.status().as_u16();
    let headers = response.headers().clone();
    Ok(Reply::new(status, headers, response.text().await?))
}

impl Reply {
    pub fn new(status: u16, headers: HeaderMap, text: String) -> Self {
        let json = serde_json::from_str(&text).unwrap_or_default();
        Self { status, headers, text, json }
    }

    /// The API's error code, which is empty if the API call succeeded.
    pub fn code(&self) -> &str {
        self.json["code"].as_str().unwrap_or_default()
    }

    /// Asserts the status, and returns the body.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    /// Asserts the status and the error code, and returns the body.
    #[track_caller]
    pub fn expect_error(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.code()), (status, code), "{}", self.text);
        self.json
    }

    /// Asserts the status, the error code and a part of the error message. It also asserts that
    /// `Retry-After` is present on a 429 or 503, and absent otherwise.
    #[track_caller]
    pub fn expect_error_containing(self, status: u16, code: &str, message: &str) {
        assert_eq!(self.headers.contains_key("retry-after"), matches!(status, 429 | 503), "{self:?}");
        let body = self.expect_error(status, code);
        assert_contains(&string(&body["error"]), message);
    }
}

/// The replies to API calls that raced for something which only one of them can have.
pub struct Race {
    /// The reply with the lowest status.
    pub winner: Reply,
    pub losers: Vec<Reply>,
}

impl Race {
    pub async fn run(api_calls: impl IntoIterator<Item = impl Future<Output = Reply>>) -> Self {
        let mut replies = futures_util::future::join_all(api_calls).await;
        replies.sort_by_key(|reply| reply.status);
        let winner = replies.remove(0);
        Self { winner, losers: replies }
    }
}
