//! Presents an approval request as an A2A task.

use countersign_actors::CallContext;
use countersign_core::Digest;
use countersign_core::api::{Approval, Consumed, review_path};
use countersign_core::model::Status;

use super::protocol::{
    Artifact, ReceiptData, ReceiptPart, StatusMessage, Task, TaskEvent, TaskMetadata, TaskState, TaskStatus,
    TextPart,
};

/// A task without an artifact. Reading a consumed request never yields its receipt.
pub fn from_approval(context: &CallContext, approval: Approval) -> Task {
    let id = approval.id;
    let review_url =
        format!("{}{}", context.node_context().settings.public_url, review_path(&approval.tenant, id));
    let mut text = describe(&approval, &review_url);
    if approval.erased {
        text.push_str(" (Its contents have been erased.)");
    }
    let message = StatusMessage {
        message_id: Digest::of(format!("{id} {text}").as_bytes()).truncate(),
        task_id: id,
        context_id: approval.session.clone(),
        role: "ROLE_AGENT",
        parts: [TextPart { text }],
    };
    let timestamp = approval.decided_at.unwrap_or(approval.created_at);
    Task {
        id,
        context_id: approval.session,
        status: TaskStatus { state: state_of(approval.status), message, timestamp },
        artifacts: Vec::new(),
        metadata: TaskMetadata {
            status: approval.status,
            tenant: approval.tenant,
            digest: approval.digest,
            effective_mode: approval.effective_mode,
            expires_at: approval.expires_at,
            review_url,
        },
    }
}

/// A task whose artifact is the receipt.
pub fn from_consumed(context: &CallContext, Consumed { receipt, mode, request }: Consumed) -> Task {
    let part = ReceiptPart { data: ReceiptData { receipt, mode }, media_type: "application/json" };
    let artifact = Artifact { artifact_id: "receipt", name: "receipt", parts: [part] };
    Task { artifacts: vec![artifact], ..from_approval(context, request) }
}

/// The events that bring the reader of a stream from a pending task to `task`.
pub fn updates(task: Task) -> Vec<TaskEvent> {
    let Task { id: task_id, context_id, status, artifacts, metadata } = task;
    let mut events = Vec::new();
    for artifact in artifacts {
        events.push(TaskEvent::ArtifactUpdate {
            task_id,
            context_id: context_id.clone(),
            artifact,
            last_chunk: true,
        });
    }
    events.push(TaskEvent::StatusUpdate { task_id, context_id, status, metadata });
    events
}

pub fn state_of(status: Status) -> TaskState {
    match status {
        Status::Pending => TaskState::Working,
        Status::Approved => TaskState::InputRequired,
        Status::Consumed => TaskState::Completed,
        Status::Denied => TaskState::Rejected,
        Status::Expired => TaskState::Failed,
        Status::Cancelled => TaskState::Canceled,
    }
}

fn describe(approval: &Approval, review_url: &str) -> String {
    match (approval.status, &approval.reason) {
        (Status::Pending, _) => format!("Waiting for approval at {review_url}"),
        (Status::Approved, _) => format!(
            "Approved, but not yet released. For the receipt, send this task a data part with a random \
             \"attempt\", \"mode\": \"{}\", and the same action, arguments and namespace.",
            approval.effective_mode
        ),
        (Status::Consumed, _) => "Released once. Only the holder of the receipt may run the call.".into(),
        (status, Some(reason)) => format!("The request is {status}: {reason}"),
        (status, None) => format!("The request is {status}."),
    }
}
