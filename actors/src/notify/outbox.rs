//! The outbox: the actor that delivers one webhook's or one peer's queue, in order. Only the shard's
//! leader delivers.
//!
//! The queue is in the store, and an entry leaves it only when the result of its delivery has been
//! committed. A new outbox, on this node or on the next leader, therefore continues where the previous
//! one stopped. Delivery is at least once: after a crash between sending and committing, the entry is
//! sent again.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::api::PeerMessage;
use countersign_core::commands::notify::{DeliveryAttempt, ReceiverAnswer};
use countersign_core::machine::{Maintenance, RECEIVER_ANSWER_VERSION};
use countersign_core::model::{Format, MessageSequence};
use countersign_core::queries::federation::next_messages;
use countersign_core::queries::notify::{MessageContext, WebhookMessage};
use countersign_core::state::{View, table};
use countersign_core::{Name, RefusalCode, Result, Serial};
use ractor::{Actor, ActorRef};
use tokio::time::Instant;

use super::{Wake, Waker};
use crate::supervisor::ActorResult;
use crate::tenant::TenantContext;

/// The bounds of the exponential backoff after an error, such as an unreachable peer. A failed post to a
/// webhook is not such an error: its retry is scheduled by the state machine.
const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Slack takes one message a second on each webhook.
const SLACK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Destination {
    Webhook { name: Name, serial: Serial },
    Peer { name: Name },
}

#[derive(Clone)]
pub(super) struct Outbox {
    pub tenant: Arc<TenantContext>,
    pub destination: Destination,
    pub waker: Waker,
}

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    retry_at: Instant,
    delay: Duration,
}

impl Backoff {
    fn after(previous: Option<Self>) -> Self {
        let delay = previous.map_or(MIN_BACKOFF, |previous| MAX_BACKOFF.min(2 * previous.delay));
        Self { retry_at: Instant::now() + delay, delay }
    }

    fn has_elapsed(self) -> bool {
        self.retry_at <= Instant::now()
    }
}

impl Actor for Outbox {
    type Msg = Wake;
    type State = Option<Backoff>;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Wake>, (): ()) -> ActorResult<Option<Backoff>> {
        // A restart loses the mailbox, possibly with a wake still marked as queued.
        myself.send_message(Wake)?;
        Ok(None)
    }

    async fn handle(&self, _: ActorRef<Wake>, _: Wake, backoff: &mut Option<Backoff>) -> ActorResult {
        self.waker.mark_received();

        while self.tenant.shard.journal.leads() && backoff.is_none_or(Backoff::has_elapsed) {
            let had_work = match &self.destination {
                Destination::Webhook { name, serial } => self.post_to_webhook(name, *serial).await,
                Destination::Peer { name } => self.send_to_peer(name).await,
            };
            match had_work {
                Ok(true) => *backoff = None,
                Ok(false) => break,
                Err(fault) => {
                    tracing::debug!(tenant = %self.tenant.id, "an outbox waits: {fault}");
                    *backoff = Some(Backoff::after(*backoff));
                }
            }
        }
        Ok(())
    }
}

impl Outbox {
    /// Looks for work with `find`, and confirms any that it finds after a read barrier. Without the
    /// barrier, a deposed leader would send entries that its successor has already delivered.
    async fn find_work<T>(&self, find: impl Fn(View<'_>) -> Result<Option<T>>) -> Result<Option<T>> {
        if self.tenant.read(&find)?.is_none() {
            return Ok(None);
        }
        self.tenant.shard.journal.barrier().await?;
        self.tenant.read(find)
    }

    /// Makes one attempt at the webhook's first delivery, and returns whether one was due.
    async fn post_to_webhook(&self, name: &Name, serial: Serial) -> Result<bool> {
        let node = self.tenant.node();
        let find_due = |view: View<'_>| {
            let Some((id, delivery)) = view.queued_deliveries(serial, 1)?.pop() else { return Ok(None) };
            let webhook = view.get(table::WEBHOOKS, name)?.filter(|webhook| {
                let is_in_use = webhook.serial == serial && webhook.disabled_at.is_none();
                is_in_use && delivery.is_due(webhook.config.settings.destination, node.host.now())
            });
            Ok(webhook.map(|webhook| (id, delivery, webhook)))
        };
        let Some((id, delivery, webhook)) = self.find_work(find_due).await? else { return Ok(false) };
        let settings = &webhook.config.settings;

        let message = self.tenant.read(|view| {
            let roster = if settings.detail.is_some() { self.tenant.roster(view)? } else { Arc::default() };
            let context = MessageContext {
                id_key: node.id_key()?,
                public_url: &node.settings.public_url,
                now: node.host.now(),
                voters: &roster.0,
            };
            WebhookMessage::for_delivery(view, id, &webhook, context)
        })?;
        let response = node.send_for(self.tenant.id, message.into()).await;
        let answered_at = Instant::now();

        let answer =
            response.as_ref().ok().filter(|_| node.cluster_knows(RECEIVER_ANSWER_VERSION)).map(|response| {
                ReceiverAnswer {
                    destination: settings.destination,
                    status: response.status,
                    retry_after: response.retry_after,
                }
            });
        let error = response.map_or_else(Some, |response| response.error());
        let attempt = DeliveryAttempt { id, earlier_attempts: delivery.attempts, error, answer };
        let recorded = self.tenant.commit_maintenance(Maintenance::RecordDeliveryAttempt(attempt)).await;

        if settings.format == Format::Slack {
            tokio::time::sleep_until(answered_at + SLACK_INTERVAL).await;
        }
        recorded.map(|_| true)
    }

    /// Sends the first messages in the peer's queue, and returns whether there were any.
    async fn send_to_peer(&self, name: &Name) -> Result<bool> {
        let node = self.tenant.node();
        let find_backlog = |view: View<'_>| Ok(view.get(table::PEERS, name)?.filter(|peer| peer.backlog > 0));
        if self.find_work(find_backlog).await?.is_none() {
            return Ok(false);
        }

        let key = self.tenant.read(|view| Ok(self.tenant.signing_key(&view.tenant()?)))?;
        let (peer, entries) = self.tenant.read(|view| {
            let peer = view.peer(name)?;
            let entries = next_messages(view, &peer, &key, node.host.now())?;
            Ok((peer, entries))
        })?;
        let Some(last_number) = entries.last().map(|entry| entry.number) else { return Ok(false) };

        // An entry has no message if the peer may no longer see its request.
        let messages: Vec<_> = entries.into_iter().filter_map(|entry| entry.message).collect();
        let mut answers = Vec::new();
        if !messages.is_empty() {
            let sent = node.peer_transport.send(&key, &peer.settings, &messages).await;
            self.tenant.record_peer_reachability(name, sent.is_ok());
            answers = sent?;
        }

        // A message that is refused as superseded stays queued, to be sent under a new epoch.
        let superseded =
            answers.iter().position(|answer| answer.as_ref().is_err_and(MessageSequence::is_superseded));
        if superseded == Some(0) {
            if peer.refuses_our_epoch.is_none() {
                let note = Maintenance::NoteSuperseded { peer: name.clone(), epoch: messages[0].epoch };
                self.tenant.commit_maintenance(note).await?;
            }
            return answers.swap_remove(0).map(|()| false);
        }
        answers.truncate(superseded.unwrap_or(usize::MAX));

        let through = match messages.get(answers.len()) {
            Some(first_unanswered) => first_unanswered.number - 1,
            None => last_number,
        };
        let mut needs_upgrade_for = None::<Vec<_>>;
        for (message, answer) in messages.iter().zip(&answers) {
            if answer.as_ref().is_err_and(|refusal| message.needs_newer_peer(refusal)) {
                needs_upgrade_for.get_or_insert_default().push(message.id);
            }
        }
        let refusal = describe_last_rejection(&messages, answers);
        let acknowledgement =
            Maintenance::AcknowledgePeerMessages { peer: name.clone(), through, refusal, needs_upgrade_for };
        self.tenant.commit_maintenance(acknowledgement).await?;
        Ok(true)
    }
}

fn describe_last_rejection(messages: &[PeerMessage], answers: Vec<Result<()>>) -> Option<String> {
    for (message, answer) in messages.iter().zip(answers).rev() {
        // A vote on a request that has already been decided is normal, and not worth reporting.
        if let Err(refusal) = answer
            && !refusal.is(RefusalCode::NotPending)
        {
            return Some(format!("it refused a note on the request {}: {refusal}", message.id));
        }
    }
    None
}
