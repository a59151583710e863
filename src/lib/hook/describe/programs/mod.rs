//! Says what one simple command does.
//!
//! The first entry in `data/commands.txt` that fits the command gives its kind, and says how to read its
//! operands. A command that fits no entry is unknown. From there, the kind can only get stricter.

mod arguments;
mod builtins;
mod files;
mod find;
mod git;
mod languages;
mod listing;
mod perl;
mod runners;
mod search;
mod table;
mod wrappers;

use std::path::{Path, PathBuf};

use self::arguments::Arguments;
pub use self::builtins::is_test;
use self::listing::PLACEHOLDER;
pub use self::listing::{Listing, takes_listing};
pub use self::search::{RIPGREP_FILTER, type_rules};
use self::table::{Entry, Operands, Role};
use super::context::{Access, Kind};
use super::inspector::Inspector;
use super::lists;
use super::value::{UNKNOWN_VALUE_REASON, is_known, is_name_letter};

/// How many wrappers, such as `timeout` and `env`, may be stacked.
const MAX_PROGRAMS: usize = 16;
const SYSTEM_FOLDERS: [&str; 4] = ["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];

/// What is known about a command's input or output.
#[derive(Clone, Default)]
pub enum Stream {
    /// A pipe with unknown contents.
    #[default]
    Unknown,
    /// Not a pipe. It may be a terminal.
    Inherited,
    Text(String),
    /// The names of files, as `find` or `git ls-files` prints them.
    Files(Box<Listing>),
}

pub struct Effects {
    pub kind: Kind,
    pub output: Stream,
    /// The names of the programs that run, which differ from the first word if there are wrappers.
    pub programs: Vec<String>,
    /// The command lines that a nested shell runs, each with its folder.
    pub lines: Vec<(PathBuf, String)>,
}

pub struct Invocation<'a, 'e> {
    inspector: &'a mut Inspector<'e>,
    cwd: PathBuf,
    input: Stream,
    effects: Effects,
    /// Whether the command would write the files of a listing that it is given.
    writes_placeholder: bool,
}

impl<'a, 'e> Invocation<'a, 'e> {
    pub fn new(inspector: &'a mut Inspector<'e>, cwd: &Path, input: Stream) -> Self {
        let effects =
            Effects { kind: Kind::Read, output: Stream::Unknown, programs: Vec::new(), lines: Vec::new() };
        Self { inspector, cwd: cwd.to_owned(), input, effects, writes_placeholder: false }
    }

    pub fn describe(mut self, words: &[String]) -> Effects {
        let cwd = self.cwd.clone();
        self.run(words);

        // A command prints nothing if its wrapper fails, or if its program or its folder is missing.
        let is_direct = self.effects.programs[..] == words[..words.len().min(1)] && self.cwd == cwd;
        if !is_direct && matches!(self.effects.output, Stream::Text(_)) {
            self.effects.output = Stream::Unknown;
        }
        self.effects
    }

    /// Accounts for a variable in the command's environment, and returns the command's kind so far.
    pub fn set_variable(&mut self, name: &str, value: &str) -> Kind {
        if !is_known(value) {
            self.raise(Kind::Unknown);
        } else if lists::is_listed("number variables", name) {
            self.require_numbers(&[value.to_owned()]);
        } else if !lists::is_listed("harmless assignments", &format!("{name}={value}")) {
            self.raise(if lists::is_listed("build variables", name) { Kind::Build } else { Kind::Unknown });
            // A search path names many folders, which the command does not use.
            if name != "PATH" {
                self.inspector.mention(&self.cwd, value);
            }
        }
        self.effects.kind
    }

    fn raise(&mut self, kind: Kind) {
        self.effects.kind = self.effects.kind.max(kind);
    }

    fn access(&mut self, path: &str, access: Access) -> PathBuf {
        self.writes_placeholder |= access == Access::Write && path == PLACEHOLDER;
        if access == Access::Write && path != "/dev/null" {
            self.raise(Kind::Edit);
        }
        self.inspector.access(&self.cwd.join(path), access)
    }

    /// Reads each of `files`, of which `-` is standard input.
    fn read_files(&mut self, files: &[String]) {
        for file in files.iter().filter(|file| *file != "-") {
            self.access(file, Access::Read);
        }
    }

    fn mention(&mut self, words: &[String]) {
        for word in words {
            self.inspector.mention(&self.cwd, word);
        }
    }

    fn give_up(&mut self, words: &[String]) {
        self.raise(Kind::Unknown);
        self.mention(words);
    }

    fn run(&mut self, words: &[String]) {
        let Some((program, words)) = words.split_first() else { return };
        if !is_known(program) || self.effects.programs.len() == MAX_PROGRAMS {
            self.inspector.unknown("The program is known only when the line runs");
            return self.give_up(words);
        }
        let name = program.rsplit('/').next().unwrap_or(program).to_lowercase();
        self.effects.programs.push(name.clone());
        let is_project_file = self.locate_program(program);

        let mut words = if name == "cargo" { self.skip_toolchain(words) } else { words }.to_vec();
        let entries = table::entries(&name);
        let mut fitted = None;
        for entry in &entries {
            let Some(arguments) = Arguments::parse(entry, &words) else { continue };
            self.apply_flags(&arguments);
            if entry.operands != Operands::Options {
                fitted = Some((entry, arguments));
                break;
            }
            words = [arguments.subcommand, arguments.operands].concat();
        }

        let cwd = self.inspector.real_path(&self.cwd);
        if !self.inspector.is_inside(&cwd) {
            self.inspector.access(&cwd, Access::List);
        }
        match fitted {
            Some((entry, arguments)) => self.apply_entry(entry, &arguments, &words),
            None => {
                self.require_known(words.iter().all(|word| is_known(word)));
                if is_project_file && entries.is_empty() {
                    self.run_project_code(&name, &words);
                } else {
                    self.give_up(&words);
                }
            }
        }
    }

    /// `cargo +nightly test` selects a toolchain. rustup also accepts a path, and runs the programs in it.
    fn skip_toolchain<'w>(&mut self, words: &'w [String]) -> &'w [String] {
        let Some(toolchain) = words.first().and_then(|word| word.strip_prefix('+')) else { return words };
        let is_name = toolchain.starts_with(is_name_letter)
            && toolchain.chars().all(|letter| is_name_letter(letter) || ".-".contains(letter));
        self.require_known(is_known(toolchain));
        self.raise(if is_name { Kind::Build } else { Kind::Unknown });
        &words[1..]
    }

    fn require_known(&mut self, is_known: bool) {
        if !is_known {
            self.inspector.unknown(UNKNOWN_VALUE_REASON);
        }
    }

    /// Accounts for which file `program` is, and returns whether that is a path in the project.
    fn locate_program(&mut self, program: &str) -> bool {
        let Some((folder, _)) = program.rsplit_once('/') else {
            // Where file names ignore case, `SUDO` is sudo. Elsewhere it could be anything.
            if program.contains(char::is_uppercase) {
                self.raise(Kind::Unknown);
            }
            if self.is_shadowed(program) {
                self.raise(Kind::Build);
            }
            return false;
        };

        // Only the folder is resolved: the Python of a virtual environment is a link to the system's.
        let real_folder = self.inspector.real_path(&self.cwd.join(folder).join("."));
        if self.inspector.is_inside(&real_folder) && !folder.is_empty() {
            self.raise(Kind::Build);
            return true;
        }
        if !folder.starts_with('/') || !self.search_path().chain(SYSTEM_FOLDERS).any(|known| known == folder)
        {
            self.raise(Kind::Unknown);
        }
        false
    }

    fn search_path(&self) -> impl Iterator<Item = &'e str> + use<'e> {
        self.inspector.environment.variable("PATH").into_iter().flat_map(|path| path.split(':'))
    }

    /// Whether the search for `program` could end in the project, as in an active virtual environment.
    fn is_shadowed(&mut self, program: &str) -> bool {
        self.search_path().any(|folder| {
            let folder = self.inspector.real_path(&self.cwd.join(folder));
            let path = folder.join(program);
            self.inspector.is_inside(&folder) && (path.exists() || self.inspector.changes.affects(&path))
        })
    }

    fn apply_flags(&mut self, arguments: &Arguments) {
        for flag in &arguments.flags {
            let value = flag.value.as_deref().unwrap_or_default();
            match flag.rule.role {
                Role::Read if value != "-" => drop(self.access(value, Access::Read)),
                Role::Write => drop(self.access(value, Access::Write)),
                Role::Folder => self.cwd = self.access(value, Access::List),
                Role::Unknown => self.give_up(&[value.to_owned()]),
                _ => {}
            }
        }
    }

    /// `words` are the arguments before they were parsed.
    fn apply_entry(&mut self, entry: &Entry, arguments: &Arguments, words: &[String]) {
        self.raise(entry.kind);
        let checks_own_values =
            entry.operands.is_raw() || matches!(entry.operands, Operands::Wrapper | Operands::Timeout);
        self.require_known(checks_own_values || arguments.are_known());

        let operands = &arguments.operands[..];
        match entry.operands {
            Operands::Options | Operands::Text => {}
            Operands::Any => self.mention(&words[arguments.subcommand.len()..]),
            Operands::List => self.list(operands),
            Operands::Read => self.read(arguments),
            Operands::Write => self.write(operands),
            Operands::Delete => self.delete(arguments),
            Operands::Compare => self.compare(operands),
            Operands::Copy => self.copy(operands, Access::Read),
            Operands::Move => self.copy(operands, Access::Write),
            Operands::Archive => self.archive(operands, words),
            Operands::Upload => self.archive(&operands[..operands.len().saturating_sub(1)], words),
            Operands::Chmod => self.chmod(operands),
            Operands::Patch => self.patch(operands),
            Operands::Echo => self.echo(operands),
            Operands::Printf => self.printf(operands),
            Operands::Test => self.test(operands),
            Operands::Numbers => self.require_numbers(operands),
            Operands::Pwd => self.pwd(),
            Operands::Date => self.date(operands),
            Operands::Variables => self.print_variables(operands),
            Operands::Grep => self.grep(arguments),
            Operands::Ripgrep => self.ripgrep(entry, words),
            Operands::Find => self.find(operands),
            Operands::Sed => self.sed(arguments),
            Operands::Awk => self.awk(operands),
            Operands::Perl => self.perl(arguments),
            Operands::Jq => self.jq(operands),
            Operands::Git => self.git(entry.kind, arguments),
            Operands::Wrapper => self.wrap(arguments, operands),
            Operands::Timeout => self.timeout(arguments),
            Operands::Env => self.env(operands),
            Operands::Xargs => self.xargs(arguments),
            Operands::Package => self.run_package(operands),
            Operands::Shell => self.shell(arguments),
            Operands::Line => self.run_line(operands.join(" ")),
            Operands::Source => self.source(operands),
            Operands::Script => self.script(arguments),
            Operands::Module => self.module(operands),
            Operands::Code => self.code(operands),
            Operands::Program => self.run_project_code("", words),
            Operands::Targets => self.targets(operands),
            Operands::Task => self.task(operands, words),
            Operands::Repl => self.repl(words),
        }
    }
}
