//! Putting a policy in force.

use std::collections::BTreeMap;

use super::grant;
use crate::model::{PolicySummary, RuleBucket, RuleSummary, StoredPolicy};
use crate::state::{Txn, table};
use crate::{Digest, Result};

/// Replaces the policy, and returns the new version. The allow grants of changed rules end, and the open
/// requests are judged again.
pub(crate) fn replace(txn: &mut Txn<'_>, text: &str, summary: &PolicySummary) -> Result<u64> {
    let tenant = txn.tenant_mut();
    tenant.admin_terms = summary.admin.clone();
    tenant.policy_version += 1;

    if txn.is_migrated {
        let previous = txn.view().policy_summary()?;
        grant::end_for_changed_rules(txn, |rule| {
            previous.fingerprint_of(rule) != summary.fingerprint_of(rule)
        })?;
        txn.put(table::POLICY, &(), &StoredPolicy { text: text.to_owned(), summary: summary.clone() });
    } else {
        let has_changed_rules = replace_rules(txn, summary)?;
        txn.put(
            table::POLICY,
            &(),
            &StoredPolicy { text: text.to_owned(), summary: PolicySummary::default() },
        );
        txn.tenant_mut().policy_digest = Some(Digest::of(text.as_bytes()));
        if has_changed_rules {
            txn.counters.start_grant_review();
            grant::continue_review(txn)?;
        }
    }

    txn.counters.start_reevaluation();
    Ok(txn.tenant().policy_version)
}

/// Stores the summaries of the new rules. Returns whether any earlier rule has changed or is gone.
fn replace_rules(txn: &mut Txn<'_>, summary: &PolicySummary) -> Result<bool> {
    let mut previous = BTreeMap::new();
    for (number, bucket) in txn.view().rows(table::RULES).up_to(RuleBucket::COUNT)? {
        previous.extend(bucket.0);
        txn.remove(table::RULES, &number);
    }
    if previous.is_empty() {
        previous = txn.view().policy_summary()?.rules;
    }

    let mut buckets = BTreeMap::<u8, RuleBucket>::new();
    let mut unchanged_count = 0;
    for (name, rule) in &summary.rules {
        let unchanged = previous.get(name).filter(|earlier| earlier.fingerprint == rule.fingerprint);
        unchanged_count += usize::from(unchanged.is_some());
        let since = unchanged.map_or(Some(txn.tenant().policy_version), |earlier| earlier.since);
        let bucket = buckets.entry(RuleBucket::number_for(name)).or_default();
        bucket.0.insert(name.clone(), RuleSummary { since, ..rule.clone() });
    }
    for (number, bucket) in &buckets {
        txn.put(table::RULES, number, bucket);
    }
    Ok(unchanged_count < previous.len())
}
