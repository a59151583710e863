//! The routes that suspend and resume agents.

use countersign_core::api::EmptyBody;
use countersign_core::base::json::parse_body;
use countersign_core::commands::admin::prepare;
use countersign_core::model::Change;
use countersign_core::queries::suspension;
use countersign_core::{Error, Name, Result};

use crate::server::api::{ApiCall, HttpResponse};

pub async fn list(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    call.context
        .compute(move |view, caller| {
            Ok(HttpResponse::json(&suspension::list(view, &caller.principal, &query)?))
        })
        .await
}

pub async fn suspend(call: ApiCall) -> Result<HttpResponse> {
    change(call, prepare::suspend).await
}

pub async fn resume(call: ApiCall) -> Result<HttpResponse> {
    change(call, |principal, body| {
        let EmptyBody {} = parse_body(body)?;
        Ok(Change::Resume { principal })
    })
    .await
}

/// The path names a principal, which may be a peer, unless the change applies to every agent.
async fn change(call: ApiCall, parse: fn(Option<Name>, &[u8]) -> Result<Change>) -> Result<HttpResponse> {
    let principal = call.path_params.first().map(|name| Name::parse_principal(name)).transpose();
    let change = call.change(move |body, _, _| {
        let principal = principal.map_err(|refusal| Error::not_found(refusal.message))?;
        Ok((parse(principal.clone(), body)?, principal))
    });
    let (outcome, principal) = change.await?;

    let state = call.context.read(|view| suspension::state(view, principal.as_ref()))?;
    Ok(HttpResponse::for_change(outcome, state))
}
