//! Calls to the API, through whatever stands in front of the nodes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use countersign_core::cluster::NodeId;
use countersign_core::identity::signature::{SIGNATURE_HEADER, SigningSecret, TIMESTAMP_HEADER};
use countersign_core::name::shorten;
use countersign_core::{Code, Timestamp};
use futures_util::StreamExt as _;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::BoxStream;
use hyper::Method;
use serde_json::Value;
use tokio::time::timeout;

use super::{pause, pick};
use crate::history::Moment;

/// The credential of the owner of `default`, which every node's config must give.
pub const API_KEY: &str = "the-operator-api-key";
pub const HMAC_SECRET: &str = "the-operator-hmac-secret";

/// How long a caller waits: a little longer than a node that is cut off takes to say so.
const PATIENCE: Duration = Duration::from_secs(6);
/// How much of a body goes in the transcript.
const LINE_LIMIT: usize = 4096;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    /// With any query.
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

pub struct Response {
    pub status: u16,
    pub body: BoxStream<'static, Bytes>,
}

/// The way to the nodes, simulated or real.
pub trait Front {
    /// `None` if the connection was refused or lost.
    fn send(&self, node: NodeId, request: Request) -> LocalBoxFuture<'_, Option<Response>>;

    fn now(&self) -> Timestamp;

    /// Adds a line to the run's transcript.
    fn note(&self, line: std::fmt::Arguments<'_>);
}

#[derive(Clone)]
pub struct Key {
    api_key: String,
    pub secret: SigningSecret,
    /// The node that it works at, if that is not the cluster's.
    only_at: Option<NodeId>,
}

impl Key {
    pub fn operator(only_at: Option<NodeId>) -> Self {
        Self { api_key: API_KEY.into(), secret: SigningSecret::Hmac(HMAC_SECRET.into()), only_at }
    }

    pub(super) fn issued(credential: &Value) -> Self {
        let text = |field: &str| credential[field].as_str().unwrap_or_default();
        Self {
            api_key: text("api_key").into(),
            secret: SigningSecret::Hmac(text("secret").into()),
            only_at: None,
        }
    }

    /// A call to `path` under `/api/v1`.
    pub fn request(&self, method: Method, path: &str, body: impl ToString) -> Request {
        let headers = vec![("x-api-key", self.api_key.clone())];
        Request { method, path: format!("/api/v1{path}"), headers, body: body.to_string() }
    }

    pub fn get(&self, path: &str) -> Request {
        self.request(Method::GET, path, "")
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub called: Moment,
    pub answered: Moment,
    /// Zero if none came.
    pub status: u16,
    pub text: String,
    pub json: Value,
}

impl Answer {
    pub fn code(&self) -> Option<Code> {
        serde_json::from_value(self.json["code"].clone()).ok()
    }

    /// Whether it says that nothing was done, and that a later call may fare better.
    pub fn is_put_off(&self) -> bool {
        matches!(self.code(), Some(Code::Overloaded | Code::StaleSignature | Code::FutureSignature))
    }

    /// Whether the call has to be made again to learn what comes of it.
    pub fn is_doubtful(&self) -> bool {
        self.status == 0 || self.code() == Some(Code::Unavailable) || self.is_put_off()
    }
}

pub struct Client {
    pub front: Box<dyn Front>,
    /// The nodes that the load balancer knows.
    pub nodes: RefCell<Vec<NodeId>>,
    pub(super) wrongs: RefCell<Vec<String>>,
    pub(super) calls: Cell<u64>,
    /// When a node's clock first leapt.
    pub leapt: Cell<Option<Moment>>,
    moment: Cell<Moment>,
    signatures: RefCell<BTreeSet<String>>,
}

impl Client {
    pub fn new(front: impl Front + 'static, nodes: u64) -> Self {
        Self {
            front: Box::new(front),
            nodes: RefCell::new((1..=nodes).collect()),
            wrongs: RefCell::default(),
            calls: Cell::new(0),
            leapt: Cell::new(None),
            moment: Cell::new(0),
            signatures: RefCell::default(),
        }
    }

    /// Later than every moment so far.
    pub fn moment(&self) -> Moment {
        self.moment.update(|last| last + 1);
        self.moment.get()
    }

    pub fn any_node(&self) -> NodeId {
        pick(&self.nodes.borrow())
    }

    pub(super) fn wrong(&self, violation: String) {
        self.wrongs.borrow_mut().push(violation);
    }

    /// Adds a signature over `target` that has not been made before.
    pub fn sign(&self, key: &Key, target: &str, mut request: Request) -> Request {
        for timestamp in self.front.now().seconds().. {
            let signature =
                key.secret.sign(timestamp, request.method.as_str(), target, request.body.as_bytes());
            if self.signatures.borrow_mut().insert(signature.to_string()) {
                request.headers.push((TIMESTAMP_HEADER, timestamp.to_string()));
                request.headers.push((SIGNATURE_HEADER, signature.to_string()));
                break;
            }
        }
        request
    }

    pub(super) async fn open(&self, node: NodeId, request: Request) -> Option<Response> {
        self.calls.update(|calls| calls + 1);
        timeout(PATIENCE, self.front.send(node, request)).await.ok().flatten()
    }

    pub async fn call_at(&self, node: NodeId, request: Request) -> Answer {
        let (called, asked) = (self.moment(), format!("node{node} {} {}", request.method, request.path));
        self.front.note(format_args!(
            "call {called}: {asked} {}",
            shorten(&request.body, LINE_LIMIT).replace('\n', " ")
        ));
        let (status, text) = match self.open(node, request).await {
            Some(Response { status, body }) => match timeout(PATIENCE, body.collect::<Vec<_>>()).await {
                Ok(chunks) => (status, String::from_utf8_lossy(&chunks.concat()).into_owned()),
                Err(_) => (0, String::new()),
            },
            None => (0, String::new()),
        };
        self.front.note(format_args!(
            "answer to {called}: {status} {}",
            shorten(&text, LINE_LIMIT).replace('\n', " ")
        ));
        let json = serde_json::from_str(&text).unwrap_or_default();
        Answer { called, answered: self.moment(), status, text, json }
    }

    pub async fn call(&self, request: Request) -> Answer {
        self.call_at(self.any_node(), request).await
    }

    /// Calls until the answer is certain, which must be a success. Its `called` is the first try's.
    pub async fn insist(&self, key: &Key, request: impl Fn() -> Request) -> Result<Answer> {
        let called = self.moment();
        loop {
            let request = request();
            let asked = format!("{} {}", request.method, request.path);
            let answer = self.call_at(key.only_at.unwrap_or_else(|| self.any_node()), request).await;
            if !answer.is_doubtful() {
                ensure!(answer.status < 300, "answers: {asked} was refused: {}", answer.text);
                return Ok(Answer { called, ..answer });
            }
            pause(50..400).await;
        }
    }

    pub async fn read(&self, key: &Key, path: &str) -> Result<Answer> {
        self.insist(key, || key.get(path)).await
    }

    /// Makes a signed change that is safe to repeat.
    pub async fn change(&self, key: &Key, method: Method, path: &str, body: impl ToString) -> Result<Answer> {
        let request = key.request(method, path, body);
        self.insist(key, || self.sign(key, &request.path, request.clone())).await
    }
}
