//! The end of the Raft log, kept in memory.
//!
//! The tail holds every entry that has not reached the file yet. It also caches the latest entries that
//! have, because Raft soon reads them again to apply them and to send them to followers.

use std::collections::VecDeque;
use std::ops::Range;

use countersign_core::base::encoding::encode;

use super::file::{EncodedEntry, Header};
use super::{SizedEntry, next_index};
use crate::raft::{Entry, LogId};

/// Entries that are in the file are evicted while the tail is larger than this.
const MAX_CACHED_BYTES: usize = 1 << 20;
/// This many entries stay however large they are, because they have probably not been applied or sent yet.
const MIN_CACHED_ENTRIES: usize = 8;

pub(super) struct Tail {
    /// The header as Raft sees it. It is ahead of the file's header by the writes that are queued.
    pub header: Header,
    /// How many bytes of entries have been appended since the log was opened.
    pub appended_bytes: u64,
    /// Consecutive entries that end at `header.last`, or none.
    entries: VecDeque<SizedEntry>,
    /// The total size of `entries`.
    cached_bytes: usize,
}

impl Tail {
    pub fn new(header: Header) -> Self {
        Self { header, appended_bytes: 0, entries: VecDeque::new(), cached_bytes: 0 }
    }

    /// Adds an entry at the end of the log, and returns it encoded for the file.
    pub fn append(&mut self, entry: Entry) -> EncodedEntry {
        let encoded = EncodedEntry { index: entry.log_id.index, record: encode(&entry) };
        let bytes = encoded.record.len();

        let log_is_empty = self.header.last == self.header.purged;
        if log_is_empty {
            self.header.first = encoded.index;
        }
        self.header.last = Some(entry.log_id);

        self.entries.push_back(SizedEntry { entry, bytes });
        self.cached_bytes += bytes;
        self.appended_bytes += bytes as u64;
        encoded
    }

    pub fn remove(&mut self, indexes: &Range<u64>) {
        self.entries.retain(|cached| !indexes.contains(&cached.entry.log_id.index));
        self.cached_bytes = self.entries.iter().map(|cached| cached.bytes).sum();
    }

    /// Shrinks the tail to its limits, without evicting any entry after `last_durable`.
    pub fn evict_through(&mut self, last_durable: Option<LogId>) {
        while self.cached_bytes > MAX_CACHED_BYTES && self.entries.len() > MIN_CACHED_ENTRIES {
            let oldest = self.entries.pop_front_if(|cached| Some(cached.entry.log_id) <= last_durable);
            let Some(evicted) = oldest else { break };
            self.cached_bytes -= evicted.bytes;
        }
    }

    /// Returns the part of `indexes` that is in the log but comes before the tail.
    pub fn indexes_only_in_file(&self, indexes: &Range<u64>) -> Range<u64> {
        indexes.start.max(self.header.first)..indexes.end.min(self.first_index())
    }

    /// Returns the entries at `indexes` that are in the tail.
    pub fn entries_in(&self, indexes: &Range<u64>) -> Vec<SizedEntry> {
        let skipped = indexes.start.saturating_sub(self.first_index()) as usize;
        self.entries
            .iter()
            .skip(skipped)
            .take_while(|cached| cached.entry.log_id.index < indexes.end)
            .cloned()
            .collect()
    }

    /// The index at which the tail starts. An empty tail starts just past the end of the log.
    fn first_index(&self) -> u64 {
        match self.entries.front() {
            Some(cached) => cached.entry.log_id.index,
            None => next_index(self.header.last),
        }
    }
}
