//! One subscriber's place in the feed.
//!
//! It reads from the store up to where its inbox begins, and from the inbox after that. It yields
//! every frame that its principal may see, once and in order, or else says `lagged`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use countersign_core::approval::{RESUME_LIMIT, resume_after};
use countersign_core::identity::{Caller, CredentialRef, Tenant, authenticate};
use countersign_core::state::View;
use countersign_core::{Code, Result};

use super::Fan;
use super::fan_out::{CHUNK, Encoded};
use super::inbox::Inbox;
use crate::admission::Seat;
use crate::tenant::Resident;

const LAGGED: &[u8] = b"event: lagged\ndata: {\"lagged\":true}\n\n";

pub struct Subscription {
    resident: Arc<Resident>,
    credential: CredentialRef,
    /// The last event that has been yielded, or passed over.
    position: u64,
    lagged: bool,
    /// Its inbox, and the last event that must come from the store instead.
    joined: Option<(Arc<Inbox>, u64)>,
    _seat: Seat,
}

impl Subscription {
    /// Misses nothing that is committed after this returns.
    pub(crate) fn open(
        resident: Arc<Resident>,
        credential: CredentialRef,
        tenant: &Tenant,
        last_event_id: Option<&str>,
    ) -> Result<Self> {
        let (tenancy, limit) = (&resident.tenancy, tenant.settings.quotas.subscribers);
        let Some(_seat) = tenancy.subscribers.take(limit) else {
            return Code::QuotaExceeded
                .refuse(format!("the quota subscribers ({limit}) is used up: close a stream first"));
        };
        let latest = tenancy.read(|view| view.ledger())?.feed;
        let resumed = last_event_id
            .map(|id| resume_after(&tenancy.ground.station.vault, (tenancy.id, tenant), latest, id));
        let (position, lagged) = (resumed.flatten().unwrap_or(latest), resumed == Some(None));
        Ok(Self { resident, credential, position, lagged, joined: None, _seat })
    }

    /// The next frames, as server-sent events. An `Err` ends the stream. Nothing is lost if this
    /// is dropped before it is ready.
    pub async fn next(&mut self) -> Result<Bytes> {
        loop {
            let frames: Vec<Bytes> = match self.joined.clone() {
                _ if self.lagged => Vec::new(),
                None => {
                    self.join().await?;
                    continue;
                }
                Some((_, stored)) if self.position < stored => {
                    tokio::task::yield_now().await;
                    self.replay(stored)?
                }
                Some((inbox, _)) => {
                    let taken = inbox.take().await;
                    let before = self.position;
                    (self.position, self.lagged) = (before.max(taken.through), taken.lagged);
                    self.joined.take_if(|_| taken.closed);
                    taken
                        .frames
                        .into_iter()
                        .filter(|(number, _)| *number > before)
                        .map(|(_, text)| text)
                        .collect()
                }
            };
            let lagged = std::mem::take(&mut self.lagged).then_some(LAGGED);
            lagged.inspect(|_| _ = self.resident.tenancy.ground.station.lags.fetch_add(1, Ordering::Relaxed));
            match (lagged, frames.as_slice()) {
                (None, []) => {}
                (None, [only]) => return Ok(only.clone()),
                _ => {
                    return Ok(lagged
                        .into_iter()
                        .chain(frames.iter().map(|frame| &frame[..]))
                        .collect::<Vec<_>>()
                        .concat()
                        .into());
                }
            }
        }
    }

    fn caller(&self, view: View<'_>) -> Result<Caller> {
        let tenancy = &self.resident.tenancy;
        if !tenancy.is_current() {
            return Code::Unavailable.refuse("the node is stopping, or is cut off from its majority");
        }
        let caller = authenticate(view, self.credential.id, tenancy.ground.station.host.now())?;
        Some(caller)
            .filter(|caller| caller.credential.reference() == self.credential)
            .ok_or_else(Caller::unknown)
    }

    async fn join(&mut self) -> Result<()> {
        let (caller, inbox) =
            (self.resident.tenancy.read(|view| self.caller(view))?, Arc::new(Inbox::default()));
        let subscribe = |reply| Fan::Subscribe(Box::new(caller.clone()), Arc::downgrade(&inbox), reply);
        let stored = self.resident.fan_out().ask(subscribe).await??;
        if stored.saturating_sub(self.position) > 2 * RESUME_LIMIT {
            (self.position, self.lagged) = (stored, true);
        }
        self.joined = Some((inbox, stored));
        Ok(())
    }

    fn replay(&mut self, stored: u64) -> Result<Vec<Bytes>> {
        let (tenancy, through) = (&self.resident.tenancy, stored.min(self.position + CHUNK));
        let frames = tenancy.read(|view| {
            let frames = Encoded::load(view, &tenancy.ground.station.vault, self.position + 1..=through)?;
            Ok(Encoded::seen_by(&frames, &self.caller(view)?.principal).map(|(_, text)| text).collect())
        })?;
        self.position = through;
        Ok(frames)
    }
}
