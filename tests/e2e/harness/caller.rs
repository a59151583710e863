//! One credential's calls. It retries nothing, so a test sees every answer.

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

use countersign_core::identity::PublicKey;
use countersign_core::identity::signature::SigningSecret;
use ed25519_dalek::SigningKey;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{DEADLINE, Stream};

#[derive(Clone)]
pub struct Caller {
    pub url: String,
    pub api_key: String,
    pub secret: Option<SigningSecret>,
    headers: Vec<(String, String)>,
    http: reqwest::Client,
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// Zero if no reply came, and `text` then says why.
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Answer {
    pub async fn of(request: RequestBuilder) -> Self {
        let answered = async {
            let response = request.timeout(DEADLINE).send().await?;
            reqwest::Result::Ok((
                response.status().as_u16(),
                response.headers().clone(),
                response.text().await?,
            ))
        };
        let (status, headers, text) =
            answered.await.unwrap_or_else(|error| (0, HeaderMap::new(), format!("{error:?}")));
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    /// The body, which must have come with `status`.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    pub fn code(&self) -> &str {
        self.json["code"].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.code()), (status, code), "{}", self.text);
        self.json
    }
}

/// A string in a reply.
#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Caller {
    pub fn new(url: &str, api_key: &str) -> Self {
        // With no roots to load, a client is cheap to make.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { url: url.into(), api_key: api_key.into(), secret: None, headers: Vec::new(), http }
    }

    pub fn with_secret(self, secret: &str) -> Self {
        Self { secret: Some(SigningSecret::Hmac(secret.into())), ..self }
    }

    /// The same credential at another node.
    pub fn at(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.headers.push((name.into(), value.into()));
        caller
    }

    /// A call to `path` under `/api/v1`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, format!("{}/api/v1{path}", self.url))
            .header("x-api-key", &self.api_key);
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// A GET outside `/api/v1`, with no key.
    pub async fn open(&self, path: &str) -> Answer {
        Answer::of(self.http.get(format!("{}{path}", self.url))).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::of(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        Answer::of(self.request(Method::POST, path).body(body.to_string())).await
    }

    /// A timestamp and signature that no test has made before.
    pub fn sign(&self, method: &str, target: &str, body: &str) -> (u64, String) {
        static MADE: LazyLock<Mutex<BTreeSet<String>>> = LazyLock::new(Mutex::default);
        let sign = |timestamp| {
            (
                timestamp,
                self.secret.as_ref().unwrap().sign(timestamp, method, target, body.as_bytes()).to_string(),
            )
        };
        (0..=now())
            .rev()
            .map(sign)
            .find(|(_, signature)| MADE.lock().unwrap().insert(signature.clone()))
            .unwrap()
    }

    /// A call with this signature, which can be cloned to be sent again.
    pub fn carrying(
        &self,
        method: Method,
        path: &str,
        body: &str,
        (timestamp, signature): &(u64, String),
    ) -> RequestBuilder {
        let request = self
            .request(method, path)
            .header("x-ai-memory-timestamp", *timestamp)
            .header("x-ai-memory-signature", signature);
        request.body(body.to_owned())
    }

    /// A call that is signed over its path.
    pub async fn signed(&self, method: Method, path: &str, body: &str) -> Answer {
        let signature = self.sign(method.as_str(), &format!("/api/v1{path}"), body);
        Answer::of(self.carrying(method, path, body, &signature)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        self.signed(Method::PUT, path, &body.to_string()).await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.signed(Method::DELETE, path, "").await
    }

    pub async fn set_policy(&self, toml: &str) {
        self.signed(Method::PUT, "/policy", toml).await.expect(200);
    }

    /// Creates a principal with an HMAC credential.
    pub async fn principal(&self, name: &str, roles: &[&str]) -> Self {
        self.put(&format!("/principals/{name}"), json!({"roles": roles})).await.expect(201);
        self.credential(name).await
    }

    /// Issues a principal an HMAC credential.
    pub async fn credential(&self, name: &str) -> Self {
        let issued = self
            .signed(Method::POST, &format!("/principals/{name}/credentials"), r#"{"signing":"hmac"}"#)
            .await
            .expect(201);
        Self::new(&self.url, &text(&issued["api_key"])).with_secret(&text(&issued["secret"]))
    }

    /// Enrols a new Ed25519 key for a principal, by an invite.
    pub async fn device(&self, name: &str) -> Self {
        let invite =
            self.signed(Method::POST, &format!("/principals/{name}/invites"), "{}").await.expect(201);
        let key = SigningKey::from_bytes(&rand::random());
        let redeemed = self
            .post("/invites/redeem", json!({"code": invite["code"], "public_key": PublicKey::from(&key)}))
            .await
            .expect(201);
        Self {
            secret: Some(SigningSecret::Ed25519(key.into())),
            ..Self::new(&self.url, &text(&redeemed["api_key"]))
        }
    }

    /// Creates a tenant, and gives its `admin`.
    pub async fn tenant(&self, name: &str, spec: Value) -> Self {
        let owner = &self.put(&format!("/tenants/{name}"), spec).await.expect(201)["owner"];
        Self::new(&self.url, &text(&owner["api_key"])).with_secret(&text(&owner["secret"]))
    }

    /// Submits a call, and gives the request.
    pub async fn submit(&self, body: Value) -> Value {
        self.post("/approvals", body).await.expect(201)
    }

    /// The request as it now stands.
    pub async fn show(&self, request: &Value) -> Value {
        self.get(&format!("/approvals/{}", text(&request["id"]))).await.expect(200)
    }

    pub async fn decide(&self, request: &Value, body: Value) -> Answer {
        let (id, body) = (text(&request["id"]), body.to_string());
        Answer::of(self.carrying(
            Method::POST,
            &format!("/approvals/{id}"),
            &body,
            &self.sign("POST", &id, &body),
        ))
        .await
    }

    pub async fn approve(&self, request: &Value) -> Answer {
        self.decide(request, json!({"decision": "approve", "digest": request["digest"]})).await
    }

    pub async fn deny(&self, request: &Value, reason: &str) -> Answer {
        self.decide(request, json!({"decision": "deny", "digest": request["digest"], "reason": reason})).await
    }

    /// Presents the request's own call.
    pub async fn consume(&self, request: &Value, attempt: &str) -> Answer {
        let [action, arguments, namespace] =
            ["action", "arguments", "namespace"].map(|field| &request[field]);
        let body =
            json!({"attempt": attempt, "action": action, "arguments": arguments, "namespace": namespace});
        self.post(&format!("/approvals/{}/consume", text(&request["id"])), body).await
    }

    /// Opens the stream. To resume, add `last-event-id` with [`Caller::header`].
    pub async fn stream(&self) -> Stream {
        let response = self.request(Method::GET, "/approvals/stream").send().await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        Stream::of(response)
    }
}
