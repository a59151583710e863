//! Finds the protected files among those that a git command would replace in the work tree.
//!
//! A checkout or a stash can remove the hook's own settings, or bring back an earlier version of them.
//! Git is asked which files differ, and each protected one is recorded as a write.

use super::Git;
use crate::hook::describe::changes::Change;
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::git::query::{self, Answer};
use crate::hook::describe::inspector::CHANGED_REASON;
use crate::hook::describe::programs::Invocation;

/// Whether the commit that `revision` names can depend on earlier commands, as that of `HEAD~1` does.
fn is_relative(revision: &str) -> bool {
    revision.contains(['~', '^', '@', ':']) || revision.contains("HEAD") || revision.contains("..")
}

impl Invocation<'_, '_> {
    pub(super) fn check_replaced(&mut self, git: &Git) {
        // The command asks anyway, and its operands may be paths.
        if self.effects.kind >= Kind::Discard {
            return;
        }
        let operands = &git.arguments.operands[..];
        let subcommand = Vec::from_iter(git.arguments.subcommand.iter().map(String::as_str));
        let files = match subcommand[..] {
            ["stash", "pop" | "apply"] => self.restored_by_stash(git),
            ["stash", ..] => self.removed_by_stash(git),
            ["merge"] if operands.is_empty() => self.changed_by(git, "diff", &["@{upstream}".to_owned()]),
            ["checkout" | "switch" | "merge"] if !operands.is_empty() => {
                self.changed_by(git, "diff", operands)
            }
            ["cherry-pick" | "revert"] => self.changed_by(git, "show", operands),
            _ => return,
        };
        if self.is_changed(git, Change::Revisions) {
            self.inspector.unknown(CHANGED_REASON);
        }

        for file in files {
            let path = git.repository.root.join(file);
            if self.inspector.is_protected(&path) {
                self.inspector.access(&path, Access::Write);
            }
        }
    }

    /// Returns whether git can be asked about `revision` now, and otherwise makes the call unknown.
    fn check_revision(&mut self, git: &Git, revision: &str) -> bool {
        if is_relative(revision) && self.is_changed(git, Change::History) {
            self.inspector.unknown(CHANGED_REASON);
        }
        // After `--`, an operand can look like a flag, which must not reach the hook's own git.
        let is_flag = revision.starts_with('-');
        if is_flag {
            self.raise(Kind::Unknown);
        }
        !is_flag
    }

    /// With `diff`, the files in which one of `revisions` differs from the work tree. With `show`, the files
    /// that one of them changed.
    fn changed_by(&mut self, git: &Git, subcommand: &str, revisions: &[String]) -> Vec<String> {
        let mut files = Vec::new();
        for revision in revisions {
            let revision = if revision == "-" { "@{-1}" } else { revision };
            if !self.check_revision(git, revision) {
                continue;
            }
            let words = [revision.to_owned(), "--".to_owned()];
            files.extend(self.ask(|| {
                match query::list_changes(&git.repository, &git.cwd, &[subcommand], &words) {
                    // Git may find a branch of that name on a remote.
                    Answer::NoSuchRevision => Answer::Unknown,
                    answer => answer,
                }
            }));
        }
        files
    }

    fn restored_by_stash(&mut self, git: &Git) -> Vec<String> {
        let entry = git.arguments.operands.first();
        // Even a plain number is relative to the latest stash.
        if entry.is_some() && self.is_changed(git, Change::History) {
            self.inspector.unknown(CHANGED_REASON);
        }
        if entry.is_some_and(|entry| !self.check_revision(git, entry)) {
            return Vec::new();
        }
        let subcommand = ["stash", "show", "--include-untracked"];
        self.ask(|| query::list_changes(&git.repository, &git.cwd, &subcommand, &git.arguments.operands))
    }

    fn removed_by_stash(&mut self, git: &Git) -> Vec<String> {
        let whole_tree = [":/".to_owned()];
        let paths = if git.arguments.operands.is_empty() { &whole_tree[..] } else { &git.arguments.operands };
        let with_paths = |words: &[&str]| {
            Vec::from_iter(words.iter().map(|word| word.to_string()).chain(paths.iter().cloned()))
        };

        let modified = with_paths(&["HEAD", "--"]);
        let mut files = self.ask(|| query::list_changes(&git.repository, &git.cwd, &["diff"], &modified));
        if git.arguments.has("-u,--include-untracked") {
            let untracked = with_paths(&["--others", "--exclude-standard", "--"]);
            files.extend(self.ask(|| query::list_files(&git.repository, &git.cwd, &untracked)));
        }
        files
    }
}
