//! Restores one deleted tenant from a backup into a running cluster, by sending its rows to a node.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_cluster::BackupPart;
use countersign_core::base::encoding::{decode, encode};
use countersign_core::model::DirectoryEntry;
use countersign_core::state::Row;
use countersign_core::{Error, IdKey, MasterKey, Name, TenantId, Timestamp};
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::archive::{self, ArchiveReader};
use super::{OperatorRequest, RestoredTenant};
use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

/// Each step after the first has the directory entry that the first returned.
#[derive(Serialize, Deserialize)]
pub enum TenantRestoreStep {
    Begin {
        entry: DirectoryEntry,
        backed_up_at: Timestamp,
        id_key: IdKey,
    },
    /// The request's body is a page of rows.
    Load(DirectoryEntry),
    Finish(DirectoryEntry),
    /// The reply is whether the restore had already finished.
    Abandon(DirectoryEntry),
    /// The reply is JSON text.
    ListPrincipals(TenantId),
}

fn encryption_purpose(entry: &DirectoryEntry) -> String {
    format!("rows of restore {}", entry.placement_epoch)
}

/// Decrypts the body of a [`TenantRestoreStep::Load`].
pub fn decrypt_rows(master_key: &MasterKey, entry: &DirectoryEntry, body: &[u8]) -> Result<Vec<Row>, Error> {
    match master_key.decrypt(&encryption_purpose(entry), entry.id, body.to_vec()).map(|bytes| decode(&bytes))
    {
        Some(Ok(BackupPart::Rows(rows))) => Ok(rows),
        _ => Err(Error::invalid("the rows are not those of this restore")),
    }
}

/// `on_progress` is called for each page of rows. If `interrupted` completes first, the restore is undone.
#[inline(never)]
pub fn restore_tenant<'a>(
    config: &'a Config,
    path: &'a Path,
    name: &'a Name,
    on_progress: &'a dyn Fn(),
    interrupted: LocalBoxFuture<'a, ()>,
) -> LocalBoxFuture<'a, Result<RestoredTenant>> {
    Box::pin(async move {
        let describe_backup = || format!("the backup {}", path.display());
        let reader = ArchiveReader::open(path).with_context(describe_backup)?;
        let keyring = reader.header.keyring(config).with_context(describe_backup)?;
        archive::verify(path, &keyring).with_context(describe_backup)?;

        let mut parts = reader.parts(&keyring);
        let begin = find_tenant(&mut parts, name).with_context(describe_backup)?;
        let node = RunningNode { config, master_key: load_keyring(config)?.current().clone() };
        let entry: DirectoryEntry = node.ask(begin, Vec::new()).await?;

        let result = tokio::select! {
            biased;
            () = interrupted => Err(anyhow::anyhow!("it was interrupted")),
            result = node.load_and_finish(&entry, parts, on_progress) => result,
        };
        if let Err(error) = result {
            match node.ask(TenantRestoreStep::Abandon(entry.clone()), Vec::new()).await {
                Ok(true) => {}
                Ok(false) => return Err(error.context(format!("{name} was not restored"))),
                Err(_) => {
                    let advice = "in a minute, delete it if `tenants show` has it, and restore it again";
                    return Err(error.context(format!("{name} may or may not be restored ({advice})")));
                }
            }
        }

        // The tenant rejects signatures that are dated up to the second of the restore.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let json: String = node
            .ask(TenantRestoreStep::ListPrincipals(entry.id), Vec::new())
            .await
            .with_context(|| format!("{name} is restored, but its credentials cannot be listed"))?;
        Ok(RestoredTenant { name: entry.name, principals: serde_json::from_str(&json)? })
    })
}

/// Reads up to the tenant's rows, and returns the step that begins its restore.
fn find_tenant(
    parts: &mut impl Iterator<Item = Result<BackupPart>>,
    name: &Name,
) -> Result<TenantRestoreStep> {
    let Some(BackupPart::Begin { at: backed_up_at, id_key, .. }) = parts.next().transpose()? else {
        bail!("it has no beginning");
    };
    for part in parts {
        match part? {
            BackupPart::Tenant(entry) if entry.name == *name => {
                return Ok(TenantRestoreStep::Begin { entry, backed_up_at, id_key });
            }
            BackupPart::Damaged(damaged, reason) if damaged == *name => {
                bail!("it leaves {name} out: {reason}")
            }
            _ => {}
        }
    }
    bail!("it has no tenant {name}")
}

struct RunningNode<'a> {
    config: &'a Config,
    master_key: MasterKey,
}

impl RunningNode<'_> {
    async fn ask<T: DeserializeOwned>(&self, step: TenantRestoreStep, body: Vec<u8>) -> Result<T> {
        OperatorRequest::RestoreTenant(Box::new(step)).ask(self.config, &self.master_key, body).await
    }

    async fn load_and_finish(
        &self,
        entry: &DirectoryEntry,
        parts: impl Iterator<Item = Result<BackupPart>>,
        on_progress: &dyn Fn(),
    ) -> Result<()> {
        let mut has_rows = false;
        for part in parts {
            let rows @ BackupPart::Rows(_) = part? else { break };
            let body = self.master_key.encrypt(&encryption_purpose(entry), entry.id, encode(&rows).into());
            self.ask::<()>(TenantRestoreStep::Load(entry.clone()), body).await?;
            has_rows = true;
            on_progress();
        }
        ensure!(has_rows, "it had only just been created when the backup was made: create it again");
        self.ask(TenantRestoreStep::Finish(entry.clone()), Vec::new()).await
    }
}
