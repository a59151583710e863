//! A tenant's feed: what happened to the requests that have been pending, in order.
//!
//! The stream, each webhook and each peer all read this one feed. An event holds only what can
//! change; the rest is read from its request.

use serde::{Deserialize, Serialize};

use super::lifecycle::Cause;
use super::wire::FrameData;
use super::{Decision, Mode, Request, Status};
use crate::identity::{Serial, Tenant};
use crate::policy::Remember;
use crate::state::{Txn, View, table};
use crate::{Id, Label, Result, TenantId, Timestamp, Vault, notify, words};

/// How many events back a subscriber can resume from.
pub const RESUME_LIMIT: u64 = 10_000;

words! {
    pub enum EventKind {
        /// It became pending, or did so again.
        Requested = "approval_requested",
        /// A vote left it pending.
        Voted = "approval_voted",
        /// It left pending.
        Decided = "approval_decided",
        /// It left approved for a terminal state.
        Closed = "approval_closed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub request: Id,
    pub at: Timestamp,
    pub status: Status,
    /// Whether a vote was recorded in the same step.
    pub with_vote: bool,
    pub received: u32,
    pub required: u32,
    pub effective_mode: Mode,
    pub expires_at: Timestamp,
    pub decided_by: Option<Label>,
    pub remember: Remember,
}

pub(crate) fn publish(txn: &mut Txn<'_>, request: &mut Request, kind: EventKind, cause: Cause) {
    let event = Event {
        kind,
        request: request.id,
        at: txn.now,
        status: request.status,
        with_vote: cause.vote,
        received: request.received(),
        required: request.verdict.terms.approvals,
        effective_mode: request.effective_mode,
        expires_at: request.expires_at,
        decided_by: request.decided.as_ref().map(|decided| decided.by.clone()),
        remember: cause.remember,
    };
    txn.ledger.feed += 1;
    let number = txn.ledger.feed;
    txn.put(table::FEED, &number, &event);
    request.trail.feed.push(number);
    notify::enqueue(txn, number, &event);
}

/// An event's id on the stream: the same on every node, and no help in counting traffic.
pub fn event_id(vault: &Vault, tenant: TenantId, epoch: u64, number: u64) -> String {
    vault.opaque("event", tenant, &(epoch, number.to_be_bytes()))
}

/// The event that `Last-Event-ID` names, unless it is unknown or too far behind `latest`.
pub fn resume_after(
    vault: &Vault,
    (id, tenant): (TenantId, &Tenant),
    latest: u64,
    text: &str,
) -> Option<u64> {
    let (epoch, number): (u64, [u8; 8]) = vault.read_opaque("event", id, text)?;
    let number = u64::from_be_bytes(number);
    (epoch == tenant.epoch && latest.checked_sub(number)? <= RESUME_LIMIT).then_some(number)
}

/// An event as the stream tells it, with what decides who may see it.
pub struct Frame {
    pub requester: Serial,
    pub data: FrameData,
}

impl Frame {
    /// `None` if `retain` has removed the event.
    pub fn load(view: View<'_>, number: u64) -> Result<Option<Self>> {
        let Some(event) = view.get(table::FEED, &number)? else { return Ok(None) };
        let Some(request) = super::find(view, event.request)? else { return Ok(None) };
        let mut data = FrameData {
            event: event.kind,
            pending_id: request.id,
            status: event.status,
            namespace: request.namespace,
            agent_id: request.agent_id,
            requested_by: request.requester.name.to_label(),
            summary: None,
            ttl: None,
            action_type: None,
            requested_at: None,
            digest: None,
            votes: None,
            quorum: None,
            decision: None,
            decided_by: None,
            decided_at: None,
            remember: None,
        };
        match event.kind {
            EventKind::Requested => {
                data.summary = Some(request.summary);
                data.ttl = Some(event.expires_at.since(event.at) / 1000);
                data.action_type = Some(request.action);
                data.requested_at = Some(request.created_at);
                data.digest = Some(request.digest);
            }
            EventKind::Voted => (data.votes, data.quorum) = (Some(event.received), Some(event.required)),
            EventKind::Decided => {
                data.decision =
                    Some(if event.status == Status::Approved { Decision::Approve } else { Decision::Deny });
                (data.decided_by, data.decided_at) = (event.decided_by, Some(event.at));
                data.remember = Some(event.remember);
            }
            EventKind::Closed => {}
        }
        Ok(Some(Self { requester: request.requester.serial, data }))
    }
}
