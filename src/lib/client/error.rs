//! The client's errors. A write that may have taken effect is never reported as one that did not.

use countersign_core::api::{ErrorBody, ErrorCode};
use countersign_core::{Refusal, RefusalCode};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A node answered with an error.
    #[error(transparent)]
    Refused(#[from] ErrorBody),
    /// No node served the request, and nothing changed.
    #[error("no node answered: {0}")]
    Unavailable(String),
    /// A write may have reached a node, and its result is unknown.
    #[error("it is not known whether this took effect, so check before repeating it: {0}")]
    Indeterminate(String),
    /// The response is not from a node, or is from a version that this client does not understand.
    #[error("the reply cannot be read: {0}")]
    InvalidResponse(String),
    /// The request was not sent, because the URL, the credential or an argument is invalid.
    #[error("{0}")]
    InvalidInput(String),
}

/// Input that `core` refuses is reported just as a node would report it.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(countersign_core::Error::from(refusal).into())
    }
}

impl Error {
    /// Why a node refused the request, if it did.
    pub fn code(&self) -> Option<RefusalCode> {
        match self {
            Self::Refused(ErrorBody { code: ErrorCode::Refused(code), .. }) => Some(*code),
            _ => None,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(body) => {
                body.code == ErrorCode::Overloaded || body.code == RefusalCode::QuotaExceeded
            }
            Self::Unavailable(_) | Self::Indeterminate(_) => true,
            Self::InvalidResponse(_) | Self::InvalidInput(_) => false,
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns the message of the innermost source of `error`. The outer messages of reqwest are generic.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        None => error.to_string(),
    }
}
