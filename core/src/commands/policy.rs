//! Putting a policy in force.

use std::collections::BTreeMap;

use serde_json::json;

use super::grant;
use crate::base::encoding::{decode, encode};
use crate::model::{PolicySummary, RuleBucket, RuleRows, RuleSummary, StoredPolicy};
use crate::state::{Txn, View, table};
use crate::{Digest, Json, Label, Result};

/// Writes a [`LoggedPolicy`](crate::model::LoggedPolicy).
pub(crate) fn log_form(text: &str, denials_ignore_case: bool) -> Result<Json> {
    let mut change = json!({"name": "policy", "after": text});
    if denials_ignore_case {
        change["denials_ignore_case"] = true.into();
    }
    Ok(Json::of(&change)?)
}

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
    let previous_version = txn.tenant().policy_version - 1;
    let rows = match &summary.rule_rows {
        Some(rows) if rows.previous_version == previous_version => rows,
        Some(outdated) => &build_rule_rows(txn.view(), rules_in(outdated)?, previous_version)?,
        None => &build_rule_rows(txn.view(), summary.rules.clone(), previous_version)?,
    };

    for (number, bucket) in &rows.buckets {
        match bucket {
            Some(bucket) => txn.put_encoded(table::RULES, number, bucket),
            None => txn.remove(table::RULES, number),
        }
    }
    Ok(rows.has_changed_rules)
}

fn rules_in(rows: &RuleRows) -> Result<BTreeMap<Label, RuleSummary>> {
    let mut rules = BTreeMap::new();
    for bucket in rows.buckets.values().flatten() {
        rules.extend(decode::<RuleBucket>(bucket)?.0);
    }
    Ok(rules)
}

/// `previous_version` is the version whose rules `view` has.
pub(crate) fn build_rule_rows(
    view: View<'_>,
    rules: BTreeMap<Label, RuleSummary>,
    previous_version: u64,
) -> Result<RuleRows> {
    let mut rows = BTreeMap::new();
    let mut previous = BTreeMap::new();
    for row in view.rows(table::RULES) {
        let (number, bucket) = row?;
        rows.insert(number, None);
        previous.extend(bucket.0.into_iter().map(|(name, rule)| (name, (rule.fingerprint, rule.since))));
    }
    if previous.is_empty() {
        let rules = view.policy_summary()?.rules;
        previous.extend(rules.into_iter().map(|(name, rule)| (name, (rule.fingerprint, rule.since))));
    }

    let mut buckets = BTreeMap::<u8, RuleBucket>::new();
    let mut unchanged_count = 0;
    for (name, rule) in rules {
        let unchanged = previous.get(&name).filter(|(fingerprint, _)| *fingerprint == rule.fingerprint);
        unchanged_count += usize::from(unchanged.is_some());
        let since = unchanged.map_or(Some(previous_version + 1), |&(_, since)| since);
        buckets
            .entry(RuleBucket::number_for(&name))
            .or_default()
            .0
            .insert(name, RuleSummary { since, ..rule });
    }
    for (number, bucket) in buckets {
        rows.insert(number, Some(encode(&bucket).to_vec().into()));
    }
    Ok(RuleRows { previous_version, buckets: rows, has_changed_rules: unchanged_count < previous.len() })
}
