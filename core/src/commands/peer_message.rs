//! Receiving a message from a peer. Nothing in a message is trusted until it has been checked here.

use minicbor::{Decode, Encode};

use super::approval::Submit;
use super::federation::mirror;
use super::vote::{CastVote, withdraw_vote};
use crate::api::{PeerMessage, PeerMessageBody, PendingRequest, SignedPeerVote, SubmitBody};
use crate::base::TenantKey;
use crate::base::signature::Signature;
use crate::base::text::check_text_length;
use crate::model::{
    Ballot, Call, Caller, Decision, DigestInput, MessageSequence, Mode, Origin, PEER_METHOD, Peer, PeerVote,
    Principal, Request, Role, SignatureEvidence, Status,
};
use crate::policy::Policy;
use crate::state::{Txn, View, table};
use crate::{Error, Id, Json, Name, RefusalCode, Result, Timestamp};

/// A message whose digest or signature has been verified, and whose call has been judged.
#[derive(Clone, Debug, Encode, Decode)]
pub struct ReceivedMessage {
    #[n(0)]
    peer: Name,
    #[n(1)]
    sequence: MessageSequence,
    /// The request's id at its home.
    #[n(2)]
    id: Id,
    #[n(3)]
    content: Content,
}

#[derive(Clone, Debug, Encode, Decode)]
enum Content {
    #[n(0)]
    Pending(#[n(0)] Box<Submit>, #[n(1)] Origin),
    #[n(1)]
    Status(#[n(0)] Status),
    #[n(2)]
    Vote(#[n(0)] Box<CastVote>, #[n(1)] Box<SignatureEvidence>),
    #[n(3)]
    Withdrawal(#[n(0)] Box<SignatureEvidence>),
}

/// Everything that it takes to check one peer's messages.
pub struct MessageReceiver<'a> {
    pub view: View<'a>,
    pub peer: &'a Peer,
    /// The peer's principal and credential.
    pub sender: &'a Caller,
    /// The receiving tenant's key.
    pub own_key: &'a TenantKey,
    pub policy: &'a Policy,
    pub now: Timestamp,
}

impl MessageReceiver<'_> {
    /// Returns `None` for a message that has been received before, so that it costs no write. `salt` is
    /// for the digest of a new mirror.
    pub fn prepare(&self, message: PeerMessage, salt: [u8; 16]) -> Result<Option<ReceivedMessage>> {
        let PeerMessage { epoch, number, id, body } = message;
        let sequence = MessageSequence { epoch, number };
        if epoch < self.peer.last_received.epoch {
            // The first such message goes on to the state machine, which records the fact for this side to see.
            if self.peer.is_superseded.is_some() {
                return Err(MessageSequence::superseded());
            }
        } else if sequence <= self.peer.last_received {
            return Ok(None);
        }
        let content = match body {
            PeerMessageBody::Pending(request) => self.prepare_mirror(id, *request, salt)?,
            PeerMessageBody::Status(status) => Content::Status(status),
            PeerMessageBody::Vote(vote) => self.prepare_vote(id, vote)?,
        };
        content.authorize(&self.sender.principal)?;
        Ok(Some(ReceivedMessage { peer: self.peer.name.clone(), sequence, id, content }))
    }

    fn prepare_mirror(&self, id: Id, request: PendingRequest, salt: [u8; 16]) -> Result<Content> {
        let (arguments, context) = self.verify_content(&request)?;
        let origin = Origin {
            peer: self.peer.name.clone(),
            id,
            agent_id: request.agent_id,
            digest: request.digest,
            status: Status::Pending,
            answerable: request.content.is_some(),
        };
        let body = SubmitBody {
            arguments: Some(arguments),
            context,
            namespace: Some(request.namespace),
            mode: Some(request.mode),
            summary: request.content.and_then(|content| content.summary),
            ..SubmitBody::new(request.action)
        };

        // The peer itself is the agent here. Conditions can read the home's agent id from `origin`.
        let principal = self.peer.name.as_peer().to_label();
        let call = Call { origin: Some(Json::of(&origin)?), ..body.to_call(principal.clone(), principal)? };
        let verdict =
            if origin.answerable { self.policy.judge(&call) } else { self.policy.judge_notify_only() };
        let submit = Submit {
            summary: body.summary,
            ttl: Some(request.ttl.saturating_add(mirror::GRACE_PERIOD)),
            ..Submit::new(call, verdict, &self.own_key.tenant, salt)
        };
        Ok(Content::Pending(Box::new(submit.described()), origin))
    }

    /// Returns the arguments and the context, after checking that the home's digest covers them, since our
    /// vote will sign that digest. A notify-only message has no arguments, and gets `null`.
    fn verify_content(&self, request: &PendingRequest) -> Result<(Json, Option<Json>)> {
        let Some(content) = &request.content else { return Ok((Json::parse(b"null")?, None)) };
        let arguments = Json::parse(content.arguments.as_bytes())?;
        let context = content.context.as_ref().map(|text| Json::parse(text.as_bytes())).transpose()?;
        let digest_input = DigestInput {
            action: &request.action,
            agent_id: &request.agent_id,
            arguments: &arguments,
            context: context.as_ref(),
            namespace: &request.namespace,
            salt: &content.salt,
            tenant: &self.peer.settings.tenant,
        };
        if digest_input.digest() != request.digest {
            let message =
                "the digest is not that of the call that came with it, under the peer's tenant name";
            return Err(Error::refused(RefusalCode::DigestMismatch, message));
        }
        Ok((arguments, context))
    }

    fn prepare_vote(&self, id: Id, signed: SignedPeerVote) -> Result<Content> {
        let evidence = Box::new(self.verify_vote_signature(id, &signed)?);
        check_text_length("reason", signed.reason.as_deref())?;

        // A peer that can no longer see a request must still be able to withdraw its vote on it.
        let sender = &self.sender.principal;
        let is_known_to_sender = |request: &Request| {
            request.is_visible_to(sender) || request.votes.iter().any(|vote| vote.by.serial == sender.serial)
        };
        let request =
            self.view.find_request(id)?.filter(is_known_to_sender).ok_or_else(Request::not_found)?;
        if signed.digest != request.digest {
            return Err(Error::refused(RefusalCode::DigestMismatch, "the digest is not this request's"));
        }

        let (decision, mode) = match signed.vote {
            PeerVote::Withdraw => return Ok(Content::Withdrawal(evidence)),
            PeerVote::Execute => (Decision::Approve, Mode::Execute),
            PeerVote::Simulate => (Decision::Approve, Mode::Simulate),
            PeerVote::Deny => (Decision::Deny, Mode::Execute),
        };
        let ballot = Ballot { decision, mode, reason: signed.reason, ..Ballot::PLAIN_APPROVAL };
        let verdict = self.view.updated_verdict(&request, self.policy)?;
        Ok(Content::Vote(Box::new(CastVote { id, ballot, verdict }), evidence))
    }

    fn verify_vote_signature(&self, id: Id, signed: &SignedPeerVote) -> Result<SignatureEvidence> {
        let peer_key = self.peer.settings.public_key;
        let text = signed.vote.signed_text(peer_key, self.own_key.public(), id, signed.digest);
        let signature: Signature = signed.signature.parse()?;
        if !matches!(&signature, Signature::Ed25519(bytes) if peer_key.verifies(text.as_bytes(), bytes)) {
            let message = "the vote is not signed by the peer's key, for this tenant's";
            return Err(Error::refused(RefusalCode::BadSignature, message));
        }
        Ok(SignatureEvidence {
            timestamp: self.now.seconds(),
            method: PEER_METHOD.into(),
            target: id.to_string(),
            body: Some(text),
            signature: signature.to_string(),
            public_key: Some(peer_key),
            issued_by: self.sender.credential.provenance.issued_by.clone(),
            nonce: None,
        })
    }
}

impl Content {
    fn authorize(&self, sender: &Principal) -> Result<()> {
        match self {
            Self::Pending(submit, _) => {
                sender.require_role(Role::Agent)?;
                sender.require_namespace(&submit.call.namespace)
            }
            Self::Status(_) => sender.require_role(Role::Agent),
            Self::Vote(..) => sender.require_role(Role::Approver),
            Self::Withdrawal(_) => Ok(()),
        }
    }
}

/// A vote's signature names our key, and was checked against the key that we had at the time.
fn check_signed_for_current_key(txn: &Txn<'_>, evidence: &SignatureEvidence) -> Result<()> {
    let home_key = || evidence.body.as_deref().and_then(PeerVote::home_key_in);
    if txn.tenant().key_history.is_some() && home_key() != Some(txn.tenant().key().public()) {
        return Err(Error::outdated("the tenant's key has been rotated"));
    }
    Ok(())
}

impl ReceivedMessage {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>, sender: &Caller) -> Result<()> {
        let mut peer = txn.view().peer(&self.peer)?;
        if self.sequence.epoch < peer.last_received.epoch && txn.has_v4_rules {
            txn.put(table::PEERS, &self.peer, &Peer { is_superseded: Some(true), ..peer });
            return Err(MessageSequence::superseded());
        }
        if self.sequence <= peer.last_received {
            return Ok(());
        }
        if let Content::Vote(_, evidence) | Content::Withdrawal(evidence) = &self.content {
            check_signed_for_current_key(txn, evidence)?;
        }
        peer.is_superseded = None;
        peer.last_received = self.sequence;
        txn.put(table::PEERS, &self.peer, &peer);

        self.content.authorize(&sender.principal)?;
        match &self.content {
            Content::Pending(submit, origin) => mirror::on_pending(txn, &sender.principal, submit, origin),
            Content::Status(status) => mirror::on_status(txn, &sender.principal, self.id, *status),
            Content::Withdrawal(evidence) => withdraw_vote(txn, sender, self.id, evidence),
            Content::Vote(vote, evidence) => match vote.apply(txn, sender, evidence) {
                Ok(_) => Ok(()),
                // A peer repeats its approval whenever the request becomes pending again.
                Err(error) if error.is(RefusalCode::AlreadyVoted) => Ok(()),
                Err(error) => Err(error),
            },
        }
    }
}
