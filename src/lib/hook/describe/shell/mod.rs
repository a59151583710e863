//! Follows a command line without running it.
//!
//! What a command does depends on the shell's *state*: its folder and its variables. After `cd a || cd b`
//! the state is not known, so the interpreter keeps every state that is possible, apart for the case that
//! the last command succeeded and the case that it failed. It describes each command in each state.

mod builtins;
mod expand;
mod lex;
mod parse;
mod syntax;
mod tokens;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::expand::ExpandedCommand;
use self::syntax::{Body, Command, Condition, Job, Pipeline, Redirection, Script, SimpleCommand, Word};
use super::context::{Access, Kind};
use super::inspector::Inspector;
use super::programs::{self, Invocation, Stream};
use super::value::{UNKNOWN_TEXT, UNKNOWN_VALUE_REASON, UNKNOWN_WORDS, is_known};

const MAX_STATES: usize = 8;
/// How deeply `bash -c` may nest.
const MAX_SHELLS: usize = 4;
/// What describing one command costs from the inspector's budget.
const COMMAND_COST: usize = 100;

const INEXACT_REASON: &str = "The line is too large, or has shell syntax that the hook does not follow";

pub fn describe_line(inspector: &mut Inspector, cwd: &Path, line: &str) {
    let mut interpreter = Interpreter { inspector, shells: 0, has_background: false, expands_secret: false };
    interpreter.run_line(cwd, line);
    if interpreter.has_background && interpreter.inspector.changes.count() > 0 {
        interpreter.run_line(cwd, line);
    }
}

#[derive(Clone, PartialEq)]
struct State {
    /// As in `$PWD`, its links are not resolved.
    cwd: PathBuf,
    /// The variables that the line has set.
    variables: BTreeMap<String, String>,
}

impl State {
    /// The state in which the rest of a command is expanded after its `assignments`. Shells differ on
    /// whether the old values or the new ones apply there, so neither is assumed.
    fn during(&self, assignments: &[(String, Word)]) -> Cow<'_, Self> {
        let mut state = Cow::Borrowed(self);
        for (name, _) in assignments {
            state.to_mut().variables.insert(name.clone(), UNKNOWN_WORDS.into());
        }
        state
    }
}

#[derive(Default)]
struct Outcome {
    succeeded: Vec<State>,
    failed: Vec<State>,
    output: Stream,
}

impl Outcome {
    /// The outcome of a command that may succeed or fail, and leaves the shell in one of `states`.
    fn either(states: Vec<State>) -> Self {
        Self { succeeded: states.clone(), failed: states, output: Stream::Unknown }
    }
}

struct Interpreter<'a, 'e> {
    inspector: &'a mut Inspector<'e>,
    shells: usize,
    /// Whether some command runs at the same time as those after it.
    has_background: bool,
    /// Whether the current command has expanded a variable that holds a secret.
    expands_secret: bool,
}

impl Interpreter<'_, '_> {
    fn run_line(&mut self, cwd: &Path, line: &str) {
        if self.shells == MAX_SHELLS || !self.inspector.spend(line.len() / 4) {
            return self.inspector.unknown(INEXACT_REASON);
        }
        let parsed = parse::parse(line);
        if !parsed.is_exact {
            self.inspector.unknown(INEXACT_REASON);
        }
        self.shells += 1;
        let state = State { cwd: cwd.to_owned(), variables: BTreeMap::new() };
        self.run_script(&parsed.script, vec![state], &Stream::Inherited);
        self.shells -= 1;
    }

    fn merge(&mut self, states: &mut Vec<State>, others: Vec<State>) {
        for state in others {
            if states.contains(&state) {
                continue;
            }
            if states.len() == MAX_STATES {
                return self.inspector.unknown("The line has too many branches to follow");
            }
            states.push(state);
        }
    }

    fn all_states(&mut self, mut outcome: Outcome) -> Vec<State> {
        self.merge(&mut outcome.succeeded, outcome.failed);
        outcome.succeeded
    }

    fn run_script(&mut self, script: &Script, states: Vec<State>, input: &Stream) -> Outcome {
        let mut outcome = Outcome::either(states);
        for job in script {
            let states = self.all_states(outcome);
            // A shell may give a background job /dev/null in place of a pipe.
            let input = if job.is_background { &Stream::Inherited } else { input };
            outcome = self.run_job(job, states.clone(), input);
            if job.is_background {
                self.has_background = true;
                outcome = Outcome::either(states);
            }
        }
        if !matches!(&script[..], [job] if job.steps.len() == 1) {
            outcome.output = Stream::Unknown;
        }
        outcome
    }

    fn run_job(&mut self, job: &Job, states: Vec<State>, input: &Stream) -> Outcome {
        let mut outcome = Outcome { succeeded: states, ..Outcome::default() };
        for (condition, pipeline) in &job.steps {
            let states = std::mem::take(match condition {
                Condition::IfSucceeded => &mut outcome.succeeded,
                Condition::IfFailed => &mut outcome.failed,
            });
            for state in states {
                let next = self.run_pipeline(pipeline, &state, input);
                self.merge(&mut outcome.succeeded, next.succeeded);
                self.merge(&mut outcome.failed, next.failed);
                outcome.output = next.output;
            }
        }
        outcome
    }

    fn run_pipeline(&mut self, pipeline: &Pipeline, state: &State, input: &Stream) -> Outcome {
        let changes_before = self.inspector.changes.count();
        let mut outcome = self.run_stages(pipeline, state, input);
        if pipeline.commands.len() > 1 {
            if self.inspector.changes.count() > changes_before {
                self.run_stages(pipeline, state, input);
            }
            // zsh runs the last stage in the current shell, and bash in a subshell.
            self.merge(&mut outcome.succeeded, vec![state.clone()]);
            let output = std::mem::take(&mut outcome.output);
            outcome = Outcome { output, ..Outcome::either(self.all_states(outcome)) };
        }
        if pipeline.is_negated {
            std::mem::swap(&mut outcome.succeeded, &mut outcome.failed);
        }
        outcome
    }

    fn run_stages(&mut self, pipeline: &Pipeline, state: &State, input: &Stream) -> Outcome {
        let mut outcome = Outcome { output: input.clone(), ..Outcome::either(vec![state.clone()]) };
        for command in &pipeline.commands {
            outcome = self.run_command(command, state, outcome.output);
        }
        outcome
    }

    fn run_command(&mut self, command: &Command, state: &State, mut input: Stream) -> Outcome {
        if !self.inspector.spend(COMMAND_COST) {
            return Outcome::either(vec![state.clone()]);
        }
        let outer_expands_secret = std::mem::take(&mut self.expands_secret);
        let (expanded, assignments) = match &command.body {
            Body::Simple(simple) => (self.expand_command(&simple.words, state), &simple.assignments[..]),
            _ => (ExpandedCommand::default(), &[][..]),
        };
        let kind = self.redirect(&command.redirections, &state.during(assignments), &mut input);

        // Several commands may share the input, so none of them is known to get all of it.
        let shared = if matches!(input, Stream::Inherited) { Stream::Inherited } else { Stream::Unknown };
        let states = vec![state.clone()];
        let mut outcome = match &command.body {
            Body::Simple(simple) => self.run_simple(simple, &expanded, kind, state, input),
            Body::Group(script) => self.run_script(script, states, &shared),
            Body::Subshell(script) => {
                self.run_script(script, states.clone(), &shared);
                Outcome::either(states)
            }
            Body::Branches(scripts) => self.run_branches(scripts, states, &shared),
            Body::For { variable, values, body } => self.run_loop(variable, values, body, state, &shared),
        };
        self.expands_secret = outer_expands_secret;

        if !command.redirections.is_empty() {
            // If a redirection fails, the command does not run.
            self.merge(&mut outcome.failed, vec![state.clone()]);
        }
        if !command.redirections.iter().all(Redirection::leaves_output_alone) {
            outcome.output = Stream::Unknown;
        }
        outcome
    }

    /// Records the files that `redirections` open, and returns the kind that this gives the command.
    fn redirect(&mut self, redirections: &[Redirection], state: &State, input: &mut Stream) -> Kind {
        let mut kind = Kind::Read;
        for redirection in redirections {
            let (target, access) = match redirection {
                Redirection::Duplicate => continue,
                Redirection::Text(text) => {
                    let text = self.expand_whole(text, state);
                    // bash gives an empty here-document as /dev/null, which is not a pipe.
                    let may_be_empty =
                        text.chars().all(|letter| matches!(letter, UNKNOWN_TEXT | UNKNOWN_WORDS));
                    *input = if may_be_empty { Stream::Inherited } else { Stream::Text(text) };
                    continue;
                }
                Redirection::Read(target) => {
                    *input = Stream::Inherited;
                    (target, Access::Read)
                }
                Redirection::Write { target, .. } => (target, Access::Write),
            };
            for path in self.expand_words(std::slice::from_ref(target), state) {
                let real = self.inspector.access(&state.cwd.join(path), access);
                if access == Access::Write && !real.starts_with("/dev") {
                    kind = Kind::Edit;
                }
            }
        }
        kind
    }

    fn run_branches(&mut self, scripts: &[Script], mut states: Vec<State>, input: &Stream) -> Outcome {
        for script in scripts {
            let outcome = self.run_script(script, states.clone(), input);
            let reached = self.all_states(outcome);
            self.merge(&mut states, reached);
        }
        Outcome::either(states)
    }

    fn run_loop(
        &mut self,
        variable: &str,
        values: &[Word],
        body: &Script,
        state: &State,
        input: &Stream,
    ) -> Outcome {
        let values = self.expand_words(values, state);
        if !values.iter().all(|value| is_known(value)) {
            self.inspector.unknown(UNKNOWN_VALUE_REASON);
        }
        if !self.is_own_variable(variable) {
            self.inspector.unknown("A loop sets a variable that may affect other programs");
        }

        let mut states = vec![state.clone()];
        for value in values {
            for state in &mut states {
                state.variables.insert(variable.to_owned(), value.clone());
            }
            let outcome = self.run_script(body, states, input);
            states = self.all_states(outcome);
        }
        Outcome::either(states)
    }

    fn run_simple(
        &mut self,
        simple: &SimpleCommand,
        expanded: &ExpandedCommand,
        kind: Kind,
        state: &State,
        input: Stream,
    ) -> Outcome {
        let words = &expanded.words[..];
        let assignments = self.expand_assignments(&simple.assignments, state);
        if let Some(outcome) = self.run_builtin(&simple.text, &assignments, words, state) {
            return outcome;
        }

        self.inspector.changes.set_author(Some(words));
        let mut invocation = Invocation::new(self.inspector, &state.cwd, input);
        for (name, value) in &assignments {
            invocation.set_variable(name, value);
        }
        let effects = match &expanded.listing {
            Some(listing) => invocation.describe_with_listing(words, listing),
            None => invocation.describe(words),
        };
        self.inspector.changes.set_author(None);

        let only_tests = words.first().is_some_and(|program| programs::is_test(program));
        let kind = match kind.max(effects.kind) {
            Kind::Read | Kind::Edit if self.expands_secret && !only_tests => Kind::Secret,
            kind => kind,
        };
        self.inspector.findings.add_command(&simple.text, kind, &[&effects.programs, words].concat());
        for (cwd, line) in &effects.lines {
            self.run_line(cwd, line);
        }
        let output = match effects.output {
            Stream::Text(_) if simple.may_fail_to_expand() => Stream::Unknown,
            output => output,
        };
        Outcome { output, ..Outcome::either(vec![state.clone()]) }
    }
}
