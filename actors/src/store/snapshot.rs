//! The state at one moment: two overlays over the file.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::state::{KeyRange, Order, Row, Source, View, tenant_of};
use countersign_core::{Result, TenantId};

use super::Flushed;
use super::file::{Stored, broken_seal};
use super::health::Health;
use super::overlay::{Change, Overlay};

/// After this many deleted rows on end, a scan notes them as a gap, and leaps the rest of one that is known.
const STRIDE: usize = 32;

type Layer<'a> = Box<dyn Iterator<Item = Result<Change>> + 'a>;

#[derive(Clone)]
pub struct Snapshot {
    /// What has changed since the last flush began.
    pub(super) active: Overlay,
    /// What that flush is writing.
    pub(super) frozen: Overlay,
    pub flushed: Arc<Flushed>,
    /// How far the journal has been applied, in the journal's own words.
    pub mark: Bytes,
    /// Whether scans give keys with empty values, which is all that deleting takes, and so pass
    /// over broken seals.
    pub(super) keys_only: bool,
    health: Arc<Health>,
}

impl Snapshot {
    pub(super) fn of(flushed: Arc<Flushed>, health: Arc<Health>) -> Self {
        Self {
            active: Overlay::default(),
            frozen: Overlay::default(),
            mark: flushed.mark().clone(),
            flushed,
            keys_only: false,
            health,
        }
    }

    pub fn view(&self, tenant: TenantId) -> View<'_> {
        View::new(self, tenant)
    }

    /// Every tenant that has, or had, rows in this shard.
    pub fn tenants(&self) -> BTreeSet<TenantId> {
        self.flushed.tenants().chain(self.active.tenants()).chain(self.frozen.tenants()).collect()
    }

    fn checked(&self, (key, value): Stored) -> Result<Change> {
        match value {
            Some((value, _)) => Ok((key, Some(value))),
            None => Err(self.health.fail(tenant_of(&key).unwrap_or(TenantId::DEFAULT), broken_seal(&key))),
        }
    }

    /// What the newest layer says of each key in `range`, which is not empty.
    fn changes(&self, range: KeyRange, order: Order) -> Result<impl FnMut() -> Result<Option<Change>>> {
        let stored = self.flushed.range(&range)?.map(|stored| {
            if self.keys_only { Ok((stored?.0, Some(Bytes::new()))) } else { self.checked(stored?) }
        });
        let mut layers: [Layer<'_>; 3] = [
            Box::new(self.active.scan(range.clone(), order).map(Ok)),
            Box::new(self.frozen.scan(range, order).map(Ok)),
            if order == Order::Oldest { Box::new(stored) } else { Box::new(stored.rev()) },
        ];
        let mut heads =
            [layers[0].next().transpose()?, layers[1].next().transpose()?, layers[2].next().transpose()?];
        Ok(move || {
            // Of equal keys the first is taken, which is the newest layer's.
            let first = heads
                .iter()
                .flatten()
                .reduce(|a, b| if a.0 == b.0 || (a.0 < b.0) == (order == Order::Oldest) { a } else { b });
            let Some(change) = first.cloned() else { return Ok(None) };
            for (head, layer) in heads.iter_mut().zip(&mut layers) {
                if head.as_ref().is_some_and(|head| head.0 == change.0) {
                    *head = layer.next().transpose()?;
                }
            }
            Ok(Some(change))
        })
    }

    /// The first `limit` rows in `left`, and how many deleted ones were in the way.
    fn walk(&self, mut left: KeyRange, order: Order, limit: usize) -> Result<(Vec<Row>, usize)> {
        let (mut rows, mut passed) = (Vec::<Row>::new(), 0);
        'leap: while !left.is_empty() {
            let (mut next, mut on_end) = (self.changes(left.clone(), order)?, 0);
            while rows.len() < limit
                && let Some((key, value)) = next()?
            {
                if let Some(value) = value {
                    rows.push((key, value));
                    on_end = 0;
                    continue;
                }
                (passed, on_end) = (passed + 1, on_end + 1);
                if on_end % STRIDE == 0 {
                    rows.last().into_iter().for_each(|(last, _)| left.pass(last, order));
                    if self.leap(&mut left, &key, order) {
                        continue 'leap;
                    }
                }
            }
            break;
        }
        Ok((rows, passed))
    }

    /// Takes from `left` its keys through `deleted`, which hold no row. Says whether it could take more.
    fn leap(&self, left: &mut KeyRange, deleted: &[u8], order: Order) -> bool {
        let KeyRange { start, end } = left.clone();
        left.pass(deleted, order);
        let (edge, further) = match order {
            Order::Oldest => {
                let gap = self.active.widen(KeyRange { start, end: left.start.clone() });
                (&mut left.start, gap.end)
            }
            Order::Newest => {
                let gap = self.active.widen(KeyRange { start: left.end.clone(), end });
                (&mut left.end, gap.start)
            }
        };
        std::mem::replace(edge, further) != *edge
    }
}

impl Source for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        match self.active.get(key).or_else(|| self.frozen.get(key)) {
            Some(value) => Ok(value),
            None => self.flushed.get(key)?.map_or(Ok(None), |stored| Ok(self.checked(stored)?.1)),
        }
    }

    fn scan(&self, range: &KeyRange, order: Order, limit: usize) -> Result<Vec<Row>> {
        self.walk(range.clone(), order, limit).map(|(rows, _)| rows)
    }
}

#[cfg(test)]
mod tests {
    use countersign_core::Vault;
    use countersign_core::state::{Key, Memory, Writes};
    use rand::rngs::StdRng;
    use rand::{RngExt as _, SeedableRng as _};

    use super::super::file::{File, Head, ROWS};
    use super::*;
    use crate::LocalDisk;

    const STORED: u16 = 3000;

    fn key(number: u16) -> Key {
        [&[1; 9][..], &number.to_be_bytes()].concat().into()
    }

    fn from(number: u16) -> KeyRange {
        KeyRange { start: key(number), end: key(u16::MAX) }
    }

    /// A state whose file has the first rows, and a copy of it.
    fn stored() -> (Snapshot, Memory, impl Sized) {
        let (folder, mut head, mut copy) = (tempfile::tempdir().unwrap(), Head::default(), Memory::default());
        let file =
            File::open(&LocalDisk(folder.path().into()), Arc::new(Vault::new(&[7; 32]).unwrap()), 0).unwrap();
        let rows: Writes = (0..STORED).map(|number| (key(number), Some(Bytes::new()))).collect();
        let writing = file.begin().unwrap();
        file.write((&writing, ROWS), &mut head.sums, rows.clone().into_iter()).unwrap();
        file.commit(writing, &head).unwrap();
        copy.write(rows);
        let state = Snapshot::of(Arc::new(file.read().unwrap()), Arc::new(Health::new([].into_iter())));
        (state, copy, (file, folder))
    }

    fn delete(rows: Vec<Row>) -> Writes {
        rows.into_iter().map(|(key, _)| (key, None)).collect()
    }

    #[test]
    fn taking_chunks_does_not_walk_the_earlier_ones_again() {
        for (order, staying) in
            [(Order::Oldest, 0), (Order::Oldest, 3), (Order::Newest, 0), (Order::Newest, 3)]
        {
            let ((mut state, _, _file), mut taken) = (stored(), 0);
            while taken + staying < STORED.into() {
                let reader = state.clone();
                state.active = state.active.begin();
                let (mut chunk, passed) = reader.walk(from(0), order, 100).unwrap();
                assert!(passed <= 100 + 2 * STRIDE, "{passed} were passed after {taken} had been taken");
                taken += chunk.len() - staying;
                state.active.write(delete(chunk.split_off(staying)));
            }
        }
    }

    #[test]
    fn a_reader_still_leaps_a_gap_that_the_writer_has_used_since() {
        let (mut reader, _, _file) = stored();
        reader.active = reader.active.begin();
        reader.active.write((0..STORED - 1).map(|number| (key(number), None)).collect());
        let writer = Snapshot { active: reader.active.begin(), ..reader.clone() };
        let passed =
            [&reader, &writer, &reader].map(|state| state.walk(from(0), Order::Oldest, 1).unwrap().1);
        assert!(passed[0] == usize::from(STORED - 1) && passed[2] < 2 * STRIDE, "{passed:?}");
    }

    #[test]
    fn gaps_hide_no_row_from_any_version() {
        let (random, (state, copy, _file)) = (&mut StdRng::seed_from_u64(1), stored());
        let check = |(state, copy): &(Snapshot, Memory), random: &mut StdRng| {
            let mut range = from(if random.random() { 0 } else { random.random_range(0..STORED) });
            range.end_before(&key(random.random_range(0..3 * STORED)));
            let (order, limit) =
                ([Order::Oldest, Order::Newest][random.random_range(0..2)], random.random_range(0..80));
            let rows = state.scan(&range, order, limit).unwrap();
            assert_eq!(rows, copy.scan(&range, order, limit).unwrap());
            rows
        };
        let mut kept = vec![(state, copy)];
        for round in 0..100 {
            let mut next = kept.last().unwrap().clone();
            if round == 10 {
                next.0.frozen = std::mem::take(&mut next.0.active);
                kept.push(next.clone());
            }
            next.0.active = next.0.active.begin();
            for _ in 0..3 {
                let mut writes = delete(check(&next, random));
                writes.extend(
                    random
                        .random_bool(0.3)
                        .then(|| (key(random.random_range(0..STORED)), Some(Bytes::new()))),
                );
                next.1.write(writes.clone());
                next.0.active.write(writes);
                check(&kept[random.random_range(0..kept.len())], random);
                check(kept.last().unwrap(), random);
            }
            kept.extend(random.random_bool(0.8).then_some(next));
        }
    }
}
