//! `grants`

use anyhow::Result;
use countersign_core::policy::wire::{GrantInfo, GrantList, GrantSpec};
use countersign_core::{Id, Label, Name, Pattern, Timestamp};

use super::duration::when;
use super::output::say;
use super::table::{Fields, list};
use super::{Context, fragment};
use crate::client::Client;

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
    Create(Create),
    /// End a grant, or lift a remembered denial
    Revoke {
        /// Its id, or any part that is unique
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// The rule that the calls must reach
    #[arg(long)]
    rule: Label,
    /// Whose calls it covers
    #[arg(long)]
    principal: Name,
    /// When it ends: a time in RFC 3339, or a duration from now such as 8h
    #[arg(long, value_name = "WHEN", value_parser = when)]
    expires_at: Timestamp,
    /// When it starts, in the same form
    #[arg(long, value_name = "WHEN", value_parser = when)]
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

impl From<Create> for GrantSpec {
    fn from(create: Create) -> Self {
        let Create {
            rule,
            principal,
            action,
            namespace,
            max_amount,
            max_total,
            max_calls,
            not_before,
            expires_at,
        } = create;
        Self { rule, principal, action, namespace, max_amount, max_total, max_calls, not_before, expires_at }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List => {
                let header = ["ID", "STATUS", "EFFECT", "PRINCIPAL", "RULE", "ACTION", "CALLS", "EXPIRES"];
                context.print_all::<GrantList, _>(header, row).await
            }
            Self::Show { id } => {
                let client = context.reader()?;
                context.print(&client.grant(find(&client, &id).await?).await?, show)
            }
            Self::Create(create) => {
                let client = context.signer()?;
                let change = client.create_grant(&create.into()).await?;
                context.print_change(&client, &change, "The grant is made.", |grant| say("").and(show(grant)))
            }
            Self::Revoke { id } => {
                let id = find(&context.reader()?, &id).await?;
                let client = context.signer()?;
                let done = format!("The grant {id} is revoked.");
                context.print_change(&client, &client.revoke_grant(id).await?, &done, |()| Ok(()))
            }
        }
    }
}

async fn find(client: &Client, fragment: &str) -> Result<Id> {
    if let Ok(id) = fragment.trim().parse() {
        return Ok(id);
    }
    let pages = client.pages::<GrantList>().await?;
    fragment::pick("grant", fragment, pages.iter().flat_map(|page| &page.grants).map(|grant| grant.id))
}

fn usage(used: u64, cap: Option<u64>) -> String {
    cap.map_or(used.to_string(), |cap| format!("{used} of {cap}"))
}

fn row(grant: &GrantInfo) -> [String; 8] {
    [
        grant.id.to_string(),
        grant.status.to_string(),
        grant.effect.to_string(),
        grant.principal.to_string(),
        grant.rule.to_string(),
        grant.action.to_string(),
        usage(grant.used_calls, grant.max_calls),
        list(grant.expires_at),
    ]
}

fn show(grant: &GrantInfo) -> Result<()> {
    let remembered = grant.remember.zip(grant.request_id);
    Fields::default()
        .with("Grant", grant.id)
        .with("Status", grant.status)
        .with("Effect", grant.effect)
        .with("Rule", &grant.rule)
        .with("Principal", &grant.principal)
        .maybe("Agent", grant.agent_id.as_ref())
        .with("Action", &grant.action)
        .with("Namespace", &grant.namespace)
        .with("Mode", grant.mode)
        .with("Calls", usage(grant.used_calls, grant.max_calls))
        .with("Total", usage(grant.used_total, grant.max_total))
        .maybe("Largest amount", grant.max_amount)
        .maybe("Remembered", remembered.map(|(remember, id)| format!("{remember}, from the request {id}")))
        .maybe("Pins", grant.shape.as_ref().map(list))
        .maybe("Session", grant.session.as_ref())
        .with("Made by", list(&grant.approvers))
        .with("Created", grant.created_at)
        .maybe("Starts", grant.not_before)
        .maybe("Expires", grant.expires_at)
        .print()
}
