//! The state file: a redb database on [encrypted pages](super::pages), with a table of rows and a header.
//! Every write keeps the rows' [MACs and multiset hashes](super::mac) up to date.

use std::fmt::Display;
use std::iter::Peekable;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::base::encoding::{decode, encode, shared_bytes};
use countersign_core::state::{Key, KeyRange, table};
use countersign_core::{Error, Result, TenantId, Timestamp};
use minicbor::{Decode, Encode};
use parking_lot::RwLock;
use redb::{
    Database, ReadableDatabase as _, ReadableTable as _, Table, TableDefinition, TableError, WriteTransaction,
};

use super::FlushedState;
use super::mac::{MacKey, TenantHashes};
use super::overlay::RowChange;
use super::pages::EncryptedPages;
use crate::disk::{DataFile, disk_fault};

/// The size of redb's page cache for one state file. The operating system caches the file as well.
const PAGE_CACHE_BYTES: usize = 48 << 20;

const ROWS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("rows");
/// Holds the [`Header`] in a single row.
const HEADER: TableDefinition<'_, (), &[u8]> = TableDefinition::new("header");
/// What the header's MAC covers in place of a key. Every row's key is longer.
const HEADER_MAC_KEY: &[u8] = b"header";

/// What a state file records besides its rows. It is written in the same transaction as they are.
#[derive(Clone, Default, Encode, Decode)]
pub(super) struct Header {
    #[n(0)]
    pub progress: Progress,
    #[n(1)]
    pub totals: Totals,
    /// The most that `totals.bytes` has been. The file keeps that much space.
    #[n(2)]
    pub peak_bytes: i64,
    /// When data was first erased whose bytes may still be in this replica's files.
    #[n(3)]
    pub oldest_erasure: Option<Timestamp>,
}

/// How much of the journal a state includes.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub struct Progress {
    /// The position in the journal. Only the journal can decode it, and it is empty in a new store.
    #[cbor(n(0), with = "shared_bytes")]
    pub position: Bytes,
    /// The highest version of the commands that have been applied. A release that does not know this
    /// version might misread the rows.
    #[n(1)]
    pub version: u32,
}

/// The sums over all the rows of a file, or the change that some writes made to those sums.
#[derive(Clone, Default, Encode, Decode)]
pub(super) struct Totals {
    #[n(0)]
    pub hashes: TenantHashes,
    /// The size of the keys and records.
    #[n(1)]
    pub bytes: i64,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.hashes.add_all(&other.hashes);
        self.bytes += other.bytes;
    }
}

pub(super) struct StateFile {
    /// `None` once the file is closed.
    database: RwLock<Option<Database>>,
    pub mac_key: MacKey,
    name: String,
}

impl StateFile {
    pub fn open(file: DataFile, name: String) -> Result<Arc<Self>> {
        let mac_key = MacKey::new(&file.key.derive("rows"));
        let database = Database::builder()
            .set_cache_size(PAGE_CACHE_BYTES)
            .create_with_backend(EncryptedPages::new(file))
            .map_err(|cause| Error::storage(format!("{name} cannot be opened: {cause}")))?;
        Ok(Arc::new(Self { database: RwLock::new(Some(database)), mac_key, name }))
    }

    pub fn close(&self) -> Result<()> {
        match self.database.write().take() {
            Some(database) => database.close().map_err(disk_fault),
            None => Ok(()),
        }
    }

    fn with_database<T, E: Display>(&self, action: impl FnOnce(&Database) -> Result<T, E>) -> Result<T> {
        match &*self.database.read() {
            Some(database) => action(database).map_err(disk_fault),
            None => Err(disk_fault("the file is closed")),
        }
    }

    /// Opens a read transaction on the last commit, and verifies the header.
    pub fn read(self: &Arc<Self>) -> Result<FlushedState> {
        let tampered = || Error::integrity(format!("{} was changed behind the node's back", self.name));
        // A table that is missing or has the wrong type is not the disk's fault.
        let table_error = |error| match error {
            TableError::Storage(_) => disk_fault(error),
            _ => tampered(),
        };

        let transaction = self.with_database(|database| database.begin_read())?;
        let header_table = transaction.open_table(HEADER).map_err(table_error)?;
        let record = header_table.get(()).map_err(disk_fault)?.ok_or_else(tampered)?;
        let (header, _) = self.mac_key.verify(HEADER_MAC_KEY, record.value()).ok_or_else(tampered)?;

        let rows = transaction.open_table(ROWS).map_err(table_error)?;
        Ok(FlushedState::new(rows, decode(header)?, self.clone()))
    }

    /// Runs `write` in one durable transaction. If it returns a header, that is written too.
    pub fn write(&self, write: impl FnOnce(&mut RowWriter<'_>) -> Result<Option<Header>>) -> Result<()> {
        let mut transaction = self.with_database(Database::begin_write)?;
        let table = transaction.open_table(ROWS).map_err(disk_fault)?;
        let header = write(&mut RowWriter { table, mac_key: &self.mac_key, record: Vec::new() })?;

        if let Some(header) = header {
            self.write_header(&transaction, header)?;
            // Quick repair costs a second fsync for each commit, but avoids a full scan after a crash.
            transaction.set_quick_repair(true);
        }
        transaction.commit().map_err(disk_fault)
    }

    fn write_header(&self, transaction: &WriteTransaction, mut header: Header) -> Result<()> {
        header.peak_bytes = header.peak_bytes.max(header.totals.bytes);
        let mut record = Vec::new();
        self.mac_key.sign(HEADER_MAC_KEY, &encode(&header), &mut record);

        let mut table = transaction.open_table(HEADER).map_err(disk_fault)?;
        table.insert((), record.as_slice()).map_err(disk_fault)?;
        Ok(())
    }
}

/// The table of rows in a write transaction.
pub(super) struct RowWriter<'a> {
    table: Table<'a, &'static [u8], &'static [u8]>,
    mac_key: &'a MacKey,
    /// A buffer for a value with its MAC.
    record: Vec<u8>,
}

impl RowWriter<'_> {
    /// Writes changes that are in ascending order of keys, and adds their effect to `totals`.
    pub fn apply(&mut self, changes: impl Iterator<Item = RowChange>, totals: &mut Totals) -> Result<()> {
        let mut changes = changes.peekable();
        while changes.peek().is_some() {
            let Some(existing_key) = self.insert_new_rows(&mut changes, totals)? else { break };
            if let Some((key, value)) = changes.next_if(|(key, _)| *key == existing_key) {
                self.replace_row(&key, value, totals)?;
            }
        }
        Ok(())
    }

    /// Takes the changes that come before the next existing row, and returns that row's key.
    ///
    /// A cursor fills the pages of such a run completely, where single inserts would leave them half empty.
    /// A row that was both written and removed since the last flush costs nothing here.
    fn insert_new_rows(
        &mut self,
        changes: &mut Peekable<impl Iterator<Item = RowChange>>,
        totals: &mut Totals,
    ) -> Result<Option<Key>> {
        let Some((first_key, _)) = changes.peek() else { return Ok(None) };
        let mut cursor =
            self.table.lower_bound_mut(Bound::Included(first_key.as_slice())).map_err(disk_fault)?;
        let existing_key =
            cursor.peek_next().map_err(disk_fault)?.map(|(key, _)| Key::from_slice(key.value()));

        let is_new = |(key, _): &RowChange| existing_key.as_ref().is_none_or(|existing| key < existing);
        while let Some((key, value)) = changes.next_if(is_new) {
            let Some(value) = value else { continue };
            totals.hashes.add(&key, self.mac_key.sign(&key, &value, &mut self.record));
            totals.bytes += (key.len() + self.record.len()) as i64;
            cursor.insert_before(key.as_slice(), self.record.as_slice()).map_err(disk_fault)?;
        }
        cursor.close().map_err(disk_fault)?;
        Ok(existing_key)
    }

    fn replace_row(&mut self, key: &[u8], value: Option<Bytes>, totals: &mut Totals) -> Result<()> {
        let old_record = match value {
            Some(value) => {
                totals.hashes.add(key, self.mac_key.sign(key, &value, &mut self.record));
                totals.bytes += (key.len() + self.record.len()) as i64;
                self.table.insert(key, self.record.as_slice())
            }
            None => self.table.remove(key),
        };
        let Some(old_record) = old_record.map_err(disk_fault)? else { return Ok(()) };
        totals.bytes -= (key.len() + old_record.value().len()) as i64;

        // Nothing is subtracted for an old row with a bad MAC. The multiset hash then stays wrong, so
        // overwriting a row does not hide that it was tampered with.
        if let Some((_, old_hash)) = self.mac_key.verify(key, old_record.value()) {
            totals.hashes.add(key, old_hash.wrapping_neg());
        }
        Ok(())
    }

    /// Writes a row that fails its MAC check.
    pub fn insert_damaged(&mut self, key: &[u8]) -> Result<()> {
        self.table.insert(key, [].as_slice()).map_err(disk_fault)?;
        Ok(())
    }

    /// If the placement is the only row that `tenant` has left, recomputes the tenant's hashes from that
    /// row and returns `true`. Any tampering with the purged rows is then forgotten.
    pub fn reset_hashes_if_purged(&self, hashes: &mut TenantHashes, tenant: TenantId) -> Result<bool> {
        let range = KeyRange::with_prefix(&tenant.0);
        let mut rows = self.table.range(range.start.as_slice()..range.end.as_slice()).map_err(disk_fault)?;

        // The placement sorts before the tenant's other rows, so it is the last row only if it is alone.
        let Some(last_row) = rows.next_back() else { return Ok(false) };
        let (key, record) = last_row.map_err(disk_fault)?;
        if table::PLACEMENT.decode_key(key.value()).is_none() {
            return Ok(false);
        }

        let Some((_, hash)) = self.mac_key.verify(key.value(), record.value()) else { return Ok(false) };
        hashes.0.insert(tenant, [hash, 0]);
        Ok(true)
    }
}
