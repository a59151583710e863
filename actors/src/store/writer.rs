//! The store writer: the actor that applies committed batches to a shard's state, on the shard's thread.
//!
//! For each group of batches, the writer begins a new version of the overlay, runs every command through
//! the state machine in `core`, and publishes the version as the store's current snapshot. It also
//! decides when to [flush](super::flush).
//!
//! Invariants:
//!
//! - Nothing else changes the shard's state.
//! - There is no `await` between beginning a version, publishing it and replying. A writer that is killed
//!   or fails has therefore either done all three or published nothing, and the batches can be resent.
//! - Replicas must not diverge. An error that every replica would get becomes the command's answer. An
//!   error that only this replica gets, such as a disk fault, stops this replica.
//! - The overlay is bounded. A flush starts at `flush_bytes`. If the previous flush is still running, the
//!   store is *behind* and the [queue](crate::queue) throttles commands. At twice `flush_bytes`, the
//!   writer waits for that flush.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_core::commands::Applied;
use countersign_core::commands::tenant::Transfer;
use countersign_core::machine::{Command, HeldCounters, Operation};
use countersign_core::model::CommandOutput;
use countersign_core::state::{Meter, WORK_PER_ROW, Writes};
use countersign_core::{Error, Result, TenantId, Timestamp};
use parking_lot::Mutex;
use ractor::{Actor, ActorRef};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::snapshot::TombstoneCounter;
use super::{NewStateFile, Progress, Snapshot, Store, flush};
use crate::disk_guard::DiskGuard;
use crate::supervisor::{ActorHandle, ActorResult, ReplySender, Scope};
use crate::work::{Flow, WorkHistory};
use crate::{Batch, Executor, NodeContext, disk_fault};

/// A shard that has been idle for this long is flushed, so that its journal can be purged.
const IDLE_FLUSH_DELAY: Duration = Duration::from_secs(2);
/// A shard that is never idle is flushed at least this often.
const MAX_FLUSH_INTERVAL: Duration = Duration::from_secs(60);

/// A handle to a shard's writer.
pub struct Writer {
    pub store: Arc<Store>,
    pub(crate) work_history: Arc<WorkHistory>,
    actor: ActorHandle<WriterMessage>,
}

impl Writer {
    pub fn start(node: &NodeContext, store: Arc<Store>, executor: Arc<Executor>) -> Arc<Self> {
        let name = format!("writer {}", store.shard);
        let work_history = Arc::<WorkHistory>::default();
        let prototype = WriterActor {
            store: store.clone(),
            flush_bytes: node.settings.flush_bytes,
            work_history: work_history.clone(),
            disk_guard: node.disk_guard.clone(),
        };
        let actor = node.supervisor.supervise(name, Scope::Node(executor), prototype);
        Arc::new(Self { store, work_history, actor })
    }

    /// Applies `batches`, which bring the state to `progress`, and returns the answers of each batch.
    /// After an error, the shard must stop.
    ///
    /// If the shard is `replicated`, a command for a damaged tenant causes such an error, because the
    /// other replicas will apply what this one cannot.
    pub async fn apply(
        &self,
        batches: Arc<[Arc<Batch>]>,
        progress: Progress,
        replicated: bool,
    ) -> Result<Vec<Vec<Result<CommandOutput>>>> {
        let message = |reply| WriterMessage::Apply {
            batches: batches.clone(),
            progress: progress.clone(),
            replicated,
            reply,
        };
        self.actor.ask(message).await?
    }

    /// Waits until everything that has been applied is in the state file.
    pub async fn flush(&self) -> Result<()> {
        self.actor.ask(WriterMessage::StartFlush).await?;

        // The flush holds this lock until it ends.
        drop(self.store.flush_lock.lock().await);
        self.store.check_not_failed()
    }

    /// Replaces the whole state with `copy`, whose rows are at `progress`.
    pub async fn install(&self, copy: NewStateFile, progress: Progress) -> Result<()> {
        // The message is sent again if the writer dies before it replies.
        let copy = Arc::new(Mutex::new(Some(copy)));
        let message =
            |reply| WriterMessage::Install { copy: copy.clone(), progress: progress.clone(), reply };
        self.actor.ask(message).await?
    }

    /// Makes the writer check whether it is time for a flush.
    pub(crate) fn tick(&self) {
        self.actor.tell(WriterMessage::Tick);
    }
}

enum WriterMessage {
    Apply {
        batches: Arc<[Arc<Batch>]>,
        progress: Progress,
        replicated: bool,
        reply: ReplySender<Result<Vec<Vec<Result<CommandOutput>>>>>,
    },
    /// Replies when the flush has started.
    StartFlush(ReplySender<()>),
    Install {
        copy: Arc<Mutex<Option<NewStateFile>>>,
        progress: Progress,
        reply: ReplySender<Result<()>>,
    },
    Tick,
}

#[derive(Clone)]
struct WriterActor {
    store: Arc<Store>,
    flush_bytes: usize,
    work_history: Arc<WorkHistory>,
    disk_guard: Arc<DiskGuard>,
}

struct FlushTimers {
    last_flush: Instant,
    last_apply: Instant,
}

impl FlushTimers {
    fn is_flush_due(&self) -> bool {
        self.last_apply.elapsed() >= IDLE_FLUSH_DELAY || self.last_flush.elapsed() >= MAX_FLUSH_INTERVAL
    }
}

impl Actor for WriterActor {
    type Msg = WriterMessage;
    type State = FlushTimers;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<WriterMessage>, (): ()) -> ActorResult<FlushTimers> {
        Ok(FlushTimers { last_flush: Instant::now(), last_apply: Instant::now() })
    }

    async fn handle(
        &self,
        _: ActorRef<WriterMessage>,
        message: WriterMessage,
        timers: &mut FlushTimers,
    ) -> ActorResult {
        let mut is_flush_due = false;
        match message {
            WriterMessage::Apply { batches, progress, replicated, reply } => {
                if self.overlay_size() >= 2 * self.flush_bytes {
                    self.wait_and_start_flush(timers).await;
                }
                self.run_initial_checks(&batches).await;
                timers.last_apply = Instant::now();
                let _ = reply.send(self.apply_batches(&batches, progress, replicated));
            }
            WriterMessage::StartFlush(reply) => {
                self.wait_and_start_flush(timers).await;
                let _ = reply.send(());
            }
            WriterMessage::Install { copy, progress, reply } => {
                let _flush_guard = self.store.flush_lock.lock().await;
                let result = match copy.lock().take() {
                    Some(copy) => self.store.install(copy, progress),
                    None => Err(disk_fault("the writer failed while it installed a snapshot")),
                };
                let _ = reply.send(result);
            }
            WriterMessage::Tick => is_flush_due = timers.is_flush_due(),
        }

        if (is_flush_due || self.is_overlay_full())
            && let Ok(flush_guard) = self.store.flush_lock.clone().try_lock_owned()
        {
            self.start_flush(flush_guard, timers);
        }

        // Starting a flush empties the active overlay, so it is still full only if that was not possible.
        self.store.set_behind(self.is_overlay_full());
        Ok(())
    }
}

impl WriterActor {
    fn overlay_size(&self) -> usize {
        self.store.snapshot().active.size()
    }

    fn is_overlay_full(&self) -> bool {
        self.overlay_size() >= self.flush_bytes
    }

    /// Waits for the running flush, if there is one, and starts the next.
    async fn wait_and_start_flush(&self, timers: &mut FlushTimers) {
        let flush_guard = self.store.flush_lock.clone().lock_owned().await;
        self.start_flush(flush_guard, timers);
    }

    fn start_flush(&self, flush_guard: OwnedMutexGuard<()>, timers: &mut FlushTimers) {
        timers.last_flush = Instant::now();
        flush::start(&self.store, flush_guard);
    }

    /// Verifies the tenants that are used for the first time. That can take seconds, during which Raft needs
    /// this thread. Applying a tenant's command meets any error again.
    async fn run_initial_checks(&self, batches: &[Arc<Batch>]) {
        for command in batches.iter().flat_map(|batch| &batch.commands) {
            if !is_purge(command) {
                let _ = self.store.run_initial_check(command.tenant).await;
            }
        }
    }

    fn apply_batches(
        &self,
        batches: &[Arc<Batch>],
        progress: Progress,
        replicated: bool,
    ) -> Result<Vec<Vec<Result<CommandOutput>>>> {
        self.store.check_not_failed()?;
        let mut working = Snapshot::clone(&self.store.snapshot());
        working.active = working.active.begin_version();

        let mut trackers = self.store.trackers.lock();
        let mut write = |working: &mut Snapshot, writes, erases| {
            trackers.record(&writes, erases);
            working.write(writes);
        };

        let mut counters = HeldCounters::default();
        let mut changed_tenants = Vec::new();
        let mut answers_by_batch = Vec::with_capacity(batches.len());
        for batch in batches {
            let mut answers = Vec::with_capacity(batch.commands.len());
            for command in &batch.commands {
                if !counters.can_apply(command) {
                    write(&mut working, counters.release(), false);
                }
                let answer = match self.run_state_machine(&mut working, &mut counters, batch.at, command) {
                    Ok(Applied { writes, result, erases, .. }) => {
                        if erases {
                            self.store.record_erasure(batch.at);
                        }
                        write(&mut working, writes, erases);
                        result.map_err(Error::from)
                    }
                    Err(error) => {
                        self.check_every_replica_gets(&error, command.tenant, replicated)?;
                        // A command that fails still takes room in the journal, so it brings the next flush nearer.
                        write(&mut working, Writes::new(), false);
                        Err(error)
                    }
                };
                if changed_tenants.last() != Some(&command.tenant) {
                    changed_tenants.push(command.tenant);
                }
                answers.push(answer);
            }
            answers_by_batch.push(answers);
        }

        write(&mut working, counters.release(), false);
        self.store.publish(|current| {
            current.adopt_writes(working);
            current.progress = progress;
        });
        self.store.announce_changes(changed_tenants);
        Ok(answers_by_batch)
    }

    /// Fails if `error` is particular to this replica, which must then stop.
    fn check_every_replica_gets(&self, error: &Error, tenant: TenantId, replicated: bool) -> Result<()> {
        // A replica of another release may be able to read a record that this one cannot.
        if error.is_storage_fault() || (replicated && error.is_unsupported()) {
            return Err(error.clone());
        }

        // A row can also be missing on every replica, because of a bug. The damage is local only if the
        // MACs or the multiset hashes show it.
        if error.is_integrity_fault()
            && let Err(local_error) = self.check_for_local_damage(tenant)
            && (replicated || local_error.is_storage_fault())
        {
            return Err(local_error);
        }
        Ok(())
    }

    fn run_state_machine(
        &self,
        working: &mut Snapshot,
        counters: &mut HeldCounters,
        now: Timestamp,
        command: &Command,
    ) -> Result<Applied> {
        working.keys_only = is_purge(command);
        if !is_purge(command) {
            self.store.ensure_verified(command.tenant)?;
        }

        // The command is in the journal, so a panic that escaped would recur on every replay.
        let tombstones = TombstoneCounter::new(working);
        let meter = Meter::new(&tombstones);
        let Ok(result) = catch_unwind(AssertUnwindSafe(|| counters.apply(&meter, now, command))) else {
            return Err(Error::unavailable("the node failed at this call, and changed nothing: see its log"));
        };

        if let Ok(Applied { writes, .. }) = &result {
            meter.add_writes(writes);
            self.disk_guard.record_write(command.tenant, writes.values().flatten().map(Bytes::len).sum());
        }
        self.work_history.record(Flow::of(command), meter.work() + tombstones.count.get() * WORK_PER_ROW);
        result
    }

    fn check_for_local_damage(&self, tenant: TenantId) -> Result<()> {
        self.store.integrity.check(tenant)?;
        self.store.verify_tenant(tenant, usize::MAX)
    }
}

/// Whether `command` deletes a tenant's rows. This is the only command that a damaged tenant accepts.
pub(super) fn is_purge(command: &Command) -> bool {
    matches!(command.operation, Operation::Transfer(Transfer::Purge))
}
