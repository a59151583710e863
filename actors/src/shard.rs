//! One replica of one shard, for as long as its files are open.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_core::identity::{Placement, Redeem, authenticate};
use countersign_core::machine::{Answer, Command, Op, Reply};
use countersign_core::state::View;
use countersign_core::sweep::Sweep;
use countersign_core::{Code, Id, Name, Refusal, Result, TenantId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::identity::Nonces;
use crate::queue::Queue;
use crate::store::{Snapshot, Store, Writer};
use crate::tenant::Resident;
use crate::{COMMIT_TIMEOUT, CallContext, Journal, NodeContext, dispatch};

/// What a shard's tenants and their actors share.
pub(crate) struct Ground {
    pub station: Arc<NodeContext>,
    pub store: Arc<Store>,
    pub journal: Arc<dyn Journal>,
    pub queue: Queue,
    pub nonces: Nonces,
    pub leading_since: Mutex<Option<Instant>>,
}

impl Ground {
    pub fn sweep(&self) -> Sweep {
        Sweep {
            prune: self.leading_since.lock().is_some_and(|since| since.elapsed() > 3 * COMMIT_TIMEOUT),
            ..self.station.sweep()
        }
    }

    pub async fn commit(&self, command: Arc<Command>) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.queue.push(command, reply, None);
        answer.await.unwrap_or_else(|_| {
            Code::Unavailable.refuse("the shard stopped, so this may or may not have been done")
        })
    }
}

pub struct Shard {
    pub(crate) ground: Arc<Ground>,
    pub(crate) writer: Arc<Writer>,
    /// The tenants whose actors are running.
    pub(crate) residents: RwLock<BTreeMap<TenantId, Arc<Resident>>>,
}

impl Shard {
    pub fn new(station: Arc<NodeContext>, writer: Arc<Writer>, journal: Arc<dyn Journal>) -> Arc<Self> {
        let (store, queue) = (writer.store.clone(), Queue::default());
        let nonces = Nonces::start(&station, store.clone());
        Arc::new(Self {
            ground: Arc::new(Ground {
                station,
                store,
                journal,
                queue,
                nonces,
                leading_since: Mutex::default(),
            }),
            writer,
            residents: RwLock::default(),
        })
    }

    /// Does the shard's work. It ends only with the fault that the shard cannot go on from.
    pub async fn run(&self) -> Refusal {
        let Ground { station, store, journal, queue, .. } = &*self.ground;
        let mut flushes = store.flushes();
        let failed =
            async { flushes.wait_for(Result::is_err).await.ok().and_then(|state| state.clone().err()) };
        tokio::select! {
            biased;
            never = queue.feed(&**journal, store.behind.subscribe()) => never,
            never = dispatch::run(self) => never,
            Some(fault) = failed => fault,
            fault = store.scrub(&*station.host) => fault,
        }
    }

    /// Refuses all further writes, and ends the streams and waits.
    pub fn stop(&self, cause: Refusal) {
        self.ground.queue.close(cause);
        self.dismiss();
        self.residents.write().clear();
    }

    /// Ends the streams and waits, which would otherwise keep a node from stopping.
    pub fn dismiss(&self) {
        self.residents.read().values().for_each(|resident| resident.dismiss());
    }

    /// The state as far as this node has applied it, which may be behind the shard's.
    pub fn peek(&self) -> Arc<Snapshot> {
        self.ground.store.read()
    }

    /// The state with all that has been acknowledged, in which `tenant`'s rows have been summed.
    /// It may have failed that.
    async fn checked(&self, tenant: TenantId) -> Result<Arc<Snapshot>> {
        let Ground { station, store, journal, .. } = &*self.ground;
        countersign_core::planted!(ReadFromDeposedLeader => if journal.leads() { return Ok(store.read()) });
        journal.barrier().await?;
        if let Some(turn) = store.health.turn_to_check(tenant) {
            let (store, turn) = (store.clone(), turn.lock_owned().await);
            match station.host.offload(move || (store.vouch_for(tenant), turn).0).await {
                Err(fault) if fault.code != Code::IntegrityFailed => return Err(fault),
                _ => {}
            }
        }
        Ok(store.read())
    }

    /// Reads a tenant's rows as they stand, whether or not it is served here.
    pub async fn read<T>(&self, tenant: TenantId, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        let state = self.checked(tenant).await?;
        self.ground.store.health.of(tenant)?;
        read(state.view(tenant))
    }

    /// Reads a tenant's rows as they stand, even if some have failed their seals. It is for finding
    /// the way to other tenants, who must not suffer for a fault in `default`.
    pub async fn read_unchecked<T>(
        &self,
        tenant: TenantId,
        read: impl FnOnce(View<'_>) -> Result<T>,
    ) -> Result<T> {
        read(self.checked(tenant).await?.view(tenant))
    }

    /// The state as it stands, once every row of `tenant` has been summed. A copy may be made of it.
    pub async fn vouched(&self, tenant: TenantId) -> Result<Arc<Snapshot>> {
        let (state, store) = (self.checked(tenant).await?, self.ground.store.clone());
        self.ground
            .station
            .host
            .offload(move || store.examine(tenant, usize::MAX).and_then(|()| store.health.of(tenant)))
            .await?;
        Ok(state)
    }

    pub async fn commit(&self, command: Arc<Command>) -> Answer {
        self.ground.commit(command).await
    }

    /// Opens a desk for the credential that `find` names.
    pub async fn authenticate(
        &self,
        tenant: TenantId,
        find: impl FnOnce(View<'_>) -> Result<Id>,
    ) -> Result<CallContext> {
        let state = self.checked(tenant).await?;
        let view = state.view(tenant);
        let epoch = Placement::serving(view)?;
        let caller = authenticate(view, find(view)?, self.ground.station.host.now())?;
        CallContext::open(self.resident(tenant), caller, view.tenant()?, epoch).await
    }

    /// Redeems an invite, by the command `id`. Gives the names of its tenant and principal.
    pub async fn redeem(&self, tenant: TenantId, id: Id, redeem: Redeem) -> Result<(Name, Name)> {
        let host = &self.ground.station.host;
        let check = |view: View<'_>| {
            Ok((Placement::serving(view)?, redeem.check(view, host.now())?, view.tenant()?.name))
        };
        let (epoch, _, name) = self.read(tenant, check).await?;
        match self.commit(Arc::new(Command { id, tenant, epoch, op: Op::Redeem(Box::new(redeem)) })).await? {
            Reply::Redeemed { principal } => Ok((name, principal)),
            other => other.unexpected(),
        }
    }

    pub(crate) fn resident(&self, tenant: TenantId) -> Arc<Resident> {
        if let Some(resident) = self.residents.read().get(&tenant) {
            return resident.touch();
        }
        self.residents
            .write()
            .entry(tenant)
            .or_insert_with(|| Resident::start(self.ground.clone(), tenant))
            .touch()
    }
}
