//! Letter case in deny rules, and rules that could never apply.

use countersign_core::model::Effect;
use countersign_core::policy::Policy;

use super::call;

fn rule(name: &str, keys: &str) -> String {
    format!("[[rule]]\nname = '{name}'\n{}\n", keys.replace("; ", "\n"))
}

#[test]
fn only_a_deny_rule_matches_in_any_letter_case() {
    let text = rule("reads", "action = 'fs.*'; effect = 'allow'")
        + &rule("drops", "action = 'DB.Drop*'; namespace = 'prod/é*'; effect = 'deny'");
    let policy = Policy::compile(&text).unwrap();
    let effect = |action, namespace| policy.judge(&call(action, namespace, "bot", "{}")).effect;

    assert_eq!(effect("db.drop", "prod/é"), Effect::Deny);
    assert_eq!(effect("Db.DROP_TABLE", "PROD/École"), Effect::Deny);
    assert_eq!(effect("db.drop", "staging"), Effect::Ask);
    assert_eq!(effect("fs.read", "prod"), Effect::Allow);
    assert_eq!(effect("FS.read", "prod"), Effect::Ask);
}

#[test]
fn a_rule_that_one_earlier_rule_takes_every_call_from_is_refused_but_a_stored_one_loads() {
    for (earlier, later) in [
        ("effect = 'allow'", "action = 'refund'; approvals = 2"),
        ("action = 'pay*'", "action = ['pay.card', 'pay.bank*']; when = 'arguments.n > 1'"),
        ("action = ['a', 'b']; namespace = 'prod*'", "action = 'b'; namespace = 'prod/eu'; agent = 'bot'"),
        ("agent = 'BOT*'", "agent = 'bot1'; effect = 'allow'"),
        ("action = 'REFUND'; effect = 'deny'", "action = 'refund'"),
    ] {
        let text = rule("earlier", earlier) + &rule("later", later);
        let line = rule("earlier", earlier).lines().count() + 1;

        let refusal = Policy::compile(&text).err().expect(&text).message;
        assert!(
            refusal.starts_with(&format!("line {line}: the rule \"later\" would never apply")),
            "{refusal}"
        );
        assert_eq!(Policy::compile_stored(&text, 1).unwrap().rule_count(), 2);
    }
}

#[test]
fn a_rule_that_some_call_can_reach_is_accepted() {
    for (earlier, later) in [
        ("when = 'arguments.n < 9'; effect = 'allow'", "action = 'refund'"),
        ("effect = 'allow'", "action = 'drop'; effect = 'deny'"),
        ("action = 'pay.card'", "action = ['pay.card', 'pay.bank']"),
        ("action = 'pay'", "action = 'pay*'"),
        ("action = 'pay'; namespace = 'prod'", "action = 'pay'"),
        ("action = 'refund'", "action = 'REFUND'"),
        ("effect = 'allow'", "agent = 'peer:vendor'"),
    ] {
        let text = rule("earlier", earlier) + &rule("later", later);
        assert!(Policy::compile(&text).is_ok(), "{text}");
    }
}

#[test]
fn an_empty_policy_is_refused_but_a_stored_one_loads() {
    for text in ["", "\n# nothing\n", "\u{feff}", "rule = []"] {
        assert!(Policy::compile(text).err().expect(text).message.contains("is empty"));
        assert_eq!(Policy::compile_stored(text, 1).unwrap().rule_count(), 0);
    }
}

#[test]
fn many_conditions_for_one_action_are_accepted_and_patterns_that_overlap_without_end_are_not() {
    let rules =
        |keys: fn(usize) -> String| (0..7000).map(|n| rule(&format!("r{n}"), &keys(n))).collect::<String>();

    assert!(Policy::compile(&rules(|n| format!("action = 'refund'; when = 'arguments == {n}'"))).is_ok());
    let refusal = Policy::compile(&rules(|n| format!("action = ['refund', 'a{n}']"))).err().unwrap();
    assert!(refusal.message.contains("too many patterns overlap"), "{refusal}");
}
