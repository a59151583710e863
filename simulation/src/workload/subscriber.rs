//! Subscribers to the event stream. They may stall, and after a disconnect they resume on any node.
//!
//! The stream has no beginning or end, so the workload submits *markers*: requests whose only purpose is to
//! put a recognisable frame in the feed. A subscriber starts after the start marker, and stops at the first
//! end marker that it receives.
//!
//! An end marker is an ordinary frame. If a later event, such as an expiry, overflows the queue of a stalled
//! subscriber, the node may drop the marker and send `lagged`. So a subscriber that gets `lagged` after the
//! end was marked submits another end marker.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context as _, Result};
use countersign_core::Id;
use countersign_core::api::FrameData;
use countersign_core::model::NodeId;
use eventsource_stream::Eventsource as _;
use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use serde_json::json;
use tokio::time::timeout;

use super::{Client, Credential, Tenant};
use crate::history::{Frame, Markers, SubscriberHistory};
use crate::random::sleep_ms;

/// A subscriber reconnects after this long without an event, because its node may be frozen.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The summary of an end marker. No other request has a summary.
const END_SUMMARY: &str = "last";

pub(crate) fn marker_action(tenant_name: &str) -> String {
    format!("marker.{tenant_name}")
}

pub(crate) enum StreamEvent {
    Frame { id: String, data: Box<FrameData> },
    Lagged,
}

type EventStream = BoxStream<'static, StreamEvent>;

/// Opens the stream on one node. Returns `None` if the node refuses or cannot be reached.
pub(crate) async fn subscribe(
    client: &Client,
    node: NodeId,
    credential: &Credential,
    last_event_id: Option<&str>,
) -> Option<EventStream> {
    let mut request = credential.get("/approvals/stream");
    if let Some(id) = last_event_id {
        request = request.with_header("last-event-id", id);
    }
    let response = client.open(node, request).await.filter(|response| response.status == 200)?;

    // An event that cannot be parsed is skipped, which the stream check then reports as a gap.
    let events = response.body.map(Ok::<_, Infallible>).eventsource().filter_map(async |event| {
        let event = event.ok()?;
        if event.event == "lagged" {
            return Some(StreamEvent::Lagged);
        }
        Some(StreamEvent::Frame { id: event.id, data: serde_json::from_str(&event.data).ok()? })
    });
    Some(events.boxed())
}

/// The markers in one tenant's feed.
pub(crate) struct FeedMarkers<'a> {
    client: &'a Client,
    tenant: &'a Tenant,
    start: Id,
    start_event_id: String,
    /// Set before the first end marker is sent, because the marker can be dropped before its submit returns.
    end_marked: Cell<bool>,
    ends: RefCell<Vec<Id>>,
}

impl<'a> FeedMarkers<'a> {
    /// Submits a start marker, and learns its event id from the stream.
    pub async fn start(client: &'a Client, tenant: &'a Tenant) -> Result<Self> {
        loop {
            if let Some(mut events) = subscribe(client, client.random_node(), &tenant.owner, None).await {
                submit_marker(client, tenant, None).await?;
                if let Ok(Some(StreamEvent::Frame { id, data })) = timeout(READ_TIMEOUT, events.next()).await
                {
                    return Ok(Self {
                        client,
                        tenant,
                        start: data.pending_id,
                        start_event_id: id,
                        end_marked: Cell::new(false),
                        ends: RefCell::default(),
                    });
                }
            }
            sleep_ms(50..400).await;
        }
    }

    pub async fn submit_end(&self) -> Result<()> {
        self.end_marked.set(true);
        let id = submit_marker(self.client, self.tenant, Some(END_SUMMARY)).await?;
        self.ends.borrow_mut().push(id);
        Ok(())
    }

    pub fn is_end_marked(&self) -> bool {
        self.end_marked.get()
    }

    pub fn ids(&self) -> Markers {
        Markers { start: self.start, ends: self.ends.borrow().clone() }
    }
}

async fn submit_marker(client: &Client, tenant: &Tenant, summary: Option<&str>) -> Result<Id> {
    let body = json!({"action": marker_action(&tenant.name), "summary": summary});
    let request = tenant.owner.post("/approvals", body).with_header("idempotency-key", client.tick());
    let response = client.send_with_retries(&tenant.owner, || request.clone()).await?;
    serde_json::from_value(response.json["id"].clone()).context("answers: a request has no id")
}

struct Connection {
    node: NodeId,
    events: EventStream,
}

pub(crate) struct Subscriber<'a> {
    markers: &'a FeedMarkers<'a>,
    last_event_id: String,
    connection: Option<Connection>,
}

impl<'a> Subscriber<'a> {
    pub fn new(markers: &'a FeedMarkers<'a>) -> Self {
        Self { markers, last_event_id: markers.start_event_id.clone(), connection: None }
    }

    /// Tries random nodes until one opens the stream.
    pub async fn connect(&mut self) {
        let FeedMarkers { client, tenant, .. } = self.markers;
        loop {
            let node = client.random_node();
            if let Some(events) = subscribe(client, node, &tenant.owner, Some(&self.last_event_id)).await {
                self.connection = Some(Connection { node, events });
                return;
            }
            sleep_ms(100..600).await;
        }
    }

    /// Reads up to an end marker. While `may_stall` returns `true`, this often pauses for seconds.
    pub async fn read_to_end(mut self, may_stall: impl Fn() -> bool) -> Result<SubscriberHistory> {
        let mut runs = Vec::new();
        let mut current_run = Vec::new();
        loop {
            let StreamEvent::Frame { id, data } = self.next_event().await else {
                runs.push(std::mem::take(&mut current_run));
                if self.markers.is_end_marked() {
                    self.markers.submit_end().await?;
                }
                continue;
            };

            self.last_event_id = id;
            current_run.push(Frame { kind: data.event, request: data.pending_id, status: data.status });
            if data.summary.flatten().as_deref() == Some(END_SUMMARY) {
                runs.push(current_run);
                return Ok(SubscriberHistory { runs });
            }

            if may_stall() && rand::random_bool(0.15) {
                sleep_ms(500..3000).await;
            }
        }
    }

    /// Waits for the next event, and reconnects whenever the stream ends or times out.
    async fn next_event(&mut self) -> StreamEvent {
        loop {
            let Some(Connection { node, events }) = &mut self.connection else {
                self.connect().await;
                continue;
            };
            let Ok(Some(event)) = timeout(READ_TIMEOUT, events.next()).await else {
                self.connection = None;
                continue;
            };

            let logged = match &event {
                StreamEvent::Frame { id, data } => json!([id, data]),
                StreamEvent::Lagged => json!("lagged"),
            };
            self.markers.client.transport.log(format_args!("frame from node{node}: {logged}"));
            return event;
        }
    }
}
