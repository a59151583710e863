//! Commands that print their arguments or the environment, and `test`.

use super::{Invocation, Stream};
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::lists;
use crate::hook::describe::value::{is_known, is_number, is_one_word};

const FILE_TESTS: [&str; 9] = ["-e", "-f", "-d", "-s", "-r", "-w", "-x", "-L", "-h"];
const NUMBER_TESTS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

pub fn is_test(program: &str) -> bool {
    matches!(program, "test" | "[" | "[[")
}

impl Invocation<'_, '_> {
    pub(super) fn echo(&mut self, words: &[String]) {
        // Shells differ on flags and backslashes.
        let has_flag = words.first().is_some_and(|first| first.starts_with('-'));
        if !has_flag && !words.iter().any(|word| word.contains('\\')) {
            self.effects.output = Stream::Text(words.join(" ") + "\n");
        }
    }

    /// `-v` and `%n` assign to a variable, and zsh evaluates the argument of a numeric conversion.
    pub(super) fn printf(&mut self, words: &[String]) {
        let words = if words.first().is_some_and(|first| first == "--") { &words[1..] } else { words };
        let Some((format, values)) = words.split_first() else { return };
        let are_numbers = values.iter().all(|value| is_number(value));
        let is_harmless = |conversion: &str| {
            let letter = conversion
                .trim_start_matches(|letter: char| letter.is_ascii_digit() || "-.".contains(letter));
            letter.starts_with('s') || (are_numbers && letter.starts_with(['d', 'f', 'x']))
        };
        let conversions_are_harmless = format.replace("%%", "").split('%').skip(1).all(is_harmless);
        if !is_known(format) || format.starts_with("-v") || !conversions_are_harmless {
            self.raise(Kind::Unknown);
        }
    }

    /// Other tests can run code: `-v` evaluates a subscript, and `[[` evaluates what it compares as numbers.
    pub(super) fn test(&mut self, words: &[String]) {
        let mut words = Vec::from_iter(words.iter().map(String::as_str));
        let closer = words.pop_if(|last| matches!(*last, "]" | "]]"));
        let is_inert = |value: &str| is_number(value) || closer != Some("]]");
        match *words.strip_prefix(&["!"]).unwrap_or(&words) {
            _ if !words.iter().all(|word| is_one_word(word)) => self.raise(Kind::Unknown),
            [_] | ["-n" | "-z", _] | [_, "=" | "==" | "!=", _] => {}
            [test, path] if FILE_TESTS.contains(&test) => drop(self.access(path, Access::List)),
            [left, test, right] if NUMBER_TESTS.contains(&test) && is_inert(left) && is_inert(right) => {}
            _ => self.raise(Kind::Unknown),
        }
    }

    /// Where zsh expects a number, it evaluates any other text as arithmetic, which can run a command.
    pub(super) fn require_numbers(&mut self, values: &[String]) {
        if !values.iter().all(|value| is_number(value)) {
            self.raise(Kind::Unknown);
        }
    }

    pub(super) fn pwd(&mut self) {
        if let Some(cwd) = self.cwd.to_str() {
            self.effects.output = Stream::Text(cwd.to_owned());
        }
    }

    /// An operand that is not a format sets the clock.
    pub(super) fn date(&mut self, operands: &[String]) {
        if !operands.iter().all(|operand| operand.starts_with('+')) {
            self.raise(Kind::Unknown);
        }
    }

    /// With no names, all variables are printed.
    pub(super) fn print_variables(&mut self, names: &[String]) {
        let is_secret = |name: &String| lists::is_listed("secret variables", &name.to_ascii_uppercase());
        if names.is_empty() || names.iter().any(is_secret) {
            self.raise(Kind::Secret);
        } else if !names.iter().all(|name| lists::is_listed("public variables", name)) {
            self.raise(Kind::Unknown);
        }
    }
}
