//! `perl -p -e`, when it is used in place of `sed` and only substitutes.

use super::Invocation;
use super::arguments::Arguments;
use crate::hook::describe::context::{Access, Kind};

/// Text in a pattern or a replacement that can run code, or load it.
const CODE_MARKERS: [&str; 6] = ["@", "?{", "*{", "\\N", "\\p", "\\P"];

impl Invocation<'_, '_> {
    pub(super) fn perl(&mut self, arguments: &Arguments) {
        let script = Vec::from_iter(arguments.values("-e")).join("\n");
        self.check_script(&script, check_substitutions(&script).is_some());

        let files = &arguments.operands;
        // Perl's `open` trims a name, and takes `command|` for a command to run.
        if files.iter().any(|file| file.contains(['|', '<', '>']) || file.trim() != file) {
            self.raise(Kind::Unknown);
        }
        self.read_files(files);
        if arguments.has("-i") {
            self.write(files);
        }
        for suffix in arguments.values("-i") {
            // Perl reads more flags after a space.
            if !suffix.chars().all(|letter| letter.is_ascii_alphanumeric() || "._~".contains(letter)) {
                self.raise(Kind::Unknown);
            }
            for file in files {
                self.access(&format!("{file}{suffix}"), Access::Write);
            }
        }
    }
}

/// Returns `None` unless `script` has only substitutions that run no code.
fn check_substitutions(mut script: &str) -> Option<()> {
    while !script.trim().is_empty() {
        let rest = script.trim_start().strip_prefix('s')?;
        let delimiter = rest.chars().next().filter(|delimiter| "/|#,!".contains(*delimiter))?;
        let after_pattern = skip_inert_text(&rest[1..], delimiter)?;
        let flags = skip_inert_text(after_pattern, delimiter)?;
        let rest = flags.trim_start_matches(['g', 'i', 'm', 's']).trim_start();
        script = if rest.is_empty() { rest } else { rest.strip_prefix(';')? };
    }
    Some(())
}

/// Returns what follows the next unescaped `delimiter`, if the text before it interpolates only captures.
fn skip_inert_text(text: &str, delimiter: char) -> Option<&str> {
    let mut is_escaped = false;
    let (end, _) = text.char_indices().find(|&(_, letter)| {
        let is_end = letter == delimiter && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_end
    })?;
    let body = &text[..end];

    // A subscript after a variable is an expression. A final `$` is the end of the line.
    let is_inert_variable = |after_sign: &str| {
        let rest = after_sign.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let is_capture = rest.len() < after_sign.len();
        after_sign.is_empty() || (is_capture && !rest.trim_start().starts_with(['[', '{', '-', ':', '\'']))
    };
    let is_inert = body.match_indices('$').all(|(at, _)| is_inert_variable(&body[at + 1..]))
        && !CODE_MARKERS.iter().any(|marker| body.contains(marker));
    is_inert.then_some(&text[end + 1..])
}
