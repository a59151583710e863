//! The store writer: the only one that changes a shard's state, on a thread of its own.
//!
//! It applies committed batches through `core` to a new version of the overlay, and publishes that
//! in the same breath as it answers. So one that is lost midway has changed nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_core::machine::{self, Answer, Command, Op, Step};
use countersign_core::state::{KeyRange, Order, table};
use countersign_core::transfer::Transfer;
use countersign_core::{Code, Result, TenantId, Timestamp};
use ractor::{Actor, ActorRef};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::file::{Head, ROWS, sum_if_gone};
use super::{Incoming, Snapshot, Store, disk_fault};
use crate::supervisor::{Handle, Outcome, Reply, Scope};
use crate::{Batch, Host, NodeContext};

/// A shard that has been quiet this long is flushed, so that its journal can be emptied.
const QUIET: Duration = Duration::from_secs(2);
/// A shard that is never quiet is flushed at least this often.
const FLUSH_INTERVAL: Duration = Duration::from_secs(60);

enum Job {
    Apply {
        batches: Arc<[Arc<Batch>]>,
        mark: Bytes,
        replicated: bool,
        reply: Reply<Result<Vec<Vec<Answer>>>>,
    },
    Flush(Reply<Result<()>>),
    Install(Arc<Incoming>, Bytes, Reply<Result<()>>),
    Tick,
}

pub struct Writer {
    pub store: Arc<Store>,
    actor: Handle<Job>,
}

impl Writer {
    pub fn start(station: &NodeContext, store: Arc<Store>) -> Result<Arc<Self>> {
        let name = format!("writer {}", store.shard);
        let lane = Arc::new(station.host.new_executor(&name).map_err(disk_fault)?);
        let actor = Writing {
            store: store.clone(),
            host: station.host.clone(),
            flush_bytes: station.settings.flush_bytes,
        };
        Ok(Arc::new(Self { store, actor: station.supervisor.supervise(name, Scope::Node(lane), actor) }))
    }

    /// Applies `batches`, which bring the state to `mark`. After an `Err` the shard must stop.
    ///
    /// If the shard is `replicated`, a damaged tenant is such an error, since the other replicas
    /// will apply what this one cannot.
    pub async fn apply(
        &self,
        batches: Arc<[Arc<Batch>]>,
        mark: Bytes,
        replicated: bool,
    ) -> Result<Vec<Vec<Answer>>> {
        self.actor
            .ask(|reply| Job::Apply { batches: batches.clone(), mark: mark.clone(), replicated, reply })
            .await?
    }

    /// Returns once all that has been applied is in the file.
    pub async fn flush(&self) -> Result<()> {
        self.actor.ask(Job::Flush).await??;
        drop(self.store.flushing.lock().await);
        self.store.check()
    }

    pub async fn install(&self, copy: Incoming, mark: Bytes) -> Result<()> {
        let copy = Arc::new(copy);
        self.actor.ask(|reply| Job::Install(copy.clone(), mark.clone(), reply)).await?
    }

    pub(crate) fn tick(&self) {
        self.actor.tell(Job::Tick);
    }
}

#[derive(Clone)]
struct Writing {
    store: Arc<Store>,
    host: Arc<dyn Host>,
    flush_bytes: usize,
}

/// When the last flush began, and when a batch was last applied.
struct Unflushed {
    since: Instant,
    latest: Instant,
}

impl Actor for Writing {
    type Msg = Job;
    type State = Unflushed;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Outcome<Unflushed> {
        Ok(Unflushed { since: Instant::now(), latest: Instant::now() })
    }

    async fn handle(&self, _: ActorRef<Job>, job: Job, unflushed: &mut Unflushed) -> Outcome {
        let mut due = false;
        match job {
            Job::Apply { batches, mark, replicated, reply } => {
                // The disk is not keeping up, and the overlay must stay bounded.
                if self.fill() >= 2 * self.flush_bytes {
                    self.flush(self.store.flushing.clone().lock_owned().await, unflushed);
                }
                unflushed.latest = Instant::now();
                reply.send(self.apply(&batches, mark, replicated)).ok();
            }
            Job::Flush(reply) => {
                self.flush(self.store.flushing.clone().lock_owned().await, unflushed);
                reply.send(Ok(())).ok();
            }
            Job::Install(copy, mark, reply) => {
                let _quiet = self.store.flushing.lock().await;
                reply.send(self.store.check().and_then(|()| copy.install(mark))).ok();
            }
            Job::Tick => {
                due = unflushed.latest.elapsed() >= QUIET || unflushed.since.elapsed() >= FLUSH_INTERVAL
            }
        }
        if (due || self.fill() >= self.flush_bytes)
            && let Ok(turn) = self.store.flushing.clone().try_lock_owned()
        {
            self.flush(turn, unflushed);
        }
        self.store.set_behind(self.fill() >= self.flush_bytes);
        Ok(())
    }
}

impl Writing {
    fn fill(&self) -> usize {
        self.store.read().active.weight()
    }

    fn apply(&self, batches: &[Arc<Batch>], mark: Bytes, replicated: bool) -> Result<Vec<Vec<Answer>>> {
        self.store.check()?;
        let (mut state, mut touched) = (Snapshot::clone(&self.store.read()), Vec::new());
        state.active = state.active.begin();
        let mut answers = Vec::with_capacity(batches.len());
        for batch in batches {
            let apply = |command: &Arc<Command>| {
                let Step { writes, answer } = self.step(&mut state, batch.at, command, replicated)?;
                if !writes.is_empty() && touched.last() != Some(&command.tenant) {
                    touched.push(command.tenant);
                }
                state.active.write(writes);
                Ok(answer)
            };
            answers.push(batch.commands.iter().map(apply).collect::<Result<_>>()?);
        }
        self.store.update(|current| (current.active, current.mark) = (state.active, mark));
        self.store.announce(touched);
        Ok(answers)
    }

    /// What one command comes to. A fault that every replica would meet is its answer; one that
    /// is this replica's own is an `Err`.
    fn step(&self, state: &mut Snapshot, at: Timestamp, command: &Command, replicated: bool) -> Result<Step> {
        state.keys_only = purges(command);
        let trusted = if state.keys_only { Ok(()) } else { self.store.vouch_for(command.tenant) };
        let step = trusted.and_then(|()| {
            catch_unwind(AssertUnwindSafe(|| machine::apply(state, at, command))).unwrap_or_else(|_| {
                Code::Unavailable.refuse("the node failed at this call, and changed nothing: see its log")
            })
        });
        let fault = match step {
            Ok(step) => return Ok(step),
            Err(fault) if fault.code == Code::Storage => return Err(fault),
            Err(fault) => fault,
        };
        if fault.code == Code::IntegrityFailed {
            // A missing row is this replica's own only if its sums say so.
            match self
                .store
                .health
                .of(command.tenant)
                .and_then(|()| self.store.examine(command.tenant, usize::MAX))
            {
                Err(own) if replicated || own.code == Code::Storage => return Err(own),
                _ => {}
            }
        }
        Ok(Step { writes: Default::default(), answer: Err(fault) })
    }

    /// Freezes the overlay, and has it written while the next one fills.
    fn flush(&self, turn: OwnedMutexGuard<()>, unflushed: &mut Unflushed) {
        unflushed.since = Instant::now();
        let (store, state) = (self.store.clone(), self.store.read());
        if store.check().is_err() || (state.active.weight() == 0 && state.mark == state.flushed.mark()) {
            return;
        }
        store.update(|current| current.frozen = std::mem::take(&mut current.active));
        self.host.spawn_blocking(Box::new(move || {
            let written = catch_unwind(AssertUnwindSafe(|| write(&store, &state)));
            if let Err(fault) = written.unwrap_or_else(|_| Err(disk_fault("the flush panicked"))) {
                store.fail(fault);
            }
            drop(turn);
            store.set_behind(false);
        }));
    }
}

fn write(store: &Store, state: &Snapshot) -> Result<()> {
    let (writing, mut sums) = (store.file.begin()?, state.flushed.sums().clone());
    store.file.write((&writing, ROWS), &mut sums, state.active.scan(KeyRange::under(&[]), Order::Oldest))?;
    let placed = |tenant: &TenantId| state.active.get(&table::PLACEMENT.key(*tenant, &())).is_some();
    let mut gone = Vec::new();
    for tenant in state.active.tenants().into_iter().filter(placed) {
        gone.extend(sum_if_gone(&store.file, &writing, &mut sums, tenant)?.then_some(tenant));
    }
    store.file.commit(writing, &Head { mark: state.mark.clone(), sums })?;
    let flushed = Arc::new(store.file.read()?);
    store.update(|current| (current.flushed, current.frozen) = (flushed, Default::default()));
    gone.into_iter().for_each(|tenant| store.health.clear(tenant));
    store.flushes.send_modify(|flushed| *flushed = flushed.clone().map(|_| state.mark.clone()));
    Ok(())
}

/// A tenant can be deleted even when it cannot be trusted.
pub(super) fn purges(command: &Command) -> bool {
    matches!(command.op, Op::Transfer(Transfer::Purge))
}
