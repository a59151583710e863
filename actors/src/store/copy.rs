//! Copying a whole state: to a replica that is too far behind, or into and out of a backup.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::state::{Key, KeyRange, Row};
use countersign_core::vault::Weight;
use countersign_core::{Code, Result, TenantId};
use redb::{TableDefinition, WriteTransaction};

use super::file::{Head, ROWS, Rows, broken_seal};
use super::{Flushed, Snapshot, Store, disk_fault};

/// For each tenant, the weight of its live set and of its history.
pub type Sums = BTreeMap<TenantId, [Weight; 2]>;

/// A copy is gathered beside the state, which it replaces in one commit.
const INCOMING: Rows = TableDefinition::new("countersign.incoming");

/// How many bytes of rows are read at once.
const CHUNK_BYTES: usize = 4 << 20;

impl Flushed {
    /// Some rows of any tenant, after `after`. None are left once this is empty. This blocks.
    pub fn rows_after(&self, after: &Key) -> Result<Vec<Row>> {
        let (mut range, mut rows, mut bytes) = (KeyRange::under(&[]), Vec::new(), 0);
        range.start_after(after);
        for row in self.range(&range)? {
            let (key, value) = row?;
            let (value, _) = value.ok_or_else(|| broken_seal(&key))?;
            bytes += key.len() + value.len();
            rows.push((key, value));
            if bytes >= CHUNK_BYTES {
                break;
            }
        }
        Ok(rows)
    }
}

/// A copy that is arriving. A store takes one at a time, and every method here blocks.
pub struct Incoming {
    store: Arc<Store>,
    sums: Sums,
}

impl Incoming {
    pub fn begin(store: Arc<Store>) -> Result<Self> {
        Self { store, sums: Sums::new() }.commit(|_, writing| {
            writing.delete_table(INCOMING).map_err(disk_fault)?;
            writing.open_table(INCOMING).map(drop).map_err(disk_fault)
        })
    }

    pub fn with(self, rows: &[Row]) -> Result<Self> {
        self.commit(|Self { store, sums }, writing| {
            let changes = rows.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
            store.file.write((writing, INCOMING), sums, changes)
        })
    }

    /// A file takes no write after one has failed, so a fault here fails the store, to be opened again.
    fn commit(mut self, change: impl FnOnce(&mut Self, &WriteTransaction) -> Result<()>) -> Result<Self> {
        let committed = self.store.file.begin().and_then(|writing| {
            change(&mut self, &writing)?;
            writing.commit().map_err(disk_fault)
        });
        committed.inspect_err(|fault| self.store.fail(fault.clone()))?;
        Ok(self)
    }

    /// Refuses a copy whose rows are not all that its source's head promised.
    pub fn check(&self, promised: &Sums) -> Result<()> {
        let weighty = |(_, sums): &(&TenantId, &[Weight; 2])| **sums != [0, 0];
        if self.sums.iter().filter(weighty).eq(promised.iter().filter(weighty)) {
            return Ok(());
        }
        Code::IntegrityFailed.refuse("the copy's records are not those that its source should have")
    }

    /// Makes the copy the state. Only the writer calls this, while no flush is under way.
    pub(super) fn install(&self, mark: Bytes) -> Result<()> {
        let (store, writing) = (&self.store, self.store.file.begin()?);
        writing.delete_table(ROWS).map_err(disk_fault)?;
        writing.rename_table(INCOMING, ROWS).map_err(disk_fault)?;
        store.file.commit(writing, &Head { mark: mark.clone(), sums: self.sums.clone() })?;
        let (before, flushed) = (store.read().tenants(), Arc::new(store.file.read()?));
        store.update(|snapshot| *snapshot = Snapshot::of(flushed, store.health.clone()));
        store.flushes.send_modify(|state| *state = state.clone().map(|_| mark));
        store.announce(before.into_iter().chain(self.sums.keys().copied()));
        Ok(())
    }
}
