//! The routes of webhooks, their deliveries, and Web Push.

use countersign_core::api::{EmptyBody, Retried, RotatedSecret, WebhookInfo};
use countersign_core::base::json::parse_body;
use countersign_core::base::token::mint_webhook_secret;
use countersign_core::commands::notify::{SubscribePush, prepare_rotation, prepare_webhook};
use countersign_core::machine::AuthenticatedOperation;
use countersign_core::model::{Change, ChangeEffect, DeliveryId, DeliveryState, Resource};
use countersign_core::queries::notify;
use countersign_core::{Name, Result};

use crate::server::api::{ApiCall, HttpResponse};

pub async fn list_webhooks(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&call.context.read(|view| notify::list_webhooks(view, call.principal()))?))
}

pub async fn get_webhook(call: ApiCall) -> Result<HttpResponse> {
    let name: Name = call.existing(0)?;
    let etag = call.etag(Resource::Webhook(name.clone()))?;
    let webhook = call.context.read(|view| notify::get_webhook(view, call.principal(), &name))?;
    Ok(HttpResponse::json(&WebhookInfo::of_stored(name, webhook)).with_etag(etag))
}

pub async fn put_webhook(call: ApiCall) -> Result<HttpResponse> {
    let name = call.param::<Name>(0);
    let tenant = call.context.tenant_id();
    let signing_key = call.context.node_context().host.random();
    let change = call.change(move |body, _, node| {
        let name = name?;
        let config = prepare_webhook(parse_body(body)?, node.id_key()?, tenant, &signing_key)?;
        let webhook = WebhookInfo::new(name.clone(), config.settings.clone());
        Ok((Change::PutWebhook { name, config }, webhook))
    });
    let (outcome, mut webhook) = change.await?;

    // A webhook that is replaced keeps its signing key.
    if outcome.effect == ChangeEffect::Created {
        webhook.secret = Some(mint_webhook_secret(&signing_key));
    }
    Ok(HttpResponse::for_change(outcome, webhook))
}

pub async fn rotate_webhook_secret(call: ApiCall) -> Result<HttpResponse> {
    let name = call.existing(0);
    let change = call.change(|body, _, node| {
        let signing_key = node.host.random();
        let rotated = RotatedSecret { secret: mint_webhook_secret(&signing_key) };
        Ok((prepare_rotation(name?, parse_body(body)?, &signing_key)?, rotated))
    });
    let (outcome, rotated) = change.await?;
    Ok(HttpResponse::for_change(outcome, rotated))
}

pub async fn delete_webhook(call: ApiCall) -> Result<HttpResponse> {
    let change = call.existing(0).map(|name| Change::DeleteWebhook { name });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}

pub async fn test_webhook(call: ApiCall) -> Result<HttpResponse> {
    call.json::<EmptyBody>().await?;
    Ok(HttpResponse::json(&call.context.test_webhook(&call.existing(0)?).await?))
}

pub async fn list_deliveries(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let id_key = call.context.node_context().id_key()?.clone();
    let integrity_failed = call.context.check_integrity().is_err();
    call.context
        .scan_unchecked(move |view, caller| {
            let deliveries =
                notify::list_deliveries(view, &id_key, &caller.principal, &query, integrity_failed)?;
            Ok(HttpResponse::json(&deliveries))
        })
        .await
}

pub async fn retry_delivery(call: ApiCall) -> Result<HttpResponse> {
    call.json::<EmptyBody>().await?;
    let opaque_id = &call.path_params[0];
    let id =
        DeliveryId::from_opaque(call.context.node_context().id_key()?, call.context.tenant_id(), opaque_id)?;
    call.context.check_disk()?;
    call.context.execute(AuthenticatedOperation::RetryDelivery(id)).await?;
    Ok(HttpResponse::json(&Retried { id: opaque_id.clone(), state: DeliveryState::Queued }))
}

pub async fn get_push(call: ApiCall) -> Result<HttpResponse> {
    let etag = call.etag(Resource::Push(call.context.caller.device_key()))?;
    Ok(HttpResponse::json(&call.context.push_info()?).with_etag(etag))
}

pub async fn subscribe_push(call: ApiCall) -> Result<HttpResponse> {
    let subscribe = SubscribePush::prepare(call.json().await?, call.head.precondition()?)?;
    call.context.check_disk()?;
    call.context.execute(AuthenticatedOperation::SubscribePush(Box::new(subscribe))).await?;
    get_push(call).await
}

pub async fn unsubscribe_push(call: ApiCall) -> Result<HttpResponse> {
    call.context.execute(AuthenticatedOperation::UnsubscribePush).await?;
    Ok(HttpResponse::no_content())
}
