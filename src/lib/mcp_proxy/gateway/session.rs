//! One session of the gateway, which sorts the messages of its relay into the host's open HTTP responses.
//!
//! A response goes to its request, and progress to the request that has its token. Any other message goes to the
//! host's GET stream, or else to an open request, or else waits for a GET stream.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Result;
use futures_util::{Stream, StreamExt as _, stream};
use hyper::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::Rejection;
use super::callers::unknown_session;
use crate::mcp_proxy::envelope::Envelope;
use crate::mcp_proxy::message::{self, HostMessage, RpcId};
use crate::mcp_proxy::relay::{Agent, FromHost, relay};
use crate::mcp_proxy::{ProxyConfig, QUEUE_CAPACITY};

/// The most messages that wait for a GET stream. Beyond this, the oldest are dropped.
const MAX_BACKLOG: usize = 64;
const MAX_OPEN_REQUESTS: usize = 200;

pub struct ServerMessage {
    pub bytes: Vec<u8>,
    pub is_response: bool,
    pub error_code: Option<i64>,
}

/// Dropping it ends the relay, and with that the server's session or process.
pub struct Session {
    /// `None` once the session has been closed.
    to_relay: Mutex<Option<mpsc::Sender<FromHost>>>,
    routes: Arc<Mutex<Routes>>,
    last_used: Mutex<Instant>,
}

#[derive(Default)]
struct Routes {
    requests: HashMap<RpcId, OpenRequest>,
    listener: Option<mpsc::Sender<ServerMessage>>,
    backlog: VecDeque<ServerMessage>,
    has_ended: bool,
}

struct OpenRequest {
    replies: mpsc::Sender<ServerMessage>,
    progress_token: Option<RpcId>,
}

impl Session {
    /// `running` is held until the relay and the connection to the server have ended.
    pub fn start(
        config: Arc<ProxyConfig>,
        agent: Arc<Agent>,
        running: watch::Receiver<()>,
    ) -> Result<Arc<Self>> {
        let (_, no_signals) = mpsc::unbounded_channel();
        let (channels, connection) = config.server.connect(no_signals)?;
        let (to_relay, from_host) = mpsc::channel(QUEUE_CAPACITY);
        let (to_host, messages) = mpsc::channel(QUEUE_CAPACITY);
        let routes = Arc::<Mutex<Routes>>::default();

        let warn = config.warn;
        let relay = relay(config, agent, from_host, to_host, channels);
        let router = route_messages(messages, routes.clone());
        tokio::spawn(async move {
            if let (Err(error), (), ()) = tokio::join!(connection, relay, router) {
                warn(&format!("countersign: a session ended: {error:#}"));
            }
            drop(running);
        });
        Ok(Arc::new(Self {
            to_relay: Mutex::new(Some(to_relay)),
            routes,
            last_used: Mutex::new(Instant::now()),
        }))
    }

    /// Ends the session, although responses may still refer to it. Its waiting calls do not run.
    pub fn close(&self) {
        self.to_relay.lock().take();
        self.routes.lock().listener = None;
    }

    pub fn has_ended(&self) -> bool {
        self.to_relay.lock().as_ref().is_none_or(mpsc::Sender::is_closed)
    }

    /// This is zero while a request or a stream is open, each of which holds a reference to the session.
    pub fn idle_time(self: &Arc<Self>) -> Duration {
        if Arc::strong_count(self) > 1 { Duration::ZERO } else { self.last_used.lock().elapsed() }
    }

    /// Sends a message to the relay. For a request, this returns the messages up to its response.
    pub async fn send(
        self: Arc<Self>,
        envelope: &Envelope,
        kind: HostMessage,
        bytes: Vec<u8>,
    ) -> Result<Option<Replies>, Rejection> {
        *self.last_used.lock() = Instant::now();
        let to_relay = self.to_relay.lock().clone().ok_or_else(unknown_session)?;
        let slot = to_relay.reserve().await.map_err(|_| unknown_session())?;

        let mut routes = self.routes.lock();
        if let Some(id) = &envelope.cancelled {
            routes.requests.remove(id);
        }
        let Some(id) = envelope.request_id() else {
            slot.send(FromHost::Message { kind, bytes });
            return Ok(None);
        };
        if routes.has_ended {
            return Err(unknown_session());
        }
        if routes.requests.contains_key(id) || routes.requests.len() >= MAX_OPEN_REQUESTS {
            let reason =
                format!("a request in progress has the same id, or {MAX_OPEN_REQUESTS} are in progress");
            return Err(Rejection::new(StatusCode::CONFLICT, reason));
        }

        let (replies, receiver) = mpsc::channel(QUEUE_CAPACITY);
        routes
            .requests
            .insert(id.clone(), OpenRequest { replies, progress_token: envelope.progress_token.clone() });
        drop(routes);
        slot.send(FromHost::Message { kind, bytes });

        let unanswered = Unanswered { id: id.clone(), is_sessionless: envelope.protocol_version.is_some() };
        Ok(Some(Replies { session: self, receiver, unanswered: Some(unanswered) }))
    }

    /// Returns the messages that belong to no request. This ends any earlier such stream.
    pub fn listen(self: Arc<Self>) -> impl Stream<Item = ServerMessage> {
        let (listener, receiver) = mpsc::channel(QUEUE_CAPACITY);
        let mut routes = self.routes.lock();
        routes.listener = Some(listener).filter(|_| !routes.has_ended);
        let backlog = std::mem::take(&mut routes.backlog);
        drop(routes);
        stream::iter(backlog).chain(Replies { session: self, receiver, unanswered: None })
    }

    /// A sessionless host cancels a request by disconnecting. In a session, only a call that is still waiting for
    /// approval is stopped, since nobody would learn that it ran.
    fn abandon(&self, Unanswered { id, is_sessionless }: Unanswered) {
        self.routes.lock().requests.remove(&id);
        let Some(to_relay) = self.to_relay.lock().clone() else { return };
        let event = if is_sessionless {
            // A late response must not reach the next borrower, whose request may have the same id.
            self.close();
            FromHost::Message {
                bytes: message::cancellation(&id).into(),
                kind: HostMessage::Cancellation(id),
            }
        } else {
            FromHost::Disconnected(id)
        };
        if let Err(mpsc::error::TrySendError::Full(event)) = to_relay.try_send(event) {
            tokio::spawn(async move { to_relay.send(event).await.is_ok() });
        }
    }
}

/// The messages of one HTTP response. It keeps its session in use.
pub struct Replies {
    session: Arc<Session>,
    receiver: mpsc::Receiver<ServerMessage>,
    unanswered: Option<Unanswered>,
}

struct Unanswered {
    id: RpcId,
    is_sessionless: bool,
}

impl Stream for Replies {
    type Item = ServerMessage;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<ServerMessage>> {
        let reply = ready!(self.receiver.poll_recv(context));
        if reply.as_ref().is_none_or(|reply| reply.is_response) {
            self.unanswered = None;
        }
        Poll::Ready(reply)
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        *self.session.last_used.lock() = Instant::now();
        if let Some(request) = self.unanswered.take() {
            self.session.abandon(request);
        }
    }
}

impl Routes {
    fn destination(&mut self, envelope: &Envelope) -> Option<mpsc::Sender<ServerMessage>> {
        if let Some(id) = envelope.response_id() {
            return self.requests.remove(id).map(|request| request.replies);
        }
        let mut requests = self.requests.values();
        if envelope.is("notifications/progress") {
            let request = requests.find(|request| request.progress_token == envelope.progress_token)?;
            return Some(request.replies.clone());
        }
        let listener = self.listener.clone().filter(|listener| !listener.is_closed());
        listener.or_else(|| Some(requests.next()?.replies.clone()))
    }
}

async fn route_messages(mut messages: mpsc::Receiver<Vec<u8>>, routes: Arc<Mutex<Routes>>) {
    while let Some(bytes) = messages.recv().await {
        let envelope = Envelope::parse(&bytes);
        let is_response = envelope.response_id().is_some();
        if !is_response && envelope.method.is_none() {
            continue;
        }
        let reply = ServerMessage { bytes, is_response, error_code: envelope.error_code };

        let destination = routes.lock().destination(&envelope);
        if let Some(destination) = destination {
            let _ = destination.send(reply).await;
        } else if !is_response && !envelope.is("notifications/progress") {
            let backlog = &mut routes.lock().backlog;
            if backlog.len() == MAX_BACKLOG {
                backlog.pop_front();
            }
            backlog.push_back(reply);
        }
    }

    let Routes { requests, .. } =
        std::mem::replace(&mut *routes.lock(), Routes { has_ended: true, ..Routes::default() });
    for (id, request) in requests {
        let bytes = message::lost_response(&id, "the session has ended").into_bytes();
        let _ = request
            .replies
            .send(ServerMessage {
                bytes,
                is_response: true,
                error_code: Some(message::INTERNAL_ERROR.into()),
            })
            .await;
    }
}
