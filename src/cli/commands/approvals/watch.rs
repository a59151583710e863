//! `countersign approvals watch`: prints the pending requests, and then each event as it happens.
//!
//! The pending requests are listed after subscribing, and again after any gap in the stream, so that
//! none is missed.

use anyhow::Result;
use countersign::client::stream::StreamItem;
use countersign::client::{Client, now};
use countersign_core::api::{Approval, FrameData, ListQuery, Order};
use countersign_core::base::text::shorten;
use countersign_core::model::{EventKind, Status};

use super::format::{MAX_CELL_CHARS, fetch_description, request_table};
use crate::cli::GlobalOptions;
use crate::cli::output::{eprint_line, print_json, print_line};
use crate::cli::partial_id::check_integrity;

pub async fn run(options: &GlobalOptions, client: &Client) -> Result<()> {
    let mut subscription = client.subscribe().await?;
    if !options.json {
        print_pending(client).await?;
    }
    eprint_line("Watching. Ctrl-C stops.");

    loop {
        match subscription.next().await? {
            StreamItem::Event { json, .. } if options.json => print_json(&json)?,
            StreamItem::Event { data, .. } => print_event(client, &data).await?,
            StreamItem::Lagged if options.json => print_json(r#"{"lagged":true}"#)?,
            StreamItem::Lagged => {
                eprint_line("Events may have been missed. Pending now:");
                print_pending(client).await?;
            }
            StreamItem::Disconnected => eprint_line("The connection is lost. Trying again."),
            StreamItem::Reconnected => eprint_line("Connected again."),
        }
    }
}

async fn print_pending(client: &Client) -> Result<()> {
    request_table(&list_pending(client).await?).print("pending requests")
}

/// Lists every pending request, oldest first.
pub async fn list_pending(client: &Client) -> Result<Vec<Approval>> {
    let mut query =
        ListQuery { status: Some(Status::Pending), order: Some(Order::Oldest), ..ListQuery::default() };
    let mut requests = Vec::new();
    loop {
        let page = client.list_approvals(&query).await?.value;
        check_integrity(&page)?;
        requests.extend(page.requests);
        query.cursor = page.next;
        if query.cursor.is_none() {
            return Ok(requests);
        }
    }
}

async fn print_event(client: &Client, event: &FrameData) -> Result<()> {
    let detail = event_detail(client, event).await;
    let line = format!("{}  {}  {:9}  {detail}", now(), event.pending_id, event.status);
    print_line(line.trim_end())
}

/// Describes a new request, a decision or a vote, according to which fields the event has.
async fn event_detail(client: &Client, event: &FrameData) -> String {
    if let Some(action) = &event.action_type {
        let agent = &event.agent_id;
        // The stream carries no arguments, so the request is fetched.
        match (fetch_description(client, event.pending_id).await, &event.summary) {
            (Some(description), _) => format!("{agent} asks for {action}: {description}"),
            (None, Some(Some(summary))) => {
                format!("{agent} asks for {action}, and says: {}", shorten(summary, MAX_CELL_CHARS))
            }
            _ => format!("{agent} asks for {action}"),
        }
    } else if let Some(decider) = &event.decided_by {
        format!("by {decider}")
    } else if let Some((votes, quorum)) = event.votes.zip(event.quorum) {
        format!("{votes} of {quorum} approvals")
    } else if event.event == EventKind::Escalated {
        "escalated".into()
    } else {
        String::new()
    }
}
