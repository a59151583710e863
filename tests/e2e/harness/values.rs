//! Helpers that build, read and compare the values in API calls and replies.

use countersign_core::Timestamp;
use countersign_core::base::PublicKey;
use ed25519_dalek::SigningKey;
use serde_json::Value;

#[track_caller]
pub fn string(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).into()
}

#[track_caller]
pub fn array(value: &Value) -> Vec<Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is not an array")).clone()
}

#[track_caller]
pub fn id_of(object: &Value) -> String {
    string(&object["id"])
}

/// The API path of a request, followed by `suffix`.
#[track_caller]
pub fn request_path(request: &Value, suffix: &str) -> String {
    format!("/approvals/{}{suffix}", id_of(request))
}

/// One field of each object in an array.
#[track_caller]
pub fn column(rows: &Value, field: &str) -> Vec<Value> {
    array(rows).iter().map(|row| row[field].clone()).collect()
}

/// A copy of `object` with the top-level fields of `changes` added or replaced.
pub fn merged(object: &Value, changes: Value) -> Value {
    let mut result = object.clone();
    for (field, value) in changes.as_object().unwrap() {
        result[field] = value.clone();
    }
    result
}

/// Asserts that `actual` has every field of `expected`, at any depth. It may have others as well.
/// An expected null does not match a missing field, and an expected `{}` matches only `{}`.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    assert!(has_fields(actual, &expected), "{actual}\ndoes not have all the fields of\n{expected}");
}

fn has_fields(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) if !fields.is_empty() => fields
            .iter()
            .all(|(name, expected)| actual.get(name).is_some_and(|actual| has_fields(actual, expected))),
        _ => actual == expected,
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text:?} does not contain {expected:?}");
}

pub fn contains_bytes(haystack: &[u8], needle: &[u8]) -> bool {
    // Dependencies are optimised in test builds, so a regex is much faster than a loop in this crate.
    let pattern: String = needle.iter().map(|byte| format!(r"\x{byte:02x}")).collect();
    regex::bytes::Regex::new(&format!("(?-u){pattern}")).unwrap().is_match(haystack)
}

/// Encodes text as Windows PowerShell does: in UTF-16, with a byte order mark.
pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Adds the byte order mark and CRLF line endings that a Windows editor would.
pub fn saved_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

/// The current Unix time in seconds.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Converts a timestamp in a reply to Unix time in milliseconds.
#[track_caller]
pub fn millis(timestamp: &Value) -> u64 {
    serde_json::from_value::<Timestamp>(timestamp.clone()).unwrap().millis()
}

/// An RFC 3339 timestamp in the future.
pub fn seconds_from_now(seconds: u64) -> String {
    Timestamp::from_seconds(now() + seconds).to_string()
}

pub fn random_public_key() -> PublicKey {
    PublicKey::from(&SigningKey::from_bytes(&rand::random()))
}

/// The first invite link in the output of a command.
#[track_caller]
pub fn invite_link(output: &str) -> &str {
    output.split([' ', '\'', '\n']).find(|word| word.contains("#invite=")).expect(output)
}

/// The code in the first invite link in the output of a command.
#[track_caller]
pub fn invite_code(output: &str) -> Value {
    invite_link(output).split_once("#invite=").unwrap().1.into()
}
