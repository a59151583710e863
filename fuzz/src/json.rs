//! The canonical form means what its input means, is its own canonical form, and can be written out.

use countersign_core::approval::Ballot;
use countersign_core::approval::wire::{ConsumeBody, SubmitBody};
use countersign_core::json::{Json, read_body};
use serde_json::Value;

fn alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| alike(a, b)))
        }
        _ => a == b,
    }
}

pub fn fuzz(input: &[u8]) -> bool {
    drop((read_body::<SubmitBody>(input), read_body::<ConsumeBody>(input), Ballot::read(input, true)));
    let Ok(json) = Json::parse(input) else { return false };
    let text = json.as_str();
    assert_eq!(Json::parse(text.as_bytes()).as_ref(), Ok(&json));
    assert_eq!(serde_json::to_string(&json).unwrap(), text);
    assert!(alike(&serde_json::from_slice(input).unwrap(), &serde_json::from_str(text).unwrap()), "{text}");
    true
}
