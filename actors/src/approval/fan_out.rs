//! The fan-out: reads a tenant's feed once, encodes each frame once, and offers it to every subscriber.
//!
//! Whenever it is in doubt about a subscriber, or is itself lost, it closes the inbox. The
//! subscription then authenticates again and reads on from the store, so no frame is missed.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use countersign_core::approval::{Frame, RESUME_LIMIT, event_id};
use countersign_core::identity::{Caller, CredentialState, Principal, Serial, authenticate};
use countersign_core::state::View;
use countersign_core::{Label, Result, Vault};
use ractor::{Actor, ActorRef};

use super::inbox::Inbox;
use crate::supervisor::{Outcome, Reply};
use crate::tenant::Tenancy;

/// How many events are read at once, before others get a turn.
pub(super) const CHUNK: u64 = 128;

/// An event as the stream carries it.
pub(super) struct Encoded {
    number: u64,
    requester: Serial,
    namespace: Label,
    text: Bytes,
}

impl Encoded {
    pub fn load(view: View<'_>, vault: &Vault, numbers: RangeInclusive<u64>) -> Result<Vec<Self>> {
        let (epoch, mut frames) = (view.tenant()?.epoch, Vec::new());
        for number in numbers {
            let Some(Frame { requester, data }) = Frame::load(view, number)? else { continue };
            let mut text = format!(
                "id: {}\nevent: {}\ndata: ",
                event_id(vault, view.tenant_id, epoch, number),
                data.event
            )
            .into_bytes();
            serde_json::to_writer(&mut text, &data).expect("a frame is plain JSON");
            text.extend_from_slice(b"\n\n");
            frames.push(Self { number, requester, namespace: data.namespace, text: text.into() });
        }
        Ok(frames)
    }

    pub fn seen_by<'a>(frames: &'a [Self], reader: &'a Principal) -> impl Iterator<Item = (u64, Bytes)> + 'a {
        frames
            .iter()
            .filter(|frame| reader.sees(frame.requester, &frame.namespace))
            .map(|frame| (frame.number, frame.text.clone()))
    }
}

pub(crate) enum Fan {
    /// Answers with the number of the last event that the inbox will not be offered.
    Subscribe(Box<Caller>, Weak<Inbox>, Reply<Result<u64>>),
    Changed,
}

struct Subscriber {
    caller: Caller,
    inbox: Weak<Inbox>,
}

impl Subscriber {
    fn stands(&self, view: View<'_>, now: countersign_core::Timestamp) -> bool {
        authenticate(view, self.caller.credential.id, now).is_ok_and(|caller| caller == self.caller)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.inbox.upgrade().inspect(|inbox| inbox.close(false));
    }
}

#[derive(Default)]
pub(crate) struct Audience {
    subscribers: Vec<Subscriber>,
    /// The last event that has been offered.
    cursor: u64,
    /// The version of the roster that the subscribers were checked against.
    roster: u64,
}

#[derive(Clone)]
pub(crate) struct FanOut(pub Arc<Tenancy>);

impl Actor for FanOut {
    type Msg = Fan;
    type State = Audience;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Fan>, (): ()) -> Outcome<Audience> {
        Ok(Audience::default())
    }

    async fn handle(&self, _: ActorRef<Fan>, message: Fan, audience: &mut Audience) -> Outcome {
        match message {
            Fan::Subscribe(caller, inbox, reply) => {
                reply
                    .send(
                        self.0.read(|view| {
                            self.subscribe(view, audience, Subscriber { caller: *caller, inbox })
                        }),
                    )
                    .ok();
            }
            Fan::Changed => loop {
                match self.0.read(|view| self.offer(view, audience)) {
                    Ok(true) => tokio::task::yield_now().await,
                    Ok(false) => break,
                    Err(_) => break audience.subscribers.clear(),
                }
            },
        }
        Ok(())
    }
}

impl FanOut {
    fn subscribe(&self, view: View<'_>, audience: &mut Audience, subscriber: Subscriber) -> Result<u64> {
        // Each sweep for those who have left is paid for by as many who have joined.
        if audience.subscribers.len().is_power_of_two() {
            audience.subscribers.retain(|subscriber| subscriber.inbox.strong_count() > 0);
        }
        if !audience.subscribers.iter().any(|subscriber| subscriber.inbox.strong_count() > 0) {
            let ledger = view.ledger()?;
            *audience = Audience { subscribers: Vec::new(), cursor: ledger.feed, roster: ledger.roster };
        }
        if subscriber.stands(view, self.0.ground.station.host.now()) {
            audience.subscribers.push(subscriber);
        }
        Ok(audience.cursor)
    }

    /// Offers the next events. Says whether more are left.
    fn offer(&self, view: View<'_>, audience: &mut Audience) -> Result<bool> {
        let (station, ledger) = (&self.0.ground.station, view.ledger()?);
        if !self.0.is_current() || ledger.feed.abs_diff(audience.cursor) > RESUME_LIMIT {
            audience.subscribers.clear();
        }
        let (now, changed) =
            (station.host.now(), std::mem::replace(&mut audience.roster, ledger.roster) != ledger.roster);
        audience.subscribers.retain(|subscriber| {
            subscriber.inbox.strong_count() > 0
                && subscriber.caller.credential.state_at(now) == CredentialState::Active
                && (!changed || subscriber.stands(view, now))
        });
        if audience.subscribers.is_empty() || audience.cursor >= ledger.feed {
            return Ok(false);
        }
        let through = ledger.feed.min(audience.cursor + CHUNK);
        let frames = Encoded::load(view, &station.vault, audience.cursor + 1..=through)?;
        for subscriber in &audience.subscribers {
            let seen = Encoded::seen_by(&frames, &subscriber.caller.principal);
            subscriber
                .inbox
                .upgrade()
                .inspect(|inbox| inbox.offer(seen, through, station.settings.stream_capacity));
        }
        audience.cursor = through;
        Ok(through < ledger.feed)
    }
}
