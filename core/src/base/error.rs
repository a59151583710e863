//! The three kinds of error, which differ in who must act on them.
//!
//! - A [`Refusal`] says what the caller did wrong. It is a final answer to the API call.
//! - A [`Fault`] says what failed inside the node. It says nothing about the API call.
//! - A [`Retry`] says that nothing is wrong, and that the same work may succeed in a moment.
//!
//! A command that is refused can still have effects, such as a spent signature. A command that meets
//! a fault or must be retried changes nothing. Every message names the cause and the remedy.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error(transparent)]
    Retry(#[from] Retry),
}

/// An API call that was turned down because of what it asked for or who sent it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize, Encode, Decode)]
#[error("{message}")]
pub struct Refusal {
    #[n(0)]
    pub message: String,
    #[n(1)]
    pub code: RefusalCode,
    /// The status of the request that a conflict is about.
    #[n(2)]
    pub status: Option<Status>,
}

crate::string_enum! {
    /// Why an API call was refused. The codes are stable, so programs can act on them.
    pub enum RefusalCode {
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
        Erased = "erased",
        Suspended = "suspended",
        PreconditionFailed = "precondition_failed",
    }
}

/// A failure inside the node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Fault {
    /// A part of the node or cluster did not answer. A write may or may not have been applied.
    #[error("{0}")]
    Unavailable(String),
    /// A stored record is missing or was altered.
    #[error("{0}")]
    Integrity(String),
    /// The store could not be read or written.
    #[error("{0}")]
    Storage(String),
    /// A record or command is from a newer release than this one.
    #[error("{0}")]
    Unsupported(String),
}

/// A signal that the work was not done, and may be tried again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Retry {
    /// The node has no capacity for the API call now. The client retries.
    #[error("{0}")]
    Overloaded(String),
    /// A fact that the command carries no longer holds. The node prepares the command again.
    #[error("{0}")]
    Outdated(String),
    /// This shard does not serve the tenant. The node looks the tenant up again.
    #[error("{0}")]
    WrongShard(String),
}

impl Refusal {
    pub fn new(code: RefusalCode, message: impl Into<String>) -> Self {
        Self { message: message.into(), code, status: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(RefusalCode::Invalid, message)
    }
}

impl Error {
    pub fn refused(code: RefusalCode, message: impl Into<String>) -> Self {
        Refusal::new(code, message).into()
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::refused(RefusalCode::Invalid, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::refused(RefusalCode::Forbidden, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::refused(RefusalCode::NotFound, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::refused(RefusalCode::Conflict, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Fault::Unavailable(message.into()).into()
    }

    pub fn integrity(message: impl Into<String>) -> Self {
        Fault::Integrity(message.into()).into()
    }

    pub fn storage(message: impl Into<String>) -> Self {
        Fault::Storage(message.into()).into()
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Fault::Unsupported(message.into()).into()
    }

    pub fn overloaded(message: impl Into<String>) -> Self {
        Retry::Overloaded(message.into()).into()
    }

    pub fn outdated(message: impl Into<String>) -> Self {
        Retry::Outdated(message.into()).into()
    }

    pub fn wrong_shard(message: impl Into<String>) -> Self {
        Retry::WrongShard(message.into()).into()
    }

    /// The same kind of error with another message.
    pub fn with_message(mut self, new: impl Into<String>) -> Self {
        let (Self::Refused(Refusal { message, .. })
        | Self::Fault(
            Fault::Unavailable(message)
            | Fault::Integrity(message)
            | Fault::Storage(message)
            | Fault::Unsupported(message),
        )
        | Self::Retry(Retry::Overloaded(message) | Retry::Outdated(message) | Retry::WrongShard(message))) =
            &mut self;
        *message = new.into();
        self
    }

    /// Whether this is a refusal with `code`.
    pub fn is(&self, code: RefusalCode) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == code)
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Fault(Fault::Unavailable(_)))
    }

    pub fn is_integrity_fault(&self) -> bool {
        matches!(self, Self::Fault(Fault::Integrity(_)))
    }

    pub fn is_storage_fault(&self) -> bool {
        matches!(self, Self::Fault(Fault::Storage(_)))
    }

    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Fault(Fault::Unsupported(_)))
    }

    pub fn is_overloaded(&self) -> bool {
        matches!(self, Self::Retry(Retry::Overloaded(_)))
    }

    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::Retry(Retry::Outdated(_)))
    }

    pub fn is_wrong_shard(&self) -> bool {
        matches!(self, Self::Retry(Retry::WrongShard(_)))
    }
}
