//! The routes of grants and remembered decisions.

use countersign_core::Result;
use countersign_core::api::{GrantInfo, GrantSpec};
use countersign_core::base::json::parse_body;
use countersign_core::model::{Change, ChangeEffect, NewGrant};
use countersign_core::queries::grant;

use crate::server::api::{ApiCall, HttpResponse};

pub async fn list(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let now = call.now();
    call.context
        .scan(move |view, caller| Ok(HttpResponse::json(&grant::list(view, &caller.principal, &query, now)?)))
        .await
}

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    let id = call.existing(0)?;
    let grant = call.context.read(|view| grant::get(view, call.principal(), id, call.now()))?;
    Ok(HttpResponse::json(&grant))
}

pub async fn create(call: ApiCall) -> Result<HttpResponse> {
    let change = call.change(|body, _, node| {
        let grant = NewGrant { id: node.host.new_id(), terms: parse_body::<GrantSpec>(body)?.into() };
        Ok((Change::CreateGrant(grant), ()))
    });
    let (outcome, ()) = change.await?;
    let ChangeEffect::Grant(grant) = outcome.effect.clone() else { return Err(outcome.effect.unexpected()) };
    Ok(HttpResponse::for_change(outcome, GrantInfo::from(*grant)))
}

pub async fn revoke(call: ApiCall) -> Result<HttpResponse> {
    let change = call.existing(0).map(|id| Change::RevokeGrant { id });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}
