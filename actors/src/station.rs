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
use crate::{Disk, Host, PeerTransport, WebhookSender};

/// How many frames a subscriber may fall behind, unless the config says.
pub const DEFAULT_STREAM_CAPACITY: usize = 1024;

pub struct Environment {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    pub webhook_sender: Arc<dyn WebhookSender>,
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
    pub deliveries_enabled: bool,
}

impl Settings {
    pub fn new(public_url: String) -> Self {
        Self {
            public_url,
            stream_capacity: DEFAULT_STREAM_CAPACITY,
            flush_bytes: 32 << 20,
            deliveries_enabled: true,
        }
    }
}

pub struct NodeContext {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    pub vault: Arc<Vault>,
    pub settings: Settings,
    pub(crate) webhook_sender: Arc<dyn WebhookSender>,
    pub(crate) envoy: Arc<dyn PeerTransport>,
    pub(crate) supervisor: Supervisor,
    pub(crate) verifiers: Verifiers,
    pub(crate) budgets: Budgets,
    pub(crate) lags: AtomicU64,
    clock: Mutex<ClockGuard>,
}

impl NodeContext {
    pub async fn start(
        environment: Environment,
        envoy: Arc<dyn PeerTransport>,
        vault: Arc<Vault>,
        settings: Settings,
    ) -> std::io::Result<Arc<Self>> {
        let Environment { host, disk, webhook_sender } = environment;
        let supervisor = Supervisor::start(host.clone()).await?;
        let verifiers = Verifiers::start(&supervisor, &host, &vault)?;
        let clock = Mutex::new(ClockGuard::new(host.now(), Instant::now()));
        let budgets = Budgets::of_node();
        Ok(Arc::new(Self {
            host,
            disk,
            vault,
            settings,
            webhook_sender,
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
    pub fn lag_count(&self) -> u64 {
        self.lags.load(Ordering::Relaxed)
    }

    pub(crate) fn sweep(&self) -> Sweep {
        self.clock.lock().sweep(self.host.now(), Instant::now())
    }
}
