//! Outbound deliveries to webhooks and peers, and the traits of the transports that carry them.

mod outbox;

use std::sync::Arc;

use countersign_core::api::PeerMessage;
use countersign_core::base::TenantKey;
use countersign_core::model::PeerSettings;
use countersign_core::queries::notify::WebhookMessage;
use countersign_core::{Label, Result};
use futures_util::future::BoxFuture;

pub(crate) use outbox::Outboxes;

pub trait WebhookSender: Send + Sync + 'static {
    /// Posts one message. An error is a short code that is stored with the delivery, and must never
    /// contain text from the receiver.
    fn post(&self, message: WebhookMessage) -> BoxFuture<'_, Result<(), Label>>;
}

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
