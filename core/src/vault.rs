//! All that is derived from the master key: seals, encrypted secrets and keyed hashes.

use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use hmac::{Hmac, KeyInit as _, Mac as _};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use subtle::ConstantTimeEq as _;

use crate::state::{decode, encode};
use crate::{Code, Digest, Id, Result, TenantId};

/// The shortest master key, in bytes of text.
pub const MASTER_KEY_MINIMUM: usize = 32;

/// How many bytes a seal adds to a record.
const SEAL_SIZE: usize = 16;

/// HMAC-SHA256 of `parts` run together.
pub fn hmac(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    finish(keyed(key), parts)
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

fn finish(mac: Hmac<Sha256>, parts: &[&[u8]]) -> [u8; 32] {
    parts.iter().fold(mac, |mac, part| mac.chain_update(part)).finalize().into_bytes().into()
}

/// Text that must not be logged: it has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A value encrypted under the master key, for one tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concealed(bytes::Bytes);

/// A record's secret share in the sum over its set. Adding, removing or rolling back any record
/// changes the sum, and nobody without the master key can make up for that.
pub type Weight = u128;

pub struct Vault {
    root: Hmac<Sha256>,
    seal: Hmac<Sha256>,
    cipher: LessSafeKey,
}

impl Vault {
    /// Takes the text of the master key file. Space around it and a byte-order mark are ignored.
    pub fn new(master_key: &[u8]) -> Result<Self> {
        let text = master_key.strip_prefix("\u{feff}".as_bytes()).unwrap_or(master_key).trim_ascii();
        if text.len() < MASTER_KEY_MINIMUM {
            return Code::Invalid.refuse(format!(
                "the master key has {} bytes and needs {MASTER_KEY_MINIMUM}: make one with `openssl rand -hex 32`",
                text.len()
            ));
        }
        let root = keyed(text);
        let derive = |purpose: &[u8]| finish(root.clone(), &[b"countersign/", purpose]);
        let cipher = UnboundKey::new(&AES_256_GCM_SIV, &derive(b"cipher")).expect("the key has 32 bytes");
        Ok(Self { seal: keyed(&derive(b"seal")), cipher: LessSafeKey::new(cipher), root })
    }

    /// A hash of `input` that only holders of the master key can compute.
    pub fn hash(&self, purpose: &str, input: &[u8]) -> Digest {
        Digest(finish(self.root.clone(), &[b"countersign/hash/", purpose.as_bytes(), b"\0", input]))
    }

    /// The id under which an API key or invite code is stored.
    pub fn id_of(&self, token: &str) -> Id {
        self.hash("token", token.as_bytes()).short()
    }

    fn mark(&self, place: &[u8], value: &[u8]) -> (Id, Weight) {
        let mac = finish(self.seal.clone(), &[&(place.len() as u32).to_be_bytes(), place, value]);
        (Digest(mac).short(), Weight::from_le_bytes(std::array::from_fn(|at| mac[SEAL_SIZE + at])))
    }

    /// Appends to `record` a seal that binds it to `place`.
    pub fn seal(&self, place: &[u8], record: &mut Vec<u8>) -> Weight {
        let (seal, weight) = self.mark(place, record);
        record.extend_from_slice(&seal.0);
        weight
    }

    /// The value of a record that was sealed for `place`, or `None` if it was not.
    pub fn unseal<'a>(&self, place: &[u8], record: &'a [u8]) -> Option<(&'a [u8], Weight)> {
        let (value, seal) = record.split_last_chunk::<SEAL_SIZE>()?;
        let (expected, weight) = self.mark(place, value);
        bool::from(expected.0.ct_eq(seal)).then_some((value, weight))
    }

    /// AES-GCM-SIV under a fixed nonce: deterministic, so that every replica gives the same
    /// bytes, and revealing only whether two values are equal.
    fn encrypt(&self, purpose: &str, tenant: TenantId, value: &impl Serialize) -> Vec<u8> {
        let mut bytes = encode(value);
        let (nonce, context) = context(purpose, tenant);
        self.cipher
            .seal_in_place_append_tag(nonce, context, &mut bytes)
            .expect("values are far below 64 GiB");
        bytes
    }

    fn decrypt<T: DeserializeOwned>(&self, purpose: &str, tenant: TenantId, mut bytes: Vec<u8>) -> Option<T> {
        let (nonce, context) = context(purpose, tenant);
        decode(self.cipher.open_in_place(nonce, context, &mut bytes).ok()?).ok()
    }

    pub fn conceal(&self, tenant: TenantId, value: &impl Serialize) -> Concealed {
        Concealed(self.encrypt("secret", tenant, value).into())
    }

    pub fn reveal<T: DeserializeOwned>(&self, tenant: TenantId, secret: &Concealed) -> Result<T> {
        self.decrypt("secret", tenant, secret.0.to_vec())
            .ok_or_else(|| Code::IntegrityFailed.because("a stored secret cannot be decrypted"))
    }

    /// `value` as URL-safe text that a client can hand back, but neither read nor forge.
    pub fn opaque(&self, purpose: &str, tenant: TenantId, value: &impl Serialize) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.encrypt(purpose, tenant, value))
    }

    pub fn read_opaque<T: DeserializeOwned>(&self, purpose: &str, tenant: TenantId, text: &str) -> Option<T> {
        self.decrypt(purpose, tenant, BASE64_URL_SAFE_NO_PAD.decode(text).ok()?)
    }
}

fn context(purpose: &str, tenant: TenantId) -> (Nonce, Aad<Vec<u8>>) {
    (Nonce::assume_unique_for_key([0; 12]), Aad::from([&tenant.0, purpose.as_bytes()].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_seal_holds_only_for_its_value_place_and_key() {
        let vault = Vault::new(KEY.as_bytes()).unwrap();
        let mut record = b"approved".to_vec();
        let weight = vault.seal(b"here", &mut record);
        assert_eq!(vault.unseal(b"here", &record), Some((&b"approved"[..], weight)));
        assert_eq!(vault.unseal(b"there", &record), None);
        assert_eq!(Vault::new(KEY.repeat(2).as_bytes()).unwrap().unseal(b"here", &record), None);
        record[0] ^= 1;
        assert_eq!(vault.unseal(b"here", &record), None);
    }

    #[test]
    fn a_key_file_reads_the_same_however_it_was_saved() {
        let hash = |text: String| Vault::new(text.as_bytes()).unwrap().hash("test", b"");
        assert_eq!(hash(format!("\u{feff}{KEY}\r\n")), hash(KEY.into()));
        assert!(Vault::new(b"short\n").is_err());
    }

    #[test]
    fn a_secret_opens_only_for_its_tenant() {
        let vault = Vault::new(KEY.as_bytes()).unwrap();
        let secret = vault.conceal(TenantId::DEFAULT, &7u64);
        assert_eq!(vault.reveal(TenantId::DEFAULT, &secret), Ok(7u64));
        assert!(vault.reveal::<u64>(TenantId([9; 8]), &secret).is_err());
    }
}
