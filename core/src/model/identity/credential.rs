//! Credentials and invites. A credential is an API key, optionally with a key for signing.

use serde::{Deserialize, Serialize};

use super::{Principal, PrincipalRef, Role};
use crate::base::{Encrypted, PublicKey};
use crate::{Digest, Error, Id, Keyring, Label, RefusalCode, Secret, Serial, TenantId, Timestamp};

crate::string_enum! {
    /// How a credential signs.
    pub enum Signing {
        None = "none",
        Hmac = "hmac",
        Ed25519 = "ed25519",
    }
}

/// The key that the node checks a credential's signatures with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerificationKey {
    None,
    /// The SHA-256 of the secret's text.
    Hmac(Encrypted),
    Ed25519(PublicKey),
}

impl VerificationKey {
    pub fn hmac(keyring: &Keyring, tenant: TenantId, secret: &Secret) -> Self {
        Self::Hmac(keyring.encrypt(tenant, &Digest::of(secret.expose().as_bytes())))
    }

    pub fn signing(&self) -> Signing {
        match self {
            Self::None => Signing::None,
            Self::Hmac(_) => Signing::Hmac,
            Self::Ed25519(_) => Signing::Ed25519,
        }
    }

    pub fn public_key(&self) -> Option<PublicKey> {
        match self {
            Self::Ed25519(key) => Some(*key),
            Self::None | Self::Hmac(_) => None,
        }
    }
}

crate::string_enum! {
    pub enum CredentialState {
        Active = "active",
        /// It was signed out or has expired. It no longer authenticates, but its votes still count.
        Ended = "ended",
        /// It no longer authenticates, and its votes no longer count.
        Revoked = "revoked",
    }
}

/// Refers to one issue of a credential. The key in a config file can be issued twice with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CredentialRef {
    pub id: Id,
    pub serial: Serial,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    /// The keyed hash of the API key.
    pub id: Id,
    pub serial: Serial,
    pub holder: PrincipalRef,
    pub key: VerificationKey,
    pub label: Option<Label>,
    pub provenance: Provenance,
    pub created_at: Timestamp,
    pub state: CredentialState,
    /// It was issued with its tenant and has never been used, so the operator can still replace it.
    pub unused: bool,
}

impl Credential {
    pub fn reference(&self) -> CredentialRef {
        CredentialRef { id: self.id, serial: self.serial }
    }

    pub fn state_at(&self, now: Timestamp) -> CredentialState {
        let has_expired = self.provenance.expires_at.is_some_and(|end| end <= now);
        match self.state {
            CredentialState::Active if has_expired => CredentialState::Ended,
            state => state,
        }
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        self.state_at(now) == CredentialState::Active
    }

    pub fn can_sign(&self, now: Timestamp) -> bool {
        self.is_active(now) && self.key != VerificationKey::None
    }
}

/// Where a credential or an invite came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// Who besides its holder may have seen its secret.
    pub issued_by: Label,
    /// The holder's own credential that created it. Revoking the parent revokes it too.
    pub parent: Option<Serial>,
    pub expires_at: Option<Timestamp>,
}

/// How the audit log names the node's operator, who acts through the config file or the master key.
pub const NODE_OPERATOR: Label = Label::from_static("node:operator");

impl Provenance {
    /// For what the node itself issues.
    pub(crate) const NODE: Self = Self { issued_by: NODE_OPERATOR, parent: None, expires_at: None };

    /// For what `issuer` creates for `holder`. A device that someone adds for themselves is trusted no
    /// more than the device that added it, so it inherits that device's issuer and expiry.
    pub(crate) fn from_issuer(issuer: &Credential, holder: Serial) -> Self {
        if issuer.holder.serial == holder {
            return Self { parent: Some(issuer.serial), ..issuer.provenance.clone() };
        }
        Self { issued_by: issuer.holder.name.to_label(), parent: None, expires_at: None }
    }
}

/// A credential that a command is to issue. The command holds only a keyed hash of the API key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewCredential {
    pub id: Id,
    pub key: VerificationKey,
    pub label: Option<Label>,
}

/// A single-use code with which a person enrols an Ed25519 key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invite {
    pub holder: PrincipalRef,
    /// Revoking this credential invalidates the invite. The node's own invites have no issuer.
    pub issuer: Option<CredentialRef>,
    pub provenance: Provenance,
    /// For how many seconds the new credential will work.
    pub lifetime: Option<u64>,
    pub expires_at: Timestamp,
}

impl Invite {
    pub fn not_found() -> Error {
        Error::not_found("this invite is unknown, used, expired or revoked: ask for a new one")
    }
}

/// An authenticated credential and its principal, as they were when they were looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub credential: Credential,
    pub principal: Principal,
}

impl Caller {
    pub fn unauthenticated() -> Error {
        let message = "the API key is missing, unknown or revoked: send a valid one as X-API-Key";
        Error::refused(RefusalCode::Unauthenticated, message)
    }

    /// Whether this is one of the tenant's own approvers, using a credential that can sign.
    pub fn is_signing_approver(&self) -> bool {
        self.principal.has_role(Role::Approver)
            && !self.principal.name.is_peer()
            && self.credential.key != VerificationKey::None
    }
}
