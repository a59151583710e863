//! Resolves and classifies the paths that a call uses, and records them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::changes::{Change, Changes};
use super::context::{Access, PathUse};
use super::environment::Environment;
use super::files::Budget;
use super::files::resolve::{Resolved, Resolver};
use super::files::sensitive::{self, SecretScan, Secrets};
use super::files::walk::{self, Filter, Found, Walk};
use super::findings::Findings;
use super::value::{UNKNOWN_VALUE_REASON, is_known};

pub const TOO_LARGE_REASON: &str = "The call involves too many files to check";
pub const CHANGED_REASON: &str = "The line uses files that another of its commands changes";

/// Longer text cannot be a path.
const MAX_PATH_BYTES: usize = 4096;

pub struct Inspector<'a> {
    pub environment: &'a Environment,
    pub project: Option<PathBuf>,
    pub secrets: Secrets,
    pub findings: Findings,
    pub changes: Changes,
    pub budget: Budget,
    resolver: Resolver,
}

impl<'a> Inspector<'a> {
    pub fn new(environment: &'a Environment, project: Option<&Path>) -> Self {
        let project = project.and_then(|project| project.canonicalize().ok());
        Self {
            environment,
            project: project.filter(|project| environment.may_be_project(project)),
            secrets: Secrets::new(environment),
            findings: Findings::default(),
            changes: Changes::default(),
            budget: Budget::default(),
            resolver: Resolver::default(),
        }
    }

    pub fn unknown(&mut self, reason: &str) {
        self.findings.add_unknown(reason);
    }

    /// Spends `units` of the budget, and returns whether there were that many.
    pub fn spend(&mut self, units: usize) -> bool {
        let is_affordable = self.budget.spend(units);
        if !is_affordable {
            self.unknown(TOO_LARGE_REASON);
        }
        is_affordable
    }

    pub fn record_change(&mut self, change: Change, real_path: &Path) {
        if !self.changes.add(change, real_path) {
            self.unknown(TOO_LARGE_REASON);
        }
    }

    pub fn is_inside(&self, real_path: &Path) -> bool {
        self.project.as_ref().is_some_and(|project| real_path.starts_with(project))
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        let relative = self.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
        sensitive::runs_code(relative.unwrap_or(path))
    }

    /// Resolves the links in `path` as they are before the line runs, and records nothing.
    pub fn real_path(&mut self, path: &Path) -> PathBuf {
        self.resolver.resolve(path, true, &mut |_| {}).real
    }

    /// Resolves `path`, and reports it as unknown if the line may change where it leads.
    pub fn locate(&mut self, path: &Path, follows_last: bool) -> Resolved {
        let replaced = Vec::from_iter(self.changes.paths(Change::Replaced));
        let mut is_replaced = false;
        let resolved = self.resolver.resolve(path, follows_last, &mut |step| {
            // A checkout replaces what is in a work tree, but not the work tree's own folder.
            is_replaced |=
                replaced.iter().any(|changed| step.starts_with(changed)) && !step.join(".git").exists();
        });
        if is_replaced {
            self.unknown(CHANGED_REASON);
        }
        if !resolved.is_complete {
            self.unknown("A path cannot be resolved");
        }
        self.spend(1 + resolved.aliases.len());
        resolved
    }

    /// Records an access to the absolute `path`, and returns where the path leads.
    pub fn access(&mut self, path: &Path, access: Access) -> PathBuf {
        self.record(path, access, false)
    }

    /// Records an access to the absolute `path` and to all that is below it.
    pub fn access_tree(&mut self, path: &Path, access: Access) -> PathBuf {
        self.record(path, access, true)
    }

    fn record(&mut self, path: &Path, access: Access, recursive: bool) -> PathBuf {
        let text = path.to_string_lossy();
        if is_harmless_device(&text, access) {
            return path.to_owned();
        }
        if !is_known(&text) {
            self.unknown(UNKNOWN_VALUE_REASON);
            if access != Access::List && self.secrets.is_secret(path) {
                self.record_secret(path, access);
            }
            return path.to_owned();
        }

        // Deleting a link leaves its target alone, unless the path goes on into the target.
        let follows_last = access != Access::Delete || text.ends_with('/') || text.ends_with("/.");
        let resolved = self.locate(path, follows_last);
        let entry = self.classify(&resolved, access, recursive);
        self.findings.add_path(entry);
        if access >= Access::Write {
            self.record_change(Change::Written, &resolved.real);
        }
        resolved.real
    }

    /// Records an access to a path that is known to be a secret, even if no such file exists now.
    pub fn record_secret(&mut self, path: &Path, access: Access) {
        self.findings.add_path(PathUse {
            path: path.display().to_string(),
            access,
            recursive: false,
            inside: self.is_inside(path),
            secret: true,
            protected: false,
        });
    }

    /// A path is as sensitive as the most sensitive of the names by which it is reached.
    fn classify(&self, resolved: &Resolved, access: Access, recursive: bool) -> PathUse {
        let names = || resolved.aliases.iter().chain([&resolved.real]);
        let inside = self.is_inside(&resolved.real);
        let reveals_nothing = access == Access::List && inside;
        let replaces_countersign =
            access >= Access::Write && self.environment.own_program.as_ref() == Some(&resolved.real);
        PathUse {
            path: resolved.real.display().to_string(),
            access,
            recursive,
            inside,
            secret: replaces_countersign
                || (!reveals_nothing && names().any(|name| self.secrets.is_secret(name))),
            protected: access >= Access::Use && names().any(|name| self.is_protected(name)),
        }
    }

    /// Records a read of `root` and, if it is a folder, of each secret that `filter` admits below it.
    pub fn search(&mut self, cwd: &Path, root: &Path, filter: &Filter) {
        let shown = shown_root(cwd, root);
        let path = cwd.join(root);
        let is_folder = path.is_dir();
        let real = self.record(&path, Access::Read, is_folder);
        if self.changes.paths(Change::Replaced).any(|replaced| replaced.starts_with(&real)) {
            self.unknown(CHANGED_REASON);
        }
        if !is_folder {
            return;
        }

        let mut links = self.record_secrets_below(&real, shown, filter);
        let mut searched = BTreeSet::from([real]);
        while let Some(link) = links.pop() {
            let resolved = self.locate(&link, true);
            let entry = self.classify(&resolved, Access::Read, resolved.real.is_dir());
            if !entry.is_ordinary() {
                self.findings.add_path(entry);
            } else if entry.recursive && searched.insert(resolved.real.clone()) {
                links.extend(self.record_secrets_below(&resolved.real, shown, &Filter::following_links()));
            }
        }
    }

    /// Returns the links that the search would follow.
    fn record_secrets_below(&mut self, folder: &Path, shown: &Path, filter: &Filter) -> Vec<PathBuf> {
        let secrets = self.secrets.clone();
        let mut scan = SecretScan::new(&secrets);
        let found = self.walk(folder, shown, filter, &mut |folder, name| scan.is_secret(folder, name));
        for file in &found.files {
            self.record_secret(file, Access::Read);
        }
        found.links
    }

    /// Finds the files below `root` that `filter` admits, and for whose folder and name `is_wanted` holds.
    pub fn walk(
        &mut self,
        root: &Path,
        shown: &Path,
        filter: &Filter,
        is_wanted: &mut dyn FnMut(&str, &str) -> bool,
    ) -> Found {
        if !filter.ignore_files.is_empty() && self.changes.affects_ignore_rules() {
            self.unknown(CHANGED_REASON);
        }
        let walk = Walk { root, shown, filter, environment: self.environment };
        let found = walk::find(&walk, &mut self.budget, is_wanted);
        if !found.is_complete {
            self.unknown(TOO_LARGE_REASON);
        }
        found
    }

    /// Records the sensitive paths in an argument whose meaning is not known, as in `--config=../x`,
    /// `-f.env`, `@.env` or `~/.aws:/mount`.
    pub fn mention(&mut self, cwd: &Path, argument: &str) {
        let argument = argument.strip_prefix("file://").unwrap_or(argument);
        if argument.len() > MAX_PATH_BYTES || argument.contains("://") {
            return;
        }
        let after_short_flag = argument.strip_prefix('-').and_then(|rest| rest.get(1..));
        let parts = argument.split(['=', ':', ',', '@']).chain([argument]).chain(after_short_flag);
        for part in BTreeSet::from_iter(parts) {
            if let Some(entry) = self.possible_path(cwd, part).filter(|entry| !entry.is_ordinary()) {
                self.findings.add_path(entry);
            }
        }
    }

    /// Records the secret files that are named anywhere in a program's source text.
    pub fn mention_in_code(&mut self, cwd: &Path, code: &str) {
        let is_separator = |letter: char| !letter.is_alphanumeric() && !"/._-~".contains(letter);
        for word in BTreeSet::from_iter(code.split(is_separator)) {
            self.mention_secret(cwd, word);
        }
    }

    /// Records `text` if it is the path of an existing secret.
    pub fn mention_secret(&mut self, cwd: &Path, text: &str) {
        let entry = self.possible_path(cwd, text);
        if let Some(entry) = entry.filter(|entry| entry.secret) {
            self.findings.add_path(entry);
        }
    }

    /// Text counts as a path if the file exists, or if it could be created in an existing folder.
    fn possible_path(&mut self, cwd: &Path, text: &str) -> Option<PathUse> {
        let is_path = !text.is_empty() && text.len() <= MAX_PATH_BYTES && is_known(text);
        if !is_path || is_harmless_device(text, Access::Write) || !self.spend(1) {
            return None;
        }
        let path = self.environment.expand_home(text).unwrap_or_else(|| cwd.join(text));
        let exists = path.symlink_metadata().is_ok();
        let has_folder = || path.parent().is_some_and(|folder| folder.parent().is_some() && folder.is_dir());
        if !(exists || text.contains('/') && has_folder()) {
            return None;
        }
        let resolved = self.resolver.resolve(&path, true, &mut |_| {});
        let entry = self.classify(&resolved, Access::Use, false);
        Some(PathUse { secret: entry.secret && exists, ..entry })
    }
}

/// The root of a search as the program's globs see it.
pub fn shown_root<'a>(cwd: &Path, root: &'a Path) -> &'a Path {
    root.strip_prefix(cwd).or_else(|_| root.strip_prefix(".")).unwrap_or(root)
}

fn is_harmless_device(path: &str, access: Access) -> bool {
    match path {
        "/dev/null" => access != Access::Delete,
        "/dev/stdin" => access == Access::Read,
        "/dev/stdout" | "/dev/stderr" => access == Access::Write,
        _ => false,
    }
}
