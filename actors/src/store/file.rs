//! The state file: sealed rows, and a head that sums them.
//!
//! A row's seal binds its value to its key. The head, which is encrypted and sealed, holds for each
//! tenant the sum of its rows' secret weights, so a row that is added, removed or rolled back shows too.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::state::{Key, KeyRange, decode, encode, table, tenant_of};
use countersign_core::vault::{Concealed, Weight};
use countersign_core::{Code, Refusal, Result, TenantId, Vault};
use parking_lot::RwLock;
use redb::{
    Database, ReadOnlyTable, ReadableDatabase as _, ReadableTable as _, TableDefinition, TableError,
    WriteTransaction,
};
use serde::{Deserialize, Serialize};

use super::overlay::Change;
use super::{Store, Sums};
use crate::Disk;

/// The version of all that is stored: rows, journal entries and backups.
pub const FORMAT: u32 = 1;

/// The page cache of one state file, in bytes. The system's cache is behind it.
const CACHE_BYTES: usize = 48 << 20;

/// How many rows are kept ready for each flush, and the largest that is.
const KNOWN_ROWS: usize = 16_384;
const KNOWN_BYTES: usize = 1024;

pub(super) type Rows = TableDefinition<'static, &'static [u8], &'static [u8]>;
pub(super) const ROWS: Rows = TableDefinition::new("countersign.rows");
/// One row, whose key is the format.
const HEAD: TableDefinition<'_, u32, &[u8]> = TableDefinition::new("countersign.head");

pub fn disk_fault(cause: impl Display) -> Refusal {
    Code::Storage.because(format!("the node's disk failed, or is full: {cause}"))
}

/// A new file gets its name only once it is whole, since redb never opens one that it left half made.
pub fn open_database(disk: &dyn Disk, name: &str, cache_bytes: usize) -> Result<Database> {
    let (mut builder, draft) = (Database::builder(), format!("{name}.new"));
    builder.set_cache_size(cache_bytes);
    let open = || {
        let files = disk.list()?;
        if files.iter().any(|file| file == name) {
            return disk.open(name, &builder);
        }
        if files.contains(&draft) {
            disk.remove(&draft)?;
        }
        let database = disk.open(&draft, &builder)?;
        disk.rename(&draft, name)?;
        Ok(database)
    };
    open().map_err(|cause| Code::Storage.because(format!("{name} cannot be opened: {cause}")))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// How far the journal had been applied, in the journal's own words.
    pub mark: Bytes,
    pub sums: Sums,
}

/// Adds `change` to the sum of the set that `key` is in: its tenant's live set, or its history.
pub(super) fn weigh(sums: &mut Sums, key: &[u8], change: Weight) {
    if let Some(tenant) = tenant_of(key) {
        let sum = &mut sums.entry(tenant).or_default()[usize::from(!table::is_live(key))];
        *sum = sum.wrapping_add(change);
    }
}

pub(super) struct File {
    database: RwLock<Option<Database>>,
    vault: Arc<Vault>,
    name: String,
}

impl File {
    pub fn open(disk: &dyn Disk, vault: Arc<Vault>, shard: u32) -> Result<Self> {
        let name = Store::file_name(shard);
        let database = open_database(disk, &name, CACHE_BYTES)?;
        let empty =
            database.begin_read().map_err(disk_fault)?.list_tables().map_err(disk_fault)?.next().is_none();
        let file = Self { database: RwLock::new(Some(database)), vault, name };
        if empty {
            let writing = file.begin()?;
            writing.open_table(ROWS).map_err(disk_fault)?;
            file.commit(writing, &Head::default())?;
        }
        Ok(file)
    }

    pub fn close(&self) -> Result<()> {
        self.database.write().take().map_or(Ok(()), Database::close).map_err(disk_fault)
    }

    fn with<T, E: Display>(&self, begin: impl FnOnce(&Database) -> Result<T, E>) -> Result<T> {
        begin(self.database.read().as_ref().ok_or_else(|| disk_fault("the file is closed"))?)
            .map_err(disk_fault)
    }

    pub fn begin(&self) -> Result<WriteTransaction> {
        let mut writing = self.with(Database::begin_write)?;
        // It doubles the syncs of a flush, and spares a start after a crash from reading the whole file.
        writing.set_quick_repair(true);
        Ok(writing)
    }

    pub fn commit(&self, writing: WriteTransaction, head: &Head) -> Result<()> {
        let mut record = encode(&self.vault.conceal(TenantId::DEFAULT, head));
        self.vault.seal(self.name.as_bytes(), &mut record);
        writing
            .open_table(HEAD)
            .map_err(disk_fault)?
            .insert(FORMAT, record.as_slice())
            .map_err(disk_fault)?;
        writing.commit().map_err(disk_fault)
    }

    /// The file as of its last commit.
    pub fn read(&self) -> Result<Flushed> {
        let (reading, name) = (self.with(|database| database.begin_read())?, &self.name);
        let unsealed = || {
            Code::IntegrityFailed
                .because(format!("{name} was changed behind the node's back, or has another master key"))
        };
        let missing =
            |cause| if matches!(cause, TableError::Storage(_)) { disk_fault(cause) } else { unsealed() };
        let heads = reading.open_table(HEAD).map_err(missing)?;
        let (format, record) = heads.last().map_err(disk_fault)?.ok_or_else(unsealed)?;
        if format.value() > FORMAT {
            return Code::Storage
                .refuse(format!("{name} has format {}, which takes a newer countersign", format.value()));
        }
        let (concealed, _) = self.vault.unseal(name.as_bytes(), record.value()).ok_or_else(unsealed)?;
        let head = self.vault.reveal(TenantId::DEFAULT, &decode::<Concealed>(concealed)?)?;
        Ok(Flushed {
            rows: reading.open_table(ROWS).map_err(missing)?,
            head,
            vault: self.vault.clone(),
            known: RwLock::default(),
        })
    }

    /// Writes `changes` to `into`, and keeps `sums` in step.
    pub fn write(
        &self,
        (writing, into): (&WriteTransaction, Rows),
        sums: &mut Sums,
        changes: impl Iterator<Item = Change>,
    ) -> Result<()> {
        let (mut rows, mut record) = (writing.open_table(into).map_err(disk_fault)?, Vec::new());
        for (key, value) in changes {
            let (added, old) = match value {
                Some(value) => {
                    record.clear();
                    record.extend_from_slice(&value);
                    (self.vault.seal(&key, &mut record), rows.insert(key.as_slice(), record.as_slice()))
                }
                None => (0, rows.remove(key.as_slice())),
            };
            // A row that was tampered with has no weight, so the sum goes on showing it.
            let removed =
                old.map_err(disk_fault)?.and_then(|old| Some(self.vault.unseal(&key, old.value())?.1));
            weigh(sums, &key, added.wrapping_sub(removed.unwrap_or(0)));
        }
        Ok(())
    }
}

/// Sets anew the sums of a tenant that has only its placement left, and says whether it has. Rows
/// that were tampered with have then left no trace in them.
pub(super) fn sum_if_gone(
    file: &File,
    writing: &WriteTransaction,
    sums: &mut Sums,
    tenant: TenantId,
) -> Result<bool> {
    let (rows, all) = (writing.open_table(ROWS).map_err(disk_fault)?, KeyRange::under(&tenant.0));
    let last = rows
        .range(all.start.as_slice()..all.end.as_slice())
        .map_err(disk_fault)?
        .next_back()
        .transpose()
        .map_err(disk_fault)?;
    let placement = last.filter(|(key, _)| table::PLACEMENT.parts(key.value()).is_some());
    let weight = placement.and_then(|(key, record)| Some(file.vault.unseal(key.value(), record.value())?.1));
    Ok(weight.map(|weight| sums.insert(tenant, [weight, 0])).is_some())
}

/// A row of the file. Its value and weight are `None` if it fails its seal.
pub(super) type Stored = (Key, Option<(Bytes, Weight)>);

/// The file as one flush left it, for as long as this is kept.
pub struct Flushed {
    rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
    pub(super) head: Head,
    vault: Arc<Vault>,
    /// Rows that nearly every call reads, once their seals have been checked.
    known: RwLock<HashMap<Key, (Bytes, Weight)>>,
}

impl Flushed {
    pub fn mark(&self) -> &Bytes {
        &self.head.mark
    }

    pub fn sums(&self) -> &BTreeMap<TenantId, [Weight; 2]> {
        &self.head.sums
    }

    pub(super) fn tenants(&self) -> impl Iterator<Item = TenantId> {
        self.head.sums.keys().copied()
    }

    fn unseal(&self, key: &[u8], record: &[u8]) -> Stored {
        (
            Key::from_slice(key),
            self.vault.unseal(key, record).map(|(value, weight)| (Bytes::copy_from_slice(value), weight)),
        )
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Stored>> {
        let standing = table::is_standing(key);
        if standing && let Some(value) = self.known.read().get(key) {
            return Ok(Some((Key::from_slice(key), Some(value.clone()))));
        }
        let stored = self.rows.get(key).map_err(disk_fault)?.map(|record| self.unseal(key, record.value()));
        if let Some((key, Some(value))) = stored.as_ref().filter(|_| standing)
            && value.0.len() <= KNOWN_BYTES
            && let mut known = self.known.write()
            && known.len() < KNOWN_ROWS
        {
            known.insert(key.clone(), value.clone());
        }
        Ok(stored)
    }

    pub(super) fn range(
        &self,
        range: &KeyRange,
    ) -> Result<impl DoubleEndedIterator<Item = Result<Stored>> + use<'_>> {
        let rows = self.rows.range(range.start.as_slice()..range.end.as_slice()).map_err(disk_fault)?;
        Ok(rows
            .map(|row| row.map(|(key, record)| self.unseal(key.value(), record.value())).map_err(disk_fault)))
    }
}

pub(super) fn broken_seal(key: &[u8]) -> Refusal {
    Code::IntegrityFailed.because(format!("a record in {} fails its seal", table::name_of(key)))
}
