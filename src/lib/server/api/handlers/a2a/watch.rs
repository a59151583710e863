//! Follows a task until it is no longer pending. The call's arguments are not held in memory meanwhile.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_actors::CallContext;
use countersign_core::api::{Approval, ConsumeBody, MAX_WAIT};
use countersign_core::model::Status;
use countersign_core::{Error, Id, Label, RefusalCode, Result};
use futures_util::{StreamExt as _, stream};
use hyper::header::CACHE_CONTROL;
use tokio::time::Instant;

use super::json_rpc::RpcId;
use super::protocol::{Task, TaskEvent};
use super::task;
use crate::server::api::HttpResponse;

/// By default, the official Python client gives up on a stream after five seconds of silence.
const KEEPALIVE: Duration = Duration::from_secs(3);

/// The refusals of a consume that are reported as the state of the task, and not as an error.
const NOT_RELEASED: [RefusalCode; 3] =
    [RefusalCode::QuorumLost, RefusalCode::NotApproved, RefusalCode::SimulateOnly];

pub struct TaskWatcher {
    pub context: Arc<CallContext>,
    pub id: Id,
    /// If this is set, the request is consumed as soon as it is approved.
    pub attempt: Option<Label>,
}

impl TaskWatcher {
    pub fn read_only(id: Id, context: Arc<CallContext>) -> Self {
        Self { context, id, attempt: None }
    }

    /// Returns the task as soon as it is not pending, or after `wait`.
    pub async fn poll(&self, wait: Duration) -> Result<Task> {
        let started_at = Instant::now();
        let approval = self.context.get_request(self.id, wait).await?;
        // A long poll ends early with a pending request only if the node can no longer serve it.
        if approval.status == Status::Pending && started_at.elapsed() < wait {
            let message = "this node is stopping or cut off, and the task goes on: make the same call again";
            return Err(Error::unavailable(message));
        }
        self.consume_if_asked(approval).await
    }

    /// Returns the task for `approval`, after consuming the request if it is approved and has an attempt.
    pub async fn consume_if_asked(&self, approval: Approval) -> Result<Task> {
        let is_consumable = matches!(approval.status, Status::Approved | Status::Consumed);
        let Some(attempt) = self.attempt.clone().filter(|_| is_consumable) else {
            return Ok(task::from_approval(&self.context, approval));
        };

        // The stored call can stand in for the message's, because the submit has shown them to be the same.
        let size = approval.arguments_size();
        let Approval { action, arguments, context, namespace, mode, .. } = approval;
        let body =
            ConsumeBody { attempt, action, arguments, context, namespace: Some(namespace), mode: Some(mode) };
        let encode = move || Ok(serde_json::to_vec(&body).expect("API types are plain JSON"));
        let body = self.context.offload_if_large(size, encode).await?;

        match self.context.consume(self.id, body.into()).await {
            Ok(consumed) => Ok(task::from_consumed(&self.context, consumed)),
            Err(Error::Refused(refusal)) if NOT_RELEASED.contains(&refusal.code) => {
                let approval = self.context.get_request(self.id, Duration::ZERO).await?;
                Ok(task::from_approval(&self.context, approval))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn wait_for_decision(self, mut task: Task) -> Result<Task> {
        while task.metadata.status == Status::Pending {
            task = self.poll(Duration::from_secs(MAX_WAIT)).await?;
        }
        Ok(task)
    }

    /// A stream that sends `task` at once and, if it is pending, its decision later.
    pub fn stream(self, id: RpcId, task: Task) -> HttpResponse {
        let first = id.event(Ok(TaskEvent::Task(task.clone())));
        let is_pending = task.metadata.status == Status::Pending;
        let decision = stream::once(self.decision_events(id, task)).take(usize::from(is_pending));
        let events = stream::iter([first]).chain(decision).map(Bytes::from);
        // The stream may carry a receipt.
        HttpResponse::events(events, KEEPALIVE).with_header(CACHE_CONTROL, "no-store")
    }

    async fn decision_events(self, id: RpcId, pending: Task) -> String {
        match self.wait_for_decision(pending).await {
            Ok(task) => task::updates(task).into_iter().map(|update| id.event(Ok(update))).collect(),
            Err(error) => id.event::<TaskEvent>(Err(&error.into())),
        }
    }
}
