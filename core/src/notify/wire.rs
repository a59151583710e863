//! The JSON of the webhook and delivery routes, shared by the server and its clients.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeliveryState, Format};
use crate::audit::AuditEvent;
use crate::{Digest, Id, Label, Name, Secret, Timestamp};

/// `PUT /webhooks/{name}`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSpec {
    pub url: Secret,
    pub events: Option<Vec<AuditEvent>>,
    pub format: Option<Format>,
    pub headers: Option<BTreeMap<String, Secret>>,
}

/// What can be shown of a webhook.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebhookSettings {
    /// The URL's scheme, host and port.
    pub origin: String,
    /// A keyed hash of the whole URL, as on its deliveries.
    pub destination: Digest,
    pub events: Vec<AuditEvent>,
    pub format: Format,
    pub header_names: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebhookInfo {
    pub name: Name,
    #[serde(flatten)]
    pub settings: WebhookSettings,
    /// Shown once, when the webhook is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebhookList {
    pub webhooks: Vec<WebhookInfo>,
    pub next: Option<Name>,
}

/// The reply to `POST /webhooks/{name}/test`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebhookTest {
    pub delivered: bool,
    pub error: Option<Label>,
}

/// `GET /deliveries`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeliveryQuery {
    pub request: Option<Id>,
    pub state: Option<DeliveryState>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryInfo {
    /// Also the `webhook-id` of its message.
    pub id: String,
    pub request_id: Id,
    pub event: AuditEvent,
    pub state: DeliveryState,
    pub channel: Option<Label>,
    pub destination: Option<Digest>,
    pub attempts: u32,
    pub error: Option<Label>,
    pub created_at: Timestamp,
    pub last_attempt_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryList {
    pub deliveries: Vec<DeliveryInfo>,
    pub next: Option<String>,
}
