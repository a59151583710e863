//! Issuing, ending and revoking credentials.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{CredentialSpec, IssuedCredential};
use crate::base::PublicKey;
use crate::base::token::{TokenKind, mint_hmac_secret};
use crate::commands::audit;
use crate::model::{
    AuditEvent, Caller, Credential, CredentialRef, CredentialState, Entry, NewCredential, PrincipalRef,
    Provenance, Retired, Signing, VerificationKey,
};
use crate::state::{Txn, table};
use crate::{Digest, Error, Id, IdKey, Result, TenantId};

/// The most active credentials that one principal may have. Revoking one reads them all.
const MAX_ACTIVE_CREDENTIALS: usize = 1000;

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

fn log(txn: &mut Txn<'_>, credential: &Credential, event: AuditEvent) {
    let entry = Entry {
        principal: Some(credential.holder.name.to_label()),
        credential: Some(credential.id),
        public_key: credential.key.public_key(),
        issued_by: Some(credential.provenance.issued_by.clone()),
        ..Entry::new(event)
    };
    audit::append(txn, entry);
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
    };
    txn.put(table::CREDENTIALS, &credential.id, &credential);
    txn.put(table::CREDENTIALS_BY_HOLDER, &(holder.serial, credential.id), &());
    log(txn, &credential, AuditEvent::CredentialIssued);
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
    let key_hash = Digest::of(&key.0).truncate();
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

/// Revokes a credential, and every device of the same holder that descends from it.
pub(crate) fn revoke(txn: &mut Txn<'_>, holder: &PrincipalRef, id: Id) -> Result<()> {
    let mut revoked = BTreeSet::new();
    // A device is always newer than its parent, so one pass from the oldest finds all descendants.
    for credential in txn.view().credentials_of(holder.serial)? {
        let parent_is_revoked = credential.provenance.parent.is_some_and(|parent| revoked.contains(&parent));
        if credential.id == id || parent_is_revoked {
            revoked.insert(credential.serial);
            mark_revoked(txn, credential);
        }
    }
    if revoked.is_empty() {
        let is_retired = |found: &Credential| {
            found.holder == *holder && found.retired.is_some() && found.state != CredentialState::Revoked
        };
        let Some(retired) = txn.view().get(table::CREDENTIALS, &id)?.filter(is_retired) else {
            return Err(Error::not_found(format!("{} has no credential {id}", holder.name)));
        };
        mark_revoked(txn, retired);
    }
    txn.counters.start_reevaluation();
    Ok(())
}

/// The credential's row is kept, so that a config file that still has the key cannot bring it back.
pub(super) fn mark_revoked(txn: &mut Txn<'_>, credential: Credential) {
    txn.remove(table::CREDENTIALS_BY_HOLDER, &(credential.holder.serial, credential.id));
    set_state(txn, credential, CredentialState::Revoked, AuditEvent::CredentialRevoked);
}

/// Ends a credential without invalidating its votes.
pub(crate) fn end(txn: &mut Txn<'_>, credential: Credential) {
    set_state(txn, credential, CredentialState::Ended, AuditEvent::CredentialEnded);
}

fn set_state(txn: &mut Txn<'_>, mut credential: Credential, state: CredentialState, event: AuditEvent) {
    log(txn, &credential, event);
    credential.state = state;
    txn.put(table::CREDENTIALS, &credential.id, &credential);
    txn.counters.identity_version += 1;
}
