//! The two lists of requests: `GET /approvals`, and `GET /pending` for clients of the stream.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Approval;
use crate::api::PageSize;
use crate::model::{ActionClass, Facet, Field, Mode, RiskTier, Status};
use crate::{Id, Json, Label, Refusal, Timestamp};

pub(crate) const LIST_PAGE: PageSize = PageSize { default: 50, max: 200 };
pub(crate) const PENDING_PAGE: PageSize = PageSize { default: 1000, max: 1000 };

crate::string_enum! {
    #[derive(Default)]
    pub enum Order {
        #[default]
        Newest = "newest",
        Oldest = "oldest",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// A part of the id.
    pub query: Option<String>,
    pub status: Option<Status>,
    /// Whether the status is one of `approved` and `consumed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<bool>,
    /// The grant or remembered denial that decided the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Id>,
    pub action_class: Option<ActionClass>,
    pub risk_tier: Option<RiskTier>,
    pub effective_mode: Option<Mode>,
    /// In any case.
    pub agent_id: Option<Label>,
    pub namespace: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Label>,
    /// A principal who voted on the request, either way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voter: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Label>,
    /// The earliest time at which the request was decided, or else created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_after: Option<Timestamp>,
    /// Text to find in the arguments or the summary, in any case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<Label>,
    pub created_after: Option<Timestamp>,
    pub created_before: Option<Timestamp>,
    pub order: Option<Order>,
    #[schemars(range(min = 1, max = LIST_PAGE.max), extend("default" = LIST_PAGE.default))]
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    pub cursor: Option<Id>,
}

impl ListQuery {
    /// Validates the query, and writes out its defaults.
    pub fn normalized(&self) -> Result<Self, Refusal> {
        let fragment = self.query.as_ref().map(|fragment| fragment.trim().to_lowercase());
        let to_name = |name: &Label| Label::unchecked(name.to_ascii_lowercase());
        Ok(Self {
            voter: self.voter.as_ref().map(to_name),
            requested_by: self.requested_by.as_ref().map(to_name),
            query: fragment.filter(|fragment| !fragment.is_empty()),
            order: Some(self.order.unwrap_or_default()),
            limit: Some(LIST_PAGE.resolve(self.limit)?),
            ..self.clone()
        })
    }

    /// The values that a request must have exactly.
    pub(crate) fn facets(&self) -> Vec<Facet<'_>> {
        let filters = [
            (Field::Status, self.status.map(Status::as_str)),
            (Field::ActionClass, self.action_class.map(ActionClass::as_str)),
            (Field::RiskTier, self.risk_tier.map(RiskTier::as_str)),
            (Field::EffectiveMode, self.effective_mode.map(Mode::as_str)),
            (Field::Namespace, self.namespace.as_deref()),
            (Field::Action, self.action.as_deref()),
            (Field::Rule, self.rule.as_deref()),
            (Field::Voter, self.voter.as_deref()),
            (Field::RequestedBy, self.requested_by.as_deref()),
            (Field::CorrelationId, self.correlation_id.as_deref()),
        ];
        filters.into_iter().filter_map(|(field, value)| Some((field, value?))).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalList {
    pub schema: u32,
    /// The query, with its defaults written out.
    #[schemars(with = "BTreeMap<String, Json>")]
    pub filters: ListQuery,
    /// How many requests of each status the reader can see, whatever the filters.
    #[schemars(with = "BTreeMap<String, u64>")]
    pub counts: BTreeMap<Status, u64>,
    /// How many requests match the filters.
    pub matched: u64,
    /// If this is false, more than `matched` requests may match.
    #[serde(default)]
    pub matched_exact: bool,
    pub truncated: bool,
    /// The cursor of the next page. A page can be short or empty, and still have one.
    pub next: Option<Id>,
    /// Set if the page ended because the search had done enough work: the creation time that it has reached.
    pub searched_to: Option<Timestamp>,
    pub requests: Vec<Approval>,
    pub integrity: Integrity,
    pub derived_view: bool,
    pub recorded: bool,
    pub proof_eligible: bool,
}

impl ApprovalList {
    /// A list with no rows. It is all that a tenant gets whose records failed their integrity check.
    pub fn empty(filters: ListQuery, integrity: Integrity) -> Self {
        Self {
            schema: 1,
            filters,
            counts: Status::ALL.iter().map(|&status| (status, 0)).collect(),
            matched: 0,
            matched_exact: true,
            searched_to: None,
            truncated: false,
            next: None,
            requests: Vec::new(),
            integrity,
            derived_view: true,
            recorded: false,
            proof_eligible: false,
        }
    }
}

/// Whether the tenant's records passed their integrity check.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Integrity {
    pub ok: bool,
    pub reasons: Vec<String>,
}

impl Integrity {
    pub const OK: Self = Self { ok: true, reasons: Vec::new() };
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PendingQuery {
    /// The default is `pending`.
    pub status: Option<Status>,
    #[schemars(range(min = 1, max = PENDING_PAGE.max))]
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    pub cursor: Option<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PendingList {
    pub count: usize,
    pub next: Option<Id>,
    pub pending: Vec<PendingRow>,
    pub integrity: Integrity,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PendingRow {
    pub id: Id,
    /// The call's action.
    pub action_type: Label,
    pub namespace: Label,
    /// The call's arguments.
    pub payload: Json,
    /// What the gating client reported about where the call runs, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Json>,
    /// Present, and true, if the request has been erased. `payload` is then null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erased: Option<bool>,
    pub agent_id: Label,
    pub requested_by: Label,
    pub requested_at: Timestamp,
    pub status: Status,
    pub decided_by: Option<Label>,
    pub decided_at: Option<Timestamp>,
}
