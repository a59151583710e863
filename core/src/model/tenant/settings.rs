//! The tenant's own record, which nearly every command reads and few change.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::KeyHistory;
use crate::base::{SecretKey, TenantKey};
use crate::model::{Channel, RuleTerms, Suspension};
use crate::{Digest, Id, Name};

#[derive(Clone, Debug, Encode, Decode)]
pub struct Tenant {
    #[n(0)]
    pub name: Name,
    /// The seed of its current [`TenantKey`].
    #[n(1)]
    pub signing_key: SecretKey,
    #[n(2)]
    pub settings: TenantSettings,
    /// The revision of the directory entry that `settings` was copied from.
    #[n(3)]
    pub revision: u64,
    /// Zero until a policy is set.
    #[n(4)]
    pub policy_version: u64,
    /// The policy's `[admin]` table.
    #[n(5)]
    pub admin_terms: Option<RuleTerms>,
    #[n(6)]
    pub channels: Vec<Channel>,
    #[n(7)]
    pub peers: Vec<Name>,
    /// Increases with each restore from a backup, which invalidates earlier event ids.
    #[n(8)]
    pub restore_epoch: u64,
    /// The credential that the node issued to `admin`, from its config or when it created the tenant.
    #[n(9)]
    pub bootstrap_credential: Option<Id>,
    /// The invite for `admin` that the node printed when it last started.
    #[n(10)]
    pub bootstrap_invite: Option<Id>,
    /// Whether someone has taken over `admin`, so that the node must no longer issue it credentials.
    #[n(11)]
    pub claimed: bool,
    /// `None` until the signing key is first rotated.
    #[n(12)]
    pub key_history: Option<KeyHistory>,
    /// The SHA-256 of the policy's text. `None` if there is no policy, or it was set in format 1.
    #[n(13)]
    pub(crate) policy_digest: Option<Digest>,
    /// Set while every agent of the tenant is suspended.
    #[n(14)]
    pub(crate) suspension: Option<Suspension>,
    /// Set while any principal is suspended by name, so that other tenants' submits need no lookup.
    #[n(15)]
    pub(crate) has_suspended_principals: Option<bool>,
}

impl Tenant {
    pub(crate) fn new(name: Name, signing_key: SecretKey) -> Self {
        Self {
            name,
            signing_key,
            settings: TenantSettings::default(),
            revision: 0,
            policy_version: 0,
            admin_terms: None,
            channels: Vec::new(),
            peers: Vec::new(),
            restore_epoch: 0,
            bootstrap_credential: None,
            bootstrap_invite: None,
            claimed: false,
            key_history: None,
            policy_digest: None,
            suspension: None,
            has_suspended_principals: None,
        }
    }

    /// Derives the current signing key from its seed, which costs about as much as a signature.
    pub fn key(&self) -> TenantKey {
        let key = TenantKey::from_seed(self.name.clone(), &self.signing_key);
        match &self.key_history {
            Some(history) => key.succeeding(history.first_key),
            None => key,
        }
    }

    /// The key that the tenant would have after a rotation to `seed`.
    pub fn key_from_seed(&self, seed: &SecretKey) -> TenantKey {
        TenantKey::from_seed(self.name.clone(), seed).succeeding(self.key().first_key())
    }

    /// How many times the signing key has been rotated.
    pub fn key_generation(&self) -> u64 {
        self.key_history.as_ref().map_or(0, |history| history.generation)
    }
}

/// What the node's operator sets for a tenant. The audit log records it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct TenantSettings {
    #[n(0)]
    pub quotas: TenantQuotas,
    /// For how many seconds closed requests are kept. `None` keeps them for ever.
    #[n(1)]
    pub retain: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct TenantQuotas {
    #[n(0)]
    pub pending: u64,
    #[n(1)]
    pub pending_per_agent: u64,
    #[n(2)]
    pub subscribers: u64,
    #[n(3)]
    pub submits_per_second: Option<u64>,
    #[n(4)]
    pub stored_bytes: Option<u64>,
}

impl Default for TenantQuotas {
    fn default() -> Self {
        Self {
            pending: 10_000,
            pending_per_agent: 1_000,
            subscribers: 1_000,
            submits_per_second: None,
            stored_bytes: None,
        }
    }
}

/// A change to a tenant's settings or shard. A field that is `None` keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct TenantUpdate {
    #[n(0)]
    pub quotas: Option<QuotaUpdate>,
    #[n(1)]
    pub retain: Option<u64>,
    #[n(2)]
    pub shard: Option<u32>,
    /// The settings that lose their value. The audit log mentions this field only if there are any.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unset: Option<Vec<OptionalSetting>>,
}

crate::string_enum! {
    /// A setting that a tenant can be without.
    pub enum OptionalSetting {
        Retain = "retain",
        SubmitsPerSecond = "submits_per_second",
        StoredBytes = "stored_bytes",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct QuotaUpdate {
    #[n(0)]
    pub pending: Option<u64>,
    #[n(1)]
    pub pending_per_agent: Option<u64>,
    #[n(2)]
    pub subscribers: Option<u64>,
    #[n(3)]
    pub submits_per_second: Option<u64>,
    #[n(4)]
    pub stored_bytes: Option<u64>,
}

impl TenantUpdate {
    pub(crate) fn apply_to(&self, settings: &mut TenantSettings) {
        for setting in self.unset.iter().flatten() {
            match setting {
                OptionalSetting::Retain => settings.retain = None,
                OptionalSetting::SubmitsPerSecond => settings.quotas.submits_per_second = None,
                OptionalSetting::StoredBytes => settings.quotas.stored_bytes = None,
            }
        }
        settings.retain = self.retain.or(settings.retain);

        let Some(update) = &self.quotas else { return };
        let quotas = &mut settings.quotas;
        quotas.pending = update.pending.unwrap_or(quotas.pending);
        quotas.pending_per_agent = update.pending_per_agent.unwrap_or(quotas.pending_per_agent);
        quotas.subscribers = update.subscribers.unwrap_or(quotas.subscribers);
        quotas.submits_per_second = update.submits_per_second.or(quotas.submits_per_second);
        quotas.stored_bytes = update.stored_bytes.or(quotas.stored_bytes);
    }
}
