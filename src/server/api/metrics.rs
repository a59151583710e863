//! `GET /metrics`, for Prometheus. Only an owner of `default` is told of tenants and traffic.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::approval::Status;
use countersign_core::identity::Listing;
use countersign_core::{Code, Result};
use hyper::StatusCode;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::{Api, Body, Call, Keyed, Reply, Route, routes};

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct Answered {
    method: &'static str,
    route: &'static str,
    status: u16,
}

/// How long each call took to its reply's head, by route and status.
pub(super) struct Traffic(Family<Answered, Histogram>);

impl Traffic {
    pub fn new() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new([0.001, 0.005, 0.02, 0.1, 0.5, 2.0, 10.0])))
    }

    pub fn count(&self, route: &'static Route, status: StatusCode, took: Duration) {
        let answered = Answered { method: route.method.as_str(), route: route.path, status: status.as_u16() };
        self.0.get_or_create(&answered).observe(took.as_secs_f64());
    }
}

/// Adds a gauge with one series for each of `rows`, told apart by `label`.
fn gauges<T>(
    registry: &mut Registry,
    (name, help): (&str, &str),
    (label, rows): (&'static str, &[(String, T)]),
    value: impl Fn(&T) -> u64,
) {
    let family = Family::<[(&'static str, String); 1], Gauge>::default();
    for (key, row) in rows {
        family.get_or_create(&[(label, key.clone())]).set(value(row) as i64);
    }
    registry.register(name, help, family);
}

async fn public(api: &Api) -> Registry {
    let mut registry = Registry::with_prefix("countersign");
    registry.register("build", "The node's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    let ready = tokio::time::timeout(Duration::from_secs(1), api.node.check_ready()).await == Ok(Ok(()));
    registry.register("ready", "Whether the node can serve", ConstGauge::new(i64::from(ready)));
    let replicas: Vec<_> =
        api.node.replica_metrics().into_iter().map(|replica| (replica.shard.to_string(), replica)).collect();
    let shards = ("shard", replicas.as_slice());
    gauges(
        &mut registry,
        ("shard_up", "Whether this node's replica is open and hears from its majority"),
        shards,
        |it| it.up.into(),
    );
    gauges(&mut registry, ("shard_leader", "Whether this node leads the shard"), shards, |it| {
        it.is_leader.into()
    });
    gauges(
        &mut registry,
        ("shard_term", "The shard's Raft term, which grows with each election"),
        shards,
        |it| it.term,
    );
    registry
}

fn render(registry: &Registry) -> Result<Reply> {
    let mut text = String::new();
    encode_registry(&mut text, registry)
        .and_then(|()| encode_eof(&mut text))
        .map_err(|error| Code::Unavailable.because(error.to_string()))?;
    Ok(Reply::new("application/openmetrics-text; version=1.0.0; charset=utf-8", Body::Whole(text.into())))
}

pub async fn show(api: Arc<Api>, call: Call) -> Result<Reply> {
    if !["x-api-key", "authorization"].iter().any(|name| call.head.headers.contains_key(*name)) {
        return render(&public(&api).await);
    }
    let Ok((route, _)) = routes::find(&call.head) else { return render(&public(&api).await) };
    match Keyed::answer(api.clone(), route, call, |call| Box::pin(keyed(call))).await {
        // A node that cannot check a key is just when its state is wanted.
        Err(fault) if fault.code == Code::Unavailable => render(&public(&api).await),
        answer => answer,
    }
}

async fn keyed(call: Keyed) -> Result<Reply> {
    let (api, mut registry) = (&call.api, public(&call.api).await);
    if Listing::need_operator(call.context.tenant_id(), call.principal()).is_err() {
        return render(&registry);
    }
    registry.register("http_request_duration_seconds", "Calls, by how long they took", api.traffic.0.clone());
    registry.register(
        "stream_lagged",
        "Times that a subscriber was told lagged",
        ConstCounter::new(api.node.context.lag_count()),
    );
    let node = api.node.clone();
    let job = move |_: countersign_core::state::View<'_>, _: &_| {
        let figures: Vec<_> =
            node.tenant_metrics().into_iter().map(|tenant| (tenant.name.to_string(), tenant)).collect();
        let (tenants, registry) = (("tenant", figures.as_slice()), &mut registry);
        gauges(registry, ("tenant_pending", "Requests that wait for people"), tenants, |it| {
            it.counters.count(Status::Pending)
        });
        gauges(
            registry,
            ("tenant_stored_bytes", "What counts against the quota stored_bytes"),
            tenants,
            |it| it.counters.stored_bytes,
        );
        gauges(
            registry,
            ("tenant_audit_entries", "The size of the audit log, which grows with every change"),
            tenants,
            |it| it.counters.audit.size(),
        );
        gauges(
            registry,
            ("tenant_backlog", "What webhooks and peers have still to be sent"),
            tenants,
            |it| it.counters.backlog,
        );
        gauges(registry, ("tenant_subscribers", "Streams that are open on this node"), tenants, |it| {
            it.subscribers
        });
        gauges(
            registry,
            ("tenant_integrity_failed", "Whether its records fail their seals"),
            tenants,
            |it| it.integrity_failed.into(),
        );
        render(registry)
    };
    call.context.scan_unchecked(job).await
}
