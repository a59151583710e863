//! The end of the Raft log, kept in memory.
//!
//! The tail holds every entry that has not reached the files yet. It also caches the latest entries that
//! have, because Raft soon reads them again to apply them and to send them to followers.

use std::collections::VecDeque;
use std::ops::Range;

use super::files::Metadata;
use super::{entry_size, next_index};
use crate::raft::{Entry, LogId};

/// Entries that are in the files are evicted while the tail is larger than this.
const MAX_CACHED_BYTES: usize = 1 << 20;
/// This many entries stay however large they are, because they have probably not been applied or sent yet.
const MIN_CACHED_ENTRIES: usize = 8;

pub(super) struct Tail {
    /// The metadata as Raft sees it. It is ahead of the files by the writes that are queued.
    pub metadata: Metadata,
    /// How many bytes of entries have been appended since the log was opened.
    pub appended_bytes: u64,
    /// Consecutive entries that end at `metadata.last`, or none.
    entries: VecDeque<Entry>,
    /// The total size of `entries`.
    cached_bytes: usize,
}

impl Tail {
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, appended_bytes: 0, entries: VecDeque::new(), cached_bytes: 0 }
    }

    pub fn append(&mut self, entry: Entry) {
        let log_is_empty = self.metadata.last == self.metadata.purged;
        if log_is_empty {
            self.metadata.first = entry.log_id.index;
        }
        self.metadata.last = Some(entry.log_id);

        let bytes = entry_size(&entry);
        self.entries.push_back(entry);
        self.cached_bytes += bytes;
        self.appended_bytes += bytes as u64;
    }

    /// Drops the entries that `metadata` no longer includes, after a truncation or a purge.
    pub fn drop_removed_entries(&mut self) {
        let indexes = self.metadata.indexes();
        self.entries.retain(|entry| indexes.contains(&entry.log_id.index));
        self.cached_bytes = self.entries.iter().map(entry_size).sum();
    }

    /// Shrinks the tail to its limits, without evicting any entry after `last_durable`.
    pub fn evict_through(&mut self, last_durable: Option<LogId>) {
        while self.cached_bytes > MAX_CACHED_BYTES && self.entries.len() > MIN_CACHED_ENTRIES {
            let oldest = self.entries.pop_front_if(|entry| Some(entry.log_id) <= last_durable);
            let Some(evicted) = oldest else { break };
            self.cached_bytes -= entry_size(&evicted);
        }
    }

    /// Returns the part of `indexes` that is in the log but comes before the tail.
    pub fn indexes_only_in_files(&self, indexes: &Range<u64>) -> Range<u64> {
        indexes.start.max(self.metadata.first)..indexes.end.min(self.first_index())
    }

    /// Returns the entries at `indexes` that are in the tail.
    pub fn entries_in(&self, indexes: &Range<u64>) -> Vec<Entry> {
        let skipped = indexes.start.saturating_sub(self.first_index()) as usize;
        self.entries
            .iter()
            .skip(skipped)
            .take_while(|entry| entry.log_id.index < indexes.end)
            .cloned()
            .collect()
    }

    /// The index at which the tail starts. An empty tail starts just past the end of the log.
    fn first_index(&self) -> u64 {
        match self.entries.front() {
            Some(entry) => entry.log_id.index,
            None => next_index(self.metadata.last),
        }
    }
}
