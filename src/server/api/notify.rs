//! The routes of webhooks and their deliveries.

use countersign_core::admin::{Change, Enacted};
use countersign_core::identity::wire::Nothing;
use countersign_core::json::read_body;
use countersign_core::machine::Called;
use countersign_core::notify::wire::WebhookInfo;
use countersign_core::notify::{
    DeliveryId, DeliveryState, NewWebhook, list_deliveries, list_webhooks, mint_webhook_secret,
};
use countersign_core::{Name, Result};

use super::{Keyed, Reply};

pub async fn list(call: Keyed) -> Result<Reply> {
    Ok(Reply::json(&call.context.read(|view| list_webhooks(view, call.principal()))?))
}

pub async fn put(call: Keyed) -> Result<Reply> {
    let (name, tenant, key) =
        (call.param::<Name>(0), call.context.tenant_id(), call.context.node_context().host.random());
    let changed = call.change(move |body, _, node_context| {
        let (name, webhook) =
            (name?, NewWebhook::prepare(read_body(body)?, &node_context.vault, tenant, &key)?);
        let info = WebhookInfo { name: name.clone(), settings: webhook.shown.clone(), secret: None };
        Ok((Change::PutWebhook { name, webhook }, info))
    });
    let changed = changed.await?;
    let secret = (changed.enacted == Enacted::Created).then(|| mint_webhook_secret(&key));
    Reply::changed(&changed, &WebhookInfo { secret, ..changed.reply_data.clone() })
}

pub async fn delete(call: Keyed) -> Result<Reply> {
    Reply::removed(&call.remove(call.named(0).map(|name| Change::DeleteWebhook { name })).await?)
}

pub async fn test(call: Keyed) -> Result<Reply> {
    call.json::<Nothing>().await?;
    Ok(Reply::json(&call.context.test_webhook(&call.named(0)?).await?))
}

pub async fn deliveries(call: Keyed) -> Result<Reply> {
    let (query, vault, blocked) = (
        call.head.query()?,
        call.context.node_context().vault.clone(),
        call.context.check_integrity().is_err(),
    );
    call.context
        .scan_unchecked(move |view, caller| {
            Ok(Reply::json(&list_deliveries(view, &vault, &caller.principal, &query, blocked)?))
        })
        .await
}

pub async fn retry(call: Keyed) -> Result<Reply> {
    call.json::<Nothing>().await?;
    call.context
        .execute(Called::RetryDelivery(DeliveryId::read(
            &call.context.node_context().vault,
            call.context.tenant_id(),
            &call.params[0],
        )?))
        .await?;
    Ok(Reply::json(&serde_json::json!({"id": call.params[0], "state": DeliveryState::Queued})))
}
