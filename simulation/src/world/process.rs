//! One run of a node on a simulated machine: `countersign serve`, with a channel in place of HTTP.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use countersign::server::api::{Api, Body, HttpRequest, RequestHead};
use countersign_actors::{Environment, Keyring, Settings};
use countersign_cluster::{Node, NodeOptions, Topology};
use countersign_core::model::NodeId;
use countersign_core::{MasterKey, Timestamp};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt as _, stream};
use hyper::header::{CONTENT_LENGTH, HeaderMap};
use parking_lot::MutexGuard;
use tokio::sync::{mpsc, oneshot};

use super::{Machine, PEER_NODE, World, host_name, quic_address};
use crate::workload::{ApiRequest, OPERATOR_API_KEY, OPERATOR_HMAC_SECRET, StreamingResponse, Transport};

/// How long after a process exits its machine starts another, as a service manager would.
const RESTART_DELAY_MS: u64 = 300;

/// An API call that a client has sent to a machine.
pub(super) struct IncomingCall {
    request: ApiRequest,
    respond: oneshot::Sender<StreamingResponse>,
}

/// A handle to one process, from its machine's boot until it exits or loses power.
#[derive(Clone)]
pub(super) struct Process {
    pub world: Arc<World>,
    pub node_id: NodeId,
    /// Distinguishes this process from earlier and later ones on the same machine.
    number: u64,
}

impl Process {
    /// Runs a node on a machine that has just booted.
    pub async fn run(world: Arc<World>, node_id: NodeId) {
        let Some(number) = world.machine(node_id).current_process else { return };
        world.machine(node_id).runtime = Some(tokio::runtime::Handle::current().id());
        world.log(format_args!("{}: boots", host_name(node_id)));

        let process = Self { world, node_id, number };
        match process.serve().await {
            Ok(()) => process.exit("it was asked to"),
            Err(error) => process.exit(&error.to_string()),
        }
    }

    /// The process's machine, or `None` if the process has ended and so may no longer affect anything.
    pub fn machine(&self) -> Option<MutexGuard<'_, Machine>> {
        let machine = self.world.machine(self.node_id);
        (machine.current_process == Some(self.number)).then_some(machine)
    }

    pub fn is_running(&self) -> bool {
        self.machine().is_some()
    }

    pub fn exit(&self, cause: &str) {
        if !self.is_running() {
            return;
        }
        self.world.machine(self.node_id).end_process(self.world.elapsed_ms() + RESTART_DELAY_MS);
        self.world.log(format_args!("{}: exits: {cause}", host_name(self.node_id)));

        // No node may be sent a command before it knows it, or be left with a file that it has no key for.
        if ["upgrade", "old_key_files"].iter().any(|remedy| cause.contains(remedy)) {
            self.world.transcript.lock().alarms.push(format!("{} exited: {cause}", host_name(self.node_id)));
        }
    }

    fn node_options(&self) -> Result<NodeOptions> {
        let layout = &self.world.layout;
        let is_peer = self.node_id == PEER_NODE;
        let config = self.world.machine(self.node_id).running_config;
        let master_key = |byte| MasterKey::parse(&[byte; 32]);
        let old_master_keys = Vec::from_iter(config.old_master_key.map(master_key).transpose()?);

        let mut topology = Topology::default();
        if !is_peer {
            topology.shards = layout.shards;
        }
        if !is_peer && layout.nodes > 1 {
            topology.node = self.node_id;
            // The spare node lists itself too.
            topology.nodes = (1..=layout.nodes.max(self.node_id)).map(|id| (id, quic_address(id))).collect();
        }

        let mut settings = Settings::new("https://gate.example".into());
        settings.stream_capacity = layout.stream_capacity;
        settings.flush_bytes = layout.flush_bytes;
        settings.version = config.version;

        let process = Arc::new(self.clone());
        Ok(NodeOptions {
            environment: Environment {
                host: process.clone(),
                disk: process.clone(),
                http_client: process.clone(),
            },
            network: Some(process),
            keyring: Arc::new(Keyring::new(master_key(config.master_key)?, old_master_keys)),
            settings,
            topology,
            allow_networks: vec!["192.168.0.0/16".parse()?],
        })
    }

    /// Starts the node, and serves API calls until it is asked to shut down.
    async fn serve(&self) -> Result<()> {
        let node = Node::start(self.node_options()?).await?;
        let api = Api::start(node.clone());

        let (listener, mut calls) = mpsc::unbounded_channel();
        let mut shutdown = Arc::default();
        if let Some(mut machine) = self.machine() {
            machine.listener = Some(listener);
            machine.node = Arc::downgrade(&node);
            shutdown = machine.shutdown.clone();
        }

        let process = self.clone();
        tokio::spawn(async move {
            while let Some(call) = calls.recv().await {
                tokio::spawn(process.clone().handle_call(api.clone(), call));
            }
        });

        tokio::spawn(self.clone().compact_on_request(node.clone()));

        let api_key = OPERATOR_API_KEY.into();
        let hmac_secret = OPERATOR_HMAC_SECRET.into();
        tokio::select! {
            biased;
            () = shutdown.notified() => self.world.record_event(self.node_id, "clean stop"),
            // A successful bootstrap disables this branch, which leaves the wait for the shutdown.
            Err(error) = node.bootstrap(Some(&api_key), Some(&hmac_secret)) => return Err(error.into()),
        }
        node.drain().await;
        node.stop().await;
        Ok(())
    }

    async fn compact_on_request(self, node: Arc<Node>) {
        let requested = self.world.machine(self.node_id).compaction_requested.clone();
        loop {
            requested.notified().await;
            if let Some(mut machine) = self.machine() {
                machine.is_compacting = true;
            }
            let result = node.compact_cluster(|_| {}).await;

            let Some(mut machine) = self.machine() else { return };
            machine.is_compacting = false;
            drop(machine);
            match result {
                Ok(()) => self.world.record_event(self.node_id, "cluster compacted"),
                Err(error) => self.world.log(format_args!("the compaction failed: {error}")),
            }
        }
    }

    /// Handles one API call. As over HTTP, the handler is cancelled if the client goes away.
    async fn handle_call(self, api: Arc<Api>, incoming: IncomingCall) {
        let IncomingCall { request, mut respond } = incoming;
        let Ok(call) = to_server_call(request) else { return };
        let reply = tokio::select! {
            biased;
            () = respond.closed() => return,
            reply = api.handle(call) => reply,
        };
        if !self.is_running() {
            return;
        }

        let status = reply.status.as_u16();
        match reply.body {
            Body::Whole(bytes) => {
                let _ = respond.send(StreamingResponse { status, body: stream::iter([bytes]).boxed() });
            }
            Body::Stream(chunks) => {
                // The connection buffers only one chunk, so the node soon notices a client that stalls.
                let (sender, mut receiver) = mpsc::channel(1);
                let body = stream::poll_fn(move |context| receiver.poll_recv(context)).boxed();
                if respond.send(StreamingResponse { status, body }).is_ok() {
                    self.forward_chunks(chunks, sender).await;
                }
            }
        }
    }

    /// Copies a streamed body to the client, until the body, the client or this process ends.
    async fn forward_chunks(&self, mut chunks: BoxStream<'static, Bytes>, sender: mpsc::Sender<Bytes>) {
        while let Ok(permit) = sender.reserve().await {
            let chunk = tokio::select! {
                biased;
                () = sender.closed() => return,
                chunk = chunks.next() => chunk,
            };
            match chunk {
                Some(chunk) if self.is_running() => permit.send(chunk),
                _ => return,
            }
        }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} of {}", self.number, host_name(self.node_id))
    }
}

/// Converts a client's request to what the HTTP listener would pass to the API.
fn to_server_call(request: ApiRequest) -> Result<HttpRequest> {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));

    let mut headers = HeaderMap::new();
    for (name, value) in request.headers {
        headers.append(name, value.try_into()?);
    }
    headers.append(CONTENT_LENGTH, request.body.len().into());

    let head = RequestHead { method: request.method, path: path.into(), query: query.into(), headers };
    let body = stream::iter([Ok(Bytes::from(request.body))]).boxed();
    Ok(HttpRequest::new(head, body))
}

/// API calls reach a machine instantly, and network faults do not affect them.
impl Transport for Arc<World> {
    fn send(&self, node: NodeId, request: ApiRequest) -> LocalBoxFuture<'_, Option<StreamingResponse>> {
        let (respond, response) = oneshot::channel();
        if let Some(listener) = &self.machine(node).listener {
            let _ = listener.send(IncomingCall { request, respond });
        }
        Box::pin(async { response.await.ok() })
    }

    fn now(&self) -> Timestamp {
        World::now(self)
    }

    fn log(&self, line: fmt::Arguments<'_>) {
        World::log(self, line);
    }
}
