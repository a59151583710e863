//! A voter's choice, and the vote that records it.

use serde::{Deserialize, Serialize};

use super::Mode;
use crate::model::{Caller, CredentialRef, PrincipalRef, Remember, SignatureEvidence};
use crate::{Digest, Timestamp};

crate::string_enum! {
    pub enum Decision {
        Approve = "approve",
        Deny = "deny",
    }
}

/// What a voter chose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ballot {
    pub decision: Decision,
    pub mode: Mode,
    pub remember: Remember,
    pub reason: Option<String>,
    /// The digest of the call that the voter reviewed.
    pub digest: Option<Digest>,
    /// After how many seconds an approval lapses.
    pub valid_for: Option<u64>,
}

impl Ballot {
    /// An approval with no options. The signature on an administrative change counts as this.
    pub(crate) const PLAIN_APPROVAL: Self = Self {
        decision: Decision::Approve,
        mode: Mode::Execute,
        remember: Remember::Once,
        reason: None,
        digest: None,
        valid_for: None,
    };

    pub(crate) fn to_vote(&self, voter: &Caller, evidence: &SignatureEvidence, now: Timestamp) -> Vote {
        let lapses_at = match self.decision {
            Decision::Approve => self.valid_for.map(|seconds| now.plus_seconds(seconds)),
            Decision::Deny => None,
        };
        Vote {
            by: voter.principal.reference(),
            credential: voter.credential.reference(),
            decision: self.decision,
            mode: self.mode,
            remember: self.remember,
            reason: self.reason.clone(),
            at: now,
            lapses_at,
            lapsed: false,
            counts: true,
            evidence: evidence.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub by: PrincipalRef,
    pub credential: CredentialRef,
    pub decision: Decision,
    pub mode: Mode,
    pub remember: Remember,
    pub reason: Option<String>,
    pub at: Timestamp,
    pub lapses_at: Option<Timestamp>,
    /// This is never cleared, so a clock that steps back cannot revive the vote.
    pub lapsed: bool,
    /// Whether the vote was valid when the votes were last counted.
    pub counts: bool,
    pub evidence: SignatureEvidence,
}

impl Vote {
    pub fn is_counted_approval(&self) -> bool {
        self.counts && self.decision == Decision::Approve
    }

    /// The mode that was approved. A denial has none.
    pub fn approved_mode(&self) -> Option<Mode> {
        (self.decision == Decision::Approve).then_some(self.mode)
    }
}
