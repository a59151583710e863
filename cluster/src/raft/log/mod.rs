//! A shard's Raft log, which the manual calls its journal.
//!
//! The log is what makes a write durable. The store applies entries in memory and flushes them to its own
//! file only occasionally, so after a crash it rebuilds the latest state by replaying this log.
//!
//! The log is a run of entries with consecutive indexes, and a [`Header`] that says where the run starts
//! and ends. Raft appends entries at the end, truncates entries at the end that conflict with a new
//! leader's, and purges entries at the start once the store has flushed them.
//!
//! # Memory and disk
//!
//! Raft must be able to read an entry as soon as it has appended it, and should not wait for one fsync
//! before it appends again. So every change updates the in-memory [`Tail`] at once, and queues a write. A
//! background task commits all the queued writes in one transaction, which means that everything appended
//! during one fsync shares the next (group commit).
//!
//! ```text
//! index     1   2   3   4   5   6   7   8   9
//!         |purged |
//! file            | 3   4   5   6   7 |             durable
//! tail                        | 6   7   8   9 |     in memory; 8 and 9 are waiting for an fsync
//! ```
//!
//! Here the tail's header has `purged = 2`, `first = 3` and `last = 9`, while the file's header still has
//! `last = 7`. A read of 4 to 8 takes 4 and 5 from the file, and the rest from the tail.
//!
//! # Invariants
//!
//! - Raft is told that an append, vote, truncation or purge is complete only after its fsync.
//! - Writes reach the file in the order in which they were made, because each is queued while the tail is
//!   locked.
//! - The header is written in the same transaction as the entries, so after a crash the file holds exactly
//!   the entries that its header describes.
//! - An entry stays in the tail at least until it is in the file.
//! - After one write has failed, every later write fails too, so the file never has a gap. The replica then
//!   closes the log and opens it again.
//! - Every record has a MAC, so an entry that was edited, moved or removed is detected when it is read.
//!   Replacing the whole file with an older copy of itself is not detected.

mod file;
mod tail;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use countersign_actors::NodeContext;
use countersign_core::Result;
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::file::ReplicaIdentity;
use self::file::{Change, HEADER_KEY, Header, LogFile};
use self::tail::Tail;
use super::{Entry, FirstFault, LogId, TypeConfig, Vote};

/// Roughly the most bytes of entries that are sent to a follower in one message.
const MAX_SEND_BYTES: usize = 1 << 20;

/// A handle to an open log. Clones share it.
#[derive(Clone)]
pub(crate) struct Log {
    shared: Arc<Shared>,
    /// The queue of the background writer. It needs no limit, because Raft limits what it has in flight.
    writes: mpsc::UnboundedSender<QueuedWrite>,
}

/// What the handles share with the background writer.
struct Shared {
    file: LogFile,
    tail: Mutex<Tail>,
    context: Arc<NodeContext>,
    first_fault: FirstFault,
}

struct QueuedWrite {
    change: Change,
    /// Runs once the change is durable, or has failed.
    on_done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

/// An entry, and the number of bytes in its encoding.
#[derive(Clone)]
struct SizedEntry {
    entry: Entry,
    bytes: usize,
}

impl Log {
    pub fn file_name(shard: u32) -> String {
        format!("shard-{shard}.journal")
    }

    /// Opens a shard's log. If the log was never written, this creates it with the identity `create_as`, or
    /// returns `None` if no identity is given.
    pub async fn open(
        context: Arc<NodeContext>,
        shard: u32,
        create_as: Option<ReplicaIdentity>,
        first_fault: FirstFault,
    ) -> Result<Option<Self>> {
        let file_context = context.clone();
        let open_file = move || LogFile::open(&file_context, Self::file_name(shard), create_as);
        let Some((file, header)) = context.host.offload(open_file).await? else { return Ok(None) };

        let shared = Arc::new(Shared { file, tail: Mutex::new(Tail::new(header)), context, first_fault });
        let (writes, queue) = mpsc::unbounded_channel();
        tokio::spawn(run_writer(shared.clone(), queue));
        Ok(Some(Self { shared, writes }))
    }

    pub fn identity(&self) -> ReplicaIdentity {
        self.shared.tail.lock().header.identity
    }

    pub fn last_purged(&self) -> Option<LogId> {
        self.shared.tail.lock().header.purged
    }

    /// How many bytes of entries have been appended since the log was opened.
    pub fn appended_bytes(&self) -> u64 {
        self.shared.tail.lock().appended_bytes
    }

    /// Waits for the queued writes, and closes the file.
    pub async fn close(self) {
        // Writes complete in order, so an empty one completes after all the others.
        let _ = self.update_header(|_| {}).await;

        let shared = self.shared.clone();
        let _ = self.shared.context.host.offload(move || shared.file.close()).await;
    }

    /// Updates the header, and waits until that is durable.
    async fn update_header(&self, update: impl FnOnce(&mut Header)) -> io::Result<()> {
        self.remove_entries(0..0, update).await
    }

    /// Removes the entries at `indexes`, updates the header to match, and waits until both are durable.
    async fn remove_entries(&self, indexes: Range<u64>, update: impl FnOnce(&mut Header)) -> io::Result<()> {
        let (sender, written) = oneshot::channel();
        let on_done = Box::new(|result| {
            let _ = sender.send(result);
        });

        {
            let mut tail = self.shared.tail.lock();
            update(&mut tail.header);
            tail.remove(&indexes);

            let change = Change { header: tail.header.clone(), remove: indexes, insert: Vec::new() };
            let _ = self.writes.send(QueuedWrite { change, on_done });
        }
        written.await.map_err(io::Error::other)?
    }

    /// Reads the entries at `indexes`, and stops after the entry that brings their size to `max_bytes`.
    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (file_indexes, from_tail) = {
            let tail = self.shared.tail.lock();
            (tail.indexes_only_in_file(&indexes), tail.entries_in(&indexes))
        };

        let mut from_file = Vec::new();
        if !file_indexes.is_empty() {
            let shared = self.shared.clone();
            let read = self.shared.context.host.offload(move || shared.file.read(file_indexes, max_bytes));
            from_file = read.await.map_err(|error| self.shared.first_fault.record(error))?;
        }

        let mut entries = Vec::new();
        let mut total_bytes = 0;
        for SizedEntry { entry, bytes } in from_file.into_iter().chain(from_tail) {
            if total_bytes >= max_bytes {
                break;
            }
            total_bytes += bytes;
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

        let job_shared = shared.clone();
        let job = move || {
            let result = match failure {
                Some(earlier_error) => Err(earlier_error),
                None => job_shared.commit(&mut batch),
            };
            for write in batch {
                (write.on_done)(result.clone().map_err(|error| job_shared.first_fault.record(error)));
            }
            result
        };
        failure = shared.context.host.offload(job).await.err();
    }
}

impl Shared {
    /// Writes a batch in one transaction, after which its entries may leave the tail. This blocks.
    fn commit(&self, batch: &mut [QueuedWrite]) -> Result<()> {
        self.file.write(batch.iter_mut().map(|write| &mut write.change))?;

        if let Some(write) = batch.last() {
            self.tail.lock().evict_through(write.change.header.last);
        }
        Ok(())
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
            Bound::Unbounded => HEADER_KEY,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MAX_SEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.shared.tail.lock().header.vote)
    }
}

impl RaftLogStorage<TypeConfig> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<TypeConfig>> {
        let tail = self.shared.tail.lock();
        Ok(LogState { last_purged_log_id: tail.header.purged, last_log_id: tail.header.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.update_header(|header| header.vote = Some(*vote)).await
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<TypeConfig>,
    ) -> io::Result<()> {
        let mut tail = self.shared.tail.lock();
        let mut insert = Vec::new();
        for entry in entries {
            insert.push(tail.append(entry));
        }

        let change = Change { header: tail.header.clone(), remove: 0..0, insert };
        let on_done = Box::new(|result| flushed.io_completed(result));
        self.writes
            .send(QueuedWrite { change, on_done })
            .map_err(|_| io::Error::other("the journal is closed"))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let update = |header: &mut Header| header.last = header.last.min(last_kept).max(header.purged);
        self.remove_entries(next_index(last_kept)..HEADER_KEY, update).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let first_kept = through.index + 1;
        let update = |header: &mut Header| {
            header.first = header.first.max(first_kept);
            header.purged = Some(through);
            // After installing a snapshot, Raft can purge past the end of the log.
            header.last = header.last.max(Some(through));
        };
        self.remove_entries(0..first_kept, update).await
    }
}
