//! The frames of a backup in format 1.

use bytes::Bytes;
use countersign_core::base::encoding::decode;
use countersign_core::{Id, IdKey, MasterKey, Name, TenantId, Timestamp, machine};
use serde::Deserialize;

use super::records::{DirectoryEntry, Row};
use super::values::{Context, read};
use crate::BackupPart;

#[derive(Deserialize)]
enum Part {
    Begin { at: Timestamp, shards: usize },
    Tenant(DirectoryEntry),
    Rows(Vec<Row>),
    Damaged(Name, String),
    End,
    Failed(String),
}

/// Returns the backup's id, and the master key if the backup holds it.
pub fn read_backup_header(frame: &[u8]) -> Option<(Id, Option<Vec<u8>>)> {
    read(frame).ok()
}

/// Returns `None` unless `frame` holds the part at `index` of the backup `backup_id`, under `master_key`.
pub fn read_backup_part(
    master_key: &MasterKey,
    backup_id: Id,
    index: u64,
    frame: &[u8],
) -> Option<BackupPart> {
    let context = Context { master_key: master_key.clone(), tenant: TenantId::DEFAULT };
    let (found_id, found_index, part): (Id, u64, Part) = context.decrypt(&read::<Bytes>(frame).ok()?)?;
    if found_id != backup_id || found_index != index {
        return None;
    }

    Some(match part {
        Part::Begin { at, shards } => {
            let id_key = IdKey::new(master_key.expose());
            BackupPart::Begin { at, shards, id_key, version: machine::BASE_VERSION }
        }
        Part::Tenant(entry) => BackupPart::Tenant(decode(&context.convert(&entry).ok()?).ok()?),
        Part::Rows(rows) => {
            BackupPart::Rows(rows.iter().map(|row| row.convert(master_key).ok()).collect::<Option<_>>()?)
        }
        Part::Damaged(name, reason) => BackupPart::Damaged(name, reason),
        Part::End => BackupPart::End,
        Part::Failed(reason) => BackupPart::Failed(reason),
    })
}
