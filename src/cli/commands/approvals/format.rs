//! Formats approval requests for people: as rows of a table, or one request in full.

use countersign::client::{Client, now};
use countersign_core::Id;
use countersign_core::api::{Approval, EscalationInfo, OriginInfo, VoteInfo};
use countersign_core::base::text::shorten;
use countersign_core::model::{RESERVED_ACTION_PREFIX, Status, describe_call};

use super::pretty_json::{outline_json_lines, pretty_json_lines};
use crate::cli::duration::format_seconds;
use crate::cli::table::{FieldList, Table, comma_list};

/// Free text in a row is truncated to this many characters.
pub const MAX_CELL_CHARS: usize = 48;

pub fn request_table(requests: &[Approval]) -> Table {
    let header = ["ID", "STATUS", "VOTES", "AGE", "AGENT", "ACTION", "CALL"];
    Table::new(header, requests.iter().map(request_row))
}

fn request_row(request: &Approval) -> [String; 7] {
    [
        request.id.to_string(),
        describe_status(request),
        format!("{}/{}", request.quorum.received, request.quorum.required),
        format_seconds(now().millis_since(request.created_at) / 1000),
        shorten(&request.agent_id, MAX_CELL_CHARS),
        shorten(&request.action, MAX_CELL_CHARS),
        describe_in_row(request),
    ]
}

/// A proposal's summary is the node's own. Any other summary is the agent's word, and is marked as such.
fn describe_in_row(request: &Approval) -> String {
    let summary = request.summary.as_deref().map(|summary| shorten(summary, MAX_CELL_CHARS));
    match (request.description.clone(), summary) {
        (_, Some(summary)) if request.action.starts_with(RESERVED_ACTION_PREFIX) => summary,
        (Some(description), _) => description,
        (None, Some(summary)) => format!("the agent says: {summary}"),
        (None, None) => String::new(),
    }
}

/// Fetches a request, and says in one line what its call is. `None` if the call has no arguments, or if the
/// request cannot be read, as when `retain` has removed it.
pub async fn fetch_description(client: &Client, id: Id) -> Option<String> {
    let request = client.get_approval(id).await.ok()?;
    describe_call(&request.action, request.arguments.as_ref()?)
}

pub fn describe_agent(Approval { agent_id, requested_by, .. }: &Approval) -> String {
    if agent_id == requested_by {
        agent_id.to_string()
    } else {
        format!("{agent_id}, under the key of {requested_by}")
    }
}

pub fn describe_origin(OriginInfo { agent_id, peer, id, status, .. }: &OriginInfo) -> String {
    format!("{agent_id} of the peer {peer}, as {id}, which is {status} there")
}

pub fn context_lines(request: &Approval) -> Vec<String> {
    request.context.as_ref().map(|context| outline_json_lines(context.as_str())).unwrap_or_default()
}

/// Names the later calls that an approval of `request` covers if it is remembered.
pub fn describe_covered_calls(request: &Approval) -> String {
    let Approval { action, rule, .. } = request;
    match (&request.remember_by, &request.context) {
        (Some(key), _) => format!("any {action} under the rule {rule} that has the same {key}"),
        (None, Some(_)) => format!("{}, in exactly this context", describe_calls_by_arguments(request)),
        (None, None) => describe_calls_by_arguments(request),
    }
}

pub fn describe_calls_by_arguments(request: &Approval) -> String {
    match &request.shape {
        Some(shape) => format!("later calls whatever their arguments are, other than: {}", comma_list(shape)),
        None => "later calls with exactly these arguments".to_owned(),
    }
}

fn describe_status(request: &Approval) -> String {
    if request.erased { format!("{}, erased", request.status) } else { request.status.to_string() }
}

/// Formats a request in full, including every field that its digest covers.
///
/// The action and arguments come after the agent's summary, so that a long summary cannot scroll them
/// off the screen.
pub fn request_details(client: &Client, request: &Approval) -> FieldList {
    let Approval { quorum, rule, action_class, risk_tier, .. } = request;

    let outcome = request.outcome.as_ref().map(|outcome| match &outcome.detail {
        Some(detail) => format!("{}: {detail}", outcome.state),
        None => outcome.state.to_string(),
    });
    let arguments = request.arguments.iter().flat_map(|arguments| pretty_json_lines(arguments.as_str()));
    let expiry = request.status.is_open().then(|| {
        let time_left = format_seconds(request.expires_at.millis_since(now()) / 1000);
        format!("{}, in {time_left}", request.expires_at)
    });
    let decision =
        request.decided_at.zip(request.decided_by.as_ref()).map(|(at, by)| format!("{at} by {by}"));

    // Who may still vote matters only while the request is pending.
    let is_pending = request.status == Status::Pending;
    let voter_list = |names: &[_]| (is_pending && !names.is_empty()).then(|| comma_list(names));

    FieldList::default()
        .field("Request", request.id)
        .field("Status", describe_status(request))
        .optional(summary_label(request), request.summary.as_ref())
        .field("Agent", describe_agent(request))
        .optional("From", request.origin.as_ref().map(describe_origin))
        .field("Namespace", format_args!("{} in the tenant {}", request.namespace, request.tenant))
        .repeated("Client reports", context_lines(request))
        .field("Action", &request.action)
        .repeated("Arguments", arguments)
        .optional(
            "Erased",
            request.erased.then_some("its arguments, context, summary, amount and outcome's detail"),
        )
        .field("Mode", request.effective_mode)
        .optional("Amount", request.amount)
        .field("Rule", format_args!("{rule} ({action_class}, {risk_tier} risk)"))
        .optional("Rule says", request.rule_reason.as_ref())
        .field("Approvals", format_args!("{} of {}", quorum.received, quorum.required))
        .optional("Must include", voter_list(&quorum.including))
        .optional("Can approve", voter_list(&quorum.candidates))
        .optional("Escalation", quorum.escalation.as_ref().map(describe_escalation))
        .repeated("Votes", request.votes.iter().flatten().map(describe_vote))
        .field("Created", request.created_at)
        .optional("Expires", expiry)
        .optional("Decided", decision)
        .optional("Reason", request.reason.as_ref())
        .optional("Outcome", outcome)
        .field("Digest", request.digest)
        .field("Review", client.review_link(request))
}

fn describe_escalation(EscalationInfo { at, escalated, voters }: &EscalationInfo) -> String {
    let voters = comma_list(voters);
    if *escalated { format!("{voters} may vote since {at}") } else { format!("{voters} may vote from {at}") }
}

fn describe_vote(vote: &VoteInfo) -> String {
    let mode = vote.mode.map(|mode| format!(" ({mode})")).unwrap_or_default();
    let validity = if vote.counts { "" } else { ", no longer counted" };
    let reason = vote.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{} by {}{mode} at {}{validity}{reason}", vote.decision, vote.by, vote.at)
}

/// A proposal's summary is the node's own.
pub fn summary_label(request: &Approval) -> &'static str {
    if request.action.starts_with(RESERVED_ACTION_PREFIX) { "Warning" } else { "Agent says" }
}
