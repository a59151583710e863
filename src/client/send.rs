//! Carries a call to whichever node answers, and has it take effect at most once.
//!
//! Every try sends the same bytes. Once a try has gone unanswered, that includes the signature, so
//! the node's replay check is what keeps a signed call from counting twice.

use std::time::Duration;

use countersign_core::identity::signature::{AHEAD_BY, SIGNATURE_HEADER, TIMESTAMP_HEADER};
use countersign_core::{Code, Refusal};
use reqwest::header::{ETAG, HeaderName, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::call::Kind;
use super::error::root_cause;
use super::node::Node;
use super::{Call, Client, Error, Reply, Result, now};

/// How long a call keeps trying, unless the client has a deadline.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// How long one of several nodes gets. One that is cut off says so within five seconds.
const TURN: Duration = Duration::from_secs(6);

/// The pause between rounds of the nodes doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(1);

/// Above any page that a node sends.
const REPLY_LIMIT: usize = 128 << 20;

/// A try that did not succeed.
enum Miss {
    /// No connection was made.
    NotSent(String),
    /// 429: it was not done, and may be sent again after the wait.
    Busy(Error, Duration),
    /// It may have been done.
    InDoubt(String, Duration),
    Final(Error),
}

impl Client {
    /// Sends `call`, and reads its reply as JSON.
    pub async fn fetch<T: DeserializeOwned>(&self, call: Call) -> Result<Reply<T>> {
        let kind = call.kind;
        self.send(call).await?.parse(kind)
    }

    /// Sends `call`, and leaves its reply as text.
    pub async fn send(&self, call: Call) -> Result<Reply> {
        self.carry(&call, read_whole).await
    }

    /// Sends `call`, and leaves the body of a successful reply to be read.
    pub async fn open(&self, call: Call) -> Result<Response> {
        self.carry(&call, |response| async { Ok(response) }).await
    }

    async fn carry<T, F>(&self, call: &Call, read: impl Fn(Response) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, String>>,
    {
        let last_start = self.deadline.unwrap_or_else(|| Instant::now() + PATIENCE);
        let end = self.deadline.unwrap_or(last_start + call.hold);
        let turn = call.hold + if self.nodes.count() == 1 { PATIENCE } else { TURN };
        let mut timestamp = now().seconds();
        let mut doubt = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let (first, mut reached) = (self.nodes.preferred().0, false);
            let (mut wait, mut causes, mut busy) = (pause, Vec::new(), None);
            while causes.len() < self.nodes.count() && (causes.is_empty() || Instant::now() < last_start) {
                let (place, node) = self.nodes.at(first + causes.len());
                let request = self.request(node, call, timestamp)?;
                let tried = timeout_at(end.min(Instant::now() + turn), try_once(request, &read)).await;
                let cause = match tried.unwrap_or_else(|_| Err(in_doubt("no reply in time".into()))) {
                    Ok(value) => {
                        self.nodes.prefer(place);
                        return Ok(value);
                    }
                    Err(Miss::Final(error)) => match &doubt {
                        Some(doubt) if call.kind == Kind::Once => {
                            return Err(Error::Unknown(format!("{doubt}; sent again: {error}")));
                        }
                        // No try of ours arrived, so an identical call took this second's signature.
                        _ if error.code() == Some(Code::SignatureReplay)
                            && timestamp < now().seconds() + AHEAD_BY / 2 =>
                        {
                            timestamp += 1;
                            continue;
                        }
                        _ => return Err(error),
                    },
                    Err(Miss::NotSent(cause)) => cause,
                    Err(Miss::Busy(error, after)) => {
                        (reached, wait) = (true, wait.max(after));
                        busy.insert(error).to_string()
                    }
                    Err(Miss::InDoubt(cause, after)) => {
                        (reached, wait) = (true, wait.max(after));
                        doubt.get_or_insert_with(|| format!("{}: {cause}", node.url));
                        cause
                    }
                };
                causes.push(format!("{}: {cause}", node.url));
                self.nodes.prefer(place + 1);
                // Quotas are the tenant's, so another node would say the same.
                if busy.is_some() {
                    break;
                }
            }

            let resume = Instant::now() + wait;
            let all_down = !reached && doubt.is_none() && self.deadline.is_none();
            if all_down || resume >= last_start {
                return Err(match (doubt, busy) {
                    (Some(doubt), _) if call.kind != Kind::Read => Error::Unknown(doubt),
                    (_, Some(busy)) => busy,
                    _ => Error::Unavailable(causes.join("; ")),
                });
            }
            sleep_until(resume).await;
            pause = LAST_PAUSE.min(pause * 2);
        }
    }

    fn request(&self, node: &Node, call: &Call, timestamp: u64) -> Result<RequestBuilder> {
        let mut headers = call.headers.clone();
        for (name, value) in [("x-api-key", &self.api_key), ("x-agent-id", &self.agent_id)] {
            headers.extend(value.clone().map(|value| (HeaderName::from_static(name), value)));
        }
        let url = format!("{}{}", node.url, call.path);
        let request = node.http.request(call.method.clone(), url).headers(headers).body(call.body.clone());
        let Some(target) = &call.target else { return Ok(request) };
        let signer = self.signer.as_ref().ok_or_else(|| {
            Error::Unusable(
                "this call must be signed: log in with an invite, or set COUNTERSIGN_SECRET".into(),
            )
        })?;
        let signature = signer.sign(timestamp, call.method.as_str(), target, &call.body);
        Ok(request.header(TIMESTAMP_HEADER, timestamp).header(SIGNATURE_HEADER, signature.to_string()))
    }
}

fn in_doubt(cause: String) -> Miss {
    Miss::InDoubt(cause, Duration::ZERO)
}

async fn try_once<T, F>(request: RequestBuilder, read: impl Fn(Response) -> F) -> Result<T, Miss>
where
    F: Future<Output = Result<T, String>>,
{
    let response = request.send().await.map_err(|error| match root_cause(&error) {
        cause if cause.contains("UnknownIssuer") => {
            Miss::NotSent(format!("{cause} (for a private CA, set SSL_CERT_FILE)"))
        }
        cause if error.is_connect() => Miss::NotSent(cause),
        cause => in_doubt(cause),
    })?;
    let status = response.status();
    if status.is_success() {
        return read(response).await.map_err(in_doubt);
    }

    let after = text_of(&response, RETRY_AFTER).and_then(|seconds| seconds.parse::<u16>().ok());
    let after = Duration::from_secs(after.unwrap_or(0).into());
    let body = read_whole(response).await.map_err(in_doubt)?.text;
    let refusal = serde_json::from_str::<Refusal>(&body).ok();
    Err(match (status, refusal) {
        (_, Some(refusal)) if refusal.code == Code::IntegrityFailed => Miss::Final(refusal.into()),
        (_, refusal) if status.is_server_error() => {
            Miss::InDoubt(refusal.map_or_else(|| status.to_string(), |refusal| refusal.message), after)
        }
        (StatusCode::TOO_MANY_REQUESTS, refusal) => {
            Miss::Busy(refusal.unwrap_or_else(|| Code::Overloaded.because(status.to_string())).into(), after)
        }
        (_, Some(refusal)) => Miss::Final(refusal.into()),
        (_, None) if status.is_redirection() => Miss::Final(Error::Unreadable(format!(
            "it is {status}, and redirects are not followed; use the node's own URL"
        ))),
        (_, None) => Miss::Final(Error::Unreadable(format!(
            "it is {status} without a node's error in it; check the URL, and the node's version"
        ))),
    })
}

fn text_of(response: &Response, header: HeaderName) -> Option<&str> {
    response.headers().get(header)?.to_str().ok()
}

async fn read_whole(mut response: Response) -> Result<Reply, String> {
    let (status, etag) = (response.status(), text_of(&response, ETAG).map(str::to_owned));
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > REPLY_LIMIT {
            return Err(format!("the reply is over {REPLY_LIMIT} bytes"));
        }
    }
    let text = String::from_utf8(body).map_err(|_| "the reply is not UTF-8")?;
    Ok(Reply { value: (), http_status: status, text, etag })
}

#[cfg(test)]
mod tests;
