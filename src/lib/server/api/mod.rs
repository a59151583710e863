//! The HTTP API, as a function from an [`HttpRequest`] to an [`HttpResponse`]. It knows nothing of sockets,
//! so the listener, the relay between nodes and the simulation all call the same code.
//!
//! `routes` is the table of every route, and `openapi` derives the API's description from it. For a route
//! that takes an API key, `authenticated` does everything that comes before the handler. A handler only
//! parses, calls one thing, and renders the result.

mod authenticated;
mod handlers;
mod oidc;
mod openapi;
mod qr_code;
mod relay;
mod request;
mod request_id;
mod response;
mod route;
mod routes;

use std::sync::Arc;

use countersign_cluster::Node;
use countersign_core::Result;
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;

use self::authenticated::ApiCall;
use self::handlers::metrics::RequestMetrics;
use self::oidc::Providers;
pub use self::request::{HttpRequest, RequestHead};
use self::request_id::RequestId;
pub use self::response::{Body, HttpResponse};
use self::route::{Handler, Route};

pub struct Api {
    node: Arc<Node>,
    metrics: RequestMetrics,
    providers: Providers,
    /// Each request that another node has relayed to this one holds a read lock.
    relayed_requests: RwLock<()>,
    /// Held while a backup is being sent.
    backup_lock: Arc<Mutex<()>>,
}

impl Api {
    /// Also starts serving the requests that other nodes relay to this one.
    pub fn start(node: Arc<Node>) -> Arc<Self> {
        let api = Arc::new(Self {
            node,
            metrics: RequestMetrics::new(),
            providers: Providers::default(),
            relayed_requests: RwLock::default(),
            backup_lock: Arc::default(),
        });
        tokio::spawn(relay::serve(api.clone()));
        api
    }

    /// Waits until the requests that other nodes have relayed are answered.
    pub async fn finish_relayed(&self) {
        drop(self.relayed_requests.write().await);
    }

    pub async fn handle(self: Arc<Self>, request: HttpRequest) -> HttpResponse {
        let request_id = RequestId::of(&request.head.headers, &*self.node.context.host);
        let route = match routes::find(&request.head) {
            Ok(route) => route,
            Err(no_route) => {
                let response = no_route.into_response();
                request_id.log(request.head.method.as_str(), "none", response.status);
                return request_id.add_to(response.with_security_headers());
            }
        };

        let started_at = Instant::now();
        let response = self.clone().dispatch(route, request).await.unwrap_or_else(HttpResponse::from);
        self.metrics.record(route, response.status, started_at.elapsed());
        request_id.log(route.method.as_str(), &route.path, response.status);
        request_id.add_to(response.with_security_headers())
    }

    async fn dispatch(
        self: Arc<Self>,
        route: &'static Route,
        mut request: HttpRequest,
    ) -> Result<HttpResponse> {
        request.path_params = route.path_params(&request.head.path)?;
        match &route.handler {
            Handler::Public(handler) => {
                route.check_query(&request.head)?;
                handler(self, request).await
            }
            Handler::Authenticated(handler) => authenticated::handle(self, route, request, handler).await,
        }
    }
}
