//! Compiles a tenant's policy document and judges calls with it. This layer knows nothing of the state.
//!
//! A matching deny rule wins wherever it is in the document. Otherwise the first matching rule applies,
//! and `[default]` applies if there is none. A condition that cannot be evaluated denies the call. Only a deny
//! rule ignores letter case, so that another spelling can neither evade a denial nor gain a permission.

mod condition;
mod document;
mod index;
mod rule;
mod shadow;

use self::condition::Variables;
pub use self::document::decode;
use self::index::RuleIndex;
use self::rule::{DEFAULT_RULE, Rule, Subject};
use crate::base::text::fold_case;
use crate::base::time::DAY;
use crate::model::{ActionClass, Call, Effect, FAILURE_DENIES, PolicySummary, Remember, RuleTerms, Verdict};
use crate::{Label, Refusal};

pub struct Policy {
    version: u64,
    rules: Vec<Rule>,
    default: Rule,
    admin: Option<RuleTerms>,
    index: RuleIndex,
    denials_ignore_case: bool,
}

/// A tenant without a policy asks one approver about every call.
impl Default for Policy {
    fn default() -> Self {
        Self::new(Vec::new(), Rule::fallback(), None)
    }
}

impl Policy {
    fn new(rules: Vec<Rule>, default: Rule, admin: Option<RuleTerms>) -> Self {
        Self {
            version: 0,
            index: RuleIndex::new(&rules, &default),
            rules,
            default,
            admin,
            denials_ignore_case: true,
        }
    }

    /// Compiles a new TOML document, or refuses it with the line and the cause.
    pub fn compile(text: &str) -> Result<Self, Refusal> {
        document::compile(text, document::Checks::All)
    }

    /// Compiles a document that a node has already accepted, perhaps under an earlier release.
    pub fn compile_stored(text: &str, version: u64) -> Result<Self, Refusal> {
        Ok(document::compile(text, document::Checks::Essential)?.with_version(version))
    }

    pub(crate) fn with_version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// The policy as a release applied it whose deny rules compared names byte for byte.
    pub(crate) fn with_exact_denials(self) -> Self {
        Self { denials_ignore_case: false, ..self }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    /// Whether judging `action` could take long enough to hold up other work.
    pub fn is_costly_for(&self, action: &str) -> bool {
        self.index.is_costly_for(&fold_case(action), &self.rules)
    }

    fn rules_that_ask(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().chain([&self.default]).filter(|rule| rule.effect == Effect::Ask)
    }

    pub fn summary(&self) -> PolicySummary {
        let mut terms = self.rules.iter().chain([&self.default]).map(|rule| &rule.terms).chain(&self.admin);
        PolicySummary {
            min_version: terms.any(RuleTerms::needs_version_4).then_some(4),
            rules: self.rules_that_ask().map(|rule| (rule.terms.rule.clone(), rule.summary())).collect(),
            admin: self.admin.clone(),
            rule_rows: None,
        }
    }

    /// The rules whose patterns match a call, in the order of the document.
    fn rules_for<'a>(&'a self, subject: &'a Subject<'_>) -> impl Iterator<Item = &'a Rule> {
        let positions =
            self.index.fields.candidates(&subject.folded_action, &subject.folded_namespace, &subject.agent);
        let candidates = positions.into_iter().map(|position| &self.rules[position]);
        candidates.filter(|rule| rule.matches(subject, self.denials_ignore_case))
    }

    pub fn judge(&self, call: &Call) -> Verdict {
        let variables = Variables::new(call);
        let subject = Subject::new(call);

        let mut first_match = None;
        for rule in self.rules_for(&subject) {
            if first_match.is_some() && rule.effect != Effect::Deny {
                continue;
            }
            match rule.when.as_ref().map_or(Ok(true), |when| when.is_true(&variables)) {
                Ok(true) if rule.effect == Effect::Deny => return self.verdict(rule, &subject),
                Ok(true) => first_match = Some(rule),
                Ok(false) => {}
                Err(cause) => return self.failure(rule, "when", &cause),
            }
        }

        let rule = first_match.unwrap_or(&self.default);
        let mut verdict = match rule.amount.as_ref().map(|amount| amount.amount(&variables)).transpose() {
            Ok(amount) => Verdict { amount, ..self.verdict(rule, &subject) },
            Err(cause) => return self.failure(rule, "amount", &cause),
        };
        if let (Some(remember_by), Effect::Ask) = (&rule.remember_by, verdict.effect) {
            verdict.remember_key = remember_by.hash(&variables);
            if verdict.remember_key.is_none() {
                verdict.terms.remember = Remember::Once;
            }
        }
        verdict
    }

    /// The verdict of the rule `name`, if `call` could reach that rule with some arguments. The audit log
    /// holds no arguments, so this is as far as its verifier can judge a call again.
    pub(crate) fn verdict_if_reachable(&self, name: &Label, call: &Call) -> Option<Verdict> {
        let subject = Subject::new(call);

        let mut named = None;
        for rule in self.rules_for(&subject) {
            if named.is_some() && rule.effect != Effect::Deny {
                continue;
            }
            if rule.terms.rule == *name {
                named = Some(rule);
            } else if rule.when.is_none() {
                return None;
            }
        }

        let rule = named.or((*name == DEFAULT_RULE).then_some(&self.default))?;
        Some(self.verdict(rule, &subject))
    }

    fn verdict(&self, rule: &Rule, subject: &Subject<'_>) -> Verdict {
        // `[default]` names no peer, so it cannot allow a peer's call. It asks people instead.
        let must_ask = rule.effect == Effect::Allow && !rule.may_allow(subject);
        let effect = if must_ask { Effect::Ask } else { rule.effect };
        Verdict { effect, ..Verdict::ask(self.version, rule.terms.clone()) }
    }

    fn failure(&self, rule: &Rule, key: &str, cause: &str) -> Verdict {
        let name = &rule.terms.rule;
        let failure = format!("the `{key}` of the rule {name} failed, {FAILURE_DENIES}: {cause}");
        Verdict::ask(self.version, rule.terms.clone()).into_failure(failure)
    }

    /// The verdict for a mirror whose home did not ask for our vote. No rule runs, and nobody may vote.
    pub(crate) fn judge_notify_only(&self) -> Verdict {
        let terms = RuleTerms::for_class(Label::from_static("home"), ActionClass::WriteLow);
        Verdict::ask(self.version, RuleTerms { roles: Vec::new(), ttl: 8 * DAY, ..terms })
    }

    pub(crate) fn judge_admin_proposal(&self) -> Verdict {
        Verdict::ask(self.version, self.admin.clone().unwrap_or_else(RuleTerms::default_admin))
    }

    /// The terms that an owner must meet in order to make a change without a proposal.
    pub(crate) fn terms_for_owner_alone(&self) -> RuleTerms {
        self.admin
            .clone()
            .unwrap_or_else(|| RuleTerms { counts_sso: Some(true), ..RuleTerms::default_admin() })
    }

    /// A grant needs the same quorum as one call under its rule.
    pub(crate) fn judge_grant_proposal(&self, rule_name: &Label) -> Verdict {
        if let Some(rule) = self.rules_that_ask().find(|rule| rule.terms.rule == *rule_name) {
            return Verdict::ask(self.version, rule.terms.clone());
        }
        Verdict::ask(self.version, RuleTerms::for_class(rule_name.clone(), ActionClass::WriteLow))
            .into_failure(format!("the rule {rule_name} is gone, or no longer asks anyone"))
    }
}
