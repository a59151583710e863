//! The state file: a redb database with a table of rows and a header.
//!
//! Two mechanisms detect changes that were made without the master key:
//!
//! - Each row ends with a MAC of its key and value, which detects an edited row.
//! - Each row also has a secret hash, which is not stored. The encrypted header holds the sums of these
//!   hashes for each tenant. Such a *multiset hash* can be updated one row at a time, and detects a row
//!   that was added, removed or replaced by an earlier version.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::base::Encrypted;
use countersign_core::base::encoding::{decode, encode};
use countersign_core::base::keyring::MultisetHash;
use countersign_core::state::{KeyRange, table, tenant_of};
use countersign_core::{Error, Keyring, Result, TenantId};
use parking_lot::RwLock;
use redb::{
    Database, ReadableDatabase as _, ReadableTable as _, TableDefinition, TableError, WriteTransaction,
};
use serde::{Deserialize, Serialize};

use super::overlay::RowChange;
use super::{FlushedState, Store};
use crate::Disk;

/// The format version of everything that is stored: rows, journal entries and backups.
pub const FORMAT: u32 = 1;

/// The size of redb's page cache for one state file. The operating system caches the file as well.
const PAGE_CACHE_BYTES: usize = 48 << 20;

pub(super) type RowTable = TableDefinition<'static, &'static [u8], &'static [u8]>;
pub(super) const ROWS: RowTable = TableDefinition::new("countersign.rows");
/// Holds the [`Header`] in a single row, whose key is the format version.
const HEADER: TableDefinition<'_, u32, &[u8]> = TableDefinition::new("countersign.head");

/// The two multiset hashes of each tenant: first that of its *live* rows, on which a release can depend,
/// and then that of its *history*.
pub type TenantHashes = BTreeMap<TenantId, [MultisetHash; 2]>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Header {
    /// The position in the journal that the rows correspond to. Only the journal can decode it.
    pub position: Bytes,
    pub hashes: TenantHashes,
}

/// Converts an I/O or redb error to the error that the node reports.
pub fn disk_fault(cause: impl Display) -> Error {
    Error::storage(format!("the node's disk failed, or is full: {cause}"))
}

/// Opens the redb file `name`, and creates it if it does not exist.
pub fn open_database(disk: &dyn Disk, name: &str, cache_bytes: usize) -> Result<Database> {
    open_or_create(disk, name, cache_bytes)
        .map_err(|cause| Error::storage(format!("{name} cannot be opened: {cause}")))
}

fn open_or_create(disk: &dyn Disk, name: &str, cache_bytes: usize) -> Result<Database, redb::DatabaseError> {
    let mut builder = Database::builder();
    builder.set_cache_size(cache_bytes);

    let files = disk.list()?;
    if files.iter().any(|file| file == name) {
        return disk.open(name, &builder);
    }

    // redb cannot open a file whose creation was interrupted, so a new file starts under another name.
    let temporary_name = format!("{name}.new");
    if files.contains(&temporary_name) {
        disk.remove(&temporary_name)?;
    }
    let database = disk.open(&temporary_name, &builder)?;
    disk.rename(&temporary_name, name)?;
    Ok(database)
}

pub(super) struct StateFile {
    /// `None` once the file is closed.
    database: RwLock<Option<Database>>,
    keyring: Arc<Keyring>,
    /// The header's MAC covers this name, so one shard's file cannot be substituted for another's.
    name: String,
}

impl StateFile {
    pub fn open(disk: &dyn Disk, keyring: Arc<Keyring>, shard: u32) -> Result<Self> {
        let name = Store::file_name(shard);
        let database = open_database(disk, &name, PAGE_CACHE_BYTES)?;
        let is_new = {
            let transaction = database.begin_read().map_err(disk_fault)?;
            transaction.list_tables().map_err(disk_fault)?.next().is_none()
        };

        let file = Self { database: RwLock::new(Some(database)), keyring, name };
        if is_new {
            let transaction = file.begin_write()?;
            transaction.open_table(ROWS).map_err(disk_fault)?;
            file.commit(transaction, &Header::default())?;
        }
        Ok(file)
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

    /// Opens a read transaction on the last commit, and verifies and decrypts the header.
    pub fn read(&self) -> Result<FlushedState> {
        let name = &self.name;
        let tampered = || {
            Error::integrity(format!("{name} was changed behind the node's back, or has another master key"))
        };
        // A table that is missing or has the wrong type is not the disk's fault.
        let table_error = |error| match error {
            TableError::Storage(_) => disk_fault(error),
            _ => tampered(),
        };

        let transaction = self.with_database(|database| database.begin_read())?;
        let header_table = transaction.open_table(HEADER).map_err(table_error)?;
        let (format, record) = header_table.last().map_err(disk_fault)?.ok_or_else(tampered)?;
        if format.value() > FORMAT {
            return Err(Error::storage(format!(
                "{name} has format {}, which takes a newer countersign",
                format.value()
            )));
        }

        let (encrypted, _) = self.keyring.verify_mac(name.as_bytes(), record.value()).ok_or_else(tampered)?;
        let header = self.keyring.decrypt(TenantId::DEFAULT, &decode::<Encrypted>(encrypted)?)?;
        let rows = transaction.open_table(ROWS).map_err(table_error)?;
        Ok(FlushedState::new(rows, header, self.keyring.clone()))
    }

    pub fn begin_write(&self) -> Result<WriteTransaction> {
        let mut transaction = self.with_database(Database::begin_write)?;
        // Quick repair costs a second fsync for each commit, but avoids a full scan after a crash.
        transaction.set_quick_repair(true);
        Ok(transaction)
    }

    /// Writes `header`, and commits the transaction durably.
    pub fn commit(&self, transaction: WriteTransaction, header: &Header) -> Result<()> {
        let mut record = encode(&self.keyring.encrypt(TenantId::DEFAULT, header));
        self.keyring.append_mac(self.name.as_bytes(), &mut record);

        let mut header_table = transaction.open_table(HEADER).map_err(disk_fault)?;
        header_table.insert(FORMAT, record.as_slice()).map_err(disk_fault)?;
        drop(header_table);

        transaction.commit().map_err(disk_fault)
    }

    /// Writes `changes` to the table `destination`, and updates `hashes` to match.
    pub fn write_rows(
        &self,
        transaction: &WriteTransaction,
        destination: RowTable,
        hashes: &mut TenantHashes,
        changes: impl Iterator<Item = RowChange>,
    ) -> Result<()> {
        let mut rows = transaction.open_table(destination).map_err(disk_fault)?;
        let mut record = Vec::new();
        for (key, value) in changes {
            let mut new_hash: MultisetHash = 0;
            let old_record = match value {
                Some(value) => {
                    record.clear();
                    record.extend_from_slice(&value);
                    new_hash = self.keyring.append_mac(&key, &mut record);
                    rows.insert(key.as_slice(), record.as_slice()).map_err(disk_fault)?
                }
                None => rows.remove(key.as_slice()).map_err(disk_fault)?,
            };

            // Nothing is subtracted for an old row with a bad MAC. The multiset hash then stays wrong, so
            // overwriting a row does not hide that it was tampered with.
            let old_hash = old_record.and_then(|old| self.row_hash(&key, old.value())).unwrap_or(0);
            add_to_hash(hashes, &key, new_hash.wrapping_sub(old_hash));
        }
        Ok(())
    }

    /// If the placement is the only row that `tenant` has left, recomputes the tenant's hashes from that
    /// row and returns `true`. Any tampering with the purged rows is then forgotten.
    pub fn reset_hashes_if_purged(
        &self,
        transaction: &WriteTransaction,
        hashes: &mut TenantHashes,
        tenant: TenantId,
    ) -> Result<bool> {
        let rows = transaction.open_table(ROWS).map_err(disk_fault)?;
        let range = KeyRange::with_prefix(&tenant.0);
        let mut tenant_rows = rows.range(range.start.as_slice()..range.end.as_slice()).map_err(disk_fault)?;

        // The placement sorts before the tenant's other rows, so it is the last row only if it is alone.
        let Some(last_row) = tenant_rows.next_back() else { return Ok(false) };
        let (key, record) = last_row.map_err(disk_fault)?;
        if table::PLACEMENT.decode_key(key.value()).is_none() {
            return Ok(false);
        }

        let Some(hash) = self.row_hash(key.value(), record.value()) else { return Ok(false) };
        hashes.insert(tenant, [hash, 0]);
        Ok(true)
    }

    /// Returns the hash of a stored row, or `None` if its MAC is wrong.
    fn row_hash(&self, key: &[u8], record: &[u8]) -> Option<MultisetHash> {
        let (_, hash) = self.keyring.verify_mac(key, record)?;
        Some(hash)
    }
}

/// Adds `delta` to the multiset hash that covers the row `key`.
fn add_to_hash(hashes: &mut TenantHashes, key: &[u8], delta: MultisetHash) {
    let Some(tenant) = tenant_of(key) else { return };
    let [live, history] = hashes.entry(tenant).or_default();
    let hash = if table::is_live(key) { live } else { history };
    *hash = hash.wrapping_add(delta);
}
