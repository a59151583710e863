//! Receives messages from a tenant's peers, and lists those peers.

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
    /// Processes a message from the caller, which must be a peer. A duplicate succeeds without effect.
    pub async fn receive_peer_message(&self, message: Note) -> Result<()> {
        let public_key = self.caller.credential.signer.public_key().ok_or_else(Caller::unknown)?;
        if matches!(message.says, Says::Pending(_)) {
            self.wait_for_submit_quota().await?;
        }

        let prepare = async |policy: Arc<Policy>| {
            let tenant_key = self.tenant_key()?.clone();
            let message = message.clone();
            let salt = self.node_context().host.random();
            let now = self.node_context().host.now();
            let received = self.compute(move |view, caller| {
                let peer = peer_with_key(view, public_key)?;
                Received::prepare(view, (&peer, caller), (&tenant_key, &policy), message, salt, now)
            });

            match received.await? {
                Some(received) => Ok(self.unsigned_op(Called::Note(Box::new(received)))),
                None => Code::SignatureReplay.refuse("this note has been taken"),
            }
        };

        match self.commit_with_policy(prepare).await {
            Err(error) if error.code != Code::SignatureReplay => Err(error),
            _ => Ok(()),
        }
    }

    /// Sleeps until the next second if the quota `submits_per_second` is used up.
    ///
    /// A peer sends its backlog all at once, and does not resend a message that was rejected. This
    /// sleeps only once, because a longer wait could block the votes behind the message indefinitely.
    async fn wait_for_submit_quota(&self) -> Result<()> {
        let now = self.node_context().host.now();
        if let Some(limit) = self.tenant.settings.quotas.submits_per_second
            && self.read(|view| view.ledger())?.submits_in(now) >= limit
        {
            tokio::time::sleep(Duration::from_millis(1000 - now.millis() % 1000)).await;
        }
        Ok(())
    }

    /// Lists the tenant's peers, and tests the connection from this node to each of them.
    pub async fn list_peers(&self) -> Result<PeerList> {
        let tenant_key = self.tenant_key()?;
        let peers = self.read(|view| list_peers(view, &self.caller.principal))?;

        let probes = peers.into_iter().map(async |peer| {
            let probe = self.node_context().peer_transport.send(tenant_key, &peer.spec, &[]).await;
            let connected = probe.is_ok();
            let last_error = match probe {
                Ok(_) => peer.refused,
                Err(error) => Some(error.message),
            };
            PeerInfo { connected, last_error, ..PeerInfo::new(peer.name, peer.spec, peer.backlog) }
        });
        Ok(PeerList { peers: join_all(probes).await, next: None })
    }
}
