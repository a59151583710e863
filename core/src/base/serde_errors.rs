//! Rewords serde's errors, which name Rust types, for people who write JSON and TOML.

pub fn reword(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let expected = match expected {
        "a nonzero u32" | "a nonzero u64" | "a nonzero usize" => "a whole number from 1 up",
        "u32" | "u64" | "usize" => "a whole number from 0 up",
        "a sequence" => "a list",
        _ if expected == "a map" || expected.starts_with("struct ") => "an object",
        _ => expected,
    };
    format!("{found}, expected {expected}")
}
