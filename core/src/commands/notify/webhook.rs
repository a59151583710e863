//! Validating, creating, disabling and deleting webhooks, and rotating their secrets.

use url::Url;

use crate::api::{RotateSecretBody, WebhookSpec};
use crate::base::SecretKey;
use crate::base::text::quote;
use crate::base::time::DAY;
use crate::commands::audit;
use crate::commands::outbox::webhooks;
use crate::model::{
    AuditEvent, Change, ChangeEffect, Channel, Detail, EVENTS_FOR_PEOPLE, Entry, Format, PreviousKey,
    WEBHOOK_EVENTS, Webhook, WebhookConfig, WebhookSettings, WebhookTarget,
};
use crate::state::{Txn, table};
use crate::{Digest, Error, IdKey, Name, Result, Secret, Serial, TenantId};

/// The most webhooks that a tenant may have. One command queues an event for all of them.
const MAX_WEBHOOKS: usize = 32;
/// The most bytes in a webhook's URL and headers together.
const MAX_TARGET_SIZE: usize = 8192;

/// For how many seconds a rotated secret goes on signing, by default and at most.
const DEFAULT_OVERLAP: u64 = DAY;
const MAX_OVERLAP: u64 = 30 * DAY;

/// The headers that frame or sign a message, which a tenant may not set.
const RESERVED_HEADERS: [&str; 8] = [
    "host",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
];

/// Validates a webhook, and separates its secrets from its settings.
pub fn prepare_webhook(
    spec: WebhookSpec,
    id_key: &IdKey,
    tenant: TenantId,
    signing_key: &[u8; 32],
) -> Result<WebhookConfig> {
    let url = Url::parse(spec.url.expose())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::invalid("url: use an http or https URL"))?;
    let headers = spec.headers.unwrap_or_default();
    let headers_size: usize = headers.iter().map(|(name, value)| name.len() + value.expose().len()).sum();
    if url.as_str().len() + headers_size > MAX_TARGET_SIZE {
        return Err(Error::invalid(format!(
            "the url and headers take at most {MAX_TARGET_SIZE} bytes together"
        )));
    }
    for (name, value) in &headers {
        check_header(name, value)?;
    }

    let url_hash = Digest::of_parts(&[&tenant.0, url.as_str().as_bytes()]);
    let format = spec.format.unwrap_or(Format::Standard);
    let settings = WebhookSettings {
        origin: url.origin().ascii_serialization(),
        destination: id_key.keyed_hash("destination", &url_hash.0),
        events: resolve_events(spec.events, format)?,
        format,
        detail: spec.detail.filter(|&detail| detail != Detail::Metadata),
        header_names: headers.keys().cloned().collect(),
    };
    let target = WebhookTarget { url: url.as_str().into(), headers };
    Ok(WebhookConfig { settings, target, signing_key: SecretKey(*signing_key) })
}

fn check_header(name: &str, value: &Secret) -> Result<()> {
    let is_valid = !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        && !RESERVED_HEADERS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
        && value.expose().bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if !is_valid {
        let name = quote(name);
        return Err(Error::invalid(format!(
            "headers: {name} is reserved, or it or its value is not plain ASCII"
        )));
    }
    Ok(())
}

fn resolve_events(requested: Option<Vec<AuditEvent>>, format: Format) -> Result<Vec<AuditEvent>> {
    let mut events = requested.unwrap_or_else(|| match format {
        Format::Standard => WEBHOOK_EVENTS.to_vec(),
        Format::Slack => EVENTS_FOR_PEOPLE.to_vec(),
    });
    events.sort_unstable();
    events.dedup();
    if events.is_empty() || events.iter().any(|event| !WEBHOOK_EVENTS.contains(event)) {
        let known = WEBHOOK_EVENTS.map(AuditEvent::as_str).join(", ");
        return Err(Error::invalid(format!("events: name one or more of {known}")));
    }
    Ok(events)
}

/// Creates a webhook, or replaces one while keeping its queue and its signing key.
pub(crate) fn put_webhook(txn: &mut Txn<'_>, name: &Name, config: &WebhookConfig) -> Result<ChangeEffect> {
    name.require_unprefixed()?;
    let mut config = config.clone();
    let mut previous_key = None;
    let (serial, effect) = match txn.view().get(table::WEBHOOKS, name)? {
        Some(previous) => {
            config.signing_key = previous.config.signing_key;
            previous_key = previous.previous_key;
            // The queue of a disabled webhook may still be being drained.
            let serial = if previous.disabled_at.is_some() { txn.next_serial() } else { previous.serial };
            (serial, ChangeEffect::Done)
        }
        None if txn.view().rows(table::WEBHOOKS).keys().count() >= MAX_WEBHOOKS => {
            return Err(Error::conflict(format!(
                "a tenant has at most {MAX_WEBHOOKS} webhooks: delete one first"
            )));
        }
        None => (txn.next_serial(), ChangeEffect::Created),
    };

    let channels = &mut txn.tenant_mut().channels;
    channels.retain(|channel| channel.serial != serial);
    channels.push(Channel {
        serial,
        name: name.clone(),
        destination: config.settings.destination,
        events: config.settings.events.clone(),
    });
    txn.put(table::WEBHOOKS, name, &Webhook { serial, config, previous_key, disabled_at: None });
    Ok(effect)
}

pub fn prepare_rotation(name: Name, body: RotateSecretBody, signing_key: &[u8; 32]) -> Result<Change> {
    let overlap = body.overlap.unwrap_or(DEFAULT_OVERLAP);
    if overlap > MAX_OVERLAP {
        return Err(Error::invalid(format!("overlap: use at most {MAX_OVERLAP} seconds (30 days)")));
    }
    Ok(Change::RotateWebhookSecret { name, signing_key: SecretKey(*signing_key), overlap })
}

pub(crate) fn rotate_webhook_secret(
    txn: &mut Txn<'_>,
    name: &Name,
    new_key: &SecretKey,
    overlap: u64,
) -> Result<()> {
    let mut webhook = txn.view().webhook(name)?;
    let key = std::mem::replace(&mut webhook.config.signing_key, new_key.clone());
    webhook.previous_key = (overlap > 0).then(|| PreviousKey { key, until: txn.now.plus_seconds(overlap) });
    txn.put(table::WEBHOOKS, name, &webhook);
    Ok(())
}

pub(super) fn disable_webhook(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let webhook = Webhook { disabled_at: Some(txn.now), ..txn.view().require(table::WEBHOOKS, name)? };
    txn.put(table::WEBHOOKS, name, &webhook);
    audit::append(txn, Entry { channel: Some(name.to_label()), ..Entry::new(AuditEvent::WebhookDisabled) });
    close_channel(txn, webhook.serial)
}

pub(crate) fn delete_webhook(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let serial = txn.view().webhook(name)?.serial;
    txn.remove(table::WEBHOOKS, name);
    close_channel(txn, serial)
}

fn close_channel(txn: &mut Txn<'_>, serial: Serial) -> Result<()> {
    txn.tenant_mut().channels.retain(|channel| channel.serial != serial);
    webhooks::drain(txn, serial)
}
