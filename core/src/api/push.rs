//! The JSON of the routes for Web Push.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::model::Detail;

/// The `endpoint` and `keys` of a browser's `PushSubscription`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PushSpec {
    pub endpoint: Secret,
    pub keys: PushKeys,
    /// The default is `metadata`.
    pub detail: Option<Detail>,
}

/// Both keys are in base64url.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PushKeys {
    pub p256dh: String,
    pub auth: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PushInfo {
    /// The tenant's VAPID key in base64url, which a browser takes as `applicationServerKey`.
    pub public_key: String,
    /// What the caller's device is told, or null if it has no subscription.
    pub detail: Option<Detail>,
}
