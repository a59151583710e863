//! [`NewStateFile`]: a state file that is being written from scratch, under a new data key.
//!
//! This is the only way in which a state file comes to exist. It serves a new replica, a snapshot from the
//! leader, a [compaction](super::compaction), and the migration from an older format. The file gets its
//! name only once it is complete, so a crash leaves either the previous file or the new one.
//!
//! Copied rows get new MACs, which must not hide tampering with their source. So a row with a bad MAC is
//! copied as a bad row, and a multiset hash that is wrong in the source is equally wrong in the copy. The
//! damaged tenant stays damaged, and the others are not held up by it.

use std::sync::Arc;

use countersign_core::state::{Key, Row};
use countersign_core::{Result, Timestamp};

use super::file::{Header, Progress, StateFile, Totals};
use super::mac::{StoredRow, TenantHashes};
use super::overlay::RowChange;
use super::{FlushedState, Store};
use crate::disk::{DataFile, Storage, TemporaryName};

/// Every method blocks. Dropping this removes the file.
pub struct NewStateFile {
    file: Arc<StateFile>,
    name: TemporaryName,
    totals: Totals,
    /// The hashes that the copied rows have in their source.
    source_hashes: TenantHashes,
    /// The key of the last row that was copied.
    pub(super) last_key: Key,
}

impl NewStateFile {
    pub fn create(storage: &Storage, shard: u32) -> Result<Self> {
        let permanent_name = Store::file_name(shard);
        let (file, name) = DataFile::create(storage, &permanent_name)?;
        Ok(Self {
            file: StateFile::open(file, permanent_name)?,
            name,
            totals: Totals::default(),
            source_hashes: TenantHashes::default(),
            last_key: Key::new(),
        })
    }

    /// Adds rows that their source has verified. They must be in ascending order of keys.
    pub fn add_rows(&mut self, rows: Vec<Row>) -> Result<()> {
        let changes = rows.into_iter().map(|(key, value)| (key, Some(value)));
        self.apply(changes, &TenantHashes::default())
    }

    /// Adds rows as they were found in another file, in ascending order of keys.
    pub fn copy_rows(&mut self, rows: &[StoredRow]) -> Result<()> {
        self.file.write(|writer| {
            let mut intact_rows = Vec::with_capacity(rows.len());
            for StoredRow { key, verified } in rows {
                match verified {
                    Some(verified) => {
                        self.source_hashes.add(key, verified.hash);
                        intact_rows.push((key.clone(), Some(verified.value.clone())));
                    }
                    None => writer.insert_damaged(key)?,
                }
            }
            writer.apply(intact_rows.into_iter(), &mut self.totals)?;
            Ok(None)
        })?;

        if let Some(row) = rows.last() {
            self.last_key = row.key.clone();
        }
        Ok(())
    }

    /// Repeats changes that were made to the source, where they changed the hashes by `source_delta`.
    pub(super) fn apply(
        &mut self,
        changes: impl Iterator<Item = RowChange>,
        source_delta: &TenantHashes,
    ) -> Result<()> {
        self.source_hashes.add_all(source_delta);
        self.file.write(|writer| {
            writer.apply(changes, &mut self.totals)?;
            Ok(None)
        })
    }

    /// Carries the damage of the source over, given the hashes in the source's header.
    pub fn compare_with_source(&mut self, expected: &TenantHashes) {
        self.totals.hashes.add_all(expected);
        self.totals.hashes.subtract_all(&self.source_hashes);
    }

    /// Completes the file, and puts it in place of the shard's state file.
    pub fn finish(self, progress: Progress, oldest_erasure: Option<Timestamp>) -> Result<FlushedState> {
        let header = Header { progress, totals: self.totals, peak_bytes: 0, oldest_erasure };
        self.file.write(|_| Ok(Some(header)))?;
        self.name.persist()?;
        self.file.read()
    }
}
