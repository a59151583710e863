//! Commands that run another command.

use super::arguments::Arguments;
use super::{Invocation, Stream, table};
use crate::hook::describe::context::Kind;
use crate::hook::describe::value::{is_known, split_assignment};

impl Invocation<'_, '_> {
    /// Runs `words`. They are checked by the entry of their own program.
    pub(super) fn wrap(&mut self, arguments: &Arguments, words: &[String]) {
        self.require_known(arguments.flags.iter().filter_map(|flag| flag.value.as_deref()).all(is_known));
        self.run(words);
    }

    pub(super) fn timeout(&mut self, arguments: &Arguments) {
        if let Some((duration, words)) = arguments.operands.split_first() {
            self.require_known(is_known(duration));
            self.wrap(arguments, words);
        }
    }

    /// With no command to run, `env` prints all variables.
    pub(super) fn env(&mut self, mut words: &[String]) {
        while let Some((name, value)) = words.first().and_then(|word| split_assignment(word)) {
            self.set_variable(name, value);
            words = &words[1..];
        }
        if words.is_empty() { self.raise(Kind::Secret) } else { self.run(words) }
    }

    /// `npx` and its like download a package unless the project has it. Only build tools are assumed to be
    /// in the project.
    pub(super) fn run_package(&mut self, words: &[String]) {
        let Some(package) = words.first() else { return self.raise(Kind::Interactive) };
        if package.contains('/') || !table::entries(package).iter().any(|entry| entry.kind == Kind::Build) {
            self.raise(Kind::Install);
        }
        self.run(words);
    }

    pub(super) fn shell(&mut self, arguments: &Arguments) {
        match (arguments.operands.first(), &self.input) {
            // `+o` and the like are flags too.
            (Some(first), _) if first.starts_with('+') => self.raise(Kind::Interactive),
            (Some(line), _) if arguments.has("-c") => self.run_line(line.clone()),
            (None, Stream::Text(line)) => {
                // The line's own commands could consume part of it.
                self.run_line(line.clone());
                self.raise(Kind::Unknown);
            }
            _ => self.script(arguments),
        }
    }

    pub(super) fn run_line(&mut self, line: String) {
        self.effects.lines.push((self.cwd.clone(), line));
    }
}
