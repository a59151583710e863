//! Reading the policy.

use crate::Result;
use crate::model::{Principal, Role};
use crate::state::{View, table};

pub struct PolicyText {
    /// Empty if no policy has been set.
    pub text: String,
    pub version: u64,
}

pub fn get(view: View<'_>, reader: &Principal) -> Result<PolicyText> {
    reader.require_role(Role::Viewer)?;
    let text = view.get(table::POLICY, &())?.map(|stored| stored.text).unwrap_or_default();
    Ok(PolicyText { text, version: view.tenant()?.policy_version })
}
