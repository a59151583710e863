//! [`FlushedState`]: a read transaction on the state file, which checks the MAC of each row it reads.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::base::keyring::MultisetHash;
use countersign_core::state::{Key, KeyRange, table};
use countersign_core::{Error, Keyring, Result, TenantId};
use parking_lot::RwLock;
use redb::{ReadOnlyTable, ReadableTable as _};

use super::disk_fault;
use super::file::{Header, TenantHashes};

const MAX_CACHED_ROWS: usize = 16_384;
const MAX_CACHED_VALUE_BYTES: usize = 1024;

/// A row as it was found in the file.
pub(super) struct StoredRow {
    pub key: Key,
    /// `None` if the row's MAC is wrong.
    pub verified: Option<VerifiedValue>,
}

#[derive(Clone)]
pub(super) struct VerifiedValue {
    pub value: Bytes,
    /// The row's contribution to its tenant's multiset hash.
    pub hash: MultisetHash,
}

/// The state file as one flush left it. Later flushes do not affect it.
pub struct FlushedState {
    rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
    header: Header,
    keyring: Arc<Keyring>,
    /// Rows that nearly every API call reads, such as credentials, with their MACs already checked. The
    /// rows of this transaction never change, so the cache needs no invalidation.
    cache: RwLock<HashMap<Key, VerifiedValue>>,
}

impl FlushedState {
    pub(super) fn new(
        rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
        header: Header,
        keyring: Arc<Keyring>,
    ) -> Self {
        Self { rows, header, keyring, cache: RwLock::default() }
    }

    /// The position in the journal that this state corresponds to. Only the journal can decode it.
    pub fn journal_position(&self) -> &Bytes {
        &self.header.position
    }

    pub fn tenant_hashes(&self) -> &TenantHashes {
        &self.header.hashes
    }

    pub(super) fn tenants(&self) -> impl Iterator<Item = TenantId> {
        self.header.hashes.keys().copied()
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<StoredRow>> {
        let is_cacheable = table::is_read_mostly(key);
        if is_cacheable && let Some(cached) = self.cache.read().get(key) {
            return Ok(Some(StoredRow { key: Key::from_slice(key), verified: Some(cached.clone()) }));
        }

        let Some(record) = self.rows.get(key).map_err(disk_fault)? else { return Ok(None) };
        let row = self.verify_row(key, record.value());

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
            Ok(self.verify_row(key.value(), record.value()))
        }))
    }

    fn verify_row(&self, key: &[u8], record: &[u8]) -> StoredRow {
        let verified = self
            .keyring
            .verify_mac(key, record)
            .map(|(value, hash)| VerifiedValue { value: Bytes::copy_from_slice(value), hash });
        StoredRow { key: Key::from_slice(key), verified }
    }
}

/// The error for a row whose MAC is wrong.
pub(super) fn bad_mac(key: &[u8]) -> Error {
    Error::integrity(format!("a record in {} fails its seal", table::name_of(key)))
}
