//! Finds the secrets among the files that a git command would show or stage.
//!
//! The arguments rarely name these files, so git is asked for them. The usual commands avoid that: a
//! summary shows no contents, and a plain `git diff` can show only what the index lists.

use std::path::Path;

use super::{Git, is_pattern};
use crate::hook::describe::changes::Change;
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::files::resolve::normalize;
use crate::hook::describe::files::sensitive::{SecretScan, Secrets, split_name};
use crate::hook::describe::git::query::{self, Answer};
use crate::hook::describe::git::repository::{self, Discovery};
use crate::hook::describe::inspector::CHANGED_REASON;
use crate::hook::describe::programs::arguments::Flag;
use crate::hook::describe::programs::listing::{Listing, Source};
use crate::hook::describe::programs::{Invocation, Stream};

const UNLISTED_REASON: &str = "The files that git would show, stage or replace could not be listed";
/// What starting git costs from the inspector's budget.
const QUERY_COST: usize = 20_000;
/// How many colons of an operand are tried as the start of a path.
const MAX_COLONS: usize = 8;

#[derive(Clone, Copy)]
enum Version {
    /// The file in the work tree, which can be cleared by what it contains.
    Current,
    Any,
}

/// The arguments with which to ask git for the names that a command prints. Git is asked only if another
/// command uses the names.
#[derive(Clone)]
pub enum GitListing {
    Files(Vec<String>),
    Changes(Vec<String>),
}

impl Git<'_> {
    /// Returns `None` unless the command prints only the names of files.
    fn listing(&self) -> Option<GitListing> {
        let arguments = self.arguments;
        let (before, after) = self.split_operands();
        let separator = ["--".to_owned()];
        let only_selects = |flag: &Flag| flag.rule.set == "git-selection" || flag.name == "--name-only";
        match self.name {
            "ls-files" if arguments.has_only("-[cmoz],--cached,--modified,--others,--exclude-standard") => {
                let flags = Vec::from_iter(arguments.flags.iter().map(to_word));
                Some(GitListing::Files([&flags[..], &separator, before, after].concat()))
            }
            "grep" if arguments.has("-l,--name-only") && arguments.has_only("-[eEFiIlPw],--name-only") => {
                let paths = before.get(usize::from(!arguments.has("-e"))..)?;
                self.are_files(paths).then(|| GitListing::Files([&separator[..], paths, after].concat()))
            }
            "diff" if arguments.has("--name-only") && arguments.flags.iter().all(only_selects) => {
                Some(GitListing::Changes(self.selection(before)))
            }
            _ => None,
        }
    }

    /// The operands before and after `--`.
    fn split_operands(&self) -> (&[String], &[String]) {
        let operands = &self.arguments.operands;
        operands.split_at(self.arguments.before_separator.unwrap_or(operands.len()))
    }

    /// Whether git takes all of `words`, which come before any `--`, for files and not for revisions.
    fn are_files(&self, words: &[String]) -> bool {
        words.iter().all(|word| self.arguments.before_separator.is_none() && self.cwd.join(word).exists())
    }

    /// To git, a relative path that leaves the work tree is outside it, even if it then comes back.
    fn stays_in_work_tree(&self, path: &str) -> bool {
        let is_inside = |path: &Path| normalize(&self.cwd.join(path)).starts_with(&self.repository.root);
        let path = Path::new(path);
        let mut climbs = path.ancestors().filter(|step| step.ends_with(".."));
        is_inside(path) && climbs.all(is_inside)
    }

    /// Whether the index shows that no tracked file is a secret.
    fn tracks_no_secret(&self, secrets: &Secrets) -> bool {
        let mut scan = SecretScan::new(secrets);
        let mut full_path = format!("{}/", self.repository.root.display());
        let root_length = full_path.len();
        let mut has_secret = false;
        let listed = self.repository.for_each_tracked(&mut |path| {
            full_path.replace_range(root_length.., path);
            let (folder, name) = split_name(&full_path);
            has_secret |= scan.may_have_been_secret(folder, name);
        });
        listed.is_some() && !has_secret
    }

    /// The arguments that select the same changes as the command does, from `revisions`.
    fn selection(&self, revisions: &[String]) -> Vec<String> {
        let flags = self.arguments.flags.iter().filter(|flag| flag.rule.set == "git-selection");
        let mut words = Vec::from_iter(flags.map(to_word));
        words.extend_from_slice(revisions);
        words.extend(self.arguments.before_separator.map(|_| "--".to_owned()));
        words.extend_from_slice(self.split_operands().1);
        words
    }
}

fn to_word(flag: &Flag) -> String {
    match &flag.value {
        Some(value) if flag.name.starts_with("--") => format!("{}={value}", flag.name),
        Some(value) => format!("{}{value}", flag.name),
        None => flag.name.clone(),
    }
}

/// Whether `revision` is like `HEAD~2`, and so cannot be a blob.
fn is_near_head(revision: &str) -> bool {
    revision
        .strip_prefix("HEAD")
        .is_some_and(|rest| rest.chars().all(|letter| "~^0123456789".contains(letter)))
}

/// Whether `revision` is like `HEAD:README.md`. With `..` it could be a range of commits, and with `:/` or
/// braces a search for a commit.
fn names_file(revision: &str) -> bool {
    revision.split_once(':').is_some_and(|(_, path)| !path.starts_with('/') && !path.contains('^'))
        && !revision.contains("..")
        && !revision.contains('{')
}

impl Invocation<'_, '_> {
    /// An operand such as `HEAD:.env` names a file in a commit.
    pub(super) fn check_named_objects(&mut self, git: &Git) {
        for operand in git.split_operands().0.iter().skip(usize::from(git.name == "grep")) {
            for (colon, _) in operand.match_indices(':').take(MAX_COLONS) {
                let path = &operand[colon + 1..];
                let is_relative = path.starts_with("./") || path.starts_with("../");
                let base = if is_relative { &git.cwd } else { &git.repository.root };
                self.record_secrets(base, &[path.to_owned()], Version::Any);
            }
        }
    }

    pub(super) fn check_shown(&mut self, git: &Git) {
        let root = &git.repository.root;
        let operands = &git.arguments.operands;
        // Given a path outside the repository, `git diff` compares any two files.
        if git.name == "diff" && !operands.iter().all(|path| git.stays_in_work_tree(path)) {
            return self.give_up(operands);
        }
        // If git should still take the operands for two such files, it prints them even if they are untracked.
        if git.name == "diff" && git.prints_changes() && operands.len() == 2 {
            for path in operands.iter().filter(|path| git.cwd.join(path).is_file()) {
                self.access(path, Access::Read);
            }
        }

        let mut revisions = git.split_operands().0.to_vec();
        // A flag such as `--all` adds revisions.
        let has_selection = git.arguments.has_flag_from("git-selection");
        if git.name == "show" && !revisions.is_empty() && !has_selection {
            revisions.retain(|revision| !names_file(revision));
            if revisions.is_empty() {
                return;
            }
        }
        // `git show` prints a blob in full, whatever its flags.
        let may_print_blob =
            git.name == "show" && (has_selection || !revisions.iter().all(|word| is_near_head(word)));
        if !git.prints_changes() && !may_print_blob {
            return;
        }

        let is_of_index =
            git.name == "diff" && git.are_files(&revisions) && !git.arguments.has("--cached,--staged");
        if is_of_index
            && !self.is_changed(git, Change::Replaced)
            && git.tracks_no_secret(&self.inspector.secrets)
        {
            return;
        }
        if self.is_changed(git, Change::History) {
            return self.inspector.unknown(CHANGED_REASON);
        }

        let subcommand = Vec::from_iter(git.arguments.subcommand.iter().map(String::as_str));
        let files = self
            .ask(|| query::list_changes(&git.repository, &git.cwd, &subcommand, &git.selection(&revisions)));
        // When `git diff` compares two blobs, it lists their ids as if they were files.
        let is_blob =
            |file: &String| revisions.iter().any(|word| word.contains(file)) && !root.join(file).exists();
        if files.iter().any(is_blob) {
            self.inspector.unknown(UNLISTED_REASON);
        }
        if git.prints_changes() {
            self.record_secrets(root, &files, Version::Any);
        }
    }

    pub(super) fn check_searched(&mut self, git: &Git) {
        let (before, after) = git.split_operands();
        let Some(before) =
            before.get(usize::from(!git.arguments.has("-e"))..).filter(|words| git.are_files(words))
        else {
            return self.inspector.unknown(UNLISTED_REASON);
        };
        if self.is_changed(git, Change::Replaced) {
            self.inspector.unknown(CHANGED_REASON);
        }
        if !git.tracks_no_secret(&self.inspector.secrets) {
            let words = [&["--".to_owned()], before, after].concat();
            let files = self.ask(|| query::list_files(&git.repository, &git.cwd, &words));
            self.record_secrets(&git.repository.root, &files, Version::Current);
        }
    }

    /// `untracked` has the flags with which `git ls-files` lists the untracked files that are staged.
    pub(super) fn check_staged(&mut self, git: &Git, untracked: &[&str]) {
        let paths = &git.arguments.operands;
        if !paths.is_empty() && paths.iter().all(|path| !is_pattern(path) && git.cwd.join(path).is_file()) {
            return self.read_files(paths);
        }
        if self.inspector.changes.affects_ignore_rules() || self.is_changed(git, Change::Replaced) {
            self.inspector.unknown(CHANGED_REASON);
        }

        let mut words =
            Vec::from_iter(untracked.iter().chain(&["--modified", "--"]).map(|word| word.to_string()));
        words.extend_from_slice(paths);
        words.extend(paths.is_empty().then(|| ":/".to_owned()));
        let files = self.ask(|| query::list_files(&git.repository, &git.cwd, &words));
        self.record_secrets(&git.repository.root, &files, Version::Current);
    }

    /// In a subfolder, some commands print names that are relative to it and others do not.
    pub(super) fn print_git_names(&mut self, git: &Git) {
        let is_understood = git.cwd == git.repository.root && self.effects.kind < Kind::Unknown;
        if let Some(listing) = git.listing().filter(|_| is_understood) {
            self.effects.output = Stream::Files(Box::new(Listing {
                cwd: self.cwd.clone(),
                source: Source::Git(listing),
                is_null_separated: git.arguments.has("-z"),
            }));
        }
    }

    pub(in crate::hook::describe::programs) fn listed_by_git(&mut self, listing: &GitListing) -> Vec<String> {
        let cwd = self.inspector.real_path(&self.cwd);
        // Git answers for the files as they are before the line runs.
        let changes = [Change::Written, Change::Replaced, Change::Index];
        if changes.into_iter().any(|change| self.inspector.changes.paths(change).next().is_some()) {
            self.inspector.unknown(CHANGED_REASON);
        }
        let environment = self.inspector.environment;
        let Discovery::Found(repository) = repository::discover(&cwd, environment) else {
            self.inspector.unknown(UNLISTED_REASON);
            return Vec::new();
        };
        self.ask(|| match listing {
            GitListing::Files(words) => query::list_files(&repository, &cwd, words),
            GitListing::Changes(words) => query::list_changes(&repository, &cwd, &["diff"], words),
        })
    }

    pub(super) fn is_changed(&self, git: &Git, change: Change) -> bool {
        self.inspector.changes.paths(change).any(|path| path == git.repository.root)
    }

    pub(super) fn ask(&mut self, query: impl FnOnce() -> Answer) -> Vec<String> {
        let may_run = !self.is_shadowed("git") && self.inspector.spend(QUERY_COST);
        match if may_run { query() } else { Answer::Unknown } {
            Answer::Files(files) => return files,
            Answer::NoSuchRevision => {}
            Answer::Unknown => self.inspector.unknown(UNLISTED_REASON),
        }
        Vec::new()
    }

    fn record_secrets(&mut self, base: &Path, files: &[String], version: Version) {
        let secrets = self.inspector.secrets.clone();
        let mut scan = SecretScan::new(&secrets);
        for file in files {
            let path = normalize(&base.join(file));
            let text = path.to_string_lossy();
            let (folder, name) = split_name(&text);
            let is_secret = match version {
                // Staging the deletion of a secret does not read it.
                Version::Current => scan.is_secret(folder, name) && path.exists(),
                Version::Any => scan.may_have_been_secret(folder, name),
            };
            if is_secret {
                self.inspector.record_secret(&path, Access::Read);
            }
        }
    }
}
