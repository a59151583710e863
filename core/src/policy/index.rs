//! Finds the few rules that a call can reach, however many the policy has.
//!
//! Each rule is filed under the patterns of one key: whichever of `action`, `namespace` and `agent`
//! it shares with the fewest other rules. A call that matches a rule matches one of those patterns,
//! so a look-up may give too many rules but never too few.

use std::collections::{BTreeSet, HashMap};

use smallvec::SmallVec;

use super::judge::Rule;
use crate::Pattern;

/// How many plain conditions a call may meet before judging it counts as costly.
const CHEAP_CONDITIONS: usize = 32;

const ACTION: usize = 0;
const NAMESPACE: usize = 1;
const AGENT: usize = 2;

/// The positions of rules, by pattern.
#[derive(Default)]
struct Shelf {
    exact: HashMap<Box<str>, Vec<usize>>,
    prefixes: HashMap<Box<str>, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
}

impl Shelf {
    fn file(&mut self, patterns: &[Pattern], position: usize) {
        for pattern in patterns {
            self.prefix_lengths.extend(pattern.prefix().map(str::len));
            match pattern.prefix() {
                Some(prefix) => self.prefixes.entry(prefix.into()),
                None => self.exact.entry(pattern.as_str().into()),
            }
            .or_default()
            .push(position);
        }
    }

    /// The rules with a pattern that matches `text`, in no order and perhaps repeated.
    fn find(&self, text: &str) -> impl Iterator<Item = usize> {
        let lengths = self.prefix_lengths.range(..=text.len());
        let by_prefix = lengths.filter_map(|&length| self.prefixes.get(text.get(..length)?));
        self.exact.get(text).into_iter().chain(by_prefix).flatten().copied()
    }

    /// How many rules with a `when` are found for `text`, counted no further than it matters.
    fn conditions(&self, text: &str, rules: &[Rule]) -> usize {
        self.find(text).filter(|&at| rules[at].when.is_some()).take(CHEAP_CONDITIONS + 1).count()
    }

    /// The most that [`Shelf::conditions`] gives for any text.
    fn most_conditions(&self, rules: &[Rule]) -> usize {
        let texts = self.exact.keys().chain(self.prefixes.keys());
        texts.map(|text| self.conditions(text, rules)).max().unwrap_or(0)
    }
}

#[derive(Default)]
pub(super) struct Index {
    shelves: [Shelf; 3],
    /// By action: the rules whose conditions loop or run a regular expression.
    costly: Shelf,
    /// The most conditions that a call can meet through its namespace and agent id.
    conditions_elsewhere: usize,
}

impl Index {
    pub fn new(rules: &[Rule], default: &Rule) -> Self {
        static ANY: [Pattern; 1] = [Pattern::ANY];
        fn keys(rule: &Rule) -> [&[Pattern]; 3] {
            [&rule.action, &rule.namespace, &rule.agent].map(|patterns| patterns.as_deref().unwrap_or(&ANY))
        }
        let mut sharing = HashMap::<_, usize>::new();
        for (key, patterns) in rules.iter().flat_map(|rule| keys(rule).into_iter().enumerate()) {
            patterns.iter().for_each(|pattern| *sharing.entry((key, pattern)).or_default() += 1);
        }
        let mut index = Self::default();
        for (position, rule) in rules.iter().enumerate() {
            let keys = keys(rule);
            let crowding = |&key: &usize| {
                let most = keys[key].iter().map(|pattern| sharing[&(key, pattern)]).max();
                (keys[key].contains(&Pattern::ANY), most)
            };
            let key = [ACTION, NAMESPACE, AGENT].into_iter().min_by_key(crowding).unwrap_or(ACTION);
            index.shelves[key].file(keys[key], position);
        }
        for (position, rule) in rules.iter().chain([default]).enumerate() {
            if rule.when.iter().chain(&rule.amount).any(|condition| condition.is_costly()) {
                index.costly.file(keys(rule)[ACTION], position);
            }
        }
        index.conditions_elsewhere =
            [NAMESPACE, AGENT].into_iter().map(|key| index.shelves[key].most_conditions(rules)).sum();
        index
    }

    /// The positions of the rules that may match, in order. `agent` is in lower case.
    pub fn candidates(&self, action: &str, namespace: &str, agent: &str) -> SmallVec<[usize; 16]> {
        let found = self.shelves.iter().zip([action, namespace, agent]);
        let mut found: SmallVec<_> = found.flat_map(|(shelf, text)| shelf.find(text)).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    pub fn is_costly_for(&self, action: &str, rules: &[Rule]) -> bool {
        self.costly.find(action).next().is_some()
            || self.shelves[ACTION].conditions(action, rules) + self.conditions_elsewhere > CHEAP_CONDITIONS
    }
}
