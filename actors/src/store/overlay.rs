//! The overlay: a multi-version map of the changes that are not yet in the state file.
//!
//! The writer adds each group of batches as a new *version*. An [`Overlay`] value is a pointer to the
//! shared map plus a version number, and ignores all later versions. Cloning one therefore gives an
//! immutable snapshot without copying any rows:
//!
//! ```text
//! key   versions                  read at 1    read at 2    read at 3
//! a     1: "x"   3: deleted       "x"          "x"          deleted
//! b     2: "y"                    no change    "y"          "y"
//! ```
//!
//! A deletion is stored as a *tombstone*, which hides the row in the layers below. For a key with no
//! change, the reader consults those layers.
//!
//! Invariants:
//!
//! - Only the writer writes, and only to the newest version, which no reader has until it is published.
//! - If the writer abandons a version without publishing it, the next [`Overlay::begin_version`] rolls
//!   that version back.
//! - Published versions are never removed. They are freed with the whole overlay after its flush, so the
//!   overlay's size counts all of them.
//! - A scan holds the lock for one page at a time, so a long scan does not block the writer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::TenantId;
use countersign_core::state::{Direction, Key, KeyRange, Writes, tenant_of};
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::gaps::Gaps;

/// Most scans need only a few rows, so their pages start small and grow up to a maximum.
const FIRST_PAGE_ROWS: usize = 4;
const PAGE_GROWTH_FACTOR: usize = 4;
const MAX_PAGE_ROWS: usize = 256;

/// The bytes that each command and each changed row add to the overlay's size, besides the row's value.
const ENTRY_OVERHEAD: usize = 128;

/// A key with its new value, or with `None` for a tombstone.
pub(super) type RowChange = (Key, Option<Bytes>);

struct RowVersion {
    version: u64,
    /// `None` is a tombstone.
    value: Option<Bytes>,
}

/// The versions of one row, oldest first.
type RowVersions = SmallVec<[RowVersion; 1]>;

/// The rows of one table of one tenant, with the highest key first. Most lookups are for the newest rows,
/// and a `BTreeMap` searches each of its nodes from the front.
type Table = BTreeMap<Reverse<Key>, RowVersions>;

/// Packs a key's tenant id and table tag into a number, which sorts like the key and is faster to compare.
fn table_prefix(key: &[u8]) -> u128 {
    let length = key.len().min(size_of::<TenantId>() + 1);
    let mut bytes = [0; 16];
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

/// The data that all the versions of an overlay share.
#[derive(Default)]
struct Shared {
    /// The tables by their [`table_prefix`].
    tables: BTreeMap<u128, Table>,
    /// The newest version that has been begun, whether or not it was published.
    newest_version: u64,
    size: usize,
    gaps: Gaps,
}

impl Shared {
    /// Iterates over the rows in `range`, in ascending order of keys.
    fn range(&self, range: &KeyRange) -> impl DoubleEndedIterator<Item = (&Key, &RowVersions)> {
        let prefixes = table_prefix(&range.start)..=table_prefix(&range.end);
        let reversed_bounds =
            (Bound::Excluded(Reverse(range.end.clone())), Bound::Included(Reverse(range.start.clone())));
        self.tables
            .range(prefixes)
            .flat_map(move |(_, table)| table.range(reversed_bounds.clone()).rev())
            .map(|(Reverse(key), versions)| (key, versions))
    }

    fn roll_back(&mut self, version: u64) {
        for table in self.tables.values_mut() {
            for versions in table.values_mut() {
                versions.retain(|row| row.version < version);
            }
        }
        self.gaps.roll_back(version);
    }
}

/// One version of an overlay.
#[derive(Clone, Default)]
pub(super) struct Overlay {
    shared: Arc<RwLock<Shared>>,
    version: u64,
}

/// The part of a scan that is read under one lock.
struct Page {
    changes: Vec<RowChange>,
    /// The key after which the scan continues, or `None` if the scan is complete.
    resume_after: Option<Key>,
}

impl Overlay {
    /// Returns the next version, for writing. `self` must be the newest published version.
    pub fn begin_version(&self) -> Self {
        let version = self.version + 1;
        let mut shared = self.shared.write();

        // If this version has been begun before, that attempt was abandoned.
        if shared.newest_version == version {
            shared.roll_back(version);
        }
        shared.newest_version = version;
        Self { shared: self.shared.clone(), version }
    }

    /// Adds the writes of one command to this version.
    pub fn write(&mut self, writes: Writes) {
        let mut shared = self.shared.write();
        shared.size += ENTRY_OVERHEAD;

        for (key, value) in writes {
            shared.size += ENTRY_OVERHEAD + value.as_ref().map_or(0, Bytes::len);
            if value.is_some() {
                shared.gaps.truncate_at(&key);
            }

            let table = shared.tables.entry(table_prefix(&key)).or_default();
            let versions = table.entry(Reverse(key)).or_default();
            match versions.last_mut() {
                Some(newest) if newest.version == self.version => newest.value = value,
                _ => versions.push(RowVersion { version: self.version, value }),
            }
        }
    }

    /// Returns `None` if the overlay has no change for `key`, and `Some(None)` for a tombstone.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        let shared = self.shared.read();
        let table = shared.tables.get(&table_prefix(key))?;
        let versions = table.get(&Reverse(Key::from_slice(key)))?;
        Some(self.visible_version(versions)?.value.clone())
    }

    /// Iterates over the changes in `range`, including tombstones.
    pub fn scan(&self, range: KeyRange, direction: Direction) -> impl Iterator<Item = RowChange> {
        let mut unread = Some(range);
        let mut page_rows = FIRST_PAGE_ROWS;
        let next_page = move || {
            let mut range = unread.take().filter(|range| !range.is_empty())?;
            let page = self.read_page(&range, direction, page_rows);
            page_rows = MAX_PAGE_ROWS.min(page_rows * PAGE_GROWTH_FACTOR);

            if let Some(key) = page.resume_after {
                range.advance_past(&key, direction);
                unread = Some(range);
            }
            Some(page.changes)
        };
        std::iter::from_fn(next_page).flatten()
    }

    /// Records that `range` holds no rows in this version, in any layer. Returns the widest range around
    /// it that is known to be empty too.
    pub fn record_gap(&self, range: KeyRange) -> KeyRange {
        let mut shared = self.shared.write();

        // A gap must also be empty in all later versions.
        let is_written_later = |versions: &RowVersions| {
            let mut later = versions.iter().rev().take_while(|row| row.version > self.version);
            later.any(|row| row.value.is_some())
        };
        if shared.range(&range).any(|(_, versions)| is_written_later(versions)) {
            return range;
        }

        shared.gaps.insert(range, self.version)
    }

    /// The approximate memory use of all the versions, in bytes.
    pub fn size(&self) -> usize {
        self.shared.read().size
    }

    /// The tenants that have changes in any version, including later ones.
    pub fn tenants(&self) -> BTreeSet<TenantId> {
        let shared = self.shared.read();
        shared.tables.keys().filter_map(|prefix| tenant_of(&prefix.to_be_bytes())).collect()
    }

    /// Returns the newest of `versions` that is not later than this overlay's version.
    fn visible_version<'a>(&self, versions: &'a RowVersions) -> Option<&'a RowVersion> {
        let newest = versions.last()?;
        if newest.version <= self.version {
            return Some(newest);
        }

        let visible_count = versions.partition_point(|row| row.version <= self.version);
        versions[..visible_count].last()
    }

    fn read_page(&self, range: &KeyRange, direction: Direction, max_rows: usize) -> Page {
        let shared = self.shared.read();
        let rows = shared.range(range);
        match direction {
            Direction::Ascending => self.collect_page(rows, max_rows),
            Direction::Descending => self.collect_page(rows.rev(), max_rows),
        }
    }

    /// Rows that exist only in later versions count towards `max_rows` too, so that they cannot extend
    /// the time for which the lock is held.
    fn collect_page<'a>(
        &self,
        rows: impl Iterator<Item = (&'a Key, &'a RowVersions)>,
        max_rows: usize,
    ) -> Page {
        let mut changes = Vec::new();
        for (index, (key, versions)) in rows.enumerate() {
            if let Some(visible) = self.visible_version(versions) {
                changes.push((key.clone(), visible.value.clone()));
            }
            if index + 1 == max_rows {
                return Page { changes, resume_after: Some(key.clone()) };
            }
        }
        Page { changes, resume_after: None }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt as _, SeedableRng as _};

    use super::*;

    const ROW_KEY_LENGTH: usize = 10;

    /// A random key in one of two tenants and three tables. A shorter `length` gives a prefix of a key.
    fn random_key(random: &mut StdRng, length: usize) -> Key {
        let mut key = Key::from_elem(random.random_range(1..3), 8);
        key.extend([random.random_range(0..3), random.random_range(0..40)]);
        key.truncate(length);
        key
    }

    /// A version of the overlay, with a plain map of the changes that it should show.
    #[derive(Default)]
    struct ModelledVersion {
        overlay: Overlay,
        model: Writes,
    }

    #[test]
    fn later_and_abandoned_versions_do_not_affect_a_published_version() {
        let random = &mut StdRng::seed_from_u64(1);
        let mut published = vec![ModelledVersion::default()];
        for _ in 0..200 {
            let newest = published.last().unwrap();
            let mut overlay = newest.overlay.begin_version();
            let mut model = newest.model.clone();
            for _ in 0..random.random_range(0..8) {
                let value = random.random_bool(0.7).then(|| Bytes::from(vec![random.random::<u8>()]));
                let writes = Writes::from([(random_key(random, ROW_KEY_LENGTH), value)]);
                model.extend(writes.clone());
                overlay.write(writes);
            }

            // The other versions are abandoned.
            if random.random_bool(0.8) {
                published.push(ModelledVersion { overlay, model });
            }
        }

        for ModelledVersion { overlay, model } in &published {
            for (start_length, end_length) in [(10, 10), (0, 10), (8, 9), (9, 8), (10, 8)] {
                let range =
                    KeyRange { start: random_key(random, start_length), end: random_key(random, end_length) };
                assert_eq!(overlay.get(&range.start).as_ref(), model.get(&range.start));

                let is_in_range = |(key, _): &RowChange| (&range.start..&range.end).contains(&key);
                let mut expected: Vec<_> = model.clone().into_iter().filter(is_in_range).collect();
                assert_eq!(overlay.scan(range.clone(), Direction::Ascending).collect::<Vec<_>>(), expected);
                expected.reverse();
                assert_eq!(overlay.scan(range, Direction::Descending).collect::<Vec<_>>(), expected);
            }
        }
    }
}
