//! What the verifier reports. `countersign audit verify --json` prints these types.

use std::fmt;

use serde::Serialize;

use crate::api::Checkpoint;
use crate::base::PublicKey;
use crate::{Label, Timestamp};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub ok: bool,
    pub checkpoint: Checkpoint,
    /// The size of the earlier checkpoint, if the log was shown to have grown from it.
    pub grew_from: Option<u64>,
    /// How many entries, from the first, were proven against the checkpoint.
    pub entries: u64,
    /// The signatures on votes.
    pub votes: Signatures,
    /// The signatures on administrative changes.
    pub changes: Signatures,
    pub releases: Releases,
    pub keys: Vec<VotingKey>,
    /// The rotations of the tenant's own key, oldest first.
    pub rotations: Vec<KeyRotation>,
    #[serde(rename = "faults")]
    pub findings: Vec<Finding>,
    #[serde(rename = "more_faults")]
    pub omitted_findings: u64,
}

/// Something that is wrong with the export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The index of the entry that it is about, if any.
    pub entry: Option<u64>,
    pub problem: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry {
            Some(index) => write!(f, "entry {index}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

/// How many signatures were verified, and how many could not be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Signatures {
    pub verified: u64,
    /// Only a holder of the secret can verify these.
    pub hmac: u64,
    /// Their signed body held a secret, so it is not in the log.
    pub withheld: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Releases {
    pub by_votes: u64,
    pub by_grant: u64,
    pub by_policy: u64,
    /// How many releases by votes or by a grant counted a vote whose signature could not be verified.
    pub on_unchecked_votes: u64,
}

/// A key that voted. Only the person can confirm that the key is really theirs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VotingKey {
    pub principal: Label,
    pub public_key: PublicKey,
    pub issued_by: Label,
    pub votes: u64,
}

/// A change of the tenant's signing key, which the previous key signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KeyRotation {
    /// The index of its entry.
    pub entry: u64,
    pub at: Timestamp,
    pub by: Option<Label>,
    /// The new key.
    pub public_key: PublicKey,
    /// Whether the previous key had leaked, in which case someone else could have signed a successor too.
    pub leaked: bool,
}
