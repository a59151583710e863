//! A tenant's policy as it is stored: its text, and the little that commands need to know of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Policy, Terms, grant};
use crate::identity::{Principal, Role};
use crate::state::{Txn, View, table};
use crate::{Digest, Label, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredPolicy {
    pub text: String,
    outline: Outline,
}

/// What is taken from a policy when it is compiled, so that the state machine never compiles one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    /// The rules that ask people, which are the ones that grants can be made under.
    pub(crate) rules: BTreeMap<Label, RuleOutline>,
    pub(crate) admin: Option<Terms>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RuleOutline {
    /// A hash of what the rule matches, and of its `amount` and `shape`.
    pub fingerprint: Digest,
    pub has_amount: bool,
    pub terms: Terms,
}

impl Policy {
    /// Reading the policy and trying calls against it take the same role.
    pub fn need_reader(reader: &Principal) -> Result<()> {
        reader.need(Role::Viewer)
    }

    /// The text in force, and its version.
    pub fn show(view: View<'_>, reader: &Principal) -> Result<(String, u64)> {
        Self::need_reader(reader)?;
        let text = view.get(table::POLICY, &())?.map(|stored| stored.text);
        Ok((text.unwrap_or_default(), view.tenant()?.policy_version))
    }
}

pub(crate) fn outline(view: View<'_>) -> Result<Outline> {
    Ok(view.get(table::POLICY, &())?.map_or_else(|| Policy::default().outline(), |policy| policy.outline))
}

/// Puts a policy in force, and gives its version.
pub(crate) fn replace(txn: &mut Txn<'_>, text: &str, new: &Outline) -> Result<u64> {
    let old = outline(txn.view())?;
    let fingerprint = |outline: &Outline, rule: &Label| outline.rules.get(rule).map(|rule| rule.fingerprint);
    grant::end_under(txn, |rule| fingerprint(&old, rule) != fingerprint(new, rule))?;
    txn.put(table::POLICY, &(), &StoredPolicy { text: text.to_owned(), outline: new.clone() });
    txn.ledger.start_review();
    let tenant = txn.tenant_mut();
    tenant.admin = new.admin.clone();
    tenant.policy_version += 1;
    Ok(tenant.policy_version)
}
