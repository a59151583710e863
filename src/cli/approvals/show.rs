//! A request as a person reads it. The whole view holds everything that its digest covers.

use countersign_core::approval::Status;
use countersign_core::approval::wire::{Approval, VoteInfo};
use countersign_core::name::shorten;

use crate::cli::duration::span;
use crate::cli::table::{Fields, Table, list};
use crate::cli::visible::json_lines;
use crate::client::{Client, now};

/// Characters of free text in a row.
pub const BRIEF: usize = 48;

pub fn table(requests: &[Approval]) -> Table {
    let row = |request: &Approval| {
        [
            request.id.to_string(),
            request.status.to_string(),
            format!("{}/{}", request.quorum.received, request.quorum.required),
            span(now().since(request.created_at) / 1000),
            shorten(&request.agent_id, BRIEF),
            shorten(&request.action, BRIEF),
            shorten(request.summary.as_deref().unwrap_or_default(), BRIEF),
        ]
    };
    Table::new(["ID", "STATUS", "VOTES", "AGE", "AGENT", "ACTION", "AGENT SAYS"], requests.iter().map(row))
}

/// The call comes after the agent's own account of it, so that a long summary cannot scroll it away.
pub fn whole(client: &Client, request: &Approval) -> Fields {
    let Approval { quorum, agent_id, requested_by, rule, action_class, risk_tier, .. } = request;
    let agent = match agent_id == requested_by {
        true => agent_id.to_string(),
        false => format!("{agent_id}, under the key of {requested_by}"),
    };
    let left = span(request.expires_at.since(now()) / 1000);
    let decided = request.decided_at.zip(request.decided_by.as_ref());
    let origin = request.origin.as_ref().map(|origin| {
        format!(
            "{} of the peer {}, as {}, which is {} there",
            origin.agent_id, origin.peer, origin.id, origin.status
        )
    });
    let outcome = request.outcome.as_ref().map(|outcome| match &outcome.detail {
        Some(detail) => format!("{}: {detail}", outcome.state),
        None => outcome.state.to_string(),
    });
    let pending = request.status == Status::Pending;
    let some = |names: &[_]| (pending && !names.is_empty()).then(|| list(names));
    Fields::default()
        .with("Request", request.id)
        .with("Status", request.status)
        .maybe("Agent says", request.summary.as_ref())
        .with("Agent", agent)
        .maybe("From", origin)
        .with("Namespace", format_args!("{} in the tenant {}", request.namespace, request.tenant))
        .with("Action", &request.action)
        .each("Arguments", request.arguments.iter().flat_map(|arguments| json_lines(arguments.as_str())))
        .with("Mode", request.effective_mode)
        .maybe("Amount", request.amount)
        .with("Rule", format_args!("{rule} ({action_class}, {risk_tier} risk)"))
        .maybe("Rule says", request.rule_reason.as_ref())
        .with("Approvals", format_args!("{} of {}", quorum.received, quorum.required))
        .maybe("Must include", some(&quorum.including))
        .maybe("Can approve", some(&quorum.candidates))
        .each("Votes", request.votes.iter().flatten().map(vote))
        .with("Created", request.created_at)
        .maybe("Expires", request.status.is_open().then(|| format!("{}, in {left}", request.expires_at)))
        .maybe("Decided", decided.map(|(at, by)| format!("{at} by {by}")))
        .maybe("Reason", request.reason.as_ref())
        .maybe("Outcome", outcome)
        .with("Digest", request.digest)
        .with("Review", client.review_link(request))
}

fn vote(vote: &VoteInfo) -> String {
    let mode = vote.mode.map(|mode| format!(" ({mode})")).unwrap_or_default();
    let counts = if vote.counts { "" } else { ", no longer counted" };
    let reason = vote.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{} by {}{mode} at {}{counts}{reason}", vote.decision, vote.by, vote.at)
}
