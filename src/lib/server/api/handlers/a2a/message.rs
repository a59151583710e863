//! Handles an incoming message. Its one data part is the body of a submit, or the body of a consume if the
//! message names a task. The data is parsed as strictly as in the HTTP API.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_actors::CallContext;
use countersign_core::api::SubmitBody;
use countersign_core::model::Request;
use countersign_core::{Digest, Error, Label, RefusalCode};

use super::json_rpc::{ErrorKind, RpcError};
use super::protocol::{IncomingMessage, IncomingPart, Task};
use super::task;
use super::watch::TaskWatcher;

/// Does what the message asks, without waiting for any vote.
pub async fn handle(
    message: IncomingMessage,
    context: Arc<CallContext>,
    agent_id: Option<Label>,
) -> Result<(TaskWatcher, Task), RpcError> {
    let data = only_data_part(message.parts)?;
    // In the protocol's JSON mapping, an empty string means that a field is not set.
    let context_id = message.context_id.filter(|text| !text.is_empty()).map(|text| text.parse::<Label>());
    let context_id = context_id
        .transpose()
        .map_err(|refusal| ErrorKind::InvalidParams.error(format!("contextId: {refusal}")))?;

    match message.task_id.filter(|text| !text.is_empty()) {
        Some(task_id) => consume(context, &task_id, context_id, data).await,
        None => submit(context, &message.message_id, context_id, agent_id, data).await,
    }
}

/// Other parts are refused and not ignored, or their sender might think that the voters had seen them.
fn only_data_part(parts: Vec<IncomingPart>) -> Result<Bytes, RpcError> {
    match <[IncomingPart; 1]>::try_from(parts) {
        Ok([part]) if !part.data.is_absent() => Ok(part.data.into_bytes()),
        _ => Err(ErrorKind::ContentTypeNotSupported.error(
            r#"send one data part, like {"action": "…", "arguments": {…}}, with any words in its "summary""#,
        )),
    }
}

async fn consume(
    context: Arc<CallContext>,
    task_id: &str,
    context_id: Option<Label>,
    data: Bytes,
) -> Result<(TaskWatcher, Task), RpcError> {
    let id = task_id.parse().map_err(|_| Request::not_found())?;
    let session = context.get_request(id, Duration::ZERO).await?.session;
    if context_id.is_some_and(|context_id| context_id != session) {
        return Err(
            ErrorKind::InvalidParams.error("contextId: the task is in another context; leave this out")
        );
    }
    let task = task::from_consumed(&context, context.consume(id, data).await?);
    Ok((TaskWatcher::read_only(id, context), task))
}

async fn submit(
    context: Arc<CallContext>,
    message_id: &Label,
    context_id: Option<Label>,
    agent_id: Option<Label>,
    data: Bytes,
) -> Result<(TaskWatcher, Task), RpcError> {
    let mut body: SubmitBody = context.parse(data).await?;
    if context_id.is_some() && body.session.is_some() && context_id != body.session {
        return Err(
            ErrorKind::InvalidParams.error("session: the contextId is the session; give only one of them")
        );
    }

    // Hashing keeps message ids apart from the HTTP API's keys. The key also names a new context, so that a
    // retry gets the same one.
    let key =
        Label::unchecked(format!("a2a-{}", Digest::of_parts(&[b"a2a", message_id.as_bytes()]).truncate()));
    body.session = context_id.or(body.session).or(Some(key.clone()));
    let attempt = body.attempt.take();
    let (approval, _) =
        context.submit(body, Some(key), agent_id).await.map_err(reword_idempotency_conflict)?;

    let watcher = TaskWatcher { id: approval.id, context, attempt };
    let task = watcher.consume_if_asked(approval).await?;
    Ok((watcher, task))
}

fn reword_idempotency_conflict(error: Error) -> Error {
    if error.is(RefusalCode::IdempotencyConflict) {
        return error.with_message("this messageId was used for another call or agent id: send a new one");
    }
    error
}
