//! Decides which devices are told about the feed's events by Web Push, and what they are told.
//!
//! A message is built when it is sent, from the request as it is then. So a late or repeated push never asks for
//! a vote that is no longer needed.

use std::collections::BTreeMap;

use serde_json::json;

use super::wording::{CallDetail, headline, status_line};
use crate::base::time::{DAY, HOUR};
use crate::model::{
    AuditEvent, Caller, CredentialState, Detail, Event, EventKind, ISSUED_BY_SSO, PushSubscription,
    PushTarget, Request, Status, SubscriptionRef,
};
use crate::state::{View, table};
use crate::{Id, Result, Timestamp};

/// How many events one call of [`find_pushes`] reads.
const EVENTS_PER_BATCH: usize = 256;

/// For how many seconds after a single sign-on has expired its device is still told, without any detail.
/// Otherwise a phone would fall silent every night.
const PUSH_AFTER_SIGN_IN_EXPIRES: u64 = 14 * DAY;

/// These services end a subscription after a few pushes that show nothing, so they get none that only closes.
const MUST_SHOW_EVERY_PUSH: [&str; 2] = [".push.apple.com", ".push.services.mozilla.com"];

/// Something to tell a device.
#[derive(Clone, Copy, Debug)]
pub struct Push {
    pub request: Id,
    /// The number of its event in the feed.
    pub event: u64,
    pub kind: EventKind,
}

impl Push {
    /// Whether it asks for a vote. Otherwise it closes an earlier notification.
    pub fn asks(self) -> bool {
        matches!(self.kind, EventKind::Requested | EventKind::Reminded | EventKind::Escalated)
    }
}

#[derive(Default)]
pub struct PushBatch {
    /// The number of the last event that was read.
    pub through: u64,
    /// Each device's pushes, oldest first.
    pub pushes: BTreeMap<SubscriptionRef, Vec<Push>>,
    /// The subscriptions whose credentials have ended.
    pub ended: Vec<SubscriptionRef>,
}

/// The pushes for the next events of the feed after the one numbered `after`.
pub fn find_pushes(view: View<'_>, after: u64, now: Timestamp) -> Result<PushBatch> {
    let events = view.rows(table::FEED).after(Some(&after)).up_to(EVENTS_PER_BATCH)?;
    let through = match events.get(EVENTS_PER_BATCH - 1) {
        Some((last, _)) => *last,
        None => view.counters()?.last_event,
    };
    let mut with_requests = Vec::new();
    for (number, event) in events {
        if event.kind != EventKind::Closed
            && let Some(request) = view.find_request(event.request)?
        {
            with_requests.push((number, event, request));
        }
    }

    let mut batch = PushBatch { through, ..PushBatch::default() };
    for row in view.rows(table::PUSH_SUBSCRIPTIONS) {
        let (device, subscription) = row?;
        let reference = SubscriptionRef { device, serial: subscription.serial };
        let Some(subscriber) = find_subscriber(view, &subscription, now)? else {
            batch.ended.push(reference);
            continue;
        };
        for (number, event, request) in &with_requests {
            if *number > subscription.after_event && concerns(&subscriber, event, request) {
                let push = Push { request: request.id, event: *number, kind: event.kind };
                batch.pushes.entry(reference).or_default().push(push);
            }
        }
    }
    Ok(batch)
}

/// `None` if the subscription's credential was revoked, was signed out, or has expired.
fn find_subscriber(
    view: View<'_>,
    subscription: &PushSubscription,
    now: Timestamp,
) -> Result<Option<Caller>> {
    let Some(credential) = view.find_credential(subscription.credential)? else { return Ok(None) };
    let grace = if credential.provenance.issued_by == ISSUED_BY_SSO { PUSH_AFTER_SIGN_IN_EXPIRES } else { 0 };
    if credential.state_at(now.minus_seconds(grace)) != CredentialState::Active {
        return Ok(None);
    }
    Ok(view.find_principal(&credential.holder)?.map(|principal| Caller { credential, principal }))
}

fn concerns(subscriber: &Caller, event: &Event, request: &Request) -> bool {
    let voter = &subscriber.principal;
    let own_vote = request.votes.iter().find(|vote| vote.counts && vote.by.serial == voter.serial);
    request.is_eligible(voter)
        && match event.kind {
            // A person's own vote closes the notifications on their devices, and the decision closes the rest.
            EventKind::Voted => own_vote.is_some_and(|vote| vote.at == event.at),
            EventKind::Decided => own_vote.is_none_or(|vote| vote.at == event.at),
            _ => own_vote.is_none_or(|vote| vote.at > event.at),
        }
}

/// What the caller's device is told, if it has a subscription.
pub fn push_detail(view: View<'_>, caller: &Caller) -> Result<Option<Detail>> {
    Ok(view.get(table::PUSH_SUBSCRIPTIONS, &caller.device_key())?.map(|subscription| subscription.detail))
}

/// One push message, before it is encrypted.
pub struct PushMessage {
    pub target: PushTarget,
    /// The JSON that the console's service worker receives.
    pub payload: String,
    /// For how many seconds the push service is to keep it.
    pub ttl: u64,
}

impl PushMessage {
    /// `None` if the device is no longer to be told.
    pub fn new(
        view: View<'_>,
        reference: SubscriptionRef,
        push: Push,
        now: Timestamp,
    ) -> Result<Option<Self>> {
        let subscription = view.get(table::PUSH_SUBSCRIPTIONS, &reference.device)?;
        let (Some(subscription), Some(request)) = (subscription, view.find_request(push.request)?) else {
            return Ok(None);
        };
        let Some(subscriber) = find_subscriber(view, &subscription, now)? else { return Ok(None) };
        let target = subscription.target;

        if !push.asks() {
            let payload = json!({"id": request.id, "close": true}).to_string();
            return Ok(accepts_silent_push(&target).then_some(Self { target, payload, ttl: HOUR }));
        }
        if request.status != Status::Pending || !request.awaits_vote_of(&subscriber.principal) {
            return Ok(None);
        }

        let mut lines = Vec::new();
        if subscription.detail == Detail::Call && subscriber.credential.is_active(now) {
            lines.push(CallDetail::of(view, &request, &[])?.first_line());
        }
        lines.push(status_line(&request, request.approvals_received(), request.verdict.terms.approvals));
        let kind = match push.kind {
            EventKind::Reminded => AuditEvent::Reminder,
            EventKind::Escalated => AuditEvent::Escalated,
            _ => AuditEvent::RequestCreated,
        };
        let payload = json!({
            "id": request.id,
            "title": headline(kind, request.status),
            "body": lines.join("\n"),
        });
        Ok(Some(Self {
            target,
            payload: payload.to_string(),
            ttl: request.expires_at.millis_since(now) / 1000,
        }))
    }
}

fn accepts_silent_push(target: &PushTarget) -> bool {
    !MUST_SHOW_EVERY_PUSH.iter().any(|suffix| target.origin().ends_with(suffix))
}
