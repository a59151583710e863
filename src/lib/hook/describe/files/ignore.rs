//! The rules of `.gitignore` and its relatives, with ripgrep's order of precedence.
//!
//! A rule that cannot be interpreted errs toward reading: it includes every file, or excludes none.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{glob, read_text};
use crate::hook::describe::environment::Environment;
use crate::hook::describe::git::config::Config;

const GITIGNORE: &str = ".gitignore";
/// In order of precedence.
pub const RIPGREP_IGNORE_FILES: &[&str] = &[".rgignore", ".ignore", GITIGNORE];
pub const GIT_IGNORE_FILES: &[&str] = &[GITIGNORE];

#[derive(Clone)]
pub struct Rule {
    /// Whether a match makes a search read the file, instead of skipping it.
    pub includes: bool,
    is_for_folders: bool,
    pattern: IgnorePattern,
}

#[derive(Clone)]
enum IgnorePattern {
    /// Matches a name at any depth.
    Name(String),
    /// Matches a whole relative path.
    Path(Vec<String>),
    Unsupported,
}

impl Rule {
    pub fn new(pattern: &str, includes: bool) -> Self {
        let is_for_folders = pattern.ends_with('/');
        let pattern = pattern.trim_end_matches('/');
        let pattern = if !glob::is_supported(pattern) || pattern.contains('{') {
            IgnorePattern::Unsupported
        } else if pattern.contains('/') {
            let mut parts = Vec::from_iter(pattern.trim_start_matches('/').split('/').map(str::to_owned));
            // `a/**` matches what is in `a`, but not `a` itself.
            if pattern.ends_with("/**") {
                parts.push("*".to_owned());
            }
            IgnorePattern::Path(parts)
        } else {
            IgnorePattern::Name(pattern.to_owned())
        };
        Self { includes, is_for_folders, pattern }
    }

    /// The rules for one of ripgrep's `--glob` values, which may have braces.
    pub fn from_glob(glob: &str) -> Vec<Self> {
        let excluded = glob.strip_prefix('!');
        let pattern = excluded.unwrap_or(glob).trim_end();
        let alternatives = glob::expand_braces(pattern).unwrap_or_else(|| vec![pattern.to_owned()]);
        alternatives.iter().map(|pattern| Self::new(pattern, excluded.is_none())).collect()
    }

    fn matches(&self, names: &[&str], is_folder: bool) -> bool {
        match &self.pattern {
            _ if self.is_for_folders && !is_folder => false,
            IgnorePattern::Name(pattern) => names.last().is_some_and(|name| glob::matches(pattern, name)),
            IgnorePattern::Path(patterns) => glob::matches_path(patterns, names),
            IgnorePattern::Unsupported => self.includes,
        }
    }
}

/// Whether the last of `rules` that matches the relative `path` includes it, or `None` if none matches.
pub fn decide(rules: &[Rule], path: &Path, is_folder: bool) -> Option<bool> {
    let path = path.to_string_lossy();
    let names = Vec::from_iter(path.split('/'));
    rules.iter().rev().find(|rule| rule.matches(&names, is_folder)).map(|rule| rule.includes)
}

struct RuleFile {
    /// A lower rank takes precedence. Within one rank, the deeper file does.
    rank: usize,
    is_from_git: bool,
    folder: PathBuf,
    rules: Vec<Rule>,
}

/// The ignore files that apply in one folder, in order of precedence.
#[derive(Clone, Default)]
pub struct Ignores {
    files: Vec<Rc<RuleFile>>,
    is_in_repository: bool,
}

impl Ignores {
    /// Adds the rules of `folder`. `has` says whether the folder has an entry with a given name.
    pub fn enter(
        &mut self,
        folder: &Path,
        names: &[&str],
        has: &dyn Fn(&str) -> bool,
        environment: &Environment,
    ) {
        if names.is_empty() {
            return;
        }
        if has(".git") {
            self.is_in_repository = true;
            self.files.retain(|file| !file.is_from_git);
            self.add(names.len(), true, folder, &folder.join(".git/info/exclude"));
            let config = Config::of_user(environment);
            if let Some(path) = config.and_then(|config| config.user_file("core.excludesfile", "ignore")) {
                self.add(names.len() + 1, true, folder, &path);
            }
        }
        for (rank, name) in names.iter().enumerate() {
            let is_from_git = *name == GITIGNORE;
            if (self.is_in_repository || !is_from_git) && has(name) {
                self.add(rank, is_from_git, folder, &folder.join(name));
            }
        }
    }

    fn add(&mut self, rank: usize, is_from_git: bool, folder: &Path, path: &Path) {
        let text = read_text(path).unwrap_or_else(|| "!*".to_owned());
        let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let rules = lines.map(|line| match line.strip_prefix('!') {
            Some(pattern) => Rule::new(pattern, true),
            None => Rule::new(line, false),
        });
        let file = RuleFile { rank, is_from_git, folder: folder.to_owned(), rules: rules.collect() };
        let position = self.files.partition_point(|other| other.rank < rank);
        self.files.insert(position, Rc::new(file));
    }

    pub fn rule_count(&self) -> usize {
        self.files.iter().map(|file| file.rules.len()).sum()
    }

    /// See [`decide`].
    pub fn decide(&self, path: &Path, is_folder: bool) -> Option<bool> {
        self.files
            .iter()
            .find_map(|file| decide(&file.rules, path.strip_prefix(&file.folder).ok()?, is_folder))
    }
}
