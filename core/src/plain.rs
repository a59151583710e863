//! serde names what it expected by its Rust type. People write JSON and TOML.

/// The error `cause`, in the words of what was written.
pub fn plainly(cause: &str) -> String {
    let Some((found, wanted)) = cause.rsplit_once(", expected ") else { return cause.into() };
    let wanted = match wanted {
        "a nonzero u32" | "a nonzero u64" | "a nonzero usize" => "a whole number from 1 up",
        "u32" | "u64" | "usize" => "a whole number from 0 up",
        "a sequence" => "a list",
        _ if wanted == "a map" || wanted.starts_with("struct ") => "an object",
        _ => wanted,
    };
    format!("{found}, expected {wanted}")
}
