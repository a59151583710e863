//! The gateway: serves many hosts over Streamable HTTP, and judges each by its own API key.
//!
//! Invariants:
//!
//! - The node confirms the key of every message before its body is read, and of every open stream every few seconds.
//! - A [`Session`] belongs to one key. It has its own relay and its own connection to the server.

mod admission;
mod callers;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use countersign_core::Name;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt as _, stream};
use hyper::header::{ALLOW, HeaderName, WWW_AUTHENTICATE};
use hyper::{Method, StatusCode};
use tokio::sync::{SemaphorePermit, watch};
use tokio::time::{interval, timeout};

use self::admission::Admission;
use self::callers::{Caller, Callers};
use self::session::{ServerMessage, Session};
use super::ProxyConfig;
use super::envelope::{Envelope, SESSION_HEADER};
use super::lines::flatten;
use super::message::{self, HostMessage, parse_host_message};
use crate::client::Client;
use crate::server::api::{Body, HttpRequest, HttpResponse, RequestHead};
use crate::server::config::TlsFiles;
use crate::server::listen::{Listener, api_filter};

const PATH: &str = "/mcp";

/// A host's message is a call, which a node limits to 1 MiB, or a response that may hold an image.
const MAX_BODY_BYTES: usize = 16 << 20;

/// A call stays in memory while it waits for approval. This leaves room for arguments that are fully escaped.
const MAX_CALL_BYTES: usize = 4 << 20;

/// A response that takes longer than this becomes a stream, whose keepalives stop proxies from closing it.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct GatewayConfig {
    pub listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    pub behind_proxy: bool,
    /// The origins of the web pages that may call the gateway, besides its own.
    pub allowed_origins: Vec<String>,
    pub tenant: Name,
    /// A client of the node, without a key.
    pub node: Client,
}

pub struct Gateway {
    pub url: String,
    listener: Listener,
    handler: Arc<Handler>,
}

impl Gateway {
    pub fn bind(proxy: ProxyConfig, mut config: GatewayConfig) -> Result<Self> {
        let listen = config.listen;
        ensure!(
            config.tls.is_some() || config.behind_proxy || listen.ip().to_canonical().is_loopback(),
            "{listen} is open to other machines, so pass --tls-cert and --tls-key, or --behind-proxy if a proxy does TLS"
        );
        let listener = Listener::bind(listen, config.tls.as_ref()).context("--listen")?;
        let origin =
            format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, listener.address()?);
        let url = format!("{origin}{PATH}");
        config.allowed_origins.push(origin);

        let admission = Admission::new(config, proxy.namespace.clone());
        Ok(Self { url, listener, handler: Arc::new(Handler { admission, callers: Callers::new(proxy) }) })
    }

    /// Serves until `stop` is ready, and then gives the requests in flight a moment to finish.
    #[inline(never)]
    pub fn serve(self, stop: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        let Self { listener, handler, .. } = self;
        Box::pin(async move {
            let (shutdown, shutdown_receiver) = watch::channel(false);
            let serving =
                tokio::spawn(listener.serve(api_filter(handler.clone(), Handler::handle), shutdown_receiver));

            let sweep = async {
                let mut ticks = interval(SWEEP_INTERVAL);
                loop {
                    ticks.tick().await;
                    handler.callers.end_idle_sessions();
                }
            };
            tokio::select! {
                () = stop => {}
                () = sweep => {}
            }
            shutdown.send_replace(true);
            let _ =
                timeout(SHUTDOWN_TIMEOUT, async { tokio::join!(serving, handler.callers.end_all()) }).await;
        })
    }
}

/// A rejection at the level of HTTP.
struct Rejection {
    status: StatusCode,
    code: i32,
    reason: String,
}

impl Rejection {
    fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, code: message::INVALID_REQUEST, reason: reason.to_string() }
    }

    fn into_response(self, id: &str) -> HttpResponse {
        let error =
            serde_json::json!({"code": self.code, "message": format!("countersign: {}", self.reason)});
        let response = json_response(message::response_with_error(id, &error)).with_status(self.status);
        match self.status {
            StatusCode::UNAUTHORIZED => response.with_header(WWW_AUTHENTICATE, "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => response.with_header(ALLOW, "GET, POST, DELETE"),
            _ => response,
        }
    }
}

struct Handler {
    admission: Admission,
    callers: Callers,
}

impl Handler {
    async fn handle(self: Arc<Self>, request: HttpRequest) -> HttpResponse {
        let response = self.route(request).await.unwrap_or_else(|rejection| rejection.into_response("null"));
        response.with_security_headers()
    }

    async fn route(self: &Arc<Self>, request: HttpRequest) -> Result<HttpResponse, Rejection> {
        if request.head.path.trim_end_matches('/') != PATH {
            return Err(Rejection::new(StatusCode::NOT_FOUND, format!("the gateway is at {PATH}")));
        }
        let caller = self.callers.get(self.admission.admit(&request.head).await?);

        match (&request.head.method, session_id(&request.head)) {
            (&Method::POST, _) => self.post(request, caller).await,
            (&Method::GET, Some(id)) => Ok(self.event_stream(caller.session(id)?.listen(), &caller)),
            (&Method::DELETE, Some(id)) => caller.end_session(id).map(|()| HttpResponse::no_content()),
            _ => Err(Rejection::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "use POST, or GET or DELETE with a session",
            )),
        }
    }

    async fn post(
        self: &Arc<Self>,
        mut request: HttpRequest,
        caller: Arc<Caller>,
    ) -> Result<HttpResponse, Rejection> {
        // A body that is too large is refused below, without being read.
        let size = request.head.max_body_size(MAX_BODY_BYTES).unwrap_or(0);
        let permit = caller.buffered_bytes.acquire_many(size as u32).await.expect("it is never closed");
        let body = request.read_body(MAX_BODY_BYTES).await.map_err(|error| {
            let is_too_large = error.is(countersign_core::RefusalCode::TooLarge);
            Rejection::new(
                if is_too_large { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST },
                error,
            )
        })?;
        let mut bytes = Vec::from(body);
        let kind = match parse_host_message(&mut bytes) {
            HostMessage::Rejected { response: Some(response), .. } => {
                return Ok(json_response(response).with_status(StatusCode::BAD_REQUEST));
            }
            HostMessage::Rejected { reason, .. } => {
                return Err(Rejection::new(StatusCode::BAD_REQUEST, reason));
            }
            HostMessage::ToolCall(_) if bytes.len() > MAX_CALL_BYTES => {
                let reason = format!("a tool call takes at most {MAX_CALL_BYTES} bytes: make it in parts");
                return Err(Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
            }
            kind => kind,
        };
        let envelope = Envelope::parse(&bytes);

        let result = self.relay(&request.head, &caller, &envelope, kind, bytes, permit).await;
        let id = envelope.request_id().map_or("null", |id| id.as_json());
        Ok(result.unwrap_or_else(|rejection| rejection.into_response(id)))
    }

    /// Passes a message to the relay of its session, and returns what answers it.
    async fn relay(
        self: &Arc<Self>,
        head: &RequestHead,
        caller: &Arc<Caller>,
        envelope: &Envelope,
        kind: HostMessage,
        bytes: Vec<u8>,
        permit: SemaphorePermit<'_>,
    ) -> Result<HttpResponse, Rejection> {
        check_envelope(head, envelope)?;
        let mut new_session_id = None;
        let session: Arc<Session> = if envelope.protocol_version.is_some() {
            caller.lend_session()?
        } else if envelope.is("initialize") {
            let (id, session) = caller.open_session()?;
            new_session_id = Some(id);
            session
        } else if let Some(id) = session_id(head) {
            caller.session(id)?
        } else if envelope.request_id().is_none() {
            // A sessionless host has nothing to say outside a request: it cancels one by closing the response.
            return Ok(HttpResponse::no_content().with_status(StatusCode::ACCEPTED));
        } else {
            return Err(Rejection::new(
                StatusCode::BAD_REQUEST,
                "send initialize first, and then its Mcp-Session-Id",
            ));
        };

        let Some(mut replies) = session.send(envelope, kind, bytes).await? else {
            return Ok(HttpResponse::no_content().with_status(StatusCode::ACCEPTED));
        };
        drop(permit);

        let response = match timeout(KEEPALIVE_INTERVAL, replies.next()).await {
            Ok(Some(ServerMessage { bytes, is_response: true, error_code })) => {
                if let Some(id) = new_session_id.take_if(|_| error_code.is_some()) {
                    caller.end_session(&id)?;
                }
                let status = error_code.filter(|_| envelope.protocol_version.is_some()).map(status_of_error);
                json_response(bytes).with_status(status.unwrap_or(StatusCode::OK))
            }
            first => self.event_stream(stream::iter(first.ok().flatten()).chain(replies), caller),
        };
        Ok(match new_session_id {
            Some(id) => response.with_computed_header(HeaderName::from_static(SESSION_HEADER), id),
            None => response,
        })
    }

    /// Streams `replies` for as long as the caller would still be admitted.
    fn event_stream(
        self: &Arc<Self>,
        replies: impl Stream<Item = ServerMessage> + Send + 'static,
        caller: &Caller,
    ) -> HttpResponse {
        let handler = self.clone();
        let client = caller.client.clone();
        let frames = replies.map(|mut reply| {
            flatten(&mut reply.bytes);
            Bytes::from([b"event: message\ndata: ", &reply.bytes[..], b"\n\n"].concat())
        });
        let refused = async move { handler.admission.wait_until_refused(&client).await };
        // The first comment makes the response's head leave at once.
        let opening = stream::iter([Bytes::from_static(b":\n\n")]);
        HttpResponse::events(opening.chain(frames).take_until(refused), KEEPALIVE_INTERVAL)
    }
}

fn session_id(head: &RequestHead) -> Option<&str> {
    head.headers.get(SESSION_HEADER)?.to_str().ok()
}

/// Refuses a body that is not one message, and headers that would make a router see another request than the gateway.
fn check_envelope(head: &RequestHead, envelope: &Envelope) -> Result<(), Rejection> {
    if envelope.id.is_none() && envelope.method.is_none() {
        return Err(Rejection::new(StatusCode::BAD_REQUEST, "send one JSON-RPC message, and no batch"));
    }
    for (name, expected) in envelope.routing_headers() {
        if head.headers.get_all(name).iter().any(|value| *value != expected) {
            let reason = format!("the header {name} does not match the body");
            return Err(Rejection {
                status: StatusCode::BAD_REQUEST,
                code: message::HEADER_MISMATCH,
                reason,
            });
        }
    }
    Ok(())
}

/// The status that the sessionless protocol gives a JSON-RPC error.
fn status_of_error(code: i64) -> StatusCode {
    match code {
        -32601 => StatusCode::NOT_FOUND,
        -32700 | -32600 | -32602 | -32022..=-32020 => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

fn json_response(message: impl Into<Bytes>) -> HttpResponse {
    HttpResponse::new("application/json", Body::Whole(message.into()))
}
