//! Ed25519 keys: the public keys that people and peers enrol, and each tenant's signing key.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair as _};
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use ed25519_dalek::{Signature, SigningKey, VerifyingKey};

use super::{Digest, Name, Refusal, SecretKey};
use crate::{cbor_as, named_schema, serde_as_string};

/// Decodes base64url, with or without padding, into exactly `N` bytes.
pub(super) fn decode_base64url<const N: usize>(text: &str) -> Option<[u8; N]> {
    URL_SAFE_NO_PAD_INDIFFERENT.decode(text).ok()?.try_into().ok()
}

/// An Ed25519 public key, written in base64url. Parsing refuses weak keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// The key's RFC 7638 thumbprint, which is its `kid` in a receipt and in the JWKS.
    pub fn thumbprint(&self) -> String {
        let jwk = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{self}"}}"#);
        BASE64_URL_SAFE_NO_PAD.encode(Digest::of(jwk.as_bytes()).0)
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        VerifyingKey::from_bytes(&self.0)
            .is_ok_and(|key| key.verify_strict(message, &Signature::from_bytes(signature)).is_ok())
    }
}

impl From<&SigningKey> for PublicKey {
    fn from(key: &SigningKey) -> Self {
        Self(key.verifying_key().to_bytes())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let Some(bytes) = decode_base64url(text) else {
            return Err(Refusal::invalid("a public key is the 32 bytes of an Ed25519 key, in base64url"));
        };
        match VerifyingKey::from_bytes(&bytes) {
            Ok(key) if !key.is_weak() => Ok(Self(bytes)),
            _ => Err(Refusal::invalid("this is a weak Ed25519 key, or none at all: generate another")),
        }
    }
}

serde_as_string!(PublicKey, binary: [u8; 32], |key| key.0, |bytes| Some(Self(bytes)));
cbor_as!(PublicKey, bytes, |key| &key.0, |bytes| bytes.try_into().ok().map(Self));
named_schema!(PublicKey, {
    "type": "string", "pattern": "^[A-Za-z0-9_-]{43}$", "description": "Ed25519, in base64url"
});

/// The key with which a tenant signs receipts, checkpoints and its votes for peers.
pub struct TenantKey {
    pub tenant: Name,
    /// The key's RFC 7638 thumbprint.
    pub kid: String,
    public: PublicKey,
    first_key: PublicKey,
    /// Every receipt is signed, and aws-lc signs in under half the time that [`SigningKey`] takes.
    pair: Ed25519KeyPair,
}

impl TenantKey {
    pub fn from_seed(tenant: Name, seed: &SecretKey) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed.0).expect("any 32 bytes are a seed");
        let public = PublicKey(pair.public_key().as_ref().try_into().expect("a public key has 32 bytes"));
        Self { tenant, kid: public.thumbprint(), public, first_key: public, pair }
    }

    /// Marks this as a later key of a tenant that was created with `first_key`.
    pub fn succeeding(self, first_key: PublicKey) -> Self {
        Self { first_key, ..self }
    }

    /// The key that the tenant was created with.
    pub fn first_key(&self) -> PublicKey {
        self.first_key
    }

    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// Each kind of message must have its own prefix, so that one kind cannot be passed off as another.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.pair.sign(message).as_ref().try_into().expect("a signature has 64 bytes")
    }
}
