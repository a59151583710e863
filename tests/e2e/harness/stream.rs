//! A subscriber, which reads only when it is asked to.

use eventsource_stream::{Event, Eventsource as _};
use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use serde_json::Value;

use super::DEADLINE;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub event: String,
    /// That of the last frame that had one.
    pub id: String,
    pub data: Value,
}

pub struct Stream(BoxStream<'static, Option<Event>>);

impl Stream {
    pub fn of(response: reqwest::Response) -> Self {
        Self(response.bytes_stream().eventsource().map(Result::ok).boxed())
    }

    /// `None` once the stream has ended.
    pub async fn next(&mut self) -> Option<Frame> {
        let Event { event, id, data, .. } =
            tokio::time::timeout(DEADLINE, self.0.next()).await.expect("no frame came")??;
        Some(Frame { event, id, data: serde_json::from_str(&data).unwrap() })
    }

    /// The next frame, which must be of this kind.
    pub async fn expect(&mut self, event: &str) -> Frame {
        let frame = self.next().await.expect("the stream ended");
        assert_eq!(frame.event, event, "{frame:?}");
        frame
    }
}
