//! The routes of tenants, which owners of the tenant `default` manage.

use std::sync::Arc;

use countersign_actors::ChangeOutcome;
use countersign_core::admin::{Change, Enacted};
use countersign_core::approval::receipt::KeySet;
use countersign_core::identity::wire::{TenantInfo, TenantList, TenantSpec};
use countersign_core::identity::{Listing, TenantKey, find_listing, list_tenants};
use countersign_core::json::read_body;
use countersign_core::{Code, Name, Result};
use futures_util::StreamExt as _;
use hyper::StatusCode;

use super::{Api, Call, Keyed, Reply};

/// How many tenants' usage is asked for at once.
const AT_ONCE: usize = 256;

pub async fn list(call: Keyed) -> Result<Reply> {
    Listing::need_operator(call.context.tenant_id(), call.principal())?;
    let (query, node) = (call.head.query()?, &call.api.node);
    let (listings, next) = call.context.scan(move |view, _| list_tenants(view, &query)).await?;
    let tenants = futures_util::stream::iter(listings)
        .map(|listing| node.tenant_info(listing))
        .buffered(AT_ONCE)
        .collect()
        .await;
    Ok(Reply::json(&TenantList { tenants, next }))
}

pub async fn show(call: Keyed) -> Result<Reply> {
    Listing::need_operator(call.context.tenant_id(), call.principal())?;
    let name = call.named(0)?;
    Ok(Reply::json(&call.api.node.tenant_info(call.context.read(|view| find_listing(view, &name))?).await))
}

fn listing_of<T>(changed: &ChangeOutcome<T>) -> Result<&Listing> {
    match &changed.enacted {
        Enacted::Tenant(listing) => Ok(listing),
        other => {
            Code::Unavailable.refuse(format!("the state machine gave another kind of answer: {other:?}"))
        }
    }
}

pub async fn put(call: Keyed) -> Result<Reply> {
    let (name, tenant, node) = (call.param::<Name>(0), call.context.tenant_id(), call.api.node.clone());
    let changed = call.change(move |body, caller, _| {
        let (name, spec) = (name?, read_body::<TenantSpec>(body)?);
        Listing::need_operator(tenant, &caller.principal)?;
        Ok((Change::PutTenant { new: Box::new(node.new_directory_entry(name.clone())?), name, spec }, ()))
    });
    let changed = changed.await?;
    let (listing, node) = (listing_of(&changed)?.clone(), &call.api.node);
    if changed.approval.is_some() {
        return Reply::changed(&changed, &TenantInfo::new(listing, None));
    }
    let info =
        TenantInfo { owner: node.apply_directory_entry(&listing).await?, ..node.tenant_info(listing).await };
    let reply = Reply::json(&info).created_if(info.owner.is_some());
    Ok(if info.moving_to.is_some() { reply.with_status(StatusCode::ACCEPTED) } else { reply })
}

pub async fn delete(call: Keyed) -> Result<Reply> {
    let changed = call.remove(call.named(0).map(|name| Change::DeleteTenant { name })).await?;
    if changed.approval.is_none() {
        call.api.node.apply_directory_entry(listing_of(&changed)?).await?;
    }
    Reply::removed(&changed)
}

pub async fn jwks(api: Arc<Api>, call: Call) -> Result<Reply> {
    let name = call.params[0].parse().map_err(|_| Code::NotFound.because("there is no such tenant"))?;
    let Listing { id, signing_key, .. } = api.node.read_directory(|view| find_listing(view, &name)).await?;
    Ok(Reply::json(&KeySet::from(&TenantKey::open(&api.node.context.vault, id, &name, &signing_key)?)))
}
