//! Typed reads of one tenant's rows.

use super::table::{self, Table};
use super::{Direction, KeyPart, KeyRange, Row, Source};
use crate::base::encoding::{Decodable, decode};
use crate::{Error, Result, TenantId};

/// Most scans want only one row, so a scan starts by fetching one, and grows its batches up to this size.
const MAX_BATCH_SIZE: usize = 256;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(super) source: &'a dyn Source,
    pub tenant_id: TenantId,
}

impl<'a> View<'a> {
    pub fn new(source: &'a dyn Source, tenant_id: TenantId) -> Self {
        Self { source, tenant_id }
    }

    pub fn get<K: KeyPart, V: Decodable>(self, table: &Table<K, V>, key: &K) -> Result<Option<V>> {
        self.source.get(&table.key(self.tenant_id, key))?.map(|bytes| decode(&bytes)).transpose()
    }

    /// Like [`View::get`], for a [read-mostly](table::is_read_mostly) row. It is usually decoded already.
    pub(crate) fn get_cached<K: KeyPart, V>(self, table: &Table<K, V>, key: &K) -> Result<Option<V>>
    where
        V: Decodable + Clone + Send + Sync + 'static,
    {
        let key = table.key(self.tenant_id, key);
        assert!(table::is_read_mostly(&key), "a change to {} would leave the cache stale", table.name);
        let cache = self.source.cache_for(&key);
        if let Some(record) = cache.and_then(|cache| cache.get(&key)) {
            return Ok(Some(record));
        }

        let Some(bytes) = self.source.get(&key)? else { return Ok(None) };
        let record = decode(&bytes)?;
        if let Some(cache) = cache {
            cache.insert(key, &record, bytes.len());
        }
        Ok(Some(record))
    }

    /// Reads a row that must exist because another row refers to it. Its absence is an integrity fault.
    pub fn require<K: KeyPart, V: Decodable>(self, table: &Table<K, V>, key: &K) -> Result<V> {
        self.get(table, key)?.ok_or_else(|| table.missing_row())
    }

    /// A table's rows in the order of their keys.
    pub fn rows<K: KeyPart, V>(self, table: &'static Table<K, V>) -> Rows<'a, K, V> {
        self.rows_with_prefix(table, &())
    }

    /// The rows whose keys start with `parts`.
    pub fn rows_with_prefix<K: KeyPart, V>(
        self,
        table: &'static Table<K, V>,
        parts: &impl KeyPart,
    ) -> Rows<'a, K, V> {
        Rows {
            view: self,
            table,
            unfetched: Some(KeyRange::with_prefix(&table.prefix(self.tenant_id, parts))),
            direction: Direction::Ascending,
            batch: Vec::new().into_iter(),
            batch_size: 1,
        }
    }

    /// The first `limit` undecoded rows after the key `after`, from every table except the placement.
    pub fn raw_rows(self, after: &[u8], limit: usize) -> Result<Vec<Row>> {
        let mut range = KeyRange::with_prefix(&self.tenant_id.0);
        range.start_after(&table::PLACEMENT.key(self.tenant_id, &()));
        range.start_after(after);
        self.source.scan(&range, Direction::Ascending, limit)
    }
}

/// A lazy scan of one table.
pub struct Rows<'a, K: 'static, V: 'static> {
    view: View<'a>,
    table: &'static Table<K, V>,
    /// `None` once the source has no more rows.
    unfetched: Option<KeyRange>,
    direction: Direction,
    batch: std::vec::IntoIter<Row>,
    batch_size: usize,
}

impl<K: KeyPart, V: Decodable> Rows<'_, K, V> {
    pub fn in_direction(self, direction: Direction) -> Self {
        Self { direction, ..self }
    }

    /// Starts past `key`. Choose the direction first.
    pub fn after(mut self, key: Option<&K>) -> Self {
        if let (Some(key), Some(range)) = (key, &mut self.unfetched) {
            range.advance_past(&self.table.key(self.view.tenant_id, key), self.direction);
        }
        self
    }

    /// Excludes the keys below `key`.
    pub fn starting_at(mut self, key: &K) -> Self {
        if let Some(range) = &mut self.unfetched {
            range.start = self.table.key(self.view.tenant_id, key).max(range.start.clone());
        }
        self
    }

    /// Excludes `key` and the keys below it.
    pub fn above(mut self, key: &K) -> Self {
        if let Some(range) = &mut self.unfetched {
            range.start_after(&self.table.key(self.view.tenant_id, key));
        }
        self
    }

    /// Excludes the keys above `key`.
    pub fn ending_at(mut self, key: &K) -> Self {
        if let Some(range) = &mut self.unfetched {
            let mut successor = self.table.key(self.view.tenant_id, key);
            successor.push(0);
            range.end_before(&successor);
        }
        self
    }

    pub fn keys(self) -> impl Iterator<Item = Result<K>> {
        self.map(|row| row.map(|(key, _)| key))
    }

    pub fn values(self) -> impl Iterator<Item = Result<V>> {
        self.map(|row| row.map(|(_, value)| value))
    }

    pub fn first(mut self) -> Result<Option<(K, V)>> {
        self.next_row()
    }

    /// The first `limit` rows, fetched in one batch.
    pub fn up_to(self, limit: usize) -> Result<Vec<(K, V)>> {
        Self { batch_size: limit.max(1), ..self }.take(limit).collect()
    }

    fn fetch_batch(&mut self) -> Result<()> {
        let Some(mut range) = self.unfetched.take() else { return Ok(()) };
        let rows = self.view.source.scan(&range, self.direction, self.batch_size)?;
        // Only a full batch can have more rows after it.
        if let Some((last_key, _)) = rows.get(self.batch_size - 1) {
            range.advance_past(last_key, self.direction);
            self.unfetched = Some(range);
        }
        self.batch_size = (self.batch_size * 4).min(MAX_BATCH_SIZE);
        self.batch = rows.into_iter();
        Ok(())
    }

    fn next_row(&mut self) -> Result<Option<(K, V)>> {
        if self.batch.len() == 0 {
            self.fetch_batch()?;
        }
        let Some((key, value)) = self.batch.next() else { return Ok(None) };
        let Some(key) = self.table.decode_key(&key) else {
            return Err(Error::integrity(format!("a key in {} cannot be read", self.table.name)));
        };
        Ok(Some((key, decode(&value)?)))
    }
}

impl<K: KeyPart, V: Decodable> Iterator for Rows<'_, K, V> {
    type Item = Result<(K, V)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_row().transpose()
    }
}
