//! Backs up a running cluster, and restores a backup.
//!
//! A backup is a sequence of [`BackupPart`]s, which the program writes to a file:
//!
//! ```text
//! Begin   Tenant Rows Rows ...   Tenant Rows ...   Damaged   Tenant Rows ...   End
//! ```
//!
//! A backup neither pauses the cluster nor takes a snapshot of all of it. It lists the tenants, and then
//! reads each from one snapshot of that tenant's shard. No transaction spans tenants, so that is as
//! consistent as a restore needs.
//!
//! # Invariants
//!
//! - All the rows of a tenant are from one moment, and from a shard that had the whole tenant at that moment.
//!   This holds even if the tenant is being moved.
//! - Rows that fail their integrity check are never copied, because a restore would give them valid MACs.
//! - Only a backup that ends with `End` is complete.
//! - A backup has neither the plan nor the Raft logs, so a restore founds a new cluster with a new cluster
//!   id. The nodes of the old cluster cannot join it with their old data.

mod activate;
mod restore;
mod restore_tenant;

use countersign_core::machine::{self, Operation, SAFE_RESTORE_VERSION};
use countersign_core::model::{DirectoryEntry, PlacementState};
use countersign_core::state::table::is_backed_up;
use countersign_core::state::{Row, row_list, table};
use countersign_core::{Id, IdKey, Name, Result, Timestamp};
use minicbor::{Decode, Encode};
use tokio::sync::mpsc;

use crate::Node;
use crate::error::unavailable;
use crate::tenants::{TenantExport, TenantPage};

#[derive(Encode, Decode)]
pub enum BackupPart {
    #[n(0)]
    Begin {
        #[n(0)]
        at: Timestamp,
        #[n(1)]
        shards: usize,
        #[n(2)]
        id_key: IdKey,
        /// The version of the commands that may have written the rows.
        #[n(3)]
        version: u32,
    },
    /// Starts a tenant, with its directory entry.
    #[n(1)]
    Tenant(#[n(0)] DirectoryEntry),
    /// Some rows of the latest `Tenant`.
    #[n(2)]
    Rows(#[cbor(n(0), with = "row_list")] Vec<Row>),
    /// The name of a tenant that was left out because it failed its integrity check, and the error.
    #[n(3)]
    Damaged(#[n(0)] Name, #[n(1)] String),
    #[n(4)]
    End,
    /// Takes the place of `End` if the backup failed, and has the error.
    #[n(5)]
    Failed(#[n(0)] String),
}

/// An export from a shard that has the whole tenant.
struct CompleteExport {
    /// The directory entry that names that shard.
    entry: DirectoryEntry,
    first_page: TenantPage,
    other_pages: TenantExport,
}

impl Node {
    /// Records in the log of `default` that a backup is about to be made.
    ///
    /// A backup matters most during an upgrade, or when the disk is failing, so it goes ahead even if this fails.
    pub async fn log_backup(&self, backup: Id, holds_master_key: bool) {
        tracing::info!(%backup, holds_master_key, "a backup is being taken");
        let append = async {
            self.context.check_cluster_knows(SAFE_RESTORE_VERSION)?;
            self.execute_in_directory(Operation::LogBackup { backup, holds_master_key }).await
        };
        if let Err(error) = append.await {
            tracing::warn!(%backup, "the backup is not in the audit log: {error}");
        }
    }

    /// Sends a backup to `parts`, no faster than the receiver takes it.
    pub async fn back_up(&self, parts: mpsc::Sender<BackupPart>) {
        let last_part = match self.back_up_all_tenants(&parts).await {
            Ok(()) => {
                tracing::info!("the backup has been sent");
                BackupPart::End
            }
            Err(error) => {
                tracing::warn!("the backup failed: {error}");
                BackupPart::Failed(error.to_string())
            }
        };
        let _ = parts.send(last_part).await;
    }

    async fn back_up_all_tenants(&self, parts: &mpsc::Sender<BackupPart>) -> Result<()> {
        let entries: Vec<_> = self.read_directory(|view| view.rows(table::DIRECTORY).collect()).await?;
        let plan = self.local_plan()?;
        let begin = BackupPart::Begin {
            at: self.context.host.now(),
            shards: plan.shards.len(),
            id_key: self.context.id_key()?.clone(),
            version: plan.version.unwrap_or(machine::BASE_VERSION),
        };
        send(parts, begin).await?;

        for (name, entry) in entries {
            if entry.state.is_restoring() {
                continue;
            }
            match self.back_up_tenant(entry, parts).await {
                Ok(()) => {}
                // A backup can do without any tenant but `default`, into which the directory is restored.
                Err(error) if error.is_integrity_fault() && name.as_str() != "default" => {
                    send(parts, BackupPart::Damaged(name, error.to_string())).await?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn back_up_tenant(&self, entry: DirectoryEntry, parts: &mpsc::Sender<BackupPart>) -> Result<()> {
        let Some(mut export) = self.export_following_moves(entry).await? else { return Ok(()) };
        send(parts, BackupPart::Tenant(export.entry)).await?;

        let mut rows = export.first_page.rows;
        while !rows.is_empty() {
            rows.retain(|(key, _)| is_backed_up(key));
            send(parts, BackupPart::Rows(rows)).await?;

            // Part of the tenant has been sent, so it is too late to leave it out as `Damaged`. Changing the
            // error's code makes any error fail the whole backup.
            rows = export.other_pages.next_page().await.map_err(unavailable)?.rows;
        }
        Ok(())
    }

    /// Starts exporting a tenant, which may have moved since `entry` was read. Returns `None` if the
    /// tenant has been deleted since then.
    async fn export_following_moves(&self, mut entry: DirectoryEntry) -> Result<Option<CompleteExport>> {
        loop {
            let mut export = self.export_tenant(&entry).await?;
            let first_page = export.next_page().await?;

            let is_complete = match first_page.placement {
                Some(placement) => {
                    matches!(placement.state, PlacementState::Serving | PlacementState::Frozen)
                }
                // The tenant is listed, but is so new that it has no rows yet.
                None => true,
            };
            if is_complete {
                return Ok(Some(CompleteExport { entry, first_page, other_pages: export }));
            }

            match self.read_directory(|view| view.find_directory_entry_by_id(entry.id)).await? {
                Some(current) if current.placement_epoch != entry.placement_epoch => entry = current,
                Some(_) => {
                    return Err(unavailable(format!("{} is not where the directory says", entry.name)));
                }
                None => return Ok(None),
            }
        }
    }
}

async fn send(parts: &mpsc::Sender<BackupPart>, part: BackupPart) -> Result<()> {
    parts.send(part).await.map_err(unavailable)
}
