//! `approvals watch`. The list is read after subscribing and after any gap, so nothing pending is missed.

use anyhow::Result;
use countersign_core::approval::Status;
use countersign_core::approval::wire::{FrameData, ListQuery};
use countersign_core::name::shorten;
use countersign_core::state::Order;

use super::show::{self, BRIEF};
use crate::cli::output::{self, note, say};
use crate::cli::{Context, fragment};
use crate::client::stream::Notice;
use crate::client::{Client, now};

pub async fn run(context: &Context, client: &Client) -> Result<()> {
    let mut subscription = client.subscribe().await?;
    if !context.json {
        list_pending(client).await?;
    }
    note("Watching. Ctrl-C stops.");
    loop {
        match subscription.next().await? {
            Notice::Frame(_, text) if context.json => output::json(&text)?,
            Notice::Frame(frame, _) => say(describe(&frame))?,
            Notice::Lagged if context.json => output::json(r#"{"lagged":true}"#)?,
            Notice::Lagged => {
                note("Events may have been missed. Pending now:");
                list_pending(client).await?;
            }
            Notice::Lost => note("The connection is lost. Trying again."),
            Notice::Resumed => note("Connected again."),
        }
    }
}

async fn list_pending(client: &Client) -> Result<()> {
    let mut query =
        ListQuery { status: Some(Status::Pending), order: Some(Order::Oldest), ..ListQuery::default() };
    let mut requests = Vec::new();
    loop {
        let page = client.approvals(&query).await?.value;
        fragment::check_integrity(&page)?;
        requests.extend(page.requests);
        match page.next {
            Some(next) => query.cursor = Some(next),
            None => return show::table(&requests).print("pending requests"),
        }
    }
}

fn describe(frame: &FrameData) -> String {
    let detail = match (&frame.action_type, &frame.decided_by, frame.votes.zip(frame.quorum)) {
        (Some(action), ..) => match frame.summary.as_ref().and_then(Option::as_ref) {
            Some(summary) => {
                format!("{} asks for {action}, and says: {}", frame.agent_id, shorten(summary, BRIEF))
            }
            None => format!("{} asks for {action}", frame.agent_id),
        },
        (_, Some(by), _) => format!("by {by}"),
        (.., Some((votes, quorum))) => format!("{votes} of {quorum} approvals"),
        _ => String::new(),
    };
    format!("{}  {}  {:9}  {detail}", now(), frame.pending_id, frame.status).trim_end().into()
}
