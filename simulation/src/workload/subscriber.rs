//! Subscribers: they stall, lose their node, and resume on another by event id.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context as _, Result};
use countersign_core::Id;
use countersign_core::approval::wire::FrameData;
use countersign_core::cluster::NodeId;
use eventsource_stream::Eventsource as _;
use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use hyper::Method;
use serde_json::json;
use tokio::time::timeout;

use super::{Client, Key, Tenant, pause};
use crate::history::{Frame, Heard};

/// What the action of a marker starts with: a request that is made only to give the feed a landmark.
pub const MARKER: &str = "marker";

/// A stream that is silent for this long is given up, as its node may be frozen.
const SILENCE: Duration = Duration::from_secs(5);

/// A frame with its event id, or `None` for `lagged`.
pub type Frames = BoxStream<'static, Option<(String, FrameData)>>;

pub async fn subscribe(client: &Client, node: NodeId, key: &Key, after: Option<&str>) -> Option<Frames> {
    let mut request = key.get("/approvals/stream");
    request.headers.extend(after.map(|id| ("last-event-id", id.into())));
    let response = client.open(node, request).await.filter(|response| response.status == 200)?;
    // A frame that cannot be read is left out, which the check then shows as a gap.
    let frames =
        response.body.map(Ok::<_, Infallible>).eventsource().filter_map(async |event| match event.ok()? {
            event if event.event == "lagged" => Some(None),
            event => Some(Some((event.id, serde_json::from_str(&event.data).ok()?))),
        });
    Some(frames.boxed())
}

/// The landmark that a tenant's subscribers start from.
pub(super) struct Start {
    pub request: Id,
    event_id: String,
}

pub(super) async fn start(client: &Client, tenant: &Tenant) -> Result<Start> {
    loop {
        if let Some(mut frames) = subscribe(client, client.any_node(), &tenant.owner, None).await {
            mark(client, tenant, false).await?;
            if let Ok(Some(Some((event_id, frame)))) = timeout(SILENCE, frames.next()).await {
                return Ok(Start { request: frame.pending_id, event_id });
            }
        }
        pause(50..400).await;
    }
}

/// Makes a marker. The subscribers know the `last` by its summary, and stop at it.
pub(super) async fn mark(client: &Client, tenant: &Tenant, last: bool) -> Result<Id> {
    let body = json!({"action": format!("{MARKER}.{}", tenant.name), "summary": last.then_some("last")});
    let mut request = tenant.agent.request(Method::POST, "/approvals", body);
    request.headers.push(("idempotency-key", client.moment().to_string()));
    let made = client.insist(&tenant.agent, || request.clone()).await?;
    serde_json::from_value(made.json["id"].clone()).context("answers: a request has no id")
}

/// Follows the feed from `start` to the last marker. While `stalls` holds, it often stops reading.
pub(super) async fn follow(client: &Client, tenant: &Tenant, start: &Start, stalls: &Cell<bool>) -> Heard {
    let (mut heard, mut run, mut after) = (Heard::new(), Vec::new(), start.event_id.clone());
    loop {
        let node = client.any_node();
        let Some(mut frames) = subscribe(client, node, &tenant.owner, Some(&after)).await else {
            pause(100..600).await;
            continue;
        };
        while let Ok(Some(frame)) = timeout(SILENCE, frames.next()).await {
            let shown = frame.as_ref().map_or(json!("lagged"), |frame| json!(frame));
            client.front.note(format_args!("frame from node{node}: {shown}"));
            let Some((id, data)) = frame else {
                heard.push(std::mem::take(&mut run));
                continue;
            };
            run.push(Frame { kind: data.event, request: data.pending_id, status: data.status });
            after = id;
            if data.summary.flatten().is_some() {
                heard.push(run);
                return heard;
            }
            if stalls.get() && rand::random_bool(0.15) {
                pause(500..3000).await;
            }
        }
    }
}
