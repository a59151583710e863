//! The routes of the policy.

use countersign_core::Result;
use countersign_core::api::PolicyVersion;
use countersign_core::commands::admin::prepare;
use countersign_core::model::ChangeEffect;
use countersign_core::queries::policy::{self, PolicyText};
use hyper::header;

use crate::server::api::{ApiCall, HttpResponse};

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    let PolicyText { text, version } =
        call.context.scan(|view, caller| policy::get(view, &caller.principal)).await?;
    Ok(HttpResponse::text(text).with_computed_header(header::ETAG, format!("\"{version}\"")))
}

pub async fn put(call: ApiCall) -> Result<HttpResponse> {
    let (outcome, ()) =
        call.change(|body, caller, _| Ok((prepare::set_policy(body, &caller.principal)?, ()))).await?;
    let ChangeEffect::Policy { version } = outcome.effect else { return Err(outcome.effect.unexpected()) };
    Ok(HttpResponse::for_change(outcome, PolicyVersion { version }))
}

pub async fn test(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&call.context.test_policy(call.body).await?))
}
