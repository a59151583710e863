//! [`FlushedState`]: a read transaction on the state file, which checks the MAC of each row it reads.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_core::state::{Key, KeyRange, table};
use countersign_core::{Error, Result, TenantId};
use parking_lot::RwLock;
use redb::{ReadOnlyTable, ReadableTable as _};

use super::file::{Header, Progress, StateFile};
use super::mac::{StoredRow, VerifiedValue};
use crate::disk_fault;

const MAX_CACHED_ROWS: usize = 16_384;
const MAX_CACHED_VALUE_BYTES: usize = 1024;

const CHUNK_BYTES: usize = 4 << 20;

/// The state file as one flush left it. Later flushes do not affect it.
pub struct FlushedState {
    rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
    pub(super) header: Header,
    /// A file that a compaction has replaced stays open until its last reader is done.
    pub(super) file: Arc<StateFile>,
    /// Rows that nearly every API call reads, such as credentials, with their MACs already checked. The
    /// rows of this transaction never change, so the cache needs no invalidation.
    cache: RwLock<HashMap<Key, VerifiedValue>>,
}

impl FlushedState {
    pub(super) fn new(
        rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
        header: Header,
        file: Arc<StateFile>,
    ) -> Self {
        Self { rows, header, file, cache: RwLock::default() }
    }

    pub fn progress(&self) -> &Progress {
        &self.header.progress
    }

    pub(super) fn tenants(&self) -> impl Iterator<Item = TenantId> {
        self.header.totals.hashes.0.keys().copied()
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<StoredRow>> {
        let is_cacheable = table::is_read_mostly(key);
        if is_cacheable && let Some(cached) = self.cache.read().get(key) {
            return Ok(Some(StoredRow { key: Key::from_slice(key), verified: Some(cached.clone()) }));
        }

        let Some(record) = self.rows.get(key).map_err(disk_fault)? else { return Ok(None) };
        let row = self.file.mac_key.verify_row(key, record.value());

        if is_cacheable
            && let Some(verified) = &row.verified
            && verified.value.len() <= MAX_CACHED_VALUE_BYTES
        {
            let mut cache = self.cache.write();
            if cache.len() < MAX_CACHED_ROWS {
                cache.insert(row.key.clone(), verified.clone());
            }
        }
        Ok(Some(row))
    }

    pub(super) fn range(
        &self,
        range: &KeyRange,
    ) -> Result<impl DoubleEndedIterator<Item = Result<StoredRow>> + use<'_>> {
        let rows = self.rows.range(range.start.as_slice()..range.end.as_slice()).map_err(disk_fault)?;
        Ok(rows.map(|row| {
            let (key, record) = row.map_err(disk_fault)?;
            Ok(self.file.mac_key.verify_row(key.value(), record.value()))
        }))
    }

    /// Reads the next rows after the key `after`, across all tenants. An empty chunk marks the end.
    pub(super) fn chunk_after(&self, after: &Key) -> Result<Vec<StoredRow>> {
        let mut range = KeyRange::with_prefix(&[]);
        range.start_after(after);
        take_chunk(&mut self.range(&range)?)
    }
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
