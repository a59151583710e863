//! A voter's choice, and the vote that records it.

use minicbor::{Decode, Encode};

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
#[derive(Clone, Debug, Encode, Decode)]
pub struct Ballot {
    #[n(0)]
    pub decision: Decision,
    #[n(1)]
    pub mode: Mode,
    #[n(2)]
    pub remember: Remember,
    #[n(3)]
    pub reason: Option<String>,
    /// The digest of the call that the voter reviewed.
    #[n(4)]
    pub digest: Option<Digest>,
    /// After how many seconds an approval lapses.
    #[n(5)]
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

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Vote {
    #[n(0)]
    pub by: PrincipalRef,
    #[n(1)]
    pub credential: CredentialRef,
    #[n(2)]
    pub decision: Decision,
    #[n(3)]
    pub mode: Mode,
    #[n(4)]
    pub remember: Remember,
    #[n(5)]
    pub reason: Option<String>,
    #[n(6)]
    pub at: Timestamp,
    #[n(7)]
    pub lapses_at: Option<Timestamp>,
    /// This is never cleared, so a clock that steps back cannot revive the vote.
    #[n(8)]
    pub lapsed: bool,
    /// Whether the vote was valid when the votes were last counted.
    #[n(9)]
    pub counts: bool,
    #[n(10)]
    pub evidence: SignatureEvidence,
}

impl Vote {
    pub(crate) fn has_lapsed(&self, now: Timestamp) -> bool {
        self.lapsed || self.lapses_at.is_some_and(|end| end <= now)
    }

    pub fn is_counted_approval(&self) -> bool {
        self.counts && self.decision == Decision::Approve
    }

    /// The mode that was approved. A denial has none.
    pub fn approved_mode(&self) -> Option<Mode> {
        (self.decision == Decision::Approve).then_some(self.mode)
    }
}
