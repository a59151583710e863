//! A compiled policy, and how it judges a call.

use super::condition::{Condition, Facts};
use super::index::Index;
use super::stored::{Outline, RuleOutline};
use super::{ActionClass, Effect, Terms, Verdict, document};
use crate::approval::Call;
use crate::state::{View, encode, table};
use crate::{Digest, Label, Pattern, Result};

pub(super) const DEFAULT_RULE: Label = Label::fixed("default");

/// `None` matches everything.
pub(super) type Patterns = Option<Vec<Pattern>>;

pub(super) struct Rule {
    pub action: Patterns,
    pub namespace: Patterns,
    /// In lower case.
    pub agent: Patterns,
    pub when: Option<Condition>,
    pub amount: Option<Condition>,
    pub effect: Effect,
    pub terms: Terms,
}

impl Rule {
    /// What a policy without a `[default]` table falls back on: ask one approver.
    pub fn fallback() -> Self {
        let terms = Terms::of_class(DEFAULT_RULE, ActionClass::WriteLow);
        Self {
            action: None,
            namespace: None,
            agent: None,
            when: None,
            amount: None,
            effect: Effect::Ask,
            terms,
        }
    }

    fn is_about(&self, call: &Call, agent: &str) -> bool {
        let any = |patterns: &Patterns, text: &str| {
            patterns.as_ref().is_none_or(|all| all.iter().any(|pattern| pattern.matches(text)))
        };
        any(&self.action, &call.action)
            && any(&self.namespace, &call.namespace)
            && any(&self.agent, agent)
            // A peer is let through without people only on purpose: by its exact name.
            && (self.effect != Effect::Allow || call.origin.is_none() || self.agent.iter().flatten().any(|named| named.as_str() == agent))
    }

    fn fingerprint(&self) -> Digest {
        let sorted = |patterns: &Patterns| {
            patterns.as_ref().map(|all| all.iter().cloned().collect::<std::collections::BTreeSet<_>>())
        };
        let (when, amount) =
            (self.when.as_ref().map(Condition::source), self.amount.as_ref().map(Condition::source));
        let patterns = [&self.action, &self.namespace, &self.agent].map(sorted);
        Digest::of(&encode(&(patterns, when, amount, &self.terms.shape)))
    }
}

pub struct Policy {
    pub(super) version: u64,
    pub(super) rules: Vec<Rule>,
    pub(super) default: Rule,
    pub(super) admin: Option<Terms>,
    pub(super) index: Index,
}

/// With no policy, everything asks one approver.
impl Default for Policy {
    fn default() -> Self {
        Self {
            version: 0,
            rules: Vec::new(),
            default: Rule::fallback(),
            admin: None,
            index: Index::default(),
        }
    }
}

impl Policy {
    /// Reads a TOML document whole, or refuses it with the line and cause.
    pub fn compile(text: &str) -> Result<Self> {
        document::read(text, document::Age::New)
    }

    /// Reads a document that a node has taken, perhaps under an earlier release.
    pub fn recall(text: &str) -> Result<Self> {
        document::read(text, document::Age::Taken)
    }

    /// The policy that a tenant has in force.
    pub fn load(view: View<'_>) -> Result<Self> {
        let Some(stored) = view.get(table::POLICY, &())? else { return Ok(Self::default()) };
        Ok(Self { version: view.tenant()?.policy_version, ..Self::recall(&stored.text)? })
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    /// Whether judging `action` could take long enough to hold up other work.
    pub fn is_costly_for(&self, action: &str) -> bool {
        self.index.is_costly_for(action, &self.rules)
    }

    fn all_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().chain([&self.default])
    }

    pub fn outline(&self) -> Outline {
        let outline = |rule: &Rule| RuleOutline {
            fingerprint: rule.fingerprint(),
            has_amount: rule.amount.is_some(),
            terms: rule.terms.clone(),
        };
        let asking = self.all_rules().filter(|rule| rule.effect == Effect::Ask);
        Outline {
            rules: asking.map(|rule| (rule.terms.rule.clone(), outline(rule))).collect(),
            admin: self.admin.clone(),
        }
    }

    /// A matching deny rule wins wherever it stands; of the others, the first that matches. A
    /// condition that cannot be evaluated denies, and never falls through.
    pub fn judge(&self, call: &Call) -> Verdict {
        let (facts, agent) = (Facts::new(call), call.agent_id.to_lowercase());
        let mut chosen = None;
        for position in self.index.candidates(&call.action, &call.namespace, &agent) {
            let rule = &self.rules[position];
            if (chosen.is_some() && rule.effect != Effect::Deny) || !rule.is_about(call, &agent) {
                continue;
            }
            match rule.when.as_ref().map_or(Ok(true), |when| when.holds(&facts)) {
                Ok(true) if rule.effect == Effect::Deny => return self.verdict(rule),
                Ok(true) => chosen = Some(rule),
                Ok(false) => {}
                Err(cause) => return self.failure(rule, "when", &cause),
            }
        }
        let rule = chosen.unwrap_or(&self.default);
        let mut verdict = match rule.amount.as_ref().map(|amount| amount.amount(&facts)).transpose() {
            Ok(amount) => Verdict { amount, ..self.verdict(rule) },
            Err(cause) => self.failure(rule, "amount", &cause),
        };
        // `[default]` names no one, so it cannot let a peer through.
        if verdict.effect == Effect::Allow && !rule.is_about(call, &agent) {
            verdict.effect = Effect::Ask;
        }
        verdict
    }

    /// The verdict of the rule `name`, if `call` could reach it with some arguments. This is as
    /// far as the audit log, which holds no arguments, lets a call be judged again.
    pub(crate) fn could_reach(&self, name: &Label, call: &Call) -> Option<Verdict> {
        let agent = call.agent_id.to_lowercase();
        let mut chosen = None;
        for position in self.index.candidates(&call.action, &call.namespace, &agent) {
            let rule = &self.rules[position];
            if (chosen.is_some() && rule.effect != Effect::Deny) || !rule.is_about(call, &agent) {
                continue;
            }
            if rule.terms.rule == *name {
                chosen = Some(rule);
            } else if rule.when.is_none() {
                return None;
            }
        }
        let rule = chosen.or((*name == DEFAULT_RULE).then_some(&self.default))?;
        let asks = rule.effect == Effect::Allow && !rule.is_about(call, &agent);
        Some(Verdict { effect: if asks { Effect::Ask } else { rule.effect }, ..self.verdict(rule) })
    }

    fn verdict(&self, rule: &Rule) -> Verdict {
        Verdict { effect: rule.effect, ..Verdict::asking(self.version, rule.terms.clone()) }
    }

    fn failure(&self, rule: &Rule, key: &str, cause: &str) -> Verdict {
        self.verdict(rule).failed(format!(
            "the `{key}` of the rule {} failed, which denies the call: {cause}",
            rule.terms.rule
        ))
    }

    /// For a mirror of which we were only told. No rule is run, and no one votes.
    pub(crate) fn judge_hearsay(&self) -> Verdict {
        let terms = Terms::of_class(Label::fixed("home"), ActionClass::WriteLow);
        Verdict::asking(self.version, Terms { roles: Vec::new(), ttl: 8 * crate::time::DAY, ..terms })
    }

    /// What a proposal to change the tenant needs.
    pub(crate) fn judge_admin(&self) -> Verdict {
        Verdict::asking(self.version, self.admin.clone().unwrap_or_else(Terms::of_admin))
    }

    /// What a proposal of a grant under `name` needs.
    pub(crate) fn judge_grant(&self, name: &Label) -> Verdict {
        match self.all_rules().find(|rule| rule.terms.rule == *name && rule.effect == Effect::Ask) {
            Some(rule) => self.verdict(rule),
            None => Verdict::asking(self.version, Terms::of_class(name.clone(), ActionClass::WriteLow))
                .failed(format!("the rule {name} is gone, or no longer asks anyone")),
        }
    }
}
