//! `countersign audit bundle` and `verify-bundle`: the evidence for one request.

use std::io::Read as _;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use countersign::client::Client;
use countersign_core::base::PublicKey;
use countersign_core::model::{AuditEvent, Decision, Entry, Mode};
use countersign_core::verify::{BundleReport, verify_bundle};

use super::verify::leak_warning;
use crate::cli::GlobalOptions;
use crate::cli::commands::approvals::pretty_json_lines;
use crate::cli::input::open_file_or_stdin;
use crate::cli::output::{print_json, print_line, print_lines};
use crate::cli::partial_id::resolve_request;
use crate::cli::table::{FieldList, Table, comma_list, or_dash};

/// A bundle has one call of up to 1 MiB, and a few policies of that size, each of them twice.
const MAX_BUNDLE_BYTES: u64 = 64 << 20;

pub async fn write(client: &Client, partial_id: &str) -> Result<()> {
    let id = resolve_request(client, partial_id).await?;
    print_json(&client.get_bundle(id).await?.text)
}

pub fn verify(options: &GlobalOptions, path: &Path, key: PublicKey) -> Result<()> {
    let report = read_and_verify(path, key).with_context(|| format!("{} does not verify", path.display()))?;
    let limits = limits_of(&report);
    if options.json {
        print_json(&serde_json::to_string(&JsonReport { ok: true, report: &report, cannot_show: &limits })?)?;
    } else {
        print_report(&report)?;
        print_lines(["", "This bundle cannot show:"])?;
        print_lines(limits.iter().map(|limit| format!("- {limit}")))?;
    }
    leak_warning(&report.rotations, key).map_or(Ok(()), |warning| options.print_message(warning))
}

#[derive(serde::Serialize)]
struct JsonReport<'a> {
    ok: bool,
    #[serde(flatten)]
    report: &'a BundleReport,
    cannot_show: &'a [&'a str],
}

fn read_and_verify(path: &Path, key: PublicKey) -> Result<BundleReport> {
    let mut text = String::new();
    open_file_or_stdin(path)?.take(MAX_BUNDLE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(
        text.len() as u64 <= MAX_BUNDLE_BYTES,
        "it is over {MAX_BUNDLE_BYTES} bytes, so it is not a bundle"
    );
    let bundle =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("it is not a whole bundle")?;
    Ok(verify_bundle(bundle, key)?)
}

fn print_report(report: &BundleReport) -> Result<()> {
    let BundleReport { request, call, checkpoint, history, supporting, keys, .. } = report;
    print_line(format_args!(
        "Verified the request {request}, in the log {} at {} entries.",
        checkpoint.origin, checkpoint.size
    ))?;

    // `verify_bundle` has checked that the history starts with the request's creation.
    let created = &history[0];
    let arguments = match call {
        Some(call) => pretty_json_lines(call.arguments.as_str()).into_iter().collect(),
        None => vec!["erased or removed".to_owned()],
    };
    let context =
        call.iter().flat_map(|call| &call.context).flat_map(|context| pretty_json_lines(context.as_str()));
    print_line("")?;
    FieldList::default()
        .optional("Agent", created.agent_id.as_ref())
        .optional("Namespace", created.namespace.as_ref())
        .optional("Action", created.action.as_ref())
        .repeated("Arguments", arguments)
        .repeated("Client reports", context)
        .optional("Digest", created.digest)
        .print()?;

    print_line("")?;
    let of_grants = supporting
        .iter()
        .filter(|entry| entry.request_id.is_some() || entry.event == AuditEvent::GrantCreated);
    let mut story: Vec<_> = of_grants.chain(history).collect();
    story.sort_by_key(|entry| entry.index);
    for entry in story {
        let other =
            entry.request_id.filter(|id| id != request).map(|id| format!("In the earlier request {id}: "));
        print_line(format_args!("{}  {}{}", entry.at, other.unwrap_or_default(), describe(entry)))?;
    }

    if keys.is_empty() {
        return Ok(());
    }
    print_line("")?;
    let rows = keys
        .iter()
        .map(|key| [key.principal.to_string(), key.public_key.to_string(), key.issued_by.to_string()]);
    Table::new(["VOTER", "KEY", "ISSUED BY"], rows).print("keys")
}

fn describe(entry: &Entry) -> String {
    let by = or_dash(entry.by.as_ref());
    let rule = or_dash(entry.rule.as_ref());
    let as_dry_run = if entry.mode == Some(Mode::Simulate) { ", as a dry run only" } else { "" };
    match entry.event {
        AuditEvent::RequestCreated => {
            let version = entry.policy_version.unwrap_or(0);
            format!("{by} asked{as_dry_run}. The rule {rule} of policy version {version} applied.")
        }
        AuditEvent::DecisionRecorded => {
            let verb = if entry.decision == Some(Decision::Approve) { "approved" } else { "denied" };
            format!("{by} {verb} it{as_dry_run}, {}.", describe_signature(entry))
        }
        AuditEvent::DecisionWithdrawn => format!("{by} withdrew its approval."),
        AuditEvent::QuorumMet => format!("It became approved{as_dry_run}, {}.", describe_authority(entry)),
        AuditEvent::Consumed => format!("It was released{as_dry_run}, {}.", describe_authority(entry)),
        AuditEvent::QuorumFailed => "Its approvals did not meet the rule at this point.".to_owned(),
        AuditEvent::Denied => format!("It was denied by {by}."),
        AuditEvent::Cancelled => format!("It was cancelled by {by}."),
        AuditEvent::Expired => "It expired.".to_owned(),
        AuditEvent::Escalated => "It was escalated.".to_owned(),
        AuditEvent::OutcomeReported => format!("The agent reported the outcome {}.", or_dash(entry.outcome)),
        AuditEvent::ReplayAttempted => format!("A replay was refused: {}.", or_dash(entry.cause.as_ref())),
        AuditEvent::GrantCreated => format!("The grant {} was made by {by}.", or_dash(entry.grant)),
        AuditEvent::Erased => format!("Its contents were erased by {by}."),
        event => event.to_string(),
    }
}

fn describe_signature(entry: &Entry) -> &'static str {
    match &entry.evidence {
        Some(evidence) if evidence.public_key.is_some() && evidence.body.is_some() => {
            "with a signature that verifies"
        }
        _ => "with a signature that cannot be checked offline",
    }
}

fn describe_authority(entry: &Entry) -> String {
    match entry.authority.as_deref().unwrap_or_default() {
        "votes" => {
            let approvers = comma_list(entry.approvers.iter().flatten());
            format!("on the approvals of {approvers}, where {} were required", or_dash(entry.required))
        }
        "policy" => "because the policy allows it, without any vote".to_owned(),
        "home" => "at the peer that it came from".to_owned(),
        grant => format!("under the {}", grant.replace(':', " ")),
    }
}

fn limits_of(report: &BundleReport) -> Vec<&'static str> {
    let mut limits = vec![
        "that a key belongs to the person named. Ask each voter to confirm theirs.",
        "that the node left out no entry, such as a revocation or a later policy, or who authorized the policy, the \
         roles and the keys. `audit verify` checks those in a whole export.",
        "that others are shown the same log, or that its clock was right. Compare checkpoints that are kept elsewhere.",
        "that the agent ran this call and nothing else, or what happened after the checkpoint.",
    ];
    if report.votes.hmac + report.votes.withheld > 0 {
        limits.insert(
            0,
            "who made a signature that cannot be checked offline. The node has the secret of an HMAC too.",
        );
    }
    if report.call.is_none() {
        limits.insert(0, "the call's arguments. Only their digest is left.");
    }
    limits
}
