//! The JSON of the routes that suspend and resume agents.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text::MAX_TEXT_LENGTH;
use crate::model::Suspension;
use crate::{Label, Name, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SuspendBody {
    /// People see this, and the agent does not.
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub reason: Option<String>,
}

/// The response to a suspension or a resumption.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SuspensionState {
    /// Null for every agent of the tenant.
    pub principal: Option<Label>,
    /// Whether a suspension still applies. A resumed principal stays suspended while its tenant is.
    pub suspended: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SuspensionInfo {
    /// Null for every agent of the tenant.
    pub principal: Option<Label>,
    pub by: Label,
    pub at: Timestamp,
    pub reason: Option<String>,
}

impl SuspensionInfo {
    pub fn new(principal: Option<&Name>, Suspension { by, at, reason }: Suspension) -> Self {
        Self { principal: principal.map(Name::to_label), by, at, reason }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SuspensionList {
    /// The tenant's own suspension comes first.
    pub suspensions: Vec<SuspensionInfo>,
    pub next: Option<Label>,
}
