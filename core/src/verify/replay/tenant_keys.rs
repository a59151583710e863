//! Follows the tenant's signing key through its rotations, and checks who signed a checkpoint.
//!
//! Each key signs its successor, so the keys of a log form a chain. The auditor may trust any key in it:
//!
//! - A later key is reached through those signatures.
//! - An earlier key is vouched for by the checkpoint, which covers the entries that name it.
//!
//! A checkpoint must be signed by the key that the tenant had at the checkpoint's size. A key that has been
//! replaced therefore cannot sign for a log that records its replacement.

use crate::api::{Checkpoint, KeySuccession, is_first_key_of};
use crate::base::PublicKey;
use crate::model::Entry;
use crate::verify::{Checked, KeyRotation};

/// What is known about who signed a checkpoint.
pub(in crate::verify) enum CheckpointSignature {
    VerifiedBy(PublicKey),
    /// The signed note, which has yet to be verified.
    Note(String),
}

impl CheckpointSignature {
    fn verify(&self, key: PublicKey) -> Checked {
        match self {
            Self::VerifiedBy(signer) if *signer == key => Ok(()),
            Self::VerifiedBy(_) => Err("it was signed by another key".into()),
            Self::Note(note) => {
                Checkpoint::verify(note, key).map(drop).map_err(|refusal| refusal.to_string())
            }
        }
    }
}

pub(in crate::verify) struct TenantKeys {
    origin: String,
    /// The key that the auditor gave.
    trusted: PublicKey,
    /// Unless this is the trusted key, it is unknown until an entry names it.
    first: Option<PublicKey>,
    pub rotations: Vec<KeyRotation>,
}

impl TenantKeys {
    pub fn new(origin: String, trusted: PublicKey) -> Self {
        let first = is_first_key_of(&origin, trusted).then_some(trusted);
        Self { origin, trusted, first, rotations: Vec::new() }
    }

    /// Whether `key`, which an entry names, is the tenant's key at this point in the log.
    pub(super) fn confirm_current(&mut self, key: PublicKey) -> bool {
        if self.first.is_none() && is_first_key_of(&self.origin, key) {
            self.first = Some(key);
        }
        self.rotations.last().map(|rotation| rotation.public_key).or(self.first) == Some(key)
    }

    /// Moves on to the next key, if the current key signed it.
    pub(super) fn rotate(&mut self, entry: &Entry, succession: &KeySuccession) -> Checked {
        if !self.confirm_current(succession.previous_key) || !succession.is_signed_for(&self.origin) {
            return Err("its new key was not signed by the key that the tenant had".into());
        }
        self.rotations.push(KeyRotation {
            entry: entry.index,
            at: entry.at,
            by: entry.by.clone(),
            public_key: succession.public_key,
            leaked: succession.leaked,
        });
        Ok(())
    }

    /// The tenant's key when its log had `size` entries, unless the trusted key is not in the chain.
    pub fn key_at(&self, size: u64) -> Option<PublicKey> {
        let first = self.first.unwrap_or(self.trusted);
        let is_trusted = |rotation: &KeyRotation| rotation.public_key == self.trusted;
        if first != self.trusted && !self.rotations.iter().any(is_trusted) {
            return None;
        }
        let latest = self.rotations.iter().rfind(|rotation| rotation.entry < size);
        Some(latest.map_or(first, |rotation| rotation.public_key))
    }

    /// Checks the signature on a checkpoint of `size` entries, once `replayed` entries have been replayed.
    pub fn check_signer(&self, signature: &CheckpointSignature, size: u64, replayed: u64) -> Checked {
        let by_current_key = self.key_at(size).map(|key| signature.verify(key));
        if by_current_key == Some(Ok(())) {
            return Ok(());
        }

        let by_trusted_key = signature.verify(self.trusted);
        if replayed < size {
            // The entries that are missing, which is reported separately, may have held a rotation.
            return by_trusted_key.map_err(|problem| {
                format!("{problem}, and that no rotation of the key is missing from the export")
            });
        }
        match (by_trusted_key, by_current_key) {
            (Ok(()), _) => {
                Err("it was signed by a key that the tenant did not have at that point in its log".into())
            }
            (Err(_), Some(by_current_key)) => by_current_key,
            (Err(problem), None) => Err(problem),
        }
    }
}
