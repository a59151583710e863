//! Copies a shard's whole state to a replica that is too far behind to use the journal.
//!
//! The source reads a [`FlushedState`] in chunks, and checks it as it goes, so that damage cannot spread.
//! The receiver writes the chunks to a [`NewStateFile`], which then replaces its own state file.

use std::sync::Arc;

use countersign_core::state::{Key, Row};
use countersign_core::{Error, Result};

use super::flushed::bad_mac;
use super::mac::TenantHashes;
use super::{FlushedState, NewStateFile, Progress, Snapshot, Store};

/// Reads all the rows of one flush, in the order of their keys.
pub struct OutgoingCopy {
    flushed: Arc<FlushedState>,
    last_key: Key,
    /// The header's hashes minus those of the rows read so far. They must be zero at the end.
    remainder: TenantHashes,
}

impl OutgoingCopy {
    pub fn new(flushed: Arc<FlushedState>) -> Self {
        Self { remainder: flushed.header.totals.hashes.clone(), flushed, last_key: Key::new() }
    }

    /// Returns the next rows. An empty chunk marks the end, and shows that all rows were intact. This blocks.
    pub fn next_chunk(&mut self) -> Result<Vec<Row>> {
        let mut chunk = Vec::new();
        for row in self.flushed.chunk_after(&self.last_key)? {
            let verified = row.verified.ok_or_else(|| bad_mac(&row.key))?;
            self.remainder.add(&row.key, verified.hash.wrapping_neg());
            chunk.push((row.key, verified.value));
        }

        match chunk.last() {
            Some((key, _)) => self.last_key = key.clone(),
            None if self.remainder.is_zero() => {}
            None => return Err(Error::integrity("a record was added, removed or rolled back")),
        }
        Ok(chunk)
    }
}

impl Store {
    /// Replaces the store's state with `copy`. Only the writer calls this, with the flush lock held.
    pub(super) fn install(&self, copy: NewStateFile, progress: Progress) -> Result<()> {
        self.check_not_failed()?;
        self.cancel_compaction();

        // The copy may include erasures, whose data is still in this replica's journal.
        self.record_erasure(self.storage.host.now());
        let flushed = copy.finish(progress.clone(), self.oldest_erasure());
        let flushed = Arc::new(flushed.inspect_err(|error| self.fail(error.clone()))?);

        let changed_tenants: Vec<_> =
            self.snapshot().tenants().into_iter().chain(flushed.tenants()).collect();
        let mut trackers = self.trackers.lock();
        trackers.invalidate();
        self.publish(|snapshot| *snapshot = Snapshot::new(flushed, self.integrity.clone()));
        self.record_flush(progress.position);
        self.announce_changes(changed_tenants);
        Ok(())
    }
}
