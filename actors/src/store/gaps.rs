//! Ranges of keys that hold no row, which a scan may leap over.
//!
//! A deleted row stays in a scan's way until the next flush. Pruning, purging and draining a queue
//! each take a chunk from the front again and again, and would walk all the earlier chunks each time.

use std::collections::BTreeMap;

use countersign_core::state::{Key, KeyRange};

/// By its start, each gap's end and the version of the overlay from which on it is empty. None overlap.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<Key, (Key, u64)>);

impl Gaps {
    /// Joins `gap`, which is empty from `version` on, to those that it touches, and gives the whole.
    pub fn join(&mut self, mut gap: KeyRange, version: u64) -> KeyRange {
        let touching =
            self.0.range::<Key, _>(..=&gap.end).rev().take_while(|(_, (end, _))| *end >= gap.start);
        let touching: Vec<_> = touching.map(|(start, rest)| (start.clone(), rest.clone())).collect();
        if touching.iter().any(|(_, (_, since))| *since > version) {
            return gap;
        }
        // One that gains nothing keeps its version, and so stays of use to older readers.
        let since = match touching.as_slice() {
            [(start, (end, since))] if *start <= gap.start && gap.end <= *end => *since,
            _ => version,
        };
        for (start, (end, _)) in touching {
            self.0.remove(&start);
            gap = KeyRange { start: gap.start.min(start), end: gap.end.max(end) };
        }
        self.0.insert(gap.start.clone(), (gap.end.clone(), since));
        gap
    }

    /// A row is being put at `key`.
    pub fn fill(&mut self, key: &Key) {
        if let Some((_, (end, _))) = self.0.range_mut::<Key, _>(..=key).next_back()
            && key < end
        {
            end.clone_from(key);
        }
    }

    pub fn give_up(&mut self, version: u64) {
        self.0.retain(|_, (_, since)| *since < version);
    }
}
