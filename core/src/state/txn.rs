//! The changes that one command makes, gathered until it is known that they stand.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;

use super::table::{self, Table};
use super::{Key, KeyPart, KeyRange, Memory, Order, Row, Source, View, encode_into, encoded_size};
use crate::identity::{Ledger, Serial, Tenant};
use crate::{Id, Result, TenantId, Timestamp};

/// New values by key. `None` removes the row.
pub type Writes = BTreeMap<Key, Option<Bytes>>;

/// One command's step. Its reads see its own writes.
#[derive(Clone)]
pub struct Txn<'a> {
    source: &'a dyn Source,
    writes: Writes,
    pub tenant_id: TenantId,
    /// The leader's clock when it proposed the command.
    pub now: Timestamp,
    /// The command's id, from which the randomness of new ids is drawn.
    seed: Id,
    tenant: Tenant,
    tenant_changed: bool,
    pub ledger: Ledger,
}

/// A row stays in memory until it is flushed, so it gets exactly the room that it needs.
fn row(value: &impl Serialize) -> Bytes {
    encode_into(value, Vec::with_capacity(encoded_size(value))).into()
}

impl<'a> Txn<'a> {
    pub(crate) fn open(
        source: &'a dyn Source,
        tenant_id: TenantId,
        now: Timestamp,
        seed: Id,
    ) -> Result<Self> {
        let view = View::new(source, tenant_id);
        let fresh = Self::create(source, tenant_id, now, seed, view.tenant()?);
        Ok(Self { ledger: view.ledger()?, tenant_changed: false, ..fresh })
    }

    pub(crate) fn create(
        source: &'a dyn Source,
        tenant_id: TenantId,
        now: Timestamp,
        seed: Id,
        tenant: Tenant,
    ) -> Self {
        let (writes, ledger) = Default::default();
        Self { source, writes, tenant_id, now, seed, tenant, tenant_changed: true, ledger }
    }

    pub(crate) fn finish(mut self) -> Writes {
        if self.tenant_changed {
            self.put_raw(table::TENANT.key(self.tenant_id, &()), Some(row(&self.tenant)));
        }
        self.put_raw(table::LEDGER.key(self.tenant_id, &()), Some(row(&self.ledger)));
        self.writes
    }

    /// The tenant and its ledger are written last: read them from the `Txn`, not from this.
    pub fn view(&self) -> View<'_> {
        View::new(self, self.tenant_id)
    }

    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    pub(crate) fn tenant_mut(&mut self) -> &mut Tenant {
        self.tenant_changed = true;
        &mut self.tenant
    }

    pub(crate) fn put<K: KeyPart, V: Serialize>(&mut self, table: &Table<K, V>, key: &K, value: &V) {
        self.put_raw(table.key(self.tenant_id, key), Some(row(value)));
    }

    pub(crate) fn remove<K: KeyPart, V>(&mut self, table: &Table<K, V>, key: &K) {
        self.put_raw(table.key(self.tenant_id, key), None);
    }

    fn put_raw(&mut self, key: Key, value: Option<Bytes>) {
        self.writes.insert(key, value);
    }

    /// Runs `step`, and undoes all that it did if it is refused.
    pub(crate) fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut trial = self.clone();
        let value = step(&mut trial)?;
        *self = trial;
        Ok(value)
    }

    /// An id that sorts after every one that this tenant has been given.
    pub(crate) fn next_id(&mut self) -> Id {
        self.ledger.tick = (self.ledger.tick + 1).max(self.now.millis() << 12);
        Id::at_tick(self.ledger.tick, self.seed)
    }

    pub(crate) fn next_serial(&mut self) -> Serial {
        self.ledger.serial += 1;
        Serial(self.ledger.serial)
    }
}

impl Source for Txn<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.writes.get(key).map_or_else(|| self.source.get(key), |value| Ok(value.clone()))
    }

    fn scan(&self, range: &KeyRange, order: Order, limit: usize) -> Result<Vec<Row>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let own = self.writes.range::<Key, _>(&range.start..&range.end);
        let own: Writes = own.map(|(key, value)| (key.clone(), value.clone())).collect();
        let below = self.source.scan(range, order, limit.saturating_add(own.len()))?;
        if own.is_empty() {
            return Ok(below);
        }
        let mut merged = Memory(below.into_iter().collect());
        merged.write(own);
        merged.scan(range, order, limit)
    }
}
