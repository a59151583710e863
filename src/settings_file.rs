//! Reading TOML that holds secrets. An error gives the line and the key, and never a value.

use anyhow::{Result, anyhow};
use countersign_core::plain::plainly;
use serde::de::DeserializeOwned;

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let (line, cause) = (before.matches('\n').count(), plainly(error.message()));
        let is_key = |key: &str| key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'.'));
        let setting = text.lines().nth(line).and_then(|line| line.split_once('='));
        let setting = setting.map(|(key, value)| (key.trim(), value.trim())).filter(|(key, _)| is_key(key));
        let cause = match (
            cause.strip_prefix("invalid type: ").and_then(|it| it.rsplit_once(", expected ")),
            setting,
        ) {
            (Some((_, wanted)), _) => format!("the value has the wrong type, expected {wanted}"),
            (None, Some((_, value))) if is_bare_text(value) => {
                "write text in quotes, a number in plain digits, or true or false".into()
            }
            _ => cause,
        };
        let key = setting.map_or(String::new(), |(key, _)| format!(" (at {key})"));
        anyhow!("line {}: {cause}{key}", line + 1)
    })
}

fn is_bare_text(value: &str) -> bool {
    !value.starts_with(['"', '\'', '[', '{'])
        && toml::from_str::<toml::Table>(&format!("v = {value}")).is_err()
}
