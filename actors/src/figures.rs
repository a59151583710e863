//! What an operator's monitoring is told of each tenant.

use countersign_core::identity::{Ledger, Placement};
use countersign_core::{Name, TenantId};

use crate::Shard;

pub struct TenantFigures {
    pub name: Name,
    pub ledger: Ledger,
    pub subscribers: u64,
    /// Whether its records fail their seals.
    pub failed: bool,
}

impl Shard {
    /// Of every tenant that it serves, as far as this node has applied. This blocks.
    pub fn tenant_figures(&self) -> Vec<TenantFigures> {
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
            Some(TenantFigures { name, ledger: view.ledger().unwrap_or_default(), subscribers, failed })
        };
        state.tenants().into_iter().filter_map(figures).collect()
    }
}
