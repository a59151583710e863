//! Collects the per-tenant metrics of a shard.

use countersign_core::model::TenantCounters;
use countersign_core::queries::metrics::oldest_pending;
use countersign_core::{Name, TenantId};

use crate::Shard;
use crate::store::Snapshot;

pub struct TenantMetrics {
    pub name: Name,
    pub counters: TenantCounters,
    pub subscribers: u64,
    /// Whether the tenant has failed an integrity check.
    pub integrity_failed: bool,
    /// How long the oldest pending request has waited, or 0 if there is none.
    pub oldest_pending_seconds: u64,
    pub peers: Vec<PeerMetrics>,
}

pub struct PeerMetrics {
    pub name: Name,
    pub backlog: u64,
    /// False if messages are waiting because the link has failed. Only the shard's leader tries to send them.
    pub is_up: bool,
}

impl Shard {
    /// Returns the metrics of every tenant that the shard serves or that has failed an integrity check.
    /// This blocks, and reads the local state without a barrier.
    pub fn tenant_metrics(&self) -> Vec<TenantMetrics> {
        let snapshot = self.local_snapshot();
        snapshot.tenants().into_iter().filter_map(|tenant| self.metrics_of(&snapshot, tenant)).collect()
    }

    fn metrics_of(&self, snapshot: &Snapshot, tenant: TenantId) -> Option<TenantMetrics> {
        let view = snapshot.view(tenant);
        let integrity_failed = self.context.store.integrity.check(tenant).is_err();
        if !integrity_failed && view.serving_epoch().is_err() {
            return None;
        }

        // The damaged rows may be the ones that hold the name and the counters, so both have a fallback.
        let name = match view.tenant() {
            Ok(record) => record.name,
            Err(_) => tenant.to_string().parse().ok()?,
        };
        let counters = view.counters().unwrap_or_default();

        let now = self.context.node.host.now();
        let oldest_pending_seconds =
            oldest_pending(view).ok().flatten().map_or(0, |at| now.millis_since(at) / 1000);

        let context = self.active_tenants.read().get(&tenant).map(|actors| actors.context.clone());
        let subscribers = context.as_ref().map_or(0, |context| context.subscribers.held() as u64);
        let unreachable = context.map(|context| context.unreachable_peers.lock().clone()).unwrap_or_default();
        let is_leader = self.context.journal.leads();
        let peers = view.peers().unwrap_or_default().into_iter().map(|peer| PeerMetrics {
            is_up: !(peer.is_blocked()
                || (is_leader && peer.backlog > 0 && unreachable.contains(&peer.name))),
            backlog: peer.backlog,
            name: peer.name,
        });
        let peers = peers.collect();
        Some(TenantMetrics { name, counters, subscribers, integrity_failed, oldest_pending_seconds, peers })
    }
}
