//! Hashes the value of a rule's `remember_by`. Two values have the same hash only if they are the same data.

use cel::Value;

use crate::Digest;

/// `None` unless the value is plain data.
pub(super) fn hash_value(value: &Value) -> Option<Digest> {
    let tagged = |tag: &str, bytes: &[u8]| Digest::of_parts(&[tag.as_bytes(), bytes]);
    Some(match value {
        Value::Null => tagged("null", b""),
        Value::Bool(value) => tagged("bool", &[u8::from(*value)]),
        Value::Int(number) => tagged("number", number.to_string().as_bytes()),
        Value::UInt(number) => tagged("number", number.to_string().as_bytes()),
        Value::Float(number) => tagged("number", number.to_string().as_bytes()),
        Value::String(text) => tagged("string", text.as_bytes()),
        Value::Bytes(bytes) => tagged("bytes", bytes),
        Value::List(items) => {
            let hashes: Vec<_> = items.iter().map(|item| Some(hash_value(item)?.0)).collect::<Option<_>>()?;
            tagged("list", hashes.as_flattened())
        }
        Value::Map(map) => {
            let mut entries = Vec::new();
            for (key, value) in map.map.iter() {
                entries.push([hash_value(&key.into())?.0, hash_value(value)?.0]);
            }
            // A map's order differs from one evaluation to the next.
            entries.sort_unstable();
            tagged("map", entries.as_flattened().as_flattened())
        }
        _ => return None,
    })
}
