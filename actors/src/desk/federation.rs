//! A tenant's dealings with its peers.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::federation::wire::{Note, PeerInfo, PeerList, Says};
use countersign_core::federation::{Received, list_peers, peer_with_key};
use countersign_core::identity::Caller;
use countersign_core::machine::Called;
use countersign_core::policy::Policy;
use countersign_core::{Code, Result};
use futures_util::future::join_all;

use super::CallContext;

impl CallContext {
    /// Takes a note from the peer that this desk was opened for.
    pub async fn receive(&self, note: Note) -> Result<()> {
        let public_key = self.caller.credential.signer.public_key().ok_or_else(Caller::unknown)?;
        if matches!(note.says, Says::Pending(_)) {
            self.pace().await?;
        }
        let prepare = async |policy: Arc<Policy>| {
            let (key, note, host) = (self.tenant_key()?.clone(), note.clone(), &self.node_context().host);
            let (salt, now) = (host.random(), host.now());
            let received = self.compute(move |view, caller| {
                Received::prepare(
                    view,
                    (&peer_with_key(view, public_key)?, caller),
                    (&key, &policy),
                    note,
                    salt,
                    now,
                )
            });
            let received =
                received.await?.ok_or_else(|| Code::SignatureReplay.because("this note has been taken"))?;
            Ok(self.called(Called::Note(Box::new(received))))
        };
        match self.judged(prepare).await {
            Err(refusal) if refusal.code != Code::SignatureReplay => Err(refusal),
            _ => Ok(()),
        }
    }

    /// A backlog comes all at once, and a refusal is final. So a request that `submits_per_second`
    /// would refuse waits for the next second. It does so once, or it could hold up a vote for ever.
    async fn pace(&self) -> Result<()> {
        let (now, limit) = (self.node_context().host.now(), self.tenant.settings.quotas.submits_per_second);
        if let Some(limit) = limit
            && self.read(|view| view.ledger())?.submits_in(now) >= limit
        {
            tokio::time::sleep(Duration::from_millis(1000 - now.millis() % 1000)).await;
        }
        Ok(())
    }

    /// The peers, each with the state of its link as this node finds it now.
    pub async fn list_peers(&self) -> Result<PeerList> {
        let (key, peers) = (self.tenant_key()?, self.read(|view| list_peers(view, &self.caller.principal))?);
        let tried = peers.into_iter().map(async |peer| {
            let down = self.node_context().envoy.send(key, &peer.spec, &[]).await.err();
            let (connected, last_error) = (down.is_none(), down.map(|fault| fault.message).or(peer.refused));
            PeerInfo { connected, last_error, ..PeerInfo::new(peer.name, peer.spec, peer.backlog) }
        });
        Ok(PeerList { peers: join_all(tried).await, next: None })
    }
}
