//! The HTTP API, as a function from a [`Call`] to a [`Reply`] that knows of no socket.
//!
//! A handler parses, calls one thing, and renders. `routes` has the table of them all.

mod approvals;
mod audit;
mod call;
mod cluster;
mod identity;
mod keyed;
mod notify;
mod peers;
mod policy;
mod relay;
mod reply;
mod routes;
mod stream;
mod tenants;

use std::sync::Arc;

use countersign_cluster::Node;
use countersign_core::Result;

pub use self::call::{Call, Head};
pub use self::identity::invite_url;
use self::keyed::Keyed;
pub use self::reply::{Body, Reply};
use self::routes::Handler;
pub use self::routes::{ROUTES, Route};

pub struct Api {
    node: Arc<Node>,
}

impl Api {
    /// Also answers the calls that other nodes relay to this one.
    pub fn start(node: Arc<Node>) -> Arc<Self> {
        let api = Arc::new(Self { node });
        tokio::spawn(relay::answer_all(api.clone()));
        api
    }

    pub async fn answer(self: Arc<Self>, call: Call) -> Reply {
        self.route(call).await.unwrap_or_else(Reply::from).guarded()
    }

    async fn route(self: Arc<Self>, mut call: Call) -> Result<Reply> {
        let (route, params) = match routes::find(&call.head) {
            Ok(found) => found,
            Err(reply) => return Ok(*reply),
        };
        call.params = params;
        match route.handler {
            Handler::Open(handle) => {
                route.check_query(&call.head)?;
                handle(self, call).await
            }
            Handler::Keyed(handle) => Keyed::answer(self, route, call, handle).await,
        }
    }
}
