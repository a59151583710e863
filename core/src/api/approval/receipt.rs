//! The receipt, a JWT that tells a tool server that exactly this call was released, and its public key.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{PublicKey, TenantKey};
use crate::model::{Mode, Request, Tenant};
use crate::{Digest, Id, Json, Label, Name, Timestamp};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Json>,
    pub digest: Digest,
    pub salt: String,
    pub attempt: Label,
    pub approvers: Vec<Label>,
    pub iat: u64,
    pub exp: u64,
}

/// The receipt of a consumed request that has not been erased. Ed25519 is deterministic, so a retry gets
/// the same text, unless the key has been rotated in between.
pub fn sign_receipt(request: &Request, context: Option<Json>, key: &TenantKey) -> Option<String> {
    let release = request.release.as_ref().filter(|_| !request.is_erased())?;
    let header = format!(r#"{{"alg":"EdDSA","kid":"{}","typ":"JWT"}}"#, key.kid);
    let claims = ReceiptClaims {
        iss: key.tenant.clone(),
        sub: request.agent_id.clone(),
        aud: release.mode,
        jti: request.id,
        action: request.action.clone(),
        namespace: request.namespace.clone(),
        context,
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

/// A JSON Web Key Set with the key that signs a tenant's receipts, followed by any recently replaced keys.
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

impl KeySet {
    pub fn of(tenant: &Tenant, now: Timestamp) -> Self {
        let mut keys = vec![Jwk::from(tenant.key().public())];
        if let Some(history) = &tenant.key_history {
            keys.extend(history.listed_at(now).map(|retired| Jwk::from(retired.public_key)));
        }
        Self { keys }
    }
}

impl From<PublicKey> for Jwk {
    fn from(key: PublicKey) -> Self {
        Self { kty: "OKP", crv: "Ed25519", alg: "EdDSA", r#use: "sig", kid: key.thumbprint(), x: key }
    }
}
