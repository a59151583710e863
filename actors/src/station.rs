//! What all the shards of one node share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use countersign_core::Vault;
use countersign_core::sweep::Sweep;
use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::time::Instant;

use crate::admission::Budgets;
use crate::clock::ClockGuard;
use crate::identity::Verifiers;
use crate::supervisor::Supervisor;
use crate::{Courier, Disk, Envoy, Host};

/// How many frames a subscriber may fall behind, unless the config says.
pub const STREAM_CAPACITY: usize = 1024;

pub struct Seams {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    pub courier: Arc<dyn Courier>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// What links start with, without a final slash.
    pub public_url: String,
    /// How many frames a subscriber may fall behind.
    pub stream_capacity: usize,
    /// How many bytes a shard writes between flushes. This bounds its memory, and its replay.
    pub flush_bytes: usize,
    /// Whether outboxes run. A node that is being restored speaks to nobody.
    pub delivers: bool,
}

impl Settings {
    pub fn new(public_url: String) -> Self {
        Self { public_url, stream_capacity: STREAM_CAPACITY, flush_bytes: 32 << 20, delivers: true }
    }
}

pub struct Station {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    pub vault: Arc<Vault>,
    pub settings: Settings,
    pub(crate) courier: Arc<dyn Courier>,
    pub(crate) envoy: Arc<dyn Envoy>,
    pub(crate) supervisor: Supervisor,
    pub(crate) verifiers: Verifiers,
    pub(crate) budgets: Budgets,
    pub(crate) lags: AtomicU64,
    clock: Mutex<ClockGuard>,
}

impl Station {
    pub async fn start(
        seams: Seams,
        envoy: Arc<dyn Envoy>,
        vault: Arc<Vault>,
        settings: Settings,
    ) -> std::io::Result<Arc<Self>> {
        let Seams { host, disk, courier } = seams;
        let supervisor = Supervisor::start(host.clone()).await?;
        let verifiers = Verifiers::start(&supervisor, &host, &vault)?;
        let clock = Mutex::new(ClockGuard::new(host.now(), Instant::now()));
        let budgets = Budgets::of_node();
        Ok(Arc::new(Self {
            host,
            disk,
            vault,
            settings,
            courier,
            envoy,
            supervisor,
            verifiers,
            budgets,
            lags: AtomicU64::new(0),
            clock,
        }))
    }

    /// The actors that are running, by name.
    pub fn actors(&self) -> Vec<(String, ActorCell)> {
        self.supervisor.actors()
    }

    /// How often a subscriber has been told `lagged`.
    pub fn lags(&self) -> u64 {
        self.lags.load(Ordering::Relaxed)
    }

    pub(crate) fn sweep(&self) -> Sweep {
        self.clock.lock().sweep(self.host.now(), Instant::now())
    }
}
