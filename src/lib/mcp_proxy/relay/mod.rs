//! Relays one session between a host and the server, and gates its tool calls.
//!
//! ```text
//! host ─┬─ tool call ─► wait for approval ─┬─► server
//!       └─ any other message ──────────────┘
//! host ◄── the server's messages, and the relay's own errors and progress notifications
//! ```
//!
//! - A tool call reaches the server only after the node has issued a receipt for it.
//! - Other messages are forwarded as the bytes that arrived, so the relay has no protocol version of its own.
//! - Each tool call waits in its own task, so a pending call delays no other message.

mod call;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_core::Label;
use countersign_core::model::OutcomeState;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::ProxyConfig;
use super::envelope::Envelope;
use super::message::{self, HostMessage, RpcId, ToolCall};
use super::server::{Channels, Outgoing};
use super::tools::ToolCatalog;
use crate::client::{Client, random_label};

/// The limit on calls that are waiting or running. A waiting call holds two file descriptors, for a
/// connection and a ticket, and some systems allow a process only 256.
const MAX_CONCURRENT_CALLS: u32 = 100;

/// After the host has gone, this is how long its running calls have to finish.
const CALL_GRACE: Duration = Duration::from_secs(30);

/// After that, this is how long the server has to end by itself.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Who a session's calls are judged as.
pub struct Agent {
    client: Client,
    /// The session of its requests, which no other host has.
    session: Label,
    tools: ToolCatalog,
}

impl Agent {
    pub fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, session: random_label(), tools: ToolCatalog::default() })
    }
}

pub enum FromHost {
    Message {
        kind: HostMessage,
        bytes: Vec<u8>,
    },
    /// The host can no longer receive the response to this request.
    Disconnected(RpcId),
}

struct Relay {
    config: Arc<ProxyConfig>,
    agent: Arc<Agent>,
    /// The calls that have not been answered yet. Removing an entry without an outcome cancels the call.
    active_calls: Mutex<HashMap<RpcId, ActiveCall>>,
    call_permits: Arc<Semaphore>,
    /// The relay's own requests. An entry stays until its response comes, so that no host ever sees one.
    own_requests: Mutex<HashMap<RpcId, oneshot::Sender<Vec<u8>>>>,
    to_host: mpsc::Sender<Vec<u8>>,
    host_closed: watch::Sender<bool>,
}

struct ActiveCall {
    /// Whether the call has been sent to the server.
    forwarded: bool,
    progress_token: Option<RpcId>,
    /// The last progress that the host was sent, once the relay has sent any of its own.
    last_progress: Option<f64>,
    /// Passes the outcome in the server's response to the call's task.
    outcome_sender: oneshot::Sender<OutcomeState>,
}

/// Relays until the server's output ends, or until the host has gone and the server has had time to end.
/// `to_host` closes once every outcome has been reported as well.
pub async fn relay(
    config: Arc<ProxyConfig>,
    agent: Arc<Agent>,
    from_host: mpsc::Receiver<FromHost>,
    to_host: mpsc::Sender<Vec<u8>>,
    server: Channels,
) {
    let relay = Arc::new(Relay {
        config,
        agent,
        active_calls: Mutex::default(),
        call_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS as usize)),
        own_requests: Mutex::default(),
        to_host,
        host_closed: watch::Sender::new(false),
    });

    let read_host = async {
        relay.read_host(from_host, server.input).await;
        relay.host_closed.send_replace(true);
        let _ = timeout(CALL_GRACE, relay.call_permits.acquire_many(MAX_CONCURRENT_CALLS)).await;
        sleep(EXIT_GRACE).await;
    };
    tokio::select! {
        () = read_host => {}
        () = relay.read_server(server.output) => {}
    }
    relay.active_calls.lock().clear();
}

impl Relay {
    async fn read_host(
        self: &Arc<Self>,
        mut from_host: mpsc::Receiver<FromHost>,
        server: mpsc::Sender<Outgoing>,
    ) {
        while let Some(event) = from_host.recv().await {
            match event {
                FromHost::Message { kind, bytes } => self.handle_host_message(kind, bytes, &server).await,
                FromHost::Disconnected(id) => {
                    self.active_calls.lock().retain(|other, call| *other != id || call.forwarded);
                }
            }
        }
    }

    async fn handle_host_message(
        self: &Arc<Self>,
        kind: HostMessage,
        bytes: Vec<u8>,
        server: &mpsc::Sender<Outgoing>,
    ) {
        match kind {
            HostMessage::ToolCall(call) => return self.start_call(*call, server).await,
            HostMessage::Rejected { reason, response } => {
                (self.config.warn)(&format!("countersign: a message was not passed on: {reason}"));
                if let Some(response) = response {
                    self.send_to_host(response).await;
                }
                return;
            }
            HostMessage::Cancellation(id) => {
                // Hosts cancel a call when it times out, so the approval request stays open for a retry.
                if self.active_calls.lock().remove(&id).is_some_and(|call| !call.forwarded) {
                    return;
                }
            }
            // The host may now learn of definitions that are newer than the relay's.
            HostMessage::ListTools => self.agent.tools.invalidate(),
            HostMessage::Other => {}
        }
        // If the server has ended, the end of its output ends the relay.
        let _ = server.send(Outgoing::new(bytes)).await;
    }

    /// Spawns the task that handles `call`, unless there are too many calls or its id is in use.
    async fn start_call(self: &Arc<Self>, call: ToolCall, server: &mpsc::Sender<Outgoing>) {
        let Ok(permit) = self.call_permits.clone().try_acquire_owned() else {
            let reason = format!("{MAX_CONCURRENT_CALLS} calls are in progress: wait for some to end");
            return self.send_to_host(call.not_run_response(&reason)).await;
        };
        if self.active_calls.lock().contains_key(&call.id) {
            let reason = "a call in progress has the same id: use another";
            return self.send_to_host(call.not_run_response(reason)).await;
        }

        let (outcome_sender, outcome_receiver) = oneshot::channel();
        let progress_token = call.progress_token.as_deref().and_then(RpcId::parse);
        let active_call =
            ActiveCall { forwarded: false, progress_token, last_progress: None, outcome_sender };
        self.active_calls.lock().insert(call.id.clone(), active_call);
        tokio::spawn(call::run(self.clone(), call, server.clone(), outcome_receiver, permit));
    }

    async fn read_server(&self, mut output: mpsc::Receiver<Vec<u8>>) {
        while let Some(mut bytes) = output.recv().await {
            let envelope = Envelope::parse(&bytes);
            let own_request = envelope.id.as_ref().and_then(|id| self.own_requests.lock().remove(id));
            if let Some(waiter) = own_request {
                let _ = waiter.send(bytes);
                continue;
            }

            if let Some(id) = envelope.response_id() {
                self.complete_call(id, &bytes);
            } else if envelope.is("notifications/tools/list_changed") {
                self.agent.tools.invalidate();
            } else if envelope.is("notifications/progress") {
                self.keep_progress_rising(&envelope, &mut bytes);
            }
            self.send_to_host(bytes).await;
        }
    }

    /// Passes the outcome to the call that `response` answers, provided that the call was forwarded.
    fn complete_call(&self, id: &RpcId, response: &[u8]) {
        let mut active_calls = self.active_calls.lock();
        let was_forwarded = active_calls.get(id).is_some_and(|call| call.forwarded);
        if was_forwarded && let Some(call) = active_calls.remove(id) {
            let _ = call.outcome_sender.send(message::outcome_of(response));
        }
    }

    /// The server's progress follows the relay's own under the same token, and may start at zero.
    fn keep_progress_rising(&self, envelope: &Envelope, notification: &mut Vec<u8>) {
        for call in self.active_calls.lock().values_mut() {
            if let Some(last) = &mut call.last_progress
                && call.progress_token == envelope.progress_token
            {
                message::raise_progress(notification, last);
            }
        }
    }

    async fn send_to_host(&self, message: impl Into<Vec<u8>>) {
        // If the host has gone, the end of its input ends the relay.
        let _ = self.to_host.send(message.into()).await;
    }
}
