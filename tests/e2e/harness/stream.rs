//! A reader of server-sent events. It reads from the socket only when a test asks for a frame.

use eventsource_stream::{Event, Eventsource as _};
use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use serde_json::Value;

use super::TIMEOUT;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub event: String,
    /// A frame with no id of its own has the id of the last frame that had one.
    pub id: String,
    pub data: Value,
}

pub struct EventStream {
    /// An item is `None` if the connection broke.
    events: BoxStream<'static, Option<Event>>,
}

impl EventStream {
    pub fn new(response: reqwest::Response) -> Self {
        Self { events: response.bytes_stream().eventsource().map(Result::ok).boxed() }
    }

    /// Returns the next frame, or `None` if the stream has ended or broken.
    pub async fn next(&mut self) -> Option<Frame> {
        let item = tokio::time::timeout(TIMEOUT, self.events.next()).await.expect("no frame arrived");
        let event = item.flatten()?;
        Some(Frame { event: event.event, id: event.id, data: serde_json::from_str(&event.data).unwrap() })
    }

    /// Returns the next frame, which must be of the type `event`.
    pub async fn expect(&mut self, event: &str) -> Frame {
        let frame = self.next().await.expect("the stream ended");
        assert_eq!(frame.event, event, "{frame:?}");
        frame
    }

    /// Asserts that the next frame announces `request`.
    pub async fn expect_requested(&mut self, request: &Value) -> Frame {
        let frame = self.expect("approval_requested").await;
        assert_eq!(frame.data["pending_id"], request["id"]);
        frame
    }
}
