//! `approvals`

mod decide;
mod show;
mod watch;

use anyhow::Result;
use countersign_core::approval::wire::ListQuery;
use countersign_core::approval::{Mode, Status};
use countersign_core::policy::{ActionClass, RiskTier};
use countersign_core::state::Order;
use countersign_core::{Id, Label, Timestamp};

use super::output::{note, say};
use super::{Context, fragment};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List requests, newest first
    List(Filters),
    /// Show all of one request
    Show {
        /// Its id, or any part that is unique
        id: String,
    },
    /// Show what is pending, then follow what happens
    Watch,
    /// Show requests, and sign for them
    Approve(decide::Approve),
    /// Show requests, and sign against them
    Deny(decide::Vote),
    /// End a request that has not been used
    Cancel {
        /// Its id, or any part that is unique
        id: String,
        /// Why, for the agent
        #[arg(long)]
        reason: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Filters {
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

impl From<Filters> for ListQuery {
    fn from(filters: Filters) -> Self {
        Self {
            query: filters.query,
            status: filters.status,
            action_class: filters.action_class,
            risk_tier: filters.risk_tier,
            effective_mode: filters.effective_mode,
            agent_id: filters.agent,
            namespace: filters.namespace,
            created_after: filters.created_after,
            created_before: filters.created_before,
            order: filters.order,
            limit: filters.limit,
            cursor: filters.cursor,
        }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.reader()?;
        match self {
            Self::List(filters) => {
                let reply = client.approvals(&filters.into()).await?;
                context.print(&reply, |page| {
                    fragment::check_integrity(page)?;
                    show::table(&page.requests).print("requests")?;
                    if let Some(next) = page.next {
                        note(format_args!("More follow: add --cursor {next}"));
                    }
                    Ok(())
                })?;
                fragment::check_integrity(&reply)
            }
            Self::Show { id } => {
                let reply = client.approval(fragment::request(&client, &id).await?).await?;
                context.print(&reply, |request| show::whole(&client, request).print())
            }
            Self::Watch => watch::run(context, &client).await,
            Self::Approve(approve) => approve.run(context, client).await,
            Self::Deny(vote) => vote.deny(context, client).await,
            Self::Cancel { id, reason } => {
                let reply = client.cancel(fragment::request(&client, &id).await?, reason).await?;
                context.print(&reply, |request| say(format_args!("{} is cancelled.", request.id)))
            }
        }
    }
}
