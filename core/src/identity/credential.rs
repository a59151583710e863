//! Credentials: an API key, and perhaps a key to sign with.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::token::{Token, mint_secret};
use super::wire::{CredentialInfo, CredentialSpec, IssuedCredential, Signing};
use super::{Principal, PublicKey, Role, Serial, Who};
use crate::audit::{self, AuditEvent, Entry};
use crate::state::{Txn, View, table};
use crate::vault::Concealed;
use crate::{Code, Digest, Id, Label, Refusal, Result, Secret, TenantId, Timestamp, Vault, words};

/// The most credentials that one principal may have in use. Revoking one reads them all.
const HOLDING_LIMIT: usize = 1000;

/// What checks a credential's signatures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signer {
    None,
    /// The SHA-256 of the secret's text.
    Hmac(Concealed),
    Ed25519(PublicKey),
}

impl Signer {
    pub fn hmac(vault: &Vault, tenant: TenantId, secret: &Secret) -> Self {
        Self::Hmac(vault.conceal(tenant, &Digest::of(secret.expose().as_bytes())))
    }

    pub fn kind(&self) -> Signing {
        match self {
            Self::None => Signing::None,
            Self::Hmac(_) => Signing::Hmac,
            Self::Ed25519(_) => Signing::Ed25519,
        }
    }

    pub fn public_key(&self) -> Option<PublicKey> {
        if let Self::Ed25519(key) = self { Some(*key) } else { None }
    }
}

words! {
    pub enum CredentialState {
        Active = "active",
        /// Signed out, or past its lifetime. It opens nothing, but its votes still count.
        Ended = "ended",
        Revoked = "revoked",
    }
}

/// One particular credential. A key in the config file can be issued twice, so the id is not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CredentialRef {
    pub id: Id,
    pub serial: Serial,
}

impl CredentialRef {
    /// The credential, unless it has been revoked.
    pub fn find(&self, view: View<'_>) -> Result<Option<Credential>> {
        let found = view.get(table::CREDENTIALS, &self.id)?;
        Ok(found.filter(|found| found.serial == self.serial && found.state != CredentialState::Revoked))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub id: Id,
    pub serial: Serial,
    pub holder: Who,
    pub signer: Signer,
    pub label: Option<Label>,
    pub lineage: Lineage,
    pub created_at: Timestamp,
    pub state: CredentialState,
    /// Made with its tenant and never used, so that the operator can still have it issued anew.
    pub unused: bool,
}

/// Where a credential or invite came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Who may have seen its secret, besides its holder.
    pub issued_by: Label,
    /// The holder's own credential that made it. It is revoked with that one.
    pub parent: Option<Serial>,
    pub expires_at: Option<Timestamp>,
}

impl Lineage {
    /// What the node itself issues, by its config or at its operator's word.
    pub(crate) const NODE: Self =
        Self { issued_by: Label::fixed("node:operator"), parent: None, expires_at: None };

    /// What `issuer` makes for `holder`. One's own next device is no better than the one that
    /// invited it: it has the same issuer, and ends no later.
    pub(crate) fn from(issuer: &Credential, holder: Serial) -> Self {
        if issuer.holder.serial == holder {
            return Self { parent: Some(issuer.serial), ..issuer.lineage.clone() };
        }
        Self { issued_by: issuer.holder.name.to_label(), parent: None, expires_at: None }
    }
}

impl Credential {
    pub fn reference(&self) -> CredentialRef {
        CredentialRef { id: self.id, serial: self.serial }
    }

    pub fn state_at(&self, now: Timestamp) -> CredentialState {
        let over = self.lineage.expires_at.is_some_and(|end| end <= now);
        if over { self.state.max(CredentialState::Ended) } else { self.state }
    }

    pub(crate) fn can_sign(&self, now: Timestamp) -> bool {
        self.state_at(now) == CredentialState::Active && self.signer != Signer::None
    }

    pub(crate) fn info(&self, now: Timestamp) -> CredentialInfo {
        CredentialInfo {
            id: self.id,
            signing: self.signer.kind(),
            public_key: self.signer.public_key(),
            label: self.label.clone(),
            issued_by: self.lineage.issued_by.clone(),
            created_at: self.created_at,
            expires_at: self.lineage.expires_at,
            state: self.state_at(now),
        }
    }

    fn entry(&self, event: AuditEvent) -> Entry {
        Entry {
            principal: Some(self.holder.name.to_label()),
            credential: Some(self.id),
            public_key: self.signer.public_key(),
            issued_by: Some(self.lineage.issued_by.clone()),
            ..Entry::new(event)
        }
    }
}

/// A credential that is about to be issued. Its API key is known only by its keyed hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewCredential {
    pub id: Id,
    pub signer: Signer,
    pub label: Option<Label>,
}

impl CredentialSpec {
    /// Makes the credential out of two random numbers. Gives what is stored, and what is shown once.
    pub fn mint(
        self,
        vault: &Vault,
        tenant: TenantId,
        [key, secret]: [[u8; 32]; 2],
    ) -> Result<(NewCredential, IssuedCredential)> {
        let (signer, secret) = match (self.signing.unwrap_or(Signing::None), self.public_key) {
            (Signing::None, None) => (Signer::None, None),
            (Signing::Hmac, None) => {
                (Signer::hmac(vault, tenant, &mint_secret(secret)), Some(mint_secret(secret)))
            }
            (Signing::Ed25519, Some(key)) => (Signer::Ed25519(key), None),
            _ => {
                return Code::Invalid
                    .refuse(r#"public_key goes with "signing": "ed25519": send both, or neither"#);
            }
        };
        let api_key = Token::ApiKey.mint(tenant, key);
        let id = vault.id_of(api_key.expose());
        Ok((NewCredential { id, signer, label: self.label }, IssuedCredential { id, api_key, secret }))
    }
}

/// A valid credential and its principal, as they stood when they were looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub credential: Credential,
    pub principal: Principal,
}

impl Caller {
    pub fn unknown() -> Refusal {
        Code::Unauthenticated
            .because("the API key is missing, unknown or revoked: send a valid one as X-API-Key")
    }

    /// Whether it is one of the tenant's own approvers, with a credential that can sign.
    pub fn may_decide(&self) -> bool {
        self.principal.has(Role::Approver)
            && !self.principal.name.is_peer()
            && self.credential.signer != Signer::None
    }

    /// Looks up the caller that a command names, as it stands when the command is applied. A
    /// credential that has made a command is never issued anew.
    pub(crate) fn admit(txn: &mut Txn<'_>, credential: CredentialRef) -> Result<Self> {
        let mut caller = authenticate(txn.view(), credential.id, txn.now)?;
        if caller.credential.serial != credential.serial {
            return Err(Self::unknown());
        }
        if std::mem::take(&mut caller.credential.unused) {
            txn.put(table::CREDENTIALS, &credential.id, &caller.credential);
        }
        Ok(caller)
    }
}

pub fn authenticate(view: View<'_>, id: Id, now: Timestamp) -> Result<Caller> {
    let found = view.get(table::CREDENTIALS, &id)?;
    let credential =
        found.filter(|found| found.state_at(now) == CredentialState::Active).ok_or_else(Caller::unknown)?;
    let principal = credential.holder.find(view)?.ok_or_else(Caller::unknown)?;
    Ok(Caller { credential, principal })
}

/// A principal's credentials that are not revoked, oldest first.
pub(crate) fn held_by(view: View<'_>, holder: Serial) -> Result<Vec<Credential>> {
    let held =
        view.rows_under(table::HOLDINGS, &holder).map(|row| view.expect(table::CREDENTIALS, &row?.0.1));
    let mut held = held.collect::<Result<Vec<_>>>()?;
    held.sort_by_key(|credential| credential.serial);
    Ok(held)
}

pub(crate) fn issue(
    txn: &mut Txn<'_>,
    holder: &Who,
    new: &NewCredential,
    lineage: Lineage,
) -> Result<Credential> {
    let held = held_by(txn.view(), holder.serial)?;
    if held.iter().filter(|held| held.state_at(txn.now) == CredentialState::Active).count() >= HOLDING_LIMIT {
        return Code::Conflict
            .refuse(format!("{} has {HOLDING_LIMIT} credentials: revoke one first", holder.name));
    }
    if let Some(key) = new.signer.public_key() {
        claim_public_key(txn, key, holder)?;
    }
    let credential = Credential {
        id: new.id,
        serial: txn.next_serial(),
        holder: holder.clone(),
        signer: new.signer.clone(),
        label: new.label.clone(),
        lineage,
        created_at: txn.now,
        state: CredentialState::Active,
        unused: false,
    };
    txn.put(table::CREDENTIALS, &credential.id, &credential);
    txn.put(table::HOLDINGS, &(holder.serial, credential.id), &());
    audit::append(txn, credential.entry(AuditEvent::CredentialIssued));
    Ok(credential)
}

/// One key must never be two voters.
fn claim_public_key(txn: &mut Txn<'_>, key: PublicKey, holder: &Who) -> Result<()> {
    let slot = Digest::of(&key.0).short();
    if let Some(other) = txn.view().get(table::PUBLIC_KEYS, &slot)?
        && other != *holder
        && other.find(txn.view())?.is_some()
    {
        return Code::Conflict
            .refuse("this public key belongs to another principal or peer: generate a new one");
    }
    txn.put(table::PUBLIC_KEYS, &slot, holder);
    Ok(())
}

/// Revokes a credential, with the devices that it made for its own holder, and theirs.
pub(crate) fn revoke(txn: &mut Txn<'_>, holder: &Who, id: Id) -> Result<()> {
    let mut revoked = BTreeSet::new();
    // A device is always younger than the one that made it, so one pass finds them all.
    for credential in held_by(txn.view(), holder.serial)? {
        if credential.id == id || credential.lineage.parent.is_some_and(|parent| revoked.contains(&parent)) {
            revoked.insert(credential.serial);
            mark_revoked(txn, credential);
        }
    }
    if revoked.is_empty() {
        return Code::NotFound.refuse(format!("{} has no credential {id}", holder.name));
    }
    txn.ledger.start_review();
    Ok(())
}

/// The row stays, so that a config file cannot bring the credential back.
pub(crate) fn mark_revoked(txn: &mut Txn<'_>, credential: Credential) {
    txn.remove(table::HOLDINGS, &(credential.holder.serial, credential.id));
    restate(txn, credential, CredentialState::Revoked, AuditEvent::CredentialRevoked);
}

pub(crate) fn sign_out(txn: &mut Txn<'_>, credential: Credential) {
    restate(txn, credential, CredentialState::Ended, AuditEvent::CredentialEnded);
}

fn restate(txn: &mut Txn<'_>, credential: Credential, state: CredentialState, event: AuditEvent) {
    audit::append(txn, credential.entry(event));
    txn.put(table::CREDENTIALS, &credential.id.clone(), &Credential { state, ..credential });
    txn.ledger.roster += 1;
}

/// Lets the operator have it issued anew, until it is first used.
pub(crate) fn mark_unused(txn: &mut Txn<'_>, credential: Credential) {
    txn.put(table::CREDENTIALS, &credential.id.clone(), &Credential { unused: true, ..credential });
}
