//! The JSON of the policy and grant routes, shared by the server and its clients.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::grant::GrantStatus;
use super::{ActionClass, Effect, Remember, RiskTier, Verdict};
use crate::approval::wire::SubmitBody;
use crate::approval::{Call, Mode};
use crate::identity::Role;
use crate::{Id, Json, Label, Name, Pattern, Result, Timestamp};

/// The reply to `PUT /policy`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyVersion {
    pub version: u64,
}

/// `POST /policy/test`: a submit body, with who would send it and the policy to try.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestBody {
    pub action: Label,
    pub arguments: Option<Json>,
    pub namespace: Option<Label>,
    pub summary: Option<String>,
    pub mode: Option<Mode>,
    pub ttl: Option<NonZeroU64>,
    pub session: Option<Label>,
    pub correlation_id: Option<Label>,
    pub attempt: Option<Label>,
    pub agent_id: Option<Label>,
    /// Defaults to the caller.
    pub requested_by: Option<Label>,
    /// A candidate document. Without one, the policy in force is tried.
    pub policy: Option<String>,
}

impl TestBody {
    pub fn call(&self, caller: Label) -> Result<Call> {
        let Self { action, arguments, namespace, summary, mode, agent_id, requested_by, .. } = self.clone();
        let requested_by = requested_by.unwrap_or(caller);
        let body = SubmitBody { arguments, namespace, summary, mode, ..SubmitBody::new(action) };
        body.call(requested_by.clone(), agent_id.unwrap_or(requested_by))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestReply {
    pub effect: Effect,
    pub rule: Label,
    pub action_class: ActionClass,
    pub risk_tier: RiskTier,
    pub amount: Option<u64>,
    pub quorum: RuleQuorum,
    /// Why the rule failed, or else why it exists.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleQuorum {
    pub required: u32,
    pub roles: Vec<Role>,
    pub voters: Vec<Label>,
    pub including: Vec<Label>,
}

impl From<Verdict> for TestReply {
    fn from(Verdict { effect, terms, amount, failure, .. }: Verdict) -> Self {
        let labels = |names: &[Name]| names.iter().map(Name::to_label).collect();
        let quorum = RuleQuorum {
            required: terms.approvals,
            voters: labels(&terms.voters),
            including: labels(&terms.including),
            roles: terms.roles,
        };
        let (rule, action_class, risk_tier) = (terms.rule, terms.action_class, terms.risk_tier);
        Self { effect, rule, action_class, risk_tier, amount, quorum, reason: failure.or(terms.reason) }
    }
}

/// `POST /grants`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantSpec {
    pub rule: Label,
    pub principal: Name,
    pub action: Option<Pattern>,
    pub namespace: Option<Pattern>,
    pub max_amount: Option<u64>,
    pub max_total: Option<u64>,
    pub max_calls: Option<u64>,
    pub not_before: Option<Timestamp>,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantInfo {
    pub id: Id,
    pub status: GrantStatus,
    pub effect: Effect,
    pub rule: Label,
    pub principal: Label,
    /// Patterns, unless the grant was remembered from a vote.
    pub action: Label,
    pub namespace: Label,
    pub mode: Mode,
    pub max_amount: Option<u64>,
    pub max_total: Option<u64>,
    pub max_calls: Option<u64>,
    pub not_before: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub used_calls: u64,
    pub used_total: u64,
    /// Whose votes made it.
    pub approvers: Vec<Label>,
    pub created_at: Timestamp,
    /// The rest are set only for a remembered decision.
    pub remember: Option<Remember>,
    pub request_id: Option<Id>,
    /// In lower case, which can be longer than a label may be.
    pub agent_id: Option<String>,
    pub shape: Option<Vec<String>>,
    pub session: Option<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantList {
    pub grants: Vec<GrantInfo>,
    pub next: Option<Id>,
}
