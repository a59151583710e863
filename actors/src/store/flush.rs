//! Flushes the overlay to the state file, on a blocking thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use countersign_core::Result;
use countersign_core::state::{Direction, KeyRange, table};
use tokio::sync::OwnedMutexGuard;

use super::file::{Header, ROWS};
use super::overlay::Overlay;
use super::{Snapshot, Store, disk_fault};
use crate::Host;

/// Freezes the active overlay and starts writing it, unless the file is up to date or the store has
/// failed. The flush lock is released when the flush ends. Only the writer calls this.
pub(super) fn start(store: &Arc<Store>, host: &dyn Host, flush_guard: OwnedMutexGuard<()>) {
    let snapshot = store.snapshot();
    let is_up_to_date =
        snapshot.active.size() == 0 && snapshot.journal_position == snapshot.flushed.journal_position();
    if is_up_to_date || store.check_not_failed().is_err() {
        return;
    }

    store.publish(|current| current.frozen = std::mem::take(&mut current.active));

    let store = store.clone();
    host.spawn_blocking(Box::new(move || {
        match catch_unwind(AssertUnwindSafe(|| write_to_file(&store, &snapshot))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => store.fail(error),
            Err(_) => store.fail(disk_fault("the flush panicked")),
        }
        drop(flush_guard);
        store.set_behind(false);
    }));
}

/// Writes the active overlay of `snapshot`, which was taken just before that overlay was frozen.
fn write_to_file(store: &Store, snapshot: &Snapshot) -> Result<()> {
    let overlay = &snapshot.active;
    let position = &snapshot.journal_position;

    let transaction = store.file.begin_write()?;
    let mut hashes = snapshot.flushed.tenant_hashes().clone();
    let changes = overlay.scan(KeyRange::with_prefix(&[]), Direction::Ascending);
    store.file.write_rows(&transaction, ROWS, &mut hashes, changes)?;

    // Every step of a purge rewrites the placement, so other tenants need not be examined.
    let mut purged_tenants = Vec::new();
    for tenant in overlay.tenants() {
        let placement_changed = overlay.get(&table::PLACEMENT.key(tenant, &())).is_some();
        if placement_changed && store.file.reset_hashes_if_purged(&transaction, &mut hashes, tenant)? {
            purged_tenants.push(tenant);
        }
    }
    store.file.commit(transaction, &Header { position: position.clone(), hashes })?;

    // The new read transaction replaces the frozen overlay in one step, so no reader misses a change.
    let flushed = Arc::new(store.file.read()?);
    store.publish(|current| {
        current.flushed = flushed;
        current.frozen = Overlay::default();
    });

    for tenant in purged_tenants {
        store.integrity.clear_failure(tenant);
    }
    store.record_flush(position.clone());
    Ok(())
}
