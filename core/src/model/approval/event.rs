//! The events of a tenant's feed, which records in order what happens to requests that people see.
//!
//! The stream and the webhooks read this one feed. A request that policy decides at once is not in it.

use serde::{Deserialize, Serialize};

use super::Mode;
use crate::model::{Remember, Status};
use crate::{Id, Label, Timestamp};

crate::string_enum! {
    pub enum EventKind {
        /// The request became pending, for the first time or again.
        Requested = "approval_requested",
        /// A vote was recorded, and the request is still pending.
        Voted = "approval_voted",
        /// The request is no longer pending.
        Decided = "approval_decided",
        /// An approved request reached a final status.
        Closed = "approval_closed",
    }
}

/// A snapshot of the fields of a request that can change. Readers take the rest from the request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub request: Id,
    pub at: Timestamp,
    pub status: Status,
    /// Whether the same command recorded a vote.
    pub with_vote: bool,
    pub received: u32,
    pub required: u32,
    pub effective_mode: Mode,
    pub expires_at: Timestamp,
    pub decided_by: Option<Label>,
    pub remember: Remember,
}
