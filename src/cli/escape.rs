//! Escapes text for a terminal, so that it cannot move the cursor, reorder a line or hide a character.
//!
//! Approvers decide on text that an agent wrote, so what they see must be exactly what they sign.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Matches control, format and unassigned characters, every space except U+0020, the characters that
/// fonts do not draw, and the blank Braille cell.
static INVISIBLE_CHARACTER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\x{2800}]--\x20]").expect("the pattern is valid")
});

/// Returns `text` as one line, with escapes such as `\n` and `\u{202e}` for invisible characters.
pub fn escape_text(text: &str) -> Cow<'_, str> {
    replace_invisible(text, |character| character.escape_default().to_string())
}

/// Returns JSON with the same value as `text`, on one line, with JSON escapes for invisible characters.
pub fn escape_json(text: &str) -> Cow<'_, str> {
    replace_invisible(text, |character| match character {
        // A JSON string cannot hold these unescaped, so they must be whitespace between tokens.
        "\n" | "\r" | "\t" => " ".into(),
        _ => character.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
    })
}

fn replace_invisible(text: &str, escape: impl Fn(&str) -> String) -> Cow<'_, str> {
    // Most text is printable ASCII, and checking for that first avoids compiling the regex.
    if is_printable_ascii(text) {
        return text.into();
    }
    INVISIBLE_CHARACTER.replace_all(text, |captures: &Captures<'_>| escape(&captures[0]))
}

fn is_printable_ascii(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

#[cfg(test)]
mod tests {
    use countersign_core::base::json::string_literal;

    use super::*;

    const INVISIBLE_TEXT: &str = "a\n\r\x1b[2J\x7f\u{9b}\u{a0}\u{ad}\u{200b}\u{202e}\u{2028}\u{2066}\u{2800}\u{3164}\u{fe0f}\u{feff}\u{e0041}";

    #[test]
    fn invisible_characters_are_escaped() {
        let escaped = r"a\n\r\u{1b}[2J\u{7f}\u{9b}\u{a0}\u{ad}\u{200b}\u{202e}\u{2028}\u{2066}\u{2800}\u{3164}\u{fe0f}\u{feff}\u{e0041}";
        assert_eq!(escape_text(INVISIBLE_TEXT), escaped);
        assert_eq!(escape_text(r#"café "日本" שלום \ 🚀"#), r#"café "日本" שלום \ 🚀"#);
    }

    #[test]
    fn escaped_json_keeps_its_value() {
        let text = format!("[\n{}]", string_literal(INVISIBLE_TEXT));
        let escaped = escape_json(&text);
        assert!(is_printable_ascii(&escaped), "{escaped}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&escaped).unwrap(), [INVISIBLE_TEXT]);
    }
}
