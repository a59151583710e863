//! The commit queue: groups a shard's commands into batches for the journal, and shares the writer among
//! tenants by the [work](crate::work) that they cause.
//!
//! This is group commit without a timer. A command that arrives at an idle queue is sent immediately,
//! and the commands that arrive while the journal is busy form the next batch.
//!
//! The order is that of self-clocked fair queuing. The first command of each [`Flow`] is tagged with the
//! queue's *virtual time* plus its own work, the lowest tag goes next, and the virtual time becomes that tag:
//!
//! ```text
//! tenant A, work 5 each:   5         10
//! tenant B, work 2 each:   2   4   7   9   12      order: B B A B B A B
//! ```
//!
//! Invariants:
//!
//! - Busy flows get equal shares of the writer's work, and a cheap command passes any backlog.
//! - A command with more work than a batch is a batch by itself, and only one such is in flight at a time.
//! - While the store is behind with a flush, each tenant may commit only a little costly work. Otherwise one
//!   tenant could fill the overlay, which would stall the writer for all tenants.
//! - A command that has waited too long is rejected before it joins a batch.
//!
//! The queue has no capacity of its own. [Admission](crate::admission) bounds it, because a command
//! holds the permit of its API call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use countersign_core::machine::Command;
use countersign_core::model::CommandOutput;
use countersign_core::{Error, Result, TenantId};
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, oneshot, watch};
use tokio::time::{Instant, timeout};

use crate::supervisor::ReplySender;
use crate::work::{Flow, ORDINARY_WORK, WorkHistory};
use crate::{COMMIT_TIMEOUT, EncodedCommand, Journal, Permit};

/// A batch is full once it has this much work, which bounds how long it delays the next batch.
const BATCH_WORK: usize = 128 * ORDINARY_WORK;
/// While the store is behind, commands with more work than this are throttled.
const COSTLY_WORK: usize = 4 * ORDINARY_WORK;
/// How much costly work a tenant may commit while the store is behind.
const THROTTLE_ALLOWANCE: usize = BATCH_WORK;
/// With two batches in flight, one can be replicated while the previous one is applied. An oversized command
/// does not count towards this limit.
const MAX_BATCHES_IN_FLIGHT: usize = 2;
/// A command with less time than this left is rejected. A batch has the earliest deadline of its
/// commands, so such a command could make other tenants' commands time out.
const MIN_TIME_TO_COMMIT: Duration = Duration::from_secs(1);
/// How often throttled commands are checked, in order to reject those that have waited too long.
const THROTTLE_POLL_INTERVAL: Duration = Duration::from_millis(250);

struct QueuedCommand {
    encoded: EncodedCommand,
    deadline: Instant,
    reply: ReplySender<Result<CommandOutput>>,
    _permit: Option<Arc<Permit>>,
}

#[derive(Default)]
struct NextBatch {
    commands: Vec<QueuedCommand>,
    /// Whether it is one command with more work than a batch.
    is_oversized: bool,
}

#[derive(Default)]
struct QueueState {
    /// The flows that have commands. An empty flow is removed.
    flows: BTreeMap<Flow, VecDeque<QueuedCommand>>,
    /// Every flow exactly once, with the tag of its first command.
    turns: BTreeSet<(u64, Flow)>,
    virtual_time: u64,
    /// The costly work that each tenant has sent since throttling began, or `None` if there is no throttling.
    throttle: Option<BTreeMap<TenantId, usize>>,
}

impl QueueState {
    /// Gives a turn to a flow that has none, or removes the flow if it is empty.
    fn schedule(&mut self, flow: Flow, history: &WorkHistory) {
        let Some(first) = self.flows.get(&flow).and_then(VecDeque::front) else {
            self.flows.remove(&flow);
            return;
        };
        let work = history.predict(flow, first.encoded.bytes.len()).max(flow.min_work());
        self.turns.insert((self.virtual_time + work as u64, flow));
    }

    /// Whether throttling lets a command with `work` go. If so, this counts it.
    fn passes_throttle(&mut self, tenant: TenantId, work: usize) -> bool {
        let Some(throttle) = self.throttle.as_mut().filter(|_| work > COSTLY_WORK) else { return true };
        let used = throttle.entry(tenant).or_default();
        if *used >= THROTTLE_ALLOWANCE {
            return false;
        }
        *used += work;
        true
    }
}

pub(crate) struct CommitQueue {
    state: Mutex<QueueState>,
    history: Arc<WorkHistory>,
    command_added: Notify,
    /// The error for all commands, once the queue is closed.
    closed: SetOnce<Error>,
}

impl CommitQueue {
    pub fn new(history: Arc<WorkHistory>) -> Self {
        Self { state: Mutex::default(), history, command_added: Notify::new(), closed: SetOnce::new() }
    }

    /// Returns the answer to `command`. The permit stays held until then, even if this future is dropped.
    pub async fn commit(&self, command: Arc<Command>, permit: Option<Arc<Permit>>) -> Result<CommandOutput> {
        let (reply, answer) = oneshot::channel();
        self.push(command.clone(), reply, permit);
        match answer.await {
            Ok(answer) => answer,
            // Only a queue that is closed, or about to be, drops a command.
            Err(_) => Err(self.closed.wait().await.clone()),
        }
    }

    fn push(
        &self,
        command: Arc<Command>,
        reply: ReplySender<Result<CommandOutput>>,
        permit: Option<Arc<Permit>>,
    ) {
        let flow = Flow::of(&command);
        let encoded = EncodedCommand::new(command);
        let deadline = Instant::now() + COMMIT_TIMEOUT;

        let mut state = self.state.lock();
        if self.closed.initialized() {
            return;
        }

        let commands = state.flows.entry(flow).or_default();
        commands.push_back(QueuedCommand { encoded, deadline, reply, _permit: permit });
        if commands.len() == 1 {
            state.schedule(flow, &self.history);
        }
        // The thread that this wakes needs the lock.
        drop(state);
        self.command_added.notify_one();
    }

    /// Rejects the unanswered commands, and all future ones, with `cause`. Call it when [`CommitQueue::run`] ends.
    pub fn close(&self, cause: Error) {
        let _ = self.closed.set(cause);
        *self.state.lock() = QueueState::default();
    }

    /// Sends batches to `journal` for as long as the future is polled. `store_is_behind` reports whether
    /// writes have outpaced the store's flushes.
    pub async fn run(&self, journal: &dyn Journal, mut store_is_behind: watch::Receiver<bool>) -> ! {
        let mut batches_in_flight = FuturesUnordered::new();
        let mut oversized_in_flight = FuturesUnordered::new();
        loop {
            let is_throttled = *store_is_behind.borrow_and_update();
            self.set_throttled(is_throttled);

            while batches_in_flight.len() < MAX_BATCHES_IN_FLIGHT {
                let NextBatch { commands, is_oversized } = self.next_batch(oversized_in_flight.is_empty());
                let Some(deadline) = commands.iter().map(|queued| queued.deadline).min() else { break };

                if is_oversized {
                    oversized_in_flight.push(commit_batch(journal, commands, deadline));
                } else {
                    batches_in_flight.push(commit_batch(journal, commands, deadline));
                }
            }

            let can_send = batches_in_flight.len() < MAX_BATCHES_IN_FLIGHT;
            // The `async` block defers creating the timer until its branch is enabled and polled.
            let throttle_poll = async { timeout(THROTTLE_POLL_INTERVAL, store_is_behind.changed()).await };
            tokio::select! {
                biased;
                Some(()) = batches_in_flight.next() => {}
                Some(()) = oversized_in_flight.next() => {}
                () = self.command_added.notified(), if can_send => {}
                _ = throttle_poll, if is_throttled => {}
            }
        }
    }

    fn set_throttled(&self, is_throttled: bool) {
        let mut state = self.state.lock();
        if is_throttled {
            state.throttle.get_or_insert_default();
        } else {
            state.throttle = None;
        }
    }

    /// Takes the next batch, which may be empty.
    fn next_batch(&self, may_be_oversized: bool) -> NextBatch {
        let mut state = self.state.lock();
        let now = Instant::now();

        let mut batch = NextBatch::default();
        let mut batch_work = 0;
        let mut skipped_turns = Vec::new();
        while batch_work < BATCH_WORK
            && let Some((tag, flow)) = state.turns.pop_first()
        {
            let commands = state.flows.entry(flow).or_default();
            reject_late_commands(commands, now);
            if let Some(size) = commands.front().map(|first| first.encoded.bytes.len()) {
                let work = self.history.predict(flow, size);
                let is_oversized = work > BATCH_WORK;
                let fits = !is_oversized || (may_be_oversized && batch.commands.is_empty());
                if !fits || !state.passes_throttle(flow.tenant, work) {
                    skipped_turns.push((tag, flow));
                    continue;
                }

                batch.commands.extend(state.flows.entry(flow).or_default().pop_front());
                batch.is_oversized = is_oversized;
                batch_work += work.max(flow.min_work());
                state.virtual_time = state.virtual_time.max(tag);
            }
            state.schedule(flow, &self.history);
        }

        // A skipped flow keeps its tag, so that it is not starved.
        state.turns.extend(skipped_turns);
        batch
    }
}

fn reject_late_commands(commands: &mut VecDeque<QueuedCommand>, now: Instant) {
    while let Some(late) = commands.pop_front_if(|queued| queued.deadline < now + MIN_TIME_TO_COMMIT) {
        let answer = Err(Error::unavailable("the shard cannot keep up, or has no leader: try again"));
        let _ = late.reply.send(answer);
    }
}

async fn commit_batch(journal: &dyn Journal, batch: Vec<QueuedCommand>, deadline: Instant) {
    let commands = batch.iter().map(|queued| queued.encoded.clone()).collect();
    let answers = match journal.commit(commands, deadline).await {
        Ok(answers) => answers,
        Err(error) => vec![Err(error); batch.len()],
    };

    for (QueuedCommand { encoded, reply, _permit: permit, .. }, answer) in batch.into_iter().zip(answers) {
        // The caller then holds the last references, and frees the command on the thread that allocated it.
        drop((encoded, permit));
        let _ = reply.send(answer);
    }
}

#[cfg(test)]
mod tests {
    use countersign_core::machine::{AuthenticatedOperation, Operation};
    use countersign_core::model::CredentialRef;
    use countersign_core::{Id, Result, Serial};
    use futures_util::future::BoxFuture;

    use super::*;

    const NOISY: TenantId = TenantId([1; 8]);
    const QUIET: TenantId = TenantId([2; 8]);

    /// A command of slightly more than `kib` KiB.
    fn command(tenant: TenantId, kib: usize) -> Arc<Command> {
        let cancel =
            AuthenticatedOperation::Cancel { id: Id::default(), reason: Some("x".repeat(kib << 10)) };
        let credential = CredentialRef { id: Id::default(), serial: Serial(1) };
        let operation = Operation::Authenticated(credential, Box::new(cancel));
        Arc::new(Command::new(Id::default(), tenant, 0, operation))
    }

    fn push(queue: &CommitQueue, tenant: TenantId, kib: usize) -> oneshot::Receiver<Result<CommandOutput>> {
        let (reply, answer) = oneshot::channel();
        queue.push(command(tenant, kib), reply, None);
        answer
    }

    /// Takes the next batch, and returns each command's tenant and size in KiB.
    fn next_batch(queue: &CommitQueue, may_be_oversized: bool) -> Vec<(TenantId, usize)> {
        let batch = queue.next_batch(may_be_oversized).commands;
        batch.iter().map(|queued| (queued.encoded.command.tenant, queued.encoded.bytes.len() >> 10)).collect()
    }

    #[test]
    fn a_small_command_passes_a_backlog_of_oversized_ones_which_go_one_at_a_time() {
        let queue = CommitQueue::new(Arc::default());
        for _ in 0..20 {
            push(&queue, NOISY, 1024);
        }
        push(&queue, QUIET, 1);

        assert_eq!(next_batch(&queue, true), [(QUIET, 1)]);
        assert_eq!(next_batch(&queue, true), [(NOISY, 1024)]);
        assert_eq!(next_batch(&queue, false), []);
    }

    #[test]
    fn tenants_share_a_batch_by_the_work_of_their_commands_and_not_by_their_size() {
        let queue = CommitQueue::new(Arc::default());
        queue.history.record(Flow::of(&command(NOISY, 0)), 32 * ORDINARY_WORK);
        for _ in 0..200 {
            push(&queue, NOISY, 0);
            push(&queue, QUIET, 0);
        }

        let batch = next_batch(&queue, true);
        let count = |tenant| batch.iter().filter(|(other, _)| *other == tenant).count();
        assert_eq!((count(NOISY), count(QUIET)), (2, 64));
    }

    #[test]
    fn throttling_delays_only_the_costly_commands_of_a_tenant_that_is_over_its_allowance() {
        let queue = CommitQueue::new(Arc::default());
        queue.set_throttled(true);
        push(&queue, NOISY, 600);
        let mut throttled = push(&queue, NOISY, 100);
        push(&queue, NOISY, 50);
        assert_eq!(next_batch(&queue, true), [(NOISY, 600)]);

        push(&queue, QUIET, 50);
        assert_eq!(next_batch(&queue, true), [(QUIET, 50)]);
        assert!(throttled.try_recv().is_err());

        // A throttled command is rejected before its deadline could fail a whole batch.
        for commands in queue.state.lock().flows.values_mut() {
            commands[0].deadline = Instant::now() + MIN_TIME_TO_COMMIT / 2;
        }
        assert_eq!(next_batch(&queue, true), []);
        assert!(throttled.try_recv().unwrap().unwrap_err().is_unavailable());

        queue.set_throttled(false);
        assert_eq!(next_batch(&queue, true), [(NOISY, 50)]);
    }

    /// A journal that commits everything immediately.
    struct InstantJournal;

    impl Journal for InstantJournal {
        fn commit(
            &self,
            commands: Vec<EncodedCommand>,
            _: Instant,
        ) -> BoxFuture<'_, Result<Vec<Result<CommandOutput>>>> {
            Box::pin(async move { Ok(vec![Ok(CommandOutput::MoreToDo); commands.len()]) })
        }

        fn barrier(&self) -> BoxFuture<'_, Result<()>> {
            Box::pin(async { Ok(()) })
        }

        fn is_always_current(&self) -> bool {
            true
        }

        fn leads(&self) -> bool {
            true
        }

        fn is_connected(&self) -> bool {
            true
        }
    }

    #[tokio::test]
    async fn a_throttled_command_is_committed_once_the_store_catches_up() {
        let queue = CommitQueue::new(Arc::default());
        let store_is_behind = watch::Sender::new(true);
        let first = push(&queue, NOISY, 600);
        let mut throttled = push(&queue, NOISY, 100);

        let scenario = async {
            first.await.unwrap().unwrap();
            assert!(timeout(THROTTLE_POLL_INTERVAL / 10, &mut throttled).await.is_err());
            store_is_behind.send_replace(false);
            throttled.await.unwrap().unwrap();
        };
        tokio::select! {
            never = queue.run(&InstantJournal, store_is_behind.subscribe()) => never,
            () = scenario => {}
        }
    }
}
