//! How a call can fail. A write that may have happened is never told as one that did not.

use countersign_core::{Code, Refusal};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A node turned the call down.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No node served the call, and it changed nothing.
    #[error("no node answered: {0}")]
    Unavailable(String),
    /// A write may have reached a node, and what came of it is not known.
    #[error("it is not known whether this took effect, so check before repeating it: {0}")]
    Unknown(String),
    /// What answered is not a node, or not one that this version understands.
    #[error("the reply cannot be read: {0}")]
    Unreadable(String),
    /// The call was not sent: the URL, the credential or an argument will not do.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// The code of a refusal.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            _ => None,
        }
    }

    /// Whether the same call might well succeed later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Unknown(_))
            || matches!(self.code(), Some(Code::Overloaded | Code::QuotaExceeded))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The innermost cause, which is the one that says what happened.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
