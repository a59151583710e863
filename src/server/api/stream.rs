//! `GET /approvals/stream`: server-sent events.

use std::future::ready;
use std::time::Duration;

use countersign_actors::Subscription;
use countersign_core::Result;
use futures_util::StreamExt as _;
use futures_util::stream::unfold;

use super::{Keyed, Reply};

const KEEPALIVE: Duration = Duration::from_secs(15);

pub async fn subscribe(call: Keyed) -> Result<Reply> {
    // An id that cannot be read is one that is not known.
    let last_event_id = call.head.header("last-event-id").unwrap_or(Some("?")).filter(|id| !id.is_empty());
    let (subscription, anonymous) = (call.context.subscribe(last_event_id)?, call.anonymous);
    let next = async |mut subscription: Subscription| Some((subscription.next().await.ok()?, subscription));
    Ok(Reply::events(unfold(subscription, next).filter(move |_| ready(!anonymous)), KEEPALIVE))
}
