//! The JSON of the routes that manage tenants.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Approval, IssuedCredential};
use crate::model::{
    DirectoryEntry, DirectoryState, OptionalSetting, QuotaUpdate, Status, TenantCounters, TenantQuotas,
    TenantUpdate,
};
use crate::{Name, TenantId};

/// A change to a tenant. A field that is left out keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantSpec {
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "QuotaSpec")]
    pub quotas: Option<QuotaSpec>,
    /// For how many seconds closed requests are kept. Null keeps them for ever.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub retain: Option<Option<u64>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u32")]
    pub shard: Option<u32>,
    /// A policy in TOML. It is set together with the `owner` credential, and so never in a tenant that is in use.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub policy: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QuotaSpec {
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u64")]
    pub pending: Option<u64>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u64")]
    pub pending_per_agent: Option<u64>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u64")]
    pub subscribers: Option<u64>,
    /// Null removes the quota.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub submits_per_second: Option<Option<u64>>,
    /// Null removes the quota.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub stored_bytes: Option<Option<u64>>,
}

/// Reads a field that is present, so that `null` differs from a field that is left out.
///
/// A field that cannot be unset refuses `null`. A client that writes `null` for everything that it means to
/// keep therefore gets an error, and does not remove a tenant's limits by accident.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl TenantSpec {
    fn unset_settings(&self) -> Vec<OptionalSetting> {
        let quotas = self.quotas.clone().unwrap_or_default();
        let settings = [
            (OptionalSetting::Retain, self.retain),
            (OptionalSetting::SubmitsPerSecond, quotas.submits_per_second),
            (OptionalSetting::StoredBytes, quotas.stored_bytes),
        ];
        settings.into_iter().filter(|(_, value)| *value == Some(None)).map(|(setting, _)| setting).collect()
    }
}

impl From<TenantSpec> for TenantUpdate {
    fn from(spec: TenantSpec) -> Self {
        let unset = spec.unset_settings();
        Self {
            quotas: spec.quotas.map(QuotaUpdate::from),
            retain: spec.retain.flatten(),
            shard: spec.shard,
            unset: (!unset.is_empty()).then_some(unset),
        }
    }
}

impl From<QuotaSpec> for QuotaUpdate {
    fn from(quotas: QuotaSpec) -> Self {
        Self {
            pending: quotas.pending,
            pending_per_agent: quotas.pending_per_agent,
            subscribers: quotas.subscribers,
            submits_per_second: quotas.submits_per_second.flatten(),
            stored_bytes: quotas.stored_bytes.flatten(),
        }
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
    /// Says so if the `policy` in a change was not set, or names voters who do not exist yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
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
            DirectoryState::Serving | DirectoryState::Deleted { .. } | DirectoryState::Restoring { .. } => {
                (entry.shard, None)
            }
        };
        Self {
            name: entry.name,
            id: entry.id,
            shard,
            moving_to,
            quotas: entry.settings.quotas.into(),
            retain: entry.settings.retain,
            usage: counters.map(Usage::from),
            error: entry.state.is_restoring().then(|| "it is being restored from a backup".into()),
            warning: None,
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
