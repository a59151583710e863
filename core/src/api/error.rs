//! Errors as clients see them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::text::quote;
use crate::model::Status;
use crate::{Error, Fault, Refusal, RefusalCode, Retry};

/// The `code` of an error response. Clients are not told which part of the node failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorCode {
    Refused(RefusalCode),
    Overloaded,
    Unavailable,
    IntegrityFailed,
}

impl ErrorCode {
    pub fn all() -> impl Iterator<Item = Self> {
        let refusals = RefusalCode::ALL.iter().copied().map(Self::Refused);
        refusals.chain([Self::Overloaded, Self::Unavailable, Self::IntegrityFailed])
    }

    pub fn of(error: &Error) -> Self {
        match error {
            Error::Refused(refusal) => Self::Refused(refusal.code),
            Error::Retry(Retry::Overloaded(_)) => Self::Overloaded,
            Error::Fault(Fault::Integrity(_)) => Self::IntegrityFailed,
            Error::Fault(_) | Error::Retry(_) => Self::Unavailable,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused(code) => code.as_str(),
            Self::Overloaded => "overloaded",
            Self::Unavailable => "unavailable",
            Self::IntegrityFailed => "integrity_failed",
        }
    }
}

impl PartialEq<RefusalCode> for ErrorCode {
    fn eq(&self, code: &RefusalCode) -> bool {
        *self == Self::Refused(*code)
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for ErrorCode {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::all()
            .find(|code| code.as_str() == text)
            .ok_or_else(|| Refusal::invalid(format!("{} is not an error code", quote(text))))
    }
}

impl Serialize for ErrorCode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for ErrorCode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// The body of an error response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[schemars(rename = "Error")]
pub struct ErrorBody {
    /// The cause and the remedy, for people to read.
    #[serde(rename = "error")]
    pub message: String,
    /// A stable code, for programs to act on.
    #[schemars(with = "String")]
    pub code: ErrorCode,
    /// The status of the request that a conflict is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

impl From<Error> for ErrorBody {
    fn from(error: Error) -> Self {
        let code = ErrorCode::of(&error);
        match error {
            Error::Refused(Refusal { message, status, .. }) => Self { message, code, status },
            other => Self { message: other.to_string(), code, status: None },
        }
    }
}

/// For an error that a peer or a node sent as JSON.
impl From<ErrorBody> for Error {
    fn from(ErrorBody { message, code, status }: ErrorBody) -> Self {
        match code {
            ErrorCode::Refused(code) => Refusal { message, code, status }.into(),
            ErrorCode::Overloaded => Self::overloaded(message),
            ErrorCode::Unavailable => Self::unavailable(message),
            ErrorCode::IntegrityFailed => Self::integrity(message),
        }
    }
}
