//! Lays out a call's JSON arguments over several lines, for an approver to read.
//!
//! Values are kept as text and never parsed into numbers, so the output has every digit and key of
//! what is signed. A long string that contains newlines is shown as one string for each line, in
//! parentheses.

use std::collections::BTreeMap;

use countersign_core::base::json::string_literal;
use serde_json::value::RawValue;

use crate::cli::escape::escape_json;

/// A value of up to this many bytes stays on one line.
const MAX_INLINE_BYTES: usize = 72;

const INDENT_WIDTH: usize = 2;

/// Returns the lines that show the JSON value `text`, already escaped.
pub fn pretty_json_lines(text: &str) -> Vec<String> {
    lay_out(text, usize::MAX)
}

/// Like [`pretty_json_lines`], but each row of a list in an object stays on one line, however long it is.
pub fn outline_json_lines(text: &str) -> Vec<String> {
    lay_out(text, 2)
}

fn lay_out(text: &str, inline_depth: usize) -> Vec<String> {
    let mut printer = Printer { lines: Vec::new(), depth: 0, inline_depth };
    printer.push_value("", text, "");
    printer.lines
}

struct Printer {
    lines: Vec<String>,
    depth: usize,
    /// A value at this depth is never broken into lines.
    inline_depth: usize,
}

/// An element of an array, or a member of an object.
struct Member<'a> {
    /// `"key": ` in an object, and empty in an array.
    prefix: String,
    value: &'a RawValue,
}

impl Printer {
    /// Adds the JSON value `text`, with `prefix` before its first line and `suffix` after its last.
    fn push_value(&mut self, prefix: &str, text: &str, suffix: &str) {
        if text.len() <= MAX_INLINE_BYTES || self.depth >= self.inline_depth {
            self.push_line(&format!("{prefix}{text}{suffix}"));
        } else if let Some(members) = object_members(text) {
            self.push_line(&format!("{prefix}{{"));
            self.push_members(&members);
            self.push_line(&format!("}}{suffix}"));
        } else if let Some(members) = array_members(text) {
            self.push_line(&format!("{prefix}["));
            self.push_members(&members);
            self.push_line(&format!("]{suffix}"));
        } else if let Some(string) = multiline_string(text) {
            self.push_line(&format!("{prefix}("));
            self.push_string_lines(&string);
            self.push_line(&format!("){suffix}"));
        } else {
            self.push_line(&format!("{prefix}{text}{suffix}"));
        }
    }

    fn push_members(&mut self, members: &[Member<'_>]) {
        self.depth += 1;
        for (index, member) in members.iter().enumerate() {
            let separator = if index + 1 < members.len() { "," } else { "" };
            self.push_value(&member.prefix, member.value.get(), separator);
        }
        self.depth -= 1;
    }

    fn push_string_lines(&mut self, string: &str) {
        self.depth += 1;
        for line in string.split_inclusive('\n') {
            self.push_line(&string_literal(line));
        }
        self.depth -= 1;
    }

    fn push_line(&mut self, text: &str) {
        let indent = " ".repeat(self.depth * INDENT_WIDTH);
        self.lines.push(format!("{indent}{}", escape_json(text)));
    }
}

fn object_members(text: &str) -> Option<Vec<Member<'_>>> {
    let object: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let members = object
        .into_iter()
        .map(|(key, value)| Member { prefix: format!("{}: ", string_literal(&key)), value });
    Some(members.collect())
}

fn array_members(text: &str) -> Option<Vec<Member<'_>>> {
    let array: Vec<&RawValue> = serde_json::from_str(text).ok()?;
    Some(array.into_iter().map(|value| Member { prefix: String::new(), value }).collect())
}

fn multiline_string(text: &str) -> Option<String> {
    serde_json::from_str::<String>(text).ok().filter(|string| string.contains('\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_keeps_every_digit_and_key() {
        let long = "x".repeat(MAX_INLINE_BYTES);
        let short = r#"{"d":[1e+21,null]}"#;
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
        assert_eq!(pretty_json_lines(&text), lines);
    }
}
