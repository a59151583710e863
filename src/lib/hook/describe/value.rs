//! The values of shell words.
//!
//! A value is a string in which a control character marks each part that is known only when the line runs.
//! The known parts stay usable: `$DIR/.env` names a secret whatever `DIR` is. The parser reports a line
//! that itself has such characters as unknown.

/// Marks unknown text that stays within its word.
pub const UNKNOWN_TEXT: char = '\0';
/// Marks unknown text that the shell may split into any number of words.
pub const UNKNOWN_WORDS: char = '\u{1}';

pub const UNKNOWN_VALUE_REASON: &str = "A value is known only when the line runs";

pub fn is_known(value: &str) -> bool {
    !value.contains([UNKNOWN_TEXT, UNKNOWN_WORDS])
}

pub fn is_one_word(value: &str) -> bool {
    !value.contains(UNKNOWN_WORDS)
}

pub fn is_number(value: &str) -> bool {
    !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits `NAME=value`.
pub fn split_assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| is_variable_name(name))
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_name_letter)
}

pub fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}
