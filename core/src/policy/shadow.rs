//! Finds a rule that can never apply, because an earlier rule takes every call that it would match.

use super::Policy;
use super::index::FieldIndex;
use super::rule::{Patterns, Rule, listed};
use crate::Pattern;
use crate::base::PEER_PREFIX;
use crate::model::Effect;

/// Rules that overlap a great deal would take quadratic time, so the search gives up after this many comparisons.
const MAX_COMPARISONS: usize = 20_000_000;

/// Each number is the position of a rule in the document.
pub(super) enum Finding {
    Shadowed { rule: usize, by: usize },
    GaveUp { rule: usize },
}

impl Policy {
    /// Finds the first rule that does not deny, and that one earlier rule without a `when` wholly covers.
    pub(super) fn find_shadowing(&self) -> Option<Finding> {
        let unconditional =
            FieldIndex::new(self.rules.iter().enumerate().filter(|(_, rule)| rule.when.is_none()));
        let mut comparisons = 0;
        for (position, rule) in self.rules.iter().enumerate().filter(|(_, rule)| rule.effect != Effect::Deny)
        {
            // A rule that covers this one covers its first patterns, so the index has it under those.
            let [action, namespace, agent] = [&rule.folded_action, &rule.folded_namespace, &rule.agent]
                .map(|patterns| &listed(patterns)[0]);
            for other in unconditional.candidates(action, namespace, agent) {
                let is_earlier = other < position;
                comparisons +=
                    if is_earlier { count_patterns(&self.rules[other]) * count_patterns(rule) } else { 1 };
                if comparisons > MAX_COMPARISONS {
                    return Some(Finding::GaveUp { rule: position });
                }
                if is_earlier && shadows(&self.rules[other], rule) {
                    return Some(Finding::Shadowed { rule: position, by: other });
                }
            }
        }
        None
    }
}

/// The length of the rule's longest list of patterns.
fn count_patterns(rule: &Rule) -> usize {
    listed(&rule.action).len().max(listed(&rule.namespace).len()).max(listed(&rule.agent).len())
}

fn shadows(earlier: &Rule, later: &Rule) -> bool {
    if !covers(&earlier.agent, &later.agent) {
        return false;
    }
    if earlier.effect == Effect::Deny {
        return covers(&earlier.folded_action, &later.folded_action)
            && covers(&earlier.folded_namespace, &later.folded_namespace);
    }

    // An allow rule passes over the peers that it does not name, so a later rule for those peers does apply.
    let is_passed_over = |agent: &Pattern| {
        agent.starts_with(PEER_PREFIX)
            && (agent.prefix().is_some() || !listed(&earlier.agent).contains(agent))
    };
    let leaves_peers = earlier.effect == Effect::Allow && listed(&later.agent).iter().any(is_passed_over);
    !leaves_peers && covers(&earlier.action, &later.action) && covers(&earlier.namespace, &later.namespace)
}

fn covers(wider: &Patterns, narrower: &Patterns) -> bool {
    listed(narrower).iter().all(|pattern| listed(wider).iter().any(|wide| wide.matches(pattern)))
}
