//! Putting a policy in force.

use super::grant;
use crate::Result;
use crate::model::{PolicySummary, StoredPolicy};
use crate::state::{Txn, table};

/// Replaces the policy, and returns the new version. The allow grants of changed rules end, and the open
/// requests are judged again.
pub(crate) fn replace(txn: &mut Txn<'_>, text: &str, summary: &PolicySummary) -> Result<u64> {
    let previous = txn.view().policy_summary()?;
    grant::end_for_changed_rules(txn, |rule| previous.fingerprint_of(rule) != summary.fingerprint_of(rule))?;
    txn.put(table::POLICY, &(), &StoredPolicy { text: text.to_owned(), summary: summary.clone() });
    txn.counters.start_reevaluation();

    let tenant = txn.tenant_mut();
    tenant.admin_terms = summary.admin.clone();
    tenant.policy_version += 1;
    Ok(tenant.policy_version)
}
