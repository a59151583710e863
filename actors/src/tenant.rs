//! A tenant that is in use: its actors, its limits, and what is costly to read again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_core::identity::{Placement, Roster, TenantKey};
use countersign_core::machine::{Answer, Chore, Command, Op};
use countersign_core::policy::Policy;
use countersign_core::state::View;
use countersign_core::{Code, Result, TenantId};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::admission::{Budgets, Seats};
use crate::approval::{Collect, Collector, Fan, FanOut};
use crate::shard::Ground;
use crate::supervisor::{Handle, Scope};

/// How long work waits for its tenant's turn.
const TURN_LIMIT: Duration = Duration::from_secs(30);

/// Work that takes long. A tenant has one turn for each kind, so that it cannot take every core, and
/// so that no scan keeps a vote or a revocation waiting.
#[derive(Clone, Copy)]
pub(crate) enum Long {
    /// It grows with one call, or one policy.
    Job,
    /// It grows with the tenant's rows.
    Scan,
}

/// What a tenant's actors share.
pub(crate) struct Tenancy {
    pub id: TenantId,
    pub ground: Arc<Ground>,
    pub budgets: Budgets,
    /// For those who may decide, who must get through however the others fill theirs.
    pub reserve: Budgets,
    pub subscribers: Seats,
    pub waiters: Seats,
    pub webhook_tests: Seats,
    /// Set when the node is stopping, to end streams and waits.
    pub dismissed: AtomicBool,
    turns: [Arc<Semaphore>; 2],
    policy: Mutex<Arc<Policy>>,
    roster: Mutex<Option<(u64, Arc<Roster>)>>,
    key: OnceLock<Arc<TenantKey>>,
}

impl Tenancy {
    /// Reads the tenant as this node has it, even if some of its records have failed their seals.
    pub fn inspect<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        let state = self.ground.store.read();
        let view = state.view(self.id);
        Placement::serving(view)?;
        read(view).inspect_err(|fault| {
            if fault.code == Code::IntegrityFailed {
                self.ground.store.suspect();
            }
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.ground.store.health.of(self.id)?;
        self.inspect(read)
    }

    /// Runs a job that may take long, off the threads that serve calls and in this tenant's turn.
    pub async fn at_length<T: Send + 'static>(
        self: &Arc<Self>,
        kind: Long,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (tenancy, turn) = (self.clone(), self.turns[kind as usize].clone().acquire_owned());
        let Ok(turn) = tokio::time::timeout(TURN_LIMIT, turn).await else {
            return Code::Unavailable.refuse(
                "this tenant has too much under way, so a write may or may not have happened: try again",
            );
        };
        self.ground.station.host.offload(move || job(&tenancy).inspect(|_| drop(turn))).await
    }

    /// The policy in force, compiled once for each version. It is no older than `version`.
    pub async fn policy(self: &Arc<Self>, version: u64) -> Result<Arc<Policy>> {
        let cached = move |tenancy: &Self| {
            Some(tenancy.policy.lock().clone()).filter(|policy| policy.version() >= version)
        };
        if let Some(policy) = cached(self) {
            return Ok(policy);
        }
        self.at_length(Long::Job, move |tenancy| {
            let policy = cached(tenancy).map_or_else(|| tenancy.read(Policy::load).map(Arc::new), Ok)?;
            *tenancy.policy.lock() = policy.clone();
            Ok(policy)
        })
        .await
    }

    pub fn roster(&self, view: View<'_>) -> Result<Arc<Roster>> {
        let version = view.ledger()?.roster;
        if let Some((_, roster)) = self.roster.lock().as_ref().filter(|(cached, _)| *cached == version) {
            return Ok(roster.clone());
        }
        let roster = Arc::new(Roster::load(view)?);
        *self.roster.lock() = Some((version, roster.clone()));
        Ok(roster)
    }

    pub fn key(&self) -> Result<&Arc<TenantKey>> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let tenant = self.inspect(|view| view.tenant())?;
        let key = TenantKey::open(&self.ground.station.vault, self.id, &tenant.name, &tenant.signing_key)?;
        Ok(self.key.get_or_init(|| Arc::new(key)))
    }

    /// Commits some of the node's own work.
    pub async fn chore(&self, chore: Chore) -> Answer {
        let (id, epoch) = (self.ground.station.host.new_id(), self.read(Placement::serving)?);
        self.ground.commit(Arc::new(Command { id, tenant: self.id, epoch, op: Op::Chore(chore) })).await
    }

    /// Whether streams and waits on this node can still be relied on.
    pub fn is_current(&self) -> bool {
        !self.dismissed.load(Ordering::SeqCst) && self.ground.journal.is_connected()
    }
}

/// A tenant's actors, which stop when this is dropped.
pub(crate) struct Resident {
    pub tenancy: Arc<Tenancy>,
    pub collector: Handle<Collect>,
    fan_out: OnceLock<Handle<Fan>>,
    used: AtomicBool,
}

impl Resident {
    pub fn start(ground: Arc<Ground>, id: TenantId) -> Arc<Self> {
        let tenancy = Arc::new(Tenancy {
            id,
            ground,
            budgets: Budgets::of_tenant(),
            reserve: Budgets::of_tenant(),
            subscribers: Seats::default(),
            waiters: Seats::default(),
            webhook_tests: Seats::default(),
            dismissed: AtomicBool::new(false),
            turns: [(); 2].map(|()| Arc::new(Semaphore::new(1))),
            policy: Mutex::default(),
            roster: Mutex::default(),
            key: OnceLock::new(),
        });
        let supervisor = &tenancy.ground.station.supervisor;
        let collector =
            supervisor.supervise(format!("collector {id}"), Scope::Tenant, Collector(tenancy.clone()));
        Arc::new(Self { tenancy, collector, fan_out: OnceLock::new(), used: AtomicBool::new(true) })
    }

    pub fn fan_out(&self) -> &Handle<Fan> {
        let Tenancy { id, ground, .. } = &*self.tenancy;
        self.fan_out.get_or_init(|| {
            ground.station.supervisor.supervise(
                format!("fan-out {id}"),
                Scope::Tenant,
                FanOut(self.tenancy.clone()),
            )
        })
    }

    pub fn touch(self: &Arc<Self>) -> Arc<Self> {
        self.used.store(true, Ordering::Relaxed);
        self.clone()
    }

    /// Whether it is in use, or has been since this was last asked. One whose actors have been given
    /// up on is dismissed, so that the next call starts new ones.
    pub fn stays(self: &Arc<Self>) -> bool {
        if self.collector.is_abandoned() || self.fan_out.get().is_some_and(Handle::is_abandoned) {
            self.dismiss();
            return false;
        }
        self.used.swap(false, Ordering::Relaxed) || Arc::strong_count(self) > 1
    }

    /// Has those who wait on the tenant look at it again.
    pub fn changed(&self) {
        if self.tenancy.subscribers.taken() > 0 {
            self.fan_out().tell(Fan::Changed);
        }
        if self.tenancy.waiters.taken() > 0 {
            self.collector.tell(Collect::Changed);
        }
    }

    /// Has what is due done: deadlines, a review, deliveries.
    pub fn work(&self) {
        self.collector.tell(Collect::Work);
    }

    pub fn dismiss(&self) {
        self.tenancy.dismissed.store(true, Ordering::SeqCst);
        self.changed();
    }
}
