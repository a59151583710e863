//! [`Snapshot`]: an immutable view of a shard's state at one position in its journal.
//!
//! A snapshot has three layers. From newest to oldest, they are the active overlay, the frozen overlay
//! and the state file. A lookup returns the first layer's entry for the key, and a scan is a three-way
//! merge. In both, a tombstone in a newer layer hides the row in the older ones.
//!
//! Invariants:
//!
//! - Each layer is pinned, an overlay by its version and the file by a read transaction. Later writes and
//!   flushes do not change what a snapshot reads, and cloning a snapshot copies no rows.
//! - A row from the file is returned only if its MAC is correct. A wrong MAC fails the read, and marks
//!   the tenant as damaged.
//! - Snapshots share a [`RecordCache`] only if their read-mostly rows are the same.
//! - A scan records long runs of tombstones as [gaps](super::gaps), so that later scans can skip them.
//!   This never changes the result of a scan.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::state::{
    Direction, KeyRange, RecordCache, Row, Source, View, Writes, table, tenant_of,
};
use countersign_core::{Error, Result, TenantId};

use super::flushed::bad_mac;
use super::integrity::IntegrityStatus;
use super::mac::StoredRow;
use super::overlay::{Overlay, RowChange};
use super::{FlushedState, Progress};

/// After every this many consecutive tombstones, a scan records them as a gap and tries to skip ahead.
const TOMBSTONES_PER_GAP_CHECK: usize = 32;

#[derive(Clone)]
pub struct Snapshot {
    /// The changes since the last flush began.
    pub(super) active: Overlay,
    /// The changes that the running flush is writing. This is empty if no flush is running.
    pub(super) frozen: Overlay,
    pub flushed: Arc<FlushedState>,
    pub progress: Progress,
    /// Whether scans return the file's rows with empty values and ignore their MACs. A purge sets this,
    /// because it needs only the keys and must be able to delete damaged rows.
    pub(super) keys_only: bool,
    cache: Arc<RecordCache>,
    integrity: Arc<IntegrityStatus>,
}

struct ScanResult {
    rows: Vec<Row>,
    /// The work that the scan wasted.
    tombstones_visited: usize,
}

impl Snapshot {
    /// Creates a snapshot of the file alone, with empty overlays.
    pub(super) fn new(flushed: Arc<FlushedState>, integrity: Arc<IntegrityStatus>) -> Self {
        Self {
            active: Overlay::default(),
            frozen: Overlay::default(),
            progress: flushed.progress().clone(),
            flushed,
            keys_only: false,
            cache: Arc::default(),
            integrity,
        }
    }

    /// Returns a view that can read only the rows of `tenant`.
    pub fn view(&self, tenant: TenantId) -> View<'_> {
        View::new(self, tenant)
    }

    /// Adds writes to the version of the overlay that the writer has begun.
    pub(super) fn write(&mut self, writes: Writes) {
        if writes.keys().any(|key| table::is_read_mostly(key)) {
            self.cache = Arc::default();
        }
        self.active.write(writes);
    }

    /// Takes over what was written to `working`. A flush may have replaced the lower layers since that was
    /// cloned, so they are left as they are.
    pub(super) fn adopt_writes(&mut self, working: Self) {
        self.active = working.active;
        self.cache = working.cache;
    }

    /// Every tenant that has rows in this shard, or has had any.
    pub fn tenants(&self) -> BTreeSet<TenantId> {
        self.flushed.tenants().chain(self.active.tenants()).chain(self.frozen.tenants()).collect()
    }

    /// Marks the tenant of `key` as damaged if `error` says that the file is.
    fn record_damage(&self, key: &[u8], error: Error) -> Error {
        if !error.is_integrity_fault() {
            return error;
        }
        self.integrity.record_failure(tenant_of(key).unwrap_or(TenantId::DEFAULT), error)
    }

    /// Returns the key and value of a row from the file, or marks its tenant as damaged.
    fn require_valid_mac(&self, row: StoredRow) -> Result<Row> {
        match row.verified {
            Some(verified) => Ok((row.key, verified.value)),
            None => Err(self.record_damage(&row.key, bad_mac(&row.key))),
        }
    }

    /// Starts a merge of the three layers over `range`, which must not be empty.
    fn merge_layers(&self, range: KeyRange, direction: Direction) -> Result<Merge<'_>> {
        let start = range.start.clone();
        let file_rows =
            self.flushed.range(&range, direction).map_err(|error| self.record_damage(&start, error))?;
        let file_rows = file_rows.map(move |row| {
            let row = row.map_err(|error| self.record_damage(&start, error))?;
            if self.keys_only {
                return Ok((row.key, Some(Bytes::new())));
            }
            let (key, value) = self.require_valid_mac(row)?;
            Ok((key, Some(value)))
        });

        let active = Layer::new(self.active.scan(range.clone(), direction).map(Ok))?;
        let frozen = Layer::new(self.frozen.scan(range, direction).map(Ok))?;
        Ok(Merge { layers: [active, frozen, Layer::new(file_rows)?], direction })
    }

    /// Reads the first `limit` rows of `range`.
    fn scan_rows(&self, mut range: KeyRange, direction: Direction, limit: usize) -> Result<ScanResult> {
        let mut result = ScanResult { rows: Vec::new(), tombstones_visited: 0 };

        // Skipping a gap shrinks `range`, and restarts the merge on what is left.
        'restart: while !range.is_empty() {
            let mut merge = self.merge_layers(range.clone(), direction)?;
            let mut consecutive_tombstones = 0;
            while result.rows.len() < limit
                && let Some((key, value)) = merge.next_change()?
            {
                if let Some(value) = value {
                    result.rows.push((key, value));
                    consecutive_tombstones = 0;
                    continue;
                }

                result.tombstones_visited += 1;
                consecutive_tombstones += 1;
                if consecutive_tombstones % TOMBSTONES_PER_GAP_CHECK == 0 {
                    if let Some((last_row_key, _)) = result.rows.last() {
                        range.advance_past(last_row_key, direction);
                    }
                    if self.skip_gap(&mut range, &key, direction) {
                        continue 'restart;
                    }
                }
            }
            break;
        }
        Ok(result)
    }

    /// Given that `range` holds no rows up to and including `tombstone`, records that part as a gap and
    /// removes it from `range`. Returns whether a known gap allowed removing more than that.
    fn skip_gap(&self, range: &mut KeyRange, tombstone: &[u8], direction: Direction) -> bool {
        let original = range.clone();
        range.advance_past(tombstone, direction);

        match direction {
            Direction::Ascending => {
                let gap =
                    self.active.record_gap(KeyRange { start: original.start, end: range.start.clone() });
                let skipped_more = gap.end != range.start;
                range.start = gap.end;
                skipped_more
            }
            Direction::Descending => {
                let gap = self.active.record_gap(KeyRange { start: range.end.clone(), end: original.end });
                let skipped_more = gap.start != range.end;
                range.end = gap.start;
                skipped_more
            }
        }
    }
}

impl Source for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        if let Some(value) = self.active.get(key).or_else(|| self.frozen.get(key)) {
            return Ok(value);
        }

        let row = self.flushed.get(key).map_err(|error| self.record_damage(key, error))?;
        let Some(row) = row else { return Ok(None) };
        let (_, value) = self.require_valid_mac(row)?;
        Ok(Some(value))
    }

    fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        Ok(self.scan_rows(range.clone(), direction, limit)?.rows)
    }

    fn cache_for(&self, _: &[u8]) -> Option<&RecordCache> {
        Some(&self.cache)
    }
}

/// Reads a snapshot, and counts the tombstones that its scans pass. A caller sees nothing of that work.
pub(super) struct TombstoneCounter<'a> {
    snapshot: &'a Snapshot,
    pub count: Cell<usize>,
}

impl<'a> TombstoneCounter<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, count: Cell::new(0) }
    }
}

impl Source for TombstoneCounter<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.snapshot.get(key)
    }

    fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        let ScanResult { rows, tombstones_visited } =
            self.snapshot.scan_rows(range.clone(), direction, limit)?;
        self.count.update(|count| count + tombstones_visited);
        Ok(rows)
    }

    fn cache_for(&self, key: &[u8]) -> Option<&RecordCache> {
        self.snapshot.cache_for(key)
    }
}

/// One sorted input of a [`Merge`].
struct Layer<'a> {
    /// The next change, or `None` if the layer is exhausted.
    head: Option<RowChange>,
    rest: Box<dyn Iterator<Item = Result<RowChange>> + 'a>,
}

impl<'a> Layer<'a> {
    fn new(changes: impl Iterator<Item = Result<RowChange>> + 'a) -> Result<Self> {
        let mut layer = Self { head: None, rest: Box::new(changes) };
        layer.advance()?;
        Ok(layer)
    }

    fn advance(&mut self) -> Result<()> {
        self.head = self.rest.next().transpose()?;
        Ok(())
    }
}

/// Yields each key of the layers once, in order, with its change from the newest layer that has one.
struct Merge<'a> {
    /// The newest layer comes first.
    layers: [Layer<'a>; 3],
    direction: Direction,
}

impl Merge<'_> {
    fn next_change(&mut self) -> Result<Option<RowChange>> {
        // Among equal keys `min_by` returns the first, which comes from the newest layer.
        let heads = self.layers.iter().filter_map(|layer| layer.head.as_ref());
        let first = heads.min_by(|(a, _), (b, _)| match self.direction {
            Direction::Ascending => a.cmp(b),
            Direction::Descending => b.cmp(a),
        });
        let Some((key, value)) = first.cloned() else { return Ok(None) };

        for layer in &mut self.layers {
            if layer.head.as_ref().is_some_and(|(head_key, _)| *head_key == key) {
                layer.advance()?;
            }
        }
        Ok(Some((key, value)))
    }
}

#[cfg(test)]
mod tests {
    use countersign_core::base::encoding::encode;
    use countersign_core::model::{Placement, PlacementState};
    use countersign_core::state::{Key, MemorySource};
    use rand::rngs::StdRng;
    use rand::{RngExt as _, SeedableRng as _};
    use tempfile::TempDir;

    use super::*;
    use crate::Storage;
    use crate::store::NewStateFile;

    const ROWS_IN_FILE: u16 = 3000;

    fn key(number: u16) -> Key {
        [&[1; 9][..], &number.to_be_bytes()].concat().into()
    }

    fn range_from(number: u16) -> KeyRange {
        KeyRange { start: key(number), end: key(u16::MAX) }
    }

    fn initial_rows() -> Writes {
        (0..ROWS_IN_FILE).map(|number| (key(number), Some(Bytes::new()))).collect()
    }

    fn tombstones_for(rows: Vec<Row>) -> Writes {
        rows.into_iter().map(|(key, _)| (key, None)).collect()
    }

    /// A temporary state file that holds the [`initial_rows`].
    struct TestFile {
        flushed: Arc<FlushedState>,
        _directory: TempDir,
    }

    impl TestFile {
        fn new() -> Self {
            let directory = tempfile::tempdir().unwrap();
            let mut file = NewStateFile::create(&Storage::for_test(&directory), 0).unwrap();
            file.add_rows(initial_rows().into_keys().map(|key| (key, Bytes::new())).collect()).unwrap();
            Self { flushed: Arc::new(file.finish(Progress::default(), None).unwrap()), _directory: directory }
        }

        fn to_snapshot(&self) -> Snapshot {
            Snapshot::new(self.flushed.clone(), Arc::new(IntegrityStatus::new(std::iter::empty())))
        }
    }

    #[test]
    fn deleting_in_chunks_does_not_visit_the_earlier_chunks_again() {
        for direction in [Direction::Ascending, Direction::Descending] {
            // The first `kept` rows are never deleted, so the gap does not start at the edge of the range.
            for kept in [0, 3] {
                let file = TestFile::new();
                let mut snapshot = file.to_snapshot();
                let mut deleted = 0;
                while deleted + kept < ROWS_IN_FILE.into() {
                    let reader = snapshot.clone();
                    snapshot.active = snapshot.active.begin_version();

                    let mut chunk = reader.scan_rows(range_from(0), direction, 100).unwrap();
                    let visited = chunk.tombstones_visited;
                    assert!(
                        visited <= 100 + 2 * TOMBSTONES_PER_GAP_CHECK,
                        "{visited} tombstones were visited after {deleted} deletions"
                    );

                    deleted += chunk.rows.len() - kept;
                    snapshot.active.write(tombstones_for(chunk.rows.split_off(kept)));
                }
            }
        }
    }

    #[test]
    fn a_reader_still_skips_a_gap_that_the_writer_has_used_since() {
        let file = TestFile::new();
        let mut reader = file.to_snapshot();
        reader.active = reader.active.begin_version();
        reader.active.write((0..ROWS_IN_FILE - 1).map(|number| (key(number), None)).collect());
        let writer = Snapshot { active: reader.active.begin_version(), ..reader.clone() };

        let tombstones_visited = |snapshot: &Snapshot| {
            snapshot.scan_rows(range_from(0), Direction::Ascending, 1).unwrap().tombstones_visited
        };
        assert_eq!(tombstones_visited(&reader), usize::from(ROWS_IN_FILE - 1));
        tombstones_visited(&writer);
        assert!(tombstones_visited(&reader) < 2 * TOMBSTONES_PER_GAP_CHECK);
    }

    #[test]
    fn a_changed_record_is_cached_apart_from_the_snapshots_before_it() {
        let tenant = TenantId([2; 8]);
        let with_epoch = |previous: &Snapshot, epoch| {
            let placement = Placement { epoch, state: PlacementState::Serving };
            let mut next = Snapshot { active: previous.active.begin_version(), ..previous.clone() };
            next.write(Writes::from([(table::PLACEMENT.key(tenant, &()), Some(encode(&placement)))]));
            next
        };
        let epoch_in = |snapshot: &Snapshot| snapshot.view(tenant).serving_epoch().unwrap();

        let file = TestFile::new();
        let first = with_epoch(&file.to_snapshot(), 1);
        assert_eq!(epoch_in(&first), 1);
        let second = with_epoch(&first, 2);
        assert_eq!([epoch_in(&second), epoch_in(&first), epoch_in(&second)], [2, 1, 2]);
    }

    /// A snapshot, with a plain map of the rows that it should show.
    #[derive(Clone)]
    struct ModelledSnapshot {
        snapshot: Snapshot,
        model: MemorySource,
    }

    impl ModelledSnapshot {
        /// Runs a random scan, compares it with the model, and returns its rows.
        fn check_random_scan(&self, random: &mut StdRng) -> Vec<Row> {
            let start = if random.random() { 0 } else { random.random_range(0..ROWS_IN_FILE) };
            let mut range = range_from(start);
            range.end_before(&key(random.random_range(0..3 * ROWS_IN_FILE)));
            let direction = [Direction::Ascending, Direction::Descending][random.random_range(0..2)];
            let limit = random.random_range(0..80);

            let rows = self.snapshot.scan(&range, direction, limit).unwrap();
            assert_eq!(rows, self.model.scan(&range, direction, limit).unwrap());
            rows
        }
    }

    #[test]
    fn gaps_hide_no_row_from_any_version() {
        let random = &mut StdRng::seed_from_u64(1);
        let file = TestFile::new();
        let mut model = MemorySource::default();
        model.write(initial_rows());

        let mut published = vec![ModelledSnapshot { snapshot: file.to_snapshot(), model }];
        for round in 0..100 {
            let mut next = published.last().unwrap().clone();
            if round == 10 {
                next.snapshot.frozen = std::mem::take(&mut next.snapshot.active);
                published.push(next.clone());
            }

            next.snapshot.active = next.snapshot.active.begin_version();
            for _ in 0..3 {
                let mut writes = tombstones_for(next.check_random_scan(random));
                if random.random_bool(0.3) {
                    writes.insert(key(random.random_range(0..ROWS_IN_FILE)), Some(Bytes::new()));
                }
                next.model.write(writes.clone());
                next.snapshot.active.write(writes);

                published[random.random_range(0..published.len())].check_random_scan(random);
                published.last().unwrap().check_random_scan(random);
            }

            // The other versions are abandoned.
            if random.random_bool(0.8) {
                published.push(next);
            }
        }
    }
}
