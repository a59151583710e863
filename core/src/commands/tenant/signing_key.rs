//! Rotating a tenant's signing key.
//!
//! One transaction replaces the key and logs the old key's signature on the new one. The old seed is not
//! kept, so from then on only the new key signs, even the receipt of a consume that is retried.
//!
//! The tenant's own record is the authority on its key. The directory has a copy, so that any node can answer
//! a peer's handshake, and no transaction spans the two shards. The copy therefore follows in steps that
//! are each safe to repeat, and that a *generation* number keeps in order:
//!
//! ```text
//! the tenant's shard                    the directory
//! rotate: `unpublished_key` is set
//!                                       `directory::update_key`, unless it has a later generation
//! `mark_key_published`, unless the key has been rotated again
//! ```

use minicbor::{Decode, Encode};

use crate::api::KeySuccession;
use crate::base::SecretKey;
use crate::commands::audit;
use crate::model::{
    AuditEvent, CommandOutput, Entry, KeyHistory, NODE_OPERATOR, RECEIPT_LIFETIME, RetiredKey,
};
use crate::state::Txn;
use crate::{Error, Json, Result};

/// For how many seconds the JWKS still lists a replaced key. This is longer than any receipt of that key
/// lives, to allow for clocks that differ.
const RETIRED_KEY_LIFETIME: u64 = 2 * RECEIPT_LIFETIME;
/// The most replaced keys that the JWKS lists at one time.
const MAX_RETIRED_KEYS: usize = 16;

/// A rotation that the master key authorizes.
#[derive(Clone, Debug, Encode, Decode)]
pub struct OperatorKeyRotation {
    /// The seed of the new key.
    #[n(0)]
    pub seed: SecretKey,
    #[n(1)]
    pub leaked: bool,
}

impl OperatorKeyRotation {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<CommandOutput> {
        let entry = Entry { by: Some(NODE_OPERATOR), ..Entry::new(AuditEvent::KeyRotated) };
        rotate_key(txn, &self.seed, self.leaked, entry)?;

        let tenant = txn.tenant();
        Ok(CommandOutput::KeyRotated { public_key: tenant.key().public(), peers: tenant.peers.clone() })
    }
}

/// Makes `seed` the tenant's key, and logs that in `entry`, which says who authorized it.
pub(crate) fn rotate_key(txn: &mut Txn<'_>, seed: &SecretKey, leaked: bool, entry: Entry) -> Result<()> {
    let previous = txn.tenant().key();
    let history = txn.tenant().key_history.as_ref();

    // Whoever could read the current key may have read the ones before it, so a leak removes them all.
    let mut retired = Vec::new();
    if !leaked {
        let listed_until = txn.now.plus_seconds(RETIRED_KEY_LIFETIME);
        retired.push(RetiredKey { public_key: previous.public(), listed_until });
        if let Some(history) = history {
            retired.extend(history.listed_at(txn.now));
        }
    }
    if retired.len() > MAX_RETIRED_KEYS {
        return Err(Error::conflict(format!(
            "the key has been rotated {MAX_RETIRED_KEYS} times in {} minutes: wait, or set `leaked` if it has leaked",
            RETIRED_KEY_LIFETIME / 60
        )));
    }

    let generation = txn.tenant().key_generation() + 1;
    let succession = KeySuccession::sign(&previous, txn.tenant().key_from_seed(seed).public(), leaked);
    audit::append(txn, Entry { change: Some(Json::of(&succession)?), ..entry });

    let tenant = txn.tenant_mut();
    tenant.signing_key = seed.clone();
    tenant.key_history = Some(KeyHistory { first_key: previous.first_key(), generation, retired });
    txn.counters.unpublished_key = Some(generation);
    txn.erases = true;
    Ok(())
}

/// Records that the directory has the key of this `generation`.
pub(crate) fn mark_key_published(txn: &mut Txn<'_>, generation: u64) {
    if txn.counters.unpublished_key == Some(generation) {
        txn.counters.unpublished_key = None;
    }
}
