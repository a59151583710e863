//! Restores a backup into an empty lone node.
//!
//! First all the rows are loaded, in the same way as when a tenant moves to a shard. Then `Operation::Restore`
//! starts serving each tenant, in silence. Before it does, it withdraws everything that may have been used up since the
//! backup was made, such as open requests, so that no call is released twice.

use countersign_core::api::PrincipalInfo;
use countersign_core::commands::restore::{Restore, RestoredDirectory};
use countersign_core::commands::tenant::Transfer;
use countersign_core::machine::Operation;
use countersign_core::model::{CommandOutput, DirectoryEntry};
use countersign_core::queries::identity::all_principals;
use countersign_core::{Error, Name, Result, TenantId};

use super::BackupPart;
use crate::Node;

/// A restore founds a new cluster, in which no tenant has moved yet.
const INITIAL_EPOCH: u64 = 0;

/// What is known about a backup once its rows have been loaded.
#[derive(Default)]
struct LoadedBackup {
    all_tenants: Vec<DirectoryEntry>,
    /// A tenant has no rows if it was backed up just after being listed.
    tenants_with_rows: Vec<DirectoryEntry>,
}

impl Node {
    /// Restores a backup. This must be a lone node that has never served, and it must have the backup's
    /// number of shards. This does not look for `End`, so `parts` must yield an error if it is cut short.
    ///
    /// Returns each tenant's name and principals, so that the operator can see which credentials work again.
    pub async fn restore(
        &self,
        mut parts: impl Iterator<Item = Result<BackupPart>>,
    ) -> Result<Vec<(Name, Vec<PrincipalInfo>)>> {
        let Some(BackupPart::Begin { at: backed_up_at, id_key, .. }) = parts.next().transpose()? else {
            return Err(Error::invalid("the backup has no beginning"));
        };
        self.context.adopt_id_key(id_key);
        // This node is the whole cluster, so it need not wait to learn which commands the others know.
        self.context.raise_cluster_version(self.context.settings.version);
        self.form_cluster().await?;
        let mut backup = self.load_rows(parts).await?;

        // `default` goes last, because its `Restore` also restores the directory. From then on
        // `reconcile_tenants` would try to create any listed tenant that is not served yet.
        backup.tenants_with_rows.sort_by_key(|entry| entry.id == TenantId::DEFAULT);
        let member = self.directory_replica()?.group.member;

        let mut restored = Vec::new();
        for entry in backup.tenants_with_rows {
            let is_default = entry.id == TenantId::DEFAULT;
            let directory =
                is_default.then(|| RestoredDirectory { entries: backup.all_tenants.clone(), member });
            self.start_serving(&entry, Restore { backed_up_at, directory, silences: Some(true) }).await?;

            let replica = self.replica(entry.shard)?;
            let principals =
                replica.shard.read(entry.id, |view| all_principals(view, self.context.host.now())).await?;
            restored.push((entry.name, principals));
        }
        Ok(restored)
    }

    async fn load_rows(&self, parts: impl Iterator<Item = Result<BackupPart>>) -> Result<LoadedBackup> {
        let mut backup = LoadedBackup::default();
        for part in parts {
            match part? {
                BackupPart::Tenant(entry) => backup.all_tenants.push(entry),
                BackupPart::Rows(rows) => {
                    let Some(entry) = backup.all_tenants.last() else { continue };
                    let arrive = Operation::Transfer(Transfer::Import(rows));
                    self.execute(entry.shard, entry.id, INITIAL_EPOCH, arrive).await?;

                    if backup.tenants_with_rows.last() != Some(entry) {
                        backup.tenants_with_rows.push(entry.clone());
                    }
                }
                BackupPart::Failed(cause) => {
                    return Err(Error::invalid(format!("the backup failed: {cause}")));
                }
                BackupPart::Begin { .. } | BackupPart::Damaged(..) | BackupPart::End => {}
            }
        }
        Ok(backup)
    }

    /// Repeats the command until it is done, because each one withdraws a limited number of records.
    async fn start_serving(&self, entry: &DirectoryEntry, restore: Restore) -> Result<()> {
        loop {
            let operation = Operation::Restore(Box::new(restore.clone()));
            let reply = self.execute(entry.shard, entry.id, INITIAL_EPOCH, operation).await?;
            if reply != CommandOutput::MoreToDo {
                return Ok(());
            }
        }
    }
}
