//! Following a task until it is no longer pending. Nothing of the call is held while it waits.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use countersign_actors::CallContext;
use countersign_core::approval::Status;
use countersign_core::approval::wire::{Approval, ConsumeBody, WAIT_LIMIT};
use countersign_core::{Code, Id, Label, Result};
use futures_util::StreamExt as _;
use futures_util::stream::iter;
use hyper::header::CACHE_CONTROL;
use serde_json::json;
use tokio::time::Instant;

use super::rpc::CallId;
use super::task::Task;
use crate::server::api::Reply;

const WAIT: Duration = Duration::from_secs(WAIT_LIMIT);
/// Below the five seconds of silence that the official Python client puts up with by default.
const KEEPALIVE: Duration = Duration::from_secs(3);

pub struct Follower {
    pub context: Arc<CallContext>,
    pub id: Id,
    /// What to consume the request as, once it is approved. Only its requester's message gives one.
    pub attempt: Option<Label>,
}

impl Follower {
    /// One that never consumes.
    pub fn reading(id: Id, context: Arc<CallContext>) -> Self {
        Self { context, id, attempt: None }
    }

    /// The task, as soon as it is not pending or `wait` is over.
    pub async fn look(&self, wait: Duration) -> Result<Task> {
        let began = Instant::now();
        let request = self.context.show(self.id, wait).await?;
        if request.status == Status::Pending && began.elapsed() < wait {
            return Code::Unavailable
                .refuse("this node is stopping or cut off, and the task goes on: make the same call again");
        }
        self.take(request).await
    }

    /// The task of `request`, which is consumed first if that was asked for and can be done.
    pub async fn take(&self, request: Approval) -> Result<Task> {
        let usable = matches!(request.status, Status::Approved | Status::Consumed);
        let Some(attempt) = self.attempt.clone().filter(|_| usable) else {
            return Ok(Task::of(&self.context, request));
        };
        // The submit has shown that the request's call is the message's.
        let Approval { action, arguments, namespace, mode, .. } = request;
        let size = arguments.as_ref().map_or(0, |arguments| arguments.as_str().len());
        let body = ConsumeBody { attempt, action, arguments, namespace: Some(namespace), mode: Some(mode) };
        let encode = move || Ok(serde_json::to_vec(&body).expect("wire types are plain JSON"));
        let body = self.context.offload_if_large(size, encode).await?;
        match self.context.consume(self.id, body.into()).await {
            Ok(consumed) => Ok(Task::released(&self.context, consumed)),
            Err(it) if matches!(it.code, Code::QuorumLost | Code::NotApproved | Code::SimulateOnly) => {
                Ok(Task::of(&self.context, self.context.show(self.id, Duration::ZERO).await?))
            }
            Err(refusal) => Err(refusal),
        }
    }

    pub async fn settled(self, mut task: Task) -> Result<Task> {
        while task.status == Status::Pending {
            task = self.look(WAIT).await?;
        }
        Ok(task)
    }

    /// Sends `task`, and if it is pending what becomes of it.
    pub fn stream(self, id: CallId, task: Task) -> Reply {
        let first = id.frame(Ok(json!({"task": task.whole()})));
        let waiting = (task.status == Status::Pending).then_some((self, id, task));
        let rest = iter(waiting).then(|(follower, id, task)| async move {
            match follower.settled(task).await {
                Ok(task) => task.updates().map(|update| id.frame(Ok(update))).collect(),
                Err(refusal) => id.frame(Err(refusal.into())),
            }
        });
        // It may carry a receipt.
        Reply::events(iter([first]).chain(rest).map(Bytes::from), KEEPALIVE).with(CACHE_CONTROL, "no-store")
    }
}
