//! What the earlier commands of a line change.
//!
//! The hook sees the files as they are before the line runs. In `mv dir new && cat new/link`, it cannot
//! resolve the second path, so it must know that the first command has replaced `new`.
//!
//! Commands that run at the same time are described twice, so that each sees the changes of the others.
//! A command never sees its own changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::ignore::RIPGREP_IGNORE_FILES;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// The path is created, written or removed, but does not become a link.
    Written,
    /// Anything may now be at the path and below it, including links.
    Replaced,
    /// The repository at the path has new commits or references.
    History,
    /// The repository at the path may track other files.
    Index,
    /// In the repository at the path, a name may stand for any other commit, or an untracked file may be
    /// staged. Git's answer about what a checkout would replace then no longer holds.
    Revisions,
}

/// More changes than this cannot be reported either.
const MAX_CHANGES: usize = 512;

#[derive(Default)]
pub struct Changes {
    /// Each change, with the command that makes it.
    entries: BTreeSet<(Change, PathBuf, Author)>,
    author: Author,
}

/// A hash of a command's words.
type Author = Option<countersign_core::Digest>;

impl Changes {
    /// Sets the command that is being described, if any.
    pub fn set_author(&mut self, words: Option<&[String]>) {
        self.author = words.map(|words| countersign_core::Digest::of(words.join(" ").as_bytes()));
    }

    /// Returns false if there are too many changes to track.
    #[must_use]
    pub fn add(&mut self, change: Change, path: &Path) -> bool {
        let has_room = self.entries.len() < MAX_CHANGES;
        if has_room {
            self.entries.insert((change, path.to_owned(), self.author));
        }
        has_room
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// The paths at which other commands make `change`.
    pub fn paths(&self, change: Change) -> impl Iterator<Item = &Path> {
        let is_visible = |author: &Author| author.is_none() || *author != self.author;
        let entries = self.entries.iter().filter(move |entry| entry.0 == change && is_visible(&entry.2));
        entries.map(|entry| entry.1.as_path())
    }

    /// Whether `path` itself, or a folder above it, is changed.
    pub fn affects(&self, path: &Path) -> bool {
        self.paths(Change::Written)
            .chain(self.paths(Change::Replaced))
            .any(|changed| path.starts_with(changed))
    }

    pub fn writes_below(&self, folder: &Path) -> bool {
        self.paths(Change::Written).any(|written| written != folder && written.starts_with(folder))
    }

    /// Whether a file that was ignored may no longer be.
    pub fn affects_ignore_rules(&self) -> bool {
        let is_ignore_file = |path: &Path| {
            let name = path.file_name().unwrap_or_default();
            RIPGREP_IGNORE_FILES.iter().any(|ignore_file| name.eq_ignore_ascii_case(ignore_file))
        };
        self.paths(Change::Written).any(is_ignore_file)
    }
}
