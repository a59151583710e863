//! A shard's state: one redb file, beneath a bounded overlay in memory.
//!
//! The journal is what makes a change durable. The writer applies it to the overlay, which reads
//! consult, and now and then flushes that to the file in key order, in one durable commit. After a
//! crash the file is as of its last flush, and the journal replays the rest.

mod copy;
mod file;
mod gaps;
mod health;
mod overlay;
mod snapshot;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use countersign_core::machine::Command;
use countersign_core::{Code, Refusal, Result, TenantId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

pub use copy::{Incoming, Sums};
pub use file::{FORMAT, Flushed, disk_fault, open_database};
pub use snapshot::Snapshot;
pub use writer::Writer;

use self::file::File;
use self::health::Health;
use crate::NodeContext;

pub struct Store {
    pub shard: u32,
    file: File,
    current: RwLock<Arc<Snapshot>>,
    pub(crate) health: Arc<Health>,
    /// Held while the file is being written.
    flushing: Arc<tokio::sync::Mutex<()>>,
    /// Whether the overlay is full, and waits for the flush of the one before it.
    pub(crate) behind: watch::Sender<bool>,
    /// The mark of the last flush, or why the file can no longer be trusted.
    flushes: watch::Sender<Result<Bytes>>,
    touched: Mutex<BTreeSet<TenantId>>,
    pub(crate) published: Notify,
}

impl Store {
    pub fn file_name(shard: u32) -> String {
        format!("shard-{shard}.state")
    }

    /// Opens a shard's file, making it if there is none. This blocks.
    pub fn open(station: &NodeContext, shard: u32) -> Result<Arc<Self>> {
        let file = File::open(&*station.disk, station.vault.clone(), shard)?;
        let flushed = Arc::new(file.read()?);
        let health = Arc::new(Health::new(flushed.tenants()));
        Ok(Arc::new(Self {
            shard,
            flushes: watch::Sender::new(Ok(flushed.mark().clone())),
            current: RwLock::new(Arc::new(Snapshot::of(flushed, health.clone()))),
            file,
            health,
            flushing: Arc::default(),
            behind: watch::Sender::new(false),
            touched: Mutex::default(),
            published: Notify::new(),
        }))
    }

    /// The state as of the last batch that was applied. It never changes.
    pub fn read(&self) -> Arc<Snapshot> {
        self.current.read().clone()
    }

    pub fn flushes(&self) -> watch::Receiver<Result<Bytes>> {
        self.flushes.subscribe()
    }

    /// Waits until a tenant's records are found to have been changed behind the node's back.
    pub async fn damaged(&self) -> Refusal {
        self.health.damaged().await
    }

    /// Refuses a command that this store would not apply, since its tenant has failed here.
    pub fn would_apply(&self, command: &Command) -> Result<()> {
        if writer::purges(command) { Ok(()) } else { self.health.of(command.tenant) }
    }

    /// Has every tenant's rows summed again, soon.
    pub fn suspect(&self) {
        self.health.suspicion.notify_one();
    }

    /// Lets go of the file, whoever may still be reading it.
    pub async fn close(self: Arc<Self>, station: &NodeContext) {
        let _quiet = self.flushing.clone().lock_owned().await;
        self.fail(Code::Storage.because("the store is closed"));
        station.host.offload(move || self.file.close()).await.ok();
    }

    fn set_behind(&self, now: bool) {
        self.behind.send_if_modified(|behind| std::mem::replace(behind, now) != now);
    }

    fn check(&self) -> Result<()> {
        self.flushes.borrow().as_ref().map(drop).map_err(Refusal::clone)
    }

    fn fail(&self, cause: Refusal) {
        self.flushes.send_if_modified(|state| state.is_ok() && std::mem::replace(state, Err(cause)).is_ok());
    }

    fn update(&self, change: impl FnOnce(&mut Snapshot)) {
        let mut current = self.current.write();
        let mut next = Snapshot::clone(&current);
        change(&mut next);
        let old = std::mem::replace(&mut *current, Arc::new(next));
        // Freeing an overlay takes a while, and readers need not wait for that.
        drop(current);
        drop(old);
    }

    fn announce(&self, tenants: impl IntoIterator<Item = TenantId>) {
        self.touched.lock().extend(tenants);
        self.published.notify_one();
    }

    /// The tenants that have changed since this was last asked.
    pub(crate) fn take_touched(&self) -> BTreeSet<TenantId> {
        std::mem::take(&mut self.touched.lock())
    }
}
