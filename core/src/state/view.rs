//! Typed reads of one tenant's rows.

use serde::de::DeserializeOwned;

use super::table::{self, Table};
use super::{KeyPart, KeyRange, Order, Row, Source, decode};
use crate::identity::{Ledger, Tenant};
use crate::{Code, Result, TenantId};

/// Scans fetch few rows at first, since most want only one, and then more up to this many.
const PAGE_LIMIT: usize = 256;

#[derive(Clone, Copy)]
pub struct View<'a> {
    source: &'a dyn Source,
    pub tenant_id: TenantId,
}

impl<'a> View<'a> {
    pub fn new(source: &'a dyn Source, tenant_id: TenantId) -> Self {
        Self { source, tenant_id }
    }

    pub fn get<K: KeyPart, V: DeserializeOwned>(self, table: &Table<K, V>, key: &K) -> Result<Option<V>> {
        self.source.get(&table.key(self.tenant_id, key))?.map(|bytes| decode(&bytes)).transpose()
    }

    /// A row that another row promises. Its absence means that the store was tampered with.
    pub fn expect<K: KeyPart, V: DeserializeOwned>(self, table: &Table<K, V>, key: &K) -> Result<V> {
        self.get(table, key)?
            .ok_or_else(|| Code::IntegrityFailed.because(format!("a record is missing from {}", table.name)))
    }

    pub fn tenant(self) -> Result<Tenant> {
        self.expect(table::TENANT, &())
    }

    pub fn ledger(self) -> Result<Ledger> {
        self.expect(table::LEDGER, &())
    }

    /// A table's rows in key order.
    pub fn rows<K: KeyPart, V>(self, table: &'static Table<K, V>) -> Rows<'a, K, V> {
        self.rows_under(table, &())
    }

    /// The rows whose keys start with `parts`.
    pub fn rows_under<K: KeyPart, V>(
        self,
        table: &'static Table<K, V>,
        parts: &impl KeyPart,
    ) -> Rows<'a, K, V> {
        let range = Some(KeyRange::under(&table.prefix(self.tenant_id, parts)));
        Rows { view: self, table, range, order: Order::Oldest, page: Vec::new().into_iter(), page_size: 1 }
    }

    /// The bytes of the first `limit` rows of any table, after `after`. For moving and deleting.
    pub fn raw_rows(self, after: &[u8], limit: usize) -> Result<Vec<Row>> {
        let mut range = KeyRange::under(&self.tenant_id.0);
        range.start_after(&table::PLACEMENT.key(self.tenant_id, &()));
        range.start_after(after);
        self.source.scan(&range, Order::Oldest, limit)
    }
}

/// A lazy scan of one table.
pub struct Rows<'a, K: 'static, V: 'static> {
    view: View<'a>,
    table: &'static Table<K, V>,
    /// What is left to fetch.
    range: Option<KeyRange>,
    order: Order,
    page: std::vec::IntoIter<Row>,
    page_size: usize,
}

impl<K: KeyPart, V: DeserializeOwned> Rows<'_, K, V> {
    pub fn in_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Starts past `key`, in the order already chosen.
    pub fn after(mut self, key: Option<&K>) -> Self {
        if let Some(key) = key {
            self.pass(&self.table.key(self.view.tenant_id, key));
        }
        self
    }

    /// Leaves out the keys below `key`.
    pub fn from(mut self, key: &K) -> Self {
        if let Some(range) = &mut self.range {
            range.start = self.table.key(self.view.tenant_id, key).max(range.start.clone());
        }
        self
    }

    pub fn first(mut self) -> Result<Option<(K, V)>> {
        self.next().transpose()
    }

    /// The first `limit` rows, fetched at once.
    pub fn up_to(self, limit: usize) -> Result<Vec<(K, V)>> {
        Self { page_size: limit.max(1), ..self }.take(limit).collect()
    }

    fn pass(&mut self, key: &[u8]) {
        self.range.iter_mut().for_each(|range| range.pass(key, self.order));
    }

    fn next_row(&mut self) -> Result<Option<(K, V)>> {
        if self.page.len() == 0
            && let Some(range) = self.range.take()
        {
            let rows = self.view.source.scan(&range, self.order, self.page_size)?;
            if let Some((last, _)) = rows.get(self.page_size - 1) {
                self.range = Some(range);
                self.pass(last);
            }
            self.page_size = (self.page_size * 4).min(PAGE_LIMIT);
            self.page = rows.into_iter();
        }
        let Some((key, value)) = self.page.next() else { return Ok(None) };
        let key = self.table.parts(&key).ok_or_else(|| {
            Code::IntegrityFailed.because(format!("a key in {} cannot be read", self.table.name))
        })?;
        Ok(Some((key, decode(&value)?)))
    }
}

impl<K: KeyPart, V: DeserializeOwned> Iterator for Rows<'_, K, V> {
    type Item = Result<(K, V)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_row().transpose()
    }
}
