//! A server that is reached over Streamable HTTP.
//!
//! Each message is one POST, which is never sent twice. Its response is one JSON message or a stream of events.
//!
//! - Up to version 2025-11-25, `initialize` opens a session. A GET then streams the messages that belong to no
//!   request, a broken stream is resumed by its last event id, and a DELETE ends the session.
//! - From 2026-07-28 there is no session. Headers repeat parts of each request, and closing its response cancels it.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::{StreamExt as _, TryStreamExt as _};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use url::Url;

use super::event_stream::{read_body, read_events};
use super::{Outgoing, ServerIdentity, TransportChannels};
use crate::client::{http_client_for, root_cause};
use crate::mcp_proxy::envelope::{Envelope, PROTOCOL_VERSION_HEADER, SESSION_HEADER};
use crate::mcp_proxy::lines::flatten;
use crate::mcp_proxy::message::{self, RpcId};

const EVENT_STREAM: &str = "text/event-stream";

/// How long a message that must precede the next one may take: `initialize`, a notification or a response.
const ORDERED_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause before a stream is opened again, unless the server names one.
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// How long the server has to end a session, or a stream whose request it has answered.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The most requests of one session that wait for the server. Each holds a connection.
const MAX_OPEN_REQUESTS: usize = 200;

#[derive(Clone)]
pub struct HttpServer {
    pub(super) identity: ServerIdentity,
    url: Url,
    credentials: HeaderMap,
    client: reqwest::Client,
}

impl HttpServer {
    /// `credentials` are sent with every request.
    pub fn new(url: Url, credentials: HeaderMap) -> Result<Self> {
        ensure!(matches!(url.scheme(), "http" | "https"), "--url: use an https or http URL");
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "--url: pass credentials with --header"
        );
        let mut parts = vec![url.as_str().as_bytes()];
        parts.extend(credentials.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]));
        let identity = ServerIdentity::new(url.origin().ascii_serialization(), &parts)?;
        Ok(Self { identity, client: http_client_for(&url)?, url, credentials })
    }

    /// Whether `text` has the token of any header, which is the header's last word.
    fn is_quoted_in(&self, text: &str) -> bool {
        let mut tokens =
            self.credentials.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        tokens.any(|token| text.contains(token))
    }

    pub(super) async fn run_session(self, channels: TransportChannels) -> Result<ExitStatus> {
        let TransportChannels { input, output, mut signals } = channels;
        let session = Arc::new(RemoteSession {
            server: self,
            headers: Mutex::default(),
            output,
            expired: Notify::new(),
        });

        let status = tokio::select! {
            () = session.send_all(input) => ExitStatus::default(),
            () = session.output.closed() => ExitStatus::default(),
            Some(signal) = signals.recv() => ExitStatus::from_raw(signal.as_raw()),
            () = session.expired.notified() => bail!("the server has ended the session"),
        };
        if session.has_id() {
            let _ = session.request(Method::DELETE).timeout(CLOSE_TIMEOUT).send().await;
        }
        Ok(status)
    }
}

struct RemoteSession {
    server: HttpServer,
    /// The session's id and protocol version, once `initialize` has been answered.
    headers: Mutex<HeaderMap>,
    output: mpsc::Sender<Vec<u8>>,
    expired: Notify,
}

/// How far an event stream has been read.
#[derive(Default)]
struct Position {
    last_event_id: String,
    retry: Option<Duration>,
}

impl RemoteSession {
    /// Returns once the input has ended and every request has been answered.
    async fn send_all(self: &Arc<Self>, mut input: mpsc::Receiver<Outgoing>) {
        let mut requests = JoinSet::new();
        let mut listener = JoinSet::new();
        let mut open_requests: HashMap<RpcId, AbortHandle> = HashMap::new();

        while let Some(message) = input.recv().await {
            while requests.try_join_next().is_some() {}
            open_requests.retain(|_, task| !task.is_finished());

            let envelope = Envelope::parse(&message.bytes);
            if let Some(task) = envelope.cancelled.as_ref().and_then(|id| open_requests.remove(id)) {
                if self.is_initialized() {
                    self.exchange(message, &envelope).await;
                }
                // A server need not answer a cancelled request, whose connection would then stay open.
                task.abort();
            } else if let Some(id) = envelope.request_id().filter(|_| !envelope.is("initialize")).cloned() {
                if requests.len() >= MAX_OPEN_REQUESTS {
                    let reason = format!("the server has yet to answer {MAX_OPEN_REQUESTS} requests");
                    self.deliver(message::failure_response(&id, &reason).into_bytes()).await;
                    continue;
                }
                let session = self.clone();
                open_requests
                    .insert(id, requests.spawn(async move { session.exchange(message, &envelope).await }));
            } else {
                self.exchange(message, &envelope).await;
                if envelope.is("notifications/initialized") && listener.is_empty() {
                    listener.spawn(self.clone().listen());
                }
            }
        }
        while requests.join_next().await.is_some() {}
    }

    fn is_initialized(&self) -> bool {
        self.headers.lock().contains_key(PROTOCOL_VERSION_HEADER)
    }

    fn has_id(&self) -> bool {
        self.headers.lock().contains_key(SESSION_HEADER)
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let HttpServer { client, url, credentials, .. } = &self.server;
        client.request(method, url.clone()).headers(credentials.clone()).headers(self.headers.lock().clone())
    }

    /// Posts a message and passes on what comes back. A request that fails is answered with an error.
    async fn exchange(&self, message: Outgoing, envelope: &Envelope) {
        let id = envelope.request_id();
        let mut request = self.request(Method::POST);
        request = request.header(CONTENT_TYPE, "application/json");
        request = request.header(ACCEPT, "application/json, text/event-stream");
        if envelope.protocol_version.is_some() {
            for (name, value) in envelope.routing_headers() {
                request = request.header(name, value);
            }
            for (name, value) in message.headers {
                request = request.header(name, value);
            }
        }
        if id.is_none() || envelope.is("initialize") {
            request = request.timeout(ORDERED_TIMEOUT);
        }

        let failure = match request.body(message.bytes).send().await {
            Ok(response) if !response.status().is_success() => {
                return self.pass_on_refusal(response, id).await;
            }
            Ok(response) => match self.read_response(response, envelope).await {
                Ok(()) => return,
                Err(error) => id.map(|id| message::lost_response(id, &format!("{error:#}"))),
            },
            Err(error) if error.is_connect() || error.is_builder() => {
                let reason = format!("the server cannot be reached: {}", root_cause(&error.without_url()));
                id.map(|id| message::failure_response(id, &reason))
            }
            Err(error) => id.map(|id| message::lost_response(id, &root_cause(&error.without_url()))),
        };
        if let Some(failure) = failure {
            self.deliver(failure.into_bytes()).await;
        }
    }

    /// Only a JSON-RPC error is passed on, and only if it does not quote the credentials.
    async fn pass_on_refusal(&self, response: Response, id: Option<&RpcId>) {
        let status = response.status();
        let has_expired = status == StatusCode::NOT_FOUND && self.has_id();
        let body = read_body(response).await.unwrap_or_default();
        if let Some(id) = id {
            let body: Value = serde_json::from_slice(&body).unwrap_or_default();
            let answer = if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                message::failure_response(
                    id,
                    &format!("the server refused the proxy with {status}: check --header"),
                )
            } else if has_expired {
                message::failure_response(id, "the server has ended the session: connect again")
            } else if body["error"]["code"].is_i64() && !self.server.is_quoted_in(&body["error"].to_string())
            {
                message::response_with_error(id.as_json(), &body["error"])
            } else if status.is_server_error() {
                message::lost_response(id, &status.to_string())
            } else {
                message::failure_response(id, &format!("the server answered {status}: check --url"))
            };
            self.deliver(answer.into_bytes()).await;
        }
        if has_expired {
            self.expired.notify_one();
        }
    }

    async fn read_response(&self, mut response: Response, request: &Envelope) -> Result<()> {
        if request.is("initialize")
            && let Some(id) = response.headers().get(SESSION_HEADER)
        {
            self.headers.lock().insert(SESSION_HEADER, id.clone());
        }
        if !is_event_stream(&response) {
            let is_answered = self.pass_on(read_body(response).await?, request).await;
            ensure!(
                is_answered || request.request_id().is_none(),
                "its reply is not the response to this request"
            );
            return Ok(());
        }

        let mut position = Position::default();
        loop {
            let result = self.read_stream(response, request, &mut position).await;
            if result.is_ok() || position.last_event_id.is_empty() || request.protocol_version.is_some() {
                return result;
            }
            sleep(position.retry.unwrap_or(RECONNECT_DELAY)).await;
            response = self.open_stream(&position).await?.context("its stream cannot be resumed")?;
        }
    }

    /// Passes on a stream's messages. It is an error if the stream ends before `request` is answered.
    async fn read_stream(
        &self,
        response: Response,
        request: &Envelope,
        position: &mut Position,
    ) -> Result<()> {
        let mut events = read_events(response);
        while let Some(event) = events.try_next().await? {
            if !event.id.is_empty() {
                position.last_event_id = event.id;
            }
            position.retry = event.retry.or(position.retry);
            if self.pass_on(event.data.into_bytes(), request).await {
                // Reading to the end lets the connection be used again.
                let _ = timeout(CLOSE_TIMEOUT, events.next()).await;
                return Ok(());
            }
        }
        bail!("its stream ended early")
    }

    /// Passes on one message, and returns whether it is the response to `request`.
    async fn pass_on(&self, bytes: Vec<u8>, request: &Envelope) -> bool {
        let envelope = Envelope::parse(&bytes);
        let is_answer = request.request_id().is_some_and(|id| envelope.response_id() == Some(id));
        if is_answer && request.is("initialize") {
            let response: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            if let Some(Ok(version)) =
                response["result"]["protocolVersion"].as_str().map(HeaderValue::from_str)
            {
                self.headers.lock().insert(PROTOCOL_VERSION_HEADER, version);
            }
        }
        if envelope.id.is_some() || envelope.method.is_some() || bytes.trim_ascii_start().starts_with(b"[") {
            self.deliver(bytes).await;
        }
        is_answer
    }

    async fn deliver(&self, mut bytes: Vec<u8>) {
        flatten(&mut bytes);
        let _ = self.output.send(bytes).await;
    }

    /// Passes on the messages that belong to no request, for as long as the server offers them.
    async fn listen(self: Arc<Self>) {
        let mut position = Position::default();
        loop {
            match self.open_stream(&position).await {
                Ok(Some(response)) => {
                    drop(self.read_stream(response, &Envelope::default(), &mut position).await)
                }
                Ok(None) => return,
                Err(_) => {}
            }
            sleep(RECONNECT_DELAY.max(position.retry.unwrap_or_default())).await;
        }
    }

    /// Returns `None` if the server has no such stream.
    async fn open_stream(&self, position: &Position) -> Result<Option<Response>> {
        let mut request = self.request(Method::GET).header(ACCEPT, EVENT_STREAM);
        if !position.last_event_id.is_empty() {
            request = request.header("last-event-id", &position.last_event_id);
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        // A conflict means that the server has not yet noticed the end of the previous stream.
        ensure!(!status.is_server_error() && status != StatusCode::CONFLICT, "the server answered {status}");
        Ok((status.is_success() && is_event_stream(&response)).then_some(response))
    }
}

fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    content_type.to_ascii_lowercase().starts_with(EVENT_STREAM.as_bytes())
}
