//! A2A 1.0 over JSON-RPC: a task is a request, under the caller's own API key.
//!
//! Only a message that carries an `attempt` consumes, and only the reply to such a message holds a
//! receipt. A message's id is its idempotency key.

mod card;
mod follow;
mod message;
mod rpc;
mod task;

use std::time::Duration;

use countersign_actors::CallContext;
use countersign_core::approval::Request;
use countersign_core::name::quote;
use countersign_core::{Code, Id};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub(super) use self::card::card;
use self::follow::Follower;
use self::message::SendParams;
use self::rpc::{CallId, Envelope, Failure, Kind};
use super::keyed::AGENT_HEADER;
use super::{Head, Keyed, Reply};

const VERSION: &str = "1.0";
const VERSION_NAME: &str = "A2A-Version";

pub(super) async fn call(call: Keyed) -> countersign_core::Result<Reply> {
    let body = call.body.clone();
    let envelope = match call.context.offload_if_large(body.len(), move || Ok(Envelope::read(&body))).await? {
        Ok(envelope) => envelope,
        Err(failure) => return Ok(failure.reply(None)),
    };
    let id = envelope.id.clone();
    Ok(answer(call, envelope).await.unwrap_or_else(|failure| failure.reply(Some(&id))))
}

async fn answer(call: Keyed, Envelope { id, method, params, .. }: Envelope) -> Result<Reply, Failure> {
    let Keyed { context, head, body, .. } = call;
    drop(body);
    check_version(&head)?;
    match method.as_str() {
        "SendMessage" | "SendStreamingMessage" => {
            let SendParams { tenant, message, configuration } = read(&context, params).await?;
            check_tenant(&context, tenant)?;
            let waits = configuration.unwrap_or_default().waits()?;
            let (follower, task) = message.deliver(context, head.parse_header(AGENT_HEADER)?).await?;
            Ok(match method.as_str() {
                "SendMessage" if waits => id.reply(json!({"task": follower.settled(task).await?.whole()})),
                "SendMessage" => id.reply(json!({"task": task.whole()})),
                _ => follower.stream(id, task),
            })
        }
        "GetTask" => {
            let follower = Follower::reading(named(&context, params).await?, context);
            Ok(id.reply(follower.look(Duration::ZERO).await?.whole()))
        }
        "SubscribeToTask" => subscribe(Follower::reading(named(&context, params).await?, context), id).await,
        "CancelTask" => match context.cancel(named(&context, params).await?, None).await {
            Ok(request) => Ok(id.reply(task::Task::of(&context, request).whole())),
            Err(refusal) if refusal.code == Code::NotPending => {
                Err(Failure::of(Kind::NotCancelable, refusal))
            }
            Err(refusal) => Err(refusal.into()),
        },
        "CreateTaskPushNotificationConfig"
        | "GetTaskPushNotificationConfig"
        | "ListTaskPushNotificationConfigs"
        | "DeleteTaskPushNotificationConfig" => Err(Failure::no_push()),
        "ListTasks" => Err(Kind::Unsupported.because("list requests with GET /api/v1/approvals")),
        "GetExtendedAgentCard" => Err(Kind::Unsupported.because("there is only the public agent card")),
        other => Err(Kind::NoSuchMethod.because(format!("A2A {VERSION} has no method {}", quote(other)))),
    }
}

async fn subscribe(follower: Follower, id: CallId) -> Result<Reply, Failure> {
    match follower.look(Duration::ZERO).await? {
        task if task.status.is_open() => Ok(follower.stream(id, task)),
        task => {
            Err(Kind::Unsupported.because(format!("the request is already {}: use GetTask", task.status)))
        }
    }
}

/// The protocol takes a call that names no version for one of 0.3, and ignores a patch number.
fn check_version(head: &Head) -> Result<(), Failure> {
    let in_query = url::form_urlencoded::parse(head.query.as_bytes())
        .find_map(|(name, value)| name.eq_ignore_ascii_case(VERSION_NAME).then_some(value));
    let version = head.header(VERSION_NAME)?.or(in_query.as_deref()).unwrap_or_default();
    if version.split('.').take(2).eq(VERSION.split('.')) {
        return Ok(());
    }
    Err(Kind::Version.because(format!("this node speaks only A2A {VERSION}: send {VERSION_NAME}: {VERSION}")))
}

/// The key alone picks the tenant, so a call that names another is a mistake.
fn check_tenant(context: &CallContext, named: Option<String>) -> Result<(), Failure> {
    match named.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(&context.tenant.name)) {
        Some(_) => Err(Kind::Params.because("tenant: the API key is another tenant's; leave this out")),
        None => Ok(()),
    }
}

async fn read<T: DeserializeOwned + Send + 'static>(
    context: &CallContext,
    text: rpc::Raw,
) -> Result<T, Failure> {
    Ok(context.parse(text.into_bytes()).await?)
}

/// The request that the parameters of a call on a task name.
async fn named(context: &CallContext, params: rpc::Raw) -> Result<Id, Failure> {
    #[derive(Deserialize)]
    struct Params {
        tenant: Option<String>,
        id: String,
    }
    let Params { tenant, id } = read(context, params).await?;
    check_tenant(context, tenant)?;
    id.parse().map_err(|_| Request::unknown().into())
}
