//! The HTTP API, as a function from a [`Call`] to a [`Reply`] that knows of no socket.
//!
//! A handler parses, calls one thing, and renders. `routes` has the table of them all.

mod a2a;
mod approvals;
mod audit;
mod call;
mod cluster;
mod console;
mod identity;
mod keyed;
mod metrics;
mod notify;
mod openapi;
mod operator;
mod peers;
mod policy;
mod relay;
mod reply;
mod routes;
mod stream;
mod tenants;

use std::sync::Arc;

use countersign_cluster::Node;

pub use self::call::{Call, Head};
pub use self::identity::invite_url;
use self::keyed::Keyed;
pub use self::reply::{Body, Reply};
use self::routes::Handler;
pub use self::routes::{ROUTES, Route};

pub struct Api {
    node: Arc<Node>,
    traffic: metrics::Traffic,
    /// Shared by the calls that other nodes have relayed to this one.
    relayed: tokio::sync::RwLock<()>,
    /// Held while a backup is being sent.
    backing_up: Arc<tokio::sync::Mutex<()>>,
}

impl Api {
    /// Also answers the calls that other nodes relay to this one.
    pub fn start(node: Arc<Node>) -> Arc<Self> {
        let api = Arc::new(Self {
            node,
            traffic: metrics::Traffic::new(),
            relayed: Default::default(),
            backing_up: Arc::default(),
        });
        tokio::spawn(relay::answer_all(api.clone()));
        api
    }

    /// Waits until the calls that other nodes have relayed are answered.
    pub async fn finish_relayed(&self) {
        drop(self.relayed.write().await);
    }

    pub async fn answer(self: Arc<Self>, mut call: Call) -> Reply {
        if console::serves(&call.head.path) {
            return Box::pin(console::answer(self, call)).await.unwrap_or_else(Reply::from).guarded();
        }
        let route;
        (route, call.params) = match routes::find(&call.head) {
            Ok(found) => found,
            Err(reply) => return reply.guarded(),
        };
        let began = tokio::time::Instant::now();
        let reply = match route.handler {
            Handler::Open(handle) => {
                async { route.check_query(&call.head).map(|()| handle(self.clone(), call))?.await }.await
            }
            Handler::Keyed(handle) => Keyed::answer(self.clone(), route, call, handle).await,
        };
        let reply = reply.unwrap_or_else(Reply::from).guarded();
        self.traffic.count(route, reply.status, began.elapsed());
        reply
    }
}
