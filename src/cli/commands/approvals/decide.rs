//! `countersign approvals approve` and `deny`.
//!
//! The command first shows every request, and only then unlocks the key and signs. Each vote is signed
//! over a digest that is recomputed here from the fields that were shown.

use std::num::NonZeroU64;

use anyhow::{Context as _, Result, ensure};
use countersign::client::{Client, verified_digest};
use countersign_core::api::{Choice, DecideBody, Decided};
use countersign_core::model::{Mode, Remember, Status};
use countersign_core::{Digest, Id};

use super::format::{describe_calls_by_arguments, describe_covered_calls, request_details};
use crate::cli::commands::policy::describe_proposed_effects;
use crate::cli::duration::parse_nonzero_seconds;
use crate::cli::exit::{self, SilentExit};
use crate::cli::input::ask_yes_or_no;
use crate::cli::output::{eprint_line, print_line};
use crate::cli::partial_id::resolve_request;
use crate::cli::{GlobalOptions, passphrase};

#[derive(clap::Args)]
pub struct VoteArgs {
    /// Each request's id, or any part that is unique
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Why, for the agent and the record
    #[arg(long)]
    reason: Option<String>,
    /// Decide the same call again in future: once, session or forever
    #[arg(long, value_name = "HOW_LONG")]
    remember: Option<Remember>,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    vote: VoteArgs,
    /// execute, or simulate to allow only a dry run
    #[arg(long)]
    mode: Option<Mode>,
    /// Let the vote lapse after this long, at most 1h
    #[arg(long, value_name = "DURATION", value_parser = parse_nonzero_seconds)]
    valid_for: Option<NonZeroU64>,
    /// Do not ask before approving a policy that would change open requests or grants
    #[arg(long)]
    yes: bool,
}

impl VoteArgs {
    /// Builds the body that all of the votes share, which has no digest yet.
    fn to_body(&self, decision: Choice) -> DecideBody {
        DecideBody {
            decision,
            remember: self.remember,
            reason: self.reason.clone(),
            mode: None,
            digest: None,
            valid_for: None,
        }
    }
}

/// A request that has been shown to the user, and the digest of what was shown.
struct ShownRequest {
    id: Id,
    digest: Digest,
    /// Whether it proposes a policy that would change open requests or grants, or that has warnings.
    has_effects: bool,
}

pub async fn approve(options: &GlobalOptions, client: Client, args: ApproveArgs) -> Result<()> {
    let body = DecideBody {
        mode: args.mode,
        valid_for: args.valid_for.map(u64::from),
        ..args.vote.to_body(Choice::Approve)
    };
    cast_votes(options, client, &args.vote.ids, body, args.yes).await
}

pub async fn deny(options: &GlobalOptions, client: Client, args: VoteArgs) -> Result<()> {
    cast_votes(options, client, &args.ids, args.to_body(Choice::Deny), true).await
}

/// Votes on each request. The votes succeed or fail independently, and the highest exit status wins.
async fn cast_votes(
    options: &GlobalOptions,
    client: Client,
    ids: &[String],
    body: DecideBody,
    is_confirmed: bool,
) -> Result<()> {
    let requests = show_requests(options, &client, ids, &body).await?;
    if !is_confirmed && requests.iter().any(|request| request.has_effects) {
        ensure!(ask_yes_or_no("Approve it?")?.unwrap_or(true), "nothing was signed");
    }

    let profile = options.user_profile()?;
    if profile.needs_passphrase() {
        let subject = match requests.len() {
            1 => "this request".to_owned(),
            count => format!("these {count} requests"),
        };
        eprint_line(format_args!("Signing will {} {subject}. Ctrl-C signs nothing.", body.decision));
    }
    let client = client.with_signing_secret(passphrase::unlock(&profile)?);

    let mut exit_status = 0;
    for ShownRequest { id, digest, .. } in requests {
        let vote = DecideBody { digest: Some(digest), ..body.clone() };
        match client.decide(id, &vote).await.context(id) {
            Ok(response) => {
                options
                    .print(&response, |decided| print_line(describe_vote_result(decided, body.remember)))?;
            }
            Err(error) => exit_status = exit_status.max(exit::report_error(&error, options.json)),
        }
    }
    Err(SilentExit(exit_status).into())
}

/// Prints each request in full. A request that is named twice is shown and returned once.
async fn show_requests(
    options: &GlobalOptions,
    client: &Client,
    partial_ids: &[String],
    vote: &DecideBody,
) -> Result<Vec<ShownRequest>> {
    let mut shown: Vec<ShownRequest> = Vec::new();
    for partial_id in partial_ids {
        let id = resolve_request(client, partial_id).await?;
        if shown.iter().any(|earlier| earlier.id == id) {
            continue;
        }

        let request = client.get_approval(id).await?.value;
        let effects = describe_proposed_effects(client, &request).await;
        shown.push(ShownRequest { id, digest: verified_digest(&request)?, has_effects: !effects.is_empty() });

        for line in request_details(client, &request).lines().chain(effects) {
            options.print_message(line)?;
        }
        if vote.remember > Some(Remember::Once) {
            let calls = match vote.decision {
                Choice::Deny => format!("{}, in any context", describe_calls_by_arguments(&request)),
                _ => describe_covered_calls(&request),
            };
            options.print_message(format_args!("Remembering covers {calls}."))?;
        }
        options.print_message("")?;
    }
    Ok(shown)
}

pub fn describe_vote_result(decided: &Decided, requested_remember: Option<Remember>) -> String {
    let Decided { id, status, votes, quorum, remember, .. } = decided;
    let state = match status {
        Status::Pending if votes >= quorum => {
            return format!("{id} has your vote, but is still pending: `approvals show` says what it needs.");
        }
        Status::Pending => return format!("{id} has your vote, and {votes} of {quorum} approvals."),
        // Only a proposal for an administrative change is consumed by the vote that decides it.
        Status::Consumed => "approved, and its change is made",
        status => status.as_str(),
    };
    match requested_remember {
        Some(_) => format!("{id} is {state}. Remembered: {remember}."),
        None => format!("{id} is {state}."),
    }
}
