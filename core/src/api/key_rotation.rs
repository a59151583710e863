//! The JSON of `POST /identity/rotate`, and the statement with which a tenant's key names its successor.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{log_origin, verifier_key};
use crate::Name;
use crate::base::signature::Signature;
use crate::base::{PublicKey, TenantKey};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateKeyBody {
    /// Removes every earlier key from the JWKS at once, so that the receipts they signed are refused.
    #[serde(default)]
    pub leaked: bool,
}

/// A tenant's new signing key.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RotatedKey {
    pub tenant: Name,
    pub public_key: PublicKey,
    /// The same key, in the form that libraries for signed notes take.
    pub verifier_key: String,
    /// The peers that must pin the new key. Each link is down until its peer has done so.
    pub peers: Vec<Name>,
}

impl RotatedKey {
    pub fn new(key: &TenantKey, peers: Vec<Name>) -> Self {
        Self { tenant: key.tenant.clone(), public_key: key.public(), verifier_key: verifier_key(key), peers }
    }
}

/// What people are told before they rotate the key of a tenant that has `peers`.
pub fn peer_warning(peers: &[Name]) -> Option<String> {
    let names: Vec<&str> = peers.iter().map(|name| name.as_str()).collect();
    (!names.is_empty()).then(|| {
        format!(
            "The link to each peer ({}) will be down until that peer pins the new key by hand. Requests that \
             are waiting for a peer's vote will have to be submitted again.",
            names.join(", ")
        )
    })
}

/// The `change` of a `KEY_ROTATED` entry in the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeySuccession {
    pub previous_key: PublicKey,
    pub public_key: PublicKey,
    pub leaked: bool,
    /// The signature of `previous_key`, as `ed25519=<base64url>`.
    pub signature: String,
}

impl KeySuccession {
    pub fn sign(previous: &TenantKey, public_key: PublicKey, leaked: bool) -> Self {
        let unsigned = Self { previous_key: previous.public(), public_key, leaked, signature: String::new() };
        let signature = previous.sign(unsigned.signed_text(&log_origin(previous)).as_bytes());
        Self { signature: Signature::Ed25519(signature).to_string(), ..unsigned }
    }

    /// Whether the previous key signed this for the log with this `origin`.
    pub fn is_signed_for(&self, origin: &str) -> bool {
        let Ok(Signature::Ed25519(signature)) = self.signature.parse() else { return false };
        self.previous_key.verifies(self.signed_text(origin).as_bytes(), &signature)
    }

    fn signed_text(&self, origin: &str) -> String {
        let Self { previous_key, public_key, leaked, .. } = self;
        let state = if *leaked { "leaked" } else { "retired" };
        format!("countersign key rotation v1\n{origin}\n{previous_key}\n{public_key}\n{state}\n")
    }
}
