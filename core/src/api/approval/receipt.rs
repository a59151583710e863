//! The receipt, a JWT that tells a tool server that exactly this call was released, and its public key.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{PublicKey, TenantKey};
use crate::model::{Mode, Request};
use crate::{Digest, Id, Label, Name};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReceiptClaims {
    /// The tenant.
    pub iss: Name,
    /// The agent id.
    pub sub: Label,
    /// The mode, so that a server that accepts only `execute` refuses the receipt of a dry run.
    pub aud: Mode,
    /// The request's id.
    pub jti: Id,
    pub action: Label,
    pub namespace: Label,
    pub digest: Digest,
    pub salt: String,
    pub attempt: Label,
    pub approvers: Vec<Label>,
    pub iat: u64,
    pub exp: u64,
}

/// The receipt of a consumed request. Ed25519 is deterministic, so a retry gets the same text.
pub fn sign_receipt(request: &Request, key: &TenantKey) -> Option<String> {
    let release = request.release.as_ref()?;
    let header = format!(r#"{{"alg":"EdDSA","kid":"{}","typ":"JWT"}}"#, key.kid);
    let claims = ReceiptClaims {
        iss: key.tenant.clone(),
        sub: request.agent_id.clone(),
        aud: release.mode,
        jti: request.id,
        action: request.action.clone(),
        namespace: request.namespace.clone(),
        digest: request.digest,
        salt: request.salt_hex(),
        attempt: release.attempt.clone(),
        approvers: release.approvers.clone(),
        iat: release.at.seconds(),
        exp: release.receipt_expires_at().seconds(),
    };

    let mut token = BASE64_URL_SAFE_NO_PAD.encode(header);
    token.push('.');
    BASE64_URL_SAFE_NO_PAD.encode_string(serde_json::to_vec(&claims).ok()?, &mut token);
    let signature = key.sign(token.as_bytes());
    token.push('.');
    BASE64_URL_SAFE_NO_PAD.encode_string(signature, &mut token);
    Some(token)
}

/// A JSON Web Key Set with the key that signs a tenant's receipts.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct KeySet {
    keys: Vec<Jwk>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
struct Jwk {
    kty: &'static str,
    crv: &'static str,
    alg: &'static str,
    r#use: &'static str,
    kid: String,
    x: PublicKey,
}

impl From<&TenantKey> for KeySet {
    fn from(key: &TenantKey) -> Self {
        let jwk = Jwk {
            kty: "OKP",
            crv: "Ed25519",
            alg: "EdDSA",
            r#use: "sig",
            kid: key.kid.clone(),
            x: key.public(),
        };
        Self { keys: vec![jwk] }
    }
}
