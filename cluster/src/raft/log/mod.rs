//! A shard's Raft log, which the manual calls its journal.
//!
//! The log is what makes a write durable. The store applies entries in memory and flushes them to its own
//! file only occasionally, so after a crash it rebuilds the latest state by replaying this log.
//!
//! The log is a run of entries with consecutive indexes, and [`Metadata`] that says where the run starts
//! and ends. Raft appends entries at the end, truncates entries at the end that conflict with a new
//! leader's, and purges entries at the start once the store has flushed them.
//!
//! # Memory and disk
//!
//! Raft must be able to read an entry as soon as it has appended it, and should not wait for one fsync
//! before it appends again. So every change updates the in-memory [`Tail`] at once, and queues a write. A
//! background task appends all the queued writes as one frame, which means that everything appended
//! during one fsync shares the next (group commit).
//!
//! ```text
//! index     1   2   3   4   5   6   7   8   9
//!         |purged |
//! files           | 3   4   5   6   7 |             durable
//! tail                        | 6   7   8   9 |     in memory; 8 and 9 are waiting for an fsync
//! ```
//!
//! Here the tail's metadata has `purged = 2`, `first = 3` and `last = 9`, while the files still have
//! `last = 7`. A read of 4 to 8 takes 4 and 5 from the files, and the rest from the tail.
//!
//! # Invariants
//!
//! - Raft is told that an append, vote, truncation or purge is complete only after its fsync.
//! - Writes reach the files in the order in which they were made, because each is queued while the tail is
//!   locked.
//! - The metadata is in the same frame as the entries, so after a crash the files hold exactly the entries
//!   that it describes.
//! - An entry stays in the tail at least until it is in the files.
//! - After one write has failed, every later write fails too, so the log never has a gap. The replica then
//!   closes the log and opens it again.
//! - An entry that was edited, moved or removed is detected when the log is opened or the entry is read.
//!   The loss of the log's last frames is not detected, because a crash looks the same.

mod files;
mod segment;
mod tail;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use countersign_actors::{Host, Storage, disk_fault};
use countersign_core::Result;
use openraft::EntryPayload;
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::files::{LogFiles, Metadata, ReplicaIdentity};
use self::tail::Tail;
use super::{Entry, FirstFault, LogId, TypeConfig, Vote};

/// Roughly the most bytes of entries that are sent to a follower in one message.
const MAX_SEND_BYTES: usize = 1 << 20;
/// Roughly the bytes that an entry takes besides its commands.
const ENTRY_OVERHEAD: usize = 32;

/// A handle to an open log. Clones share it.
#[derive(Clone)]
pub(crate) struct Log {
    shared: Arc<Shared>,
    /// The queue of the background writer. It needs no limit, because Raft limits what it has in flight.
    writes: mpsc::UnboundedSender<QueuedWrite>,
}

/// What the handles share with the background writer.
struct Shared {
    files: LogFiles,
    tail: Mutex<Tail>,
    has_followers: AtomicBool,
    host: Arc<dyn Host>,
    first_fault: FirstFault,
}

struct QueuedWrite {
    entries: Vec<Entry>,
    /// The log's metadata after this write.
    metadata: Metadata,
    then_start_segment: bool,
    /// Runs once the write is durable, or has failed.
    on_done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

impl Log {
    /// Opens a shard's log. If the log was never written, this creates it with the identity `create_as`, or
    /// returns `None` if no identity is given.
    pub async fn open(
        storage: Storage,
        shard: u32,
        create_as: Option<ReplicaIdentity>,
        first_fault: FirstFault,
    ) -> Result<Option<Self>> {
        let host = storage.host.clone();
        let open_files = move || match LogFiles::open(&storage, shard)? {
            Some(files) => Ok(Some(files)),
            None => create_as.map(|identity| LogFiles::create(&storage, shard, identity)).transpose(),
        };
        let Some(files) = host.offload(open_files).await? else { return Ok(None) };

        let tail = Mutex::new(Tail::new(files.metadata()));
        let shared =
            Arc::new(Shared { files, tail, has_followers: AtomicBool::new(false), host, first_fault });
        let (writes, queue) = mpsc::unbounded_channel();
        tokio::spawn(run_writer(shared.clone(), queue));
        Ok(Some(Self { shared, writes }))
    }

    pub fn identity(&self) -> &ReplicaIdentity {
        &self.shared.files.identity
    }

    pub fn set_has_followers(&self, has_followers: bool) {
        self.shared.has_followers.store(has_followers, Ordering::Relaxed);
    }

    pub fn last_purged(&self) -> Option<LogId> {
        self.shared.tail.lock().metadata.purged
    }

    /// Whether the log has the entry at `index`, or any earlier one.
    pub fn has_entries_through(&self, index: u64) -> bool {
        let indexes = self.shared.tail.lock().metadata.indexes();
        !indexes.is_empty() && indexes.start <= index
    }

    /// How many bytes of entries have been appended since the log was opened.
    pub fn appended_bytes(&self) -> u64 {
        self.shared.tail.lock().appended_bytes
    }

    /// Starts a new segment, and returns an index that no entry in the earlier segments is past.
    pub async fn start_segment(&self) -> Result<Option<u64>> {
        self.write_metadata(|_| {}, true).await.map_err(disk_fault)?;
        Ok(self.shared.tail.lock().metadata.last.map(|last| last.index))
    }

    pub async fn wait_for_queued_writes(&self) -> Result<()> {
        // Writes complete in order, so an empty one completes after all the others.
        self.update_metadata(|_| {}).await.map_err(disk_fault)
    }

    /// Waits for the queued writes, and closes the files.
    ///
    /// Damage to the last frame looks like a torn write, so that frame is dropped without an error. The wait
    /// appends a frame without entries, so that after a clean stop damage to any entry is detected.
    pub async fn close(self) {
        let _ = self.wait_for_queued_writes().await;
        self.shared.files.close();
    }

    /// Updates the metadata, and waits until that is durable.
    async fn update_metadata(&self, update: impl FnOnce(&mut Metadata)) -> io::Result<()> {
        self.write_metadata(update, false).await
    }

    async fn write_metadata(
        &self,
        update: impl FnOnce(&mut Metadata),
        then_start_segment: bool,
    ) -> io::Result<()> {
        let (sender, written) = oneshot::channel();
        let on_done = Box::new(|result| {
            let _ = sender.send(result);
        });

        {
            let mut tail = self.shared.tail.lock();
            update(&mut tail.metadata);
            tail.drop_removed_entries();

            let metadata = tail.metadata;
            let _ =
                self.writes.send(QueuedWrite { entries: Vec::new(), metadata, then_start_segment, on_done });
        }
        written.await.map_err(io::Error::other)?
    }

    /// Reads the entries at `indexes`, and stops after the entry that brings their size to `max_bytes`.
    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (file_indexes, from_tail) = {
            let tail = self.shared.tail.lock();
            (tail.indexes_only_in_files(&indexes), tail.entries_in(&indexes))
        };

        let mut from_files = Vec::new();
        if !file_indexes.is_empty() {
            let shared = self.shared.clone();
            let read = self.shared.host.offload(move || shared.files.read(file_indexes, max_bytes));
            from_files = read.await.map_err(|error| self.shared.first_fault.record(error))?;
        }

        let mut entries = Vec::new();
        let mut total_bytes = 0;
        for entry in from_files.into_iter().chain(from_tail) {
            if total_bytes >= max_bytes {
                break;
            }
            total_bytes += entry_size(&entry);
            entries.push(entry);
        }
        Ok(entries)
    }
}

/// Commits the queued writes in batches, until every handle to the log has been dropped.
async fn run_writer(shared: Arc<Shared>, mut queue: mpsc::UnboundedReceiver<QueuedWrite>) {
    let mut failure = None;
    loop {
        let mut batch = Vec::new();
        if queue.recv_many(&mut batch, usize::MAX).await == 0 {
            return;
        }
        countersign_core::planted!(ReplyBeforeSync => for write in &mut batch {
            let on_done = std::mem::replace(&mut write.on_done, Box::new(drop));
            on_done(Ok(()));
        });

        let (finished, result) = oneshot::channel();
        let job_shared = shared.clone();
        let job = move || {
            let result = match failure {
                Some(earlier_error) => Err(earlier_error),
                None => job_shared.commit(&mut batch),
            };
            for write in batch {
                (write.on_done)(result.clone().map_err(|error| job_shared.first_fault.record(error)));
            }
            let _ = finished.send(result);
        };

        // A leader must send entries and heartbeats during its fsync. Any other replica has nothing to do
        // until the fsync ends, so it blocks the shard's thread, which is quicker than waking another.
        if shared.has_followers.load(Ordering::Relaxed) {
            shared.host.spawn_blocking(Box::new(job));
        } else {
            shared.host.run_in_place(Box::new(job));
        }
        failure = result.await.unwrap_or_else(|_| Err(disk_fault("a write to the journal panicked"))).err();
    }
}

impl Shared {
    /// Writes a batch as one frame, after which its entries may leave the tail. This blocks.
    fn commit(&self, batch: &mut [QueuedWrite]) -> Result<()> {
        let Some(metadata) = batch.last().map(|write| write.metadata) else { return Ok(()) };

        // A frame's entries are consecutive, so those that a write in the same batch removed are left out.
        let mut entries = Vec::new();
        for write in batch.iter_mut() {
            entries.append(&mut write.entries);
            let indexes = write.metadata.indexes();
            entries.retain(|entry| indexes.contains(&entry.log_id.index));
        }
        self.files.write(entries, metadata, batch.iter().any(|write| write.then_start_segment))?;

        self.tail.lock().evict_through(metadata.last);
        Ok(())
    }
}

/// Roughly how many bytes `entry` takes in a file or a message.
pub(crate) fn entry_size(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(batch) => ENTRY_OVERHEAD + batch.size(),
        _ => ENTRY_OVERHEAD,
    }
}

/// The index that follows `log_id`. The first index of a log is 0.
pub(super) fn next_index(log_id: Option<LogId>) -> u64 {
    log_id.map_or(0, |log_id| log_id.index + 1)
}

impl RaftLogReader<TypeConfig> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MAX_SEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.shared.tail.lock().metadata.vote)
    }
}

impl RaftLogStorage<TypeConfig> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<TypeConfig>> {
        let tail = self.shared.tail.lock();
        Ok(LogState { last_purged_log_id: tail.metadata.purged, last_log_id: tail.metadata.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.update_metadata(|metadata| metadata.vote = Some(*vote)).await
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<TypeConfig>,
    ) -> io::Result<()> {
        let mut tail = self.shared.tail.lock();
        let entries: Vec<Entry> = entries.into_iter().collect();
        for entry in &entries {
            tail.append(entry.clone());
        }

        let on_done = Box::new(|result| flushed.io_completed(result));
        self.writes
            .send(QueuedWrite { entries, metadata: tail.metadata, then_start_segment: false, on_done })
            .map_err(|_| io::Error::other("the journal is closed"))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let update =
            |metadata: &mut Metadata| metadata.last = metadata.last.min(last_kept).max(metadata.purged);
        self.update_metadata(update).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let first_kept = through.index + 1;
        let update = |metadata: &mut Metadata| {
            metadata.first = metadata.first.max(first_kept);
            metadata.purged = Some(through);
            // After installing a snapshot, Raft can purge past the end of the log.
            metadata.last = metadata.last.max(Some(through));
        };
        self.update_metadata(update).await
    }
}
