//! A transaction: the changes of one command, buffered until the command has finished.

use bytes::Bytes;

use super::table::{self, Table};
use super::{Direction, Key, KeyPart, KeyRange, MemorySource, RecordCache, Row, Source, View, Writes};
use crate::base::encoding::{Encodable, encode};
use crate::model::{Tenant, TenantCounters};
use crate::{Id, Result, Serial, TenantId, Timestamp};

const MAX_CHUNK_WRITES: usize = 2048;

/// Reads through a transaction see its own writes. The tenant's record and its counters are the
/// exception: they are held decoded and written at the end, so read them from the transaction itself.
#[derive(Clone)]
pub struct Txn<'a> {
    source: &'a dyn Source,
    writes: Writes,
    pub tenant_id: TenantId,
    /// The leader's clock when it proposed the command.
    pub now: Timestamp,
    /// The command's id, from which the random bits of new ids are derived.
    seed: Id,
    tenant: Tenant,
    tenant_changed: bool,
    pub counters: TenantCounters,
    /// Becomes [`Applied::erases`](crate::commands::Applied::erases).
    pub(crate) erases: bool,
    /// Whether the command is from a journal of format 1. Its results may have been acknowledged already, so
    /// it must have the effects that it had then, even where the rules have changed since. It must not write
    /// any newer field or table either, because a replica that had already flushed it converts the old rows.
    pub(crate) is_migrated: bool,
    /// Whether the command's [`rules_version`](crate::machine::Command::rules_version) is at least 4.
    pub(crate) has_v4_rules: bool,
}

impl<'a> Txn<'a> {
    /// Starts a transaction on an existing tenant.
    pub(crate) fn begin(view: View<'a>, now: Timestamp, seed: Id) -> Result<Self> {
        Self::with_counters(view, now, seed, view.counters()?)
    }

    /// Like [`Txn::begin`], with counters that may be newer than the tenant's row of them.
    pub(crate) fn with_counters(
        view: View<'a>,
        now: Timestamp,
        seed: Id,
        counters: TenantCounters,
    ) -> Result<Self> {
        let txn = Self::for_new_tenant(view, now, seed, view.tenant()?);
        Ok(Self { counters, tenant_changed: false, ..txn })
    }

    pub(crate) fn for_new_tenant(view: View<'a>, now: Timestamp, seed: Id, tenant: Tenant) -> Self {
        Self {
            source: view.source,
            writes: Writes::new(),
            tenant_id: view.tenant_id,
            now,
            seed,
            tenant,
            tenant_changed: true,
            counters: TenantCounters::default(),
            erases: false,
            is_migrated: false,
            has_v4_rules: false,
        }
    }

    /// Returns the counters separately, because the next command may change them again.
    pub(crate) fn finish(mut self) -> (Writes, TenantCounters) {
        if self.tenant_changed {
            self.writes.insert(table::TENANT.key(self.tenant_id, &()), Some(encode(&self.tenant)));
        }
        (self.writes, self.counters)
    }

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

    pub(crate) fn put<K: KeyPart, V: Encodable>(&mut self, table: &Table<K, V>, key: &K, value: &V) {
        self.writes.insert(table.key(self.tenant_id, key), Some(encode(value)));
    }

    /// Like [`Txn::put`], for a value that is already encoded.
    pub(crate) fn put_encoded<K: KeyPart, V>(&mut self, table: &Table<K, V>, key: &K, value: &[u8]) {
        self.writes.insert(table.key(self.tenant_id, key), Some(Bytes::copy_from_slice(value)));
    }

    pub(crate) fn remove<K: KeyPart, V>(&mut self, table: &Table<K, V>, key: &K) {
        self.writes.insert(table.key(self.tenant_id, key), None);
    }

    /// Whether a command that works in chunks should leave the rest to the next one. Closing one request
    /// writes a row for each webhook and peer, so a count of requests alone is a poor bound.
    pub(crate) fn is_full(&self) -> bool {
        !self.is_migrated && self.writes.len() >= MAX_CHUNK_WRITES
    }

    /// Runs `step` like a savepoint: if it fails, everything that it did is undone.
    pub(crate) fn atomically<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut copy = self.clone();
        let value = step(&mut copy)?;
        *self = copy;
        Ok(value)
    }

    /// A new id that sorts after all of this tenant's earlier ids, even if the clock has stepped back.
    pub(crate) fn next_id(&mut self) -> Id {
        let tick = (self.counters.last_id_tick + 1).max(self.now.millis() << Id::TICK_BITS);
        self.counters.last_id_tick = tick;
        Id::from_tick(tick, self.seed)
    }

    pub(crate) fn next_serial(&mut self) -> Serial {
        self.counters.last_serial += 1;
        Serial(self.counters.last_serial)
    }
}

impl Source for Txn<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        debug_assert!(table::COUNTERS.decode_key(key).is_none(), "the row of counters may be outdated");
        match self.writes.get(key) {
            Some(written) => Ok(written.clone()),
            None => self.source.get(key),
        }
    }

    fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let written = self.writes.range::<Key, _>(&range.start..&range.end);
        let written: Writes = written.map(|(key, value)| (key.clone(), value.clone())).collect();

        // Each write may remove one stored row, so fetch that many extra.
        let stored = self.source.scan(range, direction, limit.saturating_add(written.len()))?;
        if written.is_empty() {
            return Ok(stored);
        }
        let mut merged = MemorySource(stored.into_iter().collect());
        merged.write(written);
        merged.scan(range, direction, limit)
    }

    fn cache_for(&self, key: &[u8]) -> Option<&RecordCache> {
        if self.writes.contains_key(key) { None } else { self.source.cache_for(key) }
    }
}
