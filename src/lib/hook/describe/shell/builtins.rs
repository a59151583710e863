//! The commands that change the shell's own state: `cd`, `export` and assignments.

use std::path::Path;

use super::{Interpreter, Outcome, State};
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::files::resolve::normalize;
use crate::hook::describe::lists;
use crate::hook::describe::programs::{Invocation, Stream};
use crate::hook::describe::value::{UNKNOWN_VALUE_REASON, UNKNOWN_WORDS, is_known, split_assignment};

/// Bounds the memory that the possible states take.
const MAX_VARIABLES: usize = 64;
const MAX_VALUE_BYTES: usize = 16 << 10;

impl Interpreter<'_, '_> {
    /// Returns `None` if the command is not one of these.
    pub(super) fn run_builtin(
        &mut self,
        text: &str,
        assignments: &[(String, String)],
        words: &[String],
        state: &State,
    ) -> Option<Outcome> {
        let (kind, outcome) = match (words, assignments) {
            ([], _) => {
                let assignments = assignments.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                self.assign(&Vec::from_iter(assignments), false, state)
            }
            ([program, exported @ ..], []) if program == "export" && !exported.is_empty() => {
                let assignments = exported.iter().map(|word| split_assignment(word));
                self.assign(&assignments.collect::<Option<Vec<_>>>()?, true, state)
            }
            ([program, arguments @ ..], []) if program == "cd" => {
                (Kind::Read, self.change_folder(arguments, state))
            }
            _ => return None,
        };
        if !text.is_empty() {
            let kind = if self.expands_secret { Kind::Secret } else { kind };
            self.inspector.findings.add_command(text, kind, words);
        }
        Some(outcome)
    }

    /// Whether a line can set the variable `name` without affecting the shell or the programs that it runs.
    pub(super) fn is_own_variable(&self, name: &str) -> bool {
        let is_lower_case = !name.contains(|letter: char| letter.is_ascii_uppercase());
        let is_ordinary = lists::is_listed("own variables", name)
            || (is_lower_case && !lists::is_listed("special variables", name));
        is_ordinary && !self.inspector.environment.variables.contains_key(name)
    }

    fn assign(&mut self, assignments: &[(&str, &str)], is_exported: bool, state: &State) -> (Kind, Outcome) {
        let mut kind = Kind::Read;
        let mut next = state.clone();
        for &(name, value) in assignments {
            if is_exported || !self.is_own_variable(name) {
                let mut invocation = Invocation::new(self.inspector, &state.cwd, Stream::Inherited);
                kind = kind.max(invocation.set_variable(name, value));
            }
            if next.variables.len() == MAX_VARIABLES {
                self.inspector.unknown(UNKNOWN_VALUE_REASON);
                break;
            }
            // In `export a=1 b=$a`, the second value was expanded without the first.
            let may_be_stale = is_exported
                && assignments.len() > 1
                && assignments.iter().any(|(name, _)| state.variables.contains_key(*name));
            let is_tracked = value.len() <= MAX_VALUE_BYTES && !may_be_stale;
            next.variables
                .insert(name.to_owned(), if is_tracked { value.to_owned() } else { UNKNOWN_WORDS.into() });
        }
        (kind, Outcome::either(vec![next]))
    }

    fn change_folder(&mut self, arguments: &[String], state: &State) -> Outcome {
        let environment = self.inspector.environment;
        let target = match arguments {
            [] => environment.home.as_deref(),
            [target] if is_known(target) && !target.starts_with(['-', '+']) => {
                let is_searched = environment.variable("CDPATH").is_some() && !target.starts_with(['/', '.']);
                Some(Path::new(target)).filter(|_| !is_searched)
            }
            _ => None,
        };
        let Some(target) = target else {
            self.inspector.unknown("The line changes to a folder that is not known");
            return Outcome::either(vec![state.clone()]);
        };

        // A shell takes `..` out of the path as written, but falls back on what the kernel makes of it.
        let logical = normalize(&state.cwd.join(target));
        let physical = self.inspector.access(&state.cwd.join(target), Access::List);
        let mut folders = vec![logical.clone()];
        if self.inspector.access(&logical, Access::List) != physical {
            folders.push(physical.clone());
        }

        let can_enter = |folder: &Path| folder.join(".").is_dir();
        let cannot_fail = can_enter(&state.cwd.join(target)) && !self.inspector.changes.affects(&physical);
        Outcome {
            succeeded: folders.into_iter().map(|cwd| State { cwd, ..state.clone() }).collect(),
            // Even a failure that is ruled out leads to a state, so that what follows `||` is described.
            failed: vec![if cannot_fail { State { cwd: logical, ..state.clone() } } else { state.clone() }],
            output: Stream::Unknown,
        }
    }
}
