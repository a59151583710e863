//! Turns an event of the feed into an event of the stream.

use crate::api::FrameData;
use crate::model::{Decision, EventKind, Status};
use crate::state::{View, table};
use crate::{Result, Serial};

/// An event is rendered once for all subscribers. Its requester and namespace decide which of them get it.
pub struct StreamEvent {
    pub requester: Serial,
    pub data: FrameData,
}

impl StreamEvent {
    /// Returns `None` for a reminder, and if `retain` has removed the event.
    pub fn load(view: View<'_>, number: u64) -> Result<Option<Self>> {
        let event = view.get(table::FEED, &number)?.filter(|event| event.kind != EventKind::Reminded);
        let Some(event) = event else { return Ok(None) };
        let Some(request) = view.find_request(event.request)? else { return Ok(None) };
        let is_erased = request.is_erased();
        let mut data = FrameData {
            event: event.kind,
            pending_id: request.id,
            status: event.status,
            namespace: request.namespace,
            agent_id: request.agent_id,
            requested_by: request.requester.name.to_label(),
            summary: None,
            erased: None,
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
                data.erased = is_erased.then_some(true);
                data.ttl = Some(event.expires_at.millis_since(event.at) / 1000);
                data.action_type = Some(request.action);
                data.requested_at = Some(request.created_at);
                data.digest = Some(request.digest);
            }
            EventKind::Voted => {
                data.votes = Some(event.received);
                data.quorum = Some(event.required);
            }
            EventKind::Decided => {
                let is_approved = event.status == Status::Approved;
                data.decision = Some(if is_approved { Decision::Approve } else { Decision::Deny });
                data.decided_by = event.decided_by;
                data.decided_at = Some(event.at);
                data.remember = Some(event.remember);
            }
            EventKind::Closed | EventKind::Escalated | EventKind::Reminded => {}
        }
        Ok(Some(Self { requester: request.requester.serial, data }))
    }
}
