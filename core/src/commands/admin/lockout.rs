//! Refuses changes after which too few people could sign to meet `[admin]`. The tenant could then never be
//! changed again.

use crate::commands::identity::credential;
use crate::model::Credential;
use crate::state::Txn;
use crate::{Error, Result};

pub(super) fn is_admin_quorum_reachable(txn: &Txn<'_>) -> Result<bool> {
    let Some(terms) = &txn.tenant().admin_terms else { return Ok(true) };
    let mut signers = Vec::new();
    for voter in txn.view().roster()?.0 {
        let may_vote = terms.admits(&voter) && !voter.name.is_peer() && voter.covers_all_namespaces();
        if may_vote && txn.view().credentials_of(voter.serial)?.iter().any(|held| held.can_sign(txn.now)) {
            signers.push(voter.name);
        }
    }
    Ok(signers.len() >= terms.approvals as usize && terms.including.iter().all(|name| signers.contains(name)))
}

pub(super) fn require_admin_quorum_reachable(txn: &Txn<'_>) -> Result<()> {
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
