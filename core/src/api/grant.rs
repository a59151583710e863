//! The JSON of the grant routes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PageSize;
use crate::model::{Effect, GrantSnapshot, GrantStatus, GrantTerms, Mode, Remember};
use crate::{Id, Label, Name, Pattern, Timestamp};

/// An approval in advance for one principal's calls under one rule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantSpec {
    pub rule: Label,
    pub principal: Name,
    pub action: Option<Pattern>,
    pub namespace: Option<Pattern>,
    /// The largest amount of one call.
    pub max_amount: Option<u64>,
    /// The largest sum of the amounts of all calls.
    pub max_total: Option<u64>,
    pub max_calls: Option<u64>,
    pub not_before: Option<Timestamp>,
    pub expires_at: Timestamp,
}

impl From<GrantSpec> for GrantTerms {
    fn from(spec: GrantSpec) -> Self {
        Self {
            rule: spec.rule,
            principal: spec.principal,
            action: spec.action,
            namespace: spec.namespace,
            max_amount: spec.max_amount,
            max_total: spec.max_total,
            max_calls: spec.max_calls,
            not_before: spec.not_before,
            expires_at: spec.expires_at,
        }
    }
}

/// A grant or a remembered decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GrantInfo {
    pub id: Id,
    pub status: GrantStatus,
    pub effect: Effect,
    pub rule: Label,
    pub principal: Label,
    /// A pattern, except in a remembered decision.
    pub action: Label,
    /// A pattern, except in a remembered decision.
    pub namespace: Label,
    pub mode: Mode,
    pub max_amount: Option<u64>,
    pub max_total: Option<u64>,
    pub max_calls: Option<u64>,
    pub not_before: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub used_calls: u64,
    pub used_total: u64,
    /// Whose votes created it.
    pub approvers: Vec<Label>,
    pub created_at: Timestamp,
    /// Set only in a remembered decision, as are `request_id`, `agent_id`, `shape` and `session`.
    pub remember: Option<Remember>,
    pub request_id: Option<Id>,
    /// In lower case.
    pub agent_id: Option<String>,
    pub shape: Option<Vec<String>>,
    pub session: Option<Label>,
    /// The expression whose value a remembered approval holds fixed, in place of the arguments and context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember_by: Option<String>,
    /// Why it approves no call at the moment, although it has not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked_by: Option<Label>,
    /// Why it ended, as the `cause` in the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_cause: Option<Label>,
}

impl From<GrantSnapshot> for GrantInfo {
    fn from(grant: GrantSnapshot) -> Self {
        Self {
            id: grant.id,
            status: grant.status,
            effect: grant.effect,
            rule: grant.rule,
            principal: grant.principal,
            action: grant.action,
            namespace: grant.namespace,
            mode: grant.mode,
            max_amount: grant.max_amount,
            max_total: grant.max_total,
            max_calls: grant.max_calls,
            not_before: grant.not_before,
            expires_at: grant.expires_at,
            used_calls: grant.used_calls,
            used_total: grant.used_total,
            approvers: grant.approvers,
            created_at: grant.created_at,
            remember: grant.remember,
            request_id: grant.request_id,
            agent_id: grant.agent_id,
            shape: grant.shape,
            session: grant.session,
            remember_by: grant.remember_by,
            obstacle: None,
            revoked_by: None,
            end_cause: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantList {
    pub grants: Vec<GrantInfo>,
    pub next: Option<Id>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantQuery {
    /// Whether to list the grants that have expired, been revoked or ended, or else the others.
    pub ended: Option<bool>,
    /// A part of the principal, agent id, action, namespace or rule, in any case.
    pub query: Option<Label>,
    #[schemars(range(min = 1, max = PageSize::STANDARD.max))]
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    pub cursor: Option<Id>,
}
