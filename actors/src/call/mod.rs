//! [`CallContext`]: everything that one authenticated API call can do, whether it came by HTTP, by A2A
//! or from a peer.
//!
//! A context is normally created after a read barrier, so its reads include every write that had been
//! acknowledged when the API call arrived. For a write, the context does the expensive work in advance
//! (parsing, checking signatures, evaluating the policy) and puts the results in a command. The state
//! machine then checks that those results still hold, and makes every decision.

mod admin;
mod approval;
mod federation;
mod listing;
mod permits;
mod signed;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use countersign_core::api::{PushInfo, TestReply};
use countersign_core::base::TenantKey;
use countersign_core::base::json::parse_body;
use countersign_core::commands::dry_run::test_call;
use countersign_core::machine::{AuthenticatedOperation, Operation};
use countersign_core::model::{Caller, CommandOutput, Tenant};
use countersign_core::policy::Policy;
use countersign_core::queries::notify::push_detail;
use countersign_core::state::View;
use countersign_core::{Error, Id, Result, TenantId};
use futures_util::future::Either;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

pub use admin::{ChangeOutcome, ErasureOutcome};

use self::permits::HeldPermits;
use crate::approval::CollectorMessage;
use crate::notify::VapidKey;
use crate::tenant::{TenantActors, TenantContext, WorkKind};
use crate::{Freshness, NodeContext, SMALL_BYTES};

/// The size to give [`CallContext::offload_if_large`] for work that is expensive on any input.
const ALWAYS_OFFLOAD: usize = usize::MAX;
/// How many times a command is prepared and committed if the policy keeps changing in between.
const MAX_COMMIT_ATTEMPTS: usize = 4;
/// How long a read waits for a re-evaluation. After that it shows some requests with their earlier verdicts.
const REEVALUATION_WAIT: Duration = Duration::from_secs(1);

pub struct CallContext {
    pub caller: Arc<Caller>,
    /// The tenant's record at the time of authentication.
    pub tenant: Arc<Tenant>,
    permits: Mutex<HeldPermits>,
    /// Set once a command has taken effect. From then on, nothing may refuse the API call for lack of capacity.
    has_committed: AtomicBool,
    may_be_stale: AtomicBool,
    /// The epoch of the tenant's placement. Commands carry it, so that they fail if the tenant has moved.
    epoch: u64,
    actors: Arc<TenantActors>,
}

impl CallContext {
    pub(crate) fn new(
        actors: Arc<TenantActors>,
        caller: Caller,
        tenant: Tenant,
        epoch: u64,
        freshness: Freshness,
    ) -> Self {
        Self {
            caller: Arc::new(caller),
            tenant: Arc::new(tenant),
            permits: Mutex::default(),
            has_committed: AtomicBool::new(false),
            may_be_stale: AtomicBool::new(freshness == Freshness::Local),
            epoch,
            actors,
        }
    }

    pub(crate) async fn record_first_use(&self) -> Result<()> {
        self.execute(AuthenticatedOperation::MarkUsed).await?;
        self.has_committed.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Whether the API call has had neither a read barrier nor an answer from the state machine. A refusal
    /// may then rest on outdated state, so the call must be run again with [`Freshness::Current`].
    pub fn may_be_stale(&self) -> bool {
        self.may_be_stale.load(Ordering::Relaxed)
    }

    fn tenant_context(&self) -> &Arc<TenantContext> {
        &self.actors.context
    }

    fn has_committed(&self) -> bool {
        self.has_committed.load(Ordering::Relaxed)
    }

    /// Refuses to store more for a tenant that is filling the node's disk.
    pub fn check_disk(&self) -> Result<()> {
        self.node_context().disk_guard.check_growth(self.tenant_id())
    }

    /// Refuses to talk to anyone on behalf of a tenant that is restored and not yet activated.
    pub fn require_activated(&self) -> Result<()> {
        self.read(|view| view.counters()?.require_activated())
    }

    pub fn tenant_id(&self) -> TenantId {
        self.tenant_context().id
    }

    pub fn node_context(&self) -> &Arc<NodeContext> {
        self.tenant_context().node()
    }

    /// The tenant's signing key as it is now, which may be newer than the one in [`CallContext::tenant`].
    pub fn tenant_key(&self) -> Result<Arc<TenantKey>> {
        let tenant = self.tenant_context();
        tenant.read_unchecked(|view| Ok(tenant.signing_key(&view.tenant()?)))
    }

    /// The tenant's VAPID key, and what the caller's device is told.
    pub fn push_info(&self) -> Result<PushInfo> {
        let public_key = VapidKey::derive(self.node_context().id_key()?, self.tenant_id())?.public_key();
        Ok(PushInfo { public_key, detail: self.read(|view| push_detail(view, &self.caller))? })
    }

    /// Returns an error if the tenant has failed an integrity check.
    pub fn check_integrity(&self) -> Result<()> {
        self.tenant_context().check_integrity()
    }

    /// Runs `read` on the current thread, so it must read only a few rows.
    pub fn read<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.tenant_context().read(read)
    }

    /// Runs `read` on a blocking thread, so it may read any number of rows.
    pub async fn scan<T: Send + 'static>(
        &self,
        read: impl FnOnce(View<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_integrity()?;
        self.scan_unchecked(read).await
    }

    /// Like [`CallContext::scan`], but also works after an integrity failure, in order to diagnose it.
    pub async fn scan_unchecked<T: Send + 'static>(
        &self,
        read: impl FnOnce(View<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let caller = self.caller.clone();
        let job = move |tenant: &TenantContext| tenant.read_unchecked(|view| read(view, &caller));
        self.tenant_context().run_blocking(WorkKind::Scan, job).await
    }

    /// Runs work on a blocking thread that is expensive but reads few rows, such as evaluating the policy.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(View<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let caller = self.caller.clone();
        let job = move |tenant: &TenantContext| tenant.read(|view| work(view, &caller));
        self.tenant_context().run_blocking(WorkKind::Compute(self.lane()), job).await
    }

    /// Runs a job whose cost grows with `bytes`: immediately if that is small, and otherwise on a
    /// blocking thread, where it cannot delay other tenants.
    pub fn offload_if_large<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        // This is not an `async fn`, because the future of one would hold several copies of `job`.
        if bytes <= SMALL_BYTES {
            return Either::Left(std::future::ready(job()));
        }
        Either::Right(Box::pin(self.offload(WorkKind::Compute(self.lane()), |_| job())))
    }

    /// Runs `job` on a blocking thread. It waits for its turn, which can fail, unless a command has committed.
    async fn offload<T: Send + 'static>(
        &self,
        kind: WorkKind<'_>,
        job: impl FnOnce(&TenantContext) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.has_committed() {
            let tenant = self.tenant_context().clone();
            return self.node_context().host.offload(move || job(&tenant)).await;
        }
        self.tenant_context().run_blocking(kind, job).await
    }

    /// Parses a body as strict JSON.
    pub async fn parse<T: DeserializeOwned + Send + 'static>(&self, body: Bytes) -> Result<T> {
        self.offload_if_large(body.len(), move || Ok(parse_body(&body)?)).await
    }

    /// The tenant's compiled policy, which is at least as new as it was at authentication.
    pub async fn policy(&self) -> Result<Arc<Policy>> {
        self.tenant_context().policy(self.tenant.policy_version).await
    }

    /// Judges the call in `body`, under the policy in `body` or else the one in force.
    pub async fn test_policy(&self, body: Bytes) -> Result<TestReply> {
        let in_force = self.policy().await?;
        let caller = self.caller.clone();
        let now = self.node_context().host.now();
        let job = move |tenant: &TenantContext| {
            tenant.read(|view| test_call(view, &body, &caller.principal, &in_force, now))
        };
        self.tenant_context().run_blocking(WorkKind::PolicyTest(self.lane()), job).await
    }

    /// Runs work that judges many requests under a caller's policy. Nothing else waits for it.
    pub async fn try_policy<T: Send + 'static>(
        &self,
        work: impl FnOnce(View<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let caller = self.caller.clone();
        let job = move |tenant: &TenantContext| tenant.read(|view| work(view, &caller));
        self.tenant_context().run_blocking(WorkKind::PolicyPreview, job).await
    }

    /// Waits until every deadline that has passed is recorded and, for a moment, until no request has an
    /// outdated verdict.
    pub async fn catch_up(&self) -> Result<()> {
        let run_round = async || self.actors.collector.ask(CollectorMessage::CatchUp).await?;
        let counters = self.read(|view| view.counters())?;
        if counters.is_overdue(self.node_context().host.now()) {
            run_round().await?;
        }
        if counters.reevaluation.is_none() {
            return Ok(());
        }

        let finish_reevaluation = async {
            while self.read(|view| view.counters())?.reevaluation.is_some() {
                run_round().await?;
            }
            Ok(())
        };
        Box::pin(timeout(REEVALUATION_WAIT, finish_reevaluation)).await.unwrap_or(Ok(()))
    }

    /// Commits an operation that needs only the caller's API key, and no signature.
    pub async fn execute(&self, operation: AuthenticatedOperation) -> Result<CommandOutput> {
        self.commit(self.node_context().host.new_id(), self.authenticated(operation)).await
    }

    fn authenticated(&self, operation: AuthenticatedOperation) -> Operation {
        Operation::Authenticated(self.caller.credential.reference(), Box::new(operation))
    }

    async fn commit(&self, id: Id, operation: Operation) -> Result<CommandOutput> {
        self.check_integrity()?;

        let command = self.node_context().command(id, self.tenant_id(), self.epoch, operation);
        let answer = self.tenant_context().shard.commit(command, self.call_permit()).await;
        if matches!(answer, Ok(_) | Err(Error::Refused(_))) {
            self.may_be_stale.store(false, Ordering::Relaxed);
        }
        self.has_committed.fetch_or(answer.is_ok(), Ordering::Relaxed);
        answer
    }

    /// Commits the operation that `prepare` builds from the policy, and retries if the state machine
    /// finds it outdated. All the attempts have the same command id, so at most one takes effect.
    async fn commit_with_policy<F>(&self, prepare: impl Fn(Arc<Policy>) -> F) -> Result<CommandOutput>
    where
        F: Future<Output = Result<Operation>>,
    {
        let command_id = self.node_context().host.new_id();
        let mut policy_version = self.tenant.policy_version;
        let mut attempts = 0;
        loop {
            let policy = self.tenant_context().policy(policy_version).await?;
            let operation = prepare(policy).await?;
            attempts += 1;

            match self.commit(command_id, operation).await {
                Err(error) if error.is_outdated() && attempts < MAX_COMMIT_ATTEMPTS => {
                    policy_version = self.read(|view| view.tenant())?.policy_version;
                }
                answer => return answer,
            }
        }
    }
}
