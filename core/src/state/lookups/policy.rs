//! Looking up the policy in force.

use std::collections::BTreeSet;

use crate::base::text::quote;
use crate::model::{PolicySummary, Request, RequestKind, RuleBucket, RuleSummary, Verdict};
use crate::policy::Policy;
use crate::state::{View, table};
use crate::{Label, Name, Result};

const MAX_WARNINGS: usize = 20;

impl View<'_> {
    /// This can be slow, so the node caches the result for each version.
    pub fn compile_policy(self) -> Result<Policy> {
        let Some(stored) = self.get(table::POLICY, &())? else { return Ok(Policy::default()) };
        Ok(Policy::compile_stored(&stored.text, self.tenant()?.policy_version)?)
    }

    /// Whether `text` is the policy in force.
    pub(crate) fn has_policy(self, text: &str) -> Result<bool> {
        Ok(self.get(table::POLICY, &())?.is_some_and(|stored| stored.text == text))
    }

    /// A warning for each voter that `summary` names and that nobody is, up to a few.
    pub(crate) fn warn_of_unknown_voters(self, summary: &PolicySummary) -> Result<Vec<String>> {
        let first_rule_by_voter = summary.named_voters();
        let has_groups = first_rule_by_voter.keys().any(|voter| voter.group().is_some());
        let roster = if has_groups { self.roster()?.0 } else { Vec::new() };
        let groups: BTreeSet<_> = roster
            .iter()
            .filter(|member| member.can_be_voter())
            .flat_map(|member| member.groups.iter().flatten())
            .map(Name::as_str)
            .collect();

        let mut warnings = Vec::new();
        for (voter, rule) in first_rule_by_voter {
            let problem = match voter.group() {
                Some(group) if groups.contains(group) => continue,
                Some(_) => "which has no member who can vote",
                None => match self.get(table::PRINCIPALS, voter)? {
                    Some(principal) if principal.can_be_voter() => continue,
                    Some(_) => "who has no role that can vote",
                    None => "who does not exist",
                },
            };
            warnings.push(format!("the rule {} names {voter}, {problem}", quote(rule)));
            if warnings.len() == MAX_WARNINGS {
                break;
            }
        }
        Ok(warnings)
    }

    /// The rule with this name, if it asks people.
    pub(crate) fn find_rule(self, name: &Label) -> Result<Option<RuleSummary>> {
        let mut rules = match self.get(table::RULES, &RuleBucket::number_for(name))? {
            Some(bucket) => bucket.0,
            None if self.rows(table::RULES).first()?.is_some() => return Ok(None),
            None => self.policy_summary()?.rules,
        };
        Ok(rules.remove(name))
    }

    /// The rules of a tenant that has no policy, or whose policy was set in format 1.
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
