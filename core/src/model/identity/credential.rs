//! Credentials and invites. A credential is an API key, optionally with a key for signing.

use minicbor::{Decode, Encode};

use super::{Principal, PrincipalRef, Role};
use crate::base::{PublicKey, SecretKey};
use crate::{Digest, Error, Id, Label, RefusalCode, Secret, Serial, Timestamp};

crate::string_enum! {
    /// How a credential signs.
    pub enum Signing {
        None = "none",
        Hmac = "hmac",
        Ed25519 = "ed25519",
    }
}

/// The key that the node checks a credential's signatures with.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum VerificationKey {
    #[n(0)]
    None,
    /// The SHA-256 of the secret's text.
    #[n(1)]
    Hmac(#[n(0)] SecretKey),
    #[n(2)]
    Ed25519(#[n(0)] PublicKey),
}

impl VerificationKey {
    pub fn hmac(secret: &Secret) -> Self {
        Self::Hmac(SecretKey(Digest::of(secret.expose().as_bytes()).0))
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct CredentialRef {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub serial: Serial,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Credential {
    /// The keyed hash of the API key.
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub serial: Serial,
    #[n(2)]
    pub holder: PrincipalRef,
    #[n(3)]
    pub key: VerificationKey,
    #[n(4)]
    pub label: Option<Label>,
    #[n(5)]
    pub provenance: Provenance,
    #[n(6)]
    pub created_at: Timestamp,
    #[n(7)]
    pub state: CredentialState,
    /// It was issued with its tenant and has never been used, so the operator can still replace it.
    #[n(8)]
    pub unused: bool,
    /// Set once it has ended and left its holder's index, where a revocation would look for it.
    #[n(9)]
    pub retired: Option<Retired>,
    /// The credential that invited it, if that was revoked and this one was kept.
    #[n(10)]
    pub outlived: Option<Id>,
    /// The invite that it came from, so that a browser can repeat a redemption whose response was lost.
    #[n(11)]
    pub invite: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Retired {
    /// The credential counts as revoked as soon as its parent does.
    #[n(0)]
    pub parent: Option<CredentialRef>,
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
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Provenance {
    /// Who besides its holder may have seen its secret.
    #[n(0)]
    pub issued_by: Label,
    /// The holder's own credential that created it. Revoking the parent revokes it too.
    #[n(1)]
    pub parent: Option<Serial>,
    #[n(2)]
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
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct NewCredential {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub key: VerificationKey,
    #[n(2)]
    pub label: Option<Label>,
}

/// A single-use code with which a person enrols an Ed25519 key.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Invite {
    #[n(0)]
    pub holder: PrincipalRef,
    /// Revoking this credential invalidates the invite. The node's own invites have no issuer.
    #[n(1)]
    pub issuer: Option<CredentialRef>,
    #[n(2)]
    pub provenance: Provenance,
    /// For how many seconds the new credential will work.
    #[n(3)]
    pub lifetime: Option<u64>,
    #[n(4)]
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

    pub fn device_key(&self) -> (Serial, Id) {
        (self.principal.serial, self.credential.id)
    }

    /// Whether this is one of the tenant's own approvers, using a credential that can sign.
    pub fn is_signing_approver(&self) -> bool {
        self.principal.has_role(Role::Approver)
            && !self.principal.name.is_peer()
            && self.credential.key != VerificationKey::None
    }
}
