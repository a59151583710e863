//! The journal file: sealed entries by index, and one sealed header that says where they end.
//!
//! It is what is synced before any reply. Whatever is appended during one sync goes in the next.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use countersign_actors::NodeContext;
use countersign_actors::store::{FORMAT, disk_fault, open_database};
use countersign_core::cluster::MemberId;
use countersign_core::state::{decode, encode};
use countersign_core::{Code, Id, Refusal, Result};
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use parking_lot::{Mutex, RwLock};
use redb::{Database, ReadableDatabase as _, ReadableTable as _, TableDefinition, TableError};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::{Entry, Faults, LogId, Types, Vote};

const ENTRIES: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("countersign.journal");
/// The header's key. It is last, so that an append changes only the right edge of the tree.
const HEADER: u64 = u64::MAX;

/// The file's page cache, the written entries that are kept in memory, and the most that is sent
/// to a follower at once, in bytes.
const CACHE_BYTES: usize = 2 << 20;
const RECENT_BYTES: usize = 1 << 20;
const SEND_BYTES: usize = 1 << 20;
/// This many entries are kept however large they are, since they are yet to be applied or sent.
const RECENT_ENTRIES: usize = 8;

/// Who a replica is. It is drawn when its files are made, and dies with them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Names the cluster's one history.
    pub history: Id,
    pub member: MemberId,
}

#[derive(Clone, Serialize, Deserialize)]
struct Header {
    format: u32,
    identity: Identity,
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// The file holds every entry from this index to `last`.
    first: u64,
    last: Option<LogId>,
}

/// The log as Raft sees it, which is ahead of the file by what is being synced.
struct Tail {
    header: Header,
    /// The last entries, with their sizes. All that are not yet written are among them.
    recent: VecDeque<(Entry, usize)>,
    recent_bytes: usize,
    appended: u64,
}

struct Write {
    header: Header,
    add: Vec<(u64, Vec<u8>)>,
    remove: Range<u64>,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

struct File {
    name: String,
    database: RwLock<Option<Database>>,
    station: Arc<NodeContext>,
    tail: Mutex<Tail>,
    faults: Faults,
}

#[derive(Clone)]
pub(crate) struct Log {
    file: Arc<File>,
    writes: mpsc::UnboundedSender<Write>,
}

fn tampered(name: &str, what: &str) -> Refusal {
    Code::IntegrityFailed.because(format!("{name} was changed behind the node's back: {what}"))
}

impl Log {
    pub fn file_name(shard: u32) -> String {
        format!("shard-{shard}.journal")
    }

    /// Opens a shard's journal. One that was never written starts as `new`, if that is given.
    pub async fn open(
        station: Arc<NodeContext>,
        shard: u32,
        new: Option<Identity>,
        faults: Faults,
    ) -> Result<Option<Self>> {
        let host = station.host.clone();
        let Some(file) =
            host.offload(move || File::open(station, Self::file_name(shard), new, faults)).await?
        else {
            return Ok(None);
        };
        // Raft bounds what it has in flight, and so this queue.
        let (file, (writes, mut queued)) = (Arc::new(file), mpsc::unbounded_channel::<Write>());
        let writer = file.clone();
        tokio::spawn(async move {
            let (mut broken, mut batch) = (None, Vec::new());
            while queued.recv_many(&mut batch, usize::MAX).await > 0 {
                let (file, mut writes, earlier) =
                    (writer.clone(), std::mem::take(&mut batch), broken.clone());
                countersign_core::planted!(ReplyBeforeSync => writes.iter_mut().for_each(|write| std::mem::replace(&mut write.done, Box::new(drop))(Ok(()))));
                let job = move || {
                    let written = earlier.map_or_else(|| file.write(&mut writes), Err);
                    writes.into_iter().for_each(|write| {
                        (write.done)(written.clone().map_err(|fault| file.faults.note(fault)))
                    });
                    written
                };
                broken = host.offload(job).await.err();
            }
        });
        Ok(Some(Self { file, writes }))
    }

    pub fn identity(&self) -> Identity {
        self.file.tail.lock().header.identity
    }

    pub fn purged(&self) -> Option<LogId> {
        self.file.tail.lock().header.purged
    }

    /// How many bytes have been appended since the file was opened.
    pub fn appended(&self) -> u64 {
        self.file.tail.lock().appended
    }

    /// Lets go of the file once what is queued has been written.
    pub async fn close(self) {
        self.change(0..0, |_| {}).await.ok();
        let file = self.file.clone();
        self.file
            .station
            .host
            .offload(move || file.database.write().take().map_or(Ok(()), Database::close).map_err(disk_fault))
            .await
            .ok();
    }

    /// Changes the header, removes some entries, and waits until that is durable.
    async fn change(&self, remove: Range<u64>, change: impl FnOnce(&mut Header)) -> io::Result<()> {
        let (reply, written) = oneshot::channel();
        {
            let mut tail = self.file.tail.lock();
            change(&mut tail.header);
            tail.recent.retain(|(entry, _)| !remove.contains(&entry.log_id.index));
            tail.recent_bytes = tail.recent.iter().map(|(_, size)| size).sum();
            let done = Box::new(|result| drop(reply.send(result)));
            self.writes.send(Write { header: tail.header.clone(), add: Vec::new(), remove, done }).ok();
        }
        written.await.map_err(io::Error::other)?
    }

    /// The entries in `range`, up to the first that brings them past `budget` bytes.
    async fn read(&self, range: Range<u64>, budget: usize) -> io::Result<Vec<Entry>> {
        let (stored, recent) = {
            let Tail { header, recent, .. } = &*self.file.tail.lock();
            let after = |id: Option<LogId>| id.map_or(0, |id| id.index + 1);
            let first_recent = recent.front().map_or(after(header.last), |(entry, _)| entry.log_id.index);
            let wanted = recent.iter().skip(range.start.saturating_sub(first_recent) as usize);
            let wanted = wanted.take_while(|(entry, _)| entry.log_id.index < range.end);
            (range.start.max(header.first)..range.end.min(first_recent), wanted.cloned().collect::<Vec<_>>())
        };
        let (file, mut entries) = (self.file.clone(), Vec::new());
        if !stored.is_empty() {
            let read = self.file.station.host.offload(move || file.read(stored, budget)).await;
            entries = read.map_err(|fault| self.file.faults.note(fault))?;
        }
        let mut bytes = 0;
        let fits = |(_, size): &(Entry, usize)| {
            bytes += size;
            bytes - size < budget
        };
        Ok(entries.into_iter().chain(recent).take_while(fits).map(|(entry, _)| entry).collect())
    }
}

impl File {
    fn open(
        station: Arc<NodeContext>,
        name: String,
        new: Option<Identity>,
        faults: Faults,
    ) -> Result<Option<Self>> {
        let database = open_database(&*station.disk, &name, CACHE_BYTES)?;
        let stored = match database.begin_read().map_err(disk_fault)?.open_table(ENTRIES) {
            Err(TableError::TableDoesNotExist(_)) => None,
            entries => {
                let record = entries
                    .map_err(disk_fault)?
                    .get(HEADER)
                    .map_err(disk_fault)?
                    .map(|record| record.value().to_vec());
                let header = record.as_ref().and_then(|record| station.vault.unseal(name.as_bytes(), record));
                let (header, _) = header.ok_or_else(|| tampered(&name, "its header fails its seal"))?;
                if decode::<u32>(header)? > FORMAT {
                    return Code::Storage.refuse(format!("{name} takes a newer countersign"));
                }
                Some(decode::<Header>(header)?)
            }
        };
        let fresh = new.map(|identity| Header {
            format: FORMAT,
            identity,
            vote: None,
            purged: None,
            first: 0,
            last: None,
        });
        let Some(header) = stored.clone().or(fresh) else { return Ok(None) };
        let tail = Mutex::new(Tail {
            header: header.clone(),
            recent: VecDeque::new(),
            recent_bytes: 0,
            appended: 0,
        });
        let file = Self { name, database: RwLock::new(Some(database)), station, tail, faults };
        if stored.is_none() {
            file.write(&mut [Write { header, add: Vec::new(), remove: 0..0, done: Box::new(drop) }])?;
        }
        Ok(Some(file))
    }

    /// An entry's seal holds only in this member's journal, at this index.
    fn place(member: MemberId, index: u64) -> Vec<u8> {
        [&b"journal"[..], &member.to_be_bytes(), &index.to_be_bytes()].concat()
    }

    fn write(&self, writes: &mut [Write]) -> Result<()> {
        let (database, vault) = (self.database.read(), &self.station.vault);
        let writing = database
            .as_ref()
            .ok_or_else(|| disk_fault("the journal is closed"))?
            .begin_write()
            .map_err(disk_fault)?;
        let mut entries = writing.open_table(ENTRIES).map_err(disk_fault)?;
        for Write { header, add, remove, .. } in &mut *writes {
            if !remove.is_empty() {
                entries.retain_in(remove.clone(), |_, _| false).map_err(disk_fault)?;
            }
            for (index, record) in add {
                vault.seal(&Self::place(header.identity.member, *index), record);
                entries.insert(*index, record.as_slice()).map_err(disk_fault)?;
            }
        }
        let Some(Write { header, .. }) = writes.last() else { return Ok(()) };
        let mut record = encode(header);
        vault.seal(self.name.as_bytes(), &mut record);
        entries.insert(HEADER, record.as_slice()).map_err(disk_fault)?;
        drop(entries);
        writing.commit().map_err(disk_fault)?;

        let Tail { recent, recent_bytes, .. } = &mut *self.tail.lock();
        while *recent_bytes > RECENT_BYTES
            && recent.len() > RECENT_ENTRIES
            && let Some((_, size)) = recent.pop_front_if(|(entry, _)| Some(entry.log_id) <= header.last)
        {
            *recent_bytes -= size;
        }
        Ok(())
    }

    fn read(&self, range: Range<u64>, budget: usize) -> Result<Vec<(Entry, usize)>> {
        let (database, member) = (self.database.read(), self.tail.lock().header.identity.member);
        let reading = database
            .as_ref()
            .ok_or_else(|| disk_fault("the journal is closed"))?
            .begin_read()
            .map_err(disk_fault)?;
        let (stored, mut entries, mut bytes) =
            (reading.open_table(ENTRIES).map_err(disk_fault)?, Vec::new(), 0);
        let unseal = |place: &[u8], record: &[u8]| {
            self.station.vault.unseal(place, record).map(|(value, _)| value.to_vec())
        };
        // The header of this same commit, since entries may have been removed since they were asked for.
        let header = stored
            .get(HEADER)
            .map_err(disk_fault)?
            .and_then(|record| unseal(self.name.as_bytes(), record.value()));
        let Header { first, last, .. } =
            decode(&header.ok_or_else(|| tampered(&self.name, "its header fails its seal"))?)?;
        for index in range.start.max(first)..range.end {
            if bytes >= budget || last.is_none_or(|last| index > last.index) {
                break;
            }
            let entry = stored
                .get(index)
                .map_err(disk_fault)?
                .and_then(|record| unseal(&Self::place(member, index), record.value()));
            let entry =
                entry.ok_or_else(|| tampered(&self.name, "an entry is missing, or fails its seal"))?;
            bytes += entry.len();
            entries.push((decode(&entry)?, entry.len()));
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let edge = |bound: Bound<&u64>, included, unbounded| match bound {
            Bound::Included(index) => index.saturating_add(included),
            Bound::Excluded(index) => index.saturating_add(1 - included),
            Bound::Unbounded => unbounded,
        };
        self.read(edge(range.start_bound(), 0, 0)..edge(range.end_bound(), 1, HEADER), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, SEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.file.tail.lock().header.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let Header { purged, last, .. } = self.file.tail.lock().header;
        Ok(LogState { last_purged_log_id: purged, last_log_id: last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.change(0..0, |header| header.vote = Some(*vote)).await
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let (mut tail, mut add) = (self.file.tail.lock(), Vec::new());
        for entry in entries {
            let record = encode(&entry);
            if tail.header.last == tail.header.purged {
                tail.header.first = entry.log_id.index;
            }
            tail.header.last = Some(entry.log_id);
            tail.recent_bytes += record.len();
            tail.appended += record.len() as u64;
            add.push((entry.log_id.index, record));
            tail.recent.push_back((entry, add[add.len() - 1].1.len()));
        }
        let done = Box::new(|result| flushed.io_completed(result));
        self.writes
            .send(Write { header: tail.header.clone(), add, remove: 0..0, done })
            .map_err(|_| io::Error::other("the journal is closed"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change(last.map_or(0, |last| last.index + 1)..HEADER, |header| {
            header.last = header.last.min(last).max(header.purged)
        })
        .await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.change(0..through.index + 1, |header| {
            header.first = header.first.max(through.index + 1);
            (header.purged, header.last) = (Some(through), header.last.max(Some(through)));
        })
        .await
    }
}
