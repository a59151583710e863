//! An HTTP server on loopback that records the webhooks sent to it.

use std::sync::Arc;
use std::time::Instant;

use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::Port;

/// A webhook's path often is its secret, so tests check that a node never reveals this one.
const PATH: &str = "/private-token";

/// The `Retry-After` of a 429.
pub const RETRY_AFTER_SECONDS: u64 = 3;

#[derive(Clone, Debug)]
pub struct Post {
    pub headers: HeaderMap,
    pub body: String,
    pub answered: bool,
    pub received_at: Instant,
    path: String,
}

impl Post {
    pub fn id(&self) -> String {
        self.headers["webhook-id"].to_str().unwrap().into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct WebhookReceiver {
    port: Port,
    state: Arc<State>,
}

struct State {
    posts: Mutex<Vec<Post>>,
    /// The status to respond with. While this is `None`, responses are held back.
    status: watch::Sender<Option<u16>>,
    /// The `Location` of every response, which makes a 3xx status a redirect to this same server.
    location: String,
}

impl WebhookReceiver {
    /// Creates a receiver that refuses connections until [`WebhookReceiver::listen`] is called.
    pub fn new() -> Self {
        Self::on(Port::reserve())
    }

    pub fn on(port: Port) -> Self {
        let location = format!("{}/elsewhere", port.url());
        let state = State { posts: Mutex::default(), status: watch::Sender::new(Some(204)), location };
        Self { port, state: Arc::new(state) }
    }

    pub async fn start() -> Self {
        let receiver = Self::new();
        receiver.listen().await;
        receiver
    }

    pub async fn listen(&self) {
        let listener = TcpListener::bind(self.port.address()).await.unwrap();
        let state = self.state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let state = state.clone();
                let service = service_fn(move |request| receive(state.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
    }

    pub fn url(&self) -> String {
        self.port.url() + PATH
    }

    pub fn respond_with(&self, status: u16) {
        self.state.status.send_replace(Some(status));
    }

    /// Leaves posts unanswered until [`WebhookReceiver::respond_with`] is called.
    pub fn hold_responses(&self) {
        self.state.status.send_replace(None);
    }

    /// Every post so far, in order of arrival. All of them must have been sent to [`WebhookReceiver::url`].
    pub fn posts(&self) -> Vec<Post> {
        let posts = self.state.posts.lock().clone();
        for post in &posts {
            assert_eq!(post.path, PATH);
        }
        posts
    }
}

async fn receive(state: Arc<State>, request: Request<Incoming>) -> hyper::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into()).unwrap();
    let index = {
        let mut posts = state.posts.lock();
        posts.push(Post {
            headers: head.headers,
            body,
            answered: false,
            received_at: Instant::now(),
            path: head.uri.to_string(),
        });
        posts.len() - 1
    };

    let status = state.status.subscribe().wait_for(Option::is_some).await.unwrap().unwrap();
    state.posts.lock()[index].answered = true;
    let mut response = Response::builder().status(status).header("location", &state.location);
    if status == 429 {
        response = response.header("retry-after", RETRY_AFTER_SECONDS);
    }
    Ok(response.body(String::new()).unwrap())
}
