//! The JSON of the webhook and delivery routes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PageSize;
use crate::model::{AuditEvent, DeliveryState, Detail, Format, Webhook, WebhookSettings};
use crate::{Digest, Id, Label, Name, Secret, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookSpec {
    pub url: Secret,
    /// The default is every event that a webhook can subscribe to. For Slack, it is those that need a person.
    pub events: Option<Vec<AuditEvent>>,
    pub format: Option<Format>,
    pub headers: Option<BTreeMap<String, Secret>>,
    /// The default is `metadata`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateSecretBody {
    /// For how many seconds messages carry the old secret's signature too. The default is a day.
    pub overlap: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RotatedSecret {
    /// The new signing secret. It is shown only once.
    pub secret: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WebhookInfo {
    pub name: Name,
    /// The URL's scheme, host and port.
    pub origin: String,
    /// A keyed hash of the whole URL, which its deliveries also show.
    pub destination: Digest,
    pub events: Vec<AuditEvent>,
    pub format: Format,
    pub header_names: Vec<String>,
    pub detail: Option<Detail>,
    /// When its receiver answered 410. It is sent nothing until it is set again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled_at: Option<Timestamp>,
    /// The signing secret. It is shown only when the webhook is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

impl WebhookInfo {
    pub fn of_stored(name: Name, webhook: Webhook) -> Self {
        Self { disabled_at: webhook.disabled_at, ..Self::new(name, webhook.config.settings) }
    }

    pub fn new(name: Name, settings: WebhookSettings) -> Self {
        let WebhookSettings { origin, destination, events, format, header_names, detail } = settings;
        let detail = detail.or(Some(Detail::Metadata));
        Self {
            name,
            origin,
            destination,
            events,
            format,
            header_names,
            detail,
            disabled_at: None,
            secret: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WebhookList {
    pub webhooks: Vec<WebhookInfo>,
    pub next: Option<Name>,
}

/// The result of sending a test message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WebhookTest {
    pub delivered: bool,
    pub error: Option<Label>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliveryQuery {
    pub request: Option<Id>,
    pub state: Option<DeliveryState>,
    /// Whether the latest attempt failed, even if the delivery is still queued.
    pub failing: Option<bool>,
    #[schemars(range(min = 1, max = PageSize::STANDARD.max))]
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryInfo {
    /// This is also the `webhook-id` header of its message.
    pub id: String,
    pub request_id: Id,
    pub event: AuditEvent,
    pub state: DeliveryState,
    /// The webhook's name.
    pub channel: Option<Label>,
    pub destination: Option<Digest>,
    pub attempts: u32,
    pub error: Option<Label>,
    pub created_at: Timestamp,
    pub last_attempt_at: Option<Timestamp>,
    /// Whether its webhook still exists, so that it can be sent again.
    #[serde(default)]
    pub can_retry: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryList {
    pub deliveries: Vec<DeliveryInfo>,
    pub next: Option<String>,
}

/// A delivery that has been queued again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Retried {
    pub id: String,
    pub state: DeliveryState,
}
