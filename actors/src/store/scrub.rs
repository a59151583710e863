//! Verifies a tenant's rows in the [state file](super::file) against their MACs and multiset hashes.
//!
//! A tenant's live rows are verified before its first use after the store is opened, together with its
//! history if that is short. In the background, the *scrubber* then verifies all the rows of all tenants,
//! slowly and repeatedly.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::base::encoding::decode;
use countersign_core::model::{Placement, PlacementState};
use countersign_core::state::{Direction, Key, KeyRange, table};
use countersign_core::{Error, Result, TenantId};

use super::flushed::{bad_mac, damaged_page};
use super::mac::MultisetHash;
use super::{FlushedState, Store};
use crate::Host;

/// The scrubber reads this many rows at a time, and pauses between the chunks.
const SCRUB_CHUNK_ROWS: usize = 1024;
const SCRUB_PAUSE: Duration = Duration::from_millis(20);
/// The time between two passes of the scrubber.
const SCRUB_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// How many rows of a tenant's history its initial check reads. A longer history is left to the scrubber.
const INITIAL_HISTORY_ROWS: usize = 20_000;

/// The verification of one multiset hash, which can proceed in chunks.
struct HashCheck {
    flushed: Arc<FlushedState>,
    tenant: TenantId,
    unread: KeyRange,
    /// The header's hash minus the hashes of the rows read so far. It must be zero at the end.
    remainder: MultisetHash,
    /// Describes a row of this set in the error message.
    row_description: &'static str,
}

impl HashCheck {
    /// Returns the checks of the tenant's live rows and of its history, in that order.
    fn for_tenant(flushed: Arc<FlushedState>, tenant: TenantId) -> [Self; 2] {
        let [live_hash, history_hash] =
            flushed.header.totals.hashes.0.get(&tenant).copied().unwrap_or_default();

        // All the live tables sort before all the history tables.
        let all_rows = KeyRange::with_prefix(&tenant.0);
        let history_start =
            KeyRange::with_prefix(&[&tenant.0[..], &[table::FIRST_HISTORY_TAG]].concat()).start;

        let live = Self {
            flushed: flushed.clone(),
            tenant,
            unread: KeyRange { start: all_rows.start, end: history_start.clone() },
            remainder: live_hash,
            row_description: "a live record",
        };
        let history = Self {
            flushed,
            tenant,
            unread: KeyRange { start: history_start, end: all_rows.end },
            remainder: history_hash,
            row_description: "a record of its history",
        };
        [live, history]
    }

    /// Verifies up to `max_rows` more rows, and returns whether the check is complete.
    fn advance(&mut self, max_rows: usize) -> Result<bool> {
        for (index, row) in self.flushed.range(&self.unread, Direction::Ascending)?.enumerate() {
            let row = row?;
            let verified = row.verified.ok_or_else(|| bad_mac(&row.key))?;
            self.remainder = self.remainder.wrapping_sub(verified.hash);
            if !self.flushed.is_reachable(&row.key)? {
                return Err(damaged_page());
            }
            self.check_arguments_if_open_request(&row.key)?;

            if index + 1 >= max_rows {
                self.unread.start_after(&row.key);
                return Ok(false);
            }
        }

        if self.remainder != 0 {
            let set = self.row_description;
            return Err(Error::integrity(format!("{set} was added, removed or rolled back")));
        }
        Ok(true)
    }

    /// A request's arguments are part of the history, because they are written only once. A release
    /// depends on them while the request is open, though, so they are verified with the live rows too.
    fn check_arguments_if_open_request(&self, key: &Key) -> Result<()> {
        let Some(request_id) = table::OPEN.decode_key(key) else { return Ok(()) };
        let arguments_key = table::ARGUMENTS.key(self.tenant, &request_id);
        match self.flushed.get(&arguments_key)? {
            Some(row) if row.verified.is_some() => Ok(()),
            None if self.has_incomplete_rows()? => Ok(()),
            _ => Err(bad_mac(&arguments_key)),
        }
    }

    /// Whether the tenant is still being copied to this shard, or is being removed from it.
    fn has_incomplete_rows(&self) -> Result<bool> {
        let row = self.flushed.get(&table::PLACEMENT.key(self.tenant, &()))?;
        let Some(verified) = row.and_then(|row| row.verified) else { return Ok(false) };
        Ok(matches!(
            decode::<Placement>(&verified.value)?.state,
            PlacementState::Copying { .. } | PlacementState::Gone
        ))
    }
}

impl Store {
    /// Runs the tenant's initial check on a blocking thread, if that is still due.
    pub(crate) async fn run_initial_check(self: &Arc<Self>, tenant: TenantId) -> Result<()> {
        let Some(lock) = self.integrity.initial_check_lock(tenant) else { return Ok(()) };
        let guard = lock.lock_owned().await;
        let store = self.clone();
        let check = move || {
            let _guard = guard;
            store.ensure_verified(tenant)
        };
        self.storage.host.offload(check).await
    }

    /// Returns an error if the tenant is damaged. This blocks if the initial check has yet to be run.
    pub(crate) fn ensure_verified(&self, tenant: TenantId) -> Result<()> {
        if self.integrity.initial_check_lock(tenant).is_some() {
            self.verify_tenant(tenant, INITIAL_HISTORY_ROWS)?;
        }
        self.integrity.check(tenant)
    }

    /// Verifies all the tenant's live rows, and up to `max_history_rows` of its history. This blocks.
    pub(crate) fn verify_tenant(&self, tenant: TenantId, max_history_rows: usize) -> Result<()> {
        let [mut live, mut history] = HashCheck::for_tenant(self.snapshot().flushed.clone(), tenant);
        let result = live
            .advance(usize::MAX)
            .and_then(|_| history.advance(max_history_rows))
            .map_err(|error| self.record_if_integrity_failure(tenant, error));

        // A disk error proves nothing about the rows, so the tenant stays unchecked.
        let is_disk_error = result.as_ref().is_err_and(|error| error.is_storage_fault());
        if !is_disk_error {
            self.integrity.mark_checked(tenant);
        }
        result.map(|_| ())
    }

    /// Runs the scrubber. This returns only if the file cannot be read, with the error.
    pub(crate) async fn run_scrubber(self: &Arc<Self>, host: &dyn Host) -> Error {
        loop {
            let tenants = self.snapshot().tenants();
            for tenant in tenants {
                if let Err(error) = self.scrub_tenant(host, tenant).await
                    && !error.is_integrity_fault()
                {
                    return error;
                }
            }
            let _ = tokio::time::timeout(SCRUB_INTERVAL, self.integrity.scrub_requested.notified()).await;
        }
    }

    async fn scrub_tenant(self: &Arc<Self>, host: &dyn Host, tenant: TenantId) -> Result<()> {
        self.run_initial_check(tenant).await?;
        self.integrity.check(tenant)?;

        let checks = HashCheck::for_tenant(self.snapshot().flushed.clone(), tenant);
        for check in checks {
            run_slowly(check, host).await.map_err(|error| self.record_if_integrity_failure(tenant, error))?;
        }
        Ok(())
    }

    fn record_if_integrity_failure(&self, tenant: TenantId, error: Error) -> Error {
        if error.is_integrity_fault() { self.integrity.record_failure(tenant, error) } else { error }
    }
}

/// Completes `check` one chunk at a time, with pauses that leave the disk to API calls.
async fn run_slowly(mut check: HashCheck, host: &dyn Host) -> Result<()> {
    loop {
        let verify_chunk = move || {
            let is_complete = check.advance(SCRUB_CHUNK_ROWS)?;
            Ok(if is_complete { None } else { Some(check) })
        };
        match host.offload(verify_chunk).await? {
            Some(unfinished) => check = unfinished,
            None => return Ok(()),
        }
        tokio::time::sleep(SCRUB_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use std::mem::ManuallyDrop;

    use bytes::Bytes;
    use countersign_core::state::Source as _;

    use super::*;
    use crate::Storage;
    use crate::store::{NewStateFile, Progress};

    const TENANT: TenantId = TenantId([1; 8]);
    const PAGE_BYTES: usize = 4096;

    /// Whoever lacks the key can still turn any block of a page into noise.
    #[test]
    fn a_garbled_block_never_hides_a_row_from_a_tenant_that_passes_its_check() {
        let directory = tempfile::tempdir().unwrap();
        let storage = Storage::for_test(&directory);
        let keys: Vec<Key> = (0..200).map(|number| table::AUDIT.key(TENANT, &number)).collect();
        let mut file = NewStateFile::create(&storage, 0).unwrap();
        file.add_rows(keys.iter().map(|key| (key.clone(), Bytes::from(vec![7; 100]))).collect()).unwrap();
        file.finish(Progress::default(), None).unwrap().file.close().unwrap();

        let path = directory.path().join(Store::file_name(0));
        let intact = std::fs::read(&path).unwrap();
        let is_written = |page: &usize| intact[*page..][..PAGE_BYTES].iter().any(|&byte| byte != 0);
        let pages = (PAGE_BYTES..intact.len()).step_by(PAGE_BYTES).filter(is_written);

        let mut noticed = 0;
        for offset in pages.flat_map(|page| (page..page + 384).step_by(32)) {
            let mut garbled = intact.clone();
            garbled[offset] ^= 1;
            std::fs::write(&path, garbled).unwrap();
            let Ok(store) = Store::open(&storage, 0) else { continue };
            // Dropping the store would commit, and redb aborts a commit if its list of free pages is garbled.
            let store = ManuallyDrop::new(store);

            if let Err(error) = store.verify_tenant(TENANT, usize::MAX) {
                noticed += usize::from(error.is_integrity_fault());
                continue;
            }
            let snapshot = store.snapshot();
            assert!(keys.iter().all(|key| snapshot.get(key).unwrap().is_some()), "at {offset}");
        }
        assert!(noticed > 0);
    }
}
