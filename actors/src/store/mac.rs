//! The two mechanisms that detect changes which were made to a state file without its key.
//!
//! - Each row ends with a MAC of its key and value, which detects an edited row.
//! - Each row also has a secret hash, which is not stored. The file's header holds the sums of these hashes
//!   for each tenant. Such a *multiset hash* can be updated one row at a time, and detects a row that was
//!   added, removed or replaced by an earlier version.

use std::collections::BTreeMap;

use bytes::Bytes;
use countersign_core::TenantId;
use countersign_core::base::root_key::HmacKey;
use countersign_core::state::{Key, table, tenant_of};
use minicbor::{Decode, Encode};
use subtle::ConstantTimeEq as _;

const MAC_BYTES: usize = 16;

/// The wrapping sum of the secret hashes of a set of rows.
pub type MultisetHash = u128;

/// A row as it was found in a file.
pub struct StoredRow {
    pub key: Key,
    /// `None` if the row's MAC is wrong.
    pub verified: Option<VerifiedValue>,
}

pub struct VerifiedValue {
    pub value: Bytes,
    /// The row's contribution to its tenant's multiset hash.
    pub hash: MultisetHash,
}

/// The key of one file's MACs and hashes.
pub struct MacKey(HmacKey);

impl MacKey {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(HmacKey::new(key))
    }

    /// Replaces `record` with `value` and a MAC that binds it to `key`. Returns the row's hash.
    pub(super) fn sign(&self, key: &[u8], value: &[u8], record: &mut Vec<u8>) -> MultisetHash {
        let (mac, hash) = self.mac_and_hash(key, value);
        record.clear();
        record.extend_from_slice(value);
        record.extend_from_slice(&mac);
        hash
    }

    /// Returns the value in `record`, and the row's hash, if the MAC is valid.
    pub fn verify<'a>(&self, key: &[u8], record: &'a [u8]) -> Option<(&'a [u8], MultisetHash)> {
        let (value, mac) = record.split_last_chunk::<MAC_BYTES>()?;
        let (expected, hash) = self.mac_and_hash(key, value);
        bool::from(expected.ct_eq(mac)).then_some((value, hash))
    }

    pub fn verify_row(&self, key: &[u8], record: &[u8]) -> StoredRow {
        let to_verified = |(value, hash)| VerifiedValue { value: Bytes::copy_from_slice(value), hash };
        StoredRow { key: Key::from_slice(key), verified: self.verify(key, record).map(to_verified) }
    }

    /// One HMAC gives both: its first half is stored as the MAC, and its second half stays secret.
    fn mac_and_hash(&self, key: &[u8], value: &[u8]) -> ([u8; MAC_BYTES], MultisetHash) {
        let output = self.0.sign(&[&(key.len() as u32).to_be_bytes(), key, value]);
        let mac = std::array::from_fn(|index| output[index]);
        let hash = MultisetHash::from_le_bytes(std::array::from_fn(|index| output[MAC_BYTES + index]));
        (mac, hash)
    }
}

/// The two multiset hashes of each tenant: first that of its *live* rows, on which a release can depend,
/// and then that of its *history*.
#[derive(Clone, Default, Encode, Decode)]
#[cbor(transparent)]
pub struct TenantHashes(#[n(0)] pub BTreeMap<TenantId, [MultisetHash; 2]>);

impl TenantHashes {
    /// Adds `delta` to the multiset hash that covers the row `key`.
    pub(super) fn add(&mut self, key: &[u8], delta: MultisetHash) {
        let Some(tenant) = tenant_of(key) else { return };
        let [live, history] = self.0.entry(tenant).or_default();
        let hash = if table::is_live(key) { live } else { history };
        *hash = hash.wrapping_add(delta);
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        self.combine(other, MultisetHash::wrapping_add);
    }

    pub(super) fn subtract_all(&mut self, other: &Self) {
        self.combine(other, MultisetHash::wrapping_sub);
    }

    pub(super) fn is_zero(&self) -> bool {
        self.0.values().all(|hashes| *hashes == [0, 0])
    }

    fn combine(&mut self, other: &Self, operation: fn(MultisetHash, MultisetHash) -> MultisetHash) {
        for (tenant, [other_live, other_history]) in &other.0 {
            let [live, history] = self.0.entry(*tenant).or_default();
            *live = operation(*live, *other_live);
            *history = operation(*history, *other_history);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_is_valid_only_for_its_value_row_and_key() {
        let key = MacKey::new(&[1; 32]);
        let mut record = Vec::new();
        let hash = key.sign(b"here", b"approved", &mut record);
        assert_eq!(key.verify(b"here", &record), Some((&b"approved"[..], hash)));
        assert_eq!(key.verify(b"there", &record), None);
        assert_eq!(MacKey::new(&[2; 32]).verify(b"here", &record), None);
        record[0] ^= 1;
        assert_eq!(key.verify(b"here", &record), None);
    }
}
