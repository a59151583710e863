//! [`TenantContext`]: the limits and caches that one tenant's actors and API calls share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_core::base::TenantKey;
use countersign_core::machine::{Maintenance, Operation};
use countersign_core::model::{CommandOutput, Placement, Roster, Tenant};
use countersign_core::policy::Policy;
use countersign_core::state::View;
use countersign_core::{Error, Name, Result, TenantId};
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::timeout;

use crate::admission::{Budget, GUARANTEED_CONNECTIONS, Lane, Lanes};
use crate::shard::ShardContext;
use crate::{Host, NodeContext};

/// How long a blocking job waits for the tenant's earlier jobs of the same kind.
const BLOCKING_JOB_TIMEOUT: Duration = Duration::from_secs(30);

/// The kinds of blocking work. A tenant runs one job of each kind at a time, so it cannot occupy every
/// core. The kinds are separate so that none of them waits for another.
#[derive(Clone, Copy)]
pub(crate) enum WorkKind<'a> {
    /// Work that grows with the size of one call. Each lane has its own turn at this and the next two.
    Compute(&'a Lane),
    /// Verifying and parsing a signed body, such as a policy.
    Signed(&'a Lane),
    /// Reading a page of the pending requests.
    Inbox(&'a Lane),
    /// Trying out a policy. It takes the lane's turn at `Compute`.
    PolicyTest(&'a Lane),
    /// Trying out a policy on many requests, which can take seconds.
    PolicyPreview,
    /// Reading a page of the tenant's history.
    Scan,
    /// Compiling the policy in force.
    Compile,
    /// Judging open requests again.
    Background,
    /// Finding and encrypting pushes.
    Push,
}

struct CachedRoster {
    version: u64,
    roster: Arc<Roster>,
}

struct CachedSigningKey {
    generation: u64,
    key: Arc<TenantKey>,
}

pub(crate) struct TenantContext {
    pub id: TenantId,
    /// The epoch of the placement that this serves.
    pub epoch: u64,
    pub shard: Arc<ShardContext>,
    pub lanes: Lanes,
    pub subscribers: Arc<Budget>,
    pub long_polls: Arc<Budget>,
    pub webhook_tests: Arc<Budget>,
    /// The peers that this node could not reach when it last had a message for them.
    pub unreachable_peers: Mutex<BTreeSet<Name>>,
    pub(super) is_shutting_down: AtomicBool,
    compile_lock: Arc<AsyncMutex<()>>,
    background_lock: Arc<AsyncMutex<()>>,
    scan_lock: Arc<AsyncMutex<()>>,
    push_lock: Arc<AsyncMutex<()>>,
    preview_lock: Arc<AsyncMutex<()>>,
    cached_policy: Mutex<Arc<Policy>>,
    cached_roster: Mutex<Option<CachedRoster>>,
    cached_signing_key: Mutex<Option<CachedSigningKey>>,
}

impl TenantContext {
    pub(super) fn new(shard: Arc<ShardContext>, id: TenantId, epoch: u64) -> Self {
        let waiting_connections = || Budget::new(GUARANTEED_CONNECTIONS, shard.node.connection_pool.clone());
        Self {
            id,
            epoch,
            lanes: Lanes::new(&shard.node.byte_pool),
            subscribers: waiting_connections(),
            long_polls: waiting_connections(),
            webhook_tests: Budget::fixed(1),
            shard,
            unreachable_peers: Mutex::default(),
            is_shutting_down: AtomicBool::new(false),
            compile_lock: Arc::default(),
            background_lock: Arc::default(),
            scan_lock: Arc::default(),
            push_lock: Arc::default(),
            preview_lock: Arc::default(),
            cached_policy: Mutex::default(),
            cached_roster: Mutex::default(),
            cached_signing_key: Mutex::default(),
        }
    }

    pub fn node(&self) -> &Arc<NodeContext> {
        &self.shard.node
    }

    /// Whether streams and long polls on this node can expect to see new changes. They must end if the
    /// node is shutting down or has lost its majority.
    pub fn is_available(&self) -> bool {
        !self.is_shutting_down.load(Ordering::SeqCst) && self.shard.journal.is_connected()
    }

    pub fn record_peer_reachability(&self, peer: &Name, is_reachable: bool) {
        let mut unreachable = self.unreachable_peers.lock();
        if is_reachable {
            unreachable.remove(peer);
        } else {
            unreachable.insert(peer.clone());
        }
    }

    /// Returns an error if the tenant has failed an integrity check.
    pub fn check_integrity(&self) -> Result<()> {
        self.shard.store.integrity.check(self.id)
    }

    /// Reads this node's latest snapshot, without a read barrier. This fails if the tenant is damaged, or
    /// if this shard does not serve it.
    pub fn read<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.check_integrity()?;
        self.read_unchecked(read)
    }

    /// Like [`TenantContext::read`], but also works after an integrity failure.
    pub fn read_unchecked<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        let snapshot = self.shard.store.snapshot();
        let view = snapshot.view(self.id);
        if view.serving_epoch()? != self.epoch {
            return Err(Placement::not_served_here());
        }

        let result = read(view);
        // The read may have found a row missing, which only the multiset hashes can confirm as damage.
        if result.as_ref().is_err_and(|error| error.is_integrity_fault()) {
            self.shard.store.request_scrub();
        }
        result
    }

    /// Runs `job` on a blocking thread, after the tenant's earlier jobs of the same kind.
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        kind: WorkKind<'_>,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lock = match kind {
            WorkKind::Compute(lane) | WorkKind::PolicyTest(lane) => lane.compute_lock.clone(),
            WorkKind::Signed(lane) => lane.signed_lock.clone(),
            WorkKind::Inbox(lane) => lane.inbox_lock.clone(),
            WorkKind::Compile => self.compile_lock.clone(),
            WorkKind::Background => self.background_lock.clone(),
            WorkKind::Scan => self.scan_lock.clone(),
            WorkKind::PolicyPreview => self.preview_lock.clone(),
            WorkKind::Push => self.push_lock.clone(),
        };
        let Ok(guard) = timeout(BLOCKING_JOB_TIMEOUT, lock.lock_owned()).await else {
            return Err(Error::overloaded("this tenant has too much work under way: try again shortly"));
        };

        let tenant = self.clone();
        let job = move || {
            // The thread holds the lock, because the job continues even if this future is dropped.
            let _guard = guard;
            job(&tenant)
        };
        // Compiling a policy can keep a core busy for a second, and should not slow the shard's writer.
        let may_compile = matches!(
            kind,
            WorkKind::Signed(_) | WorkKind::Compile | WorkKind::PolicyTest(_) | WorkKind::PolicyPreview
        );
        let spawn = if may_compile { Host::spawn_at_low_priority } else { Host::spawn_blocking };
        self.node().host.offload_with(spawn, job).await
    }

    /// Returns the compiled policy, at `min_version` or newer. Each version is compiled only once.
    pub async fn policy(self: &Arc<Self>, min_version: u64) -> Result<Arc<Policy>> {
        if let Some(policy) = self.cached_policy(min_version) {
            return Ok(policy);
        }

        let compile = move |tenant: &Self| {
            // Another job may have compiled the policy while this one waited.
            if let Some(policy) = tenant.cached_policy(min_version) {
                return Ok(policy);
            }
            let policy = Arc::new(tenant.read(|view| view.compile_policy())?);
            *tenant.cached_policy.lock() = policy.clone();
            Ok(policy)
        };
        self.run_blocking(WorkKind::Compile, compile).await
    }

    fn cached_policy(&self, min_version: u64) -> Option<Arc<Policy>> {
        let policy = self.cached_policy.lock().clone();
        (policy.version() >= min_version).then_some(policy)
    }

    /// Returns the roster of principals as of `view`. The most recently used version is cached.
    pub fn roster(&self, view: View<'_>) -> Result<Arc<Roster>> {
        let version = view.counters()?.identity_version;
        if let Some(cached) = &*self.cached_roster.lock()
            && cached.version == version
        {
            return Ok(cached.roster.clone());
        }

        let roster = Arc::new(view.roster()?);
        *self.cached_roster.lock() = Some(CachedRoster { version, roster: roster.clone() });
        Ok(roster)
    }

    /// Returns the signing key in the tenant's `record`. The most recently used key is cached.
    pub fn signing_key(&self, record: &Tenant) -> Arc<TenantKey> {
        let generation = record.key_generation();
        if let Some(cached) = &*self.cached_signing_key.lock()
            && cached.generation == generation
        {
            return cached.key.clone();
        }

        let key = Arc::new(record.key());
        *self.cached_signing_key.lock() = Some(CachedSigningKey { generation, key: key.clone() });
        key
    }

    /// Commits an operation that the node performs by itself, on behalf of no caller.
    pub async fn commit_maintenance(&self, operation: Maintenance) -> Result<CommandOutput> {
        let id = self.node().host.new_id();
        let epoch = self.read(|view| view.serving_epoch())?;
        let command = self.node().command(id, self.id, epoch, Operation::Maintenance(operation));
        self.shard.commit(command, None).await
    }
}
