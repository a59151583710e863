//! Policy files as people save them, the refusals of bad ones, and finding a rule among many.

use countersign_core::model::Effect;
use countersign_core::policy::Policy;
use proptest::prelude::*;

use crate::conditions::call;
use crate::promises::runner;

const CLEAN: &str = r#"# Règles de sécurité
[[rule]]
name = "café"
action = "pâtisserie.*"
agent = "ÉCLAIR-*"
when = """
arguments.note == "déjà" &&
  arguments.n > 1
"""
effect = "ask"
action_class = "financial"
risk_tier = "high"
roles = ["owner", "auditor"]
including = "cfo"
ttl = "30m"
remember = "session"
reason = """
Größere Beträge
brauchen zwei"""
"#;

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let judged = |text: &str| {
        let policy = Policy::compile(text).unwrap();
        let verdict =
            policy.judge(&call("pâtisserie.buy", "prod", "éclair-1", r#"{"note": "déjà", "n": 2}"#));
        (verdict, format!("{:?}", policy.summary()))
    };
    let clean = judged(CLEAN);
    assert_eq!((clean.0.terms.rule.as_str(), clean.0.terms.ttl), ("café", 1800));
    let values = ["ask", "financial", "high", "owner", "cfo", "30m", "session"].map(|it| format!("\"{it}\""));
    let shouted = values.iter().fold(CLEAN.to_owned(), |text, it| text.replace(it, &it.to_uppercase()));
    for saved in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.trim_end().replace("name = ", "\tname="),
        shouted,
    ] {
        assert_eq!(judged(&saved), clean, "{saved:?}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    for (bad, cause) in [
        ("aprovals = 2", "unknown field `aprovals`"),
        ("Effect = 'deny'", "unknown field `Effect`"),
        ("effect = 'block'", "allow, deny, ask"),
        ("effect = deny", "quote"),
        ("effect = “deny”", "quote"),
        ("effect =\u{a0}'deny'", r"effect =\u{a0}"),
        ("name = 'again'", "duplicate key"),
        ("approvals = 0", "at least 1"),
        ("approvals = -1", "-1"),
        ("approvals = '2'", "string"),
        ("action = '*.delete'", "may only come last"),
        ("action = ['a', 'b ']", "ends with a space"),
        ("action = []", "matches nothing"),
        ("roles = ['owner', 'boss']", "\"boss\" is not one of"),
        ("roles = 'agent'", "never vote"),
        ("voters = 'two words'", "not a name"),
        ("ttl = '8d'", "1s to 7d"),
        ("ttl = '30'", "not a duration"),
        ("ttl = 30", "string"),
        ("use_within = '61m'", "1s to 1h"),
        ("when = 'arguments.n >'", "not CEL"),
        ("[[rule]]", "needs a name"),
        ("[[rules]]", "unknown field `rules`"),
    ] {
        let clean = format!("# é\n\n[[rule]]\nname = 'first'\n{bad}\n");
        for text in [format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean] {
            let message = Policy::compile(&text).err().expect(bad).message;
            assert!(message.starts_with("line 5: ") && message.contains(cause), "{bad}: {message}");
        }
    }
    for (text, start) in [
        ("[[rule]]\nname = 'a'\n[[rule]]\nname = 'A'", "line 4: name: \"A\" is repeated"),
        ("[[rule]]\nname = 'default'", "line 2: name: \"default\" is repeated or reserved"),
        ("[default]\n\naction = 'a'", "line 3: [default] takes"),
        ("[default]\nincluding = ['a', 'b']\napprovals = 1", "line 3: approvals: use at least 2"),
        ("[default]\neffect = 'allow'\napprovals = 2", "line 3: a rule that allows asks no one"),
        ("[default]\nincluding = 'cfo'\neffect = 'allow'", "line 2: a rule that allows asks no one"),
        ("\n[rule]\nname = 'a'", "line 2: start each rule with [[rule]]"),
        ("[default]\napprovals = '2'", "line 2: invalid type: string \"2\", expected a whole number"),
        ("[admin]\neffect = 'allow'", "line 2: unknown field `effect`"),
        ("[admin]\nvoters = 'peer:acme'", "line 2: peers never vote"),
    ] {
        let message = Policy::compile(text).err().expect(text).message;
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn the_index_finds_the_rule_that_reading_down_the_file_would() {
    let patterns = || prop::option::of(prop::collection::vec("[aé]{1,2}|[aé]{0,2}\\*", 1..3));
    let rules =
        prop::collection::vec(([patterns(), patterns(), patterns()], prop::bool::weighted(0.15)), 0..12);
    let calls = prop::collection::vec(["[aé]{1,3}", "[aé]{1,3}", "[aéAÉ]{1,3}"], 20);
    let outcome = runner(200).run(&(rules, calls), |(rules, calls)| {
        let mut text = String::new();
        for (number, (keys, denies)) in rules.iter().enumerate() {
            text += &format!(
                "[[rule]]\nname = '{number}'\neffect = '{}'\n",
                if *denies { "deny" } else { "ask" }
            );
            for (key, patterns) in ["action", "namespace", "agent"].iter().zip(keys) {
                text.extend(patterns.as_ref().map(|patterns| format!("{key} = {patterns:?}\n")));
            }
        }
        let policy = Policy::compile(&text).unwrap();
        for [action, namespace, agent] in calls {
            let fits = |pattern: &String, text: &str| match pattern.strip_suffix('*') {
                Some(prefix) => text.starts_with(prefix),
                None => pattern == text,
            };
            let matching = (0..rules.len()).filter(|&at| {
                let mut keys =
                    rules[at].0.iter().zip([&action, &namespace, &agent.to_lowercase()].map(String::clone));
                keys.all(|(patterns, text)| {
                    patterns.as_ref().is_none_or(|all| all.iter().any(|it| fits(it, &text)))
                })
            });
            let expected =
                matching.min_by_key(|&at| !rules[at].1).map_or("default".into(), |at| at.to_string());
            let found = policy.judge(&call(&action, &namespace, &agent, "{}")).terms.rule;
            prop_assert_eq!(found.as_str(), expected);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_call_is_costly_by_the_conditions_that_it_can_meet() {
    let policy = |keys: &dyn Fn(usize) -> String| {
        let rule =
            |n| format!("[[rule]]\nname = '{n}'\nwhen = 'arguments == {n}'\neffect = 'allow'\n{}\n", keys(n));
        Policy::compile(&(0..40).map(rule).collect::<String>()).unwrap()
    };
    assert!(!policy(&|n| format!("action = 'a{n}.*'")).is_costly_for("a7.x"));
    assert!(!policy(&|n| format!("action = 'a'\nagent = 'bot{n}'")).is_costly_for("a"));
    let by_namespace = policy(&|n| format!("action = 'a'\nnamespace = 'n{n}'"));
    assert!(!by_namespace.is_costly_for("a"));
    assert_eq!(by_namespace.judge(&call("a", "n39", "bot", "39")).effect, Effect::Allow);

    assert!(policy(&|_| "namespace = 'n'".into()).is_costly_for("a"));
    let crowded = policy(&|_| "action = 'a'".into());
    assert!(crowded.is_costly_for("a") && !crowded.is_costly_for("b"));
    let looping =
        Policy::compile("[[rule]]\nname = 'r'\naction = 'a*'\nwhen = 'arguments.all(x, x)'").unwrap();
    assert!(looping.is_costly_for("ab") && !looping.is_costly_for("b"));
    assert!(Policy::compile("[default]\namount = 'size(arguments.map(x, x))'").unwrap().is_costly_for("b"));
}

#[test]
fn a_mistake_that_is_refused_in_a_new_policy_does_not_stop_a_stored_one() {
    let text = "[[rule]]\nname = 'a'\neffect = 'allow'\napprovals = 2";
    assert!(Policy::compile(text).is_err());
    assert_eq!(Policy::compile_stored(text, 1).unwrap().rule_count(), 1);
}
