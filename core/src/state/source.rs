//! The interface to whatever holds the rows.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Key, KeyRange, RecordCache};
use crate::Result;

pub type Row = (Key, Bytes);

/// Encodes a list of rows as pairs of byte strings. Use it as `#[cbor(with = "row_list")]`.
pub mod row_list {
    use minicbor::bytes::ByteSlice;
    use minicbor::decode::{Decoder, Error as DecodeError};
    use minicbor::encode::{Encoder, Error as EncodeError, Write};

    use super::{Bytes, Key, Row};

    pub fn encode<C, W: Write>(
        rows: &[Row],
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        encoder.array(rows.len() as u64)?;
        for (key, value) in rows {
            encoder.array(2)?.bytes(key)?.bytes(value)?;
        }
        Ok(())
    }

    pub fn decode<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Vec<Row>, DecodeError> {
        let pairs: Vec<(&ByteSlice, &ByteSlice)> = decoder.decode()?;
        let to_row =
            |(key, value): (&ByteSlice, &ByteSlice)| (Key::from_slice(key), Bytes::copy_from_slice(value));
        Ok(pairs.into_iter().map(to_row).collect())
    }
}

/// New values by key. `None` removes the row.
pub type Writes = BTreeMap<Key, Option<Bytes>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Descending,
    Ascending,
}

/// Provides rows. A source that reads from disk verifies each row's MAC before it returns the row.
pub trait Source {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// The first `limit` rows of `range`, in the given direction of their keys.
    fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>>;

    /// Where the decoded form of the read-mostly row at `key` may be kept, if anywhere.
    fn cache_for(&self, _key: &[u8]) -> Option<&RecordCache> {
        None
    }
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
