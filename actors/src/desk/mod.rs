//! The desk: all that one authenticated call can do, whichever way it came in.
//!
//! A desk is opened on a state that holds everything acknowledged so far, so what it reads is never
//! stale. It does a call's costly work ahead, and leaves every decision to the state machine.

mod admin;
mod approval;
mod federation;
mod room;
mod signed;

use std::sync::Arc;

use bytes::Bytes;
use countersign_core::identity::{Caller, Tenant, TenantKey};
use countersign_core::machine::{Answer, Called, Command, Op};
use countersign_core::policy::Policy;
use countersign_core::state::View;
use countersign_core::{Code, Id, Result, TenantId, json};
use futures_util::future::Either;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub use admin::ChangeOutcome;

use self::room::Room;
use crate::NodeContext;
use crate::approval::Collect;
use crate::tenant::{Long, Resident, Tenancy};

/// Work on more bytes than this is done off the threads that serve calls.
const SMALL: usize = 16 << 10;
/// How often a command is prepared again because the policy changed under it.
const PREPARATIONS: usize = 4;

pub struct CallContext {
    pub caller: Arc<Caller>,
    /// As it stood when the desk was opened.
    pub tenant: Arc<Tenant>,
    room: Mutex<Room>,
    epoch: u64,
    resident: Arc<Resident>,
}

impl CallContext {
    pub(crate) async fn open(
        resident: Arc<Resident>,
        caller: Caller,
        tenant: Tenant,
        epoch: u64,
    ) -> Result<Self> {
        let desk = Self {
            caller: Arc::new(caller),
            tenant: Arc::new(tenant),
            room: Mutex::default(),
            epoch,
            resident,
        };
        if desk.caller.credential.unused {
            Box::pin(desk.execute(Called::FirstUse)).await?;
        }
        Ok(desk)
    }

    fn tenancy(&self) -> &Arc<Tenancy> {
        &self.resident.tenancy
    }

    pub fn tenant_id(&self) -> TenantId {
        self.tenancy().id
    }

    pub fn node_context(&self) -> &Arc<NodeContext> {
        &self.tenancy().ground.station
    }

    pub fn tenant_key(&self) -> Result<&Arc<TenantKey>> {
        self.tenancy().key()
    }

    /// Refuses a tenant whose records have failed their seals.
    pub fn check_integrity(&self) -> Result<()> {
        self.tenancy().ground.store.health.of(self.tenant_id())
    }

    /// Reads a few rows.
    pub fn read<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.tenancy().read(read)
    }

    /// Reads any number of rows.
    pub async fn scan<T: Send + 'static>(
        &self,
        read: impl FnOnce(View<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_integrity()?;
        self.scan_unchecked(read).await
    }

    /// As [`CallContext::scan`], but also of a tenant that has failed: for what helps to find out why.
    pub async fn scan_unchecked<T: Send + 'static>(
        &self,
        read: impl FnOnce(View<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let caller = self.caller.clone();
        self.tenancy().at_length(Long::Scan, move |tenancy| tenancy.inspect(|view| read(view, &caller))).await
    }

    /// Does what is costly but reads few rows, such as judging a call.
    pub async fn compute<T: Send + 'static>(
        &self,
        job: impl FnOnce(View<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let caller = self.caller.clone();
        self.tenancy().at_length(Long::Job, move |tenancy| tenancy.read(|view| job(view, &caller))).await
    }

    /// Does work that grows with `bytes`, where that holds up no other tenant.
    ///
    /// It is no `async fn`, whose future would hold several copies of `job` in every call.
    pub fn offload_if_large<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        match bytes <= SMALL {
            true => Either::Left(std::future::ready(job())),
            false => Either::Right(Box::pin(self.tenancy().at_length(Long::Job, |_| job()))),
        }
    }

    /// Reads a body as strict JSON.
    pub async fn parse<T: DeserializeOwned + Send + 'static>(&self, body: Bytes) -> Result<T> {
        self.offload_if_large(body.len(), move || json::read_body(&body)).await
    }

    /// The policy in force.
    pub async fn policy(&self) -> Result<Arc<Policy>> {
        self.policy_for(0).await
    }

    /// The policy for a command's first, or a later, preparation.
    async fn policy_for(&self, preparation: usize) -> Result<Arc<Policy>> {
        let version = if preparation == 0 {
            self.tenant.policy_version
        } else {
            self.read(|view| view.tenant())?.policy_version
        };
        self.tenancy().policy(version).await
    }

    /// Returns once no deadline has passed unrecorded, and no request shows an old verdict.
    pub async fn catch_up(&self) -> Result<()> {
        let ledger = self.read(|view| view.ledger())?;
        if ledger.review.is_some() || ledger.is_overdue(self.node_context().host.now()) {
            self.resident.collector.ask(Collect::CatchUp).await??;
        }
        Ok(())
    }

    async fn commit(&self, id: Id, op: Op) -> Answer {
        self.check_integrity()?;
        let command = Arc::new(Command { id, tenant: self.tenant_id(), epoch: self.epoch, op });
        self.resident.collector.ask(|reply| Collect::Propose(command.clone(), reply, self.pass())).await?
    }

    fn called(&self, called: Called) -> Op {
        Op::Called(self.caller.credential.reference(), Box::new(called))
    }

    /// Does what the caller's key alone allows.
    pub async fn execute(&self, called: Called) -> Answer {
        self.commit(self.node_context().host.new_id(), self.called(called)).await
    }

    /// Commits a command that carries a verdict. Each preparation has the same id, so that only
    /// one can take effect.
    async fn judged<F: Future<Output = Result<Op>>>(&self, prepare: impl Fn(Arc<Policy>) -> F) -> Answer {
        let (id, mut preparation) = (self.node_context().host.new_id(), 0);
        loop {
            let op = prepare(self.policy_for(preparation).await?).await?;
            preparation += 1;
            match self.commit(id, op).await {
                Err(fault) if fault.code == Code::Outdated && preparation < PREPARATIONS => {}
                answer => return answer,
            }
        }
    }
}
