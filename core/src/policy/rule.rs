//! One compiled rule.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::condition::Expression;
use crate::base::encoding::encode_fixed;
use crate::base::text::fold_case;
use crate::model::{ActionClass, Call, Effect, RuleSummary, RuleTerms};
use crate::{Digest, Label, Pattern};

/// The name under which `[default]` appears in verdicts.
pub(super) const DEFAULT_RULE: Label = Label::from_static("default");

/// `None` matches everything.
pub(super) type Patterns = Option<Vec<Pattern>>;

pub(super) struct Rule {
    pub action: Patterns,
    pub namespace: Patterns,
    /// The same patterns with their letter case folded, as the index and deny rules use them.
    pub folded_action: Patterns,
    pub folded_namespace: Patterns,
    /// In lower case.
    pub agent: Patterns,
    pub when: Option<Expression>,
    pub amount: Option<Expression>,
    pub remember_by: Option<Expression>,
    pub effect: Effect,
    pub terms: RuleTerms,
}

pub(super) fn listed(patterns: &Patterns) -> &[Pattern] {
    static ANY: [Pattern; 1] = [Pattern::ANY];
    patterns.as_deref().unwrap_or(&ANY)
}

fn any_matches(patterns: &Patterns, text: &str) -> bool {
    listed(patterns).iter().any(|pattern| pattern.matches(text))
}

/// A call, with the forms of its names that patterns are compared with.
pub(super) struct Subject<'a> {
    pub call: &'a Call,
    pub folded_action: Cow<'a, str>,
    pub folded_namespace: Cow<'a, str>,
    /// The agent id in lower case.
    pub agent: String,
}

impl<'a> Subject<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self {
            call,
            folded_action: fold_case(&call.action),
            folded_namespace: fold_case(&call.namespace),
            agent: call.agent_id.to_lowercase(),
        }
    }
}

impl Rule {
    /// The rule of a tenant that has no policy: ask one approver.
    pub fn fallback() -> Self {
        Self {
            action: None,
            namespace: None,
            folded_action: None,
            folded_namespace: None,
            agent: None,
            when: None,
            amount: None,
            remember_by: None,
            effect: Effect::Ask,
            terms: RuleTerms::for_class(DEFAULT_RULE, ActionClass::WriteLow),
        }
    }

    /// Whether the rule applies to a call, apart from its `when`.
    pub fn matches(&self, subject: &Subject<'_>, denials_ignore_case: bool) -> bool {
        let names_match = if denials_ignore_case && self.effect == Effect::Deny {
            any_matches(&self.folded_action, &subject.folded_action)
                && any_matches(&self.folded_namespace, &subject.folded_namespace)
        } else {
            any_matches(&self.action, &subject.call.action)
                && any_matches(&self.namespace, &subject.call.namespace)
        };
        names_match
            && any_matches(&self.agent, &subject.agent)
            && (self.effect != Effect::Allow || self.may_allow(subject))
    }

    /// A peer's call is allowed without people only on purpose, by a rule that names the peer exactly.
    pub fn may_allow(&self, Subject { call, agent, .. }: &Subject<'_>) -> bool {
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
