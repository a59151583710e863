//! The threshold collector: the actor that manages one tenant's open requests.
//!
//! The collector has three jobs:
//!
//! - It wakes the long polls that wait for a request to be decided.
//! - It runs [maintenance](super::maintenance), one round at a time.
//! - It keeps the tenant's outboxes running.
//!
//! Vote tallies and deadlines are in the store, so a restarted collector needs nothing from the
//! previous one. The API calls that were waiting send their messages again.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_core::model::Status;
use countersign_core::state::table;
use countersign_core::{Id, Result};
use ractor::{Actor, ActorRef};
use tokio::task::JoinSet;

use super::{maintenance, wake};
use crate::notify::Outboxes;
use crate::supervisor::{ActorResult, ReplySender};
use crate::tenant::TenantContext;

/// With this many new events, it is cheaper to wake every long poll than to read the events.
const MAX_EVENTS_TO_READ: usize = 1024;

pub(crate) enum CollectorMessage {
    /// Replies when the request may no longer be pending. The sender must read the request again.
    WaitWhilePending { request_id: Id, reply: ReplySender<()> },
    /// Replies after a round of maintenance, which records every deadline that has passed.
    CatchUp(ReplySender<Result<()>>),
    /// The tenant's rows may have changed.
    StateChanged,
    /// Maintenance or a delivery may be due. Only the shard's leader sends this.
    WorkDue,
    /// The current round of maintenance has ended.
    MaintenanceDone(Result<()>),
}

#[derive(Clone)]
pub(crate) struct Collector {
    pub tenant: Arc<TenantContext>,
}

#[derive(Default)]
pub(crate) struct CollectorState {
    /// The waiting long polls, by request id.
    long_polls: BTreeMap<Id, Vec<ReplySender<()>>>,
    /// The number of the last event in the feed for which long polls have been woken.
    feed_cursor: u64,
    /// Owns the maintenance task, so that the task is aborted when the actor stops.
    maintenance_task: JoinSet<()>,
    /// The waiters for the round of maintenance in progress, or `None` if there is no such round.
    current_round: Option<Vec<ReplySender<Result<()>>>>,
    /// Waiters that arrived after the current round began, which may have missed their deadline.
    next_round: Vec<ReplySender<Result<()>>>,
    outboxes: Outboxes,
}

impl Actor for Collector {
    type Msg = CollectorMessage;
    type State = CollectorState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<CollectorMessage>, (): ()) -> ActorResult<CollectorState> {
        Ok(CollectorState::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<CollectorMessage>,
        message: CollectorMessage,
        state: &mut CollectorState,
    ) -> ActorResult {
        match message {
            CollectorMessage::WaitWhilePending { request_id, reply } => {
                self.add_long_poll(state, request_id, reply);
            }
            CollectorMessage::CatchUp(reply) => {
                state.next_round.push(reply);
                self.start_maintenance(myself, state);
            }
            CollectorMessage::StateChanged => self.wake_long_polls(state).await,
            CollectorMessage::WorkDue => self.start_due_work(myself, state),
            CollectorMessage::MaintenanceDone(result) => {
                for waiter in state.current_round.take().unwrap_or_default() {
                    let _ = waiter.send(result.clone());
                }
                let has_more =
                    result.is_ok() && self.tenant.shard.journal.leads() && self.is_maintenance_due();
                if has_more || !state.next_round.is_empty() {
                    self.start_maintenance(myself, state);
                }
            }
        }
        Ok(())
    }
}

impl Collector {
    /// Registers a long poll, or wakes it immediately if there is any doubt that it should wait.
    fn add_long_poll(&self, state: &mut CollectorState, request_id: Id, reply: ReplySender<()>) {
        // Both values come from one snapshot, so no event can fall between them.
        let found =
            self.tenant.read(|view| Ok((view.get(table::OPEN, &request_id)?, view.counters()?.last_event)));
        let latest_event = match found {
            Ok((Some(request), latest))
                if request.status == Status::Pending && self.tenant.is_available() =>
            {
                latest
            }
            _ => {
                let _ = reply.send(());
                return;
            }
        };

        if state.long_polls.is_empty() {
            state.feed_cursor = latest_event;
        }
        let long_polls = state.long_polls.entry(request_id).or_default();
        // Removing the abandoned long polls only when the vector is full amortises the cost of the pass.
        if long_polls.len() == long_polls.capacity() {
            long_polls.retain(|other| !other.is_closed());
            long_polls.reserve(long_polls.len());
        }
        long_polls.push(reply);
    }

    /// Wakes the long polls of the requests that have new events. Waking too many is harmless, so this
    /// wakes all of them when it cannot tell which.
    async fn wake_long_polls(&self, state: &mut CollectorState) {
        if state.long_polls.is_empty() {
            return;
        }

        let cursor = state.feed_cursor;
        let events =
            self.tenant.read(|view| view.rows(table::FEED).after(Some(&cursor)).up_to(MAX_EVENTS_TO_READ));

        let mut to_wake = Vec::new();
        match events {
            Ok(events) if events.len() < MAX_EVENTS_TO_READ && self.tenant.is_available() => {
                for (number, event) in events {
                    state.feed_cursor = number;
                    to_wake.extend(state.long_polls.remove(&event.request));
                }
            }
            _ => to_wake.extend(std::mem::take(&mut state.long_polls).into_values()),
        }

        let long_polls: Vec<_> = to_wake.into_iter().flatten().collect();
        wake::in_groups(long_polls, |long_poll| {
            let _ = long_poll.send(());
        })
        .await;
    }

    fn is_maintenance_due(&self) -> bool {
        let node = self.tenant.node();
        let now = node.host.now();
        let counters = self.tenant.read(|view| view.counters());
        counters.is_ok_and(|counters| node.next_maintenance(&counters, now).is_some_and(|due| due <= now))
    }

    fn start_due_work(&self, myself: ActorRef<CollectorMessage>, state: &mut CollectorState) {
        if self.is_maintenance_due() {
            self.start_maintenance(myself, state);
        }
        state.outboxes.reconcile_and_wake(&self.tenant);
    }

    /// Starts a round of maintenance in a task, unless one is in progress.
    fn start_maintenance(&self, myself: ActorRef<CollectorMessage>, state: &mut CollectorState) {
        if state.current_round.is_some() {
            return;
        }
        let waiters = std::mem::take(&mut state.next_round);
        let has_waiters = !waiters.is_empty();
        state.current_round = Some(waiters);

        // A `JoinSet` keeps finished tasks until they are joined.
        while state.maintenance_task.try_join_next().is_some() {}

        let tenant = self.tenant.clone();
        state.maintenance_task.spawn(async move {
            let result = maintenance::run_round(&tenant, has_waiters).await;
            let _ = myself.send_message(CollectorMessage::MaintenanceDone(result));
        });
    }
}
