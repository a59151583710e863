//! Reads one page of a tenant's raw rows from any shard.

use countersign_core::model::{Placement, TenantCounters};
use countersign_core::state::{Key, Row, View, table};
use countersign_core::{Result, TenantId};
use serde::{Deserialize, Serialize};

use crate::Node;
use crate::rpc::Rpc;

/// A page is full once its rows reach this size.
pub(super) const PAGE_BYTES: usize = 256 << 10;
/// One row can be large, so only a few are read between checks of the page's size.
const ROWS_PER_SCAN: usize = 8;

/// Some of a tenant's rows in one shard, with the tenant's placement and counters as of the same moment.
/// Sent by position, so the fields must keep their order.
#[derive(Serialize, Deserialize)]
pub(crate) struct TenantPage {
    /// `None` if the shard has never had the tenant.
    pub placement: Option<Placement>,
    pub counters: Option<TenantCounters>,
    /// In key order. Empty if no rows are left, or if none were asked for.
    pub rows: Vec<Row>,
}

impl TenantPage {
    /// Reads the rows whose keys follow `after`. If `after` is `None`, it reads no rows.
    pub fn read(view: View<'_>, after: Option<Key>) -> Result<Self> {
        let rows = match after {
            Some(after) => read_rows(view, after)?,
            None => Vec::new(),
        };
        Ok(Self {
            placement: view.get(table::PLACEMENT, &())?,
            counters: view.get(table::COUNTERS, &())?,
            rows,
        })
    }
}

fn read_rows(view: View<'_>, mut after: Key) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut total_bytes = 0;
    while total_bytes < PAGE_BYTES {
        let scanned = view.raw_rows(&after, ROWS_PER_SCAN)?;
        let Some((last_key, _)) = scanned.last() else { break };
        after = last_key.clone();

        total_bytes += scanned.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        rows.extend(scanned);
    }
    Ok(rows)
}

impl Node {
    /// Reads a page linearizably, whether or not the shard serves the tenant. Two pages can come from
    /// different versions of the state. To read one version throughout, use [`Node::export_tenant`].
    pub(crate) async fn read_tenant_page(
        &self,
        shard: u32,
        tenant: TenantId,
        after: Option<Key>,
    ) -> Result<TenantPage> {
        match self.serving_replica(shard) {
            Ok(replica) => replica.shard.read(tenant, |view| TenantPage::read(view, after)).await,
            Err(_) => {
                let make_rpc = || Rpc::ReadTenantPage { shard, tenant, after: after.clone() };
                self.send_to_shard(shard, make_rpc).await
            }
        }
    }
}
