//! The JSON of the policy routes.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GrantInfo, SubmitBody};
use crate::base::text::MAX_TEXT_LENGTH;
use crate::model::{ActionClass, Call, Effect, Mode, RiskTier, Role, Verdict};
use crate::{Json, Label, Name, Refusal};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyVersion {
    pub version: u64,
}

/// The body of a submit, with who would send it and the policy to judge it by.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestBody {
    pub action: Label,
    pub arguments: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Json>>")]
    pub context: Option<Json>,
    pub namespace: Option<Label>,
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub summary: Option<String>,
    pub mode: Option<Mode>,
    pub ttl: Option<NonZeroU64>,
    pub session: Option<Label>,
    pub correlation_id: Option<Label>,
    pub attempt: Option<Label>,
    /// The default is `requested_by`.
    pub agent_id: Option<Label>,
    /// The default is the caller.
    pub requested_by: Option<Label>,
    /// A TOML document to use in place of the policy in force.
    pub policy: Option<String>,
}

impl TestBody {
    pub fn to_call(&self, caller: Label) -> Result<Call, Refusal> {
        let requested_by = self.requested_by.clone().unwrap_or(caller);
        let agent_id = self.agent_id.clone().unwrap_or_else(|| requested_by.clone());
        let submit = SubmitBody {
            arguments: self.arguments.clone(),
            context: self.context.clone(),
            namespace: self.namespace.clone(),
            summary: self.summary.clone(),
            mode: self.mode,
            ..SubmitBody::new(self.action.clone())
        };
        submit.to_call(requested_by, agent_id)
    }
}

/// What would become of a call. `effect` is the policy's own verdict, which `grant` and `refusal` override.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TestReply {
    pub effect: Effect,
    pub rule: Label,
    pub action_class: ActionClass,
    pub risk_tier: RiskTier,
    pub amount: Option<u64>,
    pub quorum: RuleQuorum,
    /// Why the rule could not be evaluated, or else the rule's own `reason`.
    pub reason: Option<String>,
    /// The grant or remembered denial that would decide the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantInfo>,
    /// Why a submit by `requested_by` would be refused before the policy saw it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// For each rule, how many of its grants would end if the `policy` of the test were set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, u64>")]
    pub ends_grants: BTreeMap<Label, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuleQuorum {
    pub required: u32,
    pub roles: Vec<Role>,
    pub voters: Vec<Label>,
    pub including: Vec<Label>,
}

impl From<Verdict> for TestReply {
    fn from(Verdict { effect, terms, amount, failure, .. }: Verdict) -> Self {
        Self {
            effect,
            rule: terms.rule,
            action_class: terms.action_class,
            risk_tier: terms.risk_tier,
            amount,
            quorum: RuleQuorum {
                required: terms.approvals,
                roles: terms.roles,
                voters: terms.voters.iter().map(Name::to_label).collect(),
                including: terms.including.iter().map(Name::to_label).collect(),
            },
            reason: failure.or(terms.reason),
            grant: None,
            refusal: None,
            ends_grants: BTreeMap::new(),
        }
    }
}
