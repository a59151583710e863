//! The receipt: a JWS that tells a tool server that exactly this call was released.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::{Deserialize, Serialize};

use super::{Mode, Release, Request};
use crate::identity::{PublicKey, TenantKey};
use crate::{Digest, Id, Label, Name, Timestamp};

/// Seconds for which a receipt is good.
const RECEIPT_LIFE: u64 = 300;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    pub iss: Name,
    pub sub: Label,
    pub aud: Mode,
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

pub(crate) fn expiry(release: &Release) -> Timestamp {
    Timestamp::from_seconds(release.at.seconds() + RECEIPT_LIFE)
}

/// The receipt of a consumed request. Ed25519 is deterministic, so it is always the same text.
pub fn sign(request: &Request, key: &TenantKey) -> Option<String> {
    let release = request.release.as_ref()?;
    let claims = Claims {
        iss: key.tenant.clone(),
        sub: request.agent_id.clone(),
        aud: release.mode,
        jti: request.id,
        action: request.action.clone(),
        namespace: request.namespace.clone(),
        digest: request.digest,
        salt: request.salt(),
        attempt: release.attempt.clone(),
        approvers: release.approvers.clone(),
        iat: release.at.seconds(),
        exp: expiry(release).seconds(),
    };
    let mut token =
        BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"EdDSA","kid":"{}","typ":"JWT"}}"#, key.kid));
    token.push('.');
    BASE64_URL_SAFE_NO_PAD.encode_string(serde_json::to_vec(&claims).ok()?, &mut token);
    let signature = key.sign(token.as_bytes());
    token.push('.');
    BASE64_URL_SAFE_NO_PAD.encode_string(signature, &mut token);
    Some(token)
}

/// `GET /tenants/{tenant}/jwks.json`
#[derive(Clone, Debug, Serialize)]
pub struct KeySet {
    keys: [Jwk; 1],
}

#[derive(Clone, Debug, Serialize)]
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
        Self {
            keys: [Jwk {
                kty: "OKP",
                crv: "Ed25519",
                alg: "EdDSA",
                r#use: "sig",
                kid: key.kid.clone(),
                x: key.public(),
            }],
        }
    }
}
