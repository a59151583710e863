//! Sends a request, with retries and failover, so that it takes effect at most once.
//!
//! A *round* tries each node once, starting with the preferred node. Rounds repeat with exponential
//! backoff until a node answers or the time is up.
//!
//! An attempt is *in doubt* if the request may have been applied although no result came back: after a
//! timeout, a broken connection or a 5xx status. Two invariants hold from that point on:
//!
//! - Every retry sends the same bytes, including the signature. The node's replay check then keeps a
//!   signed request from counting twice.
//! - An error from the retry of a single-use request is reported as [`Error::Indeterminate`], because
//!   the earlier attempt may be what caused that error.

use std::time::Duration;

use countersign_core::api::{ErrorBody, ErrorCode};
use countersign_core::base::signature::{
    NONCE_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER, signed_bytes, with_nonce,
};
use countersign_core::{Label, RefusalCode};
use reqwest::header::{ETAG, HeaderName, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::error::root_cause;
use super::nodes::Endpoint;
use super::request::{ApiRequest, Idempotency};
use super::{ApiResponse, Client, Error, Result, now, random_label};

/// How long a request is retried, unless the client has a deadline.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// How long to wait for one of several nodes before trying the next. A node that is partitioned from
/// its cluster answers with an error within five seconds.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(6);

/// The pause between rounds starts at the minimum and doubles up to the maximum.
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// This limit is larger than any page that a node sends.
const MAX_RESPONSE_BYTES: usize = 128 << 20;

impl Client {
    /// Sends `request` and parses the response as JSON.
    pub(super) async fn fetch_json<T: DeserializeOwned>(
        &self,
        request: ApiRequest,
    ) -> Result<ApiResponse<T>> {
        let idempotency = request.idempotency;
        self.fetch_text(request).await?.parse_json(idempotency)
    }

    /// Sends `request` and returns the response as text.
    pub(super) async fn fetch_text(&self, request: ApiRequest) -> Result<ApiResponse> {
        RetryLoop::new(self, &request).run(read_body).await
    }

    /// Sends `request` and returns a successful response with its body still unread.
    pub(super) async fn open_stream(&self, request: ApiRequest) -> Result<Response> {
        RetryLoop::new(self, &request).run(|response| async { Ok(response) }).await
    }
}

/// The state of one request across all of its attempts.
struct RetryLoop<'a> {
    client: &'a Client,
    request: &'a ApiRequest,
    /// No retry starts after this instant.
    retry_deadline: Instant,
    /// An attempt that is still running at this instant times out.
    response_deadline: Instant,
    /// The signature's timestamp, in seconds since the epoch.
    signed_at: u64,
    /// Makes the signature differ from that of an identical request. `None` once a node has refused it.
    nonce: Option<Label>,
    /// The node and the cause of the first attempt that was in doubt.
    first_doubt: Option<String>,
}

enum RoundResult<T> {
    Succeeded(T),
    Failed(FailedRound),
}

/// A round in which every attempt failed in a way that allows a retry.
#[derive(Default)]
struct FailedRound {
    /// The URL and the cause of failure, for each node that was tried.
    causes: Vec<String>,
    /// The longest `Retry-After` that a node sent.
    retry_after: Duration,
    /// The error from a node that answered with 429.
    rate_limit: Option<Error>,
}

/// How one attempt on one node failed.
enum AttemptError {
    /// No connection was made, so the request was not sent.
    NotSent { cause: String },
    /// The node answered with 429, so the request was not applied.
    RateLimited { error: Error, retry_after: Duration },
    /// The request may have been applied.
    InDoubt { cause: String, retry_after: Duration },
    /// Sending the same bytes again would fail in the same way.
    Permanent(Error),
}

impl AttemptError {
    fn in_doubt(cause: String) -> Self {
        Self::InDoubt { cause, retry_after: Duration::ZERO }
    }
}

impl<'a> RetryLoop<'a> {
    fn new(client: &'a Client, request: &'a ApiRequest) -> Self {
        let retry_deadline = client.deadline.unwrap_or_else(|| Instant::now() + RETRY_TIMEOUT);
        Self {
            client,
            request,
            retry_deadline,
            response_deadline: client.deadline.unwrap_or(retry_deadline + request.extra_timeout),
            signed_at: now().seconds(),
            nonce: request.signature_target.as_ref().map(|_| random_label()),
            first_doubt: None,
        }
    }

    /// Runs rounds until one succeeds. `read_response` is given each successful response, and if it
    /// fails, that attempt is in doubt.
    async fn run<T, F>(mut self, read_response: impl Fn(Response) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, String>>,
    {
        let mut backoff = MIN_BACKOFF;
        loop {
            let round = match self.run_round(&read_response).await? {
                RoundResult::Succeeded(value) => return Ok(value),
                RoundResult::Failed(round) => round,
            };

            // If no node even accepts a connection, a client without a deadline stops at once.
            let all_nodes_down = round.rate_limit.is_none() && self.first_doubt.is_none();
            let fail_fast = all_nodes_down && (self.client.deadline.is_none() || self.client.fails_fast);
            let next_round_at = Instant::now() + backoff.max(round.retry_after);
            if fail_fast || next_round_at >= self.retry_deadline {
                return Err(self.give_up(round));
            }

            sleep_until(next_round_at).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Tries each node in turn. An `Err` is permanent and ends the retries.
    async fn run_round<T, F>(&mut self, read_response: impl Fn(Response) -> F) -> Result<RoundResult<T>>
    where
        F: Future<Output = Result<T, String>>,
    {
        let nodes = &self.client.nodes;
        let first_index = nodes.preferred_index();
        let mut round = FailedRound::default();

        // The first node is tried even if the deadline has passed, so that there is a cause to report.
        while round.causes.is_empty()
            || (round.causes.len() < nodes.count() && Instant::now() < self.retry_deadline)
        {
            let index = first_index + round.causes.len();
            let node = nodes.get(index);
            let attempt = send_once(self.build_http_request(node)?, &read_response);
            let result = match timeout_at(self.attempt_deadline(), attempt).await {
                Ok(result) => result,
                Err(_) => Err(AttemptError::in_doubt("no reply in time".into())),
            };

            let cause = match result {
                Ok(value) => {
                    nodes.set_preferred(index);
                    return Ok(RoundResult::Succeeded(value));
                }
                Err(AttemptError::Permanent(error)) => {
                    self.sign_again_or_fail(error)?;
                    continue;
                }
                Err(AttemptError::NotSent { cause }) => cause,
                Err(AttemptError::RateLimited { error, retry_after }) => {
                    // A quota's refusal spends the signature, and the node would log its return as a replay.
                    if error.code() == Some(RefusalCode::QuotaExceeded) && self.first_doubt.is_none() {
                        self.signed_at = now().seconds().max(self.signed_at + 1);
                    }
                    let cause = error.to_string();
                    round.rate_limit = Some(error);
                    round.retry_after = round.retry_after.max(retry_after);
                    cause
                }
                Err(AttemptError::InDoubt { cause, retry_after }) => {
                    self.first_doubt.get_or_insert_with(|| format!("{}: {cause}", node.url));
                    round.retry_after = round.retry_after.max(retry_after);
                    cause
                }
            };
            round.causes.push(format!("{}: {cause}", node.url));
            nodes.set_preferred(index + 1);

            // Quotas belong to the tenant, so after a 429 every other node would answer the same.
            if round.rate_limit.is_some() {
                break;
            }
        }
        Ok(RoundResult::Failed(round))
    }

    fn attempt_deadline(&self) -> Instant {
        let timeout = if self.client.nodes.count() == 1 { RETRY_TIMEOUT } else { FAILOVER_TIMEOUT };
        self.response_deadline.min(Instant::now() + timeout + self.request.extra_timeout)
    }

    /// Handles a permanent error. Returns `Ok` if the request should be sent again with a new signature.
    fn sign_again_or_fail(&mut self, error: Error) -> Result<()> {
        if let Some(doubt) = &self.first_doubt
            && self.request.idempotency == Idempotency::SingleUse
        {
            return Err(Error::Indeterminate(format!("{doubt}; sent again: {error}")));
        }

        // A cluster takes no nonce until all of its nodes have been upgraded.
        if error.code() == Some(RefusalCode::BadSignature) && self.nonce.take().is_some() {
            return Ok(());
        }
        Err(error)
    }

    /// Chooses the error to report once the retries are over.
    fn give_up(self, last_round: FailedRound) -> Error {
        if let Some(doubt) = self.first_doubt
            && self.request.idempotency != Idempotency::ReadOnly
        {
            return Error::Indeterminate(doubt);
        }
        match last_round.rate_limit {
            Some(error) => error,
            None => Error::Unavailable(last_round.causes.join("; ")),
        }
    }

    fn build_http_request(&self, node: &Endpoint) -> Result<RequestBuilder> {
        let request = self.request;
        let mut headers = request.headers.clone();
        if let Some(api_key) = &self.client.api_key {
            headers.insert("x-api-key", api_key.clone());
        }

        let url = format!("{}{}", node.url, request.path);
        let mut builder =
            node.http.request(request.method.clone(), url).headers(headers).body(request.body.clone());
        let Some(target) = &request.signature_target else { return Ok(builder) };

        let Some(secret) = &self.client.signing_secret else {
            return Err(Error::InvalidInput(
                "this call must be signed: log in with an invite, or set COUNTERSIGN_SECRET".into(),
            ));
        };
        let message = signed_bytes(self.signed_at, request.method.as_str(), target, &request.body);
        let signature = secret.sign_bytes(&with_nonce(self.nonce.as_deref(), message)?);
        if let Some(nonce) = &self.nonce {
            builder = builder.header(NONCE_HEADER, nonce.as_str());
        }
        Ok(builder.header(TIMESTAMP_HEADER, self.signed_at).header(SIGNATURE_HEADER, signature.to_string()))
    }
}

async fn send_once<T, F>(
    request: RequestBuilder,
    read_response: impl Fn(Response) -> F,
) -> Result<T, AttemptError>
where
    F: Future<Output = Result<T, String>>,
{
    let response = request.send().await.map_err(classify_transport_error)?;
    let status = response.status();
    if status.is_success() {
        return read_response(response).await.map_err(AttemptError::in_doubt);
    }

    let retry_seconds = header_text(&response, RETRY_AFTER).and_then(|text| text.parse::<u16>().ok());
    let retry_after = Duration::from_secs(retry_seconds.unwrap_or(0).into());
    let body = read_body(response).await.map_err(AttemptError::in_doubt)?.text;
    Err(classify_error_response(status, &body, retry_after))
}

fn classify_transport_error(error: reqwest::Error) -> AttemptError {
    let cause = root_cause(&error);
    if cause.contains("UnknownIssuer") {
        AttemptError::NotSent { cause: format!("{cause} (for a private CA, set SSL_CERT_FILE)") }
    } else if error.is_connect() {
        AttemptError::NotSent { cause }
    } else {
        AttemptError::in_doubt(cause)
    }
}

fn classify_error_response(status: StatusCode, body: &str, retry_after: Duration) -> AttemptError {
    // A body that does not parse comes from something other than a node, such as a proxy.
    let refusal = serde_json::from_str::<ErrorBody>(body).ok();

    // A failed integrity check is permanent, whatever its status.
    let integrity_failed = refusal.as_ref().is_some_and(|refusal| refusal.code == ErrorCode::IntegrityFailed);
    if status.is_server_error() && !integrity_failed {
        let cause = refusal.map_or_else(|| status.to_string(), |refusal| refusal.message);
        return AttemptError::InDoubt { cause, retry_after };
    }
    if status == StatusCode::TOO_MANY_REQUESTS && !integrity_failed {
        let refusal = refusal.unwrap_or_else(|| ErrorBody {
            message: status.to_string(),
            code: ErrorCode::Overloaded,
            status: None,
        });
        return AttemptError::RateLimited { error: refusal.into(), retry_after };
    }

    AttemptError::Permanent(match refusal {
        Some(refusal) => refusal.into(),
        None if status.is_redirection() => Error::InvalidResponse(format!(
            "it is {status}, and redirects are not followed; use the node's own URL"
        )),
        None => Error::InvalidResponse(format!(
            "it is {status} without a node's error in it; check the URL, and the node's version"
        )),
    })
}

fn header_text(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

async fn read_body(mut response: Response) -> Result<ApiResponse, String> {
    let http_status = response.status();
    let etag = header_text(&response, ETAG).map(str::to_owned);

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(format!("the reply is over {MAX_RESPONSE_BYTES} bytes"));
        }
    }

    let text = String::from_utf8(body).map_err(|_| "the reply is not UTF-8")?;
    Ok(ApiResponse { value: (), http_status, text, etag })
}

#[cfg(test)]
mod tests;
