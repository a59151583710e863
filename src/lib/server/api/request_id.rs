//! The `X-Request-Id` header, which ties a response to the lines that a proxy and the nodes log about it.

use countersign_actors::Host;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};

use super::HttpResponse;

const HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_LENGTH: usize = 128;

pub(super) struct RequestId {
    value: HeaderValue,
    is_from_caller: bool,
}

impl RequestId {
    /// Takes the caller's id if it is safe to log, and otherwise makes one.
    pub fn of(headers: &HeaderMap, host: &dyn Host) -> Self {
        let is_plain = |value: &&HeaderValue| {
            (1..=MAX_LENGTH).contains(&value.len()) && value.as_bytes().iter().all(u8::is_ascii_graphic)
        };
        match headers.get(HEADER).filter(is_plain) {
            Some(value) => Self { value: value.clone(), is_from_caller: true },
            None => {
                let value = host.new_id().to_string().try_into().expect("an id is ASCII");
                Self { value, is_from_caller: false }
            }
        }
    }

    /// Logs the response if anyone is likely to look for it. `route` is the pattern, because a path can hold a secret.
    pub fn log(&self, method: &str, route: &str, status: StatusCode) {
        let request_id = self.value.to_str().unwrap_or_default();
        if self.is_from_caller || status.is_server_error() || status == StatusCode::UNAUTHORIZED {
            tracing::info!(request_id, method, route, status = status.as_u16(), "answered");
        } else {
            tracing::debug!(request_id, method, route, status = status.as_u16(), "answered");
        }
    }

    pub fn add_to(self, mut response: HttpResponse) -> HttpResponse {
        response.headers.insert(HEADER, self.value);
        response
    }
}
