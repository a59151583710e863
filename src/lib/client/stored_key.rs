//! The format of an Ed25519 signing key in a profile.
//!
//! A person's key is encrypted with a passphrase. A key for automation may be stored unencrypted.

use anyhow::{Context as _, Result, anyhow};
use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use countersign_core::Secret;
use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

/// The Argon2id parameters that RFC 9106 recommends where memory is limited.
const ARGON2_MEMORY_KIB: u32 = 64 * 1024;
const ARGON2_PASSES: u32 = 3;
const ARGON2_LANES: u32 = 4;

const DAMAGED_KEY_MESSAGE: &str = "the profile's key is damaged: log in again with a new invite";

/// A signing key as it is written in a profile. Every field is hex.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kept", deny_unknown_fields)]
pub enum StoredKey {
    #[serde(rename = "plain")]
    Unencrypted { seed: Secret },
    /// The tag fixes the cipher and the Argon2id parameters. Changing either needs a new variant.
    #[serde(rename = "argon2id-aes256gcm")]
    Encrypted {
        salt: String,
        #[serde(rename = "sealed")]
        ciphertext: String,
    },
}

impl StoredKey {
    pub fn unencrypted(key: &SigningKey) -> Self {
        Self::Unencrypted { seed: hex::encode(key.to_bytes()).into() }
    }

    pub fn encrypt(key: &SigningKey, passphrase: &Secret) -> Result<Self> {
        let salt: [u8; 16] = rand::random();
        let mut buffer = key.to_bytes().to_vec();
        derive_cipher(passphrase, &salt)?
            .seal_in_place_append_tag(zero_nonce(), Aad::empty(), &mut buffer)
            .map_err(|_| anyhow!("the key cannot be encrypted"))?;
        Ok(Self::Encrypted { salt: hex::encode(salt), ciphertext: hex::encode(buffer) })
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self, Self::Encrypted { .. })
    }

    /// Returns the key, or `None` if it is encrypted and the passphrase is missing or wrong.
    pub fn signing_key(&self, passphrase: Option<&Secret>) -> Result<Option<SigningKey>> {
        let seed = match self {
            Self::Unencrypted { seed } => decode_hex(seed.expose())?,
            Self::Encrypted { salt, ciphertext } => {
                let Some(passphrase) = passphrase else { return Ok(None) };
                let salt = decode_hex(salt)?;
                let mut buffer = decode_hex(ciphertext)?;
                let cipher = derive_cipher(passphrase, &salt)?;
                match cipher.open_in_place(zero_nonce(), Aad::empty(), &mut buffer) {
                    Ok(seed) => seed.to_vec(),
                    Err(_) => return Ok(None),
                }
            }
        };
        let seed = seed.try_into().map_err(|_| anyhow!(DAMAGED_KEY_MESSAGE))?;
        Ok(Some(SigningKey::from_bytes(&seed)))
    }
}

fn decode_hex(text: &str) -> Result<Vec<u8>> {
    // The decoder's own error is dropped, because it quotes a character of the key.
    hex::decode(text).ok().context(DAMAGED_KEY_MESSAGE)
}

fn derive_cipher(passphrase: &Secret, salt: &[u8]) -> Result<LessSafeKey> {
    let derivation_error = |error| anyhow!("no key can be derived from the passphrase: {error}");
    let params =
        Params::new(ARGON2_MEMORY_KIB, ARGON2_PASSES, ARGON2_LANES, None).map_err(derivation_error)?;

    let mut key = [0; 32];
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into(passphrase.expose().as_bytes(), salt, &mut key)
        .map_err(derivation_error)?;

    let key = UnboundKey::new(&AES_256_GCM, &key).map_err(|_| anyhow!("AES is not available"))?;
    Ok(LessSafeKey::new(key))
}

/// A fixed nonce is safe here: each random salt gives a new AES key, which encrypts only one message.
fn zero_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encrypted_key_decrypts_only_with_its_passphrase() {
        let key = SigningKey::from_bytes(&[7; 32]);
        let text = toml::to_string(&StoredKey::encrypt(&key, &"right".into()).unwrap()).unwrap();
        assert!(!text.contains(&hex::encode([7; 32])), "{text}");

        let stored: StoredKey = toml::from_str(&text).unwrap();
        assert_eq!(stored.signing_key(Some(&"right".into())).unwrap(), Some(key));
        assert_eq!(stored.signing_key(Some(&"wrong".into())).unwrap(), None);
        assert_eq!(stored.signing_key(None).unwrap(), None);
    }

    #[test]
    fn the_stored_field_names_are_fixed() {
        let stored = StoredKey::Encrypted { salt: "01".into(), ciphertext: "02".into() };
        let expected = "kept = \"argon2id-aes256gcm\"\nsalt = \"01\"\nsealed = \"02\"\n";
        assert_eq!(toml::to_string(&stored).unwrap(), expected);
    }
}
