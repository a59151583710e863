//! The messages that peers exchange over QUIC, as JSON. Peers may run different releases.

use serde::{Deserialize, Serialize};

use crate::model::{Mode, PeerVote, Status};
use crate::{Digest, Error, Id, Label, RefusalCode};

/// The largest message, in bytes. It has room for 1 MiB of arguments that are escaped a second time.
pub const MAX_PEER_MESSAGE_SIZE: usize = 3 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PeerMessage {
    /// Increases when the sender is restored from a backup.
    pub epoch: u64,
    /// Increases with each message of an epoch.
    pub number: u64,
    /// The request's id at its home.
    pub id: Id,
    #[serde(rename = "says")]
    pub body: PeerMessageBody,
}

impl PeerMessage {
    /// Whether `refusal` shows that the peer's release does not know this message's `context`.
    pub fn needs_newer_peer(&self, refusal: &Error) -> bool {
        let PeerMessageBody::Pending(request) = &self.body else { return false };
        request.content.as_ref().is_some_and(|content| content.context.is_some())
            && refusal.is(RefusalCode::Invalid)
            && refusal.to_string().contains("unknown field `context`")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PeerMessageBody {
    /// From the home: the request is pending.
    Pending(Box<PendingRequest>),
    /// From the home: the request has another status.
    Status(Status),
    /// To the home.
    Vote(SignedPeerVote),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PendingRequest {
    pub action: Label,
    pub namespace: Label,
    pub agent_id: Label,
    pub mode: Mode,
    pub digest: Digest,
    /// In how many seconds the request expires at its home.
    pub ttl: u64,
    /// This is sent only to a peer whose vote is asked for.
    pub content: Option<RequestContent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestContent {
    /// JSON, as a string.
    pub arguments: String,
    pub salt: Label,
    pub summary: Option<String>,
    /// JSON, as a string. A release that does not know this field refuses the message, as it must: its
    /// voters would otherwise sign a digest of something that they were not shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedPeerVote {
    #[serde(rename = "stance")]
    pub vote: PeerVote,
    pub digest: Digest,
    /// For the agent to read. The signature does not cover it.
    pub reason: Option<String>,
    /// The signature of [`PeerVote::signed_text`].
    pub signature: String,
}
