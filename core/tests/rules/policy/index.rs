//! The index of a policy's rules: it must find the right rule, and know which calls are costly to judge.

use countersign_core::model::{Call, Effect};
use countersign_core::policy::Policy;
use proptest::prelude::*;

use super::call;
use crate::properties::seeded_runner;

const FIELDS: [&str; 3] = ["action", "namespace", "agent"];

#[derive(Debug)]
struct RandomRule {
    /// The patterns for each of [`FIELDS`]. `None` leaves the field out.
    patterns: [Option<Vec<String>>; 3],
    denies: bool,
}

impl RandomRule {
    fn matches(&self, call: &Call) -> bool {
        let values = [call.action.as_str(), call.namespace.as_str(), &call.agent_id.to_lowercase()];
        self.patterns.iter().zip(values).all(|(patterns, value)| {
            patterns
                .as_ref()
                .is_none_or(|patterns| patterns.iter().any(|pattern| pattern_matches(pattern, value)))
        })
    }
}

fn pattern_matches(pattern: &str, value: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => value.starts_with(prefix),
        None => pattern == value,
    }
}

/// The alphabet is tiny, so that rules often overlap. It has a letter that takes two bytes.
fn any_rule() -> impl Strategy<Value = RandomRule> {
    let patterns = || prop::option::of(prop::collection::vec("[aé]{1,2}|[aé]{0,2}\\*", 1..3));
    ([patterns(), patterns(), patterns()], prop::bool::weighted(0.15))
        .prop_map(|(patterns, denies)| RandomRule { patterns, denies })
}

fn any_call() -> impl Strategy<Value = Call> {
    ["[aé]{1,3}", "[aé]{1,3}", "[aéAÉ]{1,3}"]
        .prop_map(|[action, namespace, agent_id]| call(&action, &namespace, &agent_id, "{}"))
}

/// Each rule is named after its position.
fn to_toml(rules: &[RandomRule]) -> String {
    let mut text = String::new();
    for (position, rule) in rules.iter().enumerate() {
        let effect = if rule.denies { "deny" } else { "ask" };
        text += &format!("[[rule]]\nname = '{position}'\neffect = '{effect}'\n");
        for (field, patterns) in FIELDS.iter().zip(&rule.patterns) {
            if let Some(patterns) = patterns {
                text += &format!("{field} = {patterns:?}\n");
            }
        }
    }
    text
}

/// The name of the first matching deny rule, or else of the first matching rule.
fn find_by_linear_search(rules: &[RandomRule], call: &Call) -> String {
    let first_denial = rules.iter().position(|rule| rule.denies && rule.matches(call));
    let first_match = rules.iter().position(|rule| rule.matches(call));
    first_denial.or(first_match).map_or("default".into(), |position| position.to_string())
}

#[test]
fn the_index_finds_the_same_rule_as_a_linear_search() {
    let cases = (prop::collection::vec(any_rule(), 0..12), prop::collection::vec(any_call(), 20));
    let result = seeded_runner(200).run(&cases, |(rules, calls)| {
        let policy = Policy::compile_stored(&to_toml(&rules), 1).unwrap();
        for call in calls {
            prop_assert_eq!(policy.judge(&call).terms.rule.to_string(), find_by_linear_search(&rules, &call));
        }
        Ok(())
    });
    result.unwrap();
}

/// A policy of 40 rules with a simple condition each, which is more than one call can check cheaply.
fn many_conditions(patterns_of_rule: impl Fn(usize) -> String) -> Policy {
    let mut text = String::new();
    for number in 0..40 {
        let patterns = patterns_of_rule(number);
        text += &format!(
            "[[rule]]\nname = '{number}'\nwhen = 'arguments == {number}'\neffect = 'allow'\n{patterns}\n"
        );
    }
    Policy::compile(&text).unwrap()
}

#[test]
fn conditions_are_cheap_if_a_call_can_reach_only_a_few() {
    let by_action = many_conditions(|number| format!("action = 'a{number}.*'"));
    assert!(!by_action.is_costly_for("a7.x"));

    let by_agent = many_conditions(|number| format!("action = 'a'\nagent = 'bot{number}'"));
    assert!(!by_agent.is_costly_for("a"));

    let by_namespace = many_conditions(|number| format!("action = 'a'\nnamespace = 'n{number}'"));
    assert!(!by_namespace.is_costly_for("a"));
    assert_eq!(by_namespace.judge(&call("a", "n39", "bot", "39")).effect, Effect::Allow);
}

#[test]
fn many_conditions_for_one_action_make_only_that_action_costly() {
    let policy = many_conditions(|_| "action = 'a'".into());
    assert!(policy.is_costly_for("a"));
    assert!(!policy.is_costly_for("b"));
}

#[test]
fn many_conditions_for_one_namespace_make_any_action_costly() {
    assert!(many_conditions(|_| "namespace = 'n'".into()).is_costly_for("a"));
}

#[test]
fn a_loop_makes_only_the_actions_of_its_rule_costly() {
    let policy =
        Policy::compile("[[rule]]\nname = 'r'\naction = 'a*'\nwhen = 'arguments.all(x, x)'").unwrap();
    assert!(policy.is_costly_for("ab"));
    assert!(!policy.is_costly_for("b"));
}

#[test]
fn a_loop_in_the_default_rule_makes_any_action_costly() {
    let policy = Policy::compile("[default]\namount = 'size(arguments.map(x, x))'").unwrap();
    assert!(policy.is_costly_for("b"));
}
