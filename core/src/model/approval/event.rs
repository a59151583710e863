//! The events of a tenant's feed, which records in order what happens to requests that people see.
//!
//! The stream and the webhooks read this one feed. A request that policy decides at once is not in it.

use minicbor::{Decode, Encode};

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
        /// More principals may now vote on the pending request.
        Escalated = "approval_escalated",
        /// The request is still pending. This goes to webhooks and devices, and never to the stream.
        Reminded = "approval_reminded",
    }
}

/// A snapshot of the fields of a request that can change. Readers take the rest from the request.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Event {
    #[n(0)]
    pub kind: EventKind,
    #[n(1)]
    pub request: Id,
    #[n(2)]
    pub at: Timestamp,
    #[n(3)]
    pub status: Status,
    /// Whether the same command recorded a vote.
    #[n(4)]
    pub with_vote: bool,
    #[n(5)]
    pub received: u32,
    #[n(6)]
    pub required: u32,
    #[n(7)]
    pub effective_mode: Mode,
    #[n(8)]
    pub expires_at: Timestamp,
    #[n(9)]
    pub decided_by: Option<Label>,
    #[n(10)]
    pub remember: Remember,
}
