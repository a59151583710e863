//! The JSON of the identity routes, shared by the server and its clients.

use serde::{Deserialize, Serialize};

use super::{CredentialState, Ledger, Listing, ListingState, PublicKey, Quotas, Role, Settings};
use crate::approval::Status;
use crate::{Id, Label, Name, Pattern, Secret, TenantId, Timestamp, words};

/// `GET /me`
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Me {
    pub tenant: Name,
    pub principal: Name,
    pub credential: Id,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    pub signing: Signing,
}

/// `GET /identity`
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TenantIdentity {
    pub tenant: Name,
    pub public_key: PublicKey,
    /// The same key, as libraries that check signed notes take it.
    pub verifier_key: String,
}

/// A body with nothing to say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// `PUT /principals/{name}`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrincipalSpec {
    pub roles: Vec<Role>,
    pub namespaces: Option<Vec<Pattern>>,
    pub acts_as: Option<Vec<Pattern>>,
}

impl PrincipalSpec {
    /// With its defaults written out, and each role once.
    pub fn filled(mut self) -> Self {
        let mut seen = std::collections::BTreeSet::new();
        self.roles.retain(|role| seen.insert(*role));
        self.namespaces.get_or_insert_with(|| vec![Pattern::ANY]);
        self.acts_as.get_or_insert_default();
        self
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrincipalInfo {
    pub name: Name,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    pub acts_as: Vec<Pattern>,
    pub credentials: Vec<CredentialInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrincipalList {
    pub principals: Vec<PrincipalInfo>,
    pub next: Option<Name>,
}

words! {
    pub enum Signing {
        None = "none",
        Hmac = "hmac",
        Ed25519 = "ed25519",
    }
}

/// `POST /principals/{name}/credentials`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CredentialSpec {
    pub signing: Option<Signing>,
    pub public_key: Option<PublicKey>,
    pub label: Option<Label>,
}

/// A new credential's secrets, which are shown once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedCredential {
    pub id: Id,
    pub api_key: Secret,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CredentialInfo {
    pub id: Id,
    pub signing: Signing,
    pub public_key: Option<PublicKey>,
    pub label: Option<Label>,
    pub issued_by: Label,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub state: CredentialState,
}

/// `POST /principals/{name}/invites`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InviteSpec {
    /// Seconds for which the credential will work once the invite is redeemed.
    pub lifetime: Option<std::num::NonZeroU64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedInvite {
    pub code: Secret,
    pub url: Secret,
    pub expires_at: Timestamp,
}

/// `POST /invites/redeem`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedeemBody {
    pub code: Secret,
    pub public_key: PublicKey,
    pub label: Option<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redeemed {
    pub tenant: Name,
    pub principal: Name,
    pub id: Id,
    pub api_key: Secret,
}

/// `PUT /tenants/{name}`. What is left out keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TenantSpec {
    pub quotas: Option<QuotaSpec>,
    /// In seconds.
    pub retain: Option<u64>,
    pub shard: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuotaSpec {
    pub pending: Option<u64>,
    pub pending_per_agent: Option<u64>,
    pub subscribers: Option<u64>,
    pub submits_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
}

impl TenantSpec {
    pub(crate) fn apply_to(&self, settings: &mut Settings) {
        let (given, kept) = (self.quotas.clone().unwrap_or_default(), &settings.quotas);
        settings.quotas = Quotas {
            pending: given.pending.unwrap_or(kept.pending),
            pending_per_agent: given.pending_per_agent.unwrap_or(kept.pending_per_agent),
            subscribers: given.subscribers.unwrap_or(kept.subscribers),
            submits_per_second: given.submits_per_second.or(kept.submits_per_second),
            stored_bytes: given.stored_bytes.or(kept.stored_bytes),
        };
        settings.retain = self.retain.or(settings.retain);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TenantInfo {
    pub name: Name,
    /// What its API keys embed, and some lines of the log call it.
    pub id: TenantId,
    pub shard: u32,
    /// The shard that it is on its way to.
    pub moving_to: Option<u32>,
    pub quotas: Quotas,
    pub retain: Option<u64>,
    /// `None` while its shard cannot say.
    pub usage: Option<Usage>,
    /// Why it cannot, such as an integrity failure.
    pub error: Option<String>,
    /// The credential of its principal `admin`, until that is first used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<IssuedCredential>,
}

impl TenantInfo {
    pub fn new(listing: Listing, ledger: Option<&Ledger>) -> Self {
        // Until the old shard has let go, the move is not done.
        let (shard, moving_to) = match listing.state {
            ListingState::Moving { to } => (listing.shard, Some(to)),
            ListingState::Moved { from } => (from, Some(listing.shard)),
            _ => (listing.shard, None),
        };
        let usage = ledger.map(|ledger| Usage {
            pending: ledger.count(Status::Pending),
            requests: ledger.requests.iter().sum(),
            stored_bytes: ledger.stored_bytes,
            audit_entries: ledger.audit.size(),
        });
        let Settings { quotas, retain } = listing.settings;
        Self {
            name: listing.name,
            id: listing.id,
            shard,
            moving_to,
            quotas,
            retain,
            usage,
            error: None,
            owner: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub pending: u64,
    pub requests: u64,
    pub stored_bytes: u64,
    pub audit_entries: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TenantList {
    pub tenants: Vec<TenantInfo>,
    pub next: Option<Name>,
}
