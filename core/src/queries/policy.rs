//! Reading the policy, and trying a call against it. Both reveal the rules, so both take the same role.

use crate::Result;
use crate::api::{TestBody, TestReply};
use crate::base::json::parse_body;
use crate::model::{Principal, Role};
use crate::policy::Policy;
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

/// Judges the call in a [`TestBody`] without submitting it. This can compile a policy, so it can be slow.
pub fn test(body: &[u8], reader: &Principal, in_force: &Policy) -> Result<TestReply> {
    reader.require_role(Role::Viewer)?;
    let body: TestBody = parse_body(body)?;
    let candidate = body.policy.as_deref().map(Policy::compile).transpose()?;
    let call = body.to_call(reader.name.to_label())?;
    Ok(candidate.as_ref().unwrap_or(in_force).judge(&call).into())
}
