//! Webhooks, and the deliveries of feed events to them.
//!
//! The command that creates an event also queues its deliveries. A delivery leaves its queue only when
//! its result is committed, so it is sent at least once, in order, and always under the same id.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{AuditEvent, Event, EventKind, Status};
use crate::base::SecretKey;
use crate::base::time::HOUR;
use crate::{Digest, Error, IdKey, Label, Name, Result, Secret, Serial, TenantId, Timestamp, string_enum};

/// The events that a webhook can subscribe to.
pub const WEBHOOK_EVENTS: [AuditEvent; 9] = [
    AuditEvent::RequestCreated,
    AuditEvent::DecisionRecorded,
    AuditEvent::QuorumMet,
    AuditEvent::Denied,
    AuditEvent::Cancelled,
    AuditEvent::Expired,
    AuditEvent::Consumed,
    AuditEvent::Reminder,
    AuditEvent::Escalated,
];

/// The events that ask a person to act.
pub const EVENTS_FOR_PEOPLE: [AuditEvent; 3] =
    [AuditEvent::RequestCreated, AuditEvent::Reminder, AuditEvent::Escalated];

/// The longest wait between two attempts, in seconds. The first wait is one second, and each one doubles.
const MAX_BACKOFF: u64 = HOUR / 4;

string_enum! {
    /// The format of a webhook's messages.
    pub enum Format {
        Standard = "standard",
        Slack = "slack",
    }
}

string_enum! {
    /// How much a message says about its request.
    pub enum Detail {
        /// Nothing that an agent wrote, and no names.
        Metadata = "metadata",
        Call = "call",
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Webhook {
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub config: WebhookConfig,
    #[n(2)]
    pub(crate) previous_key: Option<PreviousKey>,
    /// When its receiver answered 410. It has no channel until it is set again.
    #[n(3)]
    pub disabled_at: Option<Timestamp>,
}

/// A signing key that has been rotated, and signs beside the new one for a while.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct PreviousKey {
    #[n(0)]
    pub key: SecretKey,
    #[n(1)]
    pub until: Timestamp,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct WebhookConfig {
    #[n(0)]
    pub settings: WebhookSettings,
    #[n(1)]
    pub(crate) target: WebhookTarget,
    /// The key that signs its messages. Replacing a webhook keeps the key that it has.
    #[n(2)]
    pub(crate) signing_key: SecretKey,
}

/// The parts of a webhook that are not secret. The audit log records them as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct WebhookSettings {
    /// The URL's scheme, host and port.
    #[n(0)]
    pub origin: String,
    /// A keyed hash of the whole URL.
    #[n(1)]
    pub destination: Digest,
    #[n(2)]
    pub events: Vec<AuditEvent>,
    #[n(3)]
    pub format: Format,
    #[n(4)]
    pub header_names: Vec<String>,
    /// `None` means [`Detail::Metadata`].
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
}

impl WebhookSettings {
    pub(crate) fn needs_version_4(&self) -> bool {
        self.detail.is_some()
            || self.events.iter().any(|event| matches!(event, AuditEvent::Reminder | AuditEvent::Escalated))
    }
}

/// Where a webhook's messages go. This is secret, because many services put a token in the URL or a header.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct WebhookTarget {
    #[n(0)]
    pub url: Secret,
    #[n(1)]
    pub headers: BTreeMap<String, Secret>,
}

/// What a command needs in order to queue deliveries for a webhook. The tenant's record holds a copy.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Channel {
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub name: Name,
    #[n(2)]
    pub(crate) destination: Digest,
    #[n(3)]
    pub(crate) events: Vec<AuditEvent>,
}

/// One thing to tell webhooks about. A feed event yields up to two: a vote and a change of status.
#[derive(Clone, Copy)]
pub struct Notification {
    /// Twice the event's number in the feed, plus 0 or 1.
    pub position: u64,
    pub kind: AuditEvent,
}

impl Notification {
    /// The notifications of the event with this number in the feed, in order.
    pub fn all_of(number: u64, event: &Event) -> impl DoubleEndedIterator<Item = Self> + use<> {
        let vote = event.with_vote.then_some(AuditEvent::DecisionRecorded);
        let [first, second] = match event.status {
            Status::Pending if event.kind == EventKind::Requested => [Some(AuditEvent::RequestCreated), vote],
            Status::Pending if event.kind == EventKind::Reminded => [Some(AuditEvent::Reminder), None],
            Status::Pending if event.kind == EventKind::Escalated => [Some(AuditEvent::Escalated), None],
            Status::Pending => [vote, None],
            Status::Approved => [vote, Some(AuditEvent::QuorumMet)],
            Status::Denied => [vote, Some(AuditEvent::Denied)],
            Status::Expired => [vote, Some(AuditEvent::Expired)],
            Status::Cancelled => [vote, Some(AuditEvent::Cancelled)],
            Status::Consumed => [vote, Some(AuditEvent::Consumed)],
        };
        let slots = Self::positions_of(number).into_iter().zip([first, second]);
        slots.filter_map(|(position, kind)| Some(Self { position, kind: kind? }))
    }

    /// The two positions that are reserved for the event with this number.
    pub fn positions_of(number: u64) -> [u64; 2] {
        [2 * number, 2 * number + 1]
    }
}

/// Identifies the delivery of one notification to one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct DeliveryId {
    /// The [`Notification::position`].
    #[n(0)]
    pub position: u64,
    #[n(1)]
    pub channel: Serial,
}

impl DeliveryId {
    pub fn not_found() -> Error {
        Error::not_found("there is no such delivery: check its id")
    }

    /// The number of its event in the feed.
    pub fn event_number(self) -> u64 {
        self.position / 2
    }

    /// The id as users see it. It is the same across retries, restarts and nodes, and it does not
    /// reveal how much traffic the tenant has.
    pub fn to_opaque(self, id_key: &IdKey, tenant: TenantId, restore_epoch: u64) -> String {
        let parts = (restore_epoch, self.position.to_be_bytes(), self.channel);
        format!("msg_{}", id_key.to_opaque("delivery", tenant, &parts))
    }

    pub fn from_opaque(id_key: &IdKey, tenant: TenantId, text: &str) -> Result<Self> {
        let parts = text.strip_prefix("msg_").and_then(|text| id_key.read_opaque("delivery", tenant, text));
        let (_restore_epoch, position, channel): (u64, _, _) = parts.ok_or_else(Self::not_found)?;
        Ok(Self { position: u64::from_be_bytes(position), channel })
    }
}

string_enum! {
    pub enum DeliveryState {
        Queued = "queued",
        Delivered = "delivered",
        Failed = "failed",
        /// No webhook subscribes to the event.
        Skipped = "skipped",
        /// The tenant's records failed their integrity check, so nothing is sent.
        Blocked = "blocked",
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Delivery {
    #[n(0)]
    pub state: DeliveryState,
    #[n(1)]
    pub channel: Name,
    /// A keyed hash of the URL.
    #[n(2)]
    pub destination: Digest,
    /// This is never reset, so that a result that is reported twice is recorded once.
    #[n(3)]
    pub attempts: u32,
    /// The attempts since it was last queued.
    #[n(4)]
    pub(crate) current_run: Option<AttemptRun>,
    #[n(5)]
    pub last_attempt_at: Option<Timestamp>,
    /// A code of our own, never text from the receiver.
    #[n(6)]
    pub error: Option<Label>,
    /// The `Retry-After` of the last attempt, in seconds.
    #[n(7)]
    pub(crate) retry_after: Option<u64>,
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct AttemptRun {
    #[n(0)]
    pub started_at: Timestamp,
    #[n(1)]
    pub attempts: u32,
}

impl Delivery {
    /// How many seconds to wait after the last attempt.
    pub fn backoff(&self) -> u64 {
        self.current_run.map_or(0, |run| (1 << (run.attempts - 1).min(32)).min(MAX_BACKOFF))
    }

    /// Whether it is time for the next attempt at `destination`. A receiver's `Retry-After` does not bind
    /// another receiver that has replaced it.
    pub fn is_due(&self, destination: Digest, now: Timestamp) -> bool {
        let Some(last_attempt) = self.last_attempt_at else { return true };
        let asked = self.retry_after.filter(|_| destination == self.destination).unwrap_or(0);
        let wait = 1000 * self.backoff().max(asked);

        // Up to a quarter is added, so that receivers which failed together are not all retried together.
        let random = Digest::of_parts(&[&self.destination.0, &last_attempt.millis().to_be_bytes()]).0[0];
        let jitter = 1000 * self.backoff() * u64::from(random) / 1024;
        last_attempt.is_ahead_of(now) || now.millis_since(last_attempt) >= wait + jitter
    }
}
