//! Recording an attempt to deliver to a webhook, and queueing a delivery again.

use minicbor::{Decode, Encode};

use super::webhook::disable_webhook;
use crate::base::time::DAY;
use crate::commands::approval::record;
use crate::commands::audit;
use crate::commands::outbox::webhooks;
use crate::model::{
    AttemptRun, AuditEvent, Channel, Delivery, DeliveryId, DeliveryState, Entry, Principal, Role,
};
use crate::state::{Txn, table};
use crate::{Digest, Error, Label, Result};

/// After waiting for this many seconds, a delivery that fails is not attempted again.
const GIVE_UP_AFTER: u64 = DAY;

/// The result of one attempt.
#[derive(Clone, Debug, Encode, Decode)]
pub struct DeliveryAttempt {
    #[n(0)]
    pub id: DeliveryId,
    /// How many attempts came before this one. It makes the command safe to repeat.
    #[n(1)]
    pub earlier_attempts: u32,
    #[n(2)]
    pub error: Option<Label>,
    /// `None` before version 4, and if the receiver did not answer.
    #[n(3)]
    pub answer: Option<ReceiverAnswer>,
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct ReceiverAnswer {
    /// The webhook's destination when the message was sent. It may have been replaced since.
    #[n(0)]
    pub destination: Digest,
    #[n(1)]
    pub status: u16,
    /// In seconds.
    #[n(2)]
    pub retry_after: Option<u64>,
}

impl DeliveryAttempt {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<()> {
        let Some(mut delivery) = txn.view().get(table::DELIVERIES, &self.id)? else { return Ok(()) };
        if delivery.state != DeliveryState::Queued || delivery.attempts != self.earlier_attempts {
            return Ok(());
        }

        let mut run = delivery.current_run.unwrap_or(AttemptRun { started_at: txn.now, attempts: 0 });
        run.attempts += 1;
        delivery.current_run = Some(run);
        delivery.attempts += 1;
        delivery.last_attempt_at = Some(txn.now);
        delivery.error = self.error.clone();
        delivery.retry_after =
            self.answer.and_then(|answer| answer.retry_after).map(|wait| wait.min(GIVE_UP_AFTER));
        delivery.destination = self.answer.map_or(delivery.destination, |answer| answer.destination);
        let is_current = |channel: &Channel| {
            channel.serial == self.id.channel && channel.destination == delivery.destination
        };
        let is_gone = self.answer.is_some_and(|answer| answer.status == 410)
            && txn.tenant().channels.iter().any(is_current);

        // The wait is counted from the event, unless an operator has queued the delivery again. So when a
        // receiver has been down for a day, each delivery in its backlog gets one attempt and not a day.
        let was_requeued = delivery.attempts != run.attempts;
        let waiting_since =
            if was_requeued { run.started_at } else { txn.view().delivery_event(self.id)?.0.at };
        let state = if self.error.is_none() {
            log(txn, self.id, &delivery, Entry::new(AuditEvent::DeliverySucceeded))?;
            DeliveryState::Delivered
        } else if is_gone || waiting_since.plus_seconds(GIVE_UP_AFTER) <= txn.now {
            let entry = Entry { cause: self.error.clone(), ..Entry::new(AuditEvent::DeliveryFailed) };
            log(txn, self.id, &delivery, entry)?;
            if txn.has_v4_rules {
                *txn.counters.dead_letters.get_or_insert_default() += 1;
            }
            DeliveryState::Failed
        } else {
            DeliveryState::Queued
        };
        let webhook = delivery.channel.clone();
        webhooks::set_state(txn, self.id, delivery, state);
        if is_gone {
            disable_webhook(txn, &webhook)?;
        }
        Ok(())
    }
}

/// Queues a delivery again, to be attempted at once.
pub(crate) fn retry_delivery(txn: &mut Txn<'_>, principal: &Principal, id: DeliveryId) -> Result<()> {
    principal.require_role(Role::Operator)?;
    let (event, _) = txn.view().delivery_event(id)?;
    if !txn.view().find_request(event.request)?.is_some_and(|request| request.is_visible_to(principal)) {
        return Err(DeliveryId::not_found());
    }
    let channel = txn.tenant().channels.iter().find(|channel| channel.serial == id.channel);
    let (Some(channel), Some(mut delivery)) = (channel, txn.view().get(table::DELIVERIES, &id)?) else {
        return Err(Error::conflict("no webhook takes this delivery, so there is nowhere to send it"));
    };

    delivery.current_run = None;
    delivery.retry_after = None;
    delivery.destination = channel.destination;
    let entry = Entry { by: Some(principal.name.to_label()), ..Entry::new(AuditEvent::DeliveryRetried) };
    log(txn, id, &delivery, entry)?;
    webhooks::set_state(txn, id, delivery, DeliveryState::Queued);
    Ok(())
}

/// Logs `entry` as a part of the history of the request that the delivery is about.
fn log(txn: &mut Txn<'_>, id: DeliveryId, delivery: &Delivery, mut entry: Entry) -> Result<()> {
    entry.channel = Some(delivery.channel.to_label());
    let (event, _) = txn.view().delivery_event(id)?;
    if let Some(mut request) = txn.view().find_request(event.request)? {
        record::log(txn, &mut request, entry);
        record::save(txn, &mut request);
    } else {
        audit::append(txn, entry);
    }
    Ok(())
}
