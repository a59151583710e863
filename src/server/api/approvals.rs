//! The routes of a request's life.

use std::time::Duration;

use countersign_actors::CallContext;
use countersign_core::approval::Request;
use countersign_core::approval::wire::{Approval, CancelBody, WAIT_LIMIT, WaitQuery};
use countersign_core::{Code, Id, Result};
use serde::Serialize;

use super::keyed::AGENT_HEADER;
use super::{Keyed, Reply};

fn id_of(call: &Keyed) -> Result<Id> {
    call.param(0).map_err(|_| Request::unknown())
}

/// Encodes a reply that holds `request`'s arguments, where large ones hold up no other tenant.
fn holding<T: Serialize + Send + 'static>(
    context: &CallContext,
    reply: T,
    request: fn(&T) -> &Approval,
) -> impl Future<Output = Result<Reply>> {
    let bytes = request(&reply).arguments.as_ref().map_or(0, |arguments| arguments.as_str().len());
    context.offload_if_large(bytes, move || Ok(Reply::json(&reply)))
}

pub async fn submit(call: Keyed) -> Result<Reply> {
    let (key, agent_id) = (call.head.parse_header("idempotency-key")?, call.head.parse_header(AGENT_HEADER)?);
    let (request, created) = call.context.submit(call.json().await?, key, agent_id).await?;
    Ok(holding(&call.context, request, |it| it).await?.created_if(created))
}

pub async fn show(call: Keyed) -> Result<Reply> {
    let (wait, id) = (call.head.query::<WaitQuery>()?.wait.unwrap_or(0), id_of(&call)?);
    if wait > WAIT_LIMIT {
        return Code::Invalid
            .refuse(format!("wait: use at most {WAIT_LIMIT} seconds, and ask again after that"));
    }
    drop(call.body);
    holding(&call.context, call.context.show(id, Duration::from_secs(wait)).await?, |it| it).await
}

pub async fn list(call: Keyed) -> Result<Reply> {
    call.context.list(call.head.query()?, Reply::json).await
}

pub async fn pending(call: Keyed) -> Result<Reply> {
    call.context.list_pending(call.head.query()?, Reply::json).await
}

pub async fn decide(call: Keyed) -> Result<Reply> {
    Ok(Reply::json(&call.context.decide(call.signed(&call.params[0])?).await?.0))
}

pub async fn batch(call: Keyed) -> Result<Reply> {
    Ok(Reply::json(&call.context.decide_batch(call.json().await?).await?))
}

pub async fn consume(call: Keyed) -> Result<Reply> {
    holding(&call.context, call.context.consume(id_of(&call)?, call.body.clone()).await?, |it| &it.request)
        .await
}

pub async fn outcome(call: Keyed) -> Result<Reply> {
    let body = call.json().await?;
    holding(&call.context, call.context.report(id_of(&call)?, body).await?, |it| it).await
}

pub async fn cancel(call: Keyed) -> Result<Reply> {
    let CancelBody { reason } = call.json().await?;
    holding(&call.context, call.context.cancel(id_of(&call)?, reason).await?, |it| it).await
}

pub async fn end_session(call: Keyed) -> Result<Reply> {
    call.context.end_session(call.param(0)?).await.map(|()| Reply::empty())
}
