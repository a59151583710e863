//! Reads `data/commands.txt`, whose header describes the format. Only the entries of the program in
//! question are parsed.

use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use crate::hook::describe::context::Kind;
use crate::hook::describe::files::glob;

const TABLE: &str = include_str!("../data/commands.txt");

/// The text before and after the colon of each definition.
static DEFINITIONS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let mut definitions = Vec::new();
    let mut rest = TABLE;
    while !rest.is_empty() {
        let mut line_ends = rest.match_indices('\n').map(|(offset, _)| offset + 1);
        let end = line_ends.find(|end| !rest[*end..].starts_with(' ')).unwrap_or(rest.len());
        definitions.extend(rest[..end].split_once(": ").filter(|_| !rest.starts_with('#')));
        rest = &rest[end..];
    }
    definitions
});

/// What a command does with its operands.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operands {
    /// The entry lists the flags that may come before a subcommand.
    Options,
    Text,
    Any,
    List,
    Read,
    Write,
    Delete,
    Compare,
    Copy,
    Move,
    Archive,
    /// Like `Archive`, but the last operand is the destination.
    Upload,
    Chmod,
    Echo,
    Printf,
    Test,
    Numbers,
    Pwd,
    Date,
    Variables,
    Grep,
    Ripgrep,
    Find,
    Sed,
    Awk,
    Perl,
    Jq,
    Git,
    Patch,
    Wrapper,
    Timeout,
    Env,
    Xargs,
    Package,
    Shell,
    Line,
    Source,
    Script,
    Module,
    Code,
    Program,
    Targets,
    Task,
    Repl,
}

impl Operands {
    /// Whether the first operand ends the flags, because the rest belongs to another program.
    pub fn ends_flags(self) -> bool {
        use Operands::*;
        matches!(
            self,
            Options
                | Wrapper
                | Timeout
                | Env
                | Xargs
                | Package
                | Shell
                | Line
                | Script
                | Module
                | Code
                | Perl
        )
    }

    /// Whether the command has a grammar of its own, and gets all of its arguments as operands.
    pub fn is_raw(self) -> bool {
        matches!(self, Self::Echo | Self::Printf | Self::Test | Self::Find | Self::Chmod)
    }
}

/// What a flag's value is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    NoValue,
    Text,
    /// Text that is present only if it is attached to the flag.
    OptionalText,
    /// Text that need not be known, such as a commit message.
    Message,
    Read,
    Write,
    Folder,
    /// The flag makes the command unknown.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct FlagRule {
    pub role: Role,
    /// The name of the set that lists the flag, or else empty.
    pub set: &'static str,
}

pub struct Entry {
    /// Alternatives for each word that must follow the program's name.
    pub subcommand: Vec<&'static str>,
    /// Alternatives for each flag that must be present.
    pub required_flags: Vec<&'static str>,
    pub kind: Kind,
    pub operands: Operands,
    flags: &'static str,
}

/// The entries for `program`, in the order of the table.
pub fn entries(program: &str) -> Vec<Entry> {
    let is_for_program = |head: &str| is_one_of(head.split(' ').next().unwrap_or_default(), program);
    let definitions = DEFINITIONS.iter().filter(|(head, _)| !head.starts_with('@') && is_for_program(head));
    definitions.map(|(head, body)| Entry::parse(head, body).expect("the table's entries are valid")).collect()
}

/// Whether one of the comma-separated `patterns` matches `word`.
pub fn is_one_of(patterns: &str, word: &str) -> bool {
    patterns.split(',').any(|pattern| glob::matches(pattern, word))
}

fn flag_set(name: &str) -> &'static str {
    DEFINITIONS.iter().find(|(head, _)| *head == name).expect("the table defines each set that it uses").1
}

fn from_name<T: Deserialize<'static>>(name: &'static str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(name)).ok()
}

impl Entry {
    fn parse(head: &'static str, body: &'static str) -> Option<Self> {
        let (required_flags, subcommand) = head.split(' ').skip(1).partition(|word| word.starts_with('-'));
        let (kind, rest) = body.split_once(' ')?;
        let (operands, flags) = rest.split_once(char::is_whitespace)?;
        Some(Self {
            subcommand,
            required_flags,
            kind: from_name(kind)?,
            operands: from_name(operands)?,
            flags,
        })
    }

    pub fn allows_any_flag(&self) -> bool {
        self.flags.split_whitespace().any(|word| word == "*")
    }

    /// Whether the program reads `value`, which follows a short flag in the same word, as `getopt` does.
    pub fn accepts_attached(&self, role: Role, value: &str) -> bool {
        // Some parsers drop the `=` of `-f=x`, and so use another file or glob than `getopt` would.
        let selects_files =
            matches!(role, Role::Read | Role::Write | Role::Folder) || self.operands == Operands::Ripgrep;
        let is_ambiguous = selects_files && value.starts_with('=');
        !is_ambiguous && !self.flags.split_whitespace().any(|word| word == "detached")
    }

    pub fn max_operands(&self) -> usize {
        let limit = self.flags.split_whitespace().find_map(|word| word.strip_prefix("max=")?.parse().ok());
        limit.unwrap_or(usize::MAX)
    }

    /// The rule for the flag `name`, such as `-n` or `--lines`, if the entry lists it.
    pub fn flag(&self, name: &str) -> Option<FlagRule> {
        self.flags.split_whitespace().find_map(|word| match word.strip_prefix('@') {
            Some(set) => {
                let role = flag_set(word).split_whitespace().find_map(|word| role_of(word, name))?;
                Some(FlagRule { role, set })
            }
            None => role_of(word, name).map(|role| FlagRule { role, set: "" }),
        })
    }
}

/// The role that the table's `word` gives to the flag `name`, if it is about that flag.
fn role_of(word: &str, name: &str) -> Option<Role> {
    let (flag, suffix) = word.split_at(word.find('=').unwrap_or(word.len()));
    let is_match = match flag.strip_prefix("-[").and_then(|letters| letters.strip_suffix(']')) {
        Some(letters) => name.len() == 2 && letters.contains(&name[1..]),
        None => flag == name,
    };
    is_match.then_some(match suffix {
        "" => Role::NoValue,
        "=" => Role::Text,
        "=?" => Role::OptionalText,
        "=*" => Role::Message,
        "=<" => Role::Read,
        "=>" => Role::Write,
        "=@" => Role::Folder,
        _ => Role::Unknown,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_table_is_valid() {
        let starts_definition = |line: &&str| !line.is_empty() && !line.starts_with([' ', '#']);
        assert_eq!(DEFINITIONS.len(), TABLE.lines().filter(starts_definition).count());

        for (head, body) in DEFINITIONS.iter() {
            let flags =
                if head.starts_with('@') { body } else { Entry::parse(head, body).expect(head).flags };
            for word in flags.split_whitespace() {
                if word.starts_with('@') {
                    assert!(!head.starts_with('@') && !flag_set(word).is_empty(), "{head}: {word}");
                } else if !matches!(word, "*" | "detached") && !word.starts_with("max=") {
                    let suffix = word.split_once('=').map_or("", |(_, suffix)| suffix);
                    let is_known_suffix = ["", "?", "*", "<", ">", "@", "!"].contains(&suffix);
                    assert!(word.starts_with('-') && is_known_suffix, "{head}: {word}");
                }
            }
        }
    }
}
