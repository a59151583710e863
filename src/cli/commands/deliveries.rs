//! `countersign deliveries`: lists webhook deliveries, and retries those that failed.

use anyhow::Result;
use countersign::client::Client;
use countersign_core::api::{DeliveryInfo, DeliveryList, DeliveryQuery};
use countersign_core::model::DeliveryState;

use crate::cli::output::{eprint_line, print_line};
use crate::cli::search::search_deliveries;
use crate::cli::table::{Table, or_dash};
use crate::cli::{GlobalOptions, partial_id};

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
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let client = options.user_client()?;
        match self {
            Self::List { request, state, limit, cursor } => {
                let request = match request {
                    Some(id) => Some(partial_id::resolve_request(&client, &id).await?),
                    None => None,
                };
                let query = DeliveryQuery { request, state, failing: None, limit: Some(limit), cursor };
                let response = search_deliveries(&client, &query).await?;
                options.print(&response, print_page)
            }
            Self::Retry { id } => {
                let id = resolve_failed_delivery(&client, &id).await?;
                let response = client.retry_delivery(&id).await?;
                options.print(&response, |()| print_line(format_args!("{id} is queued again.")))
            }
        }
    }
}

async fn resolve_failed_delivery(client: &Client, part: &str) -> Result<String> {
    let mut query = DeliveryQuery { state: Some(DeliveryState::Failed), ..DeliveryQuery::default() };
    let mut failed_ids = Vec::new();
    loop {
        let page = client.list_deliveries(&query).await?.value;
        failed_ids.extend(page.deliveries.into_iter().map(|delivery| delivery.id));
        query.cursor = page.next;
        if query.cursor.is_none() {
            break;
        }
    }

    // Delivery ids have no fixed length, so a full id cannot be recognised by its form. Text that has an
    // id's prefix and is not the start of any failed delivery's id is treated as a full id.
    if part.starts_with("msg_") && !failed_ids.iter().any(|id| id.starts_with(part)) {
        return Ok(part.into());
    }
    partial_id::find_unique("failed delivery", part, failed_ids)
}

fn print_page(page: &DeliveryList) -> Result<()> {
    let header = ["ID", "STATE", "WEBHOOK", "EVENT", "REQUEST", "TRIES", "ERROR"];
    Table::new(header, page.deliveries.iter().map(delivery_row)).print("deliveries")?;
    if let Some(next) = &page.next {
        eprint_line(format_args!("More may follow: add --cursor {next}"));
    }
    Ok(())
}

fn delivery_row(delivery: &DeliveryInfo) -> [String; 7] {
    [
        delivery.id.clone(),
        delivery.state.to_string(),
        or_dash(delivery.channel.as_ref()),
        delivery.event.to_string(),
        delivery.request_id.to_string(),
        delivery.attempts.to_string(),
        or_dash(delivery.error.as_ref()),
    ]
}
