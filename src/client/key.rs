//! A person's Ed25519 key as a profile keeps it: under a passphrase, unless it is for automation.

use anyhow::{Context as _, Result, anyhow};
use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use countersign_core::Secret;
use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

/// Argon2id's cost, as RFC 9106 recommends where memory is limited.
const MEMORY_KIB: u32 = 64 * 1024;
const PASSES: u32 = 3;
const LANES: u32 = 4;

const DAMAGED: &str = "the profile's key is damaged: log in again with a new invite";

/// Bytes are in hex.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kept", deny_unknown_fields)]
pub enum StoredKey {
    #[serde(rename = "plain")]
    Plain { seed: Secret },
    /// Other costs or ciphers would take another name.
    #[serde(rename = "argon2id-aes256gcm")]
    Locked { salt: String, sealed: String },
}

impl StoredKey {
    pub fn plain(key: &SigningKey) -> Self {
        Self::Plain { seed: hex::encode(key.to_bytes()).into() }
    }

    pub fn locked(key: &SigningKey, passphrase: &Secret) -> Result<Self> {
        let (salt, mut sealed) = (rand::random::<[u8; 16]>(), key.to_bytes().to_vec());
        cipher(passphrase, &salt)?
            .seal_in_place_append_tag(nonce(), Aad::empty(), &mut sealed)
            .map_err(|_| anyhow!("the key cannot be encrypted"))?;
        Ok(Self::Locked { salt: hex::encode(salt), sealed: hex::encode(sealed) })
    }

    pub fn is_locked(&self) -> bool {
        matches!(self, Self::Locked { .. })
    }

    /// The key, or `None` if it is locked and this is not its passphrase.
    pub fn open(&self, passphrase: Option<&Secret>) -> Result<Option<SigningKey>> {
        let seed = match (self, passphrase) {
            (Self::Plain { seed }, _) => hex::decode(seed.expose()).ok().context(DAMAGED)?,
            (Self::Locked { .. }, None) => return Ok(None),
            (Self::Locked { salt, sealed }, Some(passphrase)) => {
                let (salt, mut sealed) =
                    hex::decode(salt).ok().zip(hex::decode(sealed).ok()).context(DAMAGED)?;
                match cipher(passphrase, &salt)?.open_in_place(nonce(), Aad::empty(), &mut sealed) {
                    Ok(seed) => seed.to_vec(),
                    Err(_) => return Ok(None),
                }
            }
        };
        Ok(Some(SigningKey::from_bytes(&seed.try_into().ok().context(DAMAGED)?)))
    }
}

fn cipher(passphrase: &Secret, salt: &[u8]) -> Result<LessSafeKey> {
    let mut key = [0; 32];
    Params::new(MEMORY_KIB, PASSES, LANES, None)
        .map(|params| Argon2::new(Algorithm::Argon2id, Version::V0x13, params))
        .and_then(|argon2| argon2.hash_password_into(passphrase.expose().as_bytes(), salt, &mut key))
        .map_err(|error| anyhow!("no key can be derived from the passphrase: {error}"))?;
    Ok(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).map_err(|_| anyhow!("AES is not available"))?))
}

/// Each salt gives a new key, which seals one message.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_key_opens_only_with_its_passphrase() {
        let key = SigningKey::from_bytes(&[7; 32]);
        let text = toml::to_string(&StoredKey::locked(&key, &"right".into()).unwrap()).unwrap();
        assert!(!text.contains(&hex::encode([7; 32])), "{text}");

        let stored: StoredKey = toml::from_str(&text).unwrap();
        assert_eq!(stored.open(Some(&"right".into())).unwrap(), Some(key));
        assert_eq!(stored.open(Some(&"wrong".into())).unwrap(), None);
        assert_eq!(stored.open(None).unwrap(), None);
    }
}
