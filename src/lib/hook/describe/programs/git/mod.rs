//! The git commands that read or edit the local repository.
//!
//! Such a command is a build if it would run a hook or a filter. It also reads each file that it would show
//! or stage, which `contents` works out, and writes the protected files that `checkout` finds.

mod checkout;
mod contents;

use std::path::{Path, PathBuf};

pub use self::contents::GitListing;
use super::arguments::Arguments;
use super::{Invocation, Stream};
use crate::hook::describe::changes::Change;
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::files::sensitive::is_credential;
use crate::hook::describe::git::config::{Config, normalize_key};
use crate::hook::describe::git::repository::{self, Activity, Discovery, Repository};
use crate::hook::describe::inspector::CHANGED_REASON;

const COMMIT_HOOKS: [&str; 7] = [
    "pre-commit",
    "pre-merge-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "post-merge",
    "post-rewrite",
];

struct Git<'a> {
    /// The subcommand's first word, such as `stash`.
    name: &'a str,
    arguments: &'a Arguments,
    repository: Repository<'a>,
    /// The working folder, with its links resolved.
    cwd: PathBuf,
}

impl Git<'_> {
    fn is_comparison(&self) -> bool {
        matches!(self.name, "diff" | "show" | "log") || self.arguments.subcommand == ["stash", "show"]
    }

    fn prints_changes(&self) -> bool {
        let prints_by_default =
            matches!(self.name, "diff" | "show") && !self.arguments.has_flag_from("git-summary");
        self.is_comparison() && (prints_by_default || self.arguments.has_flag_from("git-patch"))
    }

    fn changes_only_files(&self) -> bool {
        matches!(self.name, "add" | "rm" | "mv" | "restore")
    }

    fn activity(&self, kind: Kind) -> Activity {
        let uses_work_tree =
            !matches!(self.name, "log" | "show" | "branch" | "tag" | "remote" | "config" | "rev-parse");
        let mut hooks = Vec::from_iter(uses_work_tree.then_some("post-index-change"));
        if kind == Kind::Edit && !self.changes_only_files() {
            hooks.extend(["reference-transaction", "pre-auto-gc"]);
        }
        match self.name {
            "commit" | "merge" | "cherry-pick" | "revert" => hooks.extend(COMMIT_HOOKS),
            "checkout" | "switch" | "restore" => hooks.push("post-checkout"),
            _ => {}
        }
        // A search of the history for a string also converts each file.
        let compares_contents = self.prints_changes() || self.name == "blame" || self.arguments.has("-S,-G");
        Activity { hooks, uses_work_tree, compares_contents }
    }
}

/// Whether git could take `path` for a pattern.
fn is_pattern(path: &str) -> bool {
    path.contains(['*', '?', '[', ':', '\\'])
}

impl Invocation<'_, '_> {
    pub(super) fn git(&mut self, kind: Kind, arguments: &Arguments) {
        let name = arguments.subcommand.first().map_or("", String::as_str);
        let cwd = self.inspector.real_path(&self.cwd);
        let environment = self.inspector.environment;
        if name == "init" {
            // The ignore rules of an enclosing repository stop applying.
            return self.inspector.record_change(Change::Written, &cwd.join(".gitignore"));
        }
        let repository = match repository::discover(&cwd, environment) {
            Discovery::Found(repository) => repository,
            Discovery::NoRepository if matches!(name, "status" | "log" | "rev-parse") => return,
            Discovery::NoRepository | Discovery::Unknown => {
                if let Some(config) = Config::of_user(environment) {
                    self.check_credentials(&config, arguments);
                }
                return self.give_up(&arguments.operands);
            }
        };

        let git = Git { name, arguments, repository, cwd };
        self.check_repository(&git, kind);
        self.check_credentials(&git.repository.config, arguments);
        self.check_named_objects(&git);
        self.check_subcommand(&git);
        self.print_git_names(&git);
        if kind == Kind::Edit {
            self.check_replaced(&git);
            self.record_git_changes(&git);
        }
    }

    fn check_repository(&mut self, git: &Git, kind: Kind) {
        let root = &git.repository.root;
        if !self.inspector.is_inside(root) {
            self.inspector.access(root, if kind == Kind::Edit { Access::Write } else { Access::Read });
        }
        if git.repository.runs_program(&git.activity(kind), &self.inspector.changes) {
            self.raise(Kind::Build);
        }

        // An edit of a whole folder does not name the included config files that are in it.
        let edits_included_config = git.repository.config.files.iter().any(|file| {
            let real = self.inspector.real_path(file);
            !self.inspector.is_protected(&real)
                && self.inspector.changes.paths(Change::Written).any(|path| real.starts_with(path))
        });
        let changes = &self.inspector.changes;
        let is_config =
            |path: &Path| git.repository.config.files.iter().any(|file| file.file_name() == path.file_name());
        let is_moved = changes.paths(Change::Replaced).any(|path| path != root && git.cwd.starts_with(path));
        if is_moved || edits_included_config || changes.paths(Change::Written).any(is_config) {
            self.inspector.unknown(CHANGED_REASON);
        }
    }

    /// Remote URLs and other settings can hold tokens.
    fn check_credentials(&mut self, config: &Config, arguments: &Arguments) {
        let words =
            Vec::from_iter(arguments.subcommand.iter().chain(&arguments.operands).map(String::as_str));
        let is_printed = |key: &str| match words[..] {
            ["remote"] if arguments.flags.is_empty() => false,
            ["remote", ..] => key.starts_with("remote.") || key.starts_with("url."),
            ["config", "list", ..] => true,
            ["config", ..] if arguments.has("-l,--list,--get-regexp") => true,
            // A pattern for the value may follow the key.
            ["config", ref asked @ ..] => asked.iter().any(|word| normalize_key(word) == key),
            _ => false,
        };
        if config
            .settings
            .iter()
            .any(|setting| is_printed(&setting.key) && is_credential(&setting.key, &setting.value))
        {
            self.raise(Kind::Secret);
        }
    }

    fn check_subcommand(&mut self, git: &Git) {
        let arguments = git.arguments;
        let operands = &arguments.operands[..];
        let not_ignored = ["--others", "--exclude-standard"];
        match git.name {
            _ if git.is_comparison() => self.check_shown(git),
            "grep" => self.check_searched(git),
            "blame" => self.read_files(operands),
            "add" if arguments.has("-u,--update") => self.check_staged(git, &[]),
            "add" if arguments.has("-f,--force") => self.check_staged(git, &["--others"]),
            "add" => self.check_staged(git, &not_ignored),
            "commit" if arguments.has("-a,--all") || !operands.is_empty() => self.check_staged(git, &[]),
            "stash" if arguments.has("-u,--include-untracked") => self.check_staged(git, &not_ignored),
            "mv" => self.copy(operands, Access::Write),
            // git refuses to remove a file that has changes, so this loses no work.
            "rm" if !arguments.has("--cached") => {
                for path in operands {
                    if is_pattern(path) {
                        self.raise(Kind::Unknown);
                    }
                    self.place(path, &self.cwd.join(path));
                }
            }
            // Given a path, this restores files instead of switching branches.
            "checkout" if !arguments.has("-b") => {
                let is_path =
                    |word: &String| is_pattern(word) || git.cwd.join(word).symlink_metadata().is_ok();
                if arguments.before_separator.is_some() || operands.iter().any(is_path) {
                    self.raise(Kind::Discard);
                }
            }
            "rev-parse"
                if arguments.has("--show-toplevel") && arguments.flags.len() + operands.len() == 1 =>
            {
                self.effects.output = Stream::Text(git.repository.root.display().to_string());
            }
            _ => {}
        }
    }

    fn record_git_changes(&mut self, git: &Git) {
        self.inspector.record_change(Change::Index, &git.repository.root);
        if !git.changes_only_files() {
            self.inspector.record_change(Change::History, &git.repository.root);
        }
        let creates_branch = git.arguments.has("-b,-c,--create");
        let has_operands = !git.arguments.operands.is_empty();
        if matches!(git.name, "add" | "branch" | "tag" | "reset") || (creates_branch && has_operands) {
            self.inspector.record_change(Change::Revisions, &git.repository.root);
        }
        let checks_out =
            matches!(git.name, "checkout" | "switch" | "stash" | "merge" | "cherry-pick" | "revert");
        let only_creates_branch = creates_branch && !has_operands;
        if checks_out && !only_creates_branch {
            self.inspector.record_change(Change::Replaced, &git.repository.root);
        }
    }
}
