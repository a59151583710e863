//! Text that users supply: how long it may be, and how it appears in messages.

use std::borrow::Cow;

use super::Refusal;

/// The longest `summary`, `reason` or `detail`, in bytes.
pub const MAX_TEXT_LENGTH: usize = 4096;

/// Quotes, escapes and shortens a user's text, so that it is safe to put in a message.
pub fn quote(text: &str) -> String {
    format!("{:?}", shorten(text, 80))
}

/// The first `limit` characters of `text`, followed by an ellipsis if there were more.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Writes control and invisible characters as escapes, so that text cannot hide or reorder what surrounds it.
pub fn escape_invisible(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Folds letter case one character at a time, so that a prefix stays a prefix. Going through upper case makes `ſ`
/// equal to `s`, as it is for many programs that ignore case.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return text.into();
    }
    text.chars()
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

pub fn check_text_length(field: &str, text: Option<&str>) -> Result<(), Refusal> {
    let length = text.map_or(0, str::len);
    if length > MAX_TEXT_LENGTH {
        return Err(Refusal::invalid(format!("{field}: use at most {MAX_TEXT_LENGTH} bytes, not {length}")));
    }
    Ok(())
}
