//! The outbox: delivers one webhook's or one peer's queue, in order, from the shard's leader.
//!
//! The queue is in the store, and a delivery leaves it only once its result is committed. So a new
//! outbox, here or on the next leader, goes on where the last one stopped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_core::federation::{find_peer, next_notes};
use countersign_core::identity::Serial;
use countersign_core::machine::Chore;
use countersign_core::notify::{Attempted, Message, next_queued};
use countersign_core::state::{View, table};
use countersign_core::{Code, Name, Result};
use ractor::{Actor, ActorRef};
use tokio::time::Instant;

use crate::supervisor::{Handle, Outcome, Scope};
use crate::tenant::Tenancy;

/// A peer that is down is tried again after this long at first, and at least as often as the next.
const FIRST_RETRY: Duration = Duration::from_millis(200);
const RETRY_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    Webhook(Name, Serial),
    Peer(Name),
}

/// A tenant's outboxes. Each is sent word whenever there may be more in its queue.
#[derive(Default)]
pub(crate) struct Outboxes(BTreeMap<Channel, (Handle<()>, Arc<AtomicBool>)>);

impl Outboxes {
    pub fn tend(&mut self, tenancy: &Arc<Tenancy>) {
        let Ok(tenant) = tenancy.read(|view| view.tenant()) else { return };
        let webhooks =
            tenant.channels.into_iter().map(|channel| Channel::Webhook(channel.name, channel.serial));
        let channels: Vec<_> = webhooks.chain(tenant.peers.into_iter().map(Channel::Peer)).collect();
        self.0.retain(|channel, (outbox, _)| channels.contains(channel) && !outbox.is_abandoned());
        for channel in channels {
            let (outbox, told) = self.0.entry(channel.clone()).or_insert_with(|| {
                let (Channel::Webhook(name, _) | Channel::Peer(name)) = &channel;
                let (name, told) = (format!("outbox {} {name}", tenancy.id), Arc::<AtomicBool>::default());
                let outbox = Outbox { tenancy: tenancy.clone(), channel, told: told.clone() };
                (tenancy.ground.station.supervisor.supervise(name, Scope::Tenant, outbox), told)
            });
            // One word is enough, however long the outbox is kept waiting by its receiver.
            if !told.swap(true, Ordering::SeqCst) {
                outbox.tell(());
            }
        }
    }
}

#[derive(Clone)]
struct Outbox {
    tenancy: Arc<Tenancy>,
    channel: Channel,
    /// Whether word waits in its mailbox.
    told: Arc<AtomicBool>,
}

/// When a peer may next be tried, and how long the wait was.
type Backoff = Option<(Instant, Duration)>;

impl Actor for Outbox {
    type Msg = ();
    type State = Backoff;
    type Arguments = ();

    async fn pre_start(&self, me: ActorRef<()>, (): ()) -> Outcome<Backoff> {
        me.send_message(())?;
        Ok(None)
    }

    async fn handle(&self, _: ActorRef<()>, (): (), backoff: &mut Backoff) -> Outcome {
        self.told.store(false, Ordering::SeqCst);
        while self.tenancy.ground.journal.leads() && backoff.is_none_or(|(until, _)| until <= Instant::now())
        {
            let sent = match &self.channel {
                Channel::Webhook(name, serial) => self.post(name, *serial).await,
                Channel::Peer(name) => self.tell(name).await,
            };
            match sent {
                Ok(true) => *backoff = None,
                Ok(false) => break,
                Err(fault) => {
                    tracing::debug!(tenant = %self.tenancy.id, "an outbox waits: {fault}");
                    let wait = backoff.map_or(FIRST_RETRY, |(_, wait)| RETRY_LIMIT.min(2 * wait));
                    *backoff = Some((Instant::now() + wait, wait));
                }
            }
        }
        Ok(())
    }
}

impl Outbox {
    /// Reads what is next, and only if there is something makes sure that this leader is not
    /// deposed, since one that is would send what its successor already has.
    async fn next<T>(&self, read: impl Fn(View<'_>) -> Result<Option<T>>) -> Result<Option<T>> {
        if self.tenancy.read(&read)?.is_none() {
            return Ok(None);
        }
        self.tenancy.ground.journal.barrier().await?;
        self.tenancy.read(read)
    }

    /// Makes one attempt at the first delivery, if it is due. Says whether it did.
    async fn post(&self, name: &Name, channel: Serial) -> Result<bool> {
        let station = &self.tenancy.ground.station;
        let due = |view: View<'_>| {
            Ok(next_queued(view, channel, 1)?.pop().filter(|(_, first)| first.is_due(station.host.now())))
        };
        let Some((id, delivery)) = self.next(due).await? else { return Ok(false) };
        let (vault, url, now) = (&station.vault, &station.settings.public_url, station.host.now());
        let message = self.tenancy.read(|view| Message::of_delivery(view, vault, (id, name), url, now))?;
        let error = station.webhook_sender.post(message).await.err();
        self.tenancy.chore(Chore::Attempted(Attempted { id, earlier: delivery.attempts, error })).await?;
        Ok(true)
    }

    /// Sends the peer its first notes. Says whether there were any.
    async fn tell(&self, name: &Name) -> Result<bool> {
        let (station, key) = (&self.tenancy.ground.station, self.tenancy.key()?);
        if self
            .next(|view| Ok(view.get(table::PEERS, name)?.filter(|peer| peer.backlog > 0)))
            .await?
            .is_none()
        {
            return Ok(false);
        }
        let (peer, queued) = self.tenancy.read(|view| {
            let peer = find_peer(view, name)?;
            next_notes(view, &peer, key, station.host.now()).map(|queued| (peer, queued))
        })?;
        let Some(&(last, _)) = queued.last() else { return Ok(false) };
        let notes: Vec<_> = queued.into_iter().filter_map(|(_, note)| note).collect();
        let words =
            if notes.is_empty() { Vec::new() } else { station.envoy.send(key, &peer.spec, &notes).await? };
        let through = notes.get(words.len()).map_or(last, |untaken| untaken.number - 1);
        // A vote that its home no longer needs is no fault of either side.
        let refused = notes.iter().zip(words).rev().find_map(|(note, word)| {
            let refusal = word.err().filter(|refusal| refusal.code != Code::NotPending)?;
            Some(format!("it refused a note on the request {}: {refusal}", note.id))
        });
        self.tenancy.chore(Chore::Sent { peer: name.clone(), through, refused }).await?;
        Ok(true)
    }
}
