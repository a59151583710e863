//! Each channel's queue, and the record of each delivery.

use serde::{Deserialize, Serialize};

use crate::approval::{self, Event, EventKind, Status, lifecycle};
use crate::audit::{self, AuditEvent, Entry};
use crate::identity::{Principal, Role, Serial};
use crate::state::{Txn, View, table};
use crate::sweep;
use crate::time::{DAY, HOUR, MINUTE};
use crate::{Code, Digest, Label, Name, Refusal, Result, TenantId, Timestamp, Vault, words};

/// The events that webhooks can take.
pub(super) const ANNOUNCED: [AuditEvent; 7] = {
    use AuditEvent::*;
    [RequestCreated, DecisionRecorded, QuorumMet, Denied, Cancelled, Expired, Consumed]
};

/// Seconds after its first attempt at which a delivery becomes a dead letter.
const GIVE_UP_AFTER: u64 = DAY;
/// The longest wait between attempts, in seconds. The first is one second, and each doubles.
const BACKOFF_LIMIT: u64 = HOUR / 4;
/// How many deliveries of a deleted channel one command drops.
const DRAIN_CHUNK: usize = 256;

/// Somewhere that events go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Channel {
    pub serial: Serial,
    pub name: Name,
    pub(super) destination: Digest,
    pub(super) events: Vec<AuditEvent>,
}

words! {
    pub enum DeliveryState {
        Queued = "queued",
        Delivered = "delivered",
        Failed = "failed",
        /// No channel takes the event.
        Skipped = "skipped",
        /// The tenant's records failed their seals, so nothing is sent.
        Blocked = "blocked",
    }
}

/// One announcement to one channel. An event of the feed makes up to two announcements, of a vote
/// and of a change of status, so `place` is twice its number plus 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeliveryId {
    pub place: u64,
    pub channel: Serial,
}

impl DeliveryId {
    /// The same across retries, restarts and nodes, and no help in counting traffic.
    pub fn spell(self, vault: &Vault, tenant: TenantId, epoch: u64) -> String {
        format!("msg_{}", vault.opaque("delivery", tenant, &(epoch, self.place.to_be_bytes(), self.channel)))
    }

    pub fn read(vault: &Vault, tenant: TenantId, text: &str) -> Result<Self> {
        let parts = text.strip_prefix("msg_").and_then(|text| vault.read_opaque("delivery", tenant, text));
        let (_epoch, place, channel): (u64, _, _) = parts.ok_or_else(Self::unknown)?;
        Ok(Self { place: u64::from_be_bytes(place), channel })
    }

    fn unknown() -> Refusal {
        Code::NotFound.because("there is no such delivery: check its id")
    }

    /// The event that it tells of, and as what.
    pub fn event(self, view: View<'_>) -> Result<(Event, AuditEvent)> {
        let event = view.get(table::FEED, &(self.place / 2))?.ok_or_else(Self::unknown)?;
        let kind = announcements(&event)[(self.place % 2) as usize].ok_or_else(Self::unknown)?;
        Ok((event, kind))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub state: DeliveryState,
    pub channel: Name,
    /// A keyed hash of the URL.
    pub destination: Digest,
    /// Counts up for ever, so that a result that is reported twice is recorded once.
    pub attempts: u32,
    /// The time of the first attempt since it was last queued, and how many there have been.
    failing: Option<(Timestamp, u32)>,
    pub last_attempt_at: Option<Timestamp>,
    /// A code, never the receiver's words.
    pub error: Option<Label>,
}

impl Delivery {
    /// How long to wait after the last attempt, in seconds.
    pub fn backoff(&self) -> u64 {
        self.failing.map_or(0, |(_, failures)| (1 << (failures - 1).min(32)).min(BACKOFF_LIMIT))
    }

    /// A last attempt in the future is one under a clock that has since been put right.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.last_attempt_at.is_none_or(|at| at.plus(self.backoff()) <= now || at > now.plus(MINUTE))
    }
}

/// What an event announces, in order.
pub(super) fn announcements(event: &Event) -> [Option<AuditEvent>; 2] {
    let vote = event.with_vote.then_some(AuditEvent::DecisionRecorded);
    let change = match event.status {
        Status::Pending if event.kind == EventKind::Requested => {
            return [Some(AuditEvent::RequestCreated), vote];
        }
        Status::Pending => None,
        Status::Approved => Some(AuditEvent::QuorumMet),
        Status::Denied => Some(AuditEvent::Denied),
        Status::Expired => Some(AuditEvent::Expired),
        Status::Cancelled => Some(AuditEvent::Cancelled),
        Status::Consumed => Some(AuditEvent::Consumed),
    };
    [vote, change]
}

pub(super) fn open_channel(txn: &mut Txn<'_>, channel: Channel) {
    let channels = &mut txn.tenant_mut().channels;
    channels.retain(|other| other.serial != channel.serial);
    channels.push(channel);
}

pub(super) fn close_channel(txn: &mut Txn<'_>, serial: Serial) -> Result<()> {
    txn.tenant_mut().channels.retain(|channel| channel.serial != serial);
    drain(txn, serial)
}

pub(crate) fn enqueue(txn: &mut Txn<'_>, number: u64, event: &Event) {
    for channel in txn.tenant().channels.clone() {
        for (place, kind) in (2 * number..).zip(announcements(event)) {
            if kind.is_some_and(|kind| channel.events.contains(&kind)) {
                let (state, name, destination) =
                    (DeliveryState::Failed, channel.name.clone(), channel.destination);
                let delivery = Delivery {
                    state,
                    channel: name,
                    destination,
                    attempts: 0,
                    failing: None,
                    last_attempt_at: None,
                    error: None,
                };
                store(txn, DeliveryId { place, channel: channel.serial }, delivery, DeliveryState::Queued);
            }
        }
    }
}

/// Stores a delivery in `state`, and keeps its channel's queue in step.
fn store(txn: &mut Txn<'_>, id: DeliveryId, delivery: Delivery, state: DeliveryState) {
    match (delivery.state == DeliveryState::Queued, state == DeliveryState::Queued) {
        (false, true) => {
            txn.put(table::QUEUED, &(id.channel, id.place), &());
            txn.ledger.backlog += 1;
        }
        (true, false) => {
            txn.remove(table::QUEUED, &(id.channel, id.place));
            txn.ledger.backlog -= 1;
        }
        _ => {}
    }
    txn.put(table::DELIVERIES, &(id.place, id.channel), &Delivery { state, ..delivery });
}

/// The first deliveries in a channel's queue.
pub fn next_queued(view: View<'_>, channel: Serial, limit: usize) -> Result<Vec<(DeliveryId, Delivery)>> {
    let queued = view.rows_under(table::QUEUED, &channel).up_to(limit)?.into_iter();
    queued
        .map(|((_, place), ())| {
            Ok((DeliveryId { place, channel }, view.expect(table::DELIVERIES, &(place, channel))?))
        })
        .collect()
}

/// Fails some of what a deleted channel had queued, and has the sweeper come back for the rest.
pub(crate) fn drain(txn: &mut Txn<'_>, channel: Serial) -> Result<()> {
    let queued = next_queued(txn.view(), channel, DRAIN_CHUNK)?;
    if queued.len() == DRAIN_CHUNK {
        sweep::drain_later(txn, channel);
    }
    for (id, delivery) in queued {
        store(
            txn,
            id,
            Delivery { error: Some(Label::fixed("channel_deleted")), ..delivery },
            DeliveryState::Failed,
        );
    }
    Ok(())
}

/// Drops the deliveries of an event that `retain` has removed.
pub(crate) fn forget(txn: &mut Txn<'_>, number: u64) -> Result<()> {
    for place in [2 * number, 2 * number + 1] {
        for (key, delivery) in txn.view().rows_under(table::DELIVERIES, &place).collect::<Result<Vec<_>>>()? {
            store(txn, DeliveryId { place, channel: key.1 }, delivery, DeliveryState::Failed);
            txn.remove(table::DELIVERIES, &key);
        }
    }
    Ok(())
}

fn log(txn: &mut Txn<'_>, id: DeliveryId, delivery: &Delivery, entry: Entry) -> Result<()> {
    let entry = Entry { channel: Some(delivery.channel.to_label()), ..entry };
    match approval::find(txn.view(), id.event(txn.view())?.0.request)? {
        Some(mut request) => {
            lifecycle::log(txn, &mut request, entry);
            lifecycle::save(txn, &mut request);
        }
        None => drop(audit::append(txn, entry)),
    }
    Ok(())
}

/// The result of one attempt to deliver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempted {
    pub id: DeliveryId,
    /// How many attempts there had been before it.
    pub earlier: u32,
    pub error: Option<Label>,
}

impl Attempted {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<()> {
        let stored = txn.view().get(table::DELIVERIES, &(self.id.place, self.id.channel))?;
        let Some(mut delivery) =
            stored.filter(|it| it.state == DeliveryState::Queued && it.attempts == self.earlier)
        else {
            return Ok(());
        };
        let (since, failures) = delivery.failing.unwrap_or((txn.now, 0));
        delivery.attempts += 1;
        delivery.failing = Some((since, failures + 1));
        (delivery.last_attempt_at, delivery.error) = (Some(txn.now), self.error.clone());
        // A channel that has been down for a day gives each later delivery one attempt, not a day.
        let waiting_since =
            if delivery.attempts == failures + 1 { self.id.event(txn.view())?.0.at } else { since };
        let (state, event) = match self.error {
            None => (DeliveryState::Delivered, Some(AuditEvent::DeliverySucceeded)),
            Some(_) if waiting_since.plus(GIVE_UP_AFTER) <= txn.now => {
                (DeliveryState::Failed, Some(AuditEvent::DeliveryFailed))
            }
            Some(_) => (DeliveryState::Queued, None),
        };
        if let Some(event) = event {
            log(txn, self.id, &delivery, Entry { cause: self.error.clone(), ..Entry::new(event) })?;
        }
        store(txn, self.id, delivery, state);
        Ok(())
    }
}

/// Queues a delivery again, to be tried at once.
pub(crate) fn retry(txn: &mut Txn<'_>, principal: &Principal, id: DeliveryId) -> Result<()> {
    principal.need(Role::Operator)?;
    let request = id.event(txn.view())?.0.request;
    approval::find(txn.view(), request)?
        .filter(|request| request.is_visible_to(principal))
        .ok_or_else(DeliveryId::unknown)?;
    let channel = txn.tenant().channels.iter().find(|channel| channel.serial == id.channel);
    let (Some(channel), Some(delivery)) =
        (channel, txn.view().get(table::DELIVERIES, &(id.place, id.channel))?)
    else {
        return Code::Conflict.refuse("no webhook takes this delivery, so there is nowhere to send it");
    };
    let delivery = Delivery { failing: None, destination: channel.destination, ..delivery };
    log(
        txn,
        id,
        &delivery,
        Entry { by: Some(principal.name.to_label()), ..Entry::new(AuditEvent::DeliveryRetried) },
    )?;
    store(txn, id, delivery, DeliveryState::Queued);
    Ok(())
}
