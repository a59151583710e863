//! The keys that are derived from the master key, and the operations that use them.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use hmac::{Hmac, KeyInit as _, Mac as _};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use subtle::ConstantTimeEq as _;

use super::encoding::{decode, encode};
use super::{Digest, Error, Id, Refusal, Result, TenantId};

/// The shortest master key, in bytes of text.
pub const MIN_MASTER_KEY_LENGTH: usize = 32;

/// How many bytes a MAC adds to a record.
const MAC_SIZE: usize = 16;

/// The HMAC-SHA256 of the concatenation of `parts`.
pub fn hmac(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    finish_hmac(start_hmac(key), parts)
}

fn start_hmac(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

fn finish_hmac(mut mac: Hmac<Sha256>, parts: &[&[u8]]) -> [u8; 32] {
    for part in parts {
        mac.update(part);
    }
    mac.finalize().into_bytes().into()
}

/// A value that is encrypted under the master key for one tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encrypted(bytes::Bytes);

/// A keyed hash of a set of records: the wrapping sum of a secret number for each record.
///
/// Adding, removing or rolling back a record changes the sum, and nobody can compensate for that
/// without the master key.
pub type MultisetHash = u128;

pub struct Keyring {
    master: Hmac<Sha256>,
    record_mac: Hmac<Sha256>,
    cipher: LessSafeKey,
}

impl Keyring {
    /// Takes the contents of the master key file. Surrounding space and a byte-order mark are ignored.
    pub fn new(master_key: &[u8]) -> Result<Self, Refusal> {
        let text = master_key.strip_prefix("\u{feff}".as_bytes()).unwrap_or(master_key).trim_ascii();
        if text.len() < MIN_MASTER_KEY_LENGTH {
            return Err(Refusal::invalid(format!(
                "the master key has {} bytes and needs {MIN_MASTER_KEY_LENGTH}: make one with `openssl rand -hex 32`",
                text.len()
            )));
        }

        let master = start_hmac(text);
        let derive = |purpose: &[u8]| finish_hmac(master.clone(), &[b"countersign/", purpose]);
        let cipher = UnboundKey::new(&AES_256_GCM_SIV, &derive(b"cipher")).expect("the key has 32 bytes");
        Ok(Self { record_mac: start_hmac(&derive(b"seal")), cipher: LessSafeKey::new(cipher), master })
    }

    /// A hash of `input` that only a holder of the master key can compute.
    pub fn keyed_hash(&self, purpose: &str, input: &[u8]) -> Digest {
        Digest(finish_hmac(self.master.clone(), &[b"countersign/hash/", purpose.as_bytes(), b"\0", input]))
    }

    /// The id under which an API key or invite code is stored.
    pub fn token_id(&self, token: &str) -> Id {
        self.keyed_hash("token", token.as_bytes()).truncate()
    }

    /// Appends a MAC that binds `record` to `location`. Returns the record's term in the multiset hash.
    pub fn append_mac(&self, location: &[u8], record: &mut Vec<u8>) -> MultisetHash {
        let (mac, hash) = self.mac_and_hash(location, record);
        record.extend_from_slice(&mac);
        hash
    }

    /// Returns the record without its MAC, and its term in the multiset hash, if the MAC is valid.
    pub fn verify_mac<'a>(&self, location: &[u8], record: &'a [u8]) -> Option<(&'a [u8], MultisetHash)> {
        let (value, mac) = record.split_last_chunk::<MAC_SIZE>()?;
        let (expected, hash) = self.mac_and_hash(location, value);
        bool::from(expected.ct_eq(mac)).then_some((value, hash))
    }

    /// One HMAC gives both: its first half is stored as the MAC, and its second half stays secret.
    fn mac_and_hash(&self, location: &[u8], value: &[u8]) -> ([u8; MAC_SIZE], MultisetHash) {
        let length = (location.len() as u32).to_be_bytes();
        let output = finish_hmac(self.record_mac.clone(), &[&length, location, value]);
        let mac = std::array::from_fn(|index| output[index]);
        let hash = MultisetHash::from_le_bytes(std::array::from_fn(|index| output[MAC_SIZE + index]));
        (mac, hash)
    }

    pub fn encrypt(&self, tenant: TenantId, value: &impl Serialize) -> Encrypted {
        Encrypted(self.encrypt_for("secret", tenant, value).into())
    }

    pub fn decrypt<T: DeserializeOwned>(&self, tenant: TenantId, encrypted: &Encrypted) -> Result<T> {
        self.decrypt_for("secret", tenant, encrypted.0.to_vec())
            .ok_or_else(|| Error::integrity("a stored secret cannot be decrypted"))
    }

    /// Turns `value` into URL-safe text that a client can hand back, but can neither read nor forge.
    pub fn to_opaque(&self, purpose: &str, tenant: TenantId, value: &impl Serialize) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.encrypt_for(purpose, tenant, value))
    }

    pub fn read_opaque<T: DeserializeOwned>(&self, purpose: &str, tenant: TenantId, text: &str) -> Option<T> {
        self.decrypt_for(purpose, tenant, BASE64_URL_SAFE_NO_PAD.decode(text).ok()?)
    }

    /// AES-GCM-SIV with a fixed nonce is deterministic, so every replica produces the same bytes. It
    /// reveals only whether two values are equal.
    fn encrypt_for(&self, purpose: &str, tenant: TenantId, value: &impl Serialize) -> Vec<u8> {
        let mut bytes = encode(value);
        self.cipher
            .seal_in_place_append_tag(fixed_nonce(), associated_data(purpose, tenant), &mut bytes)
            .expect("values are far below 64 GiB");
        bytes
    }

    fn decrypt_for<T: DeserializeOwned>(
        &self,
        purpose: &str,
        tenant: TenantId,
        mut bytes: Vec<u8>,
    ) -> Option<T> {
        let plaintext =
            self.cipher.open_in_place(fixed_nonce(), associated_data(purpose, tenant), &mut bytes);
        decode(plaintext.ok()?).ok()
    }
}

fn fixed_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn associated_data(purpose: &str, tenant: TenantId) -> Aad<Vec<u8>> {
    Aad::from([&tenant.0, purpose.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_mac_is_valid_only_for_its_value_location_and_key() {
        let keyring = Keyring::new(KEY.as_bytes()).unwrap();
        let mut record = b"approved".to_vec();
        let hash = keyring.append_mac(b"here", &mut record);
        assert_eq!(keyring.verify_mac(b"here", &record), Some((&b"approved"[..], hash)));
        assert_eq!(keyring.verify_mac(b"there", &record), None);
        assert_eq!(Keyring::new(KEY.repeat(2).as_bytes()).unwrap().verify_mac(b"here", &record), None);
        record[0] ^= 1;
        assert_eq!(keyring.verify_mac(b"here", &record), None);
    }

    #[test]
    fn a_key_file_reads_the_same_however_it_was_saved() {
        let hash = |text: String| Keyring::new(text.as_bytes()).unwrap().keyed_hash("test", b"");
        assert_eq!(hash(format!("\u{feff}{KEY}\r\n")), hash(KEY.into()));
    }

    #[test]
    fn a_short_master_key_is_refused() {
        assert!(Keyring::new(b"short\n").is_err());
    }

    #[test]
    fn a_secret_decrypts_only_for_its_tenant() {
        let keyring = Keyring::new(KEY.as_bytes()).unwrap();
        let secret = keyring.encrypt(TenantId::DEFAULT, &7u64);
        assert_eq!(keyring.decrypt(TenantId::DEFAULT, &secret), Ok(7u64));
        assert!(keyring.decrypt::<u64>(TenantId([9; 8]), &secret).is_err());
    }
}
