//! One compiled rule.

use std::collections::BTreeSet;

use super::condition::Expression;
use crate::base::encoding::encode_fixed;
use crate::model::{ActionClass, Call, Effect, RuleSummary, RuleTerms};
use crate::{Digest, Label, Pattern};

/// The name under which `[default]` appears in verdicts.
pub(super) const DEFAULT_RULE: Label = Label::from_static("default");

/// `None` matches everything.
pub(super) type Patterns = Option<Vec<Pattern>>;

pub(super) struct Rule {
    pub action: Patterns,
    pub namespace: Patterns,
    /// In lower case.
    pub agent: Patterns,
    pub when: Option<Expression>,
    pub amount: Option<Expression>,
    pub remember_by: Option<Expression>,
    pub effect: Effect,
    pub terms: RuleTerms,
}

fn any_matches(patterns: &Patterns, text: &str) -> bool {
    patterns.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(text)))
}

impl Rule {
    /// The rule of a tenant that has no policy: ask one approver.
    pub fn fallback() -> Self {
        Self {
            action: None,
            namespace: None,
            agent: None,
            when: None,
            amount: None,
            remember_by: None,
            effect: Effect::Ask,
            terms: RuleTerms::for_class(DEFAULT_RULE, ActionClass::WriteLow),
        }
    }

    /// Whether the rule applies to `call`, apart from its `when`. `agent` is the agent id in lower case.
    pub fn matches(&self, call: &Call, agent: &str) -> bool {
        any_matches(&self.action, &call.action)
            && any_matches(&self.namespace, &call.namespace)
            && any_matches(&self.agent, agent)
            && (self.effect != Effect::Allow || self.may_allow(call, agent))
    }

    /// A peer's call is allowed without people only on purpose, by a rule that names the peer exactly.
    pub fn may_allow(&self, call: &Call, agent: &str) -> bool {
        call.origin.is_none() || self.agent.iter().flatten().any(|named| named.as_str() == agent)
    }

    pub fn summary(&self) -> RuleSummary {
        // Sorting the patterns keeps the fingerprint the same when a list is only reordered.
        let patterns = [&self.action, &self.namespace, &self.agent]
            .map(|patterns| patterns.as_ref().map(|list| list.iter().collect::<BTreeSet<_>>()));
        let when = self.when.as_ref().map(Expression::source);
        let amount = self.amount.as_ref().map(Expression::source);
        let mut identity = encode_fixed(&(patterns, when, amount, &self.terms.shape));
        identity.extend(self.terms.remember_by.iter().flat_map(|source| source.bytes()));
        RuleSummary {
            fingerprint: Digest::of(&identity),
            has_amount: self.amount.is_some(),
            terms: self.terms.clone(),
            since: None,
        }
    }
}
