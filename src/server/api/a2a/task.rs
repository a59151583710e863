//! A request as a task. It has an artifact only where it is made from a consume's own answer.

use countersign_actors::CallContext;
use countersign_core::approval::wire::{Approval, Consumed};
use countersign_core::approval::{Status, review_path};
use countersign_core::{Digest, Id, Label};
use serde_json::{Value, json};

pub struct Task {
    id: Id,
    context: Label,
    pub status: Status,
    /// The protocol's `TaskStatus`.
    standing: Value,
    metadata: Value,
    receipt: Option<Value>,
}

impl Task {
    pub fn of(context: &CallContext, request: Approval) -> Self {
        let Approval { id, status, session, effective_mode, .. } = request;
        let review_url =
            format!("{}{}", context.node_context().settings.public_url, review_path(&request.tenant, id));
        let ended = || match &request.reason {
            Some(reason) => format!("The request is {status}: {reason}"),
            None => format!("The request is {status}."),
        };
        let (state, text) = match status {
            Status::Pending => ("TASK_STATE_WORKING", format!("Waiting for approval at {review_url}")),
            Status::Approved => (
                "TASK_STATE_INPUT_REQUIRED",
                format!(
                    "Approved, but not yet released. For the receipt, send this task a data part with a random \
                     \"attempt\", \"mode\": \"{effective_mode}\", and the same action, arguments and namespace."
                ),
            ),
            Status::Consumed => (
                "TASK_STATE_COMPLETED",
                "Released once. Only the holder of the receipt may run the call.".into(),
            ),
            Status::Denied => ("TASK_STATE_REJECTED", ended()),
            Status::Expired => ("TASK_STATE_FAILED", ended()),
            Status::Cancelled => ("TASK_STATE_CANCELED", ended()),
        };
        let message = json!({
            "messageId": Digest::of(format!("{id} {text}").as_bytes()).short(),
            "taskId": id,
            "contextId": session,
            "role": "ROLE_AGENT",
            "parts": [{"text": text}],
        });
        let timestamp = request.decided_at.unwrap_or(request.created_at);
        Self {
            id,
            context: session,
            status,
            standing: json!({"state": state, "message": message, "timestamp": timestamp}),
            metadata: json!({
                "status": status,
                "tenant": request.tenant,
                "digest": request.digest,
                "effective_mode": effective_mode,
                "expires_at": request.expires_at,
                "review_url": review_url,
            }),
            receipt: None,
        }
    }

    pub fn released(context: &CallContext, Consumed { receipt, mode, request }: Consumed) -> Self {
        let part = json!({"data": {"receipt": receipt, "mode": mode}, "mediaType": "application/json"});
        let artifact = json!({"artifactId": "receipt", "name": "receipt", "parts": [part]});
        Self { receipt: Some(artifact), ..Self::of(context, request) }
    }

    pub fn whole(&self) -> Value {
        json!({
            "id": self.id,
            "contextId": self.context,
            "status": self.standing,
            "artifacts": self.receipt.as_slice(),
            "metadata": self.metadata,
        })
    }

    /// The events that bring a stream's reader from pending to this.
    pub fn updates(self) -> impl Iterator<Item = Value> {
        let Self { id, context, standing, metadata, receipt, .. } = self;
        let artifact = receipt.map(|artifact| {
            json!({"artifactUpdate": {"taskId": id, "contextId": context, "artifact": artifact, "lastChunk": true}})
        });
        let status = json!({"taskId": id, "contextId": context, "status": standing, "metadata": metadata});
        artifact.into_iter().chain([json!({"statusUpdate": status})])
    }
}
