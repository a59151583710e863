//! A state held wholly in memory.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Key, KeyRange, Order, Row, Source, Writes};
use crate::Result;

/// Rows in a map: those fetched from another node, or the whole state of a test.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory(pub BTreeMap<Key, Bytes>);

impl Memory {
    pub fn write(&mut self, writes: Writes) {
        for (key, value) in writes {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }
}

impl Source for Memory {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, range: &KeyRange, order: Order, limit: usize) -> Result<Vec<Row>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.0.range::<Key, _>(&range.start..&range.end);
        let rows = rows.map(|(key, value)| (key.clone(), value.clone()));
        Ok(match order {
            Order::Oldest => rows.take(limit).collect(),
            Order::Newest => rows.rev().take(limit).collect(),
        })
    }
}
