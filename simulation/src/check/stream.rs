//! Each subscriber must have had every frame that the audit log implies, in order, or `lagged` where
//! some are missing.

use std::collections::BTreeMap;

use countersign_core::Id;
use countersign_core::approval::{EventKind, Status};
use countersign_core::audit::{AuditEvent, Entry};

use crate::history::{Frame, Heard};

/// The status that an entry leaves its request in, if it is about that.
fn status_after(entry: &Entry) -> Option<(Id, Status)> {
    let status = match entry.event {
        AuditEvent::RequestCreated | AuditEvent::DecisionRecorded | AuditEvent::QuorumFailed => {
            Status::Pending
        }
        AuditEvent::QuorumMet => Status::Approved,
        AuditEvent::Denied => Status::Denied,
        AuditEvent::Cancelled => Status::Cancelled,
        AuditEvent::Expired => Status::Expired,
        AuditEvent::Consumed => Status::Consumed,
        _ => return None,
    };
    Some((entry.request_id?, status))
}

pub(super) fn feed_of(entries: &[Entry]) -> Vec<Frame> {
    let steps: Vec<_> = entries.iter().filter_map(|entry| Some((entry, status_after(entry)?))).collect();
    // The requests that have been pending, as the last frame left them.
    let (mut announced, mut feed) = (BTreeMap::new(), Vec::new());
    for (at, &(entry, (request, status))) in steps.iter().enumerate() {
        let next = steps.get(at + 1).filter(|(next, (id, _))| *id == request && next.at == entry.at);
        let kind = match (entry.event, next.map(|(next, _)| next.event), announced.get(&request)) {
            // It was settled in the same step.
            (
                AuditEvent::RequestCreated | AuditEvent::DecisionRecorded,
                Some(AuditEvent::QuorumMet | AuditEvent::Denied),
                _,
            )
            | (AuditEvent::QuorumFailed, Some(AuditEvent::Expired), _) => continue,
            (AuditEvent::RequestCreated | AuditEvent::QuorumFailed, ..) => EventKind::Requested,
            (AuditEvent::DecisionRecorded, ..) => EventKind::Voted,
            (.., Some(Status::Pending)) => EventKind::Decided,
            (.., Some(_)) => EventKind::Closed,
            (.., None) => continue,
        };
        announced.insert(request, status);
        feed.push(Frame { kind, request, status });
    }
    feed
}

pub(super) fn check(heard: &Heard, feed: &[Frame], (first, last): (Id, Id)) -> Result<(), String> {
    let after = |marker| feed.iter().position(|frame| frame.request == marker).map(|at| at + 1);
    let mut due =
        after(first).zip(after(last)).map(|(from, to)| &feed[from..to]).ok_or("a marker is lost")?;
    for (number, run) in heard.iter().enumerate().filter(|(_, run)| !run.is_empty()) {
        let mut places = 0..=if number == 0 { 0 } else { due.len() };
        let Some(at) = places.find(|&at| due[at..].starts_with(run)) else {
            let at = if number == 0 { 0 } else { due.iter().position(|frame| *frame == run[0]).unwrap_or(0) };
            let alike = run.iter().zip(&due[at..]).take_while(|(got, due)| got == due).count();
            return Err(format!(
                "with no `lagged`, a subscriber got {:?} for {:?}",
                run.get(alike),
                due.get(at + alike)
            ));
        };
        due = &due[at + run.len()..];
    }
    due.first().map_or(Ok(()), |frame| Err(format!("a subscriber never got {frame:?}")))
}
