//! A cache of *gaps*: key ranges that are known to hold no rows, and that a scan can therefore skip.
//!
//! A deleted row stays in the overlay as a tombstone until the next flush, and scans have to step over
//! it. Pruning, purging and draining a queue all repeatedly delete a chunk from the front of a range.
//! Without this cache, each chunk would step over all the earlier ones, which takes quadratic time.
//! A cursor for each such job would not be enough: the tables of open requests and of deadlines lose rows
//! anywhere in their range, and every list scans them.
//!
//! Invariants:
//!
//! - Gaps do not overlap.
//! - A gap holds no rows in its `empty_since` version of the overlay, nor in any later version. A reader
//!   of an earlier version must not skip it.
//! - Forgetting a gap, or a part of one, is always safe.

use std::collections::BTreeMap;

use countersign_core::state::{Key, KeyRange};

#[derive(Clone)]
struct Gap {
    range: KeyRange,
    empty_since: u64,
}

#[derive(Default)]
pub(super) struct Gaps {
    by_start: BTreeMap<Key, Gap>,
}

impl Gaps {
    /// Records that `range` is empty from `version` onwards, and merges it with the gaps that it overlaps
    /// or adjoins. Returns the range that a reader of `version` can skip.
    pub fn insert(&mut self, mut range: KeyRange, version: u64) -> KeyRange {
        let neighbours: Vec<Gap> = self
            .by_start
            .range::<Key, _>(..=&range.end)
            .rev()
            .map(|(_, gap)| gap)
            .take_while(|gap| gap.range.end >= range.start)
            .cloned()
            .collect();

        // A gap from a later version may still hold rows in this one.
        if neighbours.iter().any(|gap| gap.empty_since > version) {
            return range;
        }

        // A gap that does not grow keeps its version, so that older readers can still skip it.
        let empty_since = match neighbours.as_slice() {
            [gap] if gap.range.start <= range.start && range.end <= gap.range.end => gap.empty_since,
            _ => version,
        };

        for gap in neighbours {
            self.by_start.remove(&gap.range.start);
            range = KeyRange { start: range.start.min(gap.range.start), end: range.end.max(gap.range.end) };
        }
        self.by_start.insert(range.start.clone(), Gap { range: range.clone(), empty_since });
        range
    }

    /// Shortens the gap that contains `key`, if there is one, because a row is being written there.
    pub fn truncate_at(&mut self, key: &Key) {
        if let Some((_, gap)) = self.by_start.range_mut::<Key, _>(..=key).next_back()
            && *key < gap.range.end
        {
            gap.range.end.clone_from(key);
        }
    }

    /// Forgets the gaps that depend on `version`, which is being rolled back.
    pub fn roll_back(&mut self, version: u64) {
        self.by_start.retain(|_, gap| gap.empty_since < version);
    }
}
