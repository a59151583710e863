//! Fuzzes the strict JSON parser. The canonical form of an input must have the same meaning as the input,
//! and must not change when it is parsed or serialised again.

use countersign_core::Json;
use countersign_core::api::{ConsumeBody, SubmitBody, parse_ballot};
use countersign_core::base::json::parse_body;
use serde_json::Value;

/// Returns whether the strict parser accepted `input`.
pub fn fuzz(input: &[u8]) -> bool {
    // The parsers of request bodies are only checked for panics.
    let _ = parse_body::<SubmitBody>(input);
    let _ = parse_body::<ConsumeBody>(input);
    let _ = parse_ballot(input, true);

    let Ok(json) = Json::parse(input) else { return false };
    let canonical = json.as_str();
    assert_eq!(Json::parse(canonical.as_bytes()).as_ref(), Ok(&json));
    assert_eq!(serde_json::to_string(&json).unwrap(), canonical);

    let input_value = serde_json::from_slice(input).unwrap();
    let canonical_value = serde_json::from_str(canonical).unwrap();
    assert!(is_equivalent(&input_value, &canonical_value), "{canonical}");
    true
}

/// Like `==`, except that an integer equals a float of the same value, as in `1` and `1.0`.
fn is_equivalent(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_equivalent(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_equivalent(a, b)))
        }
        _ => a == b,
    }
}
