//! `GET /approvals/stream`: server-sent events.

use std::time::Duration;

use bytes::Bytes;
use countersign_actors::Subscription;
use countersign_core::Result;
use futures_util::StreamExt as _;
use hyper::header::{self, HeaderName};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::{Body, Keyed, Reply};

const KEEPALIVE: Duration = Duration::from_secs(15);

pub async fn subscribe(call: Keyed) -> Result<Reply> {
    // An id that cannot be read is one that is not known.
    let last_event_id = call.head.header("last-event-id").unwrap_or(Some("?")).filter(|id| !id.is_empty());
    let (subscription, anonymous) = (call.desk.subscribe(last_event_id)?, call.anonymous);
    let mut keepalives = interval_at(Instant::now() + KEEPALIVE, KEEPALIVE);
    keepalives.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let next = move |(mut subscription, mut keepalives): (Subscription, Interval)| async move {
        let chunk = loop {
            tokio::select! {
                biased;
                _ = keepalives.tick() => break Bytes::from_static(b":keepalive\n\n"),
                frames = subscription.next() => match frames.ok()? {
                    _ if anonymous => {}
                    frames => break frames,
                },
            }
        };
        Some((chunk, (subscription, keepalives)))
    };
    let reply = Reply::new(
        "text/event-stream",
        Body::Stream(futures_util::stream::unfold((subscription, keepalives), next).boxed()),
    );
    Ok(reply.with(header::CACHE_CONTROL, "no-cache").with(HeaderName::from_static("x-accel-buffering"), "no"))
}
