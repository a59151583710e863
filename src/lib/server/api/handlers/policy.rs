//! The routes of the policy.

use countersign_core::Result;
use countersign_core::api::PolicyVersion;
use countersign_core::commands::admin::prepare;
use countersign_core::commands::policy_preview::preview_policy;
use countersign_core::model::ChangeEffect;
use countersign_core::queries::approval::replay_policy;
use countersign_core::queries::policy::{self, PolicyText};
use hyper::header;

use crate::server::api::{ApiCall, HttpResponse};

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let PolicyText { text, version } =
        call.context.scan(move |view, caller| policy::get(view, &caller.principal, &query)).await?;
    Ok(HttpResponse::text(text).with_computed_header(header::ETAG, format!("\"{version}\"")))
}

pub async fn put(call: ApiCall) -> Result<HttpResponse> {
    let context = call.context.clone();
    let change = call.change(move |body, caller, _| {
        context.read(|view| prepare::set_policy(view, body, &caller.principal))
    });
    let (outcome, warnings) = change.await?;
    let ChangeEffect::Policy { version } = outcome.effect else { return Err(outcome.effect.unexpected()) };
    Ok(HttpResponse::for_change(outcome, PolicyVersion { version, warnings }))
}

pub async fn history(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let history = call.context.scan(move |view, caller| policy::history(view, &caller.principal, &query));
    Ok(HttpResponse::json(&history.await?))
}

pub async fn test(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&call.context.test_policy(call.body).await?))
}

pub async fn preview(ApiCall { context, body, .. }: ApiCall) -> Result<HttpResponse> {
    let host = context.node_context().host.clone();
    context.catch_up().await?;
    let preview =
        context.try_policy(move |view, caller| preview_policy(view, &body, &caller.principal, || host.now()));
    Ok(HttpResponse::json(&preview.await?))
}

pub async fn replay(ApiCall { context, head, body, .. }: ApiCall) -> Result<HttpResponse> {
    let query = head.query()?;
    let host = context.node_context().host.clone();
    let page = context
        .try_policy(move |view, caller| replay_policy(view, &body, &caller.principal, &query, || host.now()));
    Ok(HttpResponse::json(&page.await?))
}
