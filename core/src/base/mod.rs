//! The building blocks of every other layer: ids, names, time, strict JSON, errors and cryptography.

pub mod encoding;
mod error;
mod id;
pub mod json;
mod keys;
mod macros;
pub mod merkle;
mod name;
pub mod network;
#[cfg(debug_assertions)]
pub mod planted;
pub mod root_key;
mod secret;
pub mod serde_errors;
pub mod signature;
mod status;
pub mod text;
pub mod time;
pub mod token;

pub use error::{Error, Fault, Refusal, RefusalCode, Result, Retry};
pub use id::{Digest, Id, Serial, TenantId};
pub use json::Json;
pub(crate) use keys::decode_base64url;
pub use keys::{PublicKey, TenantKey};
pub(crate) use name::PEER_PREFIX;
pub use name::{Label, MAX_NAME_LENGTH, Name, Pattern};
pub use root_key::{IdKey, MasterKey};
pub use secret::{Secret, SecretKey};
pub use status::Status;
pub use time::Timestamp;

/// For the macros of this crate, whose users need not depend on these themselves.
#[doc(hidden)]
pub use {minicbor, schemars};
