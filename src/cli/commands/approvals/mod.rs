//! `countersign approvals`: lists, shows, follows, decides, cancels and erases approval requests.

mod decide;
mod format;
mod pretty_json;
mod watch;

use anyhow::{Context as _, Result};
use countersign_core::api::{ApprovalList, ListQuery, Order};
use countersign_core::model::{ActionClass, Mode, RiskTier, Status};
use countersign_core::{Id, Label, Timestamp};

pub use self::decide::describe_vote_result;
pub use self::format::{
    context_lines, describe_agent, describe_covered_calls, describe_origin, fetch_description, summary_label,
};
pub use self::pretty_json::pretty_json_lines;
pub use self::watch::list_pending;
use crate::cli::GlobalOptions;
use crate::cli::output::{eprint_line, print_json, print_line};
use crate::cli::partial_id::{check_integrity, resolve_request};
use crate::cli::search::search_requests;
use countersign::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List requests, newest first
    List(Box<ListArgs>),
    /// Show all of one request
    Show {
        /// Its id, or any part that is unique
        id: String,
    },
    /// Show what is pending, then follow what happens
    Watch,
    /// Show requests, and sign for them
    Approve(decide::ApproveArgs),
    /// Show requests, and sign against them
    Deny(decide::VoteArgs),
    /// End a request that has not been used
    Cancel {
        /// Its id, or any part that is unique
        id: String,
        /// Why, for the agent
        #[arg(long)]
        reason: Option<String>,
    },
    /// Remove a closed request's arguments, summary and outcome's detail for good
    Erase {
        /// Its whole id, because this cannot be undone
        #[arg(value_parser = parse_whole_id)]
        id: Id,
    },
}

fn parse_whole_id(text: &str) -> Result<Id> {
    text.parse().ok().context("give the request's whole id, because an erasure cannot be undone")
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The agent's id
    #[arg(long)]
    agent: Option<Label>,
    /// pending, approved, denied, expired, cancelled or consumed
    #[arg(long)]
    status: Option<Status>,
    /// A part of the request's id
    #[arg(long)]
    query: Option<String>,
    /// The namespace, exactly
    #[arg(long)]
    namespace: Option<Label>,
    /// The action, exactly
    #[arg(long)]
    action: Option<Label>,
    /// The name of the policy rule that matched
    #[arg(long)]
    rule: Option<Label>,
    /// A principal who voted on the request, either way
    #[arg(long, value_name = "NAME")]
    voter: Option<Label>,
    /// The principal whose key submitted the request
    #[arg(long, value_name = "NAME")]
    requested_by: Option<Label>,
    /// The correlation id, exactly
    #[arg(long, value_name = "ID")]
    correlation_id: Option<Label>,
    /// Text to find in the arguments or the summary, in any case
    #[arg(long)]
    text: Option<Label>,
    /// Such as read_only, deploy or financial
    #[arg(long)]
    action_class: Option<ActionClass>,
    /// low, medium, high or critical
    #[arg(long)]
    risk_tier: Option<RiskTier>,
    /// execute or simulate
    #[arg(long)]
    effective_mode: Option<Mode>,
    /// RFC 3339 or epoch milliseconds, inclusive
    #[arg(long, value_name = "TIME")]
    created_after: Option<Timestamp>,
    /// RFC 3339 or epoch milliseconds, inclusive
    #[arg(long, value_name = "TIME")]
    created_before: Option<Timestamp>,
    /// newest or oldest
    #[arg(long)]
    order: Option<Order>,
    /// Rows to show, at most 200 [default: 50]
    #[arg(long)]
    limit: Option<usize>,
    /// Where the page before ended
    #[arg(long)]
    cursor: Option<Id>,
}

impl From<ListArgs> for ListQuery {
    fn from(args: ListArgs) -> Self {
        Self {
            query: args.query,
            status: args.status,
            approved: None,
            grant: None,
            action_class: args.action_class,
            risk_tier: args.risk_tier,
            effective_mode: args.effective_mode,
            agent_id: args.agent,
            namespace: args.namespace,
            action: args.action,
            rule: args.rule,
            voter: args.voter,
            requested_by: args.requested_by,
            correlation_id: args.correlation_id,
            session: None,
            updated_after: None,
            text: args.text,
            created_after: args.created_after,
            created_before: args.created_before,
            order: args.order,
            limit: args.limit,
            cursor: args.cursor,
        }
    }
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let client = options.user_client()?;
        match self {
            Self::List(args) => list(options, &client, &ListQuery::from(*args)).await,
            Self::Show { id } => {
                let id = resolve_request(&client, &id).await?;
                let response = client.get_approval(id).await?;
                options.print(&response, |request| format::request_details(&client, request).print())
            }
            Self::Watch => watch::run(options, &client).await,
            Self::Approve(args) => decide::approve(options, client, args).await,
            Self::Deny(args) => decide::deny(options, client, args).await,
            Self::Cancel { id, reason } => {
                let id = resolve_request(&client, &id).await?;
                let response = client.cancel(id, reason).await?;
                options.print(&response, |request| print_line(format_args!("{} is cancelled.", request.id)))
            }
            Self::Erase { id } => {
                let client = options.signing_client()?;
                let change = client.erase(id).await?;
                let message = format!(
                    "{id} is erased, and any approval or denial that was remembered from it has ended. Its data \
                     leaves the disks within a day, or with `countersign compact`."
                );
                options.print_change(&client, &change, &message)
            }
        }
    }
}

async fn list(options: &GlobalOptions, client: &Client, query: &ListQuery) -> Result<()> {
    let response = search_requests(client, query).await?;
    if options.json {
        // The JSON states the integrity failure itself, so it is printed before the command fails.
        print_json(&response.text)?;
        return check_integrity(&response);
    }

    check_integrity(&response)?;
    format::request_table(&response.requests).print("requests")?;
    if let Some(next) = response.next {
        eprint_line(format_args!("{}: add --cursor {next}", describe_remainder(&response)));
    }
    Ok(())
}

/// Says what is known about the matches that come after a page which has a `next`.
fn describe_remainder(list: &ApprovalList) -> String {
    // A search that paused has not seen another match.
    let more = if list.searched_to.is_some() { "More may follow" } else { "More follow" };
    let matched = list.matched;
    if matched <= list.requests.len() as u64 {
        more.into()
    } else if list.matched_exact {
        format!("{matched} requests match. {more}")
    } else {
        format!("At least {matched} requests match. {more}")
    }
}
