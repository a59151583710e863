//! The stream of events, across lost connections. Any gap in it is announced as `Lagged`.

use std::time::Duration;

use countersign_core::approval::EventKind;
use countersign_core::approval::wire::FrameData;
use eventsource_stream::{Event, Eventsource as _};
use futures_util::StreamExt as _;
use futures_util::stream::{BoxStream, unfold};
use tokio::time::{sleep, timeout};

use super::{Call, Client, Error, Result};

/// Three keepalives missed: the connection is dead, whatever TCP says.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum Notice {
    /// An event, and its JSON as it came.
    Frame(Box<FrameData>, String),
    /// Events may have been missed: read the list again.
    Lagged,
    /// The connection is lost, and is being made again.
    Lost,
    Resumed,
}

pub struct Subscription {
    client: Client,
    last_id: Option<String>,
    events: Option<BoxStream<'static, Event>>,
}

impl Client {
    /// No change after this returns is missed.
    pub async fn subscribe(&self) -> Result<Subscription> {
        let mut subscription = Subscription { client: self.clone(), last_id: None, events: None };
        subscription.connect().await?;
        Ok(subscription)
    }
}

impl Subscription {
    async fn connect(&mut self) -> Result<()> {
        let mut call = Call::get("/approvals/stream");
        if let Some(id) = &self.last_id {
            call = call.header("last-event-id", id)?;
        }
        let chunks = unfold(self.client.open(call).await?, |mut response| async {
            let chunk = timeout(SILENCE_LIMIT, response.chunk()).await.ok()?.transpose()?;
            Some((chunk, response))
        });
        let events = chunks.eventsource().scan((), |(), event| std::future::ready(event.ok()));
        self.events = Some(events.boxed());
        Ok(())
    }

    /// Waits for as long as it takes, and fails only if a node refuses or cannot be understood.
    pub async fn next(&mut self) -> Result<Notice> {
        loop {
            let Some(events) = &mut self.events else {
                sleep(RECONNECT_PAUSE).await;
                match self.connect().await {
                    Ok(()) if self.last_id.is_some() => return Ok(Notice::Resumed),
                    Ok(()) => return Ok(Notice::Lagged),
                    Err(error) if error.is_passing() => continue,
                    Err(error) => return Err(error),
                }
            };
            let Some(event) = events.next().await else {
                self.events = None;
                return Ok(Notice::Lost);
            };
            if !event.id.is_empty() {
                self.last_id = Some(event.id);
            }
            if event.event == "lagged" {
                return Ok(Notice::Lagged);
            }
            // A newer node may have further kinds.
            if event.event.parse::<EventKind>().is_ok() {
                let data = serde_json::from_str(&event.data)
                    .map_err(|error| Error::Unreadable(error.to_string()))?;
                return Ok(Notice::Frame(data, event.data));
            }
        }
    }
}
