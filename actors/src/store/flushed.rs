//! [`FlushedState`]: a read transaction on the state file, which checks the MAC of each row it reads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use countersign_core::state::{Direction, Key, KeyRange, table};
use countersign_core::{Error, Result, TenantId};
use redb::{ReadOnlyTable, ReadableTable as _, StorageError};

use super::file::{Header, Progress, StateFile};
use super::mac::StoredRow;
use crate::disk_fault;

const CHUNK_BYTES: usize = 4 << 20;

/// The state file as one flush left it. Later flushes do not affect it.
pub struct FlushedState {
    rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
    pub(super) header: Header,
    /// A file that a compaction has replaced stays open until its last reader is done.
    pub(super) file: Arc<StateFile>,
}

impl FlushedState {
    pub(super) fn new(
        rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
        header: Header,
        file: Arc<StateFile>,
    ) -> Self {
        Self { rows, header, file }
    }

    pub fn progress(&self) -> &Progress {
        &self.header.progress
    }

    pub(super) fn tenants(&self) -> impl Iterator<Item = TenantId> {
        self.header.totals.hashes.0.keys().copied()
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<StoredRow>> {
        let verify = |record: &[u8]| self.file.mac_key.verify_row(key, record);
        read_pages(|| Ok(self.rows.get(key)?.map(|record| verify(record.value()))))
    }

    /// Whether a lookup of `key` reaches a row. Only the leaves of the tree have MACs, so a damaged branch
    /// can hide a row from lookups while a scan still finds it.
    pub(super) fn is_reachable(&self, key: &[u8]) -> Result<bool> {
        read_pages(|| Ok(self.rows.get(key)?.is_some()))
    }

    pub(super) fn range(
        &self,
        range: &KeyRange,
        direction: Direction,
    ) -> Result<impl Iterator<Item = Result<StoredRow>> + use<'_>> {
        let mut rows = read_pages(|| self.rows.range(range.start.as_slice()..range.end.as_slice()))?;
        let mut next_row = move || {
            let row = match direction {
                Direction::Ascending => rows.next(),
                Direction::Descending => rows.next_back(),
            };
            Ok(row
                .transpose()?
                .map(|(key, record)| self.file.mac_key.verify_row(key.value(), record.value())))
        };
        Ok(std::iter::from_fn(move || read_pages(&mut next_row).transpose()))
    }

    /// Reads the next rows after the key `after`, across all tenants. An empty chunk marks the end.
    pub(super) fn chunk_after(&self, after: &Key) -> Result<Vec<StoredRow>> {
        let mut range = KeyRange::with_prefix(&[]);
        range.start_after(after);
        take_chunk(&mut self.range(&range, Direction::Ascending)?)
    }
}

/// Runs a read of redb's pages. redb trusts the structure of a page, and may panic if that is damaged.
fn read_pages<T>(read: impl FnOnce() -> Result<T, StorageError>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(StorageError::Corrupted(_))) | Err(_) => Err(damaged_page()),
        Ok(Err(error)) => Err(disk_fault(error)),
    }
}

pub(super) fn damaged_page() -> Error {
    Error::integrity("a page of the state file is damaged")
}

/// Takes as many rows as are copied from one file to another at a time.
pub fn take_chunk(rows: &mut impl Iterator<Item = Result<StoredRow>>) -> Result<Vec<StoredRow>> {
    let mut chunk = Vec::new();
    let mut chunk_bytes = 0;
    while chunk_bytes < CHUNK_BYTES
        && let Some(row) = rows.next().transpose()?
    {
        chunk_bytes += size_of::<StoredRow>() + row.verified.as_ref().map_or(0, |row| row.value.len());
        chunk.push(row);
    }
    Ok(chunk)
}

/// The error for a row whose MAC is wrong.
pub(super) fn bad_mac(key: &[u8]) -> Error {
    Error::integrity(format!("a record in {} fails its MAC check", table::name_of(key)))
}
