//! The interface to whatever holds the rows.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Key, KeyRange};
use crate::Result;

pub type Row = (Key, Bytes);

/// New values by key. `None` removes the row.
pub type Writes = BTreeMap<Key, Option<Bytes>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Descending,
    Ascending,
}

/// Provides rows. A source that reads from disk verifies each row's MAC before it returns the row.
pub trait Source {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// The first `limit` rows of `range`, in the given direction of their keys.
    fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>>;
}

/// Rows in a map, such as those fetched from another node, or the whole state in a test.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemorySource(pub BTreeMap<Key, Bytes>);

impl MemorySource {
    pub fn write(&mut self, writes: Writes) {
        for (key, value) in writes {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }
}

impl Source for MemorySource {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.0.range::<Key, _>(&range.start..&range.end);
        let rows = rows.map(|(key, value)| (key.clone(), value.clone()));
        Ok(match direction {
            Direction::Ascending => rows.take(limit).collect(),
            Direction::Descending => rows.rev().take(limit).collect(),
        })
    }
}
