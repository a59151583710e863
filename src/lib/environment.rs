//! Reads settings from environment variables, by the same rules for the client and the server.

use std::ffi::OsStr;

use anyhow::{Context as _, Result};

/// Reads the variable `name` of this process. See [`decode`].
pub fn read(name: &str) -> Result<Option<String>> {
    decode(name, &std::env::var_os(name).unwrap_or_default())
}

/// Decodes the value of the variable `name`. An empty value counts as unset. Whitespace is trimmed,
/// because a value that was copied from a secrets file often ends in a newline.
pub fn decode(name: &str, value: &OsStr) -> Result<Option<String>> {
    let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?.trim();
    if value.is_empty() { Ok(None) } else { Ok(Some(value.to_owned())) }
}
