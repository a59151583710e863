//! The routes that submit, read, decide, consume, close and erase requests.

use std::future::ready;
use std::time::Duration;

use countersign_actors::{CallContext, ErasureOutcome, Subscription};
use countersign_core::api::{Approval, CancelBody, Proposed, WaitQuery, erase_path};
use countersign_core::model::Request;
use countersign_core::{Id, Result};
use futures_util::StreamExt as _;
use futures_util::stream::{iter, unfold};
use hyper::StatusCode;

use super::console::cookie::CREDENTIAL_HEADER;
use crate::server::api::authenticated::AGENT_HEADER;
use crate::server::api::response::KEEPALIVE_COMMENT;
use crate::server::api::{ApiCall, HttpResponse};

const STREAM_KEEPALIVE: Duration = Duration::from_secs(15);

fn request_id(call: &ApiCall) -> Result<Id> {
    call.param(0).map_err(|_| Request::not_found())
}

/// Encodes a request, on a blocking thread if its arguments are large.
fn encode(context: &CallContext, approval: Approval) -> impl Future<Output = Result<HttpResponse>> {
    context.offload_if_large(approval.arguments_size(), move || Ok(HttpResponse::json(&approval)))
}

pub async fn submit(call: ApiCall) -> Result<HttpResponse> {
    let idempotency_key = call.head.parse_header("idempotency-key")?;
    let agent_id = call.head.parse_header(AGENT_HEADER)?;
    let (approval, created) = call.context.submit(call.json().await?, idempotency_key, agent_id).await?;
    Ok(encode(&call.context, approval).await?.created_if(created))
}

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    let query: WaitQuery = call.head.query()?;
    let id = request_id(&call)?;
    // A long poll holds no permit, so it must not hold a body either.
    drop(call.body);
    let approval = call.context.get_request(id, query.duration()?).await?;
    encode(&call.context, approval).await
}

pub async fn list(call: ApiCall) -> Result<HttpResponse> {
    call.context.list(call.head.query()?, HttpResponse::json).await
}

pub async fn list_pending(call: ApiCall) -> Result<HttpResponse> {
    call.context.list_pending(call.head.query()?, HttpResponse::json).await
}

pub async fn stream(call: ApiCall) -> Result<HttpResponse> {
    // An unreadable id is treated like an unknown one, so the stream starts with `lagged`.
    let last_event_id = call.head.header("last-event-id").unwrap_or(Some("?")).filter(|id| !id.is_empty());
    let subscription = call.context.subscribe(last_event_id)?;

    let next = async |mut subscription: Subscription| Some((subscription.next().await.ok()?, subscription));
    let receives_events = call.agent_claim.receives_events();
    let frames = unfold(subscription, next).filter(move |_| ready(receives_events));

    // Firefox hands a response to the console only once its body has begun.
    let is_console = call.head.header(CREDENTIAL_HEADER)?.is_some();
    let opening = is_console.then_some(KEEPALIVE_COMMENT);
    Ok(HttpResponse::events(iter(opening).chain(frames), STREAM_KEEPALIVE))
}

pub async fn decide(call: ApiCall) -> Result<HttpResponse> {
    let (decided, _) = call.context.decide(call.signed_payload(&call.path_params[0])?).await?;
    Ok(HttpResponse::json(&decided))
}

pub async fn decide_batch(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&call.context.decide_batch(call.json().await?).await?))
}

pub async fn consume(call: ApiCall) -> Result<HttpResponse> {
    let consumed = call.context.consume(request_id(&call)?, call.body.clone()).await?;
    call.context
        .offload_if_large(consumed.request.arguments_size(), move || Ok(HttpResponse::json(&consumed)))
        .await
}

pub async fn report_outcome(call: ApiCall) -> Result<HttpResponse> {
    let body = call.json().await?;
    let approval = call.context.report_outcome(request_id(&call)?, body).await?;
    encode(&call.context, approval).await
}

pub async fn cancel(call: ApiCall) -> Result<HttpResponse> {
    let CancelBody { reason } = call.json().await?;
    let approval = call.context.cancel(request_id(&call)?, reason).await?;
    encode(&call.context, approval).await
}

pub async fn erase(call: ApiCall) -> Result<HttpResponse> {
    // The offline verifier looks for the id in the signed path, so the id must not be percent-encoded.
    let id = request_id(&call).ok().filter(|&id| call.head.path.eq_ignore_ascii_case(&erase_path(id)));
    let payload = call.signed_payload(&call.head.path)?;
    Ok(match call.context.erase(payload, id.ok_or_else(Request::not_found)).await? {
        ErasureOutcome::Erased(request) => HttpResponse::json(&request),
        ErasureOutcome::Proposed(approval) => {
            HttpResponse::json(&Proposed { approval }).with_status(StatusCode::ACCEPTED)
        }
    })
}

pub async fn end_session(call: ApiCall) -> Result<HttpResponse> {
    call.context.end_session(call.param(0)?).await?;
    Ok(HttpResponse::no_content())
}
