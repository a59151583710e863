//! An API client for one credential at one node. It never retries, so a test sees every reply.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use countersign_core::base::PublicKey;
use countersign_core::base::signature::SigningSecret;
use ed25519_dalek::SigningKey;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{EventStream, Reply, array, column, id_of, now, request_path, send, string};

/// The body of the simplest vote. An Ed25519 credential would have to add the digest.
pub const APPROVE: &str = r#"{"decision":"approve"}"#;

/// The `wait` of the tests' long-polls, which is the longest that a node allows.
pub const LONG_POLL: Duration = Duration::from_secs(60);

/// Every signature that [`ApiClient::sign`] has returned, prefixed with its client's `signature_scope`.
static USED_SIGNATURES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[derive(Clone)]
pub struct ApiClient {
    pub url: String,
    pub api_key: String,
    pub secret: Option<SigningSecret>,
    /// Clients with the same scope never repeat each other's signatures. Each node is its own scope,
    /// because many tests sign the same set-up calls with the same secret.
    signature_scope: String,
    headers: Vec<(String, String)>,
    http: reqwest::Client,
}

/// The values of the two headers that sign an API call.
#[derive(Clone)]
pub struct Signature {
    pub timestamp: u64,
    pub value: String,
}

pub fn http_client() -> reqwest::Client {
    // Loading the system's root certificates is slow, and no test needs them.
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// Asserts that a long-poll was woken. One that merely timed out would return the same body.
#[track_caller]
pub fn assert_woken(started: Instant) {
    assert!(started.elapsed() < LONG_POLL, "the long-poll timed out instead of being woken");
}

/// Construction.
impl ApiClient {
    pub fn new(url: &str, api_key: &str) -> Self {
        Self {
            url: url.into(),
            api_key: api_key.into(),
            secret: None,
            signature_scope: url.into(),
            headers: Vec::new(),
            http: http_client(),
        }
    }

    /// A client for the `api_key` and HMAC `secret` in a reply that issued a credential.
    pub fn from_issued(url: &str, issued: &Value) -> Self {
        Self::new(url, &string(&issued["api_key"])).with_secret(&string(&issued["secret"]))
    }

    pub fn with_secret(&self, secret: &str) -> Self {
        Self { secret: Some(SigningSecret::Hmac(secret.into())), ..self.clone() }
    }

    pub fn with_url(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.into(), value.into()));
        client
    }

    pub fn with_idempotency_key(&self, key: &str) -> Self {
        self.with_header("idempotency-key", key)
    }
}

/// Unsigned API calls. A `path` is relative to `/api/v1` unless a method says otherwise.
impl ApiClient {
    pub fn build(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/api/v1{path}", self.url);
        let mut builder = self.http.request(method, url).header("x-api-key", &self.api_key);
        for (name, value) in &self.headers {
            builder = builder.header(name, value);
        }
        builder
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.build(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        send(self.build(Method::POST, path).body(body.to_string())).await
    }

    /// Sends a GET with no API key. `path` is relative to the node's root.
    pub async fn get_public(&self, path: &str) -> Reply {
        send(self.http.get(format!("{}{path}", self.url))).await
    }

    pub async fn metrics(&self) -> Reply {
        send(self.http.get(format!("{}/metrics", self.url)).bearer_auth(&self.api_key)).await
    }

    /// Follows the cursors of a list, and returns `field` of every row in the array `rows`.
    pub async fn read_all_pages(&self, path_with_query: &str, rows: &str, field: &str) -> Vec<Value> {
        let mut values = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = self.get(&format!("{path_with_query}{cursor}")).await.expect(200);
            values.extend(column(&page[rows], field));
            match page.get("next").unwrap() {
                Value::Null => return values,
                next => cursor = format!("&cursor={}", string(next)),
            }
        }
    }
}

/// Signed API calls.
impl ApiClient {
    pub fn sign_at(&self, timestamp: u64, method: &str, target: &str, body: &[u8]) -> Signature {
        let secret = self.secret.as_ref().expect("the client has no signing secret");
        Signature { timestamp, value: secret.sign(timestamp, method, target, body).to_string() }
    }

    /// Returns a signature that has not been used. A node would refuse an identical API call within the
    /// same second as a replay, so the timestamp is moved back until the signature is new.
    pub fn sign(&self, method: &str, target: &str, body: &str) -> Signature {
        let mut timestamp = now();
        loop {
            let signature = self.sign_at(timestamp, method, target, body.as_bytes());
            let entry = format!("{} {}", self.signature_scope, signature.value);
            if USED_SIGNATURES.lock().unwrap().insert(entry) {
                return signature;
            }
            timestamp -= 1;
        }
    }

    /// Sends an API call with the given signature, which may be wrong or already used.
    pub async fn send_with_signature(
        &self,
        method: Method,
        path: &str,
        body: impl AsRef<[u8]>,
        signature: &Signature,
    ) -> Reply {
        let builder = self
            .build(method, path)
            .header("x-ai-memory-timestamp", signature.timestamp)
            .header("x-ai-memory-signature", &signature.value)
            .body(body.as_ref().to_vec());
        send(builder).await
    }

    pub async fn send_signed(&self, method: Method, path: &str, body: &str) -> Reply {
        let signature = self.sign(method.as_str(), &format!("/api/v1{path}"), body);
        self.send_with_signature(method, path, body, &signature).await
    }

    pub async fn post_signed(&self, path: &str, body: Value) -> Reply {
        self.send_signed(Method::POST, path, &body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send_signed(Method::PUT, path, &body.to_string()).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send_signed(Method::DELETE, path, "").await
    }
}

/// Administration. A method that does not return a [`Reply`] asserts that it succeeded.
impl ApiClient {
    pub async fn put_policy(&self, toml: &str) -> Reply {
        self.send_signed(Method::PUT, "/policy", toml).await
    }

    pub async fn set_policy(&self, toml: &str) {
        self.put_policy(toml).await.expect(200);
    }

    /// Creates a tenant, and returns a client for its `admin`.
    pub async fn create_tenant(&self, name: &str, spec: Value) -> Self {
        let tenant = self.put(&format!("/tenants/{name}"), spec).await.expect(201);
        Self::from_issued(&self.url, &tenant["owner"])
    }

    /// Creates a principal with one role, and returns a client with an HMAC credential for it.
    pub async fn create_principal(&self, name: &str, role: &str) -> Self {
        self.put(&format!("/principals/{name}"), json!({"roles": [role]})).await.expect(201);
        self.issue_credential(name).await
    }

    /// Issues an HMAC credential to a principal, and returns a client for it.
    pub async fn issue_credential(&self, principal: &str) -> Self {
        let path = format!("/principals/{principal}/credentials");
        let issued = self.post_signed(&path, json!({"signing": "hmac"})).await.expect(201);
        Self::from_issued(&self.url, &issued)
    }

    pub async fn invite(&self, principal: &str) -> Reply {
        self.post_signed(&format!("/principals/{principal}/invites"), json!({})).await
    }

    pub async fn redeem(&self, code: &Value, public_key: PublicKey) -> Reply {
        self.post("/invites/redeem", json!({"code": code, "public_key": public_key})).await
    }

    /// Enrols a new Ed25519 key for a principal through an invite, and returns a client for it.
    pub async fn enrol_device(&self, principal: &str) -> Self {
        let invite = self.invite(principal).await.expect(201);
        let key = SigningKey::from_bytes(&rand::random());
        let redeemed = self.redeem(&invite["code"], PublicKey::from(&key)).await.expect(201);

        let mut device = Self::new(&self.url, &string(&redeemed["api_key"]));
        device.secret = Some(SigningSecret::Ed25519(key.into()));
        device
    }

    /// The path at which this client's own credential can be revoked.
    pub async fn credential_path(&self) -> String {
        let me = self.get("/me").await.expect(200);
        format!("/principals/{}/credentials/{}", string(&me["principal"]), string(&me["credential"]))
    }

    pub async fn tenant_public_key(&self) -> String {
        string(&self.get("/identity").await.expect(200)["public_key"])
    }
}

/// Requests. A method that does not return a [`Reply`] asserts that it succeeded.
impl ApiClient {
    /// Submits a call, and returns the new request.
    pub async fn submit(&self, call: Value) -> Value {
        self.post("/approvals", call).await.expect(201)
    }

    /// Fetches the current state of a request.
    pub async fn show(&self, request: &Value) -> Value {
        self.get(&request_path(request, "")).await.expect(200)
    }

    /// Long-polls a request, which must stop being pending before the long-poll times out.
    pub async fn wait_for_decision(&self, request: &Value) -> Value {
        let started = Instant::now();
        let decided = self.get(&request_path(request, "?wait=60")).await.expect(200);
        assert_woken(started);
        decided
    }

    /// The first page of the requests that match `query`.
    pub async fn list_requests(&self, query: &str) -> Vec<Value> {
        array(&self.get(&format!("/approvals?{query}")).await.expect(200)["requests"])
    }

    pub async fn count_requests(&self) -> u64 {
        self.get("/approvals").await.expect(200)["matched"].as_u64().unwrap()
    }

    /// A vote is signed over the request's id, and not over its path.
    pub fn sign_vote(&self, request: &Value, body: &str) -> Signature {
        self.sign("POST", &id_of(request), body)
    }

    pub async fn send_vote(&self, request: &Value, body: &str, signature: &Signature) -> Reply {
        self.send_with_signature(Method::POST, &request_path(request, ""), body, signature).await
    }

    pub async fn vote(&self, request: &Value, body: Value) -> Reply {
        let body = body.to_string();
        self.send_vote(request, &body, &self.sign_vote(request, &body)).await
    }

    pub async fn approve(&self, request: &Value) -> Reply {
        self.vote(request, json!({"decision": "approve", "digest": request["digest"]})).await
    }

    pub async fn deny(&self, request: &Value, reason: &str) -> Reply {
        self.vote(request, json!({"decision": "deny", "digest": request["digest"], "reason": reason})).await
    }

    pub async fn cancel(&self, request: &Value) -> Reply {
        self.post(&request_path(request, "/cancel"), json!({})).await
    }

    /// Consumes a request, presenting the call that `request` holds.
    pub async fn consume(&self, request: &Value, attempt: &str) -> Reply {
        let body = json!({
            "attempt": attempt,
            "action": request["action"],
            "arguments": request["arguments"],
            "context": request["context"],
            "namespace": request["namespace"],
        });
        self.post(&request_path(request, "/consume"), body).await
    }

    pub async fn subscribe(&self) -> EventStream {
        let response = self.build(Method::GET, "/approvals/stream").send().await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        EventStream::new(response)
    }

    pub async fn subscribe_after(&self, last_event_id: &str) -> EventStream {
        self.with_header("last-event-id", last_event_id).subscribe().await
    }
}
