//! Finds out which files a recursive read would reach.
//!
//! The walk is breadth first and in sorted order, so its result is repeatable and it finds shallow files
//! before its budget ends. It applies the filter only to folders and to wanted files, which are few.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::path::{Path, PathBuf};

use super::ignore::{self, Ignores, Rule};
use super::{Budget, glob};
use crate::hook::describe::environment::Environment;

const MAX_FOUND: usize = 16;
/// Opening a folder costs about as much as reading this many entries.
const FOLDER_COST: usize = 4;
const RULES_PER_UNIT: usize = 64;

/// Which files a program reads. The default is all of them, without following links.
#[derive(Clone, Default)]
pub struct Filter {
    pub skips_hidden: bool,
    pub follows_links: bool,
    /// The names of the ignore files that the program obeys.
    pub ignore_files: &'static [&'static str],
    /// ripgrep's globs, which override everything else. If any of them includes, a file must match one.
    pub globs: Vec<Rule>,
    /// Rules for the names of files. A file that matches none is read.
    pub file_rules: Vec<Rule>,
    pub skipped_folders: Vec<Rule>,
    /// If there are any, one of these patterns must match the file or a folder above it, ignoring case.
    pub required_names: Vec<String>,
}

impl Filter {
    pub fn following_links() -> Self {
        Self { follows_links: true, ..Self::default() }
    }
}

pub struct Walk<'a> {
    /// A folder whose links are resolved.
    pub root: &'a Path,
    /// The root as the program sees it, which is what its globs are matched against.
    pub shown: &'a Path,
    pub filter: &'a Filter,
    pub environment: &'a Environment,
}

#[derive(Default)]
pub struct Found {
    pub files: Vec<PathBuf>,
    /// The links that the program would follow.
    pub links: Vec<PathBuf>,
    pub is_complete: bool,
}

pub fn find(walk: &Walk, budget: &mut Budget, is_wanted: &mut dyn FnMut(&str, &str) -> bool) -> Found {
    let ignore_files = walk.filter.ignore_files;
    let mut inherited = Ignores::default();
    for folder in Vec::from_iter(walk.root.ancestors().skip(1)).into_iter().rev() {
        inherited.enter(folder, ignore_files, &|name| folder.join(name).exists(), walk.environment);
    }

    let mut found = Found::default();
    let mut queue = VecDeque::from([(walk.root.to_owned(), inherited)]);
    while let Some((folder, mut ignores)) = queue.pop_front() {
        let Some(entries) = read_folder(&folder, budget) else { return found };
        let has = |name: &str| entries.iter().any(|(entry, _)| entry == name);
        ignores.enter(&folder, ignore_files, &has, walk.environment);
        let filter_cost = (ignores.rule_count() + walk.filter.globs.len()) / RULES_PER_UNIT;

        let folder_text = folder.to_string_lossy();
        for (name, file_type) in &entries {
            let is_candidate = if file_type.is_symlink() {
                walk.filter.follows_links
            } else {
                file_type.is_dir() || is_wanted(&folder_text, &name.to_string_lossy())
            };
            if !is_candidate {
                continue;
            }
            if !budget.spend(filter_cost) || found.files.len() == MAX_FOUND {
                return found;
            }

            let path = folder.join(name);
            if file_type.is_dir() {
                if !is_opaque(&path) && walk.admits(&path, true, &ignores) {
                    queue.push_back((path, ignores.clone()));
                }
            } else if file_type.is_symlink() {
                if walk.admits(&path, path.is_dir(), &ignores) {
                    found.links.push(path);
                }
            } else if walk.admits(&path, false, &ignores) {
                found.files.push(path);
            }
        }
    }
    Found { is_complete: true, ..found }
}

/// Returns the sorted entries, or `None` if the budget ends. An unreadable folder is empty to the agent too.
pub fn read_folder(folder: &Path, budget: &mut Budget) -> Option<Vec<(OsString, FileType)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if !budget.spend(1) {
            return None;
        }
        if let Ok(file_type) = entry.file_type() {
            entries.push((entry.file_name(), file_type));
        }
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    budget.spend(FOLDER_COST).then_some(entries)
}

/// Git's objects are compressed, and the kernel's folders change all the time.
fn is_opaque(folder: &Path) -> bool {
    folder.ends_with(".git/objects")
        || ["/proc", "/sys", "/dev"].iter().any(|name| folder.as_os_str() == *name)
}

impl Walk<'_> {
    fn admits(&self, path: &Path, is_folder: bool, ignores: &Ignores) -> bool {
        let filter = self.filter;
        let shown = self.shown.join(path.strip_prefix(self.root).unwrap_or(path));
        if let Some(is_included) = ignore::decide(&filter.globs, &shown, is_folder) {
            return is_included;
        }

        let name_rules = if is_folder { &filter.skipped_folders } else { &filter.file_rules };
        if ignore::decide(name_rules, &shown, is_folder) == Some(false) {
            return false;
        }
        if !is_folder && (filter.globs.iter().any(|rule| rule.includes) || !self.has_required_name(&shown)) {
            return false;
        }

        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        ignores.decide(path, is_folder).unwrap_or(!(filter.skips_hidden && is_hidden))
    }

    fn has_required_name(&self, shown: &Path) -> bool {
        let path = shown.to_string_lossy();
        let is_match = |pattern: &String, name: &str| {
            !glob::is_supported(pattern)
                || glob::matches(pattern, name)
                || glob::matches(&pattern.to_lowercase(), &name.to_lowercase())
        };
        let patterns = &self.filter.required_names;
        patterns.is_empty()
            || patterns.iter().any(|pattern| path.split('/').any(|name| is_match(pattern, name)))
    }
}
