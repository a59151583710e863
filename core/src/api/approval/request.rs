//! One request: submitting it, reading it, consuming it and closing it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::PublicKey;
use crate::base::text::{MAX_TEXT_LENGTH, check_text_length};
use crate::model::{
    ActionClass, Call, DEFAULT_LABEL, Decision, DigestInput, Mode, Origin, OutcomeState,
    RESERVED_ACTION_PREFIX, Remember, RiskTier, Role, SignatureEvidence, Status,
};
use crate::{Digest, Id, Json, Label, Name, Refusal, RefusalCode, Timestamp};

/// The longest `wait`, in seconds.
pub const MAX_WAIT: u64 = 60;

/// The most bytes in the canonical form of a `context`.
pub const MAX_CONTEXT_SIZE: usize = 64 << 10;

/// The most bytes in the canonical forms of `arguments` and `context` together. That form can be longer than
/// the body, because it writes out a number such as `1e20`.
pub const MAX_CALL_SIZE: usize = 1 << 20;

/// A call that an agent wants to make.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubmitBody {
    /// What to do.
    pub action: Label,
    pub arguments: Option<Json>,
    /// What the gating client observed about where the call runs. The digest covers it, but the node cannot
    /// check it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Json>>")]
    pub context: Option<Json>,
    pub namespace: Option<Label>,
    /// A line for the voters. The digest does not cover it.
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub summary: Option<String>,
    pub mode: Option<Mode>,
    /// For how many seconds the request may stay pending.
    pub ttl: Option<NonZeroU64>,
    /// Groups the requests of one run.
    pub session: Option<Label>,
    pub correlation_id: Option<Label>,
    /// Also consumes the request if it is approved. This requires an `Idempotency-Key`.
    pub attempt: Option<Label>,
}

impl SubmitBody {
    pub fn new(action: Label) -> Self {
        Self {
            action,
            arguments: None,
            context: None,
            namespace: None,
            summary: None,
            mode: None,
            ttl: None,
            session: None,
            correlation_id: None,
            attempt: None,
        }
    }

    /// The bytes of its arguments and context, in canonical form.
    pub fn size(&self) -> usize {
        self.arguments.iter().chain(&self.context).map(|json| json.as_str().len()).sum()
    }

    /// Validates the body, and fills in the call's defaults.
    pub fn to_call(&self, requested_by: Label, agent_id: Label) -> Result<Call, Refusal> {
        let prefix = self.action.get(..RESERVED_ACTION_PREFIX.len());
        if prefix.is_some_and(|prefix| prefix.eq_ignore_ascii_case(RESERVED_ACTION_PREFIX)) {
            return Err(Refusal::invalid(format!(
                "action: names under {RESERVED_ACTION_PREFIX} are the gate's own; choose another"
            )));
        }
        check_text_length("summary", self.summary.as_deref())?;
        if let Some(context) = self.context.as_ref().map(Json::as_str)
            && (!context.starts_with('{') || context.len() > MAX_CONTEXT_SIZE)
        {
            return Err(Refusal::invalid(format!(
                "context: use an object of at most {MAX_CONTEXT_SIZE} bytes"
            )));
        }
        if self.size() > MAX_CALL_SIZE {
            let message = format!(
                "arguments: in canonical form, they and the context take over {MAX_CALL_SIZE} bytes: send less"
            );
            return Err(Refusal::new(RefusalCode::TooLarge, message));
        }
        Ok(Call {
            action: self.action.clone(),
            arguments: self.arguments.clone().unwrap_or_default(),
            namespace: self.namespace.clone().unwrap_or(DEFAULT_LABEL),
            agent_id,
            requested_by,
            mode: self.mode.unwrap_or_default(),
            origin: None,
            context: self.context.clone(),
        })
    }
}

/// An approval request.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: Id,
    pub status: Status,
    /// Whether its arguments, context, summary, salt, amount and outcome's detail have been erased.
    #[serde(default)]
    pub erased: bool,
    pub action: Label,
    /// Left out in the rows of a list. Null once the request is erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Json>,
    /// What the gating client reported about where the call runs. Left out if there is none, in the rows of a
    /// list, and once the request is erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Json>,
    /// One line that says what the call is, taken from its arguments. Present only in the rows of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub namespace: Label,
    pub summary: Option<String>,
    pub mode: Mode,
    pub session: Label,
    pub correlation_id: Option<Label>,
    pub tenant: Name,
    pub requested_by: Label,
    pub agent_id: Label,
    pub digest: Digest,
    /// Left out in the rows of a list, and once the request is erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt: Option<String>,
    pub rule: Label,
    pub rule_reason: Option<String>,
    pub action_class: ActionClass,
    pub risk_tier: RiskTier,
    pub amount: Option<u64>,
    /// The furthest that a vote on it can be remembered.
    pub remember_limit: Remember,
    /// The arguments that a remembered vote would hold fixed. Null means all of them.
    pub shape: Option<Vec<String>>,
    /// The expression whose value a remembered approval would hold fixed, in place of the arguments and context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember_by: Option<String>,
    /// The version of the policy when it was submitted.
    pub policy_version: u64,
    /// Whether that policy has since been replaced.
    pub drifted: bool,
    pub quorum: Quorum,
    /// Left out in the rows of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub votes: Option<Vec<VoteInfo>>,
    /// Whether the reader's approval would count.
    pub can_approve: bool,
    /// Whether the reader's denial would count.
    pub can_deny: bool,
    pub effective_mode: Mode,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub decided_by: Option<Label>,
    pub decided_at: Option<Timestamp>,
    pub reason: Option<String>,
    pub outcome: Option<Outcome>,
    /// Set if this mirrors a peer's request.
    pub origin: Option<OriginInfo>,
    /// Present only in the response to a submit whose `attempt` consumed the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
}

impl Approval {
    /// The digest of the call as it is shown here, which is what a voter should sign. The row of a list
    /// and an erased request lack the fields for it.
    pub fn computed_digest(&self) -> Option<Digest> {
        let input = DigestInput {
            action: &self.action,
            agent_id: &self.agent_id,
            arguments: self.arguments.as_ref()?,
            context: self.context.as_ref(),
            namespace: &self.namespace,
            salt: self.salt.as_ref()?,
            tenant: &self.tenant,
        };
        Some(input.digest())
    }

    pub fn arguments_size(&self) -> usize {
        self.arguments.as_ref().map_or(0, |arguments| arguments.as_str().len())
    }
}

/// The path of the console's page for a request.
pub fn review_path(tenant: &Name, id: Id) -> String {
    format!("/w/{tenant}/console/approvals?approval={id}")
}

/// The path that an owner signs in order to erase a request.
pub fn erase_path(id: Id) -> String {
    format!("/api/v1/approvals/{id}/erase")
}

/// The approvals that a request needs and has.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Quorum {
    pub required: u32,
    pub received: u32,
    /// How many principals may vote.
    pub eligible: u32,
    pub roles: Vec<Role>,
    pub including: Vec<Label>,
    /// Some of the principals who can still approve. It is empty for a reader that is only an agent.
    pub candidates: Vec<Label>,
    /// It is absent if the request is not to be escalated, and for a reader that is only an agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalation: Option<EscalationInfo>,
    /// Why the quorum cannot be met at present, or why a peer cannot vote.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EscalationInfo {
    /// When the request was escalated, or is to be.
    pub at: Timestamp,
    pub escalated: bool,
    /// The principals and groups that may then vote too.
    pub voters: Vec<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VoteInfo {
    pub by: Label,
    pub decision: Decision,
    pub mode: Option<Mode>,
    pub remember: Remember,
    pub reason: Option<String>,
    pub at: Timestamp,
    pub lapses_at: Option<Timestamp>,
    /// False once the vote has lapsed, or its voter or credential is no longer valid.
    pub counts: bool,
    pub evidence: Evidence,
}

/// A signature, with everything that was signed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub timestamp: u64,
    pub method: String,
    pub target: String,
    /// Null if the body holds a secret.
    pub body: Option<String>,
    pub signature: String,
    pub public_key: Option<PublicKey>,
    /// Who issued the signing credential.
    pub issued_by: Label,
    /// Present if the signed bytes start with `v2.NONCE.`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
}

impl From<SignatureEvidence> for Evidence {
    fn from(evidence: SignatureEvidence) -> Self {
        let SignatureEvidence { timestamp, method, target, body, signature, public_key, issued_by, nonce } =
            evidence;
        Self { timestamp, method, target, body, signature, public_key, issued_by, nonce }
    }
}

/// The result of a released call.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub state: OutcomeState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// A peer's request as that peer knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OriginInfo {
    pub peer: Name,
    pub id: Id,
    pub agent_id: Label,
    pub digest: Digest,
    pub status: Status,
    /// Whether the peer asked for this tenant's vote. Otherwise it only sends notifications.
    pub answerable: bool,
}

impl From<Origin> for OriginInfo {
    fn from(Origin { peer, id, agent_id, digest, status, answerable }: Origin) -> Self {
        Self { peer, id, agent_id, digest, status, answerable }
    }
}

/// What a response gains when its change has to wait for votes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Proposed {
    /// The proposal. The change takes effect when this is approved.
    pub approval: Approval,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitQuery {
    /// For how many seconds to wait while the request is pending.
    #[schemars(range(max = MAX_WAIT))]
    pub wait: Option<u64>,
}

impl WaitQuery {
    pub fn duration(&self) -> Result<Duration, Refusal> {
        let seconds = self.wait.unwrap_or(0);
        if seconds > MAX_WAIT {
            return Err(Refusal::invalid(format!(
                "wait: use at most {MAX_WAIT} seconds, and ask again after that"
            )));
        }
        Ok(Duration::from_secs(seconds))
    }
}

/// The call that is about to be run. It must be exactly the one that was approved.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsumeBody {
    /// A new random id for each run. Repeating an attempt returns the same receipt.
    pub attempt: Label,
    pub action: Label,
    pub arguments: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Json>>")]
    pub context: Option<Json>,
    pub namespace: Option<Label>,
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Consumed {
    /// A JWT, signed with EdDSA.
    pub receipt: String,
    pub mode: Mode,
    pub request: Approval,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutcomeBody {
    /// The attempt that consumed the request.
    pub attempt: Label,
    /// Either `succeeded` or `failed`.
    pub state: OutcomeState,
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelBody {
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub reason: Option<String>,
}

/// An erasure takes no options.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EraseBody {}
