//! Changes that are not yet in the file.
//!
//! The writer adds each batch's rows as a new version, and a reader sees none past its own. So a
//! snapshot never changes, yet taking one copies nothing. Old versions go when the overlay does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::TenantId;
use countersign_core::state::{Key, KeyRange, Order, Writes, tenant_of};
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::gaps::Gaps;

/// A scan reads few rows at first, and never more than this many while the writer waits.
const PAGE_LIMIT: usize = 256;

/// What a row, or a command, weighs beside its own bytes.
const OVERHEAD: usize = 128;

/// `None` hides a row that is in the file.
pub(super) type Change = (Key, Option<Bytes>);

/// A row's values, each with the version that set it, oldest first.
type Versions = SmallVec<[(u64, Option<Bytes>); 1]>;

/// A key's tenant and table, as a number that sorts as the key does.
fn table_of(key: &[u8]) -> u128 {
    let (mut bytes, length) = ([0; 16], key.len().min(size_of::<TenantId>() + 1));
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

#[derive(Default)]
struct Tables {
    /// Highest key first: most calls want the newest rows, and a `BTreeMap` searches from the front.
    rows: BTreeMap<u128, BTreeMap<Reverse<Key>, Versions>>,
    /// The last version that was begun.
    begun: u64,
    weight: usize,
    gaps: Gaps,
}

impl Tables {
    fn range(
        &self,
        KeyRange { start, end }: &KeyRange,
    ) -> impl DoubleEndedIterator<Item = (&Reverse<Key>, &Versions)> {
        let keys = (Bound::Excluded(Reverse(end.clone())), Bound::Included(Reverse(start.clone())));
        self.rows
            .range(table_of(start)..=table_of(end))
            .flat_map(move |(_, rows)| rows.range(keys.clone()).rev())
    }
}

#[derive(Clone, Default)]
pub(super) struct Overlay {
    tables: Arc<RwLock<Tables>>,
    version: u64,
}

impl Overlay {
    /// The version after this one, to write to. What was written to one that was given up is dropped.
    pub fn begin(&self) -> Self {
        let (Tables { rows, begun, gaps, .. }, version) = (&mut *self.tables.write(), self.version + 1);
        if std::mem::replace(begun, version) == version {
            let all = rows.values_mut().flat_map(BTreeMap::values_mut);
            all.for_each(|versions| versions.retain(|(set, _)| *set < version));
            gaps.give_up(version);
        }
        Self { tables: self.tables.clone(), version }
    }

    /// Adds what one command changes.
    pub fn write(&mut self, writes: Writes) {
        let Tables { rows, weight, gaps, .. } = &mut *self.tables.write();
        *weight += OVERHEAD;
        for (key, value) in writes {
            *weight += OVERHEAD + value.as_ref().map_or(0, Bytes::len);
            if value.is_some() {
                gaps.fill(&key);
            }
            let versions = rows.entry(table_of(&key)).or_default().entry(Reverse(key)).or_default();
            match versions.last_mut() {
                Some((set, last)) if *set == self.version => *last = value,
                _ => versions.push((self.version, value)),
            }
        }
    }

    fn seen<'a>(&self, versions: &'a Versions) -> Option<&'a Option<Bytes>> {
        let after = match versions.last() {
            Some((set, _)) if *set <= self.version => versions.len(),
            _ => versions.partition_point(|(set, _)| *set <= self.version),
        };
        versions[..after].last().map(|(_, value)| value)
    }

    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        let tables = self.tables.read();
        self.seen(tables.rows.get(&table_of(key))?.get(&Reverse(Key::from_slice(key)))?).cloned()
    }

    /// Takes note that `gap` holds no row, here or beneath, and gives as much around it as is known not to.
    pub fn widen(&self, gap: KeyRange) -> KeyRange {
        let mut tables = self.tables.write();
        let put_later = |versions: &Versions| {
            versions.iter().rev().take_while(|(set, _)| *set > self.version).any(|(_, value)| value.is_some())
        };
        if tables.range(&gap).any(|(_, versions)| put_later(versions)) {
            return gap;
        }
        tables.gaps.join(gap, self.version)
    }

    /// Roughly the bytes of all that has been written, in any version.
    pub fn weight(&self) -> usize {
        self.tables.read().weight
    }

    /// The tenants with changes, in this version or a later one.
    pub fn tenants(&self) -> BTreeSet<TenantId> {
        self.tables.read().rows.keys().filter_map(|table| tenant_of(&table.to_be_bytes())).collect()
    }

    /// The changes in `range`, with no lock held between pages.
    pub fn scan(&self, mut range: KeyRange, order: Order) -> impl Iterator<Item = Change> {
        let (mut size, mut ended) = (1, false);
        let page = move || {
            size = PAGE_LIMIT.min(4 * size);
            let page = (!ended && !range.is_empty()).then(|| self.page(&range, order, size))?;
            range.pass(&page.last()?.0, order);
            ended = page.len() < size;
            Some(page)
        };
        std::iter::from_fn(page).flatten().filter_map(|(key, seen)| Some((key, seen?)))
    }

    /// Rows that only later versions have are given too, with `None`, so that they count toward `size`.
    fn page(&self, range: &KeyRange, order: Order, size: usize) -> Vec<(Key, Option<Option<Bytes>>)> {
        let tables = self.tables.read();
        let changes =
            tables.range(range).map(|(key, versions)| (key.0.clone(), self.seen(versions).cloned()));
        match order {
            Order::Oldest => changes.take(size).collect(),
            Order::Newest => changes.rev().take(size).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt as _, SeedableRng as _};

    use super::*;

    /// Of two tenants and three tables. A `length` under nine gives a bound that is no row's key.
    fn key(random: &mut StdRng, length: usize) -> Key {
        let mut key = Key::from_elem(random.random_range(1..3), 8);
        key.extend([random.random_range(0..3), random.random_range(0..40)]);
        key.truncate(length);
        key
    }

    #[test]
    fn every_version_reads_as_a_copy_would_whatever_is_written_or_given_up_after_it() {
        let random = &mut StdRng::seed_from_u64(1);
        let mut kept = vec![(Overlay::default(), Writes::new())];
        for _ in 0..200 {
            let (last, copy) = kept.last().unwrap();
            let (mut next, mut copy) = (last.begin(), copy.clone());
            for _ in 0..random.random_range(0..8) {
                let value = random.random_bool(0.7).then(|| Bytes::from(vec![random.random::<u8>()]));
                let writes = Writes::from([(key(random, 10), value)]);
                copy.extend(writes.clone());
                next.write(writes);
            }
            kept.extend(random.random_bool(0.8).then_some((next, copy)));
        }
        for (overlay, copy) in &kept {
            for (first, last) in [(10, 10), (0, 10), (8, 9), (9, 8), (10, 8)] {
                let range = KeyRange { start: key(random, first), end: key(random, last) };
                assert_eq!(overlay.get(&range.start).as_ref(), copy.get(&range.start));
                let within = |(key, _): &Change| (&range.start..&range.end).contains(&key);
                let mut rows: Vec<_> = copy.clone().into_iter().filter(within).collect();
                assert_eq!(overlay.scan(range.clone(), Order::Oldest).collect::<Vec<_>>(), rows);
                rows.reverse();
                assert_eq!(overlay.scan(range, Order::Newest).collect::<Vec<_>>(), rows);
            }
        }
    }
}
