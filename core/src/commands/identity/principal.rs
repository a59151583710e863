//! Creating, changing and deleting principals.

use super::{credential, suspension};
use crate::commands::grant;
use crate::model::{
    ChangeEffect, DECIDED_BY_POLICY, DECIDED_BY_SWEEPER, MAX_GROUPS, MAX_PATTERNS, Principal,
    PrincipalSettings,
};
use crate::state::{Txn, table};
use crate::{Error, Name, Result};

/// Creates or replaces a principal.
pub(crate) fn put(txn: &mut Txn<'_>, name: &Name, settings: &PrincipalSettings) -> Result<ChangeEffect> {
    if [DECIDED_BY_POLICY, DECIDED_BY_SWEEPER].contains(&name.to_label()) {
        return Err(Error::invalid(format!("the name {name} is reserved: choose another")));
    }
    let pattern_lists = [&settings.namespaces, &settings.acts_as];
    if pattern_lists.into_iter().flatten().any(|patterns| patterns.len() > MAX_PATTERNS) {
        return Err(Error::invalid(format!(
            "namespaces and acts_as take at most {MAX_PATTERNS} patterns each"
        )));
    }

    let groups = settings.groups.as_deref().unwrap_or_default();
    if groups.len() > MAX_GROUPS {
        return Err(Error::invalid(format!("groups: use at most {MAX_GROUPS}")));
    }
    groups.iter().try_for_each(Name::require_unprefixed)?;

    let previous = txn.view().get(table::PRINCIPALS, name)?;
    let (serial, sso) = match &previous {
        Some(previous) => (previous.serial, previous.sso.clone()),
        None => {
            name.require_unprefixed()?;
            (txn.next_serial(), None)
        }
    };
    txn.put(
        table::PRINCIPALS,
        name,
        &Principal { sso, ..settings.clone().into_principal(serial, name.clone()) },
    );
    txn.counters.identity_version += 1;

    let Some(previous) = previous else { return Ok(ChangeEffect::Created) };
    check_an_owner_remains(txn, &previous)?;
    txn.counters.start_reevaluation();
    Ok(ChangeEffect::Done)
}

/// Deletes a principal with its credentials and grants. The re-evaluation cancels its open requests.
pub(crate) fn delete(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let principal = txn.view().principal(name)?;
    txn.remove(table::PRINCIPALS, name);
    check_an_owner_remains(txn, &principal)?;

    for credential in txn.view().credentials_of(principal.serial)? {
        credential::mark_revoked(txn, credential);
    }
    if let Some(identity) = &principal.sso {
        txn.remove(table::SSO_LINKS, &identity.hash());
    }
    suspension::remove(txn, name)?;
    grant::end_for_principal(txn, principal.serial)?;
    grant::continue_review(txn)?;
    txn.counters.identity_version += 1;
    txn.counters.start_reevaluation();
    Ok(())
}

/// `previous` is the principal as it was before the change that has just been written.
fn check_an_owner_remains(txn: &Txn<'_>, previous: &Principal) -> Result<()> {
    if !previous.is_tenant_owner() || txn.view().roster()?.0.iter().any(Principal::is_tenant_owner) {
        return Ok(());
    }
    Err(Error::conflict(format!("{} is the last owner: make another owner first", previous.name)))
}
