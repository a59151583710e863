//! Looking up webhooks, their deliveries, and peers.

use crate::base::PublicKey;
use crate::model::{AuditEvent, Delivery, DeliveryId, Event, MAX_PEERS, Notification, Peer, Webhook};
use crate::state::{View, table};
use crate::{Error, Name, RefusalCode, Result, Serial};

impl View<'_> {
    pub(crate) fn webhook(self, name: &Name) -> Result<Webhook> {
        self.get(table::WEBHOOKS, name)?
            .ok_or_else(|| Error::not_found(format!("there is no webhook {name}")))
    }

    /// The first `limit` deliveries in a channel's queue.
    pub fn queued_deliveries(self, channel: Serial, limit: usize) -> Result<Vec<(DeliveryId, Delivery)>> {
        let mut deliveries = Vec::new();
        for ((_, position), ()) in self.rows_with_prefix(table::WEBHOOK_QUEUES, &channel).up_to(limit)? {
            let id = DeliveryId { position, channel };
            deliveries.push((id, self.require(table::DELIVERIES, &id)?));
        }
        Ok(deliveries)
    }

    /// The feed event that a delivery is about, and the kind of notification that it sends.
    pub fn delivery_event(self, id: DeliveryId) -> Result<(Event, AuditEvent)> {
        let event = self.get(table::FEED, &id.event_number())?.ok_or_else(DeliveryId::not_found)?;
        let notification = Notification::all_of(id.event_number(), &event)
            .find(|notification| notification.position == id.position)
            .ok_or_else(DeliveryId::not_found)?;
        Ok((event, notification.kind))
    }

    pub fn peer(self, name: &Name) -> Result<Peer> {
        self.get(table::PEERS, name)?.ok_or_else(|| Error::not_found(format!("there is no peer {name}")))
    }

    pub fn peers(self) -> Result<Vec<Peer>> {
        Ok(self.rows(table::PEERS).up_to(MAX_PEERS)?.into_iter().map(|(_, peer)| peer).collect())
    }

    pub fn peer_with_key(self, key: PublicKey) -> Result<Peer> {
        self.peers()?.into_iter().find(|peer| peer.settings.public_key == key).ok_or_else(|| {
            let message = "this key is no peer of the tenant: its owner must add it";
            Error::refused(RefusalCode::Unauthenticated, message)
        })
    }
}
