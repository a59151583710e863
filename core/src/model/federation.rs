//! Peers, and the messages that are queued for them.
//!
//! Federation forms one quorum across tenants that trust each other only as far as they have configured.
//! A request's *home* tenant tells its peers about the request. Each peer keeps a *mirror* of it. If the
//! peer was asked to vote, its own policy and people decide the mirror, and it sends the result home as
//! one signed vote. Messages leave through a durable queue with increasing sequence numbers, so each
//! takes effect once, however often it arrives.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{CredentialRef, Decision, Mode, Principal, PrincipalSettings, Request, Role, Status};
use crate::base::PublicKey;
use crate::{Digest, Error, Id, Name, Pattern, RefusalCode, Serial};

/// The most peers that a tenant may have. One command queues a change of status for all of them.
pub const MAX_PEERS: usize = 32;

/// The most messages that are sent to a peer, or removed from its queue, at once.
pub const MAX_PEER_BATCH: usize = 64;

/// The `method` in the evidence of a peer's vote. The evidence's `body` is the whole signed text.
pub const PEER_METHOD: &str = "PEER";

/// Each peer is also the principal `peer:<name>`, whose one credential is the peer's pinned key.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Peer {
    #[n(0)]
    pub name: Name,
    #[n(1)]
    pub settings: PeerSettings,
    #[n(2)]
    pub credential: CredentialRef,
    #[n(3)]
    pub(crate) last_received: MessageSequence,
    /// How many messages are queued for it.
    #[n(4)]
    pub backlog: u64,
    /// Why it last refused a message, since it was last configured.
    #[n(5)]
    pub last_refusal: Option<String>,
    /// Set while the peer refuses our messages as [superseded](MessageSequence::superseded).
    #[n(6)]
    pub refuses_our_epoch: Option<bool>,
    /// Set from when we refuse one of the peer's messages as superseded, until we accept one.
    #[n(7)]
    pub(crate) is_superseded: Option<bool>,
    /// The lowest epoch of our messages to the peer. Setting the peer again can raise it.
    #[n(8)]
    pub(crate) min_epoch: Option<u64>,
}

impl Peer {
    /// What is known to be wrong with the messages in either direction.
    pub fn problem(&self) -> Option<String> {
        if self.is_superseded.is_some() {
            return Some(
                "its messages are refused, because a copy of it that was restored later has sent some: once that \
                 copy is stopped, set the peer again"
                    .into(),
            );
        }
        self.last_refusal.clone()
    }

    /// Whether messages in either direction are held up until the peer is set again.
    pub fn is_blocked(&self) -> bool {
        self.refuses_our_epoch.is_some() || self.is_superseded.is_some()
    }

    /// Whether it may learn about `request`. `principal` is the peer's own.
    pub(crate) fn is_told_about(&self, request: &Request, principal: &Principal) -> bool {
        request.is_visible_to(principal)
            && (self.settings.only_asked != Some(true) || request.has_asked(principal))
    }

    /// Identifies its queue. This is the credential's serial, so a new key starts with an empty queue.
    pub(crate) fn queue(&self) -> Serial {
        self.credential.serial
    }
}

/// What an owner sets for a peer. The audit log records it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(deny_unknown_fields)]
pub struct PeerSettings {
    /// The QUIC addresses of its nodes, as `host:port`.
    #[n(0)]
    pub addresses: Vec<String>,
    /// The name of its tenant on those nodes.
    #[n(1)]
    pub tenant: Name,
    #[n(2)]
    pub public_key: PublicKey,
    #[n(3)]
    pub roles: Vec<Role>,
    #[n(4)]
    pub namespaces: Vec<Pattern>,
    /// Set if it is told only about the requests that it is asked to vote on.
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_asked: Option<bool>,
}

impl PeerSettings {
    pub(crate) fn principal_settings(&self) -> PrincipalSettings {
        PrincipalSettings {
            roles: self.roles.clone(),
            namespaces: Some(self.namespaces.clone()),
            acts_as: None,
            groups: None,
        }
    }
}

/// The position of a message among all that one tenant has sent to one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct MessageSequence {
    /// Increases when the sender is restored from a backup.
    #[n(0)]
    pub epoch: u64,
    #[n(1)]
    pub number: u64,
}

impl MessageSequence {
    /// The refusal of a message from an earlier epoch than the last. Its sender keeps such a message queued.
    ///
    /// A peer of the first release cannot parse a new code, so this has one that no other message can get.
    pub(crate) fn superseded() -> Error {
        Error::refused(
            RefusalCode::StaleSignature,
            "a copy of this tenant that was restored later has sent messages: once that copy is stopped, set the peer \
             again",
        )
    }

    pub fn is_superseded(refusal: &Error) -> bool {
        refusal.is(RefusalCode::StaleSignature)
    }
}

/// A message in a peer's queue. The details of the request are read when the message is sent.
#[derive(Clone, Debug, Encode, Decode)]
pub struct QueuedMessage {
    #[n(0)]
    pub request: Id,
    #[n(1)]
    pub update: PeerUpdate,
}

#[derive(Clone, Debug, Encode, Decode)]
pub enum PeerUpdate {
    /// One of our requests has this status.
    #[n(0)]
    Status(#[n(0)] Status),
    /// Our vote on one of the peer's requests.
    #[n(1)]
    Vote {
        #[n(0)]
        vote: PeerVote,
        #[n(1)]
        reason: Option<String>,
    },
}

crate::string_enum! {
    /// The one vote that a tenant has on a peer's request.
    pub enum PeerVote {
        Execute = "approve_execute",
        Simulate = "approve_simulate",
        Deny = "deny",
        /// Withdraws an earlier approval.
        Withdraw = "withdraw",
    }
}

impl PeerVote {
    pub fn new(decision: Decision, mode: Mode) -> Self {
        match (decision, mode) {
            (Decision::Deny, _) => Self::Deny,
            (Decision::Approve, Mode::Execute) => Self::Execute,
            (Decision::Approve, Mode::Simulate) => Self::Simulate,
        }
    }

    pub fn is_approval(self) -> bool {
        matches!(self, Self::Execute | Self::Simulate)
    }

    /// The text that the tenant with the key `voter` signs about a request of the tenant with the key `home`.
    pub fn signed_text(self, voter: PublicKey, home: PublicKey, request: Id, digest: Digest) -> String {
        format!("countersign peer vote v1\n{voter}\n{home}\n{request}\n{digest}\n{self}\n")
    }

    /// The key `home` in a [`Self::signed_text`].
    pub(crate) fn home_key_in(signed_text: &str) -> Option<PublicKey> {
        signed_text.lines().nth(2)?.parse().ok()
    }
}
