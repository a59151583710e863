//! The objects of the A2A protocol, as far as this node reads or writes them.
//!
//! As the protocol's JSON mapping requires, incoming objects may have unknown fields, and may write a field's
//! name in camel case or snake case.

use countersign_core::model::{Mode, Status};
use countersign_core::{Digest, Id, Label, Name, Timestamp};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::json_rpc::RawJson;

#[derive(Deserialize)]
pub struct SendMessageParams {
    pub tenant: Option<String>,
    pub message: IncomingMessage,
    pub configuration: Option<SendConfiguration>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SendConfiguration {
    #[serde(alias = "return_immediately")]
    pub return_immediately: Option<bool>,
    #[serde(alias = "task_push_notification_config")]
    pub task_push_notification_config: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IncomingMessage {
    #[serde(alias = "message_id")]
    pub message_id: Label,
    #[serde(alias = "context_id")]
    pub context_id: Option<String>,
    #[serde(alias = "task_id")]
    pub task_id: Option<String>,
    pub parts: Vec<IncomingPart>,
}

#[derive(Deserialize)]
pub struct IncomingPart {
    #[serde(default)]
    pub data: RawJson,
}

/// The parameters of the methods that act on one task.
#[derive(Deserialize)]
pub struct TaskParams {
    pub tenant: Option<String>,
    pub id: String,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: Id,
    pub context_id: Label,
    pub status: TaskStatus,
    pub artifacts: Vec<Artifact>,
    pub metadata: TaskMetadata,
}

#[derive(Clone, Serialize)]
pub struct TaskStatus {
    pub state: TaskState,
    pub message: StatusMessage,
    pub timestamp: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TaskState {
    #[serde(rename = "TASK_STATE_UNSPECIFIED")]
    Unspecified,
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusMessage {
    pub message_id: Id,
    pub task_id: Id,
    pub context_id: Label,
    pub role: &'static str,
    pub parts: [TextPart; 1],
}

#[derive(Clone, Serialize)]
pub struct TextPart {
    pub text: String,
}

/// The fields of the approval request that the protocol has no place for.
#[derive(Clone, Serialize)]
pub struct TaskMetadata {
    pub status: Status,
    pub tenant: Name,
    pub digest: Digest,
    pub effective_mode: Mode,
    pub expires_at: Timestamp,
    pub review_url: String,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    pub artifact_id: &'static str,
    pub name: &'static str,
    pub parts: [ReceiptPart; 1],
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiptPart {
    pub data: ReceiptData,
    pub media_type: &'static str,
}

#[derive(Clone, Serialize)]
pub struct ReceiptData {
    pub receipt: String,
    pub mode: Mode,
}

/// The result of `SendMessage`, or one event of a stream.
#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TaskEvent {
    Task(Task),
    ArtifactUpdate { task_id: Id, context_id: Label, artifact: Artifact, last_chunk: bool },
    StatusUpdate { task_id: Id, context_id: Label, status: TaskStatus, metadata: TaskMetadata },
}
