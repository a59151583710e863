//! The JSON of the peer routes, and of the notes that peers exchange.

use serde::{Deserialize, Serialize};

use super::Stance;
use crate::approval::{Mode, Status};
use crate::identity::{PublicKey, Role};
use crate::{Digest, Id, Label, Name, Pattern};

/// The most bytes in a note: a request's 1 MiB, escaped once more.
pub const NOTE_LIMIT: usize = 3 << 20;

/// `PUT /peers/{name}`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PeerSpec {
    /// The QUIC addresses of its nodes, as `host:port`.
    pub addresses: Vec<String>,
    /// Its tenant's name on those nodes.
    pub tenant: Name,
    pub public_key: PublicKey,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerInfo {
    pub name: Name,
    pub addresses: Vec<String>,
    pub tenant: Name,
    pub public_key: PublicKey,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    pub connected: bool,
    /// Notes that it has yet to take.
    pub backlog: u64,
    /// Why the link is down, or else the last note that the peer refused since it was set.
    pub last_error: Option<String>,
}

impl PeerInfo {
    /// A peer whose link is down.
    pub fn new(name: Name, spec: PeerSpec, backlog: u64) -> Self {
        let PeerSpec { addresses, tenant, public_key, roles, namespaces } = spec;
        Self {
            name,
            addresses,
            tenant,
            public_key,
            roles,
            namespaces,
            connected: false,
            backlog,
            last_error: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerList {
    pub peers: Vec<PeerInfo>,
    pub next: Option<Name>,
}

/// A mirror's `origin`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginInfo {
    pub peer: Name,
    /// These four are the home's.
    pub id: Id,
    pub agent_id: Label,
    pub digest: Digest,
    pub status: Status,
    /// Whether we were asked for our vote, or only told.
    pub answerable: bool,
}

/// One message to a peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    /// Grows when the sender is restored from a backup.
    pub epoch: u64,
    /// Grows with each note of an epoch.
    pub number: u64,
    /// The request's id at its home.
    pub id: Id,
    pub says: Says,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Says {
    /// From the home: the request is pending.
    Pending(Box<Announcement>),
    /// From the home: its status has changed.
    Status(Status),
    /// To the home. The signature is over [`super::vote_text`], and `reason` is only for the agent.
    Vote { stance: Stance, digest: Digest, reason: Option<String>, signature: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Announcement {
    pub action: Label,
    pub namespace: Label,
    pub agent_id: Label,
    pub mode: Mode,
    pub digest: Digest,
    /// Seconds left at its home.
    pub ttl: u64,
    /// Only for a peer whose vote is asked.
    pub content: Option<Content>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Content {
    /// JSON, as text.
    pub arguments: String,
    pub salt: Label,
    pub summary: Option<String>,
}
