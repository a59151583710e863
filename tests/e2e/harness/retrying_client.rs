//! An API client for a cluster. It uses the nodes in turn, and retries as the manual tells clients to.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    ApiClient, EventStream, NO_REPLY, Node, POLL_INTERVAL, Process, Reply, TIMEOUT, request_path, wait_for,
};

/// The exit status of a command that could not reach any node.
const EXIT_UNAVAILABLE: i32 = 69;

/// A write may take effect although its reply is lost. The methods that write therefore also accept the
/// reply that a repeat would get.
#[derive(Clone)]
pub struct RetryingClient {
    /// The credential, as a client whose URL is not set.
    pub credential: ApiClient,
    urls: Vec<String>,
    attempts: Arc<AtomicUsize>,
}

impl RetryingClient {
    pub fn new(credential: ApiClient, urls: Vec<String>) -> Self {
        Self { credential, urls, attempts: Arc::default() }
    }

    /// A client for another credential, which uses the same nodes.
    pub fn with_credential(&self, credential: ApiClient) -> Self {
        Self { credential, ..self.clone() }
    }

    /// A plain client for the next node in turn.
    pub fn next_node(&self) -> ApiClient {
        let attempt = self.attempts.fetch_add(1, Ordering::Relaxed);
        self.credential.with_url(&self.urls[attempt % self.urls.len()])
    }

    /// Repeats `api_call` until the result is neither a lost connection nor a 503 `unavailable`.
    pub async fn retry<F: Future<Output = Reply>>(&self, api_call: impl Fn(ApiClient) -> F) -> Reply {
        let started = Instant::now();
        loop {
            let reply = api_call(self.next_node()).await;
            if reply.status != NO_REPLY && reply.code() != "unavailable" {
                return reply;
            }
            assert!(started.elapsed() < TIMEOUT, "no node is available: {}", reply.text);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn try_get(&self, path: &str) -> Reply {
        self.retry(|client| async move { client.get(path).await }).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.try_get(path).await.expect(200)
    }

    pub async fn try_send_signed(&self, method: Method, path: &str, body: &str) -> Reply {
        let method = &method;
        self.retry(|client| async move { client.send_signed(method.clone(), path, body).await }).await
    }

    /// Sends a signed API call, which may succeed with any 2xx status.
    pub async fn send_signed(&self, method: Method, path: &str, body: Value) -> Value {
        let reply = self.try_send_signed(method, path, &body.to_string()).await;
        assert!(matches!(reply.status, 200..300), "{}", reply.text);
        reply.json
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        self.send_signed(Method::PUT, path, body).await
    }

    pub async fn delete(&self, path: &str) {
        let reply = self.try_send_signed(Method::DELETE, path, "").await;
        assert!(matches!(reply.status, 200..300 | 404), "{}", reply.text);
    }

    /// Creates a tenant, and returns a client for its `admin`.
    pub async fn create_tenant(&self, name: &str, spec: Value) -> Self {
        let tenant = self.put(&format!("/tenants/{name}"), spec).await;
        self.with_credential(ApiClient::from_issued("", &tenant["owner"]))
    }

    pub async fn create_agent(&self, name: &str) -> Self {
        self.put(&format!("/principals/{name}"), json!({"roles": ["agent"]})).await;
        let path = format!("/principals/{name}/credentials");
        let issued = self.send_signed(Method::POST, &path, json!({"signing": "hmac"})).await;
        self.with_credential(ApiClient::from_issued("", &issued))
    }

    pub async fn submit(&self, call: Value) -> Value {
        let key = &rand::random::<u64>().to_string();
        let call = &call;
        let reply =
            self.retry(|client| async move {
                client.with_idempotency_key(key).post("/approvals", call.clone()).await
            })
            .await;
        assert!(matches!(reply.status, 200 | 201), "{}", reply.text);
        reply.json
    }

    pub async fn show(&self, request: &Value) -> Value {
        self.get(&request_path(request, "")).await
    }

    pub async fn approve(&self, request: &Value) {
        let reply = self.retry(|client| async move { client.approve(request).await }).await;
        assert!(reply.status == 200 || reply.code() == "not_pending", "{}", reply.text);
    }

    pub async fn consume(&self, request: &Value, attempt: &str) -> Reply {
        self.retry(|client| async move { client.consume(request, attempt).await }).await
    }

    /// Opens the stream at the first node that is available. An empty `last_event_id` means from now on.
    pub async fn open_stream(&self, last_event_id: &str) -> reqwest::Response {
        let started = Instant::now();
        loop {
            let client = self.next_node().with_header("last-event-id", last_event_id);
            if let Ok(response) = client.build(Method::GET, "/approvals/stream").send().await {
                if response.status() == 200 {
                    return response;
                }
                assert_eq!(response.status(), 503);
            }
            assert!(started.elapsed() < TIMEOUT, "no node opens the stream");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn subscribe_after(&self, last_event_id: &str) -> EventStream {
        EventStream::new(self.open_stream(last_event_id).await)
    }

    /// Builds a command that runs in the directory of `home`, with this client's API key and all its URLs.
    pub fn command(&self, home: &Node, arguments: &str) -> Command {
        home.command_as(&self.credential.with_url(&self.urls.join(",")), arguments)
    }

    /// Repeats a command until it reaches a node, asserts that it succeeded, and returns its output.
    pub async fn run(&self, home: &Node, arguments: &str) -> String {
        let finished = wait_for("the command reaches a node", async || {
            let finished = Process::run(self.command(home, arguments)).await;
            (finished.status != Some(EXIT_UNAVAILABLE)).then_some(finished)
        })
        .await;
        finished.expect_success()
    }
}
