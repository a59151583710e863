//! A tenant's webhooks. The URL and headers are secrets, since many services put a token in them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::delivery::{self, ANNOUNCED, Channel};
use super::wire::{WebhookInfo, WebhookList, WebhookSettings, WebhookSpec};
use crate::identity::{Principal, Role, Serial};
use crate::name::quote;
use crate::state::{Txn, View, table};
use crate::vault::Concealed;
use crate::{Code, Digest, Name, Result, Secret, TenantId, Vault, words};

/// The most webhooks of one tenant. Each event is queued for every one in the same step.
const WEBHOOK_LIMIT: usize = 32;
/// The most bytes in a webhook's URL and headers together.
const TARGET_LIMIT: usize = 8192;

/// Headers that say how the message is framed or signed.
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

words! {
    pub enum Format {
        Standard = "standard",
        Slack = "slack",
    }
}

/// The URL and headers of a webhook.
pub(super) type Target = (Secret, BTreeMap<String, Secret>);

/// A webhook as its owner set it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewWebhook {
    pub shown: WebhookSettings,
    pub(super) target: Concealed,
    /// The key that signs its messages. A webhook that is replaced keeps its first one.
    pub(super) key: Concealed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Webhook {
    pub serial: Serial,
    pub settings: NewWebhook,
}

/// A signing key as Standard Webhooks spells it.
pub fn mint_webhook_secret(key: &[u8; 32]) -> Secret {
    format!("whsec_{}", BASE64_STANDARD.encode(key)).into()
}

impl NewWebhook {
    pub fn prepare(spec: WebhookSpec, vault: &Vault, tenant: TenantId, key: &[u8; 32]) -> Result<Self> {
        let url =
            url::Url::parse(spec.url.expose()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Code::Invalid.because("url: use an http or https URL"))?;
        let headers = spec.headers.unwrap_or_default();
        let size: usize = headers.iter().map(|(name, value)| name.len() + value.expose().len()).sum();
        if size + url.as_str().len() > TARGET_LIMIT {
            return Code::Invalid
                .refuse(format!("the url and headers take at most {TARGET_LIMIT} bytes together"));
        }
        for (name, value) in &headers {
            let sound = !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                && !RESERVED_HEADERS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
                && value.expose().bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
            if !sound {
                return Code::Invalid.refuse(format!(
                    "headers: {} is reserved, or it or its value is not plain ASCII",
                    quote(name)
                ));
            }
        }
        let mut events = spec.events.unwrap_or_else(|| ANNOUNCED.to_vec());
        events.sort_unstable();
        events.dedup();
        if events.is_empty() || events.iter().any(|event| !ANNOUNCED.contains(event)) {
            return Code::Invalid.refuse(format!(
                "events: name one or more of {}",
                ANNOUNCED.map(|event| event.as_str()).join(", ")
            ));
        }
        let shown = WebhookSettings {
            origin: url.origin().ascii_serialization(),
            destination: vault
                .hash("destination", Digest::of_parts(&[&tenant.0, url.as_str().as_bytes()]).0.as_slice()),
            events,
            format: spec.format.unwrap_or(Format::Standard),
            header_names: headers.keys().cloned().collect(),
        };
        let target: Target = (url.as_str().into(), headers);
        Ok(Self { shown, target: vault.conceal(tenant, &target), key: vault.conceal(tenant, key) })
    }
}

fn named(view: View<'_>, name: &Name) -> Result<Webhook> {
    view.get(table::WEBHOOKS, name)?
        .ok_or_else(|| Code::NotFound.because(format!("there is no webhook {name}")))
}

/// Creates or replaces a webhook. Says whether it is new.
pub(crate) fn put_webhook(txn: &mut Txn<'_>, name: &Name, new: &NewWebhook) -> Result<bool> {
    let before = txn.view().get(table::WEBHOOKS, name)?;
    let created = before.is_none();
    if created && txn.view().rows(table::WEBHOOKS).up_to(WEBHOOK_LIMIT)?.len() == WEBHOOK_LIMIT {
        return Code::Conflict
            .refuse(format!("a tenant has at most {WEBHOOK_LIMIT} webhooks: delete one first"));
    }
    let (serial, key) =
        before.map_or_else(|| (txn.next_serial(), new.key.clone()), |old| (old.serial, old.settings.key));
    txn.put(table::WEBHOOKS, name, &Webhook { serial, settings: NewWebhook { key, ..new.clone() } });
    let WebhookSettings { events, destination, .. } = new.shown.clone();
    delivery::open_channel(txn, Channel { serial, name: name.clone(), destination, events });
    Ok(created)
}

pub(crate) fn delete_webhook(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let serial = named(txn.view(), name)?.serial;
    txn.remove(table::WEBHOOKS, name);
    delivery::close_channel(txn, serial)
}

pub fn find_webhook(view: View<'_>, reader: &Principal, name: &Name) -> Result<Webhook> {
    reader.need_everywhere(Role::Owner)?;
    named(view, name)
}

pub fn list_webhooks(view: View<'_>, reader: &Principal) -> Result<WebhookList> {
    reader.need_everywhere(Role::Owner)?;
    let rows = view.rows(table::WEBHOOKS).map(|row| {
        row.map(|(name, webhook)| WebhookInfo { name, settings: webhook.settings.shown, secret: None })
    });
    Ok(WebhookList { webhooks: rows.collect::<Result<_>>()?, next: None })
}
