//! Flushes the overlay to the state file, on a blocking thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use countersign_core::Result;
use countersign_core::state::{Direction, table};
use tokio::sync::OwnedMutexGuard;

use super::file::{Header, Totals};
use super::overlay::Overlay;
use super::{Snapshot, Store};
use crate::disk_fault;

/// Freezes the active overlay and starts writing it, unless the file is up to date or the store has
/// failed. The flush lock is released when the flush ends. Only the writer calls this.
pub(super) fn start(store: &Arc<Store>, flush_guard: OwnedMutexGuard<()>) {
    let snapshot = store.snapshot();
    let is_up_to_date = snapshot.active.size() == 0 && snapshot.progress == *snapshot.flushed.progress();
    if is_up_to_date || store.check_not_failed().is_err() {
        return;
    }

    store.publish(|current| current.frozen = std::mem::take(&mut current.active));

    let host = store.storage.host.clone();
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
    let file = &snapshot.flushed.file;
    let mut header = Header {
        progress: snapshot.progress.clone(),
        oldest_erasure: store.oldest_erasure(),
        ..snapshot.flushed.header.clone()
    };

    let [copied, not_copied] = store.split_at_compaction();
    let mut change_in_copied = Totals::default();
    let mut purged_tenants = Vec::new();
    file.write(|writer| {
        writer.apply(overlay.scan(copied.clone(), Direction::Ascending), &mut change_in_copied)?;
        writer.apply(overlay.scan(not_copied, Direction::Ascending), &mut header.totals)?;
        header.totals.add(&change_in_copied);

        // Every step of a purge rewrites the placement, so other tenants need not be examined.
        for tenant in overlay.tenants() {
            let placement_changed = overlay.get(&table::PLACEMENT.key(tenant, &())).is_some();
            if placement_changed && writer.reset_hashes_if_purged(&mut header.totals.hashes, tenant)? {
                purged_tenants.push(tenant);
            }
        }
        Ok(Some(header))
    })?;
    store.flush_to_compaction(overlay, copied, &change_in_copied.hashes);

    // The new read transaction replaces the frozen overlay in one step, so no reader misses a change.
    let flushed = Arc::new(file.read()?);
    store.publish(|current| {
        current.flushed = flushed;
        current.frozen = Overlay::default();
    });

    for tenant in purged_tenants {
        store.integrity.clear_failure(tenant);
    }
    store.record_flush(snapshot.progress.position.clone());
    Ok(())
}
