//! [`NodeContext`]: the settings and services that all the shards of one node share.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use countersign_core::commands::sweep::Sweep;
use countersign_core::machine::{self, Command, Operation};
use countersign_core::model::TenantCounters;
use countersign_core::{Error, Id, IdKey, Label, Result, TenantId, Timestamp};
use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::time::Instant;

use crate::admission::{BYTES_PER_NODE, Pool};
use crate::clock_guard::ClockGuard;
use crate::disk_guard::DiskGuard;
use crate::identity::VerifierPool;
use crate::supervisor::Supervisor;
use crate::{
    Disk, Host, HttpClient, Keyring, OutboundRequest, OutboundResponse, PeerTransport, Storage, resolving_for,
};

/// The default of [`Settings::stream_capacity`].
pub const DEFAULT_STREAM_CAPACITY: usize = 1024;

/// The outside world of a node, which is either real or simulated.
pub struct Environment {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    pub http_client: Arc<dyn HttpClient>,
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
    /// The newest version of the commands that the node knows. The simulation lowers it to play an older
    /// release.
    pub version: u32,
    /// How many long polls and streams the tenants may have in all, beyond the few that each is guaranteed.
    pub max_waiting_connections: usize,
    /// How many bytes of the disk to keep free, if not the default.
    pub disk_reserve: Option<u64>,
}

impl Settings {
    pub fn new(public_url: String) -> Self {
        Self {
            public_url,
            stream_capacity: DEFAULT_STREAM_CAPACITY,
            flush_bytes: 32 << 20,
            version: machine::VERSION,
            max_waiting_connections: 49_152,
            disk_reserve: None,
        }
    }
}

pub struct NodeContext {
    pub host: Arc<dyn Host>,
    pub storage: Storage,
    pub keyring: Arc<Keyring>,
    pub settings: Settings,
    http_client: Arc<dyn HttpClient>,
    pub(crate) peer_transport: Arc<dyn PeerTransport>,
    pub(crate) supervisor: Supervisor,
    pub(crate) verifiers: VerifierPool,
    pub(crate) byte_pool: Arc<Pool>,
    pub(crate) connection_pool: Arc<Pool>,
    pub(crate) disk_guard: Arc<DiskGuard>,
    pub(crate) lag_count: AtomicU64,
    clock_guard: Mutex<ClockGuard>,
    id_key: OnceLock<IdKey>,
    /// The newest version of the commands that every node is known to know.
    cluster_version: AtomicU32,
}

impl NodeContext {
    /// Starts the supervisor and the verifiers.
    pub async fn start(
        environment: Environment,
        peer_transport: Arc<dyn PeerTransport>,
        keyring: Arc<Keyring>,
        settings: Settings,
    ) -> std::io::Result<Arc<Self>> {
        let Environment { host, disk, http_client } = environment;
        let supervisor = Supervisor::start(host.clone()).await?;
        let verifiers = VerifierPool::start(&supervisor, &host)?;
        let clock_guard = Mutex::new(ClockGuard::new(host.now(), Instant::now()));

        Ok(Arc::new(Self {
            byte_pool: Pool::new(BYTES_PER_NODE),
            connection_pool: Pool::new(settings.max_waiting_connections),
            disk_guard: Arc::new(DiskGuard::new(disk.clone(), settings.disk_reserve)),
            storage: Storage { disk, keyring: keyring.clone(), host: host.clone() },
            host,
            keyring,
            settings,
            http_client,
            peer_transport,
            supervisor,
            verifiers,
            lag_count: AtomicU64::new(0),
            clock_guard,
            id_key: OnceLock::new(),
            cluster_version: AtomicU32::new(machine::BASE_VERSION),
        }))
    }

    /// The cluster's id key. A node has it as soon as it has a replica.
    pub fn id_key(&self) -> Result<&IdKey> {
        self.id_key.get().ok_or_else(|| Error::unavailable("the node is starting: try again shortly"))
    }

    /// Sets the id key unless the node already has one, and returns the key that it has now.
    pub fn adopt_id_key(&self, key: IdKey) -> &IdKey {
        self.id_key.get_or_init(|| key)
    }

    pub fn raise_cluster_version(&self, version: u32) {
        self.cluster_version.fetch_max(version, Ordering::Relaxed);
    }

    /// Fails if some node of the cluster may not know the commands of `version`, which must then not be proposed.
    pub fn check_cluster_knows(&self, version: u32) -> Result<()> {
        if self.cluster_knows(version) {
            return Ok(());
        }
        Err(Error::unavailable(
            "this needs a release that not every node of the cluster is known to run: upgrade and start them all",
        ))
    }

    pub(crate) fn cluster_knows(&self, version: u32) -> bool {
        version <= self.cluster_version.load(Ordering::Relaxed)
    }

    /// A command under the newest rules that the whole cluster knows.
    pub(crate) fn command(&self, id: Id, tenant: TenantId, epoch: u64, operation: Operation) -> Arc<Command> {
        let rules_version = self.cluster_knows(machine::RULES_VERSION).then_some(machine::RULES_VERSION);
        Arc::new(Command { id, tenant, epoch, operation, rules_version })
    }

    pub(crate) fn can_summarize(&self, counters: &TenantCounters) -> bool {
        counters.next_summary_block().is_some() && self.cluster_knows(machine::SUMMARY_BLOCKS_VERSION)
    }

    /// When the tenant with `counters` next needs maintenance, given that it is `now`.
    pub(crate) fn next_maintenance(&self, counters: &TenantCounters, now: Timestamp) -> Option<Timestamp> {
        if self.can_summarize(counters) { Some(Timestamp::default()) } else { counters.next_maintenance(now) }
    }

    /// Fails if this release cannot apply the commands of `version`, or read the records that they wrote.
    pub fn check_knows(&self, version: u32) -> Result<()> {
        let known = self.settings.version;
        if version <= known {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "the data has commands of version {version}, and this release knows only {known}: upgrade this node"
        )))
    }

    /// Calls a URL that `tenant` has given. Its DNS lookups can hold up only that tenant's other calls.
    pub async fn send_for(
        &self,
        tenant: TenantId,
        request: OutboundRequest,
    ) -> Result<OutboundResponse, Label> {
        resolving_for(&tenant.0, self.http_client.send(request)).await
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
