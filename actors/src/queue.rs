//! The commit queue: groups a shard's commands into batches for the journal, fairly among tenants.
//!
//! This is group commit without a timer. A command that arrives at an idle queue is sent immediately,
//! and the commands that arrive while the journal is busy form the next batch.
//!
//! Each tenant has one FIFO *lane* for each [`SizeClass`]. A batch is filled by visiting the lanes
//! round-robin and taking about [`TURN_BYTES`] from each:
//!
//! ```text
//! tenant A, small:   a1 a2 a3 a4 a5 a6 ─┐
//! tenant B, small:   b1 ────────────────┼─►  batch: a1 a2 b1 M1 a3 a4 …
//! tenant A, medium:  M1 M2 ─────────────┘
//! ```
//!
//! Invariants:
//!
//! - A tenant's backlog delays another tenant by at most one turn for each of its lanes.
//! - The commands in one lane stay in order. Commands in different lanes can overtake each other, so a
//!   lane that must wait does not block the tenant's smaller commands, such as votes.
//! - A large command is a batch by itself, and only one large command is in flight at a time.
//! - While the store is behind with a flush, each tenant's medium and large commands are throttled.
//!   Otherwise one tenant could fill the overlay, which would stall the writer for all tenants.
//! - A command that has waited too long is rejected before it joins a batch.
//!
//! The queue has no capacity of its own. [Admission](crate::admission) bounds it, because a command
//! holds the permit of its API call.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use countersign_core::base::encoding::encoded_size;
use countersign_core::machine::Command;
use countersign_core::model::CommandOutput;
use countersign_core::{Error, Result, TenantId};
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::supervisor::ReplySender;
use crate::{COMMIT_TIMEOUT, Journal, Permit};

/// A batch is full once it has this many bytes, which bounds how long it delays the next batch.
const BATCH_BYTES: usize = 128 << 10;
/// A lane's turn ends once it has added this many bytes to the batch.
const TURN_BYTES: usize = 4 << 10;
/// How many bytes of medium and large commands a tenant may commit while the store is behind.
const THROTTLE_ALLOWANCE_BYTES: usize = 256 << 10;
/// With two batches in flight, one can be fsynced while the previous one is applied. A large command
/// does not count towards this limit.
const MAX_BATCHES_IN_FLIGHT: usize = 2;
/// A command with less time than this left is rejected. A batch has the earliest deadline of its
/// commands, so such a command could make other tenants' commands time out.
const MIN_TIME_TO_COMMIT: Duration = Duration::from_secs(1);
/// How often throttled commands are checked, in order to reject those that have waited too long.
const THROTTLE_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SizeClass {
    /// Fits in one turn, and is never throttled.
    Small,
    /// Fits in one batch.
    Medium,
    /// Is larger than a full batch.
    Large,
}

impl SizeClass {
    fn of(bytes: usize) -> Self {
        if bytes <= TURN_BYTES {
            Self::Small
        } else if bytes <= BATCH_BYTES {
            Self::Medium
        } else {
            Self::Large
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaneId {
    tenant: TenantId,
    class: SizeClass,
}

struct QueuedCommand {
    command: Arc<Command>,
    /// The encoded size in bytes.
    size: usize,
    deadline: Instant,
    reply: ReplySender<Result<CommandOutput>>,
    _permit: Option<Arc<Permit>>,
}

#[derive(Default)]
struct QueueState {
    /// The lanes that have commands. An empty lane is removed.
    lanes: BTreeMap<LaneId, VecDeque<QueuedCommand>>,
    /// Every lane exactly once, in the order of their next turns.
    rotation: VecDeque<LaneId>,
    /// The bytes of medium and large commands that each tenant has sent since throttling began, or
    /// `None` if the queue is not throttled.
    throttle: Option<BTreeMap<TenantId, usize>>,
    /// The error for all commands, once the queue is closed.
    closed: Option<Error>,
}

#[derive(Default)]
pub(crate) struct CommitQueue {
    state: Mutex<QueueState>,
    command_added: Notify,
}

impl CommitQueue {
    /// Adds a command, whose answer will be sent to `reply`. The permit is held until then.
    pub fn push(
        &self,
        command: Arc<Command>,
        reply: ReplySender<Result<CommandOutput>>,
        permit: Option<Arc<Permit>>,
    ) {
        let size = encoded_size(&*command);
        let mut state = self.state.lock();
        if let Some(cause) = &state.closed {
            let _ = reply.send(Err(cause.clone()));
            return;
        }

        let lane_id = LaneId { tenant: command.tenant, class: SizeClass::of(size) };
        if !state.lanes.contains_key(&lane_id) {
            state.rotation.push_back(lane_id);
        }

        let deadline = Instant::now() + COMMIT_TIMEOUT;
        let queued = QueuedCommand { command, size, deadline, reply, _permit: permit };
        state.lanes.entry(lane_id).or_default().push_back(queued);
        self.command_added.notify_one();
    }

    /// Rejects the queued commands, and all future ones, with `cause`.
    pub fn close(&self, cause: Error) {
        let closed = QueueState { closed: Some(cause.clone()), ..QueueState::default() };
        let previous = std::mem::replace(&mut *self.state.lock(), closed);
        for queued in previous.lanes.into_values().flatten() {
            let _ = queued.reply.send(Err(cause.clone()));
        }
    }

    /// Sends batches to `journal` for as long as the future is polled. `store_is_behind` reports whether
    /// writes have outpaced the store's flushes.
    pub async fn run(&self, journal: &dyn Journal, mut store_is_behind: watch::Receiver<bool>) -> ! {
        let mut batches_in_flight = FuturesUnordered::new();
        let mut large_in_flight = FuturesUnordered::new();
        loop {
            // Let the API calls that are ready run first, so that their commands share a batch.
            tokio::task::yield_now().await;

            let is_throttled = *store_is_behind.borrow_and_update();
            self.set_throttled(is_throttled);

            while batches_in_flight.len() < MAX_BATCHES_IN_FLIGHT {
                let max_class = if large_in_flight.is_empty() { SizeClass::Large } else { SizeClass::Medium };
                let batch = self.next_batch(max_class);
                let Some(deadline) = batch.iter().map(|queued| queued.deadline).min() else { break };

                if SizeClass::of(batch[0].size) == SizeClass::Large {
                    large_in_flight.push(commit_batch(journal, batch, deadline));
                } else {
                    batches_in_flight.push(commit_batch(journal, batch, deadline));
                }
            }

            let can_send = batches_in_flight.len() < MAX_BATCHES_IN_FLIGHT;
            // The `async` block defers creating the timer until its branch is enabled and polled.
            let throttle_poll = async { timeout(THROTTLE_POLL_INTERVAL, store_is_behind.changed()).await };
            tokio::select! {
                biased;
                Some(()) = batches_in_flight.next() => {}
                Some(()) = large_in_flight.next() => {}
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

    /// Takes the next batch, which may be empty, from the lanes of `max_class` and smaller classes.
    fn next_batch(&self, max_class: SizeClass) -> Vec<QueuedCommand> {
        let mut state = self.state.lock();
        let QueueState { lanes, rotation, throttle, .. } = &mut *state;
        let now = Instant::now();

        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        let mut skipped_lanes = Vec::new();
        while batch_bytes < BATCH_BYTES
            && let Some(lane_id) = rotation.pop_front()
        {
            let lane = lanes.entry(lane_id).or_default();
            reject_late_commands(lane, now);

            let allowance_used = match throttle {
                Some(used) if lane_id.class > SizeClass::Small => {
                    Some(used.entry(lane_id.tenant).or_default())
                }
                _ => None,
            };
            let is_throttled =
                allowance_used.as_deref().is_some_and(|&used| used >= THROTTLE_ALLOWANCE_BYTES);
            let needs_own_batch = lane_id.class == SizeClass::Large && !batch.is_empty();
            let must_wait = lane_id.class > max_class || is_throttled || needs_own_batch;

            if !must_wait {
                let turn_bytes = take_turn(lane, &mut batch);
                batch_bytes += turn_bytes;
                if let Some(used) = allowance_used {
                    *used += turn_bytes;
                }
            }

            if lane.is_empty() {
                lanes.remove(&lane_id);
            } else if must_wait {
                skipped_lanes.push(lane_id);
            } else {
                rotation.push_back(lane_id);
            }
        }

        // The skipped lanes keep their places at the front, so that a large command is not starved.
        for lane_id in skipped_lanes.into_iter().rev() {
            rotation.push_front(lane_id);
        }
        batch
    }
}

fn reject_late_commands(lane: &mut VecDeque<QueuedCommand>, now: Instant) {
    while let Some(late) = lane.pop_front_if(|queued| queued.deadline < now + MIN_TIME_TO_COMMIT) {
        let answer = Err(Error::unavailable("the shard cannot keep up, or has no leader: try again"));
        let _ = late.reply.send(answer);
    }
}

/// Moves one turn's commands from `lane` to `batch`, and returns their total size.
fn take_turn(lane: &mut VecDeque<QueuedCommand>, batch: &mut Vec<QueuedCommand>) -> usize {
    let mut turn_bytes = 0;
    while turn_bytes < TURN_BYTES
        && let Some(queued) = lane.pop_front()
    {
        turn_bytes += queued.size;
        batch.push(queued);
    }
    turn_bytes
}

async fn commit_batch(journal: &dyn Journal, batch: Vec<QueuedCommand>, deadline: Instant) {
    let commands = batch.iter().map(|queued| queued.command.clone()).collect();
    let answers = match journal.commit(commands, deadline).await {
        Ok(answers) => answers,
        Err(error) => vec![Err(error); batch.len()],
    };

    for (queued, answer) in batch.into_iter().zip(answers) {
        let _ = queued.reply.send(answer);
    }
}

#[cfg(test)]
mod tests {
    use countersign_core::commands::tenant::Transfer;
    use countersign_core::machine::Operation;
    use countersign_core::{Id, Result};
    use futures_util::future::BoxFuture;
    use tokio::sync::oneshot;

    use super::*;

    const NOISY: TenantId = TenantId([1; 8]);
    const QUIET: TenantId = TenantId([2; 8]);

    /// Queues a command of slightly more than `kib` KiB.
    fn push(queue: &CommitQueue, tenant: TenantId, kib: usize) -> oneshot::Receiver<Result<CommandOutput>> {
        let operation =
            Operation::Transfer(Transfer::Import(vec![(Default::default(), vec![0; kib << 10].into())]));
        let (reply, answer) = oneshot::channel();
        queue.push(Arc::new(Command { id: Id::default(), tenant, epoch: 0, operation }), reply, None);
        answer
    }

    /// Takes the next batch, and returns each command's tenant and size in KiB.
    fn next_batch(queue: &CommitQueue, max_class: SizeClass) -> Vec<(TenantId, usize)> {
        let batch = queue.next_batch(max_class);
        batch.iter().map(|queued| (queued.command.tenant, queued.size >> 10)).collect()
    }

    #[test]
    fn a_backlog_of_large_commands_lets_small_ones_pass_and_alternates_with_other_tenants() {
        let queue = CommitQueue::default();
        for _ in 0..20 {
            push(&queue, NOISY, 1024);
        }
        push(&queue, QUIET, 200);
        push(&queue, QUIET, 1);
        push(&queue, NOISY, 2);

        assert_eq!(next_batch(&queue, SizeClass::Large), [(NOISY, 1024)]);
        assert_eq!(next_batch(&queue, SizeClass::Medium), [(QUIET, 1), (NOISY, 2)]);
        assert_eq!(next_batch(&queue, SizeClass::Medium), []);
        assert_eq!(next_batch(&queue, SizeClass::Large), [(QUIET, 200)]);
    }

    #[test]
    fn throttling_delays_only_the_bigger_commands_of_a_tenant_that_is_over_its_allowance() {
        let queue = CommitQueue::default();
        queue.set_throttled(true);
        push(&queue, NOISY, 300);
        let mut throttled = push(&queue, NOISY, 100);
        push(&queue, NOISY, 50);
        push(&queue, NOISY, 1);
        assert_eq!(next_batch(&queue, SizeClass::Large), [(NOISY, 300)]);

        push(&queue, QUIET, 5);
        assert_eq!(next_batch(&queue, SizeClass::Large), [(NOISY, 1), (QUIET, 5)]);
        assert!(throttled.try_recv().is_err());

        // A throttled command is rejected before its deadline could fail a whole batch.
        for lane in queue.state.lock().lanes.values_mut() {
            lane[0].deadline = Instant::now() + MIN_TIME_TO_COMMIT / 2;
        }
        assert_eq!(next_batch(&queue, SizeClass::Large), []);
        assert!(throttled.try_recv().unwrap().unwrap_err().is_unavailable());

        queue.set_throttled(false);
        assert_eq!(next_batch(&queue, SizeClass::Large), [(NOISY, 50)]);
    }

    /// A journal that commits everything immediately.
    struct InstantJournal;

    impl Journal for InstantJournal {
        fn commit(
            &self,
            commands: Vec<Arc<Command>>,
            _: Instant,
        ) -> BoxFuture<'_, Result<Vec<Result<CommandOutput>>>> {
            Box::pin(async move { Ok(vec![Ok(CommandOutput::MoreToDo); commands.len()]) })
        }

        fn barrier(&self) -> BoxFuture<'_, Result<()>> {
            Box::pin(async { Ok(()) })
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
        let queue = CommitQueue::default();
        let store_is_behind = watch::Sender::new(true);
        let first = push(&queue, NOISY, 300);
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
