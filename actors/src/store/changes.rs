//! Tracks which of a tenant's rows change, so that a copy of them can catch up without a long pause.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use countersign_core::TenantId;
use countersign_core::state::{Key, Writes, tenant_of};
use parking_lot::Mutex;

use super::{Snapshot, Store};

/// This many keys take about 100 MB.
const MAX_CHANGED_KEYS: usize = 1 << 20;

#[derive(Default)]
pub struct Changes {
    /// The keys of the rows that were written or removed.
    pub keys: BTreeSet<Key>,
    /// Whether any of the changes erased data.
    pub erases: bool,
}

/// Why a tracker no longer knows what has changed.
#[derive(Clone, Copy, Debug)]
pub enum MissedChanges {
    TooMany,
    /// A snapshot from the leader replaced the whole state.
    StateReplaced,
}

/// Tracking ends when this is dropped.
pub struct ChangeTracker {
    store: Arc<Store>,
    tenant: TenantId,
    changes: Mutex<Result<Changes, MissedChanges>>,
}

impl ChangeTracker {
    /// Starts tracking, and returns the snapshot from which it starts. This can block for one batch.
    pub fn start(store: Arc<Store>, tenant: TenantId) -> (Arc<Self>, Arc<Snapshot>) {
        let changes = Mutex::new(Ok(Changes::default()));
        let tracker = Arc::new(Self { store: store.clone(), tenant, changes });

        let mut trackers = store.trackers.lock();
        trackers.0.push(Arc::downgrade(&tracker));
        (tracker, store.snapshot())
    }

    /// Returns the latest snapshot, and how it differs from the previous one. This can block for one batch.
    pub fn take(&self) -> Result<(Changes, Arc<Snapshot>), MissedChanges> {
        let _trackers = self.store.trackers.lock();
        let changes = self.changes.lock().as_mut().map(std::mem::take).map_err(|missed| *missed)?;
        Ok((changes, self.store.snapshot()))
    }
}

/// The writer keeps this locked from the start of a batch until it has published the batch. Whoever holds the
/// lock therefore sees a snapshot that has all the recorded changes.
#[derive(Default)]
pub(super) struct Trackers(Vec<Weak<ChangeTracker>>);

impl Trackers {
    /// Records the writes of one command.
    pub fn record(&mut self, writes: &Writes, erases: bool) {
        self.0.retain(|tracker| {
            let Some(tracker) = tracker.upgrade() else { return false };
            let mut tracked = tracker.changes.lock();
            if let Ok(changes) = &mut *tracked {
                for key in writes.keys().filter(|key| tenant_of(key) == Some(tracker.tenant)) {
                    changes.keys.insert(key.clone());
                    changes.erases |= erases;
                }
                if changes.keys.len() > MAX_CHANGED_KEYS {
                    *tracked = Err(MissedChanges::TooMany);
                }
            }
            true
        });
    }

    /// Tells every tracker that it has missed changes.
    pub fn invalidate(&mut self) {
        for tracker in self.0.drain(..).filter_map(|tracker| tracker.upgrade()) {
            *tracker.changes.lock() = Err(MissedChanges::StateReplaced);
        }
    }
}
