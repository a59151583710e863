//! The actor that sends one tenant's pushes. Only the shard's leader sends.
//!
//! A push for each device and event would multiply the writes of every request by the number of approvers. So the
//! feed itself is the durable queue. The actor reads it once, and keeps a short queue for each device in memory:
//!
//! ```text
//! feed:  … 7  8  9  10  11
//!          ▲            ▲
//!          │            └ read: later events have not been looked at
//!          └ stored: no device still waits for this event or an earlier one
//! ```
//!
//! A new actor, here or on the next leader, reads again from the stored position, so delivery is at least once.
//! Each device has its own backoff, and a slow one holds up no other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use countersign_core::Result;
use countersign_core::commands::notify::RecordPushes;
use countersign_core::machine::Maintenance;
use countersign_core::model::{EventKind, SubscriptionRef};
use countersign_core::queries::notify::{Push, PushMessage, find_pushes};
use ractor::{Actor, ActorRef};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::web_push;
use super::{Wake, Waker};
use crate::supervisor::ActorResult;
use crate::tenant::{TenantContext, WorkKind};

/// The most pushes that wait for one device. A burst beyond this loses its oldest, which nobody would read.
const MAX_QUEUED: usize = 20;
const MAX_IN_FLIGHT: usize = 32;
/// For how long after it was queued a failed push is retried.
const RETRY_PERIOD: Duration = Duration::from_secs(15 * 60);
/// The wait after a failure starts at a second, and doubles this many times.
const MAX_DOUBLINGS: u32 = 7;
const MAX_RETRY_AFTER: u64 = 900;
/// The feed is read, and the position is stored, at most this often.
const ROUND_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct PushOutbox {
    pub tenant: Arc<TenantContext>,
    pub waker: Waker,
}

#[derive(Default)]
pub(super) struct PushState {
    /// The number of the last event that has been read.
    read: u64,
    /// The last event when this actor began to read. An earlier leader may have pushed any event up to it.
    last_inherited: Option<u64>,
    queues: BTreeMap<SubscriptionRef, DeviceQueue>,
    /// Owns the sends, so that they are aborted when the actor stops.
    in_flight: JoinSet<(SubscriptionRef, Outcome)>,
    /// The subscriptions that are to be removed from the store.
    ended: Vec<SubscriptionRef>,
    next_round: Option<Instant>,
}

#[derive(Default)]
struct DeviceQueue {
    waiting: VecDeque<QueuedPush>,
    sending: Option<QueuedPush>,
    failures: u32,
    retry_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct QueuedPush {
    push: Push,
    give_up_at: Instant,
    /// Whether the device may already have it, from a failed attempt or from an earlier leader.
    may_have_arrived: bool,
}

enum Outcome {
    /// The push was delivered, was no longer needed, or was refused for good.
    Done,
    /// The push service no longer knows the subscription.
    Gone,
    Failed {
        retry_after: u64,
    },
}

impl DeviceQueue {
    /// A push replaces the one that is waiting for the same request. A device that was never told of a request
    /// has nothing to close, and browsers allow only a few pushes that show nothing.
    fn add(&mut self, push: Push, may_have_arrived: bool) {
        let position = self.waiting.iter().position(|earlier| earlier.push.request == push.request);
        let replaced = position.and_then(|position| self.waiting.remove(position));
        let was_never_told =
            |earlier: QueuedPush| earlier.push.kind == EventKind::Requested && !earlier.may_have_arrived;
        if !push.asks() && replaced.is_some_and(was_never_told) {
            return;
        }
        if self.waiting.len() >= MAX_QUEUED {
            self.waiting.pop_front();
        }
        self.waiting.push_back(QueuedPush {
            push,
            give_up_at: Instant::now() + RETRY_PERIOD,
            may_have_arrived,
        });
    }

    fn oldest_event(&self) -> Option<u64> {
        self.sending.or(self.waiting.front().copied()).map(|queued| queued.push.event)
    }

    fn is_ready(&self, now: Instant) -> bool {
        self.sending.is_none() && self.retry_at.is_none_or(|retry_at| retry_at <= now)
    }

    fn retry_later(&mut self, failed: QueuedPush, retry_after: u64, jitter: u8) {
        let backoff = Duration::from_secs(1 << self.failures.min(MAX_DOUBLINGS));
        let wait = backoff.max(Duration::from_secs(retry_after.min(MAX_RETRY_AFTER)));
        self.retry_at = Some(Instant::now() + wait + backoff * u32::from(jitter) / 1024);
        self.failures += 1;
        if self.waiting.iter().all(|later| later.push.request != failed.push.request) {
            self.waiting.push_front(QueuedPush { may_have_arrived: true, ..failed });
        }
        self.waiting.retain(|queued| Instant::now() < queued.give_up_at);
    }
}

impl Actor for PushOutbox {
    type Msg = Wake;
    type State = PushState;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Wake>, (): ()) -> ActorResult<PushState> {
        // A restart loses the mailbox, possibly with a wake still marked as queued.
        myself.send_message(Wake)?;
        Ok(PushState::default())
    }

    async fn handle(&self, myself: ActorRef<Wake>, _: Wake, state: &mut PushState) -> ActorResult {
        self.waker.mark_received();
        if !self.tenant.shard.journal.leads() {
            *state = PushState::default();
            return Ok(());
        }

        while let Some(finished) = state.in_flight.try_join_next() {
            let (device, outcome) = finished?;
            self.record_outcome(state, device, outcome);
        }
        if state.next_round.is_none_or(|next_round| next_round <= Instant::now()) {
            state.next_round = Some(Instant::now() + ROUND_INTERVAL);
            if let Err(fault) = self.run_round(state).await {
                tracing::debug!(tenant = %self.tenant.id, "pushes wait: {fault}");
            }
        }
        self.start_sending(&myself, state);
        Ok(())
    }
}

impl PushOutbox {
    fn record_outcome(&self, state: &mut PushState, device: SubscriptionRef, outcome: Outcome) {
        let Some(queue) = state.queues.get_mut(&device) else { return };
        let Some(push) = queue.sending.take() else { return };
        match outcome {
            Outcome::Done => queue.failures = 0,
            Outcome::Gone => {
                queue.waiting.clear();
                state.ended.push(device);
            }
            Outcome::Failed { retry_after } => {
                let [jitter] = self.tenant.node().host.random();
                queue.retry_later(push, retry_after, jitter);
            }
        }
    }

    /// Queues the pushes of the new events, and stores how far every device has got.
    async fn run_round(&self, state: &mut PushState) -> Result<()> {
        let counters = self.tenant.read(|view| view.counters())?;
        let Some(stored) = counters.push else { return Ok(()) };
        state.read = state.read.max(stored.through);
        let last_inherited = *state.last_inherited.get_or_insert(counters.last_event);

        while state.read < counters.last_event {
            let after = state.read;
            let find = move |tenant: &TenantContext| {
                tenant.read(|view| find_pushes(view, after, tenant.node().host.now()))
            };
            let batch = self.tenant.run_blocking(WorkKind::Push, find).await?;
            state.read = batch.through;
            state.ended.extend(batch.ended);
            for (device, pushes) in batch.pushes {
                let queue = state.queues.entry(device).or_default();
                for push in pushes {
                    queue.add(push, push.event <= last_inherited);
                }
            }
        }

        state.queues.retain(|_, queue| queue.oldest_event().is_some());
        let oldest_waiting = state.queues.values().filter_map(DeviceQueue::oldest_event).min();
        let through = oldest_waiting.map_or(state.read, |event| event - 1);
        if through > stored.through || !state.ended.is_empty() {
            state.ended.sort_unstable();
            state.ended.dedup();
            let record = RecordPushes { through, ended: std::mem::take(&mut state.ended) };
            self.tenant.commit_maintenance(Maintenance::RecordPushes(record)).await?;
        }
        Ok(())
    }

    /// The devices that have waited longest go first.
    fn start_sending(&self, myself: &ActorRef<Wake>, state: &mut PushState) {
        let now = Instant::now();
        let mut ready: Vec<_> = state.queues.iter_mut().filter(|(_, queue)| queue.is_ready(now)).collect();
        ready.sort_by_key(|(_, queue)| (queue.failures, queue.oldest_event()));

        for (&device, queue) in ready {
            if state.in_flight.len() == MAX_IN_FLIGHT {
                break;
            }
            queue.sending = queue.waiting.pop_front();
            let Some(QueuedPush { push, .. }) = queue.sending else { continue };

            let outbox = self.clone();
            let myself = myself.clone();
            state.in_flight.spawn(async move {
                let outcome = outbox.send(device, push).await.unwrap_or(Outcome::Failed { retry_after: 0 });
                // If this wake comes before the task has ended, the dispatcher's next tick makes up for it.
                if outbox.waker.mark_queued() {
                    let _ = myself.send_message(Wake);
                }
                (device, outcome)
            });
        }
    }

    async fn send(&self, device: SubscriptionRef, push: Push) -> Result<Outcome> {
        let build = move |tenant: &TenantContext| {
            let node = tenant.node();
            let message = tenant.read(|view| PushMessage::new(view, device, push, node.host.now()))?;
            message.map(|message| web_push::to_request(node, tenant.id, push.request, message)).transpose()
        };
        let Some(request) = self.tenant.run_blocking(WorkKind::Push, build).await? else {
            return Ok(Outcome::Done);
        };

        let response = self.tenant.node().send_for(self.tenant.id, request).await;
        if let Some(error) =
            response.as_ref().map_or_else(|code| Some(code.clone()), |response| response.error())
        {
            tracing::warn!(tenant = %self.tenant.id, credential = %device.device.1, "a push failed: {error}");
        }
        Ok(match response {
            Ok(response) => match response.status {
                404 | 410 => Outcome::Gone,
                408 | 429 | 500.. => Outcome::Failed { retry_after: response.retry_after.unwrap_or(0) },
                _ => Outcome::Done,
            },
            Err(_) => Outcome::Failed { retry_after: 0 },
        })
    }
}
