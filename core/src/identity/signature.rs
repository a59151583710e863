//! Signed calls: what is signed, how it is checked, and the evidence that it leaves.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use ed25519_dalek::{Signer as _, SigningKey};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq as _;

use super::keys::from_base64url;
use super::nonce::Nonce;
use super::{Credential, CredentialRef, PublicKey, Signer};
use crate::vault::hmac;
use crate::{Code, Digest, Label, Refusal, Result, Secret, TenantId, Timestamp, Vault};

pub const TIMESTAMP_HEADER: &str = "x-ai-memory-timestamp";
pub const SIGNATURE_HEADER: &str = "x-ai-memory-signature";

/// Seconds for which a signature is fresh.
pub const FRESH_FOR: u64 = 300;
/// Seconds by which a signer's clock may be ahead.
pub const AHEAD_BY: u64 = 60;

/// The value of the signature header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signature {
    Hmac([u8; 32]),
    Ed25519([u8; 64]),
}

impl FromStr for Signature {
    type Err = Refusal;

    fn from_str(header: &str) -> Result<Self> {
        let (scheme, value) = header.trim().split_once('=').unwrap_or_default();
        let signature = match scheme.to_ascii_lowercase().as_str() {
            "sha256" => hex::FromHex::from_hex(value).ok().map(Self::Hmac),
            "ed25519" => from_base64url(value).map(Self::Ed25519),
            _ => None,
        };
        signature.ok_or_else(|| {
            Code::BadSignature.because("the signature must be sha256=<64 hex digits> or ed25519=<base64url>")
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

/// The bytes that a caller signs.
pub fn signed_bytes(timestamp: u64, method: &str, target: &str, body: &[u8]) -> Vec<u8> {
    [format!("{timestamp}.{method}.{target}.").as_bytes(), body].concat()
}

/// The private side of a credential, as a client holds it.
#[derive(Clone)]
pub enum SigningSecret {
    Hmac(Secret),
    Ed25519(Box<SigningKey>),
}

impl SigningSecret {
    pub fn sign(&self, timestamp: u64, method: &str, target: &str, body: &[u8]) -> Signature {
        let message = signed_bytes(timestamp, method, target, body);
        match self {
            Self::Hmac(secret) => {
                Signature::Hmac(hmac(&Digest::of(secret.expose().as_bytes()).0, &[&message]))
            }
            Self::Ed25519(key) => Signature::Ed25519(key.sign(&message).to_bytes()),
        }
    }
}

/// A call that should be signed, as it arrived.
#[derive(Clone, Debug)]
pub struct SignedCall {
    pub timestamp: Option<String>,
    pub signature: Option<String>,
    pub method: String,
    /// A request's id for a decision, and the whole path for anything else.
    pub target: String,
    pub body: Bytes,
}

/// What a signature leaves behind. With the public key, it is enough to check an Ed25519 one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub timestamp: u64,
    pub method: String,
    pub target: String,
    /// `None` where the body holds a secret.
    pub body: Option<String>,
    pub signature: String,
    pub public_key: Option<PublicKey>,
    pub issued_by: Label,
}

/// A call whose signature has been checked. Only [`SignedCall::verify`] makes one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    credential: CredentialRef,
    nonce: Nonce,
    evidence: Evidence,
}

impl Verified {
    pub fn credential(&self) -> CredentialRef {
        self.credential
    }

    pub fn nonce(&self) -> Nonce {
        self.nonce
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Keeps the body out of the journal, the votes and the audit log.
    pub fn without_body(mut self) -> Self {
        self.evidence.body = None;
        self
    }
}

impl SignedCall {
    pub fn verify(
        &self,
        credential: &Credential,
        vault: &Vault,
        tenant: TenantId,
        now: Timestamp,
    ) -> Result<Verified> {
        if credential.signer == Signer::None {
            return Code::NoSigningKey.refuse(
                "this credential cannot sign: use one issued with signing hmac or ed25519 (for the key in \
                 the config file: no [hooks.subscription].hmac_secret configured)",
            );
        }
        let (Some(timestamp), Some(signature)) = (&self.timestamp, &self.signature) else {
            return Code::SignatureRequired
                .refuse("this call must be signed: send X-AI-Memory-Timestamp and X-AI-Memory-Signature");
        };
        let Some(timestamp) = timestamp.parse::<u64>().ok().filter(|parsed| parsed.to_string() == *timestamp)
        else {
            return Code::BadSignature.refuse("the timestamp must be a whole number of Unix seconds");
        };
        let signature: Signature = signature.parse()?;
        check_fresh(timestamp, now)?;

        let message = signed_bytes(timestamp, &self.method, &self.target, &self.body);
        let key = match (&credential.signer, &signature) {
            (Signer::Hmac(concealed), Signature::Hmac(mac)) => {
                let key: Digest = vault.reveal(tenant, concealed)?;
                let keyed_on = |key: &[u8]| bool::from(hmac(key, &[&message]).ct_eq(mac));
                (keyed_on(&key.0) || keyed_on(key.to_string().as_bytes()))
                    .then(|| vault.hash("nonce", &key.0).0)
            }
            (Signer::Ed25519(key), Signature::Ed25519(bytes)) => {
                key.verifies(&message, bytes).then_some(key.0)
            }
            _ => None,
        };
        let Some(key) = key else {
            return Code::BadSignature.refuse(format!(
                "the signature does not match: sign <timestamp>.<METHOD>.<target>.<body> with this credential's {} key",
                credential.signer.kind()
            ));
        };
        Ok(Verified {
            credential: credential.reference(),
            // Made from what was signed, so that no other spelling of the signature is a new one.
            nonce: (timestamp, Digest::of_concatenation(&[&key, &message]).short()),
            evidence: Evidence {
                timestamp,
                method: self.method.clone(),
                target: self.target.clone(),
                body: String::from_utf8(self.body.to_vec()).ok(),
                signature: signature.to_string(),
                public_key: credential.signer.public_key(),
                issued_by: credential.lineage.issued_by.clone(),
            },
        })
    }
}

pub(crate) fn check_fresh(timestamp: u64, now: Timestamp) -> Result<()> {
    let clock = now.seconds();
    if timestamp > clock + AHEAD_BY {
        return Code::FutureSignature.refuse(format!(
            "future-dated signature: it is over {AHEAD_BY} s ahead of this node's clock, {clock} ({now}); check yours"
        ));
    }
    if timestamp + FRESH_FOR < clock {
        return Code::StaleSignature.refuse(format!(
            "stale signature: it is over {FRESH_FOR} s behind this node's clock, {clock} ({now}); sign it again"
        ));
    }
    Ok(())
}
