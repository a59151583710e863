//! Writes the files of the current format beside those of format 1, which stay as they are.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use countersign_actors::store::{
    MacKey, MultisetHash, NewStateFile, Progress, StoredRow, TenantHashes, take_chunk,
};
use countersign_actors::{EncodedCommand, Storage, disk_fault};
use countersign_core::base::encoding::decode;
use countersign_core::machine::Operation;
use countersign_core::model::ClusterPlan;
use countersign_core::state::table::PLAN;
use countersign_core::{Error, Id, IdKey, MasterKey, Result, TenantId, Timestamp, machine};
use openraft::EntryPayload;
use redb::{
    Database, DatabaseError, ReadOnlyTable, ReadableDatabase as _, ReadableTable as _,
    ReadableTableMetadata as _, TableDefinition, TableError,
};
use serde::Deserialize;

use super::commands::{self, Command, PlanUpdate};
use super::completeness;
use super::copy_on_write::CopyOnWriteFile;
use super::records::convert_value;
use super::values::{Context, read};
use crate::Topology;
use crate::raft::{
    AppliedState, Entry, EntryBatch, LogFiles, LogId, Membership, Metadata, ReplicaIdentity, entry_size,
};

const ROWS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("countersign.rows");
/// Has one row, under the format's number.
const STATE_HEADER: TableDefinition<'_, u32, &[u8]> = TableDefinition::new("countersign.head");
/// Has each entry under its index, and the header under the last key.
const JOURNAL: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("countersign.journal");

const PAGE_CACHE_BYTES: usize = 16 << 20;
/// Roughly how many bytes of entries are written to the new journal at once.
const ENTRY_BYTES_PER_WRITE: usize = 1 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct StateHeader {
    position: Bytes,
    hashes: BTreeMap<TenantId, [MultisetHash; 2]>,
}

#[derive(Deserialize)]
pub struct JournalHeader {
    _format: u32,
    pub cluster_id: Id,
    member: u64,
    pub metadata: Metadata,
}

#[derive(Deserialize)]
enum Payload {
    Blank,
    Commands(Timestamp, Vec<Command>),
    Membership(Membership),
}

/// Whether `name` is a file that only format 1 uses. This includes quarantined and incomplete files.
pub fn is_old_file(name: &str) -> bool {
    let Some((_, extensions)) = name.strip_prefix("shard-").and_then(|name| name.split_once('.')) else {
        return false;
    };
    matches!(extensions.split('.').next(), Some("state" | "journal"))
}

/// Converts every shard in `directory`, which `storage` also refers to. The files are under `master_key`.
/// It refuses an incomplete directory, and otherwise first removes whatever an earlier attempt wrote. This
/// blocks.
pub fn migrate(
    directory: &Path,
    storage: &Storage,
    master_key: &MasterKey,
    topology: &Topology,
) -> Result<()> {
    let is_new_file = |name: &str| name.starts_with("shard-") && !is_old_file(name);
    let mut names = storage.disk.list().map_err(disk_fault)?;
    if names.iter().any(|name| is_new_file(name)) && !names.iter().any(|name| is_old_file(name)) {
        return Err(Error::conflict("its manifest says format 1, but its files have format 2"));
    }
    completeness::check(directory, &names, master_key, topology)?;
    storage.remove_files(is_new_file)?;

    names.sort();
    let result = names.iter().try_for_each(|name| {
        let Some((number, extension)) = name.strip_prefix("shard-").and_then(|name| name.split_once('.'))
        else {
            return Ok(());
        };
        let open = || {
            tracing::info!("migrating {name} to format 2");
            OldFile::open(directory, name, master_key)
        };
        match (number.parse(), extension) {
            (Ok(shard), "state") => open()?.migrate_state(storage, shard),
            (Ok(shard), "journal") => open()?.migrate_journal(storage, shard),
            _ => Ok(()),
        }
    });

    // Giving the space back lets the previous release run on, even if the disk has filled up.
    if result.is_err() {
        let _ = storage.remove_files(is_new_file);
    }
    result
}

pub struct OldFile<'a> {
    name: String,
    database: Database,
    master_key: &'a MasterKey,
    mac_key: MacKey,
}

impl<'a> OldFile<'a> {
    pub fn open(directory: &Path, name: &str, master_key: &'a MasterKey) -> Result<Self> {
        let database = CopyOnWriteFile::open(&directory.join(name))
            .map_err(DatabaseError::from)
            .and_then(|file| Database::builder().set_cache_size(PAGE_CACHE_BYTES).create_with_backend(file))
            .map_err(|cause| Error::storage(format!("{name} cannot be opened: {cause}")))?;
        Ok(Self { name: name.into(), database, master_key, mac_key: MacKey::new(&master_key.derive("seal")) })
    }

    fn tampered(&self) -> Error {
        Error::integrity(format!("{} was changed behind the node's back", self.name))
    }

    fn context(&self, tenant: TenantId) -> Context {
        Context { master_key: self.master_key.clone(), tenant }
    }

    /// Returns `None` if a crash left the file before the table was first written.
    fn open_table<K: redb::Key>(
        &self,
        table: TableDefinition<'_, K, &'static [u8]>,
    ) -> Result<Option<ReadOnlyTable<K, &'static [u8]>>> {
        match self.database.begin_read().map_err(disk_fault)?.open_table(table) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            result => result.map(Some).map_err(disk_fault),
        }
    }

    /// Decodes a record after checking its MAC, which also covers `location`.
    fn read_record<T: serde::de::DeserializeOwned>(
        &self,
        location: &[u8],
        record: Option<&[u8]>,
    ) -> Result<T> {
        let verified = record.and_then(|record| self.mac_key.verify(location, record));
        read(verified.ok_or_else(|| self.tampered())?.0)
    }

    fn state_header(&self) -> Result<StateHeader> {
        let header_table = self.open_table(STATE_HEADER)?.ok_or_else(|| self.tampered())?;
        let record = header_table.get(1).map_err(disk_fault)?;
        let encrypted: Bytes =
            self.read_record(self.name.as_bytes(), record.as_ref().map(|it| it.value()))?;
        self.context(TenantId::DEFAULT).decrypt(&encrypted).ok_or_else(|| self.tampered())
    }

    /// The last journal entry that this state file includes.
    pub fn last_applied(&self) -> Result<Option<LogId>> {
        if self.open_table(ROWS)?.is_none() {
            return Ok(None);
        }
        Ok(AppliedState::from_position(&self.state_header()?.position)?.last_applied)
    }

    /// The plan in this state file. A damaged row gives `None`, because it fails only its own tenant.
    pub fn plan(&self) -> Result<Option<ClusterPlan>> {
        let Some(rows) = self.open_table(ROWS)? else { return Ok(None) };
        let key = PLAN.key(TenantId::DEFAULT, &());
        let Some(record) = rows.get(&key[..]).map_err(disk_fault)? else { return Ok(None) };
        let Some(row) = self.convert_row(&key, record.value())?.verified else { return Ok(None) };
        Ok(Some(decode(&row.value)?))
    }

    fn migrate_state(&self, storage: &Storage, shard: u32) -> Result<()> {
        let Some(rows) = self.open_table(ROWS)? else { return Ok(()) };
        let StateHeader { position, hashes } = self.state_header()?;

        let total_rows = rows.len().map_err(disk_fault)?;
        let mut converted_rows = rows.iter().map_err(disk_fault)?.map(|row| {
            let (key, record) = row.map_err(disk_fault)?;
            self.convert_row(key.value(), record.value())
        });

        let mut file = NewStateFile::create(storage, shard)?;
        let mut copied_rows = 0;
        let mut last_report = Instant::now();
        loop {
            let chunk = take_chunk(&mut converted_rows)?;
            if chunk.is_empty() {
                break;
            }
            file.copy_rows(&chunk)?;
            copied_rows += chunk.len();
            if last_report.elapsed() >= PROGRESS_INTERVAL {
                tracing::info!("migrating {}: {copied_rows} of {total_rows} rows", self.name);
                last_report = Instant::now();
            }
        }

        file.compare_with_source(&TenantHashes(hashes));
        // The journal may still have the commands of a deleted tenant, so this counts as an erasure.
        file.finish(Progress { position, version: machine::BASE_VERSION }, Some(storage.host.now()))?;
        Ok(())
    }

    /// The result keeps the hash that the row has in this file.
    fn convert_row(&self, key: &[u8], record: &[u8]) -> Result<StoredRow> {
        let mut row = self.mac_key.verify_row(key, record);
        if let Some(verified) = &mut row.verified {
            verified.value = convert_value(self.master_key, key, &verified.value)?.into();
        }
        Ok(row)
    }

    /// Returns `None` if this journal was never written.
    pub fn journal_header(&self) -> Result<Option<JournalHeader>> {
        let Some(table) = self.open_table(JOURNAL)? else { return Ok(None) };
        let record = table.get(u64::MAX).map_err(disk_fault)?;
        self.read_record(self.name.as_bytes(), record.as_ref().map(|it| it.value())).map(Some)
    }

    fn entries(&self, header: &JournalHeader) -> Result<impl Iterator<Item = Result<(LogId, Payload)>>> {
        let table = self.open_table(JOURNAL)?.ok_or_else(|| self.tampered())?;
        Ok(header.metadata.indexes().map(move |index| {
            let location = [&b"journal"[..], &header.member.to_be_bytes(), &index.to_be_bytes()].concat();
            let record = table.get(index).map_err(disk_fault)?;
            self.read_record(&location, record.as_ref().map(|it| it.value()))
        }))
    }

    /// The shards whose founding is in this journal, and so perhaps not yet in the state file's plan.
    pub fn founded_shards(&self, header: &JournalHeader) -> Result<Vec<u32>> {
        let mut shards = Vec::new();
        for entry in self.entries(header)? {
            let (_, Payload::Commands(_, batch)) = entry? else { continue };
            for command in batch {
                if let commands::Operation::UpdatePlan(PlanUpdate::SetFounders { shard, .. }) =
                    command.operation
                {
                    shards.push(shard as u32);
                }
            }
        }
        Ok(shards)
    }

    fn migrate_journal(&self, storage: &Storage, shard: u32) -> Result<()> {
        let Some(header) = self.journal_header()? else { return Ok(()) };
        let JournalHeader { cluster_id, member, metadata, .. } = header;

        let identity = ReplicaIdentity { cluster_id, member, id_key: IdKey::new(self.master_key.expose()) };
        let files = LogFiles::create(storage, shard, identity)?;
        let mut entries = Vec::new();
        let mut entry_bytes = 0;
        for old_entry in self.entries(&header)? {
            let (log_id, payload) = old_entry?;
            let entry = self.convert_entry(log_id, payload)?;
            entry_bytes += entry_size(&entry);
            entries.push(entry);

            if entry_bytes >= ENTRY_BYTES_PER_WRITE {
                files.write(
                    std::mem::take(&mut entries),
                    Metadata { last: Some(log_id), ..metadata },
                    false,
                )?;
                entry_bytes = 0;
            }
        }
        files.write(entries, metadata, false)
    }

    fn convert_entry(&self, log_id: LogId, payload: Payload) -> Result<Entry> {
        let payload = match payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Membership(membership) => EntryPayload::Membership(membership),
            Payload::Commands(at, old_commands) => {
                let mut commands = Vec::new();
                for command in &old_commands {
                    let command: machine::Command = decode(&self.context(command.tenant).convert(command)?)?;
                    let operation = match command.operation {
                        // These follow no rule of a tenant's, and the store must be able to recognise a purge.
                        Operation::Transfer(_) | Operation::UpdatePlan(_) => command.operation,
                        operation => Operation::Migrated(Box::new(operation)),
                    };
                    commands.push(EncodedCommand::new(Arc::new(machine::Command { operation, ..command })));
                }
                let (batch, _) = EntryBatch::new(at, commands);
                EntryPayload::Normal(batch)
            }
        };
        Ok(Entry { log_id, payload })
    }
}
