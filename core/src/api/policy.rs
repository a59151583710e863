//! The JSON of the policy routes.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GrantInfo, SubmitBody};
use crate::base::text::MAX_TEXT_LENGTH;
use crate::model::{ActionClass, Call, Effect, Mode, Request, RiskTier, Role, Verdict};
use crate::state::View;
use crate::{Digest, Id, Json, Label, Name, Refusal, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyVersion {
    pub version: u64,
    /// Likely mistakes that do not make the policy invalid, such as a voter who does not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyQuery {
    /// The default is the version in force.
    pub version: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyHistoryQuery {
    /// The `next` of the previous page.
    pub cursor: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyHistory {
    /// The newest is first.
    pub versions: Vec<PolicyRevision>,
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyRevision {
    pub version: u64,
    pub at: Timestamp,
    pub by: Option<Label>,
    /// The proposal whose votes put it in force.
    pub proposal: Option<Id>,
    /// The SHA-256 of its text.
    pub digest: Digest,
}

/// What setting a policy would do at once.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PolicyPreview {
    /// The version in force, which this was compared with.
    pub version: u64,
    /// The pending requests that would be approved.
    pub approves: AffectedRequests,
    pub denies: AffectedRequests,
    /// The open requests on which a condition would fail.
    pub holds: AffectedRequests,
    /// The approved requests that would need more votes.
    pub reopens: AffectedRequests,
    /// The proposals that would be cancelled, because they would need no more votes.
    pub cancels: AffectedRequests,
    /// For each rule, how many of its grants and remembered approvals would end.
    #[schemars(with = "BTreeMap<String, u64>")]
    pub ends_grants: BTreeMap<Label, u64>,
    /// How many open requests there was no time to judge.
    pub unjudged: u64,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AffectedRequests {
    pub count: u64,
    /// The oldest few.
    pub examples: Vec<RequestLine>,
}

/// Enough of a request for a person to recognise it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RequestLine {
    pub id: Id,
    pub created_at: Timestamp,
    pub action: Label,
    /// One line that says what the call is, taken from its arguments.
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayQuery {
    /// The default is every request that is still stored.
    pub since: Option<Timestamp>,
    /// The `next` of the previous page.
    pub cursor: Option<Id>,
}

/// How a policy would have judged one page of past calls, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PolicyReplay {
    pub judged: u64,
    /// How many calls could not be judged, because they have been erased.
    pub erased: u64,
    /// The calls that would have had another effect, or needed another quorum.
    pub changes: Vec<ChangedVerdict>,
    pub next: Option<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedVerdict {
    pub request: RequestLine,
    pub before: TestReply,
    pub after: TestReply,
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

impl RequestLine {
    pub(crate) fn of(view: View<'_>, request: &Request) -> crate::Result<Self> {
        let Request { id, created_at, .. } = *request;
        Ok(Self { id, created_at, action: request.action.clone(), description: view.description(request)? })
    }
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
        }
    }
}
