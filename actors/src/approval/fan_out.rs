//! The fan-out: the actor that delivers one tenant's new events to all its subscribers.
//!
//! The store holds each tenant's *feed*, a numbered sequence of events. The fan-out keeps one cursor
//! into the feed. It reads each new event once, encodes it once as a server-sent event (a *frame*),
//! and adds the frame to the [`Inbox`] of every subscriber that may see it.
//!
//! A subscriber that starts behind the cursor reads the difference from the store by itself:
//!
//! ```text
//! feed:  1  2  3  4  5  6  7  8  9
//!           ▲           ▲
//!           │           └ the fan-out's cursor when the subscriber joined: 7 onwards come by inbox
//!           └ the subscriber's position: it reads 3 to 6 from the store
//! ```
//!
//! Invariants:
//!
//! - The fan-out never waits for a subscriber, so a slow client cannot delay the others.
//! - A subscriber's credential and principal are checked against the same snapshot that its frames
//!   are read from, so it receives no event that was committed after it lost its access.
//! - Dropping a subscriber is always safe, and is how the fan-out handles every doubt and its own
//!   restart. That closes the inbox. The [`Subscription`](super::Subscription) then authenticates
//!   again, joins again, and reads what it missed from the store.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use countersign_core::api::{EventIds, MAX_RESUME_DISTANCE};
use countersign_core::model::{Caller, CredentialState, Principal};
use countersign_core::queries::approval::StreamEvent;
use countersign_core::state::View;
use countersign_core::{IdKey, Label, Result, Serial, Timestamp};
use ractor::{Actor, ActorRef};

use super::inbox::{EncodedFrame, Inbox};
use super::wake;
use crate::supervisor::{ActorResult, ReplySender};
use crate::tenant::TenantContext;

/// How many events are read before yielding to other tasks.
pub(super) const EVENTS_PER_CHUNK: u64 = 128;

/// An encoded event, together with the fields that determine who may see it.
pub(super) struct FeedEvent {
    frame: EncodedFrame,
    requester: Serial,
    namespace: Label,
}

/// Reads and encodes the events with the given numbers, skipping any that have been pruned.
pub(super) fn load_events(
    view: View<'_>,
    id_key: &IdKey,
    numbers: RangeInclusive<u64>,
) -> Result<Vec<FeedEvent>> {
    let ids = EventIds { id_key, tenant: view.tenant_id, restore_epoch: view.tenant()?.restore_epoch };
    let mut events = Vec::new();
    for number in numbers {
        let Some(StreamEvent { requester, data }) = StreamEvent::load(view, number)? else { continue };

        let id = ids.id_of(number);
        let mut text = format!("id: {}\nevent: {}\ndata: ", id, data.event).into_bytes();
        serde_json::to_writer(&mut text, &data).expect("a frame is plain JSON");
        text.extend_from_slice(b"\n\n");

        let frame = EncodedFrame { number, text: text.into() };
        events.push(FeedEvent { frame, requester, namespace: data.namespace });
    }
    Ok(events)
}

/// The frames of those `events` that `reader` may see.
pub(super) fn visible_frames(events: &[FeedEvent], reader: &Principal) -> impl Iterator<Item = EncodedFrame> {
    events
        .iter()
        .filter(|event| reader.can_see(event.requester, &event.namespace))
        .map(|event| event.frame.clone())
}

pub(crate) enum FanOutMessage {
    /// Adds a subscriber, and replies with the cursor. The inbox receives only the events after it.
    Subscribe { caller: Box<Caller>, inbox: Weak<Inbox>, reply: ReplySender<Result<u64>> },
    /// The tenant's rows may have changed.
    StateChanged,
}

/// The fan-out's end of a subscription. Dropping it closes the inbox.
struct Subscriber {
    caller: Caller,
    inbox: Weak<Inbox>,
}

impl Subscriber {
    fn is_connected(&self) -> bool {
        self.inbox.strong_count() > 0
    }

    /// Whether the credential still authenticates, with the same principal and rights as before.
    fn is_unchanged(&self, view: View<'_>, now: Timestamp) -> bool {
        view.authenticate(self.caller.credential.id, now).is_ok_and(|caller| caller == self.caller)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if let Some(inbox) = self.inbox.upgrade() {
            inbox.close();
        }
    }
}

#[derive(Clone)]
pub(crate) struct FanOut {
    pub tenant: Arc<TenantContext>,
}

#[derive(Default)]
pub(crate) struct FanOutState {
    subscribers: Vec<Subscriber>,
    /// The number of the last event that has been delivered to the inboxes.
    cursor: u64,
    /// The version of the tenant's principals and credentials that the subscribers were checked against.
    identity_version: u64,
}

impl Actor for FanOut {
    type Msg = FanOutMessage;
    type State = FanOutState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<FanOutMessage>, (): ()) -> ActorResult<FanOutState> {
        Ok(FanOutState::default())
    }

    async fn handle(
        &self,
        _: ActorRef<FanOutMessage>,
        message: FanOutMessage,
        state: &mut FanOutState,
    ) -> ActorResult {
        match message {
            FanOutMessage::Subscribe { caller, inbox, reply } => {
                let cursor = self
                    .tenant
                    .read(|view| self.subscribe(view, state, Subscriber { caller: *caller, inbox }));
                let _ = reply.send(cursor);
            }
            FanOutMessage::StateChanged => self.deliver_new_events(state).await,
        }
        Ok(())
    }
}

impl FanOut {
    fn subscribe(&self, view: View<'_>, state: &mut FanOutState, subscriber: Subscriber) -> Result<u64> {
        // Removing the disconnected subscribers only at powers of two amortises the cost of the pass.
        if state.subscribers.len().is_power_of_two() {
            state.subscribers.retain(Subscriber::is_connected);
        }

        // The cursor does not advance while there are no subscribers, so move it to the end of the feed.
        if !state.subscribers.iter().any(Subscriber::is_connected) {
            let counters = view.counters()?;
            state.subscribers.clear();
            state.cursor = counters.last_event;
            state.identity_version = counters.identity_version;
        }

        if subscriber.is_unchanged(view, self.tenant.node().host.now()) {
            state.subscribers.push(subscriber);
        }
        Ok(state.cursor)
    }

    async fn deliver_new_events(&self, state: &mut FanOutState) {
        let capacity = self.tenant.node().settings.stream_capacity;
        loop {
            let chunk = match self.tenant.read(|view| self.read_chunk(view, state)) {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return,
                Err(_) => {
                    state.subscribers.clear();
                    return;
                }
            };

            wake::in_groups(&state.subscribers, |subscriber| {
                if let Some(inbox) = subscriber.inbox.upgrade() {
                    inbox.push(
                        visible_frames(&chunk.events, &subscriber.caller.principal),
                        chunk.end,
                        capacity,
                    );
                }
            })
            .await;

            state.cursor = chunk.end;
            if !chunk.has_more {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Drops the subscribers that may not continue, and reads the next events if there is anyone to send them to.
    fn read_chunk(&self, view: View<'_>, state: &mut FanOutState) -> Result<Option<Chunk>> {
        let node = self.tenant.node();
        let counters = view.counters()?;
        let latest_event = counters.last_event;

        if !self.tenant.is_available() || latest_event.abs_diff(state.cursor) > MAX_RESUME_DISTANCE {
            state.subscribers.clear();
        }

        // A credential can expire without any write, so its state is checked every time.
        let now = node.host.now();
        let identities_changed = state.identity_version != counters.identity_version;
        state.identity_version = counters.identity_version;
        state.subscribers.retain(|subscriber| {
            subscriber.is_connected()
                && subscriber.caller.credential.state_at(now) == CredentialState::Active
                && (!identities_changed || subscriber.is_unchanged(view, now))
        });
        if state.subscribers.is_empty() || state.cursor >= latest_event {
            return Ok(None);
        }

        let end = latest_event.min(state.cursor + EVENTS_PER_CHUNK);
        let events = load_events(view, node.id_key()?, state.cursor + 1..=end)?;
        Ok(Some(Chunk { events, end, has_more: end < latest_event }))
    }
}

struct Chunk {
    events: Vec<FeedEvent>,
    /// The number of its last event, which may have been pruned.
    end: u64,
    has_more: bool,
}
