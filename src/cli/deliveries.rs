//! `deliveries`

use anyhow::Result;
use countersign_core::notify::DeliveryState;
use countersign_core::notify::wire::{DeliveryInfo, DeliveryQuery};

use super::output::{note, say};
use super::table::{Table, list};
use super::{Context, fragment};
use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List notifications and how they fared, newest first
    List {
        /// Only those of this request: its id, or any part that is unique
        #[arg(long, value_name = "ID")]
        request: Option<String>,
        /// queued, delivered, failed, skipped or blocked
        #[arg(long)]
        state: Option<DeliveryState>,
        /// Rows to show, at most 1,000
        #[arg(long, default_value = "50")]
        limit: usize,
        /// Where the page before ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Queue one again
    Retry {
        /// Its id, or any part that is unique among failed deliveries
        #[arg(allow_hyphen_values = true)]
        id: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.reader()?;
        match self {
            Self::List { request, state, limit, cursor } => {
                let request = match request {
                    Some(id) => Some(fragment::request(&client, &id).await?),
                    None => None,
                };
                let query = DeliveryQuery { request, state, limit: Some(limit), cursor };
                context.print(&client.deliveries(&query).await?, |page| {
                    let header = ["ID", "STATE", "WEBHOOK", "EVENT", "REQUEST", "TRIES", "ERROR"];
                    Table::new(header, page.deliveries.iter().map(row)).print("deliveries")?;
                    if let Some(next) = &page.next {
                        note(format_args!("More follow: add --cursor {next}"));
                    }
                    Ok(())
                })
            }
            Self::Retry { id } => {
                let id = find(&client, &id).await?;
                context.print(&client.retry_delivery(&id).await?, |()| {
                    say(format_args!("{id} is queued again."))
                })
            }
        }
    }
}

/// Ids have no set length, so one that starts like a whole id and fits no failed delivery is taken as whole.
async fn find(client: &Client, fragment: &str) -> Result<String> {
    let mut query = DeliveryQuery { state: Some(DeliveryState::Failed), ..DeliveryQuery::default() };
    let mut ids = Vec::new();
    loop {
        let page = client.deliveries(&query).await?.value;
        ids.extend(page.deliveries.into_iter().map(|delivery| delivery.id));
        query.cursor = page.next;
        if query.cursor.is_none() {
            break;
        }
    }
    if fragment.starts_with("msg_") && !ids.iter().any(|id| id.starts_with(fragment)) {
        return Ok(fragment.into());
    }
    fragment::pick("failed delivery", fragment, ids)
}

fn row(delivery: &DeliveryInfo) -> [String; 7] {
    let DeliveryInfo { id, state, channel, event, request_id, attempts, error, .. } = delivery;
    let (state, event, request) = (state.to_string(), event.to_string(), request_id.to_string());
    [id.clone(), state, list(channel), event, request, attempts.to_string(), list(error)]
}
