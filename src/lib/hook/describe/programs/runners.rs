//! Interpreters and task runners.
//!
//! Running a file or a task of the project counts as a build, unless its name suggests something else, such
//! as `deploy`. Code that is written on the command line or piped in is unknown.

use std::path::Path;

use super::arguments::Arguments;
use super::{Invocation, Stream, table};
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::lists;
use crate::hook::describe::value::{is_number, split_assignment};

fn words_of(name: &str) -> impl Iterator<Item = String> {
    name.split(|letter: char| !letter.is_ascii_alphanumeric()).map(str::to_ascii_lowercase)
}

fn sounds_risky(name: &str) -> bool {
    words_of(name).any(|word| lists::is_listed("risky words", &word))
}

fn is_build_task(name: &str) -> bool {
    words_of(name).next().is_some_and(|first| lists::is_listed("build tasks", &first)) && !sounds_risky(name)
}

impl Invocation<'_, '_> {
    /// `name` is that of a file in the project, and `words` are its arguments.
    pub(super) fn run_project_code(&mut self, name: &str, words: &[String]) {
        let operands = words.iter().map(String::as_str).filter(|word| !word.starts_with('-'));
        let mut names = operands.chain([name]).map(|path| path.rsplit('/').next().unwrap_or(path));
        let is_risky = names.any(|name| sounds_risky(name) && !words_of(name).any(|word| word == "test"));
        self.raise(if is_risky { Kind::Unknown } else { Kind::Build });
        self.mention(words);
    }

    pub(super) fn script(&mut self, arguments: &Arguments) {
        for value in arguments.flags.iter().filter_map(|flag| flag.value.as_deref()) {
            self.inspector.mention(&self.cwd, value);
        }
        match arguments.operands.split_first() {
            Some((script, words)) if script != "-" && script != "/dev/stdin" => {
                self.inspector.mention(&self.cwd, script);
                let real = self.inspector.real_path(&self.cwd.join(script));
                if !self.inspector.is_inside(&real) {
                    self.raise(Kind::Unknown);
                }
                self.run_project_code(script, words);
            }
            _ => self.repl(&arguments.operands),
        }
    }

    /// A program that takes its commands from standard input.
    pub(super) fn repl(&mut self, words: &[String]) {
        self.give_up(words);
        match &self.input {
            Stream::Inherited => self.raise(Kind::Interactive),
            Stream::Text(code) => self.inspector.mention_in_code(&self.cwd, code),
            Stream::Unknown | Stream::Files(_) => {
                self.inspector.unknown("A program runs code that is piped to it")
            }
        }
    }

    pub(super) fn code(&mut self, words: &[String]) {
        self.mention(words);
        for word in words {
            self.inspector.mention_in_code(&self.cwd, word);
        }
    }

    /// `python -m`, which looks in the working folder first.
    pub(super) fn module(&mut self, words: &[String]) {
        let Some((module, arguments)) = words.split_first() else { return };
        let package = module.split('.').next().unwrap_or(module);
        let is_in =
            |folder: &Path| folder.join(package).is_dir() || folder.join(format!("{package}.py")).is_file();
        if table::entries(module).is_empty() && (is_in(&self.cwd) || is_in(&self.cwd.join("src"))) {
            self.run_project_code(module, arguments);
        } else {
            self.run(words);
        }
    }

    /// Only the activation of a virtual environment is expected to leave the shell's folder alone.
    pub(super) fn source(&mut self, words: &[String]) {
        let Some(file) = words.first() else { return };
        self.access(file, Access::Read);
        if !file.ends_with("bin/activate") || words.len() > 1 {
            self.give_up(&words[1..]);
        }
    }

    /// `make`, which takes any number of targets and assignments.
    pub(super) fn targets(&mut self, operands: &[String]) {
        for operand in operands {
            match split_assignment(operand) {
                Some((name, value)) => drop(self.set_variable(name, value)),
                // A number is the value of `-j`.
                None if is_number(operand) || is_build_task(operand) => {}
                None => self.give_up(std::slice::from_ref(operand)),
            }
        }
    }

    /// `npm run`, whose first operand is the task.
    pub(super) fn task(&mut self, operands: &[String], words: &[String]) {
        if !operands.first().is_some_and(|task| is_build_task(task)) {
            self.raise(Kind::Unknown);
        }
        self.mention(words);
    }
}
