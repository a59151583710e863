//! Policy files as people save them, and the messages with which invalid ones are refused.

use countersign_core::model::Verdict;
use countersign_core::policy::Policy;

use super::call;

/// It has text that is not ASCII, strings of several lines, and every kind of keyword.
const DOCUMENT: &str = r#"# Règles de sécurité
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

fn with_bom_and_crlf(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

/// Judges a call that the rule in [`DOCUMENT`] matches.
fn judge_matching_call(policy: &Policy) -> Verdict {
    policy.judge(&call("pâtisserie.buy", "prod", "éclair-1", r#"{"note": "déjà", "n": 2}"#))
}

#[track_caller]
fn assert_equivalent_to_document(text: &str) {
    let expected = Policy::compile(DOCUMENT).unwrap();
    let actual = Policy::compile(text).unwrap();
    assert_eq!(judge_matching_call(&actual), judge_matching_call(&expected), "{text:?}");
    assert_eq!(format!("{:?}", actual.summary()), format!("{:?}", expected.summary()), "{text:?}");
}

#[test]
fn a_rule_can_match_text_that_is_not_ascii() {
    let verdict = judge_matching_call(&Policy::compile(DOCUMENT).unwrap());
    assert_eq!(verdict.terms.rule.as_str(), "café");
    assert_eq!(verdict.terms.ttl, 1800);
}

#[test]
fn line_endings_spacing_and_a_byte_order_mark_do_not_change_a_policy() {
    assert_equivalent_to_document(&DOCUMENT.replace('\n', "\r\n"));
    assert_equivalent_to_document(&format!("\u{feff}{DOCUMENT}"));
    assert_equivalent_to_document(&with_bom_and_crlf(DOCUMENT));
    assert_equivalent_to_document(&DOCUMENT.trim_end().replace("name = ", "\tname="));
}

#[test]
fn keywords_names_and_units_may_be_in_upper_case() {
    let mut text = DOCUMENT.to_owned();
    for value in ["ask", "financial", "high", "owner", "cfo", "30m", "session"] {
        let quoted = format!("\"{value}\"");
        text = text.replace(&quoted, &quoted.to_uppercase());
    }
    assert_equivalent_to_document(&text);
}

#[test]
fn an_invalid_line_is_refused_with_its_number_and_the_cause() {
    for (line, cause) in [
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
        let document = format!("# é\n\n[[rule]]\nname = 'first'\n{line}\n");
        for text in [with_bom_and_crlf(&document), document] {
            let message = Policy::compile(&text).err().expect(line).message;
            assert!(message.starts_with("line 5: ") && message.contains(cause), "{line}: {message}");
        }
    }
}

#[test]
fn an_invalid_table_is_refused_with_the_line_at_fault_and_the_cause() {
    for (text, expected_start) in [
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
        assert!(message.starts_with(expected_start), "{message}");
    }
}

#[test]
fn a_stored_policy_still_compiles_with_a_mistake_that_a_new_one_is_refused_for() {
    let text = "[[rule]]\nname = 'a'\neffect = 'allow'\napprovals = 2";
    assert!(Policy::compile(text).is_err());
    assert_eq!(Policy::compile_stored(text, 1).unwrap().rule_count(), 1);
}
