//! A shard's state: one redb file, with a bounded overlay of recent changes in memory.
//!
//! A change is durable once it is in the journal, so the state file does not have to be written for each
//! commit. The [`Writer`] applies committed batches to the *active* overlay. From time to time it
//! *freezes* that overlay and starts a new one, and a background thread *flushes* the frozen overlay to
//! the file, in key order and in one durable transaction. This is like the memtables of an LSM tree.
//!
//! ```text
//! journal ─► writer ─► active overlay ─┐
//!                         │ freeze     │
//!                      frozen overlay ─┼─► Snapshot: the topmost layer that has a key wins
//!                         │ flush      │
//!                      state file ─────┘
//! ```
//!
//! Invariants:
//!
//! - The file always holds the exact state at some position in the journal, and records that position in
//!   the same transaction. After a crash, the journal is replayed from there.
//! - A [`Snapshot`] never changes, and contains only whole batches.
//! - At most one flush runs at a time, so there is at most one frozen overlay.
//! - After a write to the file has failed, the store stays failed and must be opened again.
//! - Every row that is read from the file is checked against its MAC. A tenant whose rows have been
//!   tampered with fails by itself, without failing the store.
//!
//! `docs/storage.md` describes the file format and the commit protocol.

mod changes;
mod compaction;
mod copy;
mod file;
mod flush;
mod flushed;
mod gaps;
mod integrity;
mod mac;
mod new_file;
mod overlay;
mod pages;
mod scrub;
mod snapshot;
mod writer;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::machine::Command;
use countersign_core::{Error, Result, TenantId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

pub use changes::{ChangeTracker, Changes, MissedChanges};
pub use copy::OutgoingCopy;
pub use file::Progress;
pub use flushed::{FlushedState, take_chunk};
pub use mac::{MacKey, MultisetHash, StoredRow, TenantHashes};
pub use new_file::NewStateFile;
pub use pages::EncryptedPages;
pub use snapshot::Snapshot;
pub use writer::Writer;

use self::changes::Trackers;
use self::compaction::Erasures;
use self::file::StateFile;
use self::integrity::IntegrityStatus;
use crate::disk::{DataFile, Storage, disk_fault};

pub struct Store {
    /// The shard's number.
    pub shard: u32,
    pub storage: Storage,
    current: RwLock<Arc<Snapshot>>,
    pub(crate) integrity: Arc<IntegrityStatus>,
    /// Held during a flush, a step of a compaction or the installation of a copy, and while the file closes.
    flush_lock: Arc<tokio::sync::Mutex<()>>,
    /// Whether the active overlay is full while the previous flush is still running.
    pub(crate) is_behind: watch::Sender<bool>,
    /// The journal position of the last flush, or the error with which the store has failed.
    flush_status: watch::Sender<Result<Bytes>>,
    /// The file that the running compaction is writing, or else why none is running.
    compaction: Mutex<Result<NewStateFile>>,
    erasures: Mutex<Erasures>,
    trackers: Mutex<Trackers>,
    changed_tenants: Mutex<BTreeSet<TenantId>>,
    /// Wakes the dispatcher, which then calls [`Store::take_changed_tenants`].
    pub(crate) tenants_changed: Notify,
}

impl Store {
    pub fn file_name(shard: u32) -> String {
        format!("shard-{shard}.store")
    }

    /// Opens a shard's state file, and creates it if it does not exist. This blocks.
    pub fn open(storage: &Storage, shard: u32) -> Result<Arc<Self>> {
        let name = Self::file_name(shard);
        let flushed = Arc::new(if storage.disk.list().map_err(disk_fault)?.contains(&name) {
            let file = DataFile::open(storage, &name)?;
            // redb trusts the structure of a page, and may panic if that is damaged.
            let open = AssertUnwindSafe(|| StateFile::open(file, name)?.read());
            catch_unwind(open).unwrap_or_else(|_| Err(flushed::damaged_page()))?
        } else {
            NewStateFile::create(storage, shard)?.finish(Progress::default(), None)?
        });
        let erasures = Erasures { oldest: flushed.header.oldest_erasure, ..Erasures::default() };
        let integrity = Arc::new(IntegrityStatus::new(flushed.tenants()));

        Ok(Arc::new(Self {
            shard,
            flush_status: watch::Sender::new(Ok(flushed.progress().position.clone())),
            current: RwLock::new(Arc::new(Snapshot::new(flushed, integrity.clone()))),
            storage: storage.clone(),
            compaction: Mutex::new(Err(compaction::not_running())),
            erasures: Mutex::new(erasures),
            trackers: Mutex::default(),
            integrity,
            flush_lock: Arc::default(),
            is_behind: watch::Sender::new(false),
            changed_tenants: Mutex::default(),
            tenants_changed: Notify::new(),
        }))
    }

    /// Returns the state as of the last batch that was applied.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.read().clone()
    }

    /// Watches the journal position of the last flush, which turns into an error if the store fails.
    pub fn flushes(&self) -> watch::Receiver<Result<Bytes>> {
        self.flush_status.subscribe()
    }

    /// Waits until any tenant fails an integrity check, and returns the error.
    pub async fn damaged(&self) -> Error {
        self.integrity.wait_for_failure().await
    }

    /// Returns an error if this store would not apply `command`, because its tenant is damaged here.
    pub fn check_applicable(&self, command: &Command) -> Result<()> {
        if writer::is_purge(command) { Ok(()) } else { self.integrity.check(command.tenant) }
    }

    /// Makes the scrubber verify every tenant's rows again, without waiting for its interval.
    pub fn request_scrub(&self) {
        self.integrity.scrub_requested.notify_one();
    }

    /// Waits for any running flush, and closes the file even if snapshots of it still exist.
    pub async fn close(self: Arc<Self>) {
        let _flush_guard = self.flush_lock.clone().lock_owned().await;
        self.fail(Error::storage("the store is closed"));

        let host = self.storage.host.clone();
        let close_files = move || {
            self.cancel_compaction();
            self.snapshot().flushed.file.close()
        };
        let _ = host.offload(close_files).await;
    }

    /// Returns the tenants that have changed since the previous call.
    pub(crate) fn take_changed_tenants(&self) -> BTreeSet<TenantId> {
        std::mem::take(&mut self.changed_tenants.lock())
    }

    fn announce_changes(&self, tenants: impl IntoIterator<Item = TenantId>) {
        self.changed_tenants.lock().extend(tenants);
        self.tenants_changed.notify_one();
    }

    /// Atomically replaces the current snapshot with a modified copy.
    fn publish(&self, modify: impl FnOnce(&mut Snapshot)) {
        let mut current = self.current.write();
        let mut next = Snapshot::clone(&current);
        modify(&mut next);
        let previous = std::mem::replace(&mut *current, Arc::new(next));

        // Freeing an overlay is slow, so release the lock first.
        drop(current);
        drop(previous);
    }

    fn set_behind(&self, is_behind: bool) {
        self.is_behind.send_if_modified(|current| {
            let changed = *current != is_behind;
            *current = is_behind;
            changed
        });
    }

    /// Announces that the file now holds the state at `position`. A failed store stays failed.
    fn record_flush(&self, position: Bytes) {
        self.flush_status.send_modify(|status| {
            if status.is_ok() {
                *status = Ok(position);
            }
        });
    }

    /// Fails the store. Only the first cause is kept.
    fn fail(&self, cause: Error) {
        self.flush_status.send_if_modified(|status| {
            let is_first_failure = status.is_ok();
            if is_first_failure {
                *status = Err(cause);
            }
            is_first_failure
        });
    }

    fn check_not_failed(&self) -> Result<()> {
        match &*self.flush_status.borrow() {
            Ok(_) => Ok(()),
            Err(cause) => Err(cause.clone()),
        }
    }
}
