//! Makes text safe to show: nothing in it can move the cursor, reorder a line, or go unseen.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use countersign_core::json;
use regex::{Captures, Regex};
use serde_json::value::RawValue;

/// The longest array or object that stays on one line, in bytes.
const LINE_LIMIT: usize = 72;

/// Controls, format and unassigned characters, every space but the plain one, what fonts leave
/// undrawn, and the blank Braille cell.
static UNSEEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\x{2800}]--\x20]").expect("the pattern is sound")
});

fn spell_unseen(text: &str, spell: impl Fn(&str) -> String) -> Cow<'_, str> {
    // Most text is plain, and then the pattern need not be compiled.
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    UNSEEN.replace_all(text, |found: &Captures<'_>| spell(&found[0]))
}

/// `text` on one line, with escapes such as `\n` and `\u{202e}` for what would not show.
pub fn visible(text: &str) -> Cow<'_, str> {
    spell_unseen(text, |unseen| unseen.escape_default().to_string())
}

/// The same JSON value, with those characters in JSON's own escapes.
pub fn visible_json(text: &str) -> Cow<'_, str> {
    spell_unseen(text, |unseen| match unseen {
        // Strings cannot hold these bare, so they are between tokens.
        "\n" | "\r" | "\t" => " ".into(),
        _ => unseen.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
    })
}

/// All of a JSON value, laid out in lines for reading. A string of several lines is a run of strings.
///
/// Values stay as text throughout, so what is shown has every digit and key of what is signed.
pub fn json_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    lay_out(text, 0, "", "", &mut lines);
    lines
}

fn lay_out(text: &str, indent: usize, head: &str, tail: &str, lines: &mut Vec<String>) {
    let line = |indent: usize, text: &str| format!("{:indent$}{}", "", visible_json(text));
    let object = || serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok();
    let array = || serde_json::from_str::<Vec<&RawValue>>(text).ok();
    let string = || serde_json::from_str::<String>(text).ok().filter(|string| string.contains('\n'));

    let (open, close, members): (_, _, Vec<_>) = if text.len() <= LINE_LIMIT {
        return lines.push(line(indent, &format!("{head}{text}{tail}")));
    } else if let Some(object) = object() {
        (
            "{",
            "}",
            object.into_iter().map(|(key, value)| (format!("{}: ", json::string(&key)), value)).collect(),
        )
    } else if let Some(array) = array() {
        ("[", "]", array.into_iter().map(|value| (String::new(), value)).collect())
    } else if let Some(string) = string() {
        lines.push(line(indent, &format!("{head}(")));
        lines.extend(string.split_inclusive('\n').map(|piece| line(indent + 2, &json::string(piece))));
        return lines.push(line(indent, &format!("){tail}")));
    } else {
        return lines.push(line(indent, &format!("{head}{text}{tail}")));
    };
    lines.push(line(indent, &format!("{head}{open}")));
    for (at, (key, value)) in members.iter().enumerate() {
        lay_out(value.get(), indent + 2, key, if at + 1 < members.len() { "," } else { "" }, lines);
    }
    lines.push(line(indent, &format!("{close}{tail}")));
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRICKS: &str = "a\n\r\x1b[2J\x7f\u{9b}\u{a0}\u{ad}\u{200b}\u{202e}\u{2028}\u{2066}\u{2800}\u{3164}\u{fe0f}\u{feff}\u{e0041}";

    #[test]
    fn what_would_not_show_is_spelled_out() {
        let shown = r"a\n\r\u{1b}[2J\u{7f}\u{9b}\u{a0}\u{ad}\u{200b}\u{202e}\u{2028}\u{2066}\u{2800}\u{3164}\u{fe0f}\u{feff}\u{e0041}";
        assert_eq!(visible(TRICKS), shown);
        assert_eq!(visible(r#"café "日本" שלום \ 🚀"#), r#"café "日本" שלום \ 🚀"#);
    }

    #[test]
    fn json_keeps_its_value() {
        let text = format!("[\n{}]", json::string(TRICKS));
        let shown = visible_json(&text);
        assert!(shown.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{shown}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&shown).unwrap(), [TRICKS]);
    }

    #[test]
    fn a_layout_leaves_nothing_out() {
        let (long, short) = ("x".repeat(LINE_LIMIT), r#"{"d":[1e+21,null]}"#);
        let text = format!(r#"{{"a":[18446744073709551615,"{long}"],"b":{short},"c":"{long}\ny"}}"#);
        let lines = [
            "{",
            r#"  "a": ["#,
            "    18446744073709551615,",
            &format!(r#"    "{long}""#),
            "  ],",
            &format!(r#"  "b": {short},"#),
            r#"  "c": ("#,
            &format!(r#"    "{long}\n""#),
            r#"    "y""#,
            "  )",
            "}",
        ];
        assert_eq!(json_lines(&text), lines);
    }
}
