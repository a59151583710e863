//! Principals, credentials, invites and suspensions, and the two checks that start every caller's command.

pub(crate) mod credential;
pub(crate) mod invite;
mod nonce;
pub(crate) mod principal;
pub(crate) mod suspension;

pub use self::credential::mint_credential;
pub(crate) use self::credential::reauthenticate;
pub use self::invite::Redeem;
pub(crate) use self::nonce::{prune_nonces, spend_nonce};
