//! Reads all of a tenant's rows from one snapshot of its shard, on this node or another.
//!
//! An export begins by checking every row of the tenant against its MAC and multiset hash. Wherever the
//! rows are copied to, they get new MACs, so without this check a copy would hide any tampering.

use std::sync::Arc;

use countersign_actors::Host;
use countersign_actors::store::Snapshot;
use countersign_core::model::DirectoryEntry;
use countersign_core::state::Key;
use countersign_core::{Result, TenantId};

use super::TenantPage;
use crate::replica::OpenReplica;
use crate::rpc::Rpc;
use crate::{FrameStream, Node};

/// A cursor over the pages of one snapshot of a tenant.
pub(crate) enum TenantExport {
    Local {
        host: Arc<dyn Host>,
        snapshot: Arc<Snapshot>,
        tenant: TenantId,
        /// The key of the last row that was returned.
        after: Key,
    },
    /// The stream of an [`Rpc::ExportTenant`].
    Remote(FrameStream),
}

impl TenantExport {
    /// Returns the next page. A page without rows is the last.
    pub async fn next_page(&mut self) -> Result<TenantPage> {
        match self {
            Self::Remote(stream) => stream.receive().await?,
            Self::Local { host, snapshot, tenant, after } => {
                let snapshot = snapshot.clone();
                let tenant = *tenant;
                let start = Some(after.clone());
                let page = host.offload(move || TenantPage::read(snapshot.view(tenant), start)).await?;

                if let Some((last_key, _)) = page.rows.last() {
                    *after = last_key.clone();
                }
                Ok(page)
            }
        }
    }
}

impl Node {
    /// Starts an export from the shard in `entry`. If the rows fail their integrity check, either this or
    /// the first page returns the error.
    pub(crate) async fn export_tenant(&self, entry: &DirectoryEntry) -> Result<TenantExport> {
        let shard = entry.shard;
        let tenant = entry.id;
        match self.serving_replica(shard) {
            Ok(replica) => self.export_locally(&replica, tenant).await,
            Err(_) => {
                let stream = self.open_stream_to_shard(shard, || Rpc::ExportTenant { shard, tenant }).await?;
                Ok(TenantExport::Remote(stream))
            }
        }
    }

    async fn export_locally(&self, replica: &OpenReplica, tenant: TenantId) -> Result<TenantExport> {
        let snapshot = replica.shard.verified_snapshot(tenant).await?;
        Ok(TenantExport::Local { host: self.context.host.clone(), snapshot, tenant, after: Key::new() })
    }

    /// Handles another node's [`Rpc::ExportTenant`].
    pub(crate) async fn serve_export(
        &self,
        mut stream: FrameStream,
        shard: u32,
        tenant: TenantId,
    ) -> Result<()> {
        // Accept before the integrity check, which can take longer than the sender waits for a response.
        let replica = self.serving_replica(shard);
        let accepted: Result<()> = replica.clone().map(|_| ());
        stream.send(&accepted).await?;
        stream.lower_priority();

        let mut export = self.export_locally(&*replica?, tenant).await;
        loop {
            let page = match &mut export {
                Ok(export) => export.next_page().await,
                Err(error) => Err(error.clone()),
            };
            stream.send(&page).await?;

            if page?.rows.is_empty() {
                return Ok(());
            }
        }
    }
}
