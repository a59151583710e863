//! The state at one moment: two overlays over the file.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::state::{KeyRange, Order, Row, Source, View, tenant_of};
use countersign_core::{Result, TenantId};

use super::Flushed;
use super::file::{Stored, broken_seal};
use super::health::Health;
use super::overlay::{Change, Overlay};

type Layer<'a> = Box<dyn Iterator<Item = Result<Change>> + 'a>;

#[derive(Clone)]
pub struct Snapshot {
    /// What has changed since the last flush began.
    pub(super) active: Overlay,
    /// What that flush is writing.
    pub(super) frozen: Overlay,
    pub flushed: Arc<Flushed>,
    /// How far the journal has been applied, in the journal's own words.
    pub mark: Bytes,
    /// Whether scans give keys with empty values, which is all that deleting takes, and so pass
    /// over broken seals.
    pub(super) keys_only: bool,
    health: Arc<Health>,
}

impl Snapshot {
    pub(super) fn of(flushed: Arc<Flushed>, health: Arc<Health>) -> Self {
        Self {
            active: Overlay::default(),
            frozen: Overlay::default(),
            mark: flushed.mark().clone(),
            flushed,
            keys_only: false,
            health,
        }
    }

    pub fn view(&self, tenant: TenantId) -> View<'_> {
        View::new(self, tenant)
    }

    /// Every tenant that has, or had, rows in this shard.
    pub fn tenants(&self) -> BTreeSet<TenantId> {
        self.flushed.tenants().chain(self.active.tenants()).chain(self.frozen.tenants()).collect()
    }

    fn checked(&self, (key, value): Stored) -> Result<Change> {
        match value {
            Some((value, _)) => Ok((key, Some(value))),
            None => Err(self.health.fail(tenant_of(&key).unwrap_or(TenantId::DEFAULT), broken_seal(&key))),
        }
    }
}

impl Source for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        match self.active.get(key).or_else(|| self.frozen.get(key)) {
            Some(value) => Ok(value),
            None => self.flushed.get(key)?.map_or(Ok(None), |stored| Ok(self.checked(stored)?.1)),
        }
    }

    fn scan(&self, range: &KeyRange, order: Order, limit: usize) -> Result<Vec<Row>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let stored = self.flushed.range(range)?.map(|stored| {
            if self.keys_only { Ok((stored?.0, Some(Bytes::new()))) } else { self.checked(stored?) }
        });
        let mut layers: [Layer<'_>; 3] = [
            Box::new(self.active.scan(range.clone(), order).map(Ok)),
            Box::new(self.frozen.scan(range.clone(), order).map(Ok)),
            if order == Order::Oldest { Box::new(stored) } else { Box::new(stored.rev()) },
        ];
        let mut heads =
            [layers[0].next().transpose()?, layers[1].next().transpose()?, layers[2].next().transpose()?];
        let mut rows = Vec::new();
        while rows.len() < limit {
            // Of equal keys the first is taken, which is the newest layer's.
            let first = heads
                .iter()
                .flatten()
                .reduce(|a, b| if a.0 == b.0 || (a.0 < b.0) == (order == Order::Oldest) { a } else { b });
            let Some((key, value)) = first.cloned() else { break };
            for (head, layer) in heads.iter_mut().zip(&mut layers) {
                if head.as_ref().is_some_and(|head| head.0 == key) {
                    *head = layer.next().transpose()?;
                }
            }
            rows.extend(value.map(|value| (key, value)));
        }
        Ok(rows)
    }
}
