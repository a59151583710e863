//! Follows a tenant's server-sent events, and reconnects when the connection is lost.
//!
//! A new connection resumes after the last event id that was seen. Whenever events may have been
//! missed, the subscriber gets [`StreamItem::Lagged`].

use std::time::Duration;

use countersign_core::api::FrameData;
use countersign_core::model::EventKind;
use eventsource_stream::{Event, Eventsource as _};
use futures_util::StreamExt as _;
use futures_util::stream::{BoxStream, unfold};
use tokio::time::{sleep, timeout};

use super::request::ApiRequest;
use super::{Client, Error, Result};

/// After this long, three keepalives have been missed. The connection is then treated as dead, even if
/// TCP still reports it as open.
const READ_TIMEOUT: Duration = Duration::from_secs(45);

const RECONNECT_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum StreamItem {
    /// An approval event, both parsed and as the JSON that was received.
    Event { data: Box<FrameData>, json: String },
    /// Events may have been missed, so the subscriber should list the requests again.
    Lagged,
    /// The connection was lost, and the subscription is reconnecting.
    Disconnected,
    /// The subscription has reconnected, and continues after the last event.
    Reconnected,
}

pub struct Subscription {
    client: Client,
    last_event_id: Option<String>,
    /// The events of the current connection, or `None` while disconnected.
    events: Option<BoxStream<'static, Event>>,
}

impl Client {
    /// Opens the event stream. The subscription covers every change that happens after this returns.
    pub async fn subscribe(&self) -> Result<Subscription> {
        let mut subscription = Subscription { client: self.clone(), last_event_id: None, events: None };
        subscription.connect().await?;
        Ok(subscription)
    }
}

impl Subscription {
    /// Waits for the next item, without a timeout. This fails only if a node refuses the subscription or
    /// sends something that cannot be parsed.
    pub async fn next(&mut self) -> Result<StreamItem> {
        loop {
            let Some(events) = &mut self.events else { return self.reconnect().await };
            let Some(event) = events.next().await else {
                self.events = None;
                return Ok(StreamItem::Disconnected);
            };

            if !event.id.is_empty() {
                self.last_event_id = Some(event.id);
            }
            if event.event == "lagged" {
                return Ok(StreamItem::Lagged);
            }
            // Unknown kinds of event are skipped, because a newer node may send them.
            if event.event.parse::<EventKind>().is_ok() {
                let data = serde_json::from_str(&event.data)
                    .map_err(|error| Error::InvalidResponse(error.to_string()))?;
                return Ok(StreamItem::Event { data, json: event.data });
            }
        }
    }

    async fn reconnect(&mut self) -> Result<StreamItem> {
        loop {
            sleep(RECONNECT_DELAY).await;
            match self.connect().await {
                Ok(()) if self.last_event_id.is_some() => return Ok(StreamItem::Reconnected),
                // Without an event id, the node cannot replay what happened in between.
                Ok(()) => return Ok(StreamItem::Lagged),
                Err(error) if error.is_transient() => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn connect(&mut self) -> Result<()> {
        let mut request = ApiRequest::get("/approvals/stream");
        if let Some(id) = &self.last_event_id {
            request = request.header("last-event-id", id)?;
        }
        let response = self.client.open_stream(request).await?;

        // The stream of events ends at the first timeout, read error or malformed event.
        let chunks = unfold(response, |mut response| async {
            let chunk = timeout(READ_TIMEOUT, response.chunk()).await.ok()?.transpose()?;
            Some((chunk, response))
        });
        let events = chunks.eventsource().scan((), |(), event| std::future::ready(event.ok()));
        self.events = Some(events.boxed());
        Ok(())
    }
}
