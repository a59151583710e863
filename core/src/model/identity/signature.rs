//! Verifying a signed API call against a credential, and the evidence that this leaves.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq as _;

use super::{Credential, CredentialRef, Nonce, VerificationKey};
use crate::base::PublicKey;
use crate::base::root_key::hmac;
use crate::base::signature::{Signature, check_fresh, signed_bytes, with_nonce};
use crate::{Digest, Error, IdKey, Label, RefusalCode, Result, Timestamp};

/// The parts of an API call that a signature covers, with the signature's headers as they arrived.
#[derive(Clone, Debug)]
pub struct SignedPayload {
    pub timestamp: Option<String>,
    pub signature: Option<String>,
    pub nonce: Option<String>,
    pub method: String,
    /// The request's id for a vote, and the whole path for any other API call.
    pub target: String,
    pub body: Bytes,
}

/// What is kept of a signature. For Ed25519 it is enough to verify the signature again offline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct SignatureEvidence {
    #[n(0)]
    pub timestamp: u64,
    #[n(1)]
    pub method: String,
    #[n(2)]
    pub target: String,
    /// `None` if the body holds a secret.
    #[n(3)]
    pub body: Option<String>,
    #[n(4)]
    pub signature: String,
    #[n(5)]
    pub public_key: Option<PublicKey>,
    #[n(6)]
    pub issued_by: Label,
    /// What the signer added to make the signature unique.
    #[n(7)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
}

/// Proof that a signature was verified. Only [`SignedPayload::verify`] creates one.
#[derive(Clone, Debug, Encode, Decode)]
pub struct VerifiedSignature {
    #[n(0)]
    credential: CredentialRef,
    #[n(1)]
    nonce: Nonce,
    #[n(2)]
    evidence: SignatureEvidence,
}

impl VerifiedSignature {
    pub fn credential(&self) -> CredentialRef {
        self.credential
    }

    pub fn nonce(&self) -> Nonce {
        self.nonce
    }

    pub fn evidence(&self) -> &SignatureEvidence {
        &self.evidence
    }

    /// Keeps the body out of the journal, the votes and the audit log.
    pub fn without_body(mut self) -> Self {
        self.evidence.body = None;
        self
    }
}

impl SignedPayload {
    pub fn verify(
        &self,
        credential: &Credential,
        id_key: &IdKey,
        now: Timestamp,
    ) -> Result<VerifiedSignature> {
        if credential.key == VerificationKey::None {
            return Err(Error::refused(
                RefusalCode::NoSigningKey,
                "this credential cannot sign: use one issued with signing hmac or ed25519 (for the key in \
                 the config file: no [hooks.subscription].hmac_secret configured)",
            ));
        }
        let (timestamp, signature) = self.parse_headers()?;
        check_fresh(timestamp, now)?;

        let message = signed_bytes(timestamp, &self.method, &self.target, &self.body);
        let message = with_nonce(self.nonce.as_deref(), message)?;
        let Some(key_id) = verify_with(&credential.key, &signature, &message, id_key) else {
            let prefix = if self.nonce.is_some() { "v2.<nonce>." } else { "" };
            let message = format!(
                "the signature does not match: sign {prefix}<timestamp>.<METHOD>.<target>.<body> with this credential's {} key",
                credential.key.signing()
            );
            return Err(Error::refused(RefusalCode::BadSignature, message));
        };

        Ok(VerifiedSignature {
            credential: credential.reference(),
            // The nonce hashes what was signed, so another encoding of the signature is still a replay.
            nonce: Nonce { timestamp, hash: Digest::of_concatenation(&[&key_id, &message]).truncate() },
            evidence: SignatureEvidence {
                timestamp,
                method: self.method.clone(),
                target: self.target.clone(),
                body: String::from_utf8(self.body.to_vec()).ok(),
                signature: signature.to_string(),
                public_key: credential.key.public_key(),
                issued_by: credential.provenance.issued_by.clone(),
                nonce: self.nonce.clone(),
            },
        })
    }

    fn parse_headers(&self) -> Result<(u64, Signature)> {
        let (Some(timestamp), Some(signature)) = (&self.timestamp, &self.signature) else {
            let message = "this call must be signed: send X-AI-Memory-Timestamp and X-AI-Memory-Signature";
            return Err(Error::refused(RefusalCode::SignatureRequired, message));
        };
        // Only the canonical decimal form is accepted, because that is the form that the evidence keeps.
        let Some(seconds) = timestamp.parse::<u64>().ok().filter(|parsed| parsed.to_string() == *timestamp)
        else {
            let message = "the timestamp must be a whole number of Unix seconds";
            return Err(Error::refused(RefusalCode::BadSignature, message));
        };
        Ok((seconds, signature.parse()?))
    }
}

/// If the signature is valid, returns bytes that identify the key without revealing a secret.
fn verify_with(
    key: &VerificationKey,
    signature: &Signature,
    message: &[u8],
    id_key: &IdKey,
) -> Option<[u8; 32]> {
    match (key, signature) {
        (VerificationKey::Hmac(key), Signature::Hmac(mac)) => {
            let key = Digest(key.0);
            let matches = |key: &[u8]| bool::from(hmac(key, &[message]).ct_eq(mac));
            // Clients may key the HMAC with the hash's bytes or with its hex digits.
            let is_valid = matches(&key.0) || matches(key.to_string().as_bytes());
            is_valid.then(|| id_key.keyed_hash("nonce", &key.0).0)
        }
        (VerificationKey::Ed25519(key), Signature::Ed25519(bytes)) => {
            key.verifies(message, bytes).then_some(key.0)
        }
        _ => None,
    }
}
