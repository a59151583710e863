//! CEL in `when` and `amount`: what compiles, what numbers do, and what the budgets stop.

use countersign_core::base::json::string_literal;
use countersign_core::model::{Call, Effect, Mode, Verdict};
use countersign_core::policy::Policy;
use countersign_core::{Json, Refusal};

pub fn call(action: &str, namespace: &str, agent: &str, arguments: &str) -> Call {
    Call {
        action: action.parse().unwrap(),
        arguments: Json::parse(arguments.as_bytes()).unwrap(),
        namespace: namespace.parse().unwrap(),
        agent_id: agent.parse().unwrap(),
        requested_by: "bot".parse().unwrap(),
        mode: Mode::Execute,
        origin: None,
    }
}

fn compile(key: &str, source: &str) -> Result<Policy, Refusal> {
    Policy::compile(&format!("[[rule]]\nname = 'r'\neffect = 'allow'\n{key} = {}", string_literal(source)))
}

fn judge(key: &str, source: &str, arguments: &str) -> Verdict {
    let policy = compile(key, source).unwrap_or_else(|refusal| panic!("{source}: {refusal}"));
    policy.judge(&call("act", "prod", "bot", arguments))
}

#[track_caller]
fn holds(source: &str, arguments: &str) {
    let verdict = judge("when", source, arguments);
    assert_eq!(verdict.effect, Effect::Allow, "{source} of {arguments}: {:?}", verdict.failure);
}

#[track_caller]
fn fails(key: &str, source: &str, arguments: &str, cause: &str) {
    let verdict = judge(key, source, arguments);
    assert_eq!(verdict.effect, Effect::Deny, "{source}");
    assert!(verdict.failure.as_ref().unwrap().contains(cause), "{source}: {:?}", verdict.failure);
}

fn numbers(count: usize) -> String {
    serde_json::to_string(&Vec::from_iter(0..count)).unwrap()
}

#[test]
fn a_policy_can_be_shared_between_threads() {
    let policy = std::sync::Arc::new(compile("when", "arguments.all(n, n + 1 > n)").unwrap());
    let threads = [policy.clone(), policy]
        .map(|policy| std::thread::spawn(move || policy.judge(&call("act", "prod", "bot", &numbers(1000)))));
    assert_eq!(threads.map(|thread| thread.join().unwrap().effect), [Effect::Allow; 2]);
}

#[test]
fn unknown_names_are_refused_when_the_policy_is_set() {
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
fn the_variables_macros_and_functions_work() {
    let arguments = r#"{"xs": [1, 2.5, 3], "who": {"name": " Ops "}, "none": null, "tags": ["a", "b"]}"#;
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
        holds(source, arguments);
    }
    fails("when", "arguments.xs", arguments, "not true or false");
    fails("when", "arguments.tags.all(t, t > 1)", arguments, "overload");
}

#[test]
fn namespace_is_a_variable_though_cel_reserves_the_word() {
    for source in [
        "namespace == 'prod' && namespace.startsWith('pro')",
        "'é😀 namespace' != namespace &&\n\t'é' + namespace == 'éprod' // namespace",
        "arguments.namespace == 'namespace' && has(arguments.namespace) && size(namespace) == 4",
        "['prod'].exists(name, name == namespace) && [1].all(namespace, namespace == 1)",
    ] {
        holds(source, r#"{"namespace": "namespace"}"#);
    }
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
            holds(source, five);
        }
    }
    holds("arguments < 0 && arguments < 1u && arguments * arguments == 25 && arguments < -4.5", "-5");
    holds("arguments / 100 > 100", "10050");
    holds("arguments * 100 == 110 && 0.1 + 0.2 == 0.3 && 1.1 - 1 == 0.1", "1.1");
}

#[test]
fn integers_keep_all_their_64_bits() {
    holds("arguments > 9007199254740992 && arguments != 9007199254740992", "9007199254740993");
    holds("arguments - 1 == 9007199254740992 && arguments % 2 == 1", "9007199254740993");
    holds("arguments > 9223372036854775807 && arguments > -1 && arguments > 0.5", "18446744073709551615");
    holds("arguments - 1 == 18446744073709551614u && arguments > 10000", "18446744073709551615");
    holds("arguments + 1 == 9223372036854775808u", "9223372036854775807");
    holds("arguments < -9223372036854775807 && arguments < 0u", "-9223372036854775808");
    holds("arguments > 18446744073709551615u && arguments > 10000", "1e30");
    fails("when", "arguments + 1 > 0", "18446744073709551615", "beyond 64 bits");
    fails("when", "arguments * arguments > 0", "18446744073709551615", "beyond 64 bits");
    fails("when", "arguments * arguments > 0", "1e300", "overflows");
    fails("when", "1 / arguments > 0", "0", "divides by zero");
    fails("when", "1 % arguments > 0", "0", "divides by zero");
}

#[test]
fn an_amount_is_rounded_up_and_never_negative() {
    for (source, arguments, amount) in [
        ("arguments", "5.0", 5),
        ("arguments", "0.001", 1),
        ("arguments", "-0.0", 0),
        ("arguments * 100", "1.1", 110),
        ("arguments * 100", "19.99", 1999),
        ("arguments / 100", "101", 2),
        ("arguments", "18446744073709551615", u64::MAX),
    ] {
        assert_eq!(judge("amount", source, arguments).amount, Some(amount), "{source} of {arguments}");
    }
    fails("amount", "arguments", "-0.5", "negative");
    fails("amount", "arguments", "1e30", "beyond 64 bits");
    fails("amount", "arguments", "\"5\"", "not a number");
    fails("amount", "double('NaN')", "0", "");
}

#[test]
fn loops_stop_at_their_budget_of_turns() {
    holds("arguments.all(n, n >= 0)", &numbers(10_000));
    fails("when", "arguments.all(n, n >= 0)", &numbers(10_001), "iteration budget");
    fails("when", "arguments.all(a, arguments.all(b, true))", &numbers(101), "iteration budget");
    fails("when", "arguments.all(n, n >= 0) || true", &numbers(10_001), "iteration budget");
}

#[test]
fn building_or_searching_too_much_stops_at_the_budget_of_data() {
    let arguments = format!(r#"{{"ns": {}, "text": "{}"}}"#, numbers(5000), "x".repeat(100_000));
    let doubling = format!("[arguments.text]{}.size() > 0", ".map(t, t + t)".repeat(20));
    let nesting = format!("[arguments.ns]{}.size() > 0", ".map(t, [t, t])".repeat(20));
    for source in [
        &doubling,
        &nesting,
        "arguments.ns.map(n, arguments.text).size() > 0",
        "arguments.ns.map(n, arguments.text).size() > 0 || true",
        "arguments.ns.all(n, n in arguments.ns)",
        "arguments.ns.exists(n, arguments.text.contains('y'))",
        "arguments.ns.exists(n, action.matches('y'))",
    ] {
        fails("when", source, &arguments, "16 MiB");
    }
    // The next expression has a budget of its own.
    holds("arguments.ns.all(n, n < size(arguments.ns)) && !arguments.text.contains('y')", &arguments);
}

/// On a test's thread, whose 2 MiB of stack is what a worker of the server has.
#[test]
fn deep_nesting_is_refused_or_runs_but_never_overflows_the_stack() {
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
    for (before, core, after) in shapes {
        let most = (4096 - core.len()) / (before.len() + after.len());
        for depth in [2, 15, 20, 30, 31, 60, 63, 64, most] {
            let source = format!("{}{core}{}", before.repeat(depth), after.repeat(depth));
            match compile("when", &source) {
                Ok(policy) => drop(policy.judge(&deep_arguments)),
                Err(refusal) => assert!(depth > 2 || core.is_empty(), "{source}: {refusal}"),
            }
        }
    }
    assert!(compile("when", &format!("{}true", " ".repeat(4093))).is_err());
}
