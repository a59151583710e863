//! Measures the work of a command or a query by the rows that it touches, which needs no clock.

use std::cell::Cell;

use bytes::Bytes;

use super::{Direction, KeyRange, RecordCache, Row, Source, Writes};
use crate::Result;

/// Work is counted in bytes. Finding a row takes about as long as handling this many of them.
pub const WORK_PER_ROW: usize = 512;

/// A [`Source`] that adds up the work of the reads that go through it.
pub struct Meter<'a> {
    source: &'a dyn Source,
    work: Cell<usize>,
}

impl<'a> Meter<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, work: Cell::new(0) }
    }

    pub fn work(&self) -> usize {
        self.work.get()
    }

    pub fn add_writes(&self, writes: &Writes) {
        for value in writes.values() {
            self.add_row(value.as_ref());
        }
    }

    fn add_row(&self, value: Option<&Bytes>) {
        self.work.update(|work| work + WORK_PER_ROW + value.map_or(0, Bytes::len));
    }
}

impl Source for Meter<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.source.get(key)?;
        self.add_row(value.as_ref());
        Ok(value)
    }

    fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        let rows = self.source.scan(range, direction, limit)?;
        self.add_row(None);
        for (_, value) in &rows {
            self.add_row(Some(value));
        }
        Ok(rows)
    }

    /// A cached record counts as one row, so that the cache cannot hide a command's work.
    fn cache_for(&self, key: &[u8]) -> Option<&RecordCache> {
        self.add_row(None);
        self.source.cache_for(key)
    }
}
