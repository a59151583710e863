//! [`Shard`]: this node's replica of one shard, and the entry point for reading and writing its tenants.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_core::commands::identity::Redeem;
use countersign_core::commands::sign_in::{SignIn, VerifiedToken};
use countersign_core::commands::sweep::Sweep;
use countersign_core::machine::{Command, Operation};
use countersign_core::model::{CommandOutput, NewCredential, StoredSso};
use countersign_core::state::View;
use countersign_core::{Error, Id, Name, Result, TenantId};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use crate::identity::NonceCache;
use crate::queue::CommitQueue;
use crate::store::{Snapshot, Store, Writer};
use crate::tenant::TenantActors;
use crate::{COMMIT_TIMEOUT, CallContext, Journal, NodeContext, Permit, dispatcher};

/// The parts of a shard that its tenants' actors use. This is separate from [`Shard`], which owns those
/// actors, to avoid a reference cycle.
pub(crate) struct ShardContext {
    pub node: Arc<NodeContext>,
    pub store: Arc<Store>,
    pub journal: Arc<dyn Journal>,
    queue: CommitQueue,
    pub nonce_cache: NonceCache,
    /// When this node became the leader, or `None` if it is not the leader.
    leader_since: Mutex<Option<Instant>>,
}

impl ShardContext {
    pub fn record_leadership(&self, is_leader: bool) {
        let mut leader_since = self.leader_since.lock();
        if is_leader {
            leader_since.get_or_insert_with(Instant::now);
        } else {
            *leader_since = None;
        }
    }

    pub fn sweep_command(&self) -> Sweep {
        // A new leader's clock may be ahead of the previous leader's. It must not prune the results of
        // commands until every retry of a command from before the election has timed out.
        let may_prune = self.leader_since.lock().is_some_and(|since| since.elapsed() > 3 * COMMIT_TIMEOUT);
        Sweep { may_prune, ..self.node.sweep_command() }
    }

    /// Commits a command. The permit stays held for as long as the command is queued.
    pub async fn commit(&self, command: Arc<Command>, permit: Option<Arc<Permit>>) -> Result<CommandOutput> {
        // An update of the plan is how the cluster's version is raised in the first place.
        if !matches!(command.operation, Operation::UpdatePlan(_)) {
            self.node.check_cluster_knows(command.version())?;
        }
        self.queue.commit(command, permit).await
    }
}

/// How new the state must be against which an API call is authenticated and prepared.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// It has every acknowledged write. In a cluster, that costs a round trip to a majority.
    Current,
    /// It is whatever this replica has applied. That suits an API call which only commits one command,
    /// because the state machine checks everything again. See [`CallContext::may_be_stale`].
    Local,
}

/// A running replica. If its files have to be reopened, a new `Shard` replaces it.
pub struct Shard {
    pub(crate) context: Arc<ShardContext>,
    pub(crate) writer: Arc<Writer>,
    /// The tenants whose actors are running.
    pub(crate) active_tenants: RwLock<BTreeMap<TenantId, Arc<TenantActors>>>,
    /// The tenants whose rotated signing key may not be in the directory yet. The dispatcher maintains this.
    pub(crate) unpublished_keys: Mutex<BTreeSet<TenantId>>,
}

impl Shard {
    pub fn new(node: Arc<NodeContext>, writer: Arc<Writer>, journal: Arc<dyn Journal>) -> Arc<Self> {
        let store = writer.store.clone();
        let nonce_cache = NonceCache::start(&node, store.clone());
        let context = ShardContext {
            node,
            store,
            journal,
            queue: CommitQueue::new(writer.work_history.clone()),
            nonce_cache,
            leader_since: Mutex::default(),
        };
        Arc::new(Self {
            context: Arc::new(context),
            writer,
            active_tenants: RwLock::default(),
            unpublished_keys: Mutex::default(),
        })
    }

    /// Runs the commit queue, the dispatcher and the scrubber. This returns only when the store has
    /// failed, with the error.
    pub async fn run(&self) -> Error {
        let ShardContext { node, store, journal, queue, .. } = &*self.context;
        let mut flushes = store.flushes();
        let store_failure = async {
            let status = flushes.wait_for(Result::is_err).await.ok()?;
            status.clone().err()
        };

        tokio::select! {
            biased;
            never = queue.run(&**journal, store.is_behind.subscribe()) => never,
            never = dispatcher::run(self) => never,
            Some(error) = store_failure => error,
            error = store.run_scrubber(&*node.host) => error,
        }
    }

    /// Rejects all further writes with `cause`, ends the streams and long polls, and drops the tenants.
    pub fn stop(&self, cause: Error) {
        self.context.queue.close(cause);
        self.end_streams_and_long_polls();
        self.active_tenants.write().clear();
    }

    /// Ends the streams and long polls, which would otherwise hold up a graceful shutdown.
    pub fn end_streams_and_long_polls(&self) {
        for actors in self.active_tenants.read().values() {
            actors.begin_shutdown();
        }
    }

    /// Returns the state that this node has applied, without a read barrier. It may be stale.
    pub fn local_snapshot(&self) -> Arc<Snapshot> {
        self.context.store.snapshot()
    }

    /// The tenants whose rotated signing key has yet to be copied to the directory. This may be stale.
    pub fn tenants_with_unpublished_key(&self) -> BTreeSet<TenantId> {
        self.unpublished_keys.lock().clone()
    }

    /// Returns a snapshot with every acknowledged write, after running the tenant's initial integrity
    /// check if that is still due. A failed check is recorded in the store, and is not an error here.
    async fn current_snapshot(&self, tenant: TenantId) -> Result<Arc<Snapshot>> {
        let ShardContext { store, journal, .. } = &*self.context;
        countersign_core::planted!(ReadFromDeposedLeader => if journal.leads() { return Ok(store.snapshot()) });
        journal.barrier().await?;

        if let Err(error) = store.run_initial_check(tenant).await
            && !error.is_integrity_fault()
        {
            return Err(error);
        }
        Ok(store.snapshot())
    }

    /// Reads a tenant's current rows, whether or not this shard serves the tenant.
    pub async fn read<T>(&self, tenant: TenantId, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        let snapshot = self.current_snapshot(tenant).await?;
        self.context.store.integrity.check(tenant)?;
        read(snapshot.view(tenant))
    }

    /// Like [`Shard::read`], but also works after an integrity failure. The tenant `default` holds the
    /// directory of tenants, and damage to its other rows must not make those tenants unreachable.
    pub async fn read_unchecked<T>(
        &self,
        tenant: TenantId,
        read: impl FnOnce(View<'_>) -> Result<T>,
    ) -> Result<T> {
        let snapshot = self.current_snapshot(tenant).await?;
        read(snapshot.view(tenant))
    }

    /// Returns a current snapshot after verifying all the rows of `tenant`, so that a backup or a move
    /// does not copy damaged rows.
    pub async fn verified_snapshot(&self, tenant: TenantId) -> Result<Arc<Snapshot>> {
        let snapshot = self.current_snapshot(tenant).await?;

        let store = self.context.store.clone();
        let verify = move || {
            store.verify_tenant(tenant, usize::MAX)?;
            store.integrity.check(tenant)
        };
        self.context.node.host.offload(verify).await?;
        Ok(snapshot)
    }

    /// Commits a command that does not come from a [`CallContext`].
    pub async fn commit(&self, command: Arc<Command>) -> Result<CommandOutput> {
        self.context.commit(command, None).await
    }

    /// Authenticates the credential whose id `find_credential` returns, and creates its [`CallContext`].
    pub async fn authenticate(
        &self,
        tenant: TenantId,
        freshness: Freshness,
        find_credential: impl Fn(View<'_>) -> Result<Id>,
    ) -> Result<CallContext> {
        let ShardContext { node, store, journal, .. } = &*self.context;
        let create_context = |snapshot: Arc<Snapshot>, freshness| {
            let view = snapshot.view(tenant);
            let epoch = view.serving_epoch()?;
            let caller = view.authenticate(find_credential(view)?, node.host.now())?;
            Ok::<_, Error>(CallContext::new(
                self.tenant_actors(tenant, epoch),
                caller,
                view.tenant()?,
                epoch,
                freshness,
            ))
        };

        // A replica that is cut off takes the barrier, whose error says that nothing was written.
        let may_skip_barrier = freshness == Freshness::Local
            && !journal.is_always_current()
            && journal.is_connected()
            && store.integrity.initial_check_lock(tenant).is_none();
        if may_skip_barrier
            && let Ok(context) = create_context(store.snapshot(), Freshness::Local)
            && !context.caller.credential.unused
        {
            return Ok(context);
        }

        let context = create_context(self.current_snapshot(tenant).await?, Freshness::Current)?;
        if context.caller.credential.unused {
            // Boxed so that this rare step does not enlarge the future of every API call.
            Box::pin(context.record_first_use()).await?;
        }
        Ok(context)
    }

    /// Redeems an invite, and returns the names of its tenant and its principal.
    pub async fn redeem(&self, tenant: TenantId, command_id: Id, redeem: Redeem) -> Result<(Name, Name)> {
        // The caller is not authenticated, so an invalid invite must not cause a write to the journal.
        let check = |view: View<'_>| {
            let epoch = view.serving_epoch()?;
            view.require_invite_not_proposed(redeem.invite)?;
            view.redeemable_invite(redeem.invite, self.context.node.host.now())?;
            Ok((epoch, view.tenant()?.name))
        };
        let (epoch, tenant_name) = self.read(tenant, check).await?;

        let command =
            self.context.node.command(command_id, tenant, epoch, Operation::Redeem(Box::new(redeem)));
        match self.commit(command).await? {
            CommandOutput::Redeemed { principal } => Ok((tenant_name, principal)),
            other => Err(other.unexpected()),
        }
    }

    /// Enrols `credential` for the person whose token was verified under `sso`, and returns their principal's name.
    pub async fn sign_in(
        &self,
        tenant: TenantId,
        sso: &StoredSso,
        token: &VerifiedToken,
        credential: NewCredential,
    ) -> Result<Name> {
        let node = &self.context.node;
        let prepare = |view: View<'_>| {
            Ok((view.serving_epoch()?, SignIn::prepare(view, sso, token, credential, node.host.now())?))
        };
        let (epoch, sign_in) = self.read(tenant, prepare).await?;

        let command = node.command(node.host.new_id(), tenant, epoch, Operation::SignIn(Box::new(sign_in)));
        match self.commit(command).await? {
            CommandOutput::Redeemed { principal } => Ok(principal),
            other => Err(other.unexpected()),
        }
    }

    /// Returns the tenant's actors, and starts them if they are not running.
    ///
    /// Actors of an earlier placement `epoch` are replaced. The tenant may have been restored from a backup since,
    /// and then reuses the version numbers that their caches go by.
    pub(crate) fn tenant_actors(&self, tenant: TenantId, epoch: u64) -> Arc<TenantActors> {
        let find_current = |active_tenants: &BTreeMap<TenantId, Arc<TenantActors>>| {
            let actors = active_tenants.get(&tenant).filter(|actors| actors.context.epoch >= epoch)?;
            actors.mark_used();
            Some(actors.clone())
        };
        if let Some(actors) = find_current(&self.active_tenants.read()) {
            return actors;
        }

        let mut active_tenants = self.active_tenants.write();
        find_current(&active_tenants).unwrap_or_else(|| {
            let actors = TenantActors::start(self.context.clone(), tenant, epoch);
            if let Some(outdated) = active_tenants.insert(tenant, actors.clone()) {
                outdated.begin_shutdown();
            }
            actors
        })
    }
}
