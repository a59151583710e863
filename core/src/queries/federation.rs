//! Reading peers, and building the messages that are queued for one.

use crate::api::{PeerMessage, PeerMessageBody, PendingRequest, RequestContent, SignedPeerVote};
use crate::base::TenantKey;
use crate::base::signature::Signature;
use crate::model::{MAX_PEER_BATCH, Origin, Peer, PeerUpdate, PeerVote, Principal, Request, Role, Status};
use crate::state::{View, table};
use crate::{Name, Result, Timestamp};

/// A batch of messages ends once its requests are larger than this many bytes.
const MAX_BATCH_BYTES: u64 = 1 << 20;

pub fn list_peers(view: View<'_>, reader: &Principal) -> Result<Vec<Peer>> {
    reader.require_role_everywhere(Role::Operator)?;
    view.peers()
}

pub fn get_peer(view: View<'_>, reader: &Principal, name: &Name) -> Result<Peer> {
    reader.require_role_everywhere(Role::Operator)?;
    view.peer(name)
}

/// A position in a peer's queue.
pub struct OutgoingMessage {
    pub number: u64,
    /// `None` if the request is gone, the peer may no longer see it, or the message would describe erased
    /// contents or give a suspended peer an approval. The position is then only skipped.
    pub message: Option<PeerMessage>,
}

/// The first batch of a peer's queue, in order.
pub fn next_messages(
    view: View<'_>,
    peer: &Peer,
    key: &TenantKey,
    now: Timestamp,
) -> Result<Vec<OutgoingMessage>> {
    let tenant = view.tenant()?;
    let epoch = tenant.restore_epoch.max(peer.min_epoch.unwrap_or(0));
    let principal = view.principal(&peer.name.as_peer())?;
    let is_suspended = view.is_suspended(&tenant, &principal.name)?;

    let mut batch = Vec::new();
    let mut bytes = 0;
    for ((_, number), queued) in
        view.rows_with_prefix(table::PEER_QUEUES, &peer.queue()).up_to(MAX_PEER_BATCH)?
    {
        let message = match (view.find_request(queued.request)?, queued.update) {
            // Resuming the peer queues the approvals that still hold again.
            (_, PeerUpdate::Vote { vote, .. }) if is_suspended && vote.is_approval() => None,
            (Some(mirror), PeerUpdate::Vote { vote, reason }) => mirror.origin().map(|origin| {
                let body = PeerMessageBody::Vote(sign_vote(vote, reason, origin, peer, key));
                PeerMessage { epoch, number, id: origin.id, body }
            }),
            // The request's final status is later in the queue, and closes any mirror that the peer has.
            (Some(request), PeerUpdate::Status(Status::Pending)) if request.is_erased() => None,
            (Some(request), PeerUpdate::Status(status)) if peer.is_told_about(&request, &principal) => {
                bytes += request.size;
                let id = request.id;
                let body = match status {
                    Status::Pending => {
                        PeerMessageBody::Pending(Box::new(describe(view, request, &principal, now)?))
                    }
                    status => PeerMessageBody::Status(status),
                };
                Some(PeerMessage { epoch, number, id, body })
            }
            _ => None,
        };
        batch.push(OutgoingMessage { number, message });
        if bytes > MAX_BATCH_BYTES {
            break;
        }
    }
    Ok(batch)
}

fn sign_vote(
    vote: PeerVote,
    reason: Option<String>,
    origin: &Origin,
    home: &Peer,
    key: &TenantKey,
) -> SignedPeerVote {
    let text = vote.signed_text(key.public(), home.settings.public_key, origin.id, origin.digest);
    let signature = Signature::Ed25519(key.sign(text.as_bytes())).to_string();
    SignedPeerVote { vote, digest: origin.digest, reason, signature }
}

/// Only a peer that may vote on the request is sent its arguments, context, salt and summary.
fn describe(view: View<'_>, request: Request, peer: &Principal, now: Timestamp) -> Result<PendingRequest> {
    let mut content = None;
    if request.is_eligible(peer) {
        content = Some(RequestContent {
            arguments: view.arguments(&request)?.to_string(),
            salt: request.salt_hex().parse()?,
            context: view.context(&request)?.map(|context| context.to_string()),
            summary: request.summary,
        });
    }
    Ok(PendingRequest {
        action: request.action,
        namespace: request.namespace,
        agent_id: request.agent_id,
        mode: request.mode,
        digest: request.digest,
        ttl: request.pending_deadline.millis_since(now) / 1000,
        content,
    })
}
