//! A tenant's dealings with its peers.

use std::sync::Arc;

use countersign_core::federation::wire::{Note, PeerInfo, PeerList};
use countersign_core::federation::{Received, list_peers, peer_with_key};
use countersign_core::identity::Caller;
use countersign_core::machine::Called;
use countersign_core::policy::Policy;
use countersign_core::{Code, Result};
use futures_util::future::join_all;

use super::Desk;

impl Desk {
    /// Takes a note from the peer that this desk was opened for.
    pub async fn receive(&self, note: Note) -> Result<()> {
        let public_key = self.caller.credential.signer.public_key().ok_or_else(Caller::unknown)?;
        let prepare = async |policy: Arc<Policy>| {
            let (key, note, host) = (self.key()?.clone(), note.clone(), &self.station().host);
            let (salt, now) = (host.random(), host.now());
            let received = self.scan(move |view, caller| {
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

    /// The peers, each with the state of its link as this node finds it now.
    pub async fn peers(&self) -> Result<PeerList> {
        let (key, peers) = (self.key()?, self.read(|view| list_peers(view, &self.caller.principal))?);
        let tried = peers.into_iter().map(async |peer| {
            let down = self.station().envoy.send(key, &peer.spec, &[]).await.err();
            let refused = peer.refused.map(|reason| format!("it refused a note: {reason}"));
            let (connected, last_error) = (down.is_none(), down.map(|fault| fault.message).or(refused));
            PeerInfo { connected, last_error, ..PeerInfo::new(peer.name, peer.spec, peer.backlog) }
        });
        Ok(PeerList { peers: join_all(tried).await, next: None })
    }
}
