//! Creating, moving and deleting tenants, and rotating their signing keys.
//!
//! An operator's change first goes into the `directory`, in the tenant `default`. The node then brings the
//! shards in line with it, using the commands in `provision` and `transfer`, and marks the entry reconciled.

mod copy;
pub(crate) mod directory;
mod provision;
mod signing_key;
mod transfer;

pub use self::copy::{CopiedRows, CopyAction, CopyStep};
pub(crate) use self::directory::mark_reconciled;
pub use self::provision::{Bootstrap, ConfiguredCredential, Provision};
pub use self::signing_key::OperatorKeyRotation;
pub(crate) use self::signing_key::{mark_key_published, rotate_key};
pub use self::transfer::Transfer;
