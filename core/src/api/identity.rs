//! The JSON of the routes for principals, credentials and invites.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PageSize, SsoSubject, verifier_key};
use crate::base::{PublicKey, TenantKey};
use crate::model::{Credential, CredentialState, Principal, PrincipalSettings, Role, Signing};
use crate::{Digest, Id, Label, Name, Pattern, Secret, Serial, Timestamp};

/// The caller.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Me {
    pub tenant: Name,
    pub principal: Name,
    pub credential: Id,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    #[serde(default)]
    pub groups: Vec<Name>,
    pub signing: Signing,
    /// The SHA-256 of the text of the tenant's policy, which is empty if there is no policy. It lets a caller
    /// that may not read the policy tell whether a known one is in force.
    pub policy_digest: Option<Digest>,
    /// Whether the caller's submits and consumes are refused, by its own suspension or its tenant's.
    #[serde(default)]
    pub suspended: bool,
    /// Whether a signature may have a nonce. It may not while a node of the cluster runs an earlier release.
    #[serde(default)]
    pub accepts_nonces: bool,
    /// Whether the tenant was restored from a backup, and sends nothing until the operator activates it.
    #[serde(default)]
    pub awaiting_activation: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantIdentity {
    pub tenant: Name,
    pub public_key: PublicKey,
    /// The same key, in the form that libraries for signed notes take.
    pub verifier_key: String,
    /// The key that the tenant was created with, if that key has been rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_public_key: Option<PublicKey>,
}

impl From<&TenantKey> for TenantIdentity {
    fn from(key: &TenantKey) -> Self {
        Self {
            tenant: key.tenant.clone(),
            public_key: key.public(),
            verifier_key: verifier_key(key),
            first_public_key: Some(key.first_key()).filter(|&first| first != key.public()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrincipalSpec {
    pub roles: Vec<Role>,
    /// The default is every namespace.
    pub namespaces: Option<Vec<Pattern>>,
    /// The agent ids that the principal may claim besides its own name.
    pub acts_as: Option<Vec<Pattern>>,
    /// The groups that rules can name as `group:<name>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Name>>,
}

impl From<PrincipalSpec> for PrincipalSettings {
    fn from(PrincipalSpec { roles, namespaces, acts_as, groups }: PrincipalSpec) -> Self {
        Self { roles, namespaces, acts_as, groups }.normalized()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PrincipalInfo {
    pub name: Name,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    pub acts_as: Vec<Pattern>,
    #[serde(default)]
    pub groups: Vec<Name>,
    /// The person who signs in as it by single sign-on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sso: Option<SsoSubject>,
    /// Whether it is suspended, by name or with its whole tenant.
    #[serde(default)]
    pub suspended: bool,
    /// The oldest is first.
    pub credentials: Vec<CredentialInfo>,
}

impl PrincipalInfo {
    pub fn without_credentials(name: Name, settings: PrincipalSettings) -> Self {
        Self::new(settings.into_principal(Serial::default(), name), false, Vec::new())
    }

    pub fn new(principal: Principal, suspended: bool, credentials: Vec<CredentialInfo>) -> Self {
        let Principal { name, roles, namespaces, acts_as, groups, sso, .. } = principal;
        let groups = groups.unwrap_or_default();
        Self { name, roles, namespaces, acts_as, groups, sso: sso.map(Into::into), suspended, credentials }
    }

    /// The other credentials that would be revoked with `id`, unless they are in `keep`.
    pub fn revoked_with(&self, id: Id, keep: &[Id]) -> Vec<&CredentialInfo> {
        let mut revoked = BTreeSet::from([id]);
        let is_revoked = |held: &&CredentialInfo| {
            held.parent.is_some_and(|parent| revoked.contains(&parent))
                && !keep.contains(&held.id)
                && revoked.insert(held.id)
        };
        self.credentials.iter().filter(is_revoked).collect()
    }

    /// Whether it administers the whole tenant, and has a credential with which to sign.
    pub fn is_owner_who_can_sign(&self) -> bool {
        let can_sign =
            |held: &CredentialInfo| held.state == CredentialState::Active && held.signing != Signing::None;
        self.roles.contains(&Role::Owner)
            && self.namespaces.contains(&Pattern::ANY)
            && self.credentials.iter().any(can_sign)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrincipalQuery {
    /// A part of the name.
    pub query: Option<Label>,
    /// A role that the principal was given, not counting those that its roles include.
    pub role: Option<Role>,
    #[schemars(range(min = 1, max = PageSize::STANDARD.max))]
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    pub cursor: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PrincipalList {
    pub principals: Vec<PrincipalInfo>,
    pub next: Option<Name>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialSpec {
    pub signing: Option<Signing>,
    /// Required if `signing` is `ed25519`, and refused otherwise.
    pub public_key: Option<PublicKey>,
    pub label: Option<Label>,
}

/// A new credential's secrets, which are shown only once.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedCredential {
    pub id: Id,
    pub api_key: Secret,
    /// The HMAC secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CredentialInfo {
    pub id: Id,
    pub signing: Signing,
    pub public_key: Option<PublicKey>,
    pub label: Option<Label>,
    pub issued_by: Label,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub state: CredentialState,
    /// The principal's own credential that it descends from. Revoking that one revokes this one too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Id>,
    /// The credential that invited it, if that was revoked and this one was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outlived: Option<Id>,
}

impl CredentialInfo {
    pub fn new(credential: &Credential, parent: Option<Id>, now: Timestamp) -> Self {
        Self {
            id: credential.id,
            signing: credential.key.signing(),
            public_key: credential.key.public_key(),
            label: credential.label.clone(),
            issued_by: credential.provenance.issued_by.clone(),
            created_at: credential.created_at,
            expires_at: credential.provenance.expires_at,
            state: credential.state_at(now),
            parent,
            outlived: credential.outlived,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeBody {
    /// The credentials that are to go on working, although they descend from the revoked one.
    pub keep: Option<Vec<Id>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelBody {
    pub label: Label,
}

/// An invite that can be redeemed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InviteInfo {
    /// This is not its code, and redeems nothing.
    pub id: Id,
    pub principal: Name,
    pub created_by: Label,
    pub expires_at: Timestamp,
    /// For how many seconds the credential will work once the invite is redeemed.
    pub lifetime: Option<u64>,
    /// When the credential will end at the latest, because the one that made the invite ends then.
    pub credential_expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InviteList {
    pub invites: Vec<InviteInfo>,
    pub next: Option<Id>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InviteSpec {
    /// For how many seconds the credential will work once the invite is redeemed.
    pub lifetime: Option<NonZeroU64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedInvite {
    pub code: Secret,
    pub url: Secret,
    /// The rows of a QR code of `url`, with `1` for a dark module and `0` for a light one.
    #[serde(default)]
    pub qr_code: Vec<String>,
    pub expires_at: Timestamp,
}

/// The link that redeems an invite. The code is in the fragment, so that it reaches no server's log.
pub fn invite_url(public_url: &str, tenant: &Name, code: &Secret) -> Secret {
    format!("{public_url}/w/{tenant}/console/#invite={}", code.expose()).into()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedeemBody {
    pub code: Secret,
    pub public_key: PublicKey,
    pub label: Option<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Redeemed {
    pub tenant: Name,
    pub principal: Name,
    /// The new credential's id.
    pub id: Id,
    pub api_key: Secret,
}
