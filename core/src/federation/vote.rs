//! The one vote that a peer has, as its tenant signs it.

use crate::approval::{Decision, Mode};
use crate::identity::PublicKey;
use crate::{Digest, Id, words};

/// The `method` in the evidence of a peer's vote. Its `body` is all that was signed.
pub const PEER_METHOD: &str = "PEER";

words! {
    pub enum Stance {
        Execute = "approve_execute",
        Simulate = "approve_simulate",
        Deny = "deny",
        /// Takes back an approval.
        Withdraw = "withdraw",
    }
}

impl Stance {
    pub fn of(decision: Decision, mode: Mode) -> Self {
        match (decision, mode) {
            (Decision::Deny, _) => Self::Deny,
            (Decision::Approve, Mode::Execute) => Self::Execute,
            (Decision::Approve, Mode::Simulate) => Self::Simulate,
        }
    }
}

/// What the tenant with the key `voter` signs about the request `id` of the tenant with the key `home`.
pub fn vote_text(voter: PublicKey, home: PublicKey, id: Id, digest: Digest, stance: Stance) -> String {
    format!("countersign peer vote v1\n{voter}\n{home}\n{id}\n{digest}\n{stance}\n")
}
