//! The file that stores a Raft log. Every function here blocks.
//!
//! The file is a redb database with one table, which maps each index to an entry and [`HEADER_KEY`] to the
//! header. Each record is in postcard format, followed by a MAC. An entry's MAC also covers its index and
//! the replica's member id, so the entry is not valid at another index or in another replica's log. The
//! header's MAC also covers the file's name.

use std::ops::Range;
use std::sync::Arc;

use countersign_actors::NodeContext;
use countersign_actors::store::{FORMAT, disk_fault, open_database};
use countersign_core::base::encoding::{decode, encode};
use countersign_core::model::MemberId;
use countersign_core::{Error, Id, Keyring, Result};
use parking_lot::RwLock;
use redb::{Database, ReadOnlyTable, ReadableDatabase as _, ReadableTable as _, TableDefinition, TableError};
use serde::{Deserialize, Serialize};

use super::SizedEntry;
use crate::raft::{LogId, Vote};

const RECORDS: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("countersign.journal");
type RecordsTable = ReadOnlyTable<u64, &'static [u8]>;

/// The header has the last key, so that an append changes only the rightmost pages of the B-tree.
pub(super) const HEADER_KEY: u64 = u64::MAX;

const PAGE_CACHE_BYTES: usize = 2 << 20;

/// Identifies a replica for as long as its files exist.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ReplicaIdentity {
    /// Chosen at random when the cluster is founded, and the same in all of its replicas.
    pub cluster_id: Id,
    /// Chosen at random when the replica's files are created. A replica that loses its files therefore
    /// returns as a new Raft member, and cannot contradict a vote or an acknowledgement of the old one.
    pub member: MemberId,
}

/// Stored by position, so the order of the fields must not change.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    /// Comes first, so that it can be decoded even if a newer format has changed the other fields.
    format: u32,
    pub identity: ReplicaIdentity,
    /// The Raft term, and the member that this replica voted for in it.
    pub vote: Option<Vote>,
    /// The last entry that was purged.
    pub purged: Option<LogId>,
    /// The index of the first entry. The log holds every entry from this index to `last`.
    pub first: u64,
    /// The last entry. It equals `purged` if the log is empty.
    pub last: Option<LogId>,
}

impl Header {
    fn of_empty_log(identity: ReplicaIdentity) -> Self {
        Self { format: FORMAT, identity, vote: None, purged: None, first: 0, last: None }
    }
}

pub(super) struct EncodedEntry {
    pub index: u64,
    /// The entry in postcard format. Writing it appends the MAC in place.
    pub record: Vec<u8>,
}

/// One change to the file. Its removals happen before its insertions.
pub(super) struct Change {
    /// The header that describes the log after this change.
    pub header: Header,
    pub remove: Range<u64>,
    pub insert: Vec<EncodedEntry>,
}

pub(super) struct LogFile {
    name: String,
    /// `None` once the file has been closed.
    database: RwLock<Option<Database>>,
    keyring: Arc<Keyring>,
}

impl LogFile {
    /// Opens the file and reads its header. If the file was never written, this writes an empty log with
    /// the identity `create_as`, or returns `None` if no identity is given.
    pub fn open(
        context: &NodeContext,
        name: String,
        create_as: Option<ReplicaIdentity>,
    ) -> Result<Option<(Self, Header)>> {
        let database = open_database(&*context.disk, &name, PAGE_CACHE_BYTES)?;
        let file = Self { name, database: RwLock::new(Some(database)), keyring: context.keyring.clone() };
        if let Some(header) = file.stored_header()? {
            return Ok(Some((file, header)));
        }

        let Some(identity) = create_as else { return Ok(None) };
        let header = Header::of_empty_log(identity);
        file.write([&mut Change { header: header.clone(), remove: 0..0, insert: Vec::new() }])?;
        Ok(Some((file, header)))
    }

    pub fn close(&self) -> Result<()> {
        match self.database.write().take() {
            Some(database) => database.close().map_err(disk_fault),
            None => Ok(()),
        }
    }

    /// Makes the changes in order, in one durable transaction.
    pub fn write<'a>(&self, changes: impl IntoIterator<Item = &'a mut Change>) -> Result<()> {
        let database = self.database.read();
        let transaction = database.as_ref().ok_or_else(closed)?.begin_write().map_err(disk_fault)?;
        let mut table = transaction.open_table(RECORDS).map_err(disk_fault)?;

        let mut last_header = None;
        for Change { header, remove, insert } in changes {
            if !remove.is_empty() {
                table.retain_in(remove.clone(), |_, _| false).map_err(disk_fault)?;
            }
            for EncodedEntry { index, record } in insert {
                self.keyring.append_mac(&entry_mac_context(header.identity.member, *index), record);
                table.insert(*index, record.as_slice()).map_err(disk_fault)?;
            }
            last_header = Some(&*header);
        }

        let Some(header) = last_header else { return Ok(()) };
        let mut record = encode(header);
        self.keyring.append_mac(self.name.as_bytes(), &mut record);
        table.insert(HEADER_KEY, record.as_slice()).map_err(disk_fault)?;

        drop(table);
        transaction.commit().map_err(disk_fault)
    }

    /// Reads the entries at `indexes`, and stops after the entry that brings their size to `max_bytes`.
    pub fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<SizedEntry>> {
        let database = self.database.read();
        let transaction = database.as_ref().ok_or_else(closed)?.begin_read().map_err(disk_fault)?;
        let table = transaction.open_table(RECORDS).map_err(disk_fault)?;

        // Entries may have been purged or truncated since `indexes` was chosen. The header in this same
        // transaction tells that apart from an entry that should be there and is not.
        let header = self.read_header(&table)?;
        let start = indexes.start.max(header.first);
        let end = indexes.end.min(super::next_index(header.last));

        let mut entries = Vec::new();
        let mut total_bytes = 0;
        for index in start..end {
            if total_bytes >= max_bytes {
                break;
            }
            let encoded = self
                .read_verified(&table, index, &entry_mac_context(header.identity.member, index))?
                .ok_or_else(|| self.tampered("an entry is missing, or fails its seal"))?;
            total_bytes += encoded.len();
            entries.push(SizedEntry { entry: decode(&encoded)?, bytes: encoded.len() });
        }
        Ok(entries)
    }

    /// Returns `None` if the file was never written.
    fn stored_header(&self) -> Result<Option<Header>> {
        let database = self.database.read();
        let transaction = database.as_ref().ok_or_else(closed)?.begin_read().map_err(disk_fault)?;
        match transaction.open_table(RECORDS) {
            Ok(table) => self.read_header(&table).map(Some),
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            Err(error) => Err(disk_fault(error)),
        }
    }

    fn read_header(&self, table: &RecordsTable) -> Result<Header> {
        let encoded = self
            .read_verified(table, HEADER_KEY, self.name.as_bytes())?
            .ok_or_else(|| self.tampered("its header fails its seal"))?;

        let format: u32 = decode(&encoded)?;
        if format > FORMAT {
            return Err(Error::storage(format!("{} takes a newer countersign", self.name)));
        }
        decode(&encoded)
    }

    /// Returns a record without its MAC, or `None` if the record is missing or its MAC is wrong.
    fn read_verified(&self, table: &RecordsTable, key: u64, mac_context: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(record) = table.get(key).map_err(disk_fault)? else { return Ok(None) };
        Ok(self.keyring.verify_mac(mac_context, record.value()).map(|(value, _)| value.to_vec()))
    }

    fn tampered(&self, evidence: &str) -> Error {
        Error::integrity(format!("{} was changed behind the node's back: {evidence}", self.name))
    }
}

/// The bytes that an entry's MAC covers besides the entry itself.
fn entry_mac_context(member: MemberId, index: u64) -> Vec<u8> {
    [&b"journal"[..], &member.to_be_bytes(), &index.to_be_bytes()].concat()
}

fn closed() -> Error {
    disk_fault("the journal is closed")
}
