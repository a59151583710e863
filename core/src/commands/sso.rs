//! Single sign-on: configuring a tenant's provider, and linking its subjects to principals. The sign-in itself
//! is in `sign_in`.

use std::collections::BTreeSet;

use super::audit;
use super::identity::{credential, principal};
use crate::model::{
    AuditEvent, ChangeEffect, Credential, Entry, ISSUED_BY_SSO, Principal, PrincipalRef, Role, SsoConfig,
    SsoIdentity, SsoLink, StoredSso,
};
use crate::state::{Txn, table};
use crate::{Error, Json, Name, Result};

pub(crate) fn put(txn: &mut Txn<'_>, config: &SsoConfig) -> Result<ChangeEffect> {
    let is_new = txn.view().get(table::SSO, &())?.is_none();
    let serial = txn.next_serial();
    txn.put(table::SSO, &(), &StoredSso { serial, config: config.clone() });
    Ok(if is_new { ChangeEffect::Created } else { ChangeEffect::Done })
}

/// Stops new sign-ins. The links stay, so that setting the same issuer again finds the same people.
pub(crate) fn delete(txn: &mut Txn<'_>) -> Result<()> {
    txn.view().sso()?;
    txn.remove(table::SSO, &());
    Ok(())
}

/// Makes the person `identity` sign in as the principal `name`. If they have signed in before, the principal
/// that this created is deleted, so that they never have two votes.
pub(crate) fn link(txn: &mut Txn<'_>, name: &Name, identity: SsoIdentity) -> Result<()> {
    let principal = txn.view().principal(name)?;
    if principal.sso.as_ref() == Some(&identity) {
        return Ok(());
    }
    if principal.roles.contains(&Role::Agent) {
        return Err(Error::conflict(format!("{name} is an agent, whose keys would get the person's roles")));
    }
    if let Some(SsoLink { principal: other, .. }) = txn.view().get(table::SSO_LINKS, &identity.hash())? {
        if !other.name.is_sso() {
            return Err(Error::conflict(format!(
                "this subject is linked to {}: unlink it first",
                other.name
            )));
        }
        let change = Some(Json::of(&serde_json::json!({"name": other.name, "after": null}))?);
        audit::append(
            txn,
            Entry { by: Some(ISSUED_BY_SSO), change, ..Entry::new(AuditEvent::PrincipalDeleted) },
        );
        principal::delete(txn, &other.name)?;
    }

    let link = SsoLink { principal: principal.reference(), newest_token: 0, since: txn.next_serial() };
    txn.put(table::SSO_LINKS, &identity.hash(), &link);
    replace_identity(txn, principal, Some(identity))
}

/// A credential that someone else issued would let a person stay after the provider has removed them.
pub(crate) fn require_issuable(holder: &PrincipalRef, issuer: &Credential) -> Result<()> {
    if holder.name.is_sso() && issuer.holder != *holder {
        return Err(Error::conflict(format!("{} gets credentials only by signing in", holder.name)));
    }
    Ok(())
}

pub(crate) fn unlink(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let principal = txn.view().principal(name)?;
    if principal.sso.is_none() {
        return Err(Error::not_found(format!("{name} is not linked to a subject")));
    }
    if name.is_sso() {
        return Err(Error::conflict(format!("{name} exists only for its subject: delete it instead")));
    }
    replace_identity(txn, principal, None)
}

/// The devices that the previous subject enrolled are revoked with their descendants, since they may be another
/// person's. Retired devices are out of reach here, so they look at the link whenever a vote is counted.
fn replace_identity(
    txn: &mut Txn<'_>,
    mut principal: Principal,
    identity: Option<SsoIdentity>,
) -> Result<()> {
    if let Some(previous) = std::mem::replace(&mut principal.sso, identity) {
        txn.remove(table::SSO_LINKS, &previous.hash());
        let mut revoked = BTreeSet::new();
        for device in txn.view().credentials_of(principal.serial)? {
            let has_revoked_parent = device.provenance.parent.is_some_and(|parent| revoked.contains(&parent));
            if device.provenance.issued_by == ISSUED_BY_SSO || has_revoked_parent {
                revoked.insert(device.serial);
                credential::mark_revoked(txn, device);
            }
        }
        txn.counters.start_reevaluation();
    }
    txn.put(table::PRINCIPALS, &principal.name, &principal);
    txn.counters.identity_version += 1;
    Ok(())
}
