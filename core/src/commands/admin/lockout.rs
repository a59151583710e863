//! Refuses changes after which too few people could sign to meet `[admin]`. The tenant could then never be
//! changed again.

use crate::commands::identity::credential;
use crate::model::{Credential, ISSUED_BY_SSO};
use crate::state::{Txn, table};
use crate::{Error, Result};

pub(crate) fn is_admin_quorum_reachable(txn: &Txn<'_>) -> Result<bool> {
    let Some(terms) = &txn.tenant().admin_terms else { return Ok(true) };
    let sso = txn.view().get(table::SSO, &())?;
    let mut signers = Vec::new();
    for voter in txn.view().roster()?.0 {
        let may_vote = terms.admits(&voter) && !voter.name.is_peer() && voter.covers_all_namespaces();
        if !may_vote {
            continue;
        }
        let provider = sso.as_ref().map(|sso| &sso.config.settings);
        let can_sign_in = provider.is_some_and(|it| voter.signs_in_with(it) && it.can_keep(&voter));
        // A sign-in expires, so its device counts only while the person could sign in again.
        let lasts = |held: &Credential| held.can_sign(txn.now) && held.provenance.issued_by != ISSUED_BY_SSO;
        if can_sign_in || txn.view().credentials_of(voter.serial)?.iter().any(lasts) {
            signers.push(voter);
        }
    }
    Ok(terms.is_met_by(&signers.iter().collect::<Vec<_>>()))
}

pub(crate) fn require_admin_quorum_reachable(txn: &Txn<'_>) -> Result<()> {
    if is_admin_quorum_reachable(txn)? {
        return Ok(());
    }
    Err(Error::conflict(
        "this would put the [admin] quorum out of reach: first give enough of its voters a credential that can sign",
    ))
}

/// Ends the caller's own credential, unless that would lock the tenant.
pub(crate) fn sign_out(txn: &mut Txn<'_>, own_credential: Credential) -> Result<()> {
    txn.atomically(|txn| {
        let was_reachable = is_admin_quorum_reachable(txn)?;
        credential::end(txn, own_credential);
        if was_reachable {
            require_admin_quorum_reachable(txn)?;
        }
        Ok(())
    })
}
