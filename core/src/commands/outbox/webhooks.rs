//! Each webhook's queue of deliveries.

use crate::commands::deadlines::{self, Deadline};
use crate::model::{Delivery, DeliveryId, DeliveryState, Event, Notification};
use crate::state::{Txn, table};
use crate::{Label, Result, Serial};

/// How many deliveries of a deleted webhook one command removes from its queue.
const DRAIN_CHUNK: usize = 256;

/// Queues the notifications of a new feed event for every webhook that subscribes to them.
pub(crate) fn enqueue(txn: &mut Txn<'_>, event_number: u64, event: &Event) {
    for channel in txn.tenant().channels.clone() {
        for notification in Notification::all_of(event_number, event) {
            if !channel.events.contains(&notification.kind) {
                continue;
            }
            let id = DeliveryId { position: notification.position, channel: channel.serial };
            let delivery = Delivery {
                state: DeliveryState::Queued,
                channel: channel.name.clone(),
                destination: channel.destination,
                attempts: 0,
                current_run: None,
                last_attempt_at: None,
                error: None,
                retry_after: None,
            };
            txn.put(table::DELIVERIES, &id, &delivery);
            add_to_queue(txn, id);
        }
    }
}

fn add_to_queue(txn: &mut Txn<'_>, id: DeliveryId) {
    txn.put(table::WEBHOOK_QUEUES, &(id.channel, id.position), &());
    txn.counters.backlog += 1;
}

fn remove_from_queue(txn: &mut Txn<'_>, id: DeliveryId) {
    txn.remove(table::WEBHOOK_QUEUES, &(id.channel, id.position));
    txn.counters.backlog -= 1;
}

/// Stores an existing delivery with a new state, and adds it to its queue or removes it to match.
pub(crate) fn set_state(txn: &mut Txn<'_>, id: DeliveryId, delivery: Delivery, state: DeliveryState) {
    let was_queued = delivery.state == DeliveryState::Queued;
    let is_queued = state == DeliveryState::Queued;
    if is_queued && !was_queued {
        add_to_queue(txn, id);
    } else if was_queued && !is_queued {
        remove_from_queue(txn, id);
    }
    txn.put(table::DELIVERIES, &id, &Delivery { state, ..delivery });
}

/// Fails one chunk of a deleted or disabled webhook's queue, and schedules the rest for the sweeper.
pub(crate) fn drain(txn: &mut Txn<'_>, channel: Serial) -> Result<()> {
    let queued = txn.view().queued_deliveries(channel, DRAIN_CHUNK)?;
    if queued.len() == DRAIN_CHUNK {
        deadlines::schedule(txn, txn.now, Deadline::DrainQueue(channel));
    }
    for (id, mut delivery) in queued {
        let webhook = txn.view().get(table::WEBHOOKS, &delivery.channel)?;
        let is_disabled = webhook.is_some_and(|webhook| webhook.serial == channel);
        delivery.error =
            Some(Label::from_static(if is_disabled { "channel_disabled" } else { "channel_deleted" }));
        set_state(txn, id, delivery, DeliveryState::Failed);
    }
    Ok(())
}

/// Removes all deliveries of an event that is being removed from the feed.
pub(crate) fn remove_deliveries(txn: &mut Txn<'_>, event_number: u64) -> Result<()> {
    for position in Notification::positions_of(event_number) {
        let deliveries: Vec<_> =
            txn.view().rows_with_prefix(table::DELIVERIES, &position).collect::<Result<_>>()?;
        for (id, delivery) in deliveries {
            if delivery.state == DeliveryState::Queued {
                remove_from_queue(txn, id);
            }
            txn.remove(table::DELIVERIES, &id);
        }
    }
    Ok(())
}
