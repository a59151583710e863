//! Collects the per-tenant metrics of a shard.

use countersign_core::model::TenantCounters;
use countersign_core::{Name, TenantId};

use crate::Shard;
use crate::store::Snapshot;

pub struct TenantMetrics {
    pub name: Name,
    pub counters: TenantCounters,
    pub subscribers: u64,
    /// Whether the tenant has failed an integrity check.
    pub integrity_failed: bool,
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

        let subscribers = self
            .active_tenants
            .read()
            .get(&tenant)
            .map_or(0, |actors| actors.context.subscribers.held() as u64);
        Some(TenantMetrics { name, counters, subscribers, integrity_failed })
    }
}
