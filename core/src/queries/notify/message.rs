//! The message that a webhook is sent. It points to the request, and never holds a credential or any text
//! that an agent wrote.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::api::review_path;
use crate::base::root_key::hmac;
use crate::model::{AuditEvent, DeliveryId, Event, Format, Request, Webhook};
use crate::state::{View, table};
use crate::{IdKey, Name, Result, Secret, Timestamp};

/// One HTTP POST that is ready to send.
#[derive(Debug)]
pub struct WebhookMessage {
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    pub body: String,
}

impl WebhookMessage {
    /// The message for a queued delivery. Its links start with `public_url`.
    pub fn for_delivery(
        view: View<'_>,
        id_key: &IdKey,
        id: DeliveryId,
        webhook_name: &Name,
        public_url: &str,
        now: Timestamp,
    ) -> Result<Self> {
        let tenant = view.tenant()?;
        let webhook = view.require(table::WEBHOOKS, webhook_name)?;
        let (event, kind) = view.delivery_event(id)?;
        let request = view.find_request(event.request)?.ok_or_else(Request::not_found)?;

        let path = review_path(&tenant.name, request.id);
        let body = match webhook.config.settings.format {
            Format::Standard => standard_body(kind, &event, &request, &path),
            Format::Slack => slack_body(kind, &event, &request, &format!("{public_url}{path}")),
        };
        let message_id = id.to_opaque(id_key, view.tenant_id, tenant.restore_epoch);
        Ok(Self::sign(&webhook, &message_id, &body, now))
    }

    /// A message that is about no request, for testing a webhook.
    pub fn for_test(webhook: &Webhook, message_id: &str, now: Timestamp) -> Self {
        let body = match webhook.config.settings.format {
            Format::Standard => envelope("WEBHOOK_TEST", now, json!({})),
            Format::Slack => json!({"text": "This is a test from countersign."}),
        };
        Self::sign(webhook, message_id, &body, now)
    }

    /// Adds the headers that Standard Webhooks specifies.
    fn sign(webhook: &Webhook, message_id: &str, body: &Value, now: Timestamp) -> Self {
        let target = webhook.config.target.clone();
        let body = body.to_string();
        let timestamp = now.seconds().to_string();
        let mac =
            hmac(&webhook.config.signing_key.0, &[format!("{message_id}.{timestamp}.{body}").as_bytes()]);

        let mut headers: Vec<_> = target.headers.into_iter().collect();
        headers.extend([
            ("content-type".into(), "application/json".into()),
            ("webhook-id".into(), message_id.into()),
            ("webhook-timestamp".into(), timestamp.into()),
            ("webhook-signature".into(), format!("v1,{}", BASE64_STANDARD.encode(mac)).into()),
        ]);
        Self { url: target.url, headers, body }
    }
}

fn envelope(kind: &str, at: Timestamp, data: Value) -> Value {
    json!({
        "schema": 1,
        "type": kind,
        "timestamp": at,
        "data": data,
        "notification_only": true,
        "proof_eligible": false,
    })
}

fn standard_body(kind: AuditEvent, event: &Event, request: &Request, review_path: &str) -> Value {
    let data = json!({
        "id": request.id,
        "digest": request.digest,
        "status": event.status,
        "action_class": request.verdict.terms.action_class,
        "risk_tier": request.verdict.terms.risk_tier,
        "mode": request.mode,
        "effective_mode": event.effective_mode,
        "quorum": {"required": event.required, "received": event.received},
        "created_at": request.created_at,
        "expires_at": event.expires_at,
        "review_path": review_path,
    });
    envelope(kind.as_str(), event.at, data)
}

fn slack_body(kind: AuditEvent, event: &Event, request: &Request, review_url: &str) -> Value {
    let headline = match kind {
        AuditEvent::RequestCreated => "A request needs approval".to_owned(),
        AuditEvent::DecisionRecorded => "A vote was cast on a request".to_owned(),
        _ => format!("A request was {}", event.status),
    };
    let terms = &request.verdict.terms;
    let text = format!(
        "{headline}: {} risk, {}, {} of {} approvals. <{review_url}|Review it>",
        terms.risk_tier, terms.action_class, event.received, event.required
    );
    json!({"text": text})
}
