//! The JSON of the approval routes and the stream, shared by the server and its clients.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::{Decision, EventKind, Mode, OutcomeState, Status};
use crate::federation::wire::OriginInfo;
use crate::identity::{Evidence, Role};
use crate::policy::{ActionClass, Remember, RiskTier};
use crate::state::Order;
use crate::{Code, Digest, Id, Json, Label, Name, Timestamp, words};

/// The most decisions in one batch.
pub const BATCH_LIMIT: usize = 200;

/// The longest `wait`, in seconds.
pub const WAIT_LIMIT: u64 = 60;

/// `POST /approvals`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubmitBody {
    pub action: Label,
    pub arguments: Option<Json>,
    pub namespace: Option<Label>,
    pub summary: Option<String>,
    pub mode: Option<Mode>,
    pub ttl: Option<NonZeroU64>,
    pub session: Option<Label>,
    pub correlation_id: Option<Label>,
    pub attempt: Option<Label>,
}

impl SubmitBody {
    /// A submit of `action`, with every default.
    pub fn new(action: Label) -> Self {
        Self {
            action,
            arguments: None,
            namespace: None,
            summary: None,
            mode: None,
            ttl: None,
            session: None,
            correlation_id: None,
            attempt: None,
        }
    }
}

/// A request. Rows of a list leave out `arguments`, `salt` and `votes`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: Id,
    pub status: Status,
    pub action: Label,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Json>,
    pub namespace: Label,
    pub summary: Option<String>,
    pub mode: Mode,
    pub session: Label,
    pub correlation_id: Option<Label>,
    pub tenant: Name,
    pub requested_by: Label,
    pub agent_id: Label,
    pub digest: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt: Option<String>,
    pub rule: Label,
    pub rule_reason: Option<String>,
    pub action_class: ActionClass,
    pub risk_tier: RiskTier,
    pub amount: Option<u64>,
    /// The most that a voter's `remember` can be, and the arguments that it would pin.
    pub remember_limit: Remember,
    pub shape: Option<Vec<String>>,
    pub policy_version: u64,
    pub drifted: bool,
    pub quorum: Quorum,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub votes: Option<Vec<VoteInfo>>,
    /// Whether the reader's vote would count.
    pub can_approve: bool,
    pub can_deny: bool,
    pub effective_mode: Mode,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub decided_by: Option<Label>,
    pub decided_at: Option<Timestamp>,
    pub reason: Option<String>,
    pub outcome: Option<Outcome>,
    pub origin: Option<OriginInfo>,
    /// Only in the reply to a submit whose `attempt` consumed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
}

impl Approval {
    /// The digest of what this shows, which is what a voter should sign. A row has none.
    pub fn computed_digest(&self) -> Option<Digest> {
        let (arguments, salt) = (self.arguments.as_ref()?, self.salt.as_ref()?);
        Some(super::digest(&self.action, &self.agent_id, arguments, &self.namespace, salt, &self.tenant))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quorum {
    pub required: u32,
    pub received: u32,
    pub eligible: u32,
    pub roles: Vec<Role>,
    pub including: Vec<Label>,
    /// Some of those who can still approve. Empty for a reader that is only an agent.
    pub candidates: Vec<Label>,
    /// Why the quorum cannot be met as things stand.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VoteInfo {
    pub by: Label,
    pub decision: Decision,
    pub mode: Option<Mode>,
    pub remember: Remember,
    pub reason: Option<String>,
    pub at: Timestamp,
    pub lapses_at: Option<Timestamp>,
    pub counts: bool,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub state: OutcomeState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// `GET /approvals/{id}`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaitQuery {
    pub wait: Option<u64>,
}

words! {
    pub enum Choice {
        Approve = "approve",
        Deny = "deny",
        ApproveExecute = "approve_execute",
        ApproveSimulate = "approve_simulate",
    }
}

/// `POST /approvals/{id}`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecideBody {
    pub decision: Choice,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember: Option<Remember>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid_for: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decided {
    pub id: Id,
    pub status: Status,
    pub approved: bool,
    pub rejected: bool,
    pub decided_by: Option<Label>,
    pub remember: Remember,
    pub votes: u32,
    pub quorum: u32,
}

/// `POST /approvals/batch`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchBody {
    pub decisions: Vec<BatchEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchEntry {
    pub id: String,
    pub timestamp: Option<u64>,
    pub signature: Option<String>,
    pub body: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BatchReply {
    pub results: Vec<BatchResult>,
    pub summary: BatchSummary,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchResult {
    pub id: String,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

/// The votes accepted each way, and the entries refused.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BatchSummary {
    pub total: usize,
    pub approved: usize,
    pub denied: usize,
    pub rejected: usize,
    /// Votes that may or may not have been counted.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unknown: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// `POST /approvals/{id}/consume`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConsumeBody {
    pub attempt: Label,
    pub action: Label,
    pub arguments: Option<Json>,
    pub namespace: Option<Label>,
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Consumed {
    pub receipt: String,
    pub mode: Mode,
    pub request: Approval,
}

/// `POST /approvals/{id}/outcome`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutcomeBody {
    pub attempt: Label,
    pub state: OutcomeState,
    pub detail: Option<String>,
}

/// `POST /approvals/{id}/cancel`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CancelBody {
    pub reason: Option<String>,
}

/// `GET /approvals`
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// A fragment of the id.
    pub query: Option<String>,
    pub status: Option<Status>,
    pub action_class: Option<ActionClass>,
    pub risk_tier: Option<RiskTier>,
    pub effective_mode: Option<Mode>,
    pub agent_id: Option<Label>,
    pub namespace: Option<Label>,
    pub created_after: Option<Timestamp>,
    pub created_before: Option<Timestamp>,
    pub order: Option<Order>,
    pub limit: Option<usize>,
    pub cursor: Option<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalList {
    pub schema: u32,
    pub filters: ListQuery,
    pub counts: BTreeMap<Status, u64>,
    pub matched: u64,
    pub truncated: bool,
    pub next: Option<Id>,
    pub requests: Vec<Approval>,
    pub integrity: Integrity,
    pub derived_view: bool,
    pub recorded: bool,
    pub proof_eligible: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Integrity {
    pub ok: bool,
    pub reasons: Vec<String>,
}

impl Integrity {
    pub const SOUND: Self = Self { ok: true, reasons: Vec::new() };
}

/// `GET /pending`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PendingQuery {
    pub status: Option<Status>,
    pub limit: Option<usize>,
    pub cursor: Option<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingList {
    pub count: usize,
    pub next: Option<Id>,
    pub pending: Vec<PendingRow>,
    pub integrity: Integrity,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingRow {
    pub id: Id,
    pub action_type: Label,
    pub namespace: Label,
    pub payload: Json,
    pub agent_id: Label,
    pub requested_by: Label,
    pub requested_at: Timestamp,
    pub status: Status,
    pub decided_by: Option<Label>,
    pub decided_at: Option<Timestamp>,
}

/// The data of a frame on the stream. Which of the optional fields it has follows from `event`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrameData {
    pub event: EventKind,
    pub pending_id: Id,
    pub status: Status,
    pub namespace: Label,
    pub agent_id: Label,
    pub requested_by: Label,
    /// Null, not absent, for a request without one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action_type: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub votes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember: Option<Remember>,
}
