//! Creates, moves and deletes tenants.
//!
//! Each of these changes involves the directory shard and one or two other shards, and no transaction spans
//! shards. So an API call first commits only its intent, by changing the tenant's entry in the directory
//! (its `DirectoryEntry`). The entry is then *unsettled* until the tenant's shards match it.
//!
//! - This file has the methods that the API's handlers use.
//! - `reconcile` is the background task that settles entries.
//! - `relocate` moves a tenant to another shard.
//! - `signing_keys` rotates a tenant's key, and copies it to the directory.
//! - `recover` invites an owner who is locked out.
//! - `page` and `export` read a tenant's rows from any shard.

mod export;
mod page;
mod reconcile;
mod recover;
mod relocate;
mod signing_keys;

use std::time::Duration;

use countersign_core::api::{CredentialSpec, IssuedCredential, TenantInfo};
use countersign_core::base::SecretKey;
use countersign_core::commands::identity::mint_credential;
use countersign_core::commands::tenant::{Provision, Transfer};
use countersign_core::machine::Operation;
use countersign_core::model::{
    CommandOutput, DirectoryEntry, DirectoryState, NewCredential, NewPolicy, NodeOperator, Signing,
};
use countersign_core::{Name, Result, TenantId};
use tokio::time::timeout;

pub(crate) use self::export::TenantExport;
pub(crate) use self::page::TenantPage;
pub use self::signing_keys::NewSigningKey;
use crate::Node;
use crate::error::unavailable;

/// How long [`Node::tenant_info`] waits for the tenant's shard.
const USAGE_TIMEOUT: Duration = Duration::from_secs(1);

/// What creating or changing a tenant has done in the tenant itself.
pub struct Provisioned {
    /// A credential for the tenant's owner, unless the owner has already used an earlier one.
    pub owner: Option<IssuedCredential>,
    /// Whether a policy was given, and another is in force.
    pub kept_own_policy: bool,
}

impl Node {
    /// Builds, but does not store, the directory entry for a new tenant. The entry has a new id and signing
    /// key, and names the shard with the fewest tenants. With several shards, this scans the whole directory.
    pub fn new_directory_entry(&self, _: NodeOperator, name: Name) -> Result<DirectoryEntry> {
        let plan = self.local_plan()?;
        let tenant_counts = match plan.shards.len() {
            1 => Vec::new(),
            shards => self
                .directory_replica()?
                .shard
                .local_snapshot()
                .view(TenantId::DEFAULT)
                .tenants_per_shard(shards)?,
        };

        let host = &self.context.host;
        let id = TenantId(host.random());
        let signing_key = SecretKey(host.random());
        Ok(DirectoryEntry::new(id, name, signing_key, plan.shard_for_new_tenant(&tenant_counts)))
    }

    /// Carries out the part of a changed directory entry that must be in effect when the API call returns:
    /// a new tenant can be used, and a deleted one cannot. The background task does the rest.
    pub async fn apply_directory_entry(
        &self,
        entry: &DirectoryEntry,
        policy: Option<NewPolicy>,
    ) -> Result<Provisioned> {
        self.reconcile_now.notify_waiters();

        match entry.state {
            DirectoryState::Serving => return self.provision_with_owner(entry, policy).await,
            DirectoryState::Deleted { other_shard } => {
                // The first step of a purge is enough to stop a shard from serving the tenant.
                for shard in shards_of_deleted(entry, other_shard) {
                    self.execute(
                        shard,
                        entry.id,
                        entry.placement_epoch,
                        Operation::Transfer(Transfer::Purge),
                    )
                    .await?;
                }
            }
            DirectoryState::Moving { .. }
            | DirectoryState::Moved { .. }
            | DirectoryState::Restoring { .. } => {}
        }
        Ok(Provisioned { owner: None, kept_own_policy: policy.is_some() })
    }

    /// Describes a tenant. If its shard cannot be read, the result has an error in place of the usage.
    pub async fn tenant_info(&self, entry: DirectoryEntry) -> TenantInfo {
        if entry.state.is_restoring() {
            return TenantInfo::new(entry, None);
        }
        let read = self.read_tenant_page(entry.shard, entry.id, None);
        let page = timeout(USAGE_TIMEOUT, read)
            .await
            .unwrap_or_else(|_| Err(unavailable("its shard does not answer")));

        match page {
            Ok(page) => TenantInfo::new(entry, page.counters.as_ref()),
            Err(error) => TenantInfo { error: Some(error.to_string()), ..TenantInfo::new(entry, None) },
        }
    }

    async fn provision_with_owner(
        &self,
        entry: &DirectoryEntry,
        policy: Option<NewPolicy>,
    ) -> Result<Provisioned> {
        let host = &self.context.host;
        let spec = CredentialSpec { signing: Some(Signing::Hmac), ..CredentialSpec::default() };
        let (credential, issued) = mint_credential(spec, self.context.id_key()?, entry.id, || host.random())?;

        match self.provision(entry, Some(credential), policy).await? {
            CommandOutput::Provisioned { owner_issued, kept_own_policy } => Ok(Provisioned {
                owner: owner_issued.then_some(issued),
                kept_own_policy: kept_own_policy.is_some(),
            }),
            other => Err(other.unexpected()),
        }
    }

    /// Creates the tenant in its shard, or updates it there to match its directory entry.
    async fn provision(
        &self,
        entry: &DirectoryEntry,
        owner: Option<NewCredential>,
        policy: Option<NewPolicy>,
    ) -> Result<CommandOutput> {
        let provision = Provision { entry: entry.clone(), owner, policy };
        self.execute(entry.shard, entry.id, entry.placement_epoch, Operation::Provision(Box::new(provision)))
            .await
    }
}

/// The shards that may have rows of a deleted tenant. There are two if it was deleted during a move.
fn shards_of_deleted(entry: &DirectoryEntry, other_shard: Option<u32>) -> impl Iterator<Item = u32> + use<> {
    other_shard.into_iter().chain([entry.shard])
}
