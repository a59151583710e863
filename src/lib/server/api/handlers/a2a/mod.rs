//! The Agent2Agent protocol, version 1.0, over JSON-RPC. An A2A task is an approval request, and the caller
//! authenticates with its usual API key.
//!
//! A message's id is its idempotency key. Only a message that has an `attempt` consumes the request, and only
//! the response to such a message holds a receipt.

mod card;
mod json_rpc;
mod list;
mod message;
mod protocol;
mod task;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::CallContext;
use countersign_core::base::text::quote;
use countersign_core::model::Request;
use countersign_core::{Id, RefusalCode, Result};

pub use self::card::agent_card;
use self::json_rpc::{ErrorKind, RawJson, RpcError, RpcId, RpcRequest};
use self::list::ListTasksParams;
use self::protocol::{SendMessageParams, TaskEvent, TaskParams};
use self::watch::TaskWatcher;
use crate::server::api::authenticated::AGENT_HEADER;
use crate::server::api::{ApiCall, HttpResponse, RequestHead};

const VERSION: &str = "1.0";
const VERSION_HEADER: &str = "A2A-Version";

pub async fn rpc(call: ApiCall) -> Result<HttpResponse> {
    // The body is moved out of `call`, so that a request that waits for its decision does not hold it.
    let ApiCall { context, head, body, .. } = call;
    let request = match context.offload_if_large(body.len(), move || Ok(RpcRequest::parse(&body))).await? {
        Ok(request) => request,
        Err(error) => return Ok(error.into_response(None)),
    };
    let id = request.id.clone();
    Ok(dispatch(context, &head, request).await.unwrap_or_else(|error| error.into_response(Some(&id))))
}

async fn dispatch(
    context: Arc<CallContext>,
    head: &RequestHead,
    request: RpcRequest,
) -> Result<HttpResponse, RpcError> {
    check_version(head)?;
    let RpcRequest { id, method, params, .. } = request;
    match method.as_str() {
        "SendMessage" => send_message(context, head, id, params, false).await,
        "SendStreamingMessage" => send_message(context, head, id, params, true).await,
        "GetTask" => {
            let watcher = TaskWatcher::read_only(task_id(&context, params).await?, context);
            Ok(id.respond(watcher.poll(Duration::ZERO).await?))
        }
        "SubscribeToTask" => {
            subscribe(TaskWatcher::read_only(task_id(&context, params).await?, context), id).await
        }
        "CancelTask" => match context.cancel(task_id(&context, params).await?, None).await {
            Ok(approval) => Ok(id.respond(task::from_approval(&context, approval))),
            Err(error) if error.is(RefusalCode::NotPending) => {
                Err(RpcError::new(ErrorKind::TaskNotCancelable, error))
            }
            Err(error) => Err(error.into()),
        },
        "CreateTaskPushNotificationConfig"
        | "GetTaskPushNotificationConfig"
        | "ListTaskPushNotificationConfigs"
        | "DeleteTaskPushNotificationConfig" => Err(push_not_supported()),
        "ListTasks" => {
            let params: ListTasksParams = if params.is_absent() {
                ListTasksParams::default()
            } else {
                context.parse(params.into_bytes()).await?
            };
            check_tenant(&context, params.tenant.clone())?;
            Ok(id.respond(list::list_tasks(&context, params).await?))
        }
        "GetExtendedAgentCard" => {
            Err(ErrorKind::UnsupportedOperation.error("there is only the public agent card"))
        }
        other => {
            Err(ErrorKind::MethodNotFound.error(format!("A2A {VERSION} has no method {}", quote(other))))
        }
    }
}

async fn send_message(
    context: Arc<CallContext>,
    head: &RequestHead,
    id: RpcId,
    params: RawJson,
    is_streaming: bool,
) -> Result<HttpResponse, RpcError> {
    let SendMessageParams { tenant, message, configuration } = context.parse(params.into_bytes()).await?;
    check_tenant(&context, tenant)?;
    let configuration = configuration.unwrap_or_default();
    if configuration.task_push_notification_config.is_some() {
        return Err(push_not_supported());
    }

    let (watcher, mut task) = message::handle(message, context, head.parse_header(AGENT_HEADER)?).await?;
    if is_streaming {
        return Ok(watcher.stream(id, task));
    }
    if configuration.return_immediately != Some(true) {
        task = watcher.wait_for_decision(task).await?;
    }
    Ok(id.respond(TaskEvent::Task(task)))
}

async fn subscribe(watcher: TaskWatcher, id: RpcId) -> Result<HttpResponse, RpcError> {
    let task = watcher.poll(Duration::ZERO).await?;
    let status = task.metadata.status;
    if !status.is_open() {
        return Err(
            ErrorKind::UnsupportedOperation.error(format!("the request is already {status}: use GetTask"))
        );
    }
    Ok(watcher.stream(id, task))
}

fn push_not_supported() -> RpcError {
    ErrorKind::PushNotSupported
        .error("this node pushes no notifications: follow the task with SubscribeToTask")
}

/// The protocol treats a request without a version as version 0.3, and ignores a patch number.
fn check_version(head: &RequestHead) -> Result<(), RpcError> {
    let in_query = url::form_urlencoded::parse(head.query.as_bytes())
        .find_map(|(name, value)| name.eq_ignore_ascii_case(VERSION_HEADER).then_some(value));
    let version = head.header(VERSION_HEADER)?.or(in_query.as_deref()).unwrap_or_default();
    if version.split('.').take(2).eq(VERSION.split('.')) {
        return Ok(());
    }
    let message = format!("this node speaks only A2A {VERSION}: send {VERSION_HEADER}: {VERSION}");
    Err(ErrorKind::VersionNotSupported.error(message))
}

/// The API key alone selects the tenant, so naming a different one is a mistake.
fn check_tenant(context: &CallContext, named: Option<String>) -> Result<(), RpcError> {
    if named.is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case(&context.tenant.name)) {
        return Err(ErrorKind::InvalidParams.error("tenant: the API key is another tenant's; leave this out"));
    }
    Ok(())
}

/// The id of the request that a method on a task refers to.
async fn task_id(context: &CallContext, params: RawJson) -> Result<Id, RpcError> {
    let TaskParams { tenant, id } = context.parse(params.into_bytes()).await?;
    check_tenant(context, tenant)?;
    id.parse().map_err(|_| Request::not_found().into())
}
