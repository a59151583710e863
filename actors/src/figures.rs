//! What an operator's monitoring is told of each tenant.

use countersign_core::identity::{Ledger, Placement};
use countersign_core::{Name, TenantId};

use crate::Shard;

pub struct TenantMetrics {
    pub name: Name,
    pub counters: Ledger,
    pub subscribers: u64,
    /// Whether its records fail their seals.
    pub integrity_failed: bool,
}

impl Shard {
    /// Of every tenant that it serves, as far as this node has applied. This blocks.
    pub fn tenant_metrics(&self) -> Vec<TenantMetrics> {
        let state = self.peek();
        let figures = |tenant: TenantId| {
            let (view, failed) = (state.view(tenant), self.ground.store.health.of(tenant).is_err());
            if !failed {
                Placement::serving(view).ok()?;
            }
            // The rows that failed may be these very ones.
            let name =
                view.tenant().map(|tenant| tenant.name).or_else(|_| tenant.to_string().parse()).ok()?;
            let subscribers =
                self.residents.read().get(&tenant).map_or(0, |resident| resident.tenancy.subscribers.taken());
            Some(TenantMetrics {
                name,
                counters: view.ledger().unwrap_or_default(),
                subscribers,
                integrity_failed: failed,
            })
        };
        state.tenants().into_iter().filter_map(figures).collect()
    }
}
