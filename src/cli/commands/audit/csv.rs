//! Audit entries as CSV, whose cells stay text in a spreadsheet.

use std::sync::LazyLock;

use anyhow::Result;
use countersign_core::api::EntryLine;
use csv::{QuoteStyle, WriterBuilder};
use regex::Regex;
use serde_json::Value;

use crate::cli::escape::escape_text;

/// The node writes these fields itself, so they are safe as they are.
const NODE_COLUMNS: [&str; 13] = [
    "index",
    "at",
    "event",
    "request_id",
    "policy_version",
    "decision",
    "mode",
    "required",
    "outcome",
    "credential",
    "grant",
    "proposal",
    "digest",
];
/// Users choose the text of these.
const USER_COLUMNS: [&str; 14] = [
    "by",
    "agent_id",
    "action",
    "namespace",
    "rule",
    "authority",
    "approvers",
    "reason",
    "attempt",
    "cause",
    "principal",
    "issued_by",
    "channel",
    "change",
];

/// Text that starts with a letter, and that a spreadsheet still converts: a truth value, or a date such as `mar-1`.
static WORD_WITH_A_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "^(true$|false$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ ./-]*[0-9])";
    Regex::new(pattern).expect("the pattern is valid")
});

pub fn header() -> Result<Vec<u8>> {
    encode([NODE_COLUMNS.iter().chain(&USER_COLUMNS).map(|name| name.to_string()).collect()])
}

pub fn rows(entries: &[EntryLine]) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    for entry in entries {
        let mut fields: Value = serde_json::from_str(entry.as_str())?;
        fields["reason"] = signed_reason(&fields).unwrap_or_default();
        let text = |column: &str| fields.get(column).map(to_text).unwrap_or_default();
        let user_cells = USER_COLUMNS.map(|column| keep_as_text(&text(column)));
        rows.push(NODE_COLUMNS.map(text).into_iter().chain(user_cells).collect());
    }
    encode(rows)
}

/// A vote's reason is only in the body that the voter signed.
fn signed_reason(entry: &Value) -> Option<Value> {
    let body: Value = serde_json::from_str(entry["evidence"]["body"].as_str()?).ok()?;
    body.get("reason").cloned()
}

fn encode(rows: impl IntoIterator<Item = Vec<String>>) -> Result<Vec<u8>> {
    let mut writer = WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row)?;
    }
    Ok(writer.into_inner()?)
}

fn to_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(to_text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// Puts `'` before text that a spreadsheet could take for a formula, a number or a date. In many locales a
/// spreadsheet splits at each `;`, so the text after one is treated as a cell too.
fn keep_as_text(text: &str) -> String {
    let guard = |cell: &str| {
        let is_text =
            cell.trim_start().chars().next().is_none_or(|first| first.is_alphabetic() || first == '{');
        if is_text && !WORD_WITH_A_VALUE.is_match(&cell.trim().to_lowercase()) {
            cell.to_owned()
        } else {
            format!("'{cell}")
        }
    };
    escape_text(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_starts_like_a_word_is_left_as_it_is() {
        for text in ["", "refund", "émile", r#"{"name":"a=b"}"#, "a; b"] {
            assert_eq!(keep_as_text(text), text);
        }
        for text in ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "＝1", "007", "1-2", "TRUE", "Mar-1", "\"=1"] {
            assert_eq!(keep_as_text(text), format!("'{text}"));
        }
        assert_eq!(keep_as_text("a;=1\n=2"), r"a;'=1\n=2");
    }
}
