//! [`NodeContext`]: the settings and services that all the shards of one node share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use countersign_core::Keyring;
use countersign_core::commands::sweep::Sweep;
use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::time::Instant;

use crate::admission::Budgets;
use crate::clock_guard::ClockGuard;
use crate::identity::VerifierPool;
use crate::supervisor::Supervisor;
use crate::{Disk, Host, PeerTransport, WebhookSender};

/// The default of [`Settings::stream_capacity`].
pub const DEFAULT_STREAM_CAPACITY: usize = 1024;

/// The outside world of a node, which is either real or simulated.
pub struct Environment {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    pub webhook_sender: Arc<dyn WebhookSender>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The base URL of links to this node, without a trailing slash.
    pub public_url: String,
    /// How many frames a subscriber may fall behind before it is told `lagged`.
    pub stream_capacity: usize,
    /// How many bytes a shard writes before it starts a flush. This bounds the shard's memory, and the
    /// part of its journal that is replayed after a crash.
    pub flush_bytes: usize,
    /// Whether the node sends webhooks and peer messages. This is off while a backup is being restored.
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
    pub keyring: Arc<Keyring>,
    pub settings: Settings,
    pub(crate) webhook_sender: Arc<dyn WebhookSender>,
    pub(crate) peer_transport: Arc<dyn PeerTransport>,
    pub(crate) supervisor: Supervisor,
    pub(crate) verifiers: VerifierPool,
    pub(crate) budgets: Budgets,
    pub(crate) lag_count: AtomicU64,
    clock_guard: Mutex<ClockGuard>,
}

impl NodeContext {
    /// Starts the supervisor and the verifiers.
    pub async fn start(
        environment: Environment,
        peer_transport: Arc<dyn PeerTransport>,
        keyring: Arc<Keyring>,
        settings: Settings,
    ) -> std::io::Result<Arc<Self>> {
        let Environment { host, disk, webhook_sender } = environment;
        let supervisor = Supervisor::start(host.clone()).await?;
        let verifiers = VerifierPool::start(&supervisor, &host, &keyring)?;
        let clock_guard = Mutex::new(ClockGuard::new(host.now(), Instant::now()));

        Ok(Arc::new(Self {
            host,
            disk,
            keyring,
            settings,
            webhook_sender,
            peer_transport,
            supervisor,
            verifiers,
            budgets: Budgets::for_node(),
            lag_count: AtomicU64::new(0),
            clock_guard,
        }))
    }

    /// Lists the running actors with their names.
    pub fn actors(&self) -> Vec<(String, ActorCell)> {
        self.supervisor.actors()
    }

    /// How many `lagged` frames this node has sent.
    pub fn lag_count(&self) -> u64 {
        self.lag_count.load(Ordering::Relaxed)
    }

    /// Returns a sweep that deletes only by the time that the [`ClockGuard`] trusts.
    pub(crate) fn sweep_command(&self) -> Sweep {
        self.clock_guard.lock().sweep_command(self.host.now(), Instant::now())
    }
}
