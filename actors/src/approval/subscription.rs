//! One subscriber's cursor into a tenant's feed.
//!
//! A subscription joins the [fan-out](super::fan_out), reads from the store up to the event at which
//! its inbox begins, and reads from the inbox after that. If the inbox closes, it joins again. It yields
//! every frame that its principal may see, once and in order, or else yields `lagged` at the gap.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use countersign_core::api::{EventIds, MAX_RESUME_DISTANCE};
use countersign_core::model::{Caller, CredentialRef, Tenant};
use countersign_core::state::View;
use countersign_core::{Error, RefusalCode, Result};

use super::FanOutMessage;
use super::fan_out::{EVENTS_PER_CHUNK, load_events, visible_frames};
use super::inbox::Inbox;
use crate::Permit;
use crate::tenant::TenantActors;

const LAGGED_FRAME: &[u8] = b"event: lagged\ndata: {\"lagged\":true}\n\n";

pub struct Subscription {
    actors: Arc<TenantActors>,
    credential: CredentialRef,
    /// The number of the last event that has been yielded or skipped.
    position: u64,
    /// Whether the next output must begin with a `lagged` frame.
    lagged: bool,
    /// Set once the node has become unavailable, and the last frames have been read.
    is_ending: bool,
    /// `None` until the subscription joins the fan-out, and again after its inbox closes.
    joined: Option<Joined>,
    /// Counts this subscription against the tenant's quota of subscribers.
    _permit: Permit,
}

#[derive(Clone)]
struct Joined {
    inbox: Arc<Inbox>,
    /// The events up to this number must be read from the store. The inbox receives the later ones.
    replay_end: u64,
}

impl Subscription {
    /// Opens a subscription that misses nothing that is committed after this returns. With a
    /// `last_event_id` it resumes after that event, or starts with `lagged` if it cannot.
    pub(crate) fn open(
        actors: Arc<TenantActors>,
        credential: CredentialRef,
        tenant: &Tenant,
        last_event_id: Option<&str>,
    ) -> Result<Self> {
        let context = &actors.context;
        let limit = tenant.settings.quotas.subscribers;
        let Some(permit) = context.subscribers.try_acquire(1, limit as usize) else {
            if (context.subscribers.held() as u64) < limit {
                return Err(Error::overloaded("this node has too many streams open: try again shortly"));
            }
            return Err(Error::refused(
                RefusalCode::QuotaExceeded,
                format!("the quota subscribers ({limit}) is used up: close a stream first"),
            ));
        };

        let latest_event = context.read(|view| view.counters())?.last_event;
        let ids = EventIds {
            id_key: context.node().id_key()?,
            tenant: context.id,
            restore_epoch: tenant.restore_epoch,
        };
        let start = match last_event_id {
            Some(id) => ids.resume_after(id, latest_event),
            None => Some(latest_event),
        };

        Ok(Self {
            actors,
            credential,
            position: start.unwrap_or(latest_event),
            lagged: start.is_none(),
            is_ending: false,
            joined: None,
            _permit: permit,
        })
    }

    /// Waits for the next frames, and returns them as the text of server-sent events. An error ends the
    /// stream. This is cancel safe.
    pub async fn next(&mut self) -> Result<Bytes> {
        loop {
            let mut frames = if self.lagged { Vec::new() } else { self.advance().await? };

            if std::mem::take(&mut self.lagged) {
                self.actors.context.node().lag_count.fetch_add(1, Ordering::Relaxed);
                frames.insert(0, Bytes::from_static(LAGGED_FRAME));
            }

            match frames.as_slice() {
                [] => {}
                // A single frame shares its buffer with the other subscribers.
                [only] => return Ok(only.clone()),
                several => return Ok(several.concat().into()),
            }
        }
    }

    /// Takes one step, which may produce no frames: joins, reads from the store, or reads the inbox.
    async fn advance(&mut self) -> Result<Vec<Bytes>> {
        if !self.actors.context.is_available() {
            return self.read_last_frames();
        }
        let Some(Joined { inbox, replay_end }) = self.joined.clone() else {
            self.join().await?;
            return Ok(Vec::new());
        };

        if self.position < replay_end {
            tokio::task::yield_now().await;
            self.replay_chunk(replay_end)
        } else {
            Ok(self.read_inbox(&inbox).await)
        }
    }

    /// The fan-out may have stopped before it read the newest events, so one more chunk is read from the store.
    /// The next call ends the stream.
    fn read_last_frames(&mut self) -> Result<Vec<Bytes>> {
        if std::mem::replace(&mut self.is_ending, true) {
            return Err(Error::unavailable("the node is stopping, or is cut off from its majority"));
        }
        let latest_event = self.actors.context.read(|view| view.counters())?.last_event;
        self.replay_chunk(latest_event.max(self.position))
    }

    async fn join(&mut self) -> Result<()> {
        let caller = self.actors.context.read(|view| self.authenticate(view))?;
        let inbox = Arc::new(Inbox::default());
        let subscribe = |reply| FanOutMessage::Subscribe {
            caller: Box::new(caller.clone()),
            inbox: Arc::downgrade(&inbox),
            reply,
        };
        let replay_end = self.actors.fan_out().ask(subscribe).await??;

        // A subscription may resume `MAX_RESUME_DISTANCE` events back, and the feed may grow before it joins.
        if replay_end.saturating_sub(self.position) > 2 * MAX_RESUME_DISTANCE {
            self.position = replay_end;
            self.lagged = true;
        }
        self.joined = Some(Joined { inbox, replay_end });
        Ok(())
    }

    fn replay_chunk(&mut self, replay_end: u64) -> Result<Vec<Bytes>> {
        let context = &self.actors.context;
        let chunk_end = replay_end.min(self.position + EVENTS_PER_CHUNK);
        let frames = context.read(|view| {
            let events = load_events(view, context.node().id_key()?, self.position + 1..=chunk_end)?;
            let caller = self.authenticate(view)?;
            Ok(visible_frames(&events, &caller.principal).map(|frame| frame.text).collect())
        })?;

        self.position = chunk_end;
        Ok(frames)
    }

    async fn read_inbox(&mut self, inbox: &Inbox) -> Vec<Bytes> {
        let contents = inbox.take().await;

        // The fan-out's cursor can be behind this subscription, so the inbox may hold old frames.
        let position = self.position;
        let new_frames = contents.frames.into_iter().filter(|frame| frame.number > position);

        self.position = position.max(contents.last_event);
        self.lagged = contents.lagged;
        if contents.closed {
            self.joined = None;
        }
        new_frames.map(|frame| frame.text).collect()
    }

    /// Authenticates the subscriber again, and returns its current rights.
    fn authenticate(&self, view: View<'_>) -> Result<Caller> {
        let caller = view.authenticate(self.credential.id, self.actors.context.node().host.now())?;
        if caller.credential.reference() != self.credential {
            return Err(Caller::unauthenticated());
        }
        Ok(caller)
    }
}
