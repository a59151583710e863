//! Restores a backup into an empty lone node.
//!
//! First all the rows are loaded, in the same way as when a tenant moves to a shard. Then `Op::Restore`
//! activates each tenant. Before it does, it withdraws everything that may have been used up since the
//! backup was made, such as open requests, so that no call is released twice.

use countersign_core::identity::wire::PrincipalInfo;
use countersign_core::identity::{Listing, all_principals};
use countersign_core::machine::{Op, Reply};
use countersign_core::restore::Restore;
use countersign_core::transfer::Transfer;
use countersign_core::{Name, Result, TenantId, Timestamp};

use super::BackupPart;
use crate::Node;

/// A restore founds a new cluster, in which no tenant has moved yet.
const INITIAL_EPOCH: u64 = 0;

/// What is known about a backup once its rows have been loaded.
#[derive(Default)]
struct LoadedBackup {
    backed_up_at: Timestamp,
    all_tenants: Vec<Listing>,
    /// A tenant has no rows if it was backed up just after being listed.
    tenants_with_rows: Vec<Listing>,
}

impl Node {
    /// Restores a backup. This must be a lone node that has never served, and it must have the backup's
    /// number of shards.
    ///
    /// Returns each tenant's name and principals, so that the operator can see which credentials work again.
    pub async fn restore(
        &self,
        parts: impl Iterator<Item = Result<BackupPart>>,
    ) -> Result<Vec<(Name, Vec<PrincipalInfo>)>> {
        self.form_cluster().await?;
        let mut backup = self.load_rows(parts).await?;

        // `default` goes last, because activating it also restores the directory. From then on
        // `reconcile_tenants` would try to create any listed tenant that is not active yet.
        backup.tenants_with_rows.sort_by_key(|listing| listing.id == TenantId::DEFAULT);
        let member = self.directory_replica()?.group.member;

        let mut restored = Vec::new();
        for listing in backup.tenants_with_rows {
            let is_default = listing.id == TenantId::DEFAULT;
            let directory = is_default.then(|| (backup.all_tenants.clone(), member));
            self.activate(&listing, Restore { backed_up_at: backup.backed_up_at, directory }).await?;

            let replica = self.replica(listing.shard)?;
            let principals =
                replica.shard.read(listing.id, |view| all_principals(view, self.context.host.now())).await?;
            restored.push((listing.name, principals));
        }
        Ok(restored)
    }

    async fn load_rows(&self, parts: impl Iterator<Item = Result<BackupPart>>) -> Result<LoadedBackup> {
        let mut backup = LoadedBackup::default();
        for part in parts {
            match part? {
                BackupPart::Begin { at, .. } => backup.backed_up_at = at,
                BackupPart::Tenant(listing) => backup.all_tenants.push(listing),
                BackupPart::Rows(rows) => {
                    let Some(listing) = backup.all_tenants.last() else { continue };
                    let arrive = Op::Transfer(Transfer::Arrive(rows));
                    self.execute(listing.shard, listing.id, INITIAL_EPOCH, arrive).await?;

                    if backup.tenants_with_rows.last() != Some(listing) {
                        backup.tenants_with_rows.push(listing.clone());
                    }
                }
                BackupPart::Damaged(..) | BackupPart::End | BackupPart::Failed(_) => {}
            }
        }
        Ok(backup)
    }

    /// Repeats the command until it is done, because each one withdraws a limited number of records.
    async fn activate(&self, listing: &Listing, restore: Restore) -> Result<()> {
        loop {
            let op = Op::Restore(Box::new(restore.clone()));
            let reply = self.execute(listing.shard, listing.id, INITIAL_EPOCH, op).await?;
            if reply != Reply::More {
                return Ok(());
            }
        }
    }
}
