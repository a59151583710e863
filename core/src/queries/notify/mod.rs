//! Reading webhooks and their deliveries, and building the messages that webhooks and devices are sent.

mod deliveries;
mod message;
mod push;
mod wording;

pub use self::deliveries::list_deliveries;
pub use self::message::{MessageContext, WebhookMessage};
pub use self::push::{Push, PushBatch, PushMessage, find_pushes, push_detail};
use crate::api::{WebhookInfo, WebhookList};
use crate::model::{Principal, Role, Webhook};
use crate::state::{View, table};
use crate::{Name, Result};

pub fn get_webhook(view: View<'_>, reader: &Principal, name: &Name) -> Result<Webhook> {
    reader.require_role_everywhere(Role::Owner)?;
    view.webhook(name)
}

pub fn list_webhooks(view: View<'_>, reader: &Principal) -> Result<WebhookList> {
    reader.require_role_everywhere(Role::Owner)?;
    let mut webhooks = Vec::new();
    for row in view.rows(table::WEBHOOKS) {
        let (name, webhook) = row?;
        webhooks.push(WebhookInfo::of_stored(name, webhook));
    }
    Ok(WebhookList { webhooks, next: None })
}
