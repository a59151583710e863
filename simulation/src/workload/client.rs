//! The API client that all of a run's principals share.
//!
//! It sends each call to a random node, as a load balancer would, and stamps each call and response with a
//! logical time for the linearizability check.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use countersign_core::Id;
use countersign_core::base::signature::{SIGNATURE_HEADER, TIMESTAMP_HEADER};
use countersign_core::base::text::shorten;
use countersign_core::model::NodeId;
use futures_util::StreamExt as _;
use hyper::Method;
use tokio::time::timeout;

use super::{ApiRequest, ApiResponse, Credential, StreamingResponse, Transport};
use crate::history::{History, LogicalTime, TenantHistory};
use crate::random::{pick, sleep_ms};

/// A little longer than a node without a majority takes to respond with 503.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(6);

/// Bodies are shortened to this length in the transcript.
const MAX_LOGGED_BODY: usize = 4096;

pub struct Client {
    pub(super) transport: Box<dyn Transport>,
    /// The nodes that calls are sent to.
    nodes: RefCell<Vec<NodeId>>,
    logical_time: Cell<LogicalTime>,
    used_signatures: RefCell<BTreeSet<String>>,

    api_calls: Cell<u64>,
    invalid_replies: RefCell<Vec<String>>,
    first_clock_leap: Cell<Option<LogicalTime>>,
}

impl Client {
    /// Creates a client of the nodes with ids from 1 to `nodes`.
    pub fn new(transport: impl Transport + 'static, nodes: u64) -> Self {
        Self {
            transport: Box::new(transport),
            nodes: RefCell::new((1..=nodes).collect()),
            logical_time: Cell::new(0),
            used_signatures: RefCell::default(),
            api_calls: Cell::new(0),
            invalid_replies: RefCell::default(),
            first_clock_leap: Cell::new(None),
        }
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.nodes.borrow().clone()
    }

    pub fn random_node(&self) -> NodeId {
        pick(&self.nodes.borrow())
    }

    pub fn add_node(&self, id: NodeId) {
        self.nodes.borrow_mut().push(id);
    }

    pub fn remove_node(&self, id: NodeId) {
        self.nodes.borrow_mut().retain(|&node| node != id);
    }

    /// Advances the logical clock, and returns a time that has not been returned before.
    pub fn tick(&self) -> LogicalTime {
        self.logical_time.update(|time| time + 1);
        self.logical_time.get()
    }

    /// Tells the checks that deadlines may pass early from now on.
    pub fn record_clock_leap(&self) {
        let now = self.tick();
        if self.first_clock_leap.get().is_none() {
            self.first_clock_leap.set(Some(now));
        }
    }

    pub(super) fn record_invalid_reply(&self, violation: String) {
        self.invalid_replies.borrow_mut().push(violation);
    }

    pub(crate) fn finish_history(&self, tenants: Vec<TenantHistory>, mirrored: Vec<Id>) -> History {
        History {
            tenants,
            mirrored,
            first_clock_leap: self.first_clock_leap.get(),
            invalid_replies: self.invalid_replies.take(),
            api_calls: self.api_calls.get(),
        }
    }

    /// Signs an administrative request, whose signature covers its path.
    pub fn sign(&self, credential: &Credential, request: ApiRequest) -> ApiRequest {
        self.sign_with_target(credential, &request.path.clone(), request)
    }

    /// Signs a request with a signature that has not been used yet.
    ///
    /// The same request signed twice in one second would be refused as a replay, so this moves the timestamp
    /// forward until the signature is new.
    pub fn sign_with_target(&self, credential: &Credential, target: &str, request: ApiRequest) -> ApiRequest {
        let method = request.method.as_str();
        let mut timestamp = self.transport.now().seconds();
        loop {
            let signature = credential.secret.sign(timestamp, method, target, request.body.as_bytes());
            if self.used_signatures.borrow_mut().insert(signature.to_string()) {
                return request
                    .with_header(TIMESTAMP_HEADER, timestamp)
                    .with_header(SIGNATURE_HEADER, signature);
            }
            timestamp += 1;
        }
    }

    /// Sends a request, and waits only for the response's headers.
    pub(super) async fn open(&self, node: NodeId, request: ApiRequest) -> Option<StreamingResponse> {
        self.api_calls.update(|count| count + 1);
        timeout(RESPONSE_TIMEOUT, self.transport.send(node, request)).await.ok()?
    }

    /// Sends a request once, to a random node.
    pub async fn send(&self, request: ApiRequest) -> ApiResponse {
        self.send_to(self.random_node(), request).await
    }

    pub async fn send_to(&self, node: NodeId, request: ApiRequest) -> ApiResponse {
        let started = self.tick();
        let ApiRequest { method, path, body, .. } = &request;
        self.transport.log(format_args!("call {started}: node{node} {method} {path} {}", one_line(body)));

        let mut status = ApiResponse::MISSING;
        let mut text = String::new();
        if let Some(response) = self.open(node, request).await
            && let Ok(chunks) = timeout(RESPONSE_TIMEOUT, response.body.collect::<Vec<_>>()).await
        {
            status = response.status;
            text = String::from_utf8_lossy(&chunks.concat()).into_owned();
        }
        self.transport.log(format_args!("answer to {started}: {status} {}", one_line(&text)));

        let json = serde_json::from_str(&text).unwrap_or_default();
        ApiResponse { started, finished: self.tick(), status, text, json }
    }

    /// Retries until there is a definite response, and fails unless that is a success.
    ///
    /// Any of the tries may have been the one that took effect, so the response's `started` is from before the
    /// first.
    pub async fn send_with_retries(
        &self,
        credential: &Credential,
        mut build_request: impl FnMut() -> ApiRequest,
    ) -> Result<ApiResponse> {
        let started = self.tick();
        loop {
            let request = build_request();
            let description = format!("{} {}", request.method, request.path);
            let node = credential.node.unwrap_or_else(|| self.random_node());

            let response = self.send_to(node, request).await;
            if !response.needs_retry() {
                ensure!(response.status < 300, "answers: {description} was refused: {}", response.text);
                return Ok(ApiResponse { started, ..response });
            }
            sleep_ms(50..400).await;
        }
    }

    /// Reads `path`, with retries.
    pub async fn read(&self, credential: &Credential, path: &str) -> Result<ApiResponse> {
        self.send_with_retries(credential, || credential.get(path)).await
    }

    /// Makes a signed administrative change, with retries. The change must be safe to repeat.
    pub async fn write(
        &self,
        credential: &Credential,
        method: Method,
        path: &str,
        body: impl ToString,
    ) -> Result<ApiResponse> {
        let request = credential.request(method, path, body);
        self.send_with_retries(credential, || self.sign(credential, request.clone())).await
    }

    pub async fn is_ready(&self, node: NodeId) -> bool {
        let request = ApiRequest { path: "/readyz".into(), ..Credential::operator().get("") };
        self.send_to(node, request).await.status == 200
    }
}

fn one_line(body: &str) -> String {
    shorten(body, MAX_LOGGED_BODY).replace('\n', " ")
}
