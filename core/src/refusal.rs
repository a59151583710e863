//! Every way in which a call can be turned down.
//!
//! A [`Code`] is stable and meant for programs. The message is meant for people, and names the
//! cause and the remedy.

use serde::{Deserialize, Serialize};

use crate::approval::Status;
use crate::words;

words! {
    /// Why a call was refused.
    pub enum Code {
        Invalid = "invalid",
        TooLarge = "too_large",
        Timeout = "timeout",
        MethodNotAllowed = "method_not_allowed",
        Unauthenticated = "unauthenticated",
        SignatureRequired = "signature_required",
        NoSigningKey = "no_signing_key",
        BadSignature = "bad_signature",
        StaleSignature = "stale_signature",
        FutureSignature = "future_signature",
        SignatureReplay = "signature_replay",
        Forbidden = "forbidden",
        AgentIdRefused = "agent_id_refused",
        SelfApproval = "self_approval",
        NotEligible = "not_eligible",
        NotFound = "not_found",
        Conflict = "conflict",
        IdempotencyConflict = "idempotency_conflict",
        DigestMismatch = "digest_mismatch",
        NotPending = "not_pending",
        AlreadyVoted = "already_voted",
        AlreadyConsumed = "already_consumed",
        NotApproved = "not_approved",
        SimulateOnly = "simulate_only",
        QuorumLost = "quorum_lost",
        NotHome = "not_home",
        QuotaExceeded = "quota_exceeded",
        Overloaded = "overloaded",
        Unavailable = "unavailable",
        IntegrityFailed = "integrity_failed",
        /// The store could not be read or written. Clients see `unavailable`.
        Storage = "storage",
        /// A fact in the command no longer holds, so the node prepares it again. Clients see
        /// `unavailable` if that keeps happening.
        Outdated = "outdated",
        /// The tenant is not served by this shard. The node looks it up again.
        Misplaced = "misplaced",
    }
}

impl Code {
    /// A fault says nothing about the call itself, and a command that meets one changes nothing.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::IntegrityFailed | Self::Storage | Self::Outdated | Self::Misplaced)
    }

    /// Whether it says only that the node cannot take the call now, so that it may be made again.
    pub fn is_passing(self) -> bool {
        self.is_fault() || matches!(self, Self::Unavailable | Self::Overloaded)
    }

    /// The code that clients see: what went wrong inside the node is all one to them.
    pub fn public(self) -> Self {
        if matches!(self, Self::Storage | Self::Outdated | Self::Misplaced) {
            Self::Unavailable
        } else {
            self
        }
    }

    /// A refusal with this code.
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), status: None }
    }

    /// The same as [`Code::because`], as an `Err`.
    pub fn refuse<T>(self, message: impl Into<String>) -> Result<T> {
        Err(self.because(message))
    }
}

/// A call that was turned down. In JSON it is the body of an error reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    #[serde(rename = "error")]
    pub message: String,
    pub code: Code,
    /// The state of the request that a conflict is about.
    #[serde(default)]
    pub status: Option<Status>,
}

impl Refusal {
    pub fn with_status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }
}

pub type Result<T, E = Refusal> = std::result::Result<T, E>;
