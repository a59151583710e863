//! Collects paths and commands, and keeps the context small whatever the call contains.
//!
//! If there is too much to report, the worst entries are kept, so that a denial cannot be padded away.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

use countersign_core::base::text::shorten;
use serde::Serialize;

use super::context::{Access, CommandUse, Context, Kind, PathUse};

/// The most bytes of JSON in the list of paths, and in the list of commands.
const MAX_LIST_BYTES: usize = 16 << 10;
const MAX_LIST_LENGTH: usize = 100;
const MAX_REASONS: usize = 8;
const MAX_WORDS: usize = 48;
const MAX_WORD_CHARS: usize = 64;
const MAX_COMMAND_CHARS: usize = 400;
pub const MAX_PATH_CHARS: usize = 512;

#[derive(Default)]
pub struct Findings {
    paths: BTreeSet<PathUse>,
    commands: Vec<CommandUse>,
    unknown: Vec<String>,
}

impl Findings {
    pub fn add_unknown(&mut self, reason: &str) {
        if self.unknown.len() < MAX_REASONS && !self.unknown.iter().any(|known| known == reason) {
            self.unknown.push(reason.to_owned());
        }
    }

    pub fn add_path(&mut self, path: PathUse) {
        if path.path.chars().count() > MAX_PATH_CHARS {
            self.add_unknown("A path is too long to report");
        }
        self.paths.insert(PathUse { path: printable(&path.path, MAX_PATH_CHARS), ..path });
    }

    /// A command that is added again, as in a loop, keeps its one entry.
    pub fn add_command(&mut self, text: &str, kind: Kind, words: &[String]) {
        let text = printable(text, MAX_COMMAND_CHARS);
        let position = self.commands.iter().position(|command| command.text == text).unwrap_or_else(|| {
            self.commands.push(CommandUse { text, kind, words: Vec::new() });
            self.commands.len() - 1
        });
        let command = &mut self.commands[position];
        command.kind = command.kind.max(kind);

        for word in words {
            let word = printable(word, MAX_WORD_CHARS);
            if command.words.contains(&word) {
                continue;
            }
            if command.words.len() == MAX_WORDS {
                // The operands of a read or an edit are reported as paths.
                if kind > Kind::Edit {
                    self.add_unknown("A command has too many words to report");
                }
                return;
            }
            command.words.push(word);
        }
    }

    /// Fills in the lists of `context`.
    pub fn complete(mut self, context: Context) -> Context {
        let mut paths = Vec::from_iter(std::mem::take(&mut self.paths));
        if count_that_fit(&paths) < paths.len() {
            paths = merge_ordinary_reads(paths);
        }
        if !keep_worst(&mut paths, path_severity) {
            self.add_unknown("The call has too many paths to report");
        }
        if !keep_worst(&mut self.commands, |command| command.kind) {
            self.add_unknown("The line has too many commands to report");
        }
        Context { paths, commands: self.commands, unknown: self.unknown, ..context }
    }
}

/// Shortens `text`, and replaces its control characters, which include the marks of unknown values.
pub fn printable(text: &str, limit: usize) -> String {
    shorten(text, limit).replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "…")
}

fn path_severity(path: &PathUse) -> impl Ord + use<> {
    let deletes_outside = path.access == Access::Delete && path.recursive && !path.inside;
    (path.secret, deletes_outside, !path.is_ordinary(), path.access)
}

/// Replaces the ordinary reads, such as those of a wide glob, with one read of the folder that holds them.
fn merge_ordinary_reads(paths: Vec<PathUse>) -> Vec<PathUse> {
    let (reads, mut others): (Vec<_>, Vec<_>) =
        paths.into_iter().partition(|path| path.is_ordinary() && path.access <= Access::Read);
    if let Some(widest) = reads.iter().max_by_key(|read| read.access) {
        let holds_all = |folder: &&Path| reads.iter().all(|read| Path::new(&read.path).starts_with(folder));
        let folder = Path::new(&widest.path).ancestors().find(holds_all).unwrap_or(Path::new("/"));
        others.push(PathUse { path: folder.display().to_string(), recursive: true, ..widest.clone() });
    }
    others
}

/// Returns whether all of the entries were kept.
fn keep_worst<T: Serialize, S: Ord>(entries: &mut Vec<T>, severity: impl Fn(&T) -> S) -> bool {
    if count_that_fit(entries) == entries.len() {
        return true;
    }
    entries.sort_by_key(|entry| Reverse(severity(entry)));
    entries.truncate(count_that_fit(entries));
    false
}

fn count_that_fit(entries: &[impl Serialize]) -> usize {
    let mut bytes = 0;
    let fitting = entries.iter().take(MAX_LIST_LENGTH).take_while(|entry| {
        bytes += serde_json::to_vec(entry).map_or(MAX_LIST_BYTES, |json| json.len() + 1);
        bytes <= MAX_LIST_BYTES
    });
    fitting.count()
}
