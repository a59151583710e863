//! Receives messages from a tenant's peers, and lists those peers.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::api::{PeerInfo, PeerList, PeerMessage, PeerMessageBody};
use countersign_core::commands::peer_message::MessageReceiver;
use countersign_core::machine::AuthenticatedOperation;
use countersign_core::model::{Caller, Peer};
use countersign_core::policy::Policy;
use countersign_core::queries::federation::{get_peer, list_peers};
use countersign_core::{Error, Name, RefusalCode, Result};
use futures_util::future::join_all;

use super::CallContext;

impl CallContext {
    /// Processes a message from the caller, which must be a peer. A duplicate succeeds without effect.
    pub async fn receive(&self, message: PeerMessage) -> Result<()> {
        let public_key = self.caller.credential.key.public_key().ok_or_else(Caller::unauthenticated)?;
        if matches!(message.body, PeerMessageBody::Pending(_)) {
            self.check_disk()?;
            self.wait_for_submit_quota().await?;
        }

        let prepare = async |policy: Arc<Policy>| {
            let tenant_key = self.tenant_key()?;
            let message = message.clone();
            let salt = self.node_context().host.random();
            let now = self.node_context().host.now();
            let received = self.compute(move |view, caller| {
                let peer = view.peer_with_key(public_key)?;
                MessageReceiver {
                    view,
                    peer: &peer,
                    sender: caller,
                    own_key: &tenant_key,
                    policy: &policy,
                    now,
                }
                .prepare(message, salt)
            });

            match received.await? {
                Some(received) => {
                    Ok(self.authenticated(AuthenticatedOperation::PeerMessage(Box::new(received))))
                }
                None => Err(Error::refused(RefusalCode::SignatureReplay, "this note has been taken")),
            }
        };

        match self.commit_with_policy(prepare).await {
            Err(error) if !error.is(RefusalCode::SignatureReplay) => Err(error),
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
            && self.read(|view| view.counters())?.submits_in(now) >= limit
        {
            tokio::time::sleep(Duration::from_millis(1000 - now.millis() % 1000)).await;
        }
        Ok(())
    }

    /// Lists the tenant's peers, and tests the connection from this node to each of them.
    pub async fn list_peers(&self) -> Result<PeerList> {
        let peers = self.read(|view| list_peers(view, &self.caller.principal))?;
        let probes = peers.into_iter().map(|peer| self.probe(peer));
        Ok(PeerList { peers: join_all(probes).await, next: None })
    }

    pub async fn get_peer(&self, name: &Name) -> Result<PeerInfo> {
        Ok(self.probe(self.read(|view| get_peer(view, &self.caller.principal, name))?).await)
    }

    async fn probe(&self, peer: Peer) -> PeerInfo {
        let connect = async {
            self.require_activated()?;
            self.node_context().peer_transport.send(&self.tenant_key()?, &peer.settings, &[]).await
        };
        let (connected, last_error) = match connect.await {
            Ok(_) => (!peer.is_blocked(), peer.problem()),
            Err(error) => (false, Some(error.to_string())),
        };
        PeerInfo { connected, last_error, ..PeerInfo::disconnected(peer.name, peer.settings, peer.backlog) }
    }
}
