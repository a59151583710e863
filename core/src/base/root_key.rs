//! The two secrets from which a cluster derives its other keys.
//!
//! | Key | Comes from | Protects | Can be replaced |
//! |---|---|---|---|
//! | [`MasterKey`] | The operator | Data keys, backups, cookies, cluster connections, operator requests | Yes |
//! | [`IdKey`] | The cluster's founder | The ids under which tokens are stored, and opaque ids | No |
//!
//! The id key authorizes nothing. It is separate so that replacing the master key changes no id.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use hmac::{Hmac, KeyInit as _, Mac as _};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::Sha256;

use super::encoding::{decode_fixed, encode_fixed};
use super::{Digest, Id, Refusal, TenantId};

/// The shortest master key, in bytes of text.
pub const MIN_MASTER_KEY_LENGTH: usize = 32;

/// An HMAC-SHA256 key, prepared for repeated use.
#[derive(Clone)]
pub struct HmacKey(Hmac<Sha256>);

impl HmacKey {
    pub fn new(key: &[u8]) -> Self {
        Self(Hmac::new_from_slice(key).expect("HMAC takes a key of any length"))
    }

    /// The HMAC of the concatenation of `parts`.
    pub fn sign(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = self.0.clone();
        for part in parts {
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
    }
}

/// The HMAC-SHA256 of the concatenation of `parts`.
pub fn hmac(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    HmacKey::new(key).sign(parts)
}

/// A secret from which keys are derived for separate purposes.
pub struct RootKey {
    secret: Vec<u8>,
    hmac: HmacKey,
    cipher: LessSafeKey,
}

impl RootKey {
    pub fn new(secret: &[u8]) -> Self {
        let hmac = HmacKey::new(secret);
        let cipher_key = hmac.sign(&[b"countersign/cipher"]);
        let cipher = UnboundKey::new(&AES_256_GCM_SIV, &cipher_key).expect("the key has 32 bytes");
        Self { secret: secret.to_vec(), hmac, cipher: LessSafeKey::new(cipher) }
    }

    pub fn expose(&self) -> &[u8] {
        &self.secret
    }

    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        self.hmac.sign(&[b"countersign/", purpose.as_bytes()])
    }

    /// A hash of `input` that only a holder of this key can compute.
    pub fn keyed_hash(&self, purpose: &str, input: &[u8]) -> Digest {
        Digest(self.hmac.sign(&[b"countersign/hash/", purpose.as_bytes(), b"\0", input]))
    }

    /// Encrypts and authenticates `bytes`. AES-GCM-SIV with a fixed nonce is deterministic, so every node
    /// produces the same result. It reveals only whether two inputs are equal.
    pub fn encrypt(&self, purpose: &str, tenant: TenantId, mut bytes: Vec<u8>) -> Vec<u8> {
        self.cipher
            .seal_in_place_append_tag(fixed_nonce(), associated_data(purpose, tenant), &mut bytes)
            .expect("values are far below 64 GiB");
        bytes
    }

    pub fn decrypt(&self, purpose: &str, tenant: TenantId, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let plaintext =
            self.cipher.open_in_place(fixed_nonce(), associated_data(purpose, tenant), &mut bytes);
        let length = plaintext.ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }

    /// Turns `value` into URL-safe text that a client can hand back, but can neither read nor forge.
    pub fn to_opaque(&self, purpose: &str, tenant: TenantId, value: &impl Serialize) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.encrypt(purpose, tenant, encode_fixed(value)))
    }

    pub fn read_opaque<T: DeserializeOwned>(&self, purpose: &str, tenant: TenantId, text: &str) -> Option<T> {
        decode_fixed(&self.decrypt(purpose, tenant, BASE64_URL_SAFE_NO_PAD.decode(text).ok()?)?)
    }
}

fn fixed_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn associated_data(purpose: &str, tenant: TenantId) -> Aad<Vec<u8>> {
    Aad::from([&tenant.0, purpose.as_bytes()].concat())
}

/// The key in `key_file`, or one of those in `old_key_files`. It is cheap to clone.
#[derive(Clone)]
pub struct MasterKey {
    root: Arc<RootKey>,
    fingerprint: Digest,
}

impl MasterKey {
    /// Takes the contents of a key file. Surrounding space and a byte-order mark are ignored.
    pub fn parse(file: &[u8]) -> Result<Self, Refusal> {
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii();
        if text.len() < MIN_MASTER_KEY_LENGTH {
            return Err(Refusal::invalid(format!(
                "the master key has {} bytes and needs {MIN_MASTER_KEY_LENGTH}: make one with `openssl rand -hex 32`",
                text.len()
            )));
        }
        let root = Arc::new(RootKey::new(text));
        Ok(Self { fingerprint: root.keyed_hash("stamp", b""), root })
    }

    /// Identifies the key without revealing it.
    pub fn fingerprint(&self) -> Digest {
        self.fingerprint
    }
}

impl Deref for MasterKey {
    type Target = RootKey;

    fn deref(&self) -> &RootKey {
        &self.root
    }
}

/// The key behind a cluster's ids. It is stored only in encrypted files, and is cheap to clone.
#[derive(Clone)]
pub struct IdKey(Arc<RootKey>);

impl IdKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(Arc::new(RootKey::new(secret)))
    }

    /// The id under which an API key or invite code is stored.
    pub fn token_id(&self, token: &str) -> Id {
        self.keyed_hash("token", token.as_bytes()).truncate()
    }
}

impl Deref for IdKey {
    type Target = RootKey;

    fn deref(&self) -> &RootKey {
        &self.0
    }
}

impl fmt::Debug for IdKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

crate::cbor_as!(IdKey, bytes, |key| key.expose(), |secret| Some(Self::new(secret)));
crate::serde_as_cbor!(IdKey);

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_key_file_reads_the_same_however_it_was_saved() {
        let fingerprint = |text: String| MasterKey::parse(text.as_bytes()).unwrap().fingerprint();
        assert_eq!(fingerprint(format!("\u{feff}{KEY}\r\n")), fingerprint(KEY.into()));
        assert_ne!(fingerprint(KEY.repeat(2)), fingerprint(KEY.into()));
    }

    #[test]
    fn a_short_master_key_is_refused() {
        assert!(MasterKey::parse(b"short\n").is_err());
    }

    #[test]
    fn an_opaque_value_is_read_only_for_its_purpose_tenant_and_key() {
        let key = RootKey::new(b"one");
        let text = key.to_opaque("event", TenantId::DEFAULT, &7u64);
        assert_eq!(key.read_opaque("event", TenantId::DEFAULT, &text), Some(7u64));
        assert_eq!(key.read_opaque::<u64>("delivery", TenantId::DEFAULT, &text), None);
        assert_eq!(key.read_opaque::<u64>("event", TenantId([9; 8]), &text), None);
        assert_eq!(RootKey::new(b"two").read_opaque::<u64>("event", TenantId::DEFAULT, &text), None);
    }
}
