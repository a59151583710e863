//! Ranges of keys whose rows have all been deleted.
//!
//! A deleted row stays in a scan's way until the next flush. Pruning, purging and draining a queue
//! each take a chunk from the front again and again, and would walk all the earlier chunks each time.

use countersign_core::state::{Key, KeyRange};

/// Each row that is written is compared with every gap, so only the latest few are kept.
const GAP_LIMIT: usize = 16;

/// Each gap holds no row in its version of the overlay, or in any later one.
#[derive(Default)]
pub(super) struct Gaps(Vec<(KeyRange, u64)>);

impl Gaps {
    pub fn add(&mut self, gap: KeyRange, version: u64) {
        self.0.retain(|(known, _)| known.start != gap.start);
        self.0.truncate(GAP_LIMIT - 1);
        self.0.insert(0, (gap, version));
    }

    /// A row is being put at `key`.
    pub fn fill(&mut self, key: &Key) {
        self.0
            .iter_mut()
            .filter(|(gap, _)| gap.start <= *key && *key < gap.end)
            .for_each(|(gap, _)| gap.end_before(key));
    }

    pub fn give_up(&mut self, version: u64) {
        self.0.retain(|&(_, since)| since < version);
    }

    /// The least key from `start` on that `version` may have a row at.
    pub fn past<'a>(&'a self, start: &'a Key, version: u64) -> &'a Key {
        let known = self.0.iter().filter(|(gap, since)| *since <= version && gap.start <= *start);
        known.map(|(gap, _)| &gap.end).fold(start, Ord::max)
    }
}
