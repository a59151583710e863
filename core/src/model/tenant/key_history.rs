//! What a tenant remembers of its earlier signing keys. The audit log has the whole succession.

use minicbor::{Decode, Encode};

use crate::Timestamp;
use crate::base::PublicKey;

#[derive(Clone, Debug, Encode, Decode)]
pub struct KeyHistory {
    /// The key that the tenant was created with, from which the origin of its audit log is derived.
    #[n(0)]
    pub first_key: PublicKey,
    /// How many times the key has been rotated.
    #[n(1)]
    pub generation: u64,
    /// The earlier keys whose receipts may still be in use, newest first.
    #[n(2)]
    pub(crate) retired: Vec<RetiredKey>,
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct RetiredKey {
    #[n(0)]
    pub public_key: PublicKey,
    /// When the key leaves the JWKS.
    #[n(1)]
    pub listed_until: Timestamp,
}

impl KeyHistory {
    /// The earlier keys that the JWKS lists at the time `now`.
    pub(crate) fn listed_at(&self, now: Timestamp) -> impl Iterator<Item = RetiredKey> {
        self.retired.iter().copied().filter(move |key| now < key.listed_until)
    }
}
