//! `GET /metrics`, for Prometheus. A caller without a key gets the node's health. The node's operator also gets
//! the metrics of tenants and traffic. Any other key is refused, so that a wrong key cannot silence alerts.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::TenantMetrics;
use countersign_core::model::Status;
use countersign_core::{Error, Result};
use hyper::StatusCode;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::server::api::{Api, ApiCall, Body, HttpRequest, HttpResponse, Route, authenticated, routes};

const READINESS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    method: &'static str,
    route: &'static str,
    status: u16,
}

/// How long each HTTP request took until its response's head, by route and status.
pub struct RequestMetrics(Family<RequestLabels, Histogram>);

impl RequestMetrics {
    pub fn new() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new([0.001, 0.005, 0.02, 0.1, 0.5, 2.0, 10.0])))
    }

    pub fn record(&self, route: &'static Route, status: StatusCode, duration: Duration) {
        let labels =
            RequestLabels { method: route.method.as_str(), route: &route.path, status: status.as_u16() };
        self.0.get_or_create(&labels).observe(duration.as_secs_f64());
    }
}

pub async fn get(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    let has_key = ["x-api-key", "authorization"].iter().any(|name| request.head.headers.contains_key(*name));
    if has_key && let Ok(route) = routes::find(&request.head) {
        match authenticated::handle(api.clone(), route, request, &|call| Box::pin(get_with_key(call))).await {
            // A node that cannot check a key is one whose health is wanted most.
            Err(error) if error.is_unavailable() => {}
            result => return result,
        }
    }
    render(&health_metrics(&api).await)
}

async fn get_with_key(call: ApiCall) -> Result<HttpResponse> {
    call.node_operator()?;
    let mut registry = health_metrics(&call.api).await;

    let node = call.api.node.clone();
    registry.register(
        "http_request_duration_seconds",
        "Calls, by how long they took",
        call.api.metrics.0.clone(),
    );
    let lag_count = ConstCounter::new(node.context.lag_count());
    registry.register("stream_lagged", "Times that a subscriber was told lagged", lag_count);
    // Reading every tenant's counters takes a while, so it runs on a blocking thread.
    call.context
        .scan_unchecked(move |_, _| {
            register_tenants(&mut registry, &node.tenant_metrics());
            render(&registry)
        })
        .await
}

async fn health_metrics(api: &Api) -> Registry {
    let mut registry = Registry::with_prefix("countersign");
    registry.register("build", "The node's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    let is_ready = tokio::time::timeout(READINESS_TIMEOUT, api.node.check_ready()).await == Ok(Ok(()));
    registry.register("ready", "Whether the node can serve", ConstGauge::new(i64::from(is_ready)));
    let is_silent = ConstGauge::new(i64::from(api.node.is_awaiting_activation()));
    registry.register("awaiting_activation", "Whether the node is restored and not yet activated", is_silent);
    if let Ok(space) = api.node.context.storage.disk.space() {
        registry.register(
            "disk_free_bytes",
            "The free space for the data folder",
            ConstGauge::new(space.available as i64),
        );
        registry.register(
            "disk_size_bytes",
            "The size of the data folder's disk",
            ConstGauge::new(space.total as i64),
        );
    }

    let replicas = api.node.replica_metrics();
    let mut shards =
        Gauges { registry: &mut registry, label: "shard", rows: &replicas, key: |it| it.shard.to_string() };
    shards.add("shard_up", "Whether this node's replica is open and hears from its majority", |it| {
        it.up.into()
    });
    shards.add("shard_leader", "Whether this node leads the shard", |it| it.is_leader.into());
    shards.add("shard_term", "The shard's Raft term, which grows with each election", |it| it.term);
    registry
}

fn register_tenants(registry: &mut Registry, metrics: &[TenantMetrics]) {
    let mut tenants = Gauges { registry, label: "tenant", rows: metrics, key: |it| it.name.to_string() };
    tenants.add("tenant_pending", "Requests that wait for people", |it| it.counters.count(Status::Pending));
    tenants.add("tenant_stored_bytes", "What counts against the quota stored_bytes", |it| {
        it.counters.stored_bytes
    });
    tenants.add("tenant_audit_entries", "The size of the audit log, which grows with every change", |it| {
        it.counters.audit_log.size()
    });
    tenants.add("tenant_backlog", "What webhooks and peers have still to be sent", |it| it.counters.backlog);
    tenants.add("tenant_subscribers", "Streams that are open on this node", |it| it.subscribers);
    tenants.add("tenant_integrity_failed", "Whether its records failed an integrity check", |it| {
        it.integrity_failed.into()
    });
    tenants.add("tenant_oldest_pending_seconds", "How long its oldest pending request has waited", |it| {
        it.oldest_pending_seconds
    });
    tenants.add("tenant_awaiting_activation", "Whether it is restored and not yet activated", |it| {
        it.counters.is_silent().into()
    });

    let decisions = Family::<Labels<2>, Counter>::default();
    let dead_letters = Family::<Labels<1>, Counter>::default();
    let peer_up = Family::<Labels<2>, Gauge>::default();
    let peer_backlog = Family::<Labels<2>, Gauge>::default();
    for TenantMetrics { name, counters, peers, .. } in metrics {
        let tenant = ("tenant", name.to_string());
        for status in [Status::Approved, Status::Denied, Status::Expired, Status::Cancelled, Status::Consumed]
        {
            let labels = [tenant.clone(), ("status", status.to_string())];
            decisions.get_or_create(&labels).inc_by(counters.transitions_to(status));
        }
        for peer in peers {
            let labels = [tenant.clone(), ("peer", peer.name.to_string())];
            peer_up.get_or_create(&labels).set(peer.is_up.into());
            peer_backlog.get_or_create(&labels).set(peer.backlog as i64);
        }
        dead_letters.get_or_create(&[tenant]).inc_by(counters.dead_letters.unwrap_or(0));
    }
    registry.register("tenant_decisions", "Requests that have been given each status", decisions);
    registry.register("tenant_dead_letters", "Webhook deliveries that have been given up", dead_letters);
    registry.register("peer_up", "Whether messages to and from the peer get through", peer_up);
    registry.register("peer_backlog", "The messages that the peer has yet to accept", peer_backlog);
}

type Labels<const N: usize> = [(&'static str, String); N];

/// Registers gauges that have one series for each of `rows`, with the label `label` set to the row's `key`.
struct Gauges<'a, T> {
    registry: &'a mut Registry,
    label: &'static str,
    rows: &'a [T],
    key: fn(&T) -> String,
}

impl<T> Gauges<'_, T> {
    fn add(&mut self, name: &str, help: &str, value: fn(&T) -> u64) {
        let family = Family::<Labels<1>, Gauge>::default();
        for row in self.rows {
            family.get_or_create(&[(self.label, (self.key)(row))]).set(value(row) as i64);
        }
        self.registry.register(name, help, family);
    }
}

fn render(registry: &Registry) -> Result<HttpResponse> {
    let mut text = String::new();
    encode(&mut text, registry).map_err(|error| Error::unavailable(error.to_string()))?;
    Ok(HttpResponse::new(
        "application/openmetrics-text; version=1.0.0; charset=utf-8",
        Body::Whole(text.into()),
    ))
}
