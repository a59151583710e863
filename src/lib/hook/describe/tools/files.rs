//! The hosts' tools that read, write, list and search files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Call, MALFORMED_REASON};
use crate::hook::Host;
use crate::hook::describe::context::Access;
use crate::hook::describe::files::glob;
use crate::hook::describe::files::ignore::{GIT_IGNORE_FILES, Rule};
use crate::hook::describe::files::resolve::normalize;
use crate::hook::describe::files::sensitive::split_name;
use crate::hook::describe::files::walk::Filter;
use crate::hook::describe::programs::{RIPGREP_FILTER, type_rules};

const PATTERN_REASON: &str = "The hook cannot tell which files a pattern matches";

/// A glob, split at its first wildcard.
struct SplitGlob {
    folder: PathBuf,
    /// The last component, if the pattern has a wildcard.
    name: Option<String>,
}

impl Call<'_, '_> {
    pub(super) fn file(&mut self, access: Access) {
        let paths = self.paths_in(&["file_path", "notebook_path", "path"]);
        if paths.is_empty() {
            self.inspector.unknown(MALFORMED_REASON);
        }
        for path in paths {
            if access == Access::Delete && path.is_dir() {
                self.inspector.access_tree(&path, access);
            } else {
                self.inspector.access(&path, access);
            }
        }
    }

    /// If a relative path does not exist, Gemini edits a file whose path ends with it.
    pub(super) fn replace(&mut self) {
        self.file(Access::Write);
        let text = self.text("file_path").unwrap_or_default();
        if text.starts_with('/') || self.text("old_string").is_none() || self.cwd.join(text).exists() {
            return;
        }
        let (_, wanted) = split_name(text);
        let root = self.inspector.real_path(&self.cwd);
        let filter = Filter { ignore_files: GIT_IGNORE_FILES, ..Filter::default() };
        let found = self.inspector.walk(&root, Path::new(""), &filter, &mut |folder, name| {
            let ending = text.trim_start_matches('@').trim_start_matches('/');
            (name == wanted || Some(name) == wanted.strip_prefix('@'))
                && format!("{folder}/{name}").ends_with(ending)
        });
        for file in &found.files {
            self.inspector.access(file, Access::Write);
        }
    }

    /// The folders that a listing or a search starts from.
    fn roots(&mut self) -> Vec<PathBuf> {
        let fields: &[&str] = match self.host {
            Host::Gemini => &["dir_path"],
            Host::Cursor => &["path", "file_path"],
            Host::Claude | Host::Codex => &["path"],
        };
        let roots = self.paths_in(fields);
        if roots.is_empty() { vec![self.cwd.clone()] } else { roots }
    }

    pub(super) fn list(&mut self) {
        for root in self.roots() {
            self.inspector.access(&root, Access::List);
        }
    }

    pub(super) fn glob(&mut self) {
        let pattern = self.required_text("pattern");
        for root in self.roots() {
            for pattern in self.split_pattern(&root, pattern) {
                self.inspector.access_tree(&pattern.folder, Access::List);
            }
        }
    }

    fn split_pattern(&mut self, root: &Path, pattern: &str) -> Vec<SplitGlob> {
        let Some(alternatives) = glob::expand_braces(pattern) else {
            self.inspector.unknown(PATTERN_REASON);
            return Vec::new();
        };
        let is_wild = |part: &str| glob::has_wildcard(part) || part.contains('(');
        let patterns = alternatives.iter().map(|pattern| {
            let parts = Vec::from_iter(pattern.split_inclusive('/'));
            let (literal, wild) = parts.split_at(parts.iter().take_while(|part| !is_wild(part)).count());
            if wild.iter().any(|part| part.starts_with("..")) {
                self.inspector.unknown(PATTERN_REASON);
            }
            let literal = glob::unescape(&literal.concat());
            // An extended pattern such as `!(a)` could match any name.
            let name = wild.last().map(|name| if name.contains(['(', '/']) { "*" } else { name });
            let folder =
                self.inspector.environment.expand_home(&literal).unwrap_or_else(|| root.join(&literal));
            SplitGlob { folder, name: name.map(str::to_owned) }
        });
        patterns.collect()
    }

    pub(super) fn grep(&mut self) {
        let filters =
            if self.host == Host::Gemini { self.gemini_filters() } else { vec![self.ripgrep_filter()] };
        for root in self.roots() {
            for filter in &filters {
                self.inspector.search(&self.cwd, &root, filter);
                // A glob with a slash is relative to the folder in which the host starts the search.
                if !filter.globs.is_empty() && root != self.cwd && root.is_dir() {
                    self.inspector.search(&root, Path::new("."), filter);
                }
            }
        }
    }

    /// Claude Code runs ripgrep with `--hidden`, and splits its `glob` into several.
    fn ripgrep_filter(&mut self) -> Filter {
        let globs = self.text("glob").unwrap_or_default().split_whitespace();
        let globs = globs.flat_map(|glob| glob.split(move |letter| letter == ',' && !glob.contains('{')));
        let mut globs = Vec::from_iter(globs.filter(|glob| !glob.is_empty()).flat_map(Rule::from_glob));
        globs.insert(0, Rule::new(".git", false));
        let file_rules = type_rules(&Vec::from_iter(self.text("type")));
        Filter { skips_hidden: false, globs, file_rules, ..RIPGREP_FILTER }
    }

    /// Gemini runs ripgrep if it can. Otherwise it runs `git grep` or `grep`, which also read hidden files.
    fn gemini_filters(&mut self) -> Vec<Filter> {
        if self.required_text("pattern").starts_with('-') {
            self.inspector.unknown("Gemini may pass the pattern to git as a flag");
        }
        let include = self.text("include_pattern").or_else(|| self.text("include"));
        let obeys_ignores = self.input.get("no_ignore").is_none_or(|value| *value == false);
        let ripgrep = Filter {
            globs: include.map(Rule::from_glob).unwrap_or_default(),
            ignore_files: if obeys_ignores { RIPGREP_FILTER.ignore_files } else { &[] },
            ..RIPGREP_FILTER
        };

        let name = include.map(|pattern| split_name(pattern).1).filter(|name| name.starts_with("*."));
        let fallback = Filter {
            ignore_files: GIT_IGNORE_FILES,
            skipped_folders: vec![Rule::new(".git", false)],
            required_names: name.and_then(glob::expand_braces).unwrap_or_default(),
            ..Filter::default()
        };
        vec![ripgrep, fallback]
    }

    pub(super) fn read_many(&mut self) {
        let includes = self.input.get("include").and_then(Value::as_array);
        let includes = includes.and_then(|items| items.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
        let Some(includes) = includes else { return self.inspector.unknown(MALFORMED_REASON) };
        let respects_git =
            self.input.get("file_filtering_options").and_then(|options| options.get("respect_git_ignore"));
        let ignore_files =
            if respects_git.is_none_or(|value| *value == true) { GIT_IGNORE_FILES } else { &[] };

        let cwd = self.cwd.clone();
        for include in includes {
            if !self.inspector.spend(include.len()) {
                return;
            }
            // The name of a file is taken literally, whatever characters it has.
            let include = include.replace('\\', "/");
            let include = if cwd.join(&include).is_file() { glob::escape(&include) } else { include };
            for SplitGlob { folder, name } in self.split_pattern(&cwd, &include) {
                let filter = Filter {
                    follows_links: true,
                    ignore_files,
                    skipped_folders: vec![Rule::new(".git", false)],
                    required_names: Vec::from_iter(name),
                    ..Filter::default()
                };
                self.inspector.search(&cwd, &normalize(&folder), &filter);
            }
        }
    }
}
