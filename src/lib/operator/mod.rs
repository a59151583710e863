//! Backup, restore, activation, compaction, owner recovery and the rotation of signing keys, which a node's operator runs
//! with the node's config and master key. They need no tenant's credential.
//!
//! A full restore and the check of a backup work offline. The others send an [`OperatorRequest`] to the running node.

mod activate;
pub mod archive;
mod backup;
mod compact;
mod recover;
mod request;
mod restore;
mod restore_tenant;
mod signing_keys;

pub use self::activate::activate;
pub use self::backup::{SavedBackup, back_up, verify_backup};
pub use self::compact::{CompactionEvent, compact};
pub use self::recover::{RecoveryInvite, recover};
pub use self::request::{OperatorRequest, REQUEST_HEADER, encrypt_reply};
pub use self::restore::{RestoreReport, RestoredTenant, restore};
pub use self::restore_tenant::{TenantRestoreStep, decrypt_rows, restore_tenant};
pub use self::signing_keys::{
    SigningKeyAction, SigningKeyOutcome, SigningKeyPage, SigningKeyRequest, TenantSelection, for_signing_keys,
};
