//! The message that a webhook is sent. It points to the request, and never holds a credential. It holds text
//! that an agent wrote only with `"detail": "call"`, and then where no receiver reads it as markup.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::wording::{CallDetail, headline, status_line};
use crate::api::review_path;
use crate::base::root_key::hmac;
use crate::base::text::shorten;
use crate::model::{AuditEvent, DeliveryId, Detail, Event, Format, Principal, Request, Webhook};
use crate::state::View;
use crate::{IdKey, Result, Secret, Timestamp};

/// Slack refuses a section of more than 3,000 characters, and may count one of ours as two.
const MAX_SLACK_SECTION_CHARS: usize = 1400;

/// One HTTP POST that is ready to send.
#[derive(Debug)]
pub struct WebhookMessage {
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    pub body: String,
}

/// What a message needs from the node.
#[derive(Clone, Copy)]
pub struct MessageContext<'a> {
    pub id_key: &'a IdKey,
    /// The start of its links.
    pub public_url: &'a str,
    pub now: Timestamp,
    /// The tenant's roster. Only a message with the call's detail uses it.
    pub voters: &'a [Principal],
}

impl WebhookMessage {
    /// The message for a queued delivery.
    pub fn for_delivery(
        view: View<'_>,
        id: DeliveryId,
        webhook: &Webhook,
        context: MessageContext<'_>,
    ) -> Result<Self> {
        let MessageContext { id_key, public_url, now, voters } = context;
        let tenant = view.tenant()?;
        let (event, kind) = view.delivery_event(id)?;
        let request = view.find_request(event.request)?.ok_or_else(Request::not_found)?;

        let has_detail = webhook.config.settings.detail == Some(Detail::Call);
        let call = has_detail.then(|| CallDetail::of(view, &request, voters)).transpose()?;
        let path = review_path(&tenant.name, request.id);
        let body = match webhook.config.settings.format {
            Format::Standard => standard_body(kind, &event, &request, call, &path),
            Format::Slack => slack_body(kind, &event, &request, call, &format!("{public_url}{path}")),
        };
        let message_id = id.to_opaque(id_key, view.tenant_id, tenant.restore_epoch);
        Ok(Self::sign(webhook, &message_id, &body, now))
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
        let signed = format!("{message_id}.{timestamp}.{body}");
        let previous = webhook.previous_key.iter().filter(|previous| now < previous.until);
        let signatures: Vec<_> = [&webhook.config.signing_key]
            .into_iter()
            .chain(previous.map(|previous| &previous.key))
            .map(|key| format!("v1,{}", BASE64_STANDARD.encode(hmac(&key.0, &[signed.as_bytes()]))))
            .collect();

        let mut headers: Vec<_> = target.headers.into_iter().collect();
        headers.extend([
            ("content-type".into(), "application/json".into()),
            ("webhook-id".into(), message_id.into()),
            ("webhook-timestamp".into(), timestamp.into()),
            ("webhook-signature".into(), signatures.join(" ").into()),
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

fn standard_body(
    kind: AuditEvent,
    event: &Event,
    request: &Request,
    call: Option<CallDetail>,
    review_path: &str,
) -> Value {
    let mut data = json!({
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
    if let Some(call) = call {
        data["call"] = json!(call);
    }
    envelope(kind.as_str(), event.at, data)
}

/// Slack shows `blocks` in the channel, and `text` in notifications.
fn slack_body(
    kind: AuditEvent,
    event: &Event,
    request: &Request,
    call: Option<CallDetail>,
    review_url: &str,
) -> Value {
    let summary = format!(
        "{}: {}.",
        headline(kind, event.status),
        status_line(request, event.received, event.required)
    );
    let mut text = format!("{summary} <{review_url}|Review it>");
    let mut paragraphs = vec![summary];
    if let Some(call) = call {
        text = format!("{text}\n{}", escape_for_slack(&call.first_line()));
        paragraphs.push(call.first_line());
        paragraphs.push(slack_facts(&call));
    }

    let plain = |text: &str| json!({"type": "plain_text", "text": text, "emoji": false});
    let mut blocks: Vec<_> =
        paragraphs.iter().map(|text| json!({"type": "section", "text": plain(text)})).collect();
    let button = json!({"type": "button", "text": plain("Review"), "url": review_url, "action_id": "review"});
    blocks.push(json!({"type": "actions", "elements": [button]}));
    json!({"text": text, "blocks": blocks, "parse": "none", "unfurl_links": false, "unfurl_media": false})
}

fn slack_facts(call: &CallDetail) -> String {
    let mut lines = vec![format!("Rule: {}", call.rule)];
    lines.extend(call.amount.map(|amount| format!("Amount: {amount}")));
    if !call.candidates.is_empty() {
        lines.push(format!("Can still vote: {}", call.candidates.join(", ")));
    }
    shorten(&lines.join("\n"), MAX_SLACK_SECTION_CHARS)
}

/// These three characters make Slack's mentions and links.
fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
