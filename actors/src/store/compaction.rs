//! Rewrites the state file of a running store under a new data key.
//!
//! redb reuses the pages of deleted rows, but neither wipes them nor gives them back. A rewrite copies only
//! the rows that exist, so it removes both the bytes and the space.
//!
//! The copy proceeds in the order of the keys, one chunk at a time, and each chunk is read from the latest
//! flush. A flush in the meantime writes to both files, as far as the copy has got:
//!
//! ```text
//! old file   ████████████████████████████     a flush writes everywhere,
//! new file   ████████████▏                    and here only up to the last key that was copied
//! ```
//!
//! Invariants:
//!
//! - Each step holds the flush lock. Between steps, the new file equals the old one up to its last key.
//! - A failure to write the new file ends the compaction, but does not fail the store.
//! - Memory is bounded by one chunk, and the writer waits for at most one chunk.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::base::time::HOUR;
use countersign_core::state::{Direction, KeyRange};
use countersign_core::{Error, Result, Timestamp};

use super::mac::TenantHashes;
use super::overlay::Overlay;
use super::{NewStateFile, Store};
use crate::disk_fault;

/// The pause between two chunks, in which the writer can start a flush.
const PAUSE: Duration = Duration::from_millis(5);

/// How many seconds after an erasure a compaction is due. Erasures in that time share one compaction, and
/// the rest of the promised day is left for the compaction itself and for retries.
const ERASURE_DELAY: u64 = 12 * HOUR;
/// Less free space than this is not worth a compaction.
const MIN_FREE_BYTES: i64 = 16 << 20;
/// The disk space that a compaction leaves for the writes in the meantime.
const RESERVED_BYTES: u64 = 16 << 20;

/// When data was erased whose bytes may still be in the replica's files.
#[derive(Default)]
pub(super) struct Erasures {
    pub oldest: Option<Timestamp>,
    /// The running compaction may already have copied what these erasures removed.
    pub oldest_since_compaction_began: Option<Timestamp>,
}

impl Store {
    pub(super) fn record_erasure(&self, at: Timestamp) {
        let mut erasures = self.erasures.lock();
        erasures.oldest = Timestamp::earliest(erasures.oldest, Some(at));
        erasures.oldest_since_compaction_began.get_or_insert(at);
    }

    pub(super) fn oldest_erasure(&self) -> Option<Timestamp> {
        self.erasures.lock().oldest
    }

    /// Whether an erasure has waited long enough, or most of the file is free.
    pub fn is_compaction_due(&self) -> bool {
        let now = self.storage.host.now();
        // The difference counts in both directions, so that a clock that is set back delays nothing.
        let is_erasure_due = |at: Timestamp| now.seconds().abs_diff(at.seconds()) >= ERASURE_DELAY;

        let header = &self.snapshot().flushed.header;
        let free_bytes = header.peak_bytes - header.totals.bytes;
        self.oldest_erasure().is_some_and(is_erasure_due)
            || free_bytes > header.totals.bytes.max(MIN_FREE_BYTES)
    }

    /// Marks the start of a compaction. The caller must then flush, remove the journal up to this moment,
    /// and call [`Store::rewrite_file`]. It may run only one compaction at a time.
    pub fn begin_compaction(&self) {
        self.erasures.lock().oldest_since_compaction_began = None;
    }

    pub async fn rewrite_file(self: &Arc<Self>) -> Result<()> {
        self.run_step(|store| {
            store.check_room_for_copy()?;
            let new_file = NewStateFile::create(&store.storage, store.shard)?;
            *store.compaction.lock() = Ok(new_file);
            Ok(false)
        })
        .await?;

        while !self.run_step(Self::copy_chunk_or_finish).await? {
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    /// A copy that filled the disk would stop the journal too, and with it every tenant.
    fn check_room_for_copy(&self) -> Result<()> {
        let row_bytes = self.snapshot().flushed.header.totals.bytes.unsigned_abs();
        let needed = row_bytes + row_bytes / 2 + RESERVED_BYTES;
        if self.storage.disk.space().map_err(disk_fault)?.available < needed {
            return Err(Error::storage(format!("a compaction needs {} MiB of free disk", needed >> 20)));
        }
        Ok(())
    }

    /// Runs a blocking step with the flush lock held, and returns whether it was the last.
    async fn run_step(self: &Arc<Self>, step: fn(&Self) -> Result<bool>) -> Result<bool> {
        let flush_guard = self.flush_lock.clone().lock_owned().await;
        let store = self.clone();
        let job = move || {
            let _flush_guard = flush_guard;
            store.check_not_failed()?;
            step(&store)
        };
        self.storage.host.offload(job).await
    }

    fn copy_chunk_or_finish(&self) -> Result<bool> {
        let mut new_file = self.take_new_file()?;
        let flushed = self.snapshot().flushed.clone();
        let rows = flushed.chunk_after(&new_file.last_key)?;
        if !rows.is_empty() {
            new_file.copy_rows(&rows)?;
            *self.compaction.lock() = Ok(new_file);
            return Ok(false);
        }

        new_file.compare_with_source(&flushed.header.totals.hashes);
        let oldest_erasure = self.erasures.lock().oldest_since_compaction_began;
        // After an error it is unknown which of the two files has the name, so the store must be reopened.
        let compacted = new_file.finish(flushed.header.progress.clone(), oldest_erasure);
        let compacted = Arc::new(compacted.inspect_err(|error| self.fail(error.clone()))?);
        self.publish(|current| current.flushed = compacted);

        let mut erasures = self.erasures.lock();
        erasures.oldest = erasures.oldest_since_compaction_began;
        Ok(true)
    }

    fn take_new_file(&self) -> Result<NewStateFile> {
        std::mem::replace(&mut *self.compaction.lock(), Err(not_running()))
    }

    /// Ends the running compaction, if there is one, and removes its file.
    pub(super) fn cancel_compaction(&self) {
        drop(self.take_new_file());
    }

    /// Splits all keys into those that the running compaction has copied, and the rest.
    pub(super) fn split_at_compaction(&self) -> [KeyRange; 2] {
        let mut rest = KeyRange::with_prefix(&[]);
        if let Ok(new_file) = &*self.compaction.lock() {
            rest.start_after(&new_file.last_key);
        }
        [KeyRange { start: Default::default(), end: rest.start.clone() }, rest]
    }

    /// Repeats the part of a flush that changed rows which were already copied.
    pub(super) fn flush_to_compaction(&self, overlay: &Overlay, copied: KeyRange, delta: &TenantHashes) {
        let mut compaction = self.compaction.lock();
        if let Ok(new_file) = &mut *compaction
            && let Err(error) = new_file.apply(overlay.scan(copied, Direction::Ascending), delta)
        {
            *compaction = Err(error);
        }
    }
}

pub(super) fn not_running() -> Error {
    Error::unavailable("the replica's state was replaced during the compaction: try again")
}
