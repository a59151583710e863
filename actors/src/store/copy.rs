//! Copies a shard's whole state, for example to a replica that is too far behind to use the journal.
//!
//! The source reads a [`FlushedState`] in chunks. The receiver writes the chunks to a staging table in
//! its own state file, and compares their multiset hashes with the source's. It then replaces its rows
//! with the staging table in one transaction, so a crash leaves either the old state or the new one.

use std::sync::Arc;

use bytes::Bytes;
use countersign_core::state::{Key, KeyRange, Row};
use countersign_core::{Error, Result};
use redb::{TableDefinition, WriteTransaction};

use super::file::{Header, ROWS, RowTable, TenantHashes};
use super::flushed::bad_mac;
use super::{FlushedState, Snapshot, Store, disk_fault};

const STAGING: RowTable = TableDefinition::new("countersign.incoming");

/// A chunk ends once its rows have this many bytes.
const CHUNK_BYTES: usize = 4 << 20;

impl FlushedState {
    /// Reads the next chunk of rows after the key `after`, across all tenants. An empty chunk marks the
    /// end. This blocks.
    pub fn rows_after(&self, after: &Key) -> Result<Vec<Row>> {
        let mut range = KeyRange::with_prefix(&[]);
        range.start_after(after);

        let mut chunk = Vec::new();
        let mut chunk_bytes = 0;
        for row in self.range(&range)? {
            let row = row?;
            let value = row.verified.ok_or_else(|| bad_mac(&row.key))?.value;
            chunk_bytes += row.key.len() + value.len();
            chunk.push((row.key, value));
            if chunk_bytes >= CHUNK_BYTES {
                break;
            }
        }
        Ok(chunk)
    }
}

/// A copy that is being received. A store can receive only one at a time. All its writes block.
pub struct IncomingCopy {
    store: Arc<Store>,
    /// The multiset hashes of the rows received so far.
    hashes: TenantHashes,
}

impl IncomingCopy {
    /// Starts a copy, and discards the rows of any earlier copy that was not installed.
    pub fn begin(store: Arc<Store>) -> Result<Self> {
        write_or_fail_store(&store, |transaction| {
            transaction.delete_table(STAGING).map_err(disk_fault)?;
            transaction.open_table(STAGING).map_err(disk_fault)?;
            Ok(())
        })?;
        Ok(Self { store, hashes: TenantHashes::new() })
    }

    pub fn add_rows(mut self, rows: &[Row]) -> Result<Self> {
        let changes = rows.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
        write_or_fail_store(&self.store, |transaction| {
            self.store.file.write_rows(transaction, STAGING, &mut self.hashes, changes)
        })?;
        Ok(self)
    }

    /// Returns an error unless the received rows have the hashes in the source's header.
    pub fn check(&self, expected: &TenantHashes) -> Result<()> {
        // The source can still have an entry, with zero hashes, for a tenant that has no rows left.
        let received = self.hashes.iter().filter(|(_, hashes)| **hashes != [0, 0]);
        let expected = expected.iter().filter(|(_, hashes)| **hashes != [0, 0]);
        if received.eq(expected) {
            return Ok(());
        }
        Err(Error::integrity("the copy's records are not those that its source should have"))
    }

    /// Replaces the store's state with the copy. Only the writer calls this, with the flush lock held.
    pub(super) fn install(&self, position: Bytes) -> Result<()> {
        let store = &self.store;
        let transaction = store.file.begin_write()?;
        transaction.delete_table(ROWS).map_err(disk_fault)?;
        transaction.rename_table(STAGING, ROWS).map_err(disk_fault)?;
        store
            .file
            .commit(transaction, &Header { position: position.clone(), hashes: self.hashes.clone() })?;

        let previous_tenants = store.snapshot().tenants();
        let flushed = Arc::new(store.file.read()?);
        store.publish(|snapshot| *snapshot = Snapshot::new(flushed, store.integrity.clone()));
        store.record_flush(position);
        store.announce_changes(previous_tenants.into_iter().chain(self.hashes.keys().copied()));
        Ok(())
    }
}

/// Runs `write` in a transaction. redb accepts no more writes after one has failed, so an error also
/// fails the store, which makes the replica reopen it.
fn write_or_fail_store(store: &Store, write: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
    let result = store.file.begin_write().and_then(|transaction| {
        write(&transaction)?;
        transaction.commit().map_err(disk_fault)
    });

    if let Err(error) = &result {
        store.fail(error.clone());
    }
    result
}
