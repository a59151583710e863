//! Ed25519 keys: the public keys that people and peers enrol, and each tenant's signing key.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair as _, UnparsedPublicKey};
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use curve25519_dalek::constants::EIGHT_TORSION;
use ed25519_dalek::{SigningKey, VerifyingKey};

use super::{Digest, Name, Refusal, SecretKey};
use crate::{cbor_as, named_schema, serde_as_string};

/// Decodes base64url, with or without padding, into exactly `N` bytes.
pub(crate) fn decode_base64url<const N: usize>(text: &str) -> Option<[u8; N]> {
    URL_SAFE_NO_PAD_INDIFFERENT.decode(text).ok()?.try_into().ok()
}

/// An Ed25519 public key, written in base64url. Parsing refuses weak keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    pub(crate) fn short_hash(&self) -> crate::Id {
        crate::Digest::of(&self.0).truncate()
    }

    /// The key's RFC 7638 thumbprint, which is its `kid` in a receipt and in the JWKS.
    pub fn thumbprint(&self) -> String {
        let jwk = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{self}"}}"#);
        BASE64_URL_SAFE_NO_PAD.encode(Digest::of(jwk.as_bytes()).0)
    }

    /// Verifies strictly: neither the key nor the signature's point `R` may have a small order, and both must
    /// be encoded canonically. Batch verification cannot apply these rules, so it is not used.
    pub fn verifies(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        static SMALL_ORDER_POINTS: LazyLock<[[u8; 32]; 8]> =
            LazyLock::new(|| EIGHT_TORSION.map(|point| point.compress().0));

        // aws-lc is twice as fast as `VerifyingKey::verify_strict`, but does not look at the order of a point.
        let has_small_order =
            SMALL_ORDER_POINTS.iter().any(|point| *point == self.0 || signature.starts_with(point));
        !has_small_order && UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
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

#[cfg(test)]
mod tests {
    use curve25519_dalek::Scalar;
    use ed25519_dalek::Signer as _;
    use sha2::{Digest as _, Sha512};

    use super::*;

    const MESSAGE: &[u8] = b"approve";

    fn is_valid_without_strictness(key: PublicKey, signature: &[u8; 64]) -> bool {
        UnparsedPublicKey::new(&ED25519, key.0).verify(MESSAGE, signature).is_ok()
    }

    fn signature_of(point: [u8; 32], scalar: Scalar) -> [u8; 64] {
        [point, scalar.to_bytes()].concat().try_into().unwrap()
    }

    #[test]
    fn a_signature_whose_point_has_a_small_order_is_refused() {
        let secret = SigningKey::from_bytes(&[7; 32]);
        let key = PublicKey::from(&secret);
        assert!(key.verifies(MESSAGE, &secret.sign(MESSAGE).to_bytes()));

        let identity = EIGHT_TORSION[0].compress().0;
        let challenge = Sha512::digest([&identity, &key.0, MESSAGE].concat());
        let signature =
            signature_of(identity, Scalar::from_bytes_mod_order_wide(&challenge.into()) * secret.to_scalar());
        assert!(is_valid_without_strictness(key, &signature));
        assert!(!key.verifies(MESSAGE, &signature));
    }

    #[test]
    fn a_key_of_small_order_verifies_nothing() {
        let key = PublicKey(EIGHT_TORSION[0].compress().0);
        let base_point = curve25519_dalek::constants::ED25519_BASEPOINT_COMPRESSED.0;
        let signature = signature_of(base_point, Scalar::ONE);
        assert!(is_valid_without_strictness(key, &signature));
        assert!(!key.verifies(MESSAGE, &signature));
    }
}
