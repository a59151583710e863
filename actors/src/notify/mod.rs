//! Outbound deliveries to webhooks, devices and peers, and the trait of the transport to peers.

mod outbox;
mod outboxes;
mod push_outbox;
mod web_push;

use std::sync::Arc;

use countersign_core::Result;
use countersign_core::api::PeerMessage;
use countersign_core::base::TenantKey;
use countersign_core::model::PeerSettings;
use futures_util::future::BoxFuture;

pub(crate) use self::outboxes::Outboxes;
use self::outboxes::{Wake, Waker};
pub(crate) use self::web_push::VapidKey;

pub trait PeerTransport: Send + Sync + 'static {
    /// Sends `messages` to `peer`, authenticating as the tenant that owns `key`.
    ///
    /// Returns the peer's final answers to a prefix of the messages. The rest must be sent again. With
    /// no messages, this only tests the connection.
    fn send<'a>(
        &'a self,
        key: &'a Arc<TenantKey>,
        peer: &'a PeerSettings,
        messages: &'a [PeerMessage],
    ) -> BoxFuture<'a, Result<Vec<Result<()>>>>;
}
