//! Creates, moves and deletes tenants.
//!
//! Each of these changes involves the directory shard and one or two other shards, and no transaction spans
//! shards. So an API call first commits only its intent, by changing the tenant's entry in the directory
//! (its `Listing`). The entry is then *unsettled* until the tenant's shards match it.
//!
//! - This file has the methods that the API's handlers use.
//! - `reconcile` is the background task that settles entries.
//! - `relocate` moves a tenant to another shard.
//! - `page` and `export` read a tenant's rows from any shard.

mod export;
mod page;
mod reconcile;
mod relocate;

use std::time::Duration;

use countersign_core::identity::wire::{CredentialSpec, IssuedCredential, Signing, TenantInfo};
use countersign_core::identity::{Listing, ListingState, NewCredential, Provision, count_tenants};
use countersign_core::machine::{Op, Reply};
use countersign_core::transfer::Transfer;
use countersign_core::{Name, Result, TenantId};
use tokio::time::timeout;

pub(crate) use self::export::TenantExport;
pub(crate) use self::page::TenantPage;
use crate::Node;
use crate::error::unavailable;

/// How long [`Node::tenant_info`] waits for the tenant's shard.
const USAGE_TIMEOUT: Duration = Duration::from_secs(1);

impl Node {
    /// Builds, but does not store, the directory entry for a new tenant. The entry has a new id and signing
    /// key, and names the shard with the fewest tenants. With several shards, this scans the whole directory.
    pub fn new_directory_entry(&self, name: Name) -> Result<Listing> {
        let plan = self.local_plan()?;
        let tenant_counts = match plan.shards.len() {
            1 => Vec::new(),
            shards => count_tenants(
                self.directory_replica()?.shard.local_snapshot().view(TenantId::DEFAULT),
                shards,
            )?,
        };

        let host = &self.context.host;
        let id = TenantId(host.random());
        let signing_key = self.context.vault.conceal(id, &host.random::<32>());
        Ok(Listing::new(id, name, signing_key, plan.place(&tenant_counts)))
    }

    /// Carries out the part of a changed directory entry that must be in effect when the API call returns:
    /// a new tenant can be used, and a deleted one cannot. The background task does the rest.
    ///
    /// Returns a credential for the tenant's owner, unless the owner has already used an earlier one.
    pub async fn apply_directory_entry(&self, listing: &Listing) -> Result<Option<IssuedCredential>> {
        self.reconcile_now.notify_waiters();

        match listing.state {
            ListingState::Serving => self.provision_with_owner(listing).await,
            ListingState::Deleted { also } => {
                // The first step of a purge is enough to stop a shard from serving the tenant.
                for shard in shards_of_deleted(listing, also) {
                    self.execute(shard, listing.id, listing.epoch, Op::Transfer(Transfer::Purge)).await?;
                }
                Ok(None)
            }
            ListingState::Moving { .. } | ListingState::Moved { .. } => Ok(None),
        }
    }

    /// Describes a tenant. If its shard cannot be read, the result has an error in place of the usage.
    pub async fn tenant_info(&self, listing: Listing) -> TenantInfo {
        let read = self.read_tenant_page(listing.shard, listing.id, None);
        let page = timeout(USAGE_TIMEOUT, read)
            .await
            .unwrap_or_else(|_| Err(unavailable("its shard does not answer")));

        match page {
            Ok(page) => TenantInfo::new(listing, page.counters.as_ref()),
            Err(error) => TenantInfo { error: Some(error.message), ..TenantInfo::new(listing, None) },
        }
    }

    async fn provision_with_owner(&self, listing: &Listing) -> Result<Option<IssuedCredential>> {
        let host = &self.context.host;
        let spec = CredentialSpec { signing: Some(Signing::Hmac), ..CredentialSpec::default() };
        let (credential, issued) =
            spec.mint(&self.context.vault, listing.id, [host.random(), host.random()])?;

        let reply = self.provision(listing, Some(credential)).await?;
        let was_issued = reply == Reply::Provisioned { owner_issued: true };
        Ok(was_issued.then_some(issued))
    }

    /// Creates the tenant in its shard, or updates it there to match its directory entry.
    async fn provision(&self, listing: &Listing, owner: Option<NewCredential>) -> Result<Reply> {
        let provision = Provision { listing: listing.clone(), owner };
        self.execute(listing.shard, listing.id, listing.epoch, Op::Provision(Box::new(provision))).await
    }
}

/// The shards that may have rows of a deleted tenant. There are two if it was deleted during a move.
fn shards_of_deleted(listing: &Listing, other_shard: Option<u32>) -> impl Iterator<Item = u32> + use<> {
    other_shard.into_iter().chain([listing.shard])
}
