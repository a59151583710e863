//! The format of a signed API call: the bytes that are signed, and the headers that carry the signature.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use ed25519_dalek::{Signer as _, SigningKey};

use super::keys::decode_base64url;
use super::root_key::hmac;
use super::{Digest, Refusal, RefusalCode, Secret, Timestamp};

pub const TIMESTAMP_HEADER: &str = "x-ai-memory-timestamp";
pub const SIGNATURE_HEADER: &str = "x-ai-memory-signature";
pub const NONCE_HEADER: &str = "x-ai-memory-nonce";

/// For how many seconds after its timestamp a signature is accepted.
pub const MAX_SIGNATURE_AGE: u64 = 300;
/// By how many seconds a signer's clock may be ahead of the node's.
pub const MAX_CLOCK_LEAD: u64 = 60;

/// The value of the signature header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signature {
    Hmac([u8; 32]),
    Ed25519([u8; 64]),
}

impl FromStr for Signature {
    type Err = Refusal;

    fn from_str(header: &str) -> Result<Self, Refusal> {
        let (scheme, value) = header.trim().split_once('=').unwrap_or_default();
        let signature = match scheme.to_ascii_lowercase().as_str() {
            "sha256" => hex::FromHex::from_hex(value).ok().map(Self::Hmac),
            "ed25519" => decode_base64url(value).map(Self::Ed25519),
            _ => None,
        };
        signature.ok_or_else(|| {
            let message = "the signature must be sha256=<64 hex digits> or ed25519=<base64url>";
            Refusal::new(RefusalCode::BadSignature, message)
        })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hmac(mac) => write!(f, "sha256={}", Digest(*mac)),
            Self::Ed25519(bytes) => write!(f, "ed25519={}", BASE64_URL_SAFE_NO_PAD.encode(bytes)),
        }
    }
}

/// The bytes that a caller signs without a nonce.
pub fn signed_bytes(timestamp: u64, method: &str, target: &str, body: &[u8]) -> Vec<u8> {
    [format!("{timestamp}.{method}.{target}.").as_bytes(), body].concat()
}

/// Extends [`signed_bytes`] with the signer's nonce, if there is one.
///
/// No field can be read as another: `v2` is not a timestamp, and a nonce has no dot.
pub fn with_nonce(nonce: Option<&str>, message: Vec<u8>) -> Result<Vec<u8>, Refusal> {
    let Some(nonce) = nonce else { return Ok(message) };
    let is_base64url = nonce.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    if !is_base64url || !(16..=64).contains(&nonce.len()) {
        return Err(Refusal::new(
            RefusalCode::BadSignature,
            "the nonce must be 16 to 64 base64url characters",
        ));
    }
    Ok([b"v2.", nonce.as_bytes(), b".", &message].concat())
}

/// The private half of a credential, which the client holds.
#[derive(Clone)]
pub enum SigningSecret {
    Hmac(Secret),
    Ed25519(Box<SigningKey>),
}

impl SigningSecret {
    pub fn sign(&self, timestamp: u64, method: &str, target: &str, body: &[u8]) -> Signature {
        self.sign_bytes(&signed_bytes(timestamp, method, target, body))
    }

    pub fn sign_bytes(&self, message: &[u8]) -> Signature {
        match self {
            Self::Hmac(secret) => {
                let key = Digest::of(secret.expose().as_bytes());
                Signature::Hmac(hmac(&key.0, &[message]))
            }
            Self::Ed25519(key) => Signature::Ed25519(key.sign(message).to_bytes()),
        }
    }
}

/// Refuses a signature whose timestamp, in Unix seconds, is too far from `now`.
pub fn check_fresh(timestamp: u64, now: Timestamp) -> Result<(), Refusal> {
    let clock = now.seconds();
    if timestamp > clock + MAX_CLOCK_LEAD {
        let message = format!(
            "future-dated signature: it is over {MAX_CLOCK_LEAD} s ahead of this node's clock, {clock} ({now}); check yours"
        );
        return Err(Refusal::new(RefusalCode::FutureSignature, message));
    }
    if timestamp + MAX_SIGNATURE_AGE < clock {
        let message = format!(
            "stale signature: it is over {MAX_SIGNATURE_AGE} s behind this node's clock, {clock} ({now}); sign it again"
        );
        return Err(Refusal::new(RefusalCode::StaleSignature, message));
    }
    Ok(())
}
