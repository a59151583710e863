//! Suspending and resuming one principal, or every agent of the tenant.
//!
//! A suspension changes no request. It is checked where something would be released: at a submit, at a
//! consume, and when an approval is about to be sent to a peer. The two kinds are independent, so resuming
//! the tenant does not resume a principal that was suspended by name.

use crate::model::Suspension;
use crate::state::{Txn, table};
use crate::{Name, Result};

/// Without a `principal`, this suspends every agent. It replaces a suspension that is already in force, so that
/// a proposal to end that one can no longer pass.
pub(crate) fn suspend(txn: &mut Txn<'_>, principal: Option<&Name>, suspension: Suspension) {
    match principal {
        Some(name) => {
            txn.put(table::SUSPENSIONS, name, &suspension);
            txn.tenant_mut().has_suspended_principals = Some(true);
        }
        None => txn.tenant_mut().suspension = Some(suspension),
    }
}

pub(crate) fn resume(txn: &mut Txn<'_>, principal: Option<&Name>) -> Result<()> {
    match principal {
        Some(name) => {
            txn.view().principal(name)?;
            remove(txn, name)?;
        }
        None => txn.tenant_mut().suspension = None,
    }

    if !txn.tenant().peers.is_empty() && principal.is_none_or(Name::is_peer) {
        txn.counters.start_reevaluation();
        txn.counters.resends_approvals = txn.counters.reevaluation.map(|_| true);
    }
    Ok(())
}

/// Removes the suspension of the principal `name`, if it has one.
pub(super) fn remove(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    if txn.tenant().has_suspended_principals.is_some() {
        txn.remove(table::SUSPENSIONS, name);
        let any_remain = txn.view().rows(table::SUSPENSIONS).first()?.is_some();
        txn.tenant_mut().has_suspended_principals = any_remain.then_some(true);
    }
    Ok(())
}
