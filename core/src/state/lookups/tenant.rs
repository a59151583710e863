//! Looking up a tenant's own records, and the directory and cluster plan that `default` holds.

use crate::model::{ClusterPlan, DirectoryEntry, Placement, PlacementState, Tenant, TenantCounters};
use crate::state::{View, table};
use crate::{Error, Id, Name, Result, TenantId};

impl View<'_> {
    pub fn tenant(self) -> Result<Tenant> {
        self.find_tenant()?.ok_or_else(|| table::TENANT.missing_row())
    }

    /// `None` if this shard has no rows of the tenant.
    pub fn find_tenant(self) -> Result<Option<Tenant>> {
        self.get_cached(table::TENANT, &())
    }

    pub fn counters(self) -> Result<TenantCounters> {
        self.require(table::COUNTERS, &())
    }

    /// The placement epoch under which this shard serves the tenant. It is an error if the shard does not.
    pub fn serving_epoch(self) -> Result<u64> {
        let placement = self.get_cached(table::PLACEMENT, &())?.ok_or_else(Placement::not_served_here)?;
        crate::planted!(ServeInBothShards => if placement.state == PlacementState::Frozen {
            return Ok(placement.epoch);
        });
        if placement.state != PlacementState::Serving {
            return Err(Placement::not_served_here());
        }
        Ok(placement.epoch)
    }

    /// The plan is empty until the first node has started.
    pub fn cluster_plan(self) -> Result<ClusterPlan> {
        Ok(self.get(table::PLAN, &())?.unwrap_or_default())
    }

    pub fn directory_entry(self, name: &Name) -> Result<DirectoryEntry> {
        self.get(table::DIRECTORY, name)?
            .ok_or_else(|| Error::not_found(format!("there is no tenant {name}")))
    }

    pub fn find_directory_entry_by_id(self, id: TenantId) -> Result<Option<DirectoryEntry>> {
        let Some(name) = self.get_cached(table::TENANT_NAMES, &id)? else { return Ok(None) };
        self.get_cached(table::DIRECTORY, &name)?.map(Some).ok_or_else(|| table::DIRECTORY.missing_row())
    }

    pub fn find_directory_entry_by_name_hash(self, hash: Id) -> Result<Option<DirectoryEntry>> {
        self.get(table::TENANT_HASHES, &hash)?.map(|name| self.require(table::DIRECTORY, &name)).transpose()
    }

    pub fn tenants_per_shard(self, shards: usize) -> Result<Vec<u64>> {
        let mut counts = vec![0; shards];
        for entry in self.rows(table::DIRECTORY).values() {
            if let Some(count) = counts.get_mut(entry?.shard as usize) {
                *count += 1;
            }
        }
        Ok(counts)
    }
}
