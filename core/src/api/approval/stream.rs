//! The JSON of the stream's events, and the opaque event ids with which a subscriber resumes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Decision, EventKind, Remember, Status};
use crate::{Digest, Id, IdKey, Label, TenantId, Timestamp};

/// By how many events a subscriber may be behind and still resume.
pub const MAX_RESUME_DISTANCE: u64 = 10_000;

/// The data of an event on the stream. Which optional fields it has depends on `event`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FrameData {
    pub event: EventKind,
    /// The request's id.
    pub pending_id: Id,
    pub status: Status,
    pub namespace: Label,
    pub agent_id: Label,
    pub requested_by: Label,
    /// In `approval_requested`. It is null for a request that has no summary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Option<String>>,
    /// Present, and true, in the `approval_requested` of a request whose summary has since been erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erased: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action_type: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub votes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember: Option<Remember>,
}

/// Converts between an event's number in the feed and its id on the stream. An id is the same on every
/// node, and does not reveal how much traffic the tenant has.
#[derive(Clone, Copy)]
pub struct EventIds<'a> {
    pub id_key: &'a IdKey,
    pub tenant: TenantId,
    pub restore_epoch: u64,
}

impl EventIds<'_> {
    pub fn id_of(self, number: u64) -> String {
        self.id_key.to_opaque("event", self.tenant, &(self.restore_epoch, number.to_be_bytes()))
    }

    /// The number of the event that `Last-Event-ID` names, unless it is unknown or too far behind.
    pub fn resume_after(self, last_event_id: &str, latest: u64) -> Option<u64> {
        let (epoch, number): (u64, [u8; 8]) = self.id_key.read_opaque("event", self.tenant, last_event_id)?;
        let number = u64::from_be_bytes(number);
        let distance = latest.checked_sub(number)?;
        (epoch == self.restore_epoch && distance <= MAX_RESUME_DISTANCE).then_some(number)
    }
}
