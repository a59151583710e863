//! Finds the few rules that a call can match, however many rules the policy has.
//!
//! Each rule is indexed by one of its three fields `action`, `namespace` and `agent`: the one whose
//! patterns it shares with the fewest other rules. A call that matches the rule matches one of those
//! patterns, so a lookup may return too many rules but never too few.

use std::collections::{BTreeSet, HashMap};

use smallvec::SmallVec;

use super::rule::{Rule, listed};
use crate::Pattern;

/// A call that can reach more simple conditions than this counts as costly to judge.
const MAX_CHEAP_CONDITIONS: usize = 32;

// The positions of the three fields, in the arrays below.
const ACTION: usize = 0;
const NAMESPACE: usize = 1;
const AGENT: usize = 2;

fn patterns_by_field(rule: &Rule) -> [&[Pattern]; 3] {
    [&rule.folded_action, &rule.folded_namespace, &rule.agent].map(listed)
}

/// Maps patterns to the positions of the rules that have them.
#[derive(Default)]
struct PatternMap {
    exact: HashMap<Box<str>, Vec<usize>>,
    prefixes: HashMap<Box<str>, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
}

impl PatternMap {
    fn insert(&mut self, patterns: &[Pattern], position: usize) {
        for pattern in patterns {
            if let Some(prefix) = pattern.prefix() {
                self.prefix_lengths.insert(prefix.len());
                self.prefixes.entry(prefix.into()).or_default().push(position);
            } else {
                self.exact.entry(pattern.as_str().into()).or_default().push(position);
            }
        }
    }

    /// The rules with a pattern that matches `text`. They are in no order, and may repeat.
    fn find(&self, text: &str) -> impl Iterator<Item = usize> {
        let lengths = self.prefix_lengths.range(..=text.len());
        let by_prefix = lengths.filter_map(|&length| self.prefixes.get(text.get(..length)?));
        self.exact.get(text).into_iter().chain(by_prefix).flatten().copied()
    }

    /// How many of the rules for `text` have a `when`. Counting stops once there are too many to be cheap.
    fn count_conditions(&self, text: &str, rules: &[Rule]) -> usize {
        let with_condition = self.find(text).filter(|&position| rules[position].when.is_some());
        with_condition.take(MAX_CHEAP_CONDITIONS + 1).count()
    }

    /// The most that [`Self::count_conditions`] returns for any text.
    fn max_conditions(&self, rules: &[Rule]) -> usize {
        let texts = self.exact.keys().chain(self.prefixes.keys());
        texts.map(|text| self.count_conditions(text, rules)).max().unwrap_or(0)
    }
}

/// Has each rule under the one field whose patterns the fewest rules share.
pub(super) struct FieldIndex {
    by_field: [PatternMap; 3],
}

impl FieldIndex {
    pub fn new<'a>(rules: impl Iterator<Item = (usize, &'a Rule)> + Clone) -> Self {
        let mut rules_sharing = HashMap::<(usize, &Pattern), usize>::new();
        for (_, rule) in rules.clone() {
            for (field, patterns) in patterns_by_field(rule).into_iter().enumerate() {
                for pattern in patterns {
                    *rules_sharing.entry((field, pattern)).or_default() += 1;
                }
            }
        }

        let mut by_field = <[PatternMap; 3]>::default();
        for (position, rule) in rules {
            let patterns = patterns_by_field(rule);
            // A field that matches everything is the worst choice, however few rules share it.
            let cost = |&field: &usize| {
                let most_shared =
                    patterns[field].iter().map(|pattern| rules_sharing[&(field, pattern)]).max();
                (patterns[field].contains(&Pattern::ANY), most_shared)
            };
            let field = [ACTION, NAMESPACE, AGENT].into_iter().min_by_key(cost).unwrap_or(ACTION);
            by_field[field].insert(patterns[field], position);
        }

        Self { by_field }
    }

    /// The positions of the rules that may match, in order. The names must be as a [`Subject`](super::rule::Subject) has them.
    pub fn candidates(&self, action: &str, namespace: &str, agent: &str) -> SmallVec<[usize; 16]> {
        let mut positions = SmallVec::new();
        for (map, text) in self.by_field.iter().zip([action, namespace, agent]) {
            positions.extend(map.find(text));
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}

pub(super) struct RuleIndex {
    pub fields: FieldIndex,
    /// The rules with a loop or a regular expression, by action.
    costly_by_action: PatternMap,
    /// The most conditions that a call can reach through its namespace and its agent id.
    max_other_conditions: usize,
}

impl RuleIndex {
    pub fn new(rules: &[Rule], default: &Rule) -> Self {
        let fields = FieldIndex::new(rules.iter().enumerate());

        let mut costly_by_action = PatternMap::default();
        for (position, rule) in rules.iter().chain([default]).enumerate() {
            if rule
                .when
                .iter()
                .chain(&rule.amount)
                .chain(&rule.remember_by)
                .any(|expression| expression.is_costly())
            {
                costly_by_action.insert(patterns_by_field(rule)[ACTION], position);
            }
        }

        let max_other_conditions =
            fields.by_field[NAMESPACE].max_conditions(rules) + fields.by_field[AGENT].max_conditions(rules);
        Self { fields, costly_by_action, max_other_conditions }
    }

    pub fn is_costly_for(&self, action: &str, rules: &[Rule]) -> bool {
        if self.costly_by_action.find(action).next().is_some() {
            return true;
        }
        self.fields.by_field[ACTION].count_conditions(action, rules) + self.max_other_conditions
            > MAX_CHEAP_CONDITIONS
    }
}
