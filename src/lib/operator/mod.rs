//! Backup, restore, compaction, owner recovery and the rotation of signing keys, which a node's operator runs
//! with the node's config and master key. They need no tenant's credential.
//!
//! Restore works offline. The others send an [`OperatorRequest`] to the running node.

pub mod archive;
mod backup;
mod compact;
mod recover;
mod request;
mod restore;
mod signing_keys;

pub use self::backup::{SavedBackup, back_up};
pub use self::compact::{CompactionEvent, compact};
pub use self::recover::{RecoveryInvite, recover};
pub use self::request::OperatorRequest;
pub use self::restore::{RestoreReport, RestoredTenant, restore};
pub use self::signing_keys::{
    SigningKeyAction, SigningKeyOutcome, SigningKeyPage, SigningKeyRequest, TenantSelection, for_signing_keys,
};
