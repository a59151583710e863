//! The CEL in a rule's `when` and `amount`: what compiles, how numbers behave, and what the budgets stop.

use std::sync::Arc;
use std::thread;

use countersign_core::Refusal;
use countersign_core::base::json::string_literal;
use countersign_core::model::{Effect, Verdict};
use countersign_core::policy::Policy;

use super::call;

/// Compiles a policy with one allow rule, whose `key` on line 4 has the expression `source`.
fn compile(key: &str, source: &str) -> Result<Policy, Refusal> {
    Policy::compile(&format!("[[rule]]\nname = 'r'\neffect = 'allow'\n{key} = {}", string_literal(source)))
}

fn judge(key: &str, source: &str, arguments: &str) -> Verdict {
    let policy = compile(key, source).unwrap_or_else(|refusal| panic!("{source}: {refusal}"));
    policy.judge(&call("act", "prod", "bot", arguments))
}

#[track_caller]
fn assert_true(source: &str, arguments: &str) {
    let verdict = judge("when", source, arguments);
    assert_eq!(verdict.effect, Effect::Allow, "{source} with {arguments}: {:?}", verdict.failure);
}

/// Asserts that the expression cannot be evaluated, and that this denies the call.
#[track_caller]
fn assert_fails(key: &str, source: &str, arguments: &str, cause: &str) {
    let verdict = judge(key, source, arguments);
    assert_eq!(verdict.effect, Effect::Deny, "{source}");
    assert!(verdict.failure.as_ref().unwrap().contains(cause), "{source}: {:?}", verdict.failure);
}

/// A JSON list of `count` numbers.
fn numbers(count: usize) -> String {
    serde_json::to_string(&Vec::from_iter(0..count)).unwrap()
}

#[test]
fn a_policy_can_be_shared_between_threads() {
    let policy = Arc::new(compile("when", "arguments.all(n, n + 1 > n)").unwrap());
    let spawn = |policy: Arc<Policy>| {
        thread::spawn(move || policy.judge(&call("act", "prod", "bot", &numbers(1000))))
    };
    for thread in [spawn(policy.clone()), spawn(policy)] {
        assert_eq!(thread.join().unwrap().effect, Effect::Allow);
    }
}

#[test]
fn an_invalid_expression_is_refused_when_the_policy_is_set() {
    for (source, cause) in [
        ("args.amount > 1", "no variable `args`"),
        ("arguments.all(x, y > 1)", "no variable `y`"),
        ("arguments.all(x, true) && x > 1", "no variable `x`"),
        ("[{'a': amount}].size() > 0", "no variable `amount`"),
        ("action.startswith('a')", "no function `startswith`"),
        ("_hidden(action)", "no function `_hidden`"),
        ("arguments.all(x)", "no function `all`"),
        ("arguments.exists(x, now() > x)", "no function `now`"),
        ("action.matches('(')", "not a valid regex"),
        ("Thing{a: 1} == null", "messages"),
        ("action = 'a'", "not CEL"),
        ("", "not CEL"),
    ] {
        let message = compile("when", source).err().expect(source).message;
        assert!(message.starts_with("line 4: when: ") && message.contains(cause), "{source}: {message}");
    }
}

#[test]
fn an_expression_over_the_length_limit_is_refused() {
    assert!(compile("when", &format!("{}true", " ".repeat(4093))).is_err());
}

const MIXED_ARGUMENTS: &str =
    r#"{"xs": [1, 2.5, 3], "who": {"name": " Ops "}, "none": null, "tags": ["a", "b"]}"#;

#[test]
fn the_variables_macros_and_functions_are_available() {
    for source in [
        "[action, namespace, agent_id, requested_by, mode] == ['act', 'prod', 'bot', 'bot', 'execute']",
        "origin == null && arguments.none == null",
        "has(arguments.who.name) && !has(arguments.who.age) && 'xs' in arguments",
        "arguments.xs.all(x, x >= 1) && arguments.xs.exists(x, x == 2.5) && arguments.xs.exists_one(x, x > 2.9)",
        "arguments.xs.map(x, x * 2) == [2, 5, 6] && arguments.xs.filter(x, x > 1).size() == 2",
        "arguments.xs.map(x, x > 1, x - 1) == [1.5, 2]",
        "arguments.xs.all(x, type(x) in [int, double] && type(x) != string)",
        "arguments.tags.all(t, t in ['a', 'b'] && arguments.tags.exists(u, u == t && has(arguments.who)))",
        "arguments.tags.all(t, t.matches('^[a-z]$') && size(t + t) == 2 && (t == 'a' ? 1 : 2) > 0)",
        "arguments.who.all(key, arguments.who[key].trim().lowerAscii() == 'ops')",
        "action.startsWith('a') && action.endsWith('t') && action.contains('c') && matches(action, '^a.t$')",
        "int('5') == 5 && double('2.5') == 2.5 && string(5) == '5' && arguments.xs + [4] == [1, 2.5, 3, 4]",
    ] {
        assert_true(source, MIXED_ARGUMENTS);
    }
}

#[test]
fn a_type_error_denies_the_call() {
    assert_fails("when", "arguments.xs", MIXED_ARGUMENTS, "not true or false");
    assert_fails("when", "arguments.tags.all(t, t > 1)", MIXED_ARGUMENTS, "overload");
}

#[test]
fn namespace_is_a_variable_although_cel_reserves_the_word() {
    for source in [
        "namespace == 'prod' && namespace.startsWith('pro')",
        "'é😀 namespace' != namespace &&\n\t'é' + namespace == 'éprod' // namespace",
        "arguments.namespace == 'namespace' && has(arguments.namespace) && size(namespace) == 4",
        "['prod'].exists(name, name == namespace) && [1].all(namespace, namespace == 1)",
    ] {
        assert_true(source, r#"{"namespace": "namespace"}"#);
    }
}

#[test]
fn the_other_reserved_words_are_still_refused() {
    assert!(compile("when", "namespace == package").err().unwrap().message.contains("package"));
}

#[test]
fn a_number_is_the_same_however_it_is_written() {
    for five in ["5", "5.0", "0.5e1"] {
        for source in [
            "arguments == 5 && arguments == 5.0 && arguments == 5u && arguments in [4, 5.0]",
            "arguments > 4.5 && arguments < 5.5 && arguments > -5 && arguments >= 5.0 && arguments <= 5u",
            "arguments - 10 == -5 && -arguments == -5 && arguments + 0.5 == 5.5 && arguments * 1.5 == 7.5",
            "arguments / 2 == 2.5 && arguments % 2 == 1 && arguments / 2 * 2 == 5 && [0, 1][arguments / 5] == 1",
        ] {
            assert_true(source, five);
        }
    }
}

#[test]
fn a_negative_number_compares_with_every_type_of_number() {
    assert_true("arguments < 0 && arguments < 1u && arguments * arguments == 25 && arguments < -4.5", "-5");
}

#[test]
fn division_keeps_the_fraction() {
    assert_true("arguments / 100 > 100", "10050");
}

#[test]
fn decimal_arithmetic_has_no_visible_rounding_errors() {
    assert_true("arguments * 100 == 110 && 0.1 + 0.2 == 0.3 && 1.1 - 1 == 0.1", "1.1");
}

#[test]
fn integers_keep_all_their_64_bits() {
    assert_true("arguments > 9007199254740992 && arguments != 9007199254740992", "9007199254740993");
    assert_true("arguments - 1 == 9007199254740992 && arguments % 2 == 1", "9007199254740993");
    assert_true(
        "arguments > 9223372036854775807 && arguments > -1 && arguments > 0.5",
        "18446744073709551615",
    );
    assert_true("arguments - 1 == 18446744073709551614u && arguments > 10000", "18446744073709551615");
    assert_true("arguments + 1 == 9223372036854775808u", "9223372036854775807");
    assert_true("arguments < -9223372036854775807 && arguments < 0u", "-9223372036854775808");
    assert_true("arguments > 18446744073709551615u && arguments > 10000", "1e30");
}

#[test]
fn an_overflow_denies_the_call() {
    assert_fails("when", "arguments + 1 > 0", "18446744073709551615", "beyond 64 bits");
    assert_fails("when", "arguments * arguments > 0", "18446744073709551615", "beyond 64 bits");
    assert_fails("when", "arguments * arguments > 0", "1e300", "overflows");
}

#[test]
fn a_division_by_zero_denies_the_call() {
    assert_fails("when", "1 / arguments > 0", "0", "divides by zero");
    assert_fails("when", "1 % arguments > 0", "0", "divides by zero");
}

#[test]
fn an_amount_is_rounded_up_to_a_whole_number() {
    for (source, arguments, amount) in [
        ("arguments", "5.0", 5),
        ("arguments", "0.001", 1),
        ("arguments", "-0.0", 0),
        ("arguments * 100", "1.1", 110),
        ("arguments * 100", "19.99", 1999),
        ("arguments / 100", "101", 2),
        ("arguments", "18446744073709551615", u64::MAX),
    ] {
        assert_eq!(judge("amount", source, arguments).amount, Some(amount), "{source} with {arguments}");
    }
}

#[test]
fn an_amount_that_is_negative_too_large_or_not_a_number_denies_the_call() {
    assert_fails("amount", "arguments", "-0.5", "negative");
    assert_fails("amount", "arguments", "1e30", "beyond 64 bits");
    assert_fails("amount", "arguments", "\"5\"", "not a number");
    assert_fails("amount", "double('NaN')", "0", "");
}

#[test]
fn loops_stop_at_the_iteration_budget() {
    assert_true("arguments.all(n, n >= 0)", &numbers(10_000));
    assert_fails("when", "arguments.all(n, n >= 0)", &numbers(10_001), "iteration budget");
    assert_fails("when", "arguments.all(a, arguments.all(b, true))", &numbers(101), "iteration budget");
    assert_fails("when", "arguments.all(n, n >= 0) || true", &numbers(10_001), "iteration budget");
}

fn large_arguments() -> String {
    format!(r#"{{"ns": {}, "text": "{}"}}"#, numbers(5000), "x".repeat(100_000))
}

#[test]
fn building_or_searching_too_much_stops_at_the_data_budget() {
    let arguments = large_arguments();
    let doubling = format!("[arguments.text]{}.size() > 0", ".map(t, t + t)".repeat(20));
    let nesting = format!("[arguments.ns]{}.size() > 0", ".map(t, [t, t])".repeat(20));
    for source in [
        &doubling,
        &nesting,
        "arguments.ns.map(n, arguments.text).size() > 0",
        "arguments.ns.map(n, arguments.text).size() > 0 || true",
        "arguments.ns.all(n, n in arguments.ns)",
        "arguments.ns.exists(n, arguments.text.contains('y'))",
        "arguments.ns.exists(n, arguments.text.matches('y'))",
    ] {
        assert_fails("when", source, &arguments, "16 MiB");
    }
}

#[test]
fn each_evaluation_has_a_data_budget_of_its_own() {
    let arguments = large_arguments();
    assert_fails("when", "arguments.ns.exists(n, arguments.text.matches('y'))", &arguments, "16 MiB");
    assert_true("arguments.ns.all(n, n < size(arguments.ns)) && !arguments.text.contains('y')", &arguments);
}

/// A policy of `count` deny rules that all have the condition `when`.
fn many_rules(count: usize, when: impl Fn(usize) -> String) -> Policy {
    let rule = |n| format!("[[rule]]\nname = 'r{n}'\neffect = 'deny'\nwhen = {}\n", string_literal(&when(n)));
    Policy::compile(&(0..count).map(rule).collect::<String>()).unwrap()
}

#[test]
fn all_the_rules_for_a_call_share_one_budget() {
    let call = call("act", "prod", "bot", &large_arguments());
    for (when, affordable, too_many) in [
        ("arguments.ns.exists(n, n < 0)", 20, 100),
        ("arguments.text.contains('y')", 1000, 3000),
        (r"'é'.matches(action + '\\w{1,20}')", 10, 300),
    ] {
        assert_eq!(many_rules(affordable, |_| when.into()).judge(&call).failure, None, "{when}");
        let failure = many_rules(too_many, |_| when.into()).judge(&call).failure.expect(when);
        assert!(failure.contains("too much work together"), "{when}: {failure}");
    }
}

#[test]
fn looking_up_a_key_costs_nothing_however_large_the_map_is() {
    let call = call("act", "prod", "bot", &large_arguments());
    assert_eq!(many_rules(3000, |_| "'missing' in arguments".into()).judge(&call).failure, None);
}

/// Compiling these for each call would be far over the call's budget.
#[test]
fn a_literal_pattern_is_compiled_once_for_the_policy() {
    let policy = many_rules(100, |n| {
        format!(r"arguments.all(to, !to.matches(r'^[\w.-]{{1,20}}@bad{n}[.]com$')) == false")
    });
    let judge =
        |to: &str| policy.judge(&call("act", "prod", "bot", &serde_json::json!(vec![to; 1000]).to_string()));

    let harmless = judge("ann@good.com");
    assert_eq!((harmless.effect, harmless.failure), (Effect::Ask, None));
    assert_eq!(judge("ann@bad7.com").terms.rule.as_str(), "r7");
    assert_eq!(judge("zoë@good.com").failure, None);
    assert_eq!(judge("zoë@bad7.com").terms.rule.as_str(), "r7");
}

#[test]
fn a_pattern_means_the_same_on_ascii_text_as_on_any_other() {
    for source in [
        r"'é'.matches(r'^\w$') && 'é'.matches('^.$') && !'é'.matches(r'^\W$') && 'É'.matches('(?i)é')",
        r"'k'.matches('(?i)\u212a') && 'k'.matches(r'(?i)\u212a') && 'k'.matches(r'(?i)\x{212a}')",
        r"'a'.matches(r'^\p{L}$') && 'a b'.matches(r'\ba\s[^a]') && !'a'.matches('[^a]') && ''.matches('')",
    ] {
        assert_true(source, "{}");
    }
}

/// A test's thread has 2 MiB of stack, like a worker thread of the server.
#[test]
fn deep_nesting_never_overflows_the_stack() {
    // The first and the last part of each shape are repeated around the middle one.
    let shapes = [
        ("(", "true", ")"),
        ("[", "1", "]"),
        ("{1:", "1", "}"),
        ("size(", "1", ")"),
        ("", "1", "+1"),
        ("", "true", "||true"),
        ("", "1", "<1"),
        ("", "arguments", ".a"),
        ("", "arguments", "[0]"),
        ("", "action", ".trim()"),
        ("", "[1]", ".map(x,x)"),
        ("[1].all(x,", "true", ")"),
        ("[1].map(x,[x,", "1", "])"),
        ("true?1:", "1", ""),
        ("!", "true", ""),
        ("-(", "1", ")"),
        ("(", "", ""),
    ];
    let deep_arguments = call("act", "prod", "bot", &("[".repeat(64) + &"]".repeat(64)));

    for (prefix, middle, suffix) in shapes {
        let max_depth = (4096 - middle.len()) / (prefix.len() + suffix.len());
        for depth in [2, 15, 20, 30, 31, 60, 63, 64, max_depth] {
            let source = format!("{}{middle}{}", prefix.repeat(depth), suffix.repeat(depth));
            match compile("when", &source) {
                Ok(policy) => {
                    policy.judge(&deep_arguments);
                }
                // A shallow expression must compile, unless it is the one with unbalanced brackets.
                Err(refusal) => assert!(depth > 2 || middle.is_empty(), "{source}: {refusal}"),
            }
        }
    }
}
