//! Ends the silence of restored tenants.

use countersign_core::machine::{Maintenance, Operation};
use countersign_core::model::DirectoryEntry;
use countersign_core::state::table;
use countersign_core::{Error, Name, Result, TenantId};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};

use crate::Node;

/// How many tenants are activated at the same time.
const CONCURRENCY: usize = 64;

impl Node {
    /// Whether this node's copy of the tenant `default` says that the cluster is restored and not yet activated.
    pub fn is_awaiting_activation(&self) -> bool {
        let Ok(directory) = self.directory_replica() else { return false };
        directory.shard.local_snapshot().view(TenantId::DEFAULT).counters().is_ok_and(|it| it.is_silent())
    }

    /// Activates the tenant `only`, or else every tenant. Returns the names of those that were silent.
    pub async fn activate(&self, only: Option<&Name>) -> Result<Vec<Name>> {
        let read_entries = self.read_directory(|view| match only {
            Some(name) => Ok(vec![view.directory_entry(name)?]),
            None => view.rows(table::DIRECTORY).values().collect(),
        });
        // `default` goes last, so that the node goes on warning if any other tenant fails.
        let (default, others): (Vec<_>, Vec<_>) =
            read_entries.await?.into_iter().partition(|entry| entry.id == TenantId::DEFAULT);

        let mut activated = Vec::new();
        for entries in [others, default] {
            let results =
                stream::iter(entries).map(|entry| self.activate_tenant(entry)).buffered(CONCURRENCY);
            activated.extend(results.try_collect::<Vec<_>>().await?.into_iter().flatten());
        }
        Ok(activated)
    }

    async fn activate_tenant(&self, entry: DirectoryEntry) -> Result<Option<Name>> {
        let DirectoryEntry { id, name, shard, placement_epoch, state, .. } = entry;
        let failed =
            |error| Error::unavailable(format!("{name} is not activated, so run this again: {error}"));

        let page = self.read_tenant_page(shard, id, None).await.map_err(failed)?;
        if state.is_restoring() || !page.counters.is_some_and(|counters| counters.is_silent()) {
            return Ok(None);
        }
        self.execute(shard, id, placement_epoch, Operation::Maintenance(Maintenance::Activate))
            .await
            .map_err(failed)?;
        tracing::info!(tenant = %name, "the tenant is activated");
        Ok(Some(name))
    }
}
