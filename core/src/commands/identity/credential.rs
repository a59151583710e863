//! Issuing, ending and revoking credentials.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::api::{CredentialSpec, IssuedCredential};
use crate::base::PublicKey;
use crate::base::token::{TokenKind, mint_hmac_secret};
use crate::commands::audit;
use crate::model::{
    AuditEvent, Caller, Credential, CredentialRef, CredentialState, Entry, FIRST_ADMIN, NewCredential,
    PrincipalRef, Provenance, Retired, Signing, VerificationKey,
};
use crate::state::{Txn, table};
use crate::{Error, Id, IdKey, Json, Label, Result, Serial, TenantId};

/// The most active credentials that one principal may have. Revoking one reads them all.
pub(crate) const MAX_ACTIVE_CREDENTIALS: usize = 1000;

/// How many of a principal's ended credentials stay in its list, besides those that have descendants there.
const ENDED_CREDENTIALS_KEPT: usize = 20;
/// The most ended credentials that may stay in the list for the sake of their descendants.
const MAX_ENDED_ANCESTORS: usize = 1000;

/// Generates a credential's secrets from `random`. Returns what is stored and what is shown once.
pub fn mint_credential(
    spec: CredentialSpec,
    id_key: &IdKey,
    tenant: TenantId,
    mut random: impl FnMut() -> [u8; 32],
) -> Result<(NewCredential, IssuedCredential)> {
    let api_key = TokenKind::ApiKey.mint(tenant, random());
    let hmac_secret = mint_hmac_secret(random());
    let (key, secret) = match (spec.signing.unwrap_or(Signing::None), spec.public_key) {
        (Signing::None, None) => (VerificationKey::None, None),
        (Signing::Hmac, None) => (VerificationKey::hmac(&hmac_secret), Some(hmac_secret)),
        (Signing::Ed25519, Some(public_key)) => (VerificationKey::Ed25519(public_key), None),
        _ => {
            return Err(Error::invalid(
                r#"public_key goes with "signing": "ed25519": send both, or neither"#,
            ));
        }
    };
    let id = id_key.token_id(api_key.expose());
    Ok((NewCredential { id, key, label: spec.label }, IssuedCredential { id, api_key, secret }))
}

/// Authenticates a command's caller again, since its credential may have been revoked after the command
/// was prepared. This also records that the credential has been used.
pub(crate) fn reauthenticate(txn: &mut Txn<'_>, credential: CredentialRef) -> Result<Caller> {
    let mut caller = txn.view().authenticate(credential.id, txn.now)?;
    if caller.credential.serial != credential.serial {
        return Err(Caller::unauthenticated());
    }
    if caller.credential.unused {
        caller.credential.unused = false;
        txn.put(table::CREDENTIALS, &credential.id, &caller.credential);
    }
    Ok(caller)
}

fn entry_about(credential: &Credential, event: AuditEvent) -> Entry {
    Entry {
        principal: Some(credential.holder.name.to_label()),
        credential: Some(credential.id),
        public_key: credential.key.public_key(),
        issued_by: Some(credential.provenance.issued_by.clone()),
        ..Entry::new(event)
    }
}

pub(crate) fn issue(
    txn: &mut Txn<'_>,
    holder: &PrincipalRef,
    new: &NewCredential,
    provenance: Provenance,
) -> Result<Credential> {
    let held = txn.view().credentials_of(holder.serial)?;
    if held.iter().filter(|held| held.is_active(txn.now)).count() >= MAX_ACTIVE_CREDENTIALS {
        let name = &holder.name;
        return Err(Error::conflict(format!(
            "{name} has {MAX_ACTIVE_CREDENTIALS} credentials: revoke one first"
        )));
    }
    if let Some(public_key) = new.key.public_key() {
        claim_public_key(txn, public_key, holder)?;
    }

    let credential = Credential {
        id: new.id,
        serial: txn.next_serial(),
        holder: holder.clone(),
        key: new.key.clone(),
        label: new.label.clone(),
        provenance,
        created_at: txn.now,
        state: CredentialState::Active,
        unused: false,
        retired: None,
        outlived: None,
        invite: None,
    };
    txn.put(table::CREDENTIALS, &credential.id, &credential);
    txn.put(table::CREDENTIALS_BY_HOLDER, &(holder.serial, credential.id), &());
    audit::append(txn, entry_about(&credential, AuditEvent::CredentialIssued));
    Ok(credential)
}

/// Takes the holder's older ended credentials out of its index, so that they cost later calls nothing. Their
/// rows stay, because their votes still count.
pub(crate) fn retire_ended(txn: &mut Txn<'_>, holder: &PrincipalRef) -> Result<()> {
    if txn.is_migrated {
        return Ok(());
    }
    let held = txn.view().credentials_of(holder.serial)?;
    let references: BTreeMap<_, _> = held.iter().map(|held| (held.serial, held.reference())).collect();

    // A device is always newer than its parent, so a pass from the newest meets it first.
    let mut needed_parents = BTreeSet::new();
    let mut ended_count = 0;
    let mut ended_ancestors = 0;
    for mut credential in held.into_iter().rev() {
        let has_ended = !credential.is_active(txn.now);
        let is_ancestor = needed_parents.contains(&credential.serial);
        ended_count += usize::from(has_ended);
        ended_ancestors += usize::from(has_ended && is_ancestor);

        if !has_ended || is_ancestor || ended_count <= ENDED_CREDENTIALS_KEPT || txn.is_full() {
            needed_parents.extend(credential.provenance.parent);
            continue;
        }
        let parent = credential.provenance.parent.and_then(|serial| references.get(&serial).copied());
        credential.retired = Some(Retired { parent });
        credential.state = CredentialState::Ended;
        txn.remove(table::CREDENTIALS_BY_HOLDER, &(holder.serial, credential.id));
        txn.put(table::CREDENTIALS, &credential.id, &credential);
    }

    if ended_ancestors > MAX_ENDED_ANCESTORS {
        return Err(Error::conflict(format!(
            "the devices of {} descend from more than {MAX_ENDED_ANCESTORS} ended ones: revoke the oldest",
            holder.name
        )));
    }
    Ok(())
}

/// Reserves a public key for one principal, so that one key can never count as two voters.
fn claim_public_key(txn: &mut Txn<'_>, key: PublicKey, holder: &PrincipalRef) -> Result<()> {
    let key_hash = key.short_hash();
    if let Some(other) = txn.view().get(table::PUBLIC_KEYS, &key_hash)?
        && other != *holder
        && txn.view().find_principal(&other)?.is_some()
    {
        return Err(Error::conflict(
            "this public key belongs to another principal or peer: generate a new one",
        ));
    }
    txn.put(table::PUBLIC_KEYS, &key_hash, holder);
    Ok(())
}

/// Revokes a credential, and every device of the same holder that descends from it. A device in `keep` is
/// spared, with its own descendants.
pub(crate) fn revoke(txn: &mut Txn<'_>, holder: &PrincipalRef, id: Id, keep: &[Id]) -> Result<()> {
    let held = txn.view().credentials_of(holder.serial)?;
    let others: BTreeSet<_> = held.iter().map(|held| held.id).filter(|&other| other != id).collect();
    if let Some(unknown) = keep.iter().find(|kept| !others.contains(kept)) {
        return Err(Error::invalid(format!("keep: {unknown} is not another credential of {}", holder.name)));
    }
    let keep: BTreeSet<_> = keep.iter().collect();
    let surviving_parent = held.iter().find(|held| held.id == id).and_then(|held| held.provenance.parent);

    let mut revoked = BTreeMap::new();
    // A device is always newer than its parent, so one pass from the oldest finds all descendants.
    for credential in held {
        let revoked_parent = credential.provenance.parent.and_then(|parent| revoked.get(&parent).copied());
        if let Some(inviter) = revoked_parent
            && keep.contains(&credential.id)
        {
            outlive(txn, credential, inviter, surviving_parent)?;
        } else if credential.id == id || revoked_parent.is_some() {
            revoked.insert(credential.serial, credential.id);
            mark_revoked(txn, credential);
        }
    }
    if revoked.is_empty() {
        let is_retired = |found: &Credential| {
            found.holder == *holder && found.retired.is_some() && found.state != CredentialState::Revoked
        };
        let Some(retired) = txn.view().get(table::CREDENTIALS, &id)?.filter(is_retired) else {
            return Err(not_held(holder, id));
        };
        mark_revoked(txn, retired);
    }
    txn.counters.start_reevaluation();
    Ok(())
}

/// Attaches a device to its nearest ancestor that is not revoked, so that revoking that one still reaches it.
fn outlive(txn: &mut Txn<'_>, mut device: Credential, inviter: Id, new_parent: Option<Serial>) -> Result<()> {
    device.outlived = Some(inviter);
    device.provenance.parent = new_parent;
    txn.put(table::CREDENTIALS, &device.id, &device);

    // The device no longer depends on the key in the config file, so it has taken over `admin`.
    if device.holder == FIRST_ADMIN && new_parent.is_none() {
        txn.tenant_mut().claimed = true;
    }
    let change = Some(Json::of(&json!({"outlived": inviter}))?);
    audit::append(txn, Entry { change, ..entry_about(&device, AuditEvent::CredentialKept) });
    Ok(())
}

pub(crate) fn set_label(txn: &mut Txn<'_>, holder: &PrincipalRef, id: Id, label: &Label) -> Result<()> {
    if txn.view().get(table::CREDENTIALS_BY_HOLDER, &(holder.serial, id))?.is_none() {
        return Err(not_held(holder, id));
    }
    let credential = txn.view().require(table::CREDENTIALS, &id)?;
    txn.put(table::CREDENTIALS, &id, &Credential { label: Some(label.clone()), ..credential });
    Ok(())
}

fn not_held(holder: &PrincipalRef, id: Id) -> Error {
    Error::not_found(format!("{} has no credential {id}", holder.name))
}

/// The credential's row is kept, so that a config file that still has the key cannot bring it back.
pub(crate) fn mark_revoked(txn: &mut Txn<'_>, credential: Credential) {
    txn.remove(table::CREDENTIALS_BY_HOLDER, &(credential.holder.serial, credential.id));
    set_state(txn, credential, CredentialState::Revoked, AuditEvent::CredentialRevoked);
}

/// Ends a credential without invalidating its votes.
pub(crate) fn end(txn: &mut Txn<'_>, credential: Credential) {
    set_state(txn, credential, CredentialState::Ended, AuditEvent::CredentialEnded);
}

fn set_state(txn: &mut Txn<'_>, mut credential: Credential, state: CredentialState, event: AuditEvent) {
    audit::append(txn, entry_about(&credential, event));
    credential.state = state;
    txn.put(table::CREDENTIALS, &credential.id, &credential);
    txn.counters.identity_version += 1;
}
