//! Parses TOML files that hold secrets: profiles, the node's config and single sign-on settings.
//!
//! The `toml` crate's errors quote the offending line, which could print a secret. The errors here
//! give the line number and the key, and never the value.

use anyhow::{Result, anyhow};
use countersign_core::base::serde_errors;
use serde::de::DeserializeOwned;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| redact_error(text, &error))
}

fn redact_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let text_before_error = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line_index = text_before_error.matches('\n').count();
    let assignment = text.lines().nth(line_index).and_then(Assignment::parse);

    let message = serde_errors::reword(error.message());
    let cause = if let Some(expected) = expected_type(&message) {
        format!("the value has the wrong type, expected {expected}")
    } else if assignment.as_ref().is_some_and(Assignment::has_unquoted_text) {
        "write text in quotes, a number in plain digits, or true or false".to_owned()
    } else {
        message
    };

    let line_number = line_index + 1;
    match assignment {
        Some(assignment) => anyhow!("line {line_number}: {cause} (at {})", assignment.key),
        None => anyhow!("line {line_number}: {cause}"),
    }
}

/// Extracts the expected type from serde's "invalid type" message, the rest of which quotes the value.
fn expected_type(message: &str) -> Option<&str> {
    let (_found, expected) = message.strip_prefix("invalid type: ")?.rsplit_once(", expected ")?;
    Some(expected)
}

/// A line of the form `key = value`.
struct Assignment<'a> {
    key: &'a str,
    value: &'a str,
}

impl<'a> Assignment<'a> {
    /// Returns `None` unless the text before the `=` looks like a setting's name, and so is safe to print.
    fn parse(line: &'a str) -> Option<Self> {
        let (key, value) = line.split_once('=')?;
        let key = key.trim();
        let is_setting_name = key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'.'));
        is_setting_name.then_some(Self { key, value: value.trim() })
    }

    fn has_unquoted_text(&self) -> bool {
        !self.value.starts_with(['"', '\'', '[', '{'])
            && toml::from_str::<toml::Table>(&format!("v = {}", self.value)).is_err()
    }
}
