//! Looking up the policy in force.

use crate::Result;
use crate::model::{PolicySummary, Request, RequestKind, Verdict};
use crate::policy::Policy;
use crate::state::{View, table};

impl View<'_> {
    /// This can be slow, so the node caches the result for each version.
    pub fn compile_policy(self) -> Result<Policy> {
        let Some(stored) = self.get(table::POLICY, &())? else { return Ok(Policy::default()) };
        Ok(Policy::compile_stored(&stored.text, self.tenant()?.policy_version)?)
    }

    pub(crate) fn policy_summary(self) -> Result<PolicySummary> {
        Ok(match self.get(table::POLICY, &())? {
            Some(stored) => stored.summary,
            None => Policy::default().summary(),
        })
    }

    /// What `policy` says about an open request, if the request's own verdict is from another version.
    pub fn updated_verdict(self, request: &Request, policy: &Policy) -> Result<Option<Verdict>> {
        if !request.status.is_open() || request.verdict.version == policy.version() {
            return Ok(None);
        }
        Ok(Some(match request.kind {
            RequestKind::Mirror(_) if request.is_notify_only() => policy.judge_notify_only(),
            RequestKind::Call | RequestKind::Mirror(_) => policy.judge(&self.call(request)?),
            RequestKind::AdminProposal => policy.judge_admin_proposal(),
            RequestKind::GrantProposal { .. } => policy.judge_grant_proposal(&request.verdict.terms.rule),
        }))
    }
}
