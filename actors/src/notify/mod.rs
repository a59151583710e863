//! What leaves the node of its own accord, and the seams that it leaves through.

mod outbox;

use std::sync::Arc;

use countersign_core::federation::wire::{Note, PeerSpec};
use countersign_core::identity::TenantKey;
use countersign_core::notify::Message;
use countersign_core::{Label, Result};
use futures_util::future::BoxFuture;

pub(crate) use outbox::Outboxes;

/// Posts webhooks.
pub trait WebhookSender: Send + Sync + 'static {
    /// An `Err` is a code for the record, never the receiver's words.
    fn post(&self, message: Message) -> BoxFuture<'_, Result<(), Label>>;
}

/// Carries notes to peers.
pub trait PeerTransport: Send + Sync + 'static {
    /// Speaks as the tenant of `key`. Gives the peer's last word on each of the first few notes;
    /// the rest must be sent again. With no notes, it only tries the link.
    fn send<'a>(
        &'a self,
        key: &'a Arc<TenantKey>,
        peer: &'a PeerSpec,
        notes: &'a [Note],
    ) -> BoxFuture<'a, Result<Vec<Result<()>>>>;
}
