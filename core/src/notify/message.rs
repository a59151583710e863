//! What a webhook is sent: a pointer to the request, never a credential or anything an agent wrote.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::webhook::Target;
use super::{DeliveryId, Format, Webhook};
use crate::approval::{self, Request};
use crate::audit::AuditEvent;
use crate::state::{View, table};
use crate::vault::hmac;
use crate::{Name, Result, Secret, TenantId, Timestamp, Vault};

/// One HTTP POST, ready to send.
#[derive(Debug)]
pub struct Message {
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    pub body: String,
}

fn envelope(kind: &str, at: Timestamp, data: Value) -> Value {
    json!({"schema": 1, "type": kind, "timestamp": at, "data": data, "notification_only": true, "proof_eligible": false})
}

impl Message {
    /// The message of a queued delivery to the webhook `name`. Links start with `public_url`.
    pub fn of_delivery(
        view: View<'_>,
        vault: &Vault,
        (id, name): (DeliveryId, &Name),
        public_url: &str,
        now: Timestamp,
    ) -> Result<Self> {
        let (tenant, webhook) = (view.tenant()?, view.expect(table::WEBHOOKS, name)?);
        let (event, kind) = id.event(view)?;
        let request = approval::find(view, event.request)?.ok_or_else(Request::unknown)?;
        let (terms, review_path) = (&request.verdict.terms, approval::review_path(&tenant.name, request.id));
        let body = match webhook.settings.shown.format {
            Format::Standard => envelope(
                kind.as_str(),
                event.at,
                json!({
                    "id": request.id, "digest": request.digest, "status": event.status,
                    "action_class": terms.action_class, "risk_tier": terms.risk_tier,
                    "mode": request.mode, "effective_mode": event.effective_mode,
                    "quorum": {"required": event.required, "received": event.received},
                    "created_at": request.created_at, "expires_at": event.expires_at, "review_path": review_path,
                }),
            ),
            Format::Slack => {
                let news = match kind {
                    AuditEvent::RequestCreated => "A request needs approval".to_owned(),
                    AuditEvent::DecisionRecorded => "A vote was cast on a request".to_owned(),
                    _ => format!("A request was {}", event.status),
                };
                let (risk, class, votes, quorum) =
                    (terms.risk_tier, terms.action_class, event.received, event.required);
                json!({"text": format!("{news}: {risk} risk, {class}, {votes} of {quorum} approvals. <{public_url}{review_path}|Review it>")})
            }
        };
        Self::signed(
            &webhook,
            vault,
            view.tenant_id,
            &id.spell(vault, view.tenant_id, tenant.epoch),
            &body,
            now,
        )
    }

    /// A message that tells of no request, for trying a webhook out.
    pub fn of_test(
        webhook: &Webhook,
        vault: &Vault,
        tenant: TenantId,
        id: &str,
        now: Timestamp,
    ) -> Result<Self> {
        let body = match webhook.settings.shown.format {
            Format::Standard => envelope("WEBHOOK_TEST", now, json!({})),
            Format::Slack => json!({"text": "This is a test from countersign."}),
        };
        Self::signed(webhook, vault, tenant, id, &body, now)
    }

    /// Adds the headers of Standard Webhooks.
    fn signed(
        webhook: &Webhook,
        vault: &Vault,
        tenant: TenantId,
        id: &str,
        body: &Value,
        now: Timestamp,
    ) -> Result<Self> {
        let (url, headers): Target = vault.reveal(tenant, &webhook.settings.target)?;
        let key: [u8; 32] = vault.reveal(tenant, &webhook.settings.key)?;
        let (body, timestamp) = (body.to_string(), now.seconds().to_string());
        let signature = format!(
            "v1,{}",
            BASE64_STANDARD.encode(hmac(&key, &[format!("{id}.{timestamp}.{body}").as_bytes()]))
        );
        let own = [
            ("content-type", "application/json"),
            ("webhook-id", id),
            ("webhook-timestamp", &timestamp),
            ("webhook-signature", &signature),
        ];
        let headers =
            headers.into_iter().chain(own.map(|(name, value)| (name.to_owned(), value.into()))).collect();
        Ok(Self { url, headers, body })
    }
}
