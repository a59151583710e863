//! Checks that a subscriber received exactly the frames that the audit log implies, in order. Frames may be
//! missing only where the subscriber was told `lagged`.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow, ensure};
use countersign_core::Id;
use countersign_core::model::{AuditEvent, Entry, EventKind, Status};

use crate::history::{Frame, Markers, SubscriberHistory};

/// An audit entry that sets the status of a request.
struct Transition<'a> {
    entry: &'a Entry,
    request: Id,
    status: Status,
}

impl<'a> Transition<'a> {
    fn from_entry(entry: &'a Entry) -> Option<Self> {
        use AuditEvent::*;
        let status = match entry.event {
            RequestCreated | DecisionRecorded | QuorumFailed | Escalated => Status::Pending,
            QuorumMet => Status::Approved,
            Denied => Status::Denied,
            Cancelled => Status::Cancelled,
            Expired => Status::Expired,
            Consumed => Status::Consumed,
            _ => return None,
        };
        Some(Self { entry, request: entry.request_id?, status })
    }

    /// Whether the same command went on to make the `next` transition. Only that one then has a frame.
    fn is_superseded_by(&self, next: &Self) -> bool {
        use AuditEvent::*;
        let is_same_command = next.request == self.request && next.entry.at == self.entry.at;
        is_same_command
            && matches!(
                (self.entry.event, next.entry.event),
                (RequestCreated | DecisionRecorded, QuorumMet | Denied) | (QuorumFailed, Expired)
            )
    }
}

/// Derives a tenant's feed from its audit log.
pub(super) fn expected_feed(entries: &[Entry]) -> Vec<Frame> {
    let transitions: Vec<_> = entries.iter().filter_map(Transition::from_entry).collect();

    let mut feed = Vec::new();
    let mut last_announced_status = BTreeMap::new();
    for (index, transition) in transitions.iter().enumerate() {
        if transitions.get(index + 1).is_some_and(|next| transition.is_superseded_by(next)) {
            continue;
        }

        let Transition { entry, request, status } = *transition;
        let kind = match entry.event {
            AuditEvent::RequestCreated | AuditEvent::QuorumFailed => EventKind::Requested,
            AuditEvent::DecisionRecorded => EventKind::Voted,
            AuditEvent::Escalated => EventKind::Escalated,
            _ => match last_announced_status.get(&request) {
                Some(Status::Pending) => EventKind::Decided,
                Some(_) => EventKind::Closed,
                // A request that has never been pending does not appear on the stream.
                None => continue,
            },
        };
        last_announced_status.insert(request, status);
        feed.push(Frame { kind, request, status });
    }
    feed
}

pub(super) fn check(subscriber: &SubscriberHistory, feed: &[Frame], markers: &Markers) -> Result<()> {
    let index_after = |marker: &Id| {
        let index = feed.iter().position(|frame| frame.request == *marker).context("a marker is lost")?;
        anyhow::Ok(index + 1)
    };
    let end_indexes = markers.ends.iter().map(index_after).collect::<Result<Vec<_>>>()?;

    // The index in `feed` of the first frame that the subscriber has neither received nor skipped.
    let mut position = index_after(&markers.start)?;
    for (number, run) in subscriber.runs.iter().enumerate() {
        // Every run but the first follows a `lagged`, so it may start anywhere in the rest of the feed.
        let latest_start = if number == 0 { position } else { feed.len() };
        let Some(start) = (position..=latest_start).find(|&start| feed[start..].starts_with(run)) else {
            let likely_start = (position..=latest_start).find(|&start| feed.get(start) == run.first());
            return Err(describe_mismatch(run, &feed[likely_start.unwrap_or(position)..]));
        };
        position = start + run.len();
    }

    ensure!(end_indexes.contains(&position), "a subscriber never got {:?}", feed.get(position));
    Ok(())
}

fn describe_mismatch(received: &[Frame], expected: &[Frame]) -> anyhow::Error {
    let index = received.iter().zip(expected).take_while(|(received, expected)| received == expected).count();
    anyhow!("with no `lagged`, a subscriber got {:?} for {:?}", received.get(index), expected.get(index))
}
