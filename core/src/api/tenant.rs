//! The JSON of the routes that manage tenants.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, IssuedCredential};
use crate::model::{
    DirectoryEntry, DirectoryState, QuotaUpdate, Status, TenantCounters, TenantQuotas, TenantUpdate,
};
use crate::{Name, TenantId};

/// A change to a tenant. A field that is left out keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantSpec {
    pub quotas: Option<QuotaSpec>,
    /// For how many seconds closed requests are kept.
    pub retain: Option<u64>,
    pub shard: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QuotaSpec {
    pub pending: Option<u64>,
    pub pending_per_agent: Option<u64>,
    pub subscribers: Option<u64>,
    pub submits_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
}

impl From<TenantSpec> for TenantUpdate {
    fn from(TenantSpec { quotas, retain, shard }: TenantSpec) -> Self {
        Self { quotas: quotas.map(QuotaUpdate::from), retain, shard }
    }
}

impl From<QuotaSpec> for QuotaUpdate {
    fn from(quotas: QuotaSpec) -> Self {
        let QuotaSpec { pending, pending_per_agent, subscribers, submits_per_second, stored_bytes } = quotas;
        Self { pending, pending_per_agent, subscribers, submits_per_second, stored_bytes }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quotas {
    pub pending: u64,
    pub pending_per_agent: u64,
    pub subscribers: u64,
    pub submits_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
}

impl From<TenantQuotas> for Quotas {
    fn from(quotas: TenantQuotas) -> Self {
        let TenantQuotas { pending, pending_per_agent, subscribers, submits_per_second, stored_bytes } =
            quotas;
        Self { pending, pending_per_agent, subscribers, submits_per_second, stored_bytes }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub pending: u64,
    pub requests: u64,
    pub stored_bytes: u64,
    pub audit_entries: u64,
}

impl From<&TenantCounters> for Usage {
    fn from(counters: &TenantCounters) -> Self {
        Self {
            pending: counters.count(Status::Pending),
            requests: counters.requests.iter().sum(),
            stored_bytes: counters.stored_bytes,
            audit_entries: counters.audit_log.size(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantInfo {
    pub name: Name,
    /// Its API keys contain this id, and some lines of the node's log use it.
    pub id: TenantId,
    pub shard: u32,
    /// The shard that it is moving to.
    pub moving_to: Option<u32>,
    pub quotas: Quotas,
    pub retain: Option<u64>,
    /// Null if its shard cannot report it.
    pub usage: Option<Usage>,
    /// Why its usage cannot be read, such as an integrity failure.
    pub error: Option<String>,
    /// The credential of its principal `admin`, until that credential is first used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<IssuedCredential>,
    /// The proposal that a change to it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
}

impl TenantInfo {
    pub fn new(entry: DirectoryEntry, counters: Option<&TenantCounters>) -> Self {
        // A move is shown as unfinished until the old shard has been purged.
        let (shard, moving_to) = match entry.state {
            DirectoryState::Moving { to } => (entry.shard, Some(to)),
            DirectoryState::Moved { from } => (from, Some(entry.shard)),
            DirectoryState::Serving | DirectoryState::Deleted { .. } => (entry.shard, None),
        };
        Self {
            name: entry.name,
            id: entry.id,
            shard,
            moving_to,
            quotas: entry.settings.quotas.into(),
            retain: entry.settings.retain,
            usage: counters.map(Usage::from),
            error: None,
            owner: None,
            approval: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantList {
    pub tenants: Vec<TenantInfo>,
    pub next: Option<Name>,
}
