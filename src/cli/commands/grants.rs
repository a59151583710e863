//! `countersign grants`: manages grants, which approve a class of calls in advance.

use anyhow::Result;
use countersign::client::Client;
use countersign_core::api::{GrantInfo, GrantList, GrantSpec};
use countersign_core::{Id, Label, Name, Pattern, Timestamp};
use futures_util::future::join_all;

use super::approvals::fetch_description;
use crate::cli::duration::parse_time_or_from_now;
use crate::cli::output::{print_json, print_line};
use crate::cli::table::{FieldList, Table, comma_list, or_dash};
use crate::cli::{GlobalOptions, partial_id};

/// How many requests `list` fetches at a time, to name the calls of remembered decisions.
const CONCURRENT_FETCHES: usize = 8;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List grants, and remembered decisions
    List,
    /// Show one grant
    Show {
        /// Its id, or any part that is unique
        id: String,
    },
    /// Let a principal's calls under one rule through, within limits
    Create(CreateArgs),
    /// End a grant, or lift a remembered denial
    Revoke {
        /// Its id, or any part that is unique
        id: String,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The rule that the calls must reach
    #[arg(long)]
    rule: Label,
    /// Whose calls it covers
    #[arg(long)]
    principal: Name,
    /// When it ends: a time in RFC 3339, or a duration from now such as 8h
    #[arg(long, value_name = "WHEN", value_parser = parse_time_or_from_now)]
    expires_at: Timestamp,
    /// When it starts, in the same form
    #[arg(long, value_name = "WHEN", value_parser = parse_time_or_from_now)]
    not_before: Option<Timestamp>,
    /// Only these actions
    #[arg(long, value_name = "PATTERN")]
    action: Option<Pattern>,
    /// Only these namespaces
    #[arg(long, value_name = "PATTERN")]
    namespace: Option<Pattern>,
    /// The largest amount of one call
    #[arg(long, value_name = "N")]
    max_amount: Option<u64>,
    /// The largest sum of all their amounts
    #[arg(long, value_name = "N")]
    max_total: Option<u64>,
    /// The most calls
    #[arg(long, value_name = "N")]
    max_calls: Option<u64>,
}

impl From<CreateArgs> for GrantSpec {
    fn from(args: CreateArgs) -> Self {
        Self {
            rule: args.rule,
            principal: args.principal,
            action: args.action,
            namespace: args.namespace,
            max_amount: args.max_amount,
            max_total: args.max_total,
            max_calls: args.max_calls,
            not_before: args.not_before,
            expires_at: args.expires_at,
        }
    }
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::List => list(options).await,
            Self::Show { id } => {
                let client = options.user_client()?;
                let id = resolve_grant(&client, &id).await?;
                let response = client.get_grant(id).await?;
                let call = match response.request_id {
                    Some(request) if !options.json => fetch_description(&client, request).await,
                    _ => None,
                };
                options.print(&response, |grant| print_grant(grant, call))
            }
            Self::Create(args) => {
                let client = options.signing_client()?;
                let change = client.create_grant(&args.into()).await?;
                options.print_change_with_details(&client, &change, "The grant is made.", |grant| {
                    print_line("")?;
                    print_grant(grant, None)
                })
            }
            Self::Revoke { id } => {
                let id = resolve_grant(&options.user_client()?, &id).await?;
                let client = options.signing_client()?;
                let change = client.revoke_grant(id).await?;
                options.print_change(&client, &change, &format!("The grant {id} is revoked."))
            }
        }
    }
}

async fn list(options: &GlobalOptions) -> Result<()> {
    let client = options.user_client()?;
    let pages = client.list_all::<GrantList>().await?;
    if options.json {
        return pages.iter().try_for_each(|page| print_json(&page.text));
    }

    let mut rows = Vec::new();
    let grants = Vec::from_iter(pages.iter().flat_map(|page| &page.grants));
    for batch in grants.chunks(CONCURRENT_FETCHES) {
        rows.extend(join_all(batch.iter().map(|grant| grant_row(&client, grant))).await);
    }
    let header =
        ["ID", "STATUS", "EFFECT", "PRINCIPAL", "RULE", "ACTION", "CALLS", "EXPIRES", "FROM THE CALL"];
    Table::new(header, rows).print("grants")
}

async fn resolve_grant(client: &Client, part: &str) -> Result<Id> {
    if let Ok(id) = part.trim().parse() {
        return Ok(id);
    }
    let pages = client.list_all::<GrantList>().await?;
    let ids = pages.iter().flat_map(|page| &page.grants).map(|grant| grant.id);
    partial_id::find_unique("grant", part, ids)
}

fn format_usage(used: u64, limit: Option<u64>) -> String {
    match limit {
        Some(limit) => format!("{used} of {limit}"),
        None => used.to_string(),
    }
}

/// What a remembered decision holds fixed, if that is not the whole call.
fn describe_pins(grant: &GrantInfo) -> Option<String> {
    grant.remember_by.clone().or(grant.shape.as_ref().map(comma_list))
}

async fn grant_row(client: &Client, grant: &GrantInfo) -> [String; 9] {
    let call = match grant.request_id {
        Some(request) => or_dash(fetch_description(client, request).await),
        None => "-".to_owned(),
    };
    let pins = describe_pins(grant).map(|pins| format!(" (pins {pins})")).unwrap_or_default();
    [
        grant.id.to_string(),
        grant.status.to_string() + if grant.obstacle.is_some() { ", covers nothing" } else { "" },
        grant.effect.to_string(),
        grant.principal.to_string(),
        grant.rule.to_string(),
        grant.action.to_string(),
        format_usage(grant.used_calls, grant.max_calls),
        or_dash(grant.expires_at),
        call + &pins,
    ]
}

/// `call` describes the call that a remembered decision was made on.
fn print_grant(grant: &GrantInfo, call: Option<String>) -> Result<()> {
    let remembered = grant
        .remember
        .zip(grant.request_id)
        .map(|(remember, id)| format!("{remember}, from the request {id}"));
    FieldList::default()
        .field("Grant", grant.id)
        .field("Status", grant.status)
        .optional("Covers nothing", grant.obstacle.as_ref())
        .optional("Revoked by", grant.revoked_by.as_ref())
        .optional("Ended because", grant.end_cause.as_ref())
        .field("Effect", grant.effect)
        .field("Rule", &grant.rule)
        .field("Principal", &grant.principal)
        .optional("Agent", grant.agent_id.as_ref())
        .field("Action", &grant.action)
        .field("Namespace", &grant.namespace)
        .field("Mode", grant.mode)
        .field("Calls", format_usage(grant.used_calls, grant.max_calls))
        .field("Total", format_usage(grant.used_total, grant.max_total))
        .optional("Largest amount", grant.max_amount)
        .optional("Remembered", remembered)
        .optional("From the call", call)
        .optional("Pins", describe_pins(grant))
        .optional("Session", grant.session.as_ref())
        .field("Made by", comma_list(&grant.approvers))
        .field("Created", grant.created_at)
        .optional("Starts", grant.not_before)
        .optional("Expires", grant.expires_at)
        .print()
}
