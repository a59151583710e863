//! Lists of files that one command prints and another takes as its operands.
//!
//! In `rg -l old | xargs sed -i s/old/new/`, the hook cannot know which files match, but it knows which
//! files `rg` could print. The second command is described once with a placeholder as its operand, and what
//! it does to the placeholder is then recorded for all of those files. That is sound only if:
//!
//! - the first command prints nothing but names, and each filter in between prints only whole lines of them;
//! - the second command treats all of its files alike;
//! - no name is split, expanded or taken for a flag on the way.

use std::path::{Path, PathBuf};

use super::arguments::Arguments;
use super::git::GitListing;
use super::{Effects, Invocation, Stream};
use crate::hook::describe::changes::Change;
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::files::ignore::RIPGREP_IGNORE_FILES;
use crate::hook::describe::files::sensitive;
use crate::hook::describe::files::walk::Filter;
use crate::hook::describe::inspector::{CHANGED_REASON, shown_root};
use crate::hook::describe::lists;
use crate::hook::describe::value::{UNKNOWN_WORDS, is_known};

/// Stands for the listed files while the command that gets them is described.
pub const PLACEHOLDER: &str = "/dev/null";

const ODD_NAME_REASON: &str = "The name of a listed file could be split, expanded or taken for a flag";
/// Besides spaces, the characters that are special to xargs or to Perl's `open`.
const SPECIAL_TO_XARGS: &str = "'\"\\|<>";
const SPECIAL_TO_SHELL: &str = "'\"\\|<>*?[(";

/// The files whose names a command may print. It may print fewer.
#[derive(Clone)]
pub struct Listing {
    pub cwd: PathBuf,
    pub source: Source,
    pub is_null_separated: bool,
}

#[derive(Clone)]
pub enum Source {
    Find(Tree),
    /// Unlike `find`, a search may print a name with no folder before it.
    Search(Tree),
    Git(GitListing),
}

#[derive(Clone)]
pub struct Tree {
    pub roots: Vec<String>,
    pub filter: Filter,
}

/// Whether `program` does the same to each of the files that follow its other arguments.
pub fn takes_listing(program: &str) -> bool {
    lists::is_listed("file programs", program)
}

fn is_odd_name(path: &str, special: &str) -> bool {
    let is_odd = |letter: char| {
        letter.is_whitespace()
            || letter.is_control()
            || letter == char::REPLACEMENT_CHARACTER
            || special.contains(letter)
    };
    path.contains(is_odd) || path.split('/').any(|name| name.starts_with('-'))
}

impl Invocation<'_, '_> {
    /// Describes `words` followed by an unquoted `$(…)` that prints `listing`.
    pub fn describe_with_listing(mut self, words: &[String], listing: &Listing) -> Effects {
        let mut words = words.to_vec();
        if listing.cwd == self.cwd && !listing.is_null_separated {
            words.push("{}".to_owned());
            self.run_on_files(&words, "{}", listing, Some(SPECIAL_TO_SHELL));
        } else {
            words.push(UNKNOWN_WORDS.into());
            self.require_known(false);
            self.run(&words);
        }
        self.effects.output = Stream::Unknown;
        self.effects
    }

    pub(super) fn xargs(&mut self, arguments: &Arguments) {
        let mut words = arguments.operands.clone();
        if words.is_empty() {
            return;
        }
        let marker = arguments.values("-I").last();
        let is_null_separated = arguments.has("-0,--null");
        match std::mem::replace(&mut self.input, Stream::Inherited) {
            Stream::Files(listing)
                if listing.cwd == self.cwd && listing.is_null_separated == is_null_separated =>
            {
                words.extend(marker.is_none().then(|| "{}".to_owned()));
                let keeps_names = is_null_separated && matches!(listing.source, Source::Find(_));
                let special = (!keeps_names).then_some(SPECIAL_TO_XARGS);
                self.run_on_files(&words, marker.unwrap_or("{}"), &listing, special);
            }
            _ => {
                words.push(UNKNOWN_WORDS.into());
                self.require_known(false);
                self.run(&words);
            }
        }
        self.effects.output = Stream::Unknown;
    }

    /// Passes on a listing, for a filter that prints whole lines of its input if it has only `flags`.
    pub(super) fn select_lines(&mut self, arguments: &Arguments, flags: &str) {
        if matches!(&self.input, Stream::Files(listing) if !listing.is_null_separated)
            && arguments.has_only(flags)
        {
            self.effects.output = self.input.clone();
        }
    }

    /// Describes the command `words`, in which `marker` stands for the files of `listing`. `special` has the
    /// characters that a name must not have, unless names reach the command unchanged.
    pub(super) fn run_on_files(
        &mut self,
        words: &[String],
        marker: &str,
        listing: &Listing,
        special: Option<&str>,
    ) {
        let program = words.first().map_or("", String::as_str);
        let is_marker_last = words
            .split_last()
            .is_some_and(|(last, others)| last == marker && !others.iter().any(|word| word.contains(marker)));
        if !takes_listing(program) || !is_marker_last {
            self.raise(Kind::Unknown);
        }
        self.input = Stream::Inherited;
        let with_placeholder =
            |word: &String| if word == marker { PLACEHOLDER.to_owned() } else { word.clone() };
        let words = Vec::from_iter(words.iter().map(with_placeholder));

        let access = if program == "rm" {
            self.run(&words[..words.len() - usize::from(is_marker_last)]);
            Access::Delete
        } else {
            self.run(&words);
            if self.writes_placeholder { Access::Write } else { Access::Read }
        };
        // The command may also run with no files, and then a search reads the whole folder.
        if (program.ends_with("grep") || program == "rg") && is_marker_last {
            self.run(&words[..words.len() - 1]);
        }
        if access == Access::Write {
            self.raise(Kind::Edit);
        }

        let special = special.or((program == "perl").then_some(SPECIAL_TO_XARGS));
        match &listing.source {
            Source::Find(tree) | Source::Search(tree) => self.access_listed_tree(tree, access, special),
            Source::Git(git_listing) => self.access_listed_by_git(git_listing, access, special),
        }
    }

    fn access_listed_tree(&mut self, tree: &Tree, access: Access, special: Option<&str>) {
        for root in &tree.roots {
            if !is_known(root) {
                self.require_known(false);
                continue;
            }
            if let Some(special) = special {
                self.require_plain_names(root, &tree.filter, special);
            }
            if access == Access::Delete {
                self.inspector.access_tree(&self.cwd.join(root), Access::Delete);
                continue;
            }
            self.inspector.search(&self.cwd, Path::new(root), &tree.filter);
            if access == Access::Write {
                self.write_below(root, &tree.filter);
            }
        }
    }

    fn access_listed_by_git(&mut self, listing: &GitListing, access: Access, special: Option<&str>) {
        for file in self.listed_by_git(listing) {
            // git prints escapes in place of the letters that are not ASCII.
            if !file.is_ascii() || is_odd_name(&file, special.unwrap_or_default()) {
                self.inspector.unknown(ODD_NAME_REASON);
            }
            if !self.inspector.spend(1) {
                return;
            }
            if access != Access::Delete {
                self.inspector.search(&self.cwd, Path::new(&file), &Filter::following_links());
            }
            if access != Access::Read {
                self.access(&file, access);
            }
        }
    }

    /// Records a write of `root`, and of each file below it that a rule or a later command depends on.
    fn write_below(&mut self, root: &str, filter: &Filter) {
        let path = self.cwd.join(root);
        if !path.is_dir() {
            self.access(root, Access::Write);
            return;
        }

        let real = self.inspector.access_tree(&path, Access::Write);
        let project = self.inspector.project.clone().unwrap_or_default();
        let shown = shown_root(&self.cwd, Path::new(root));
        let found = self.inspector.walk(&real, shown, filter, &mut |folder, name| {
            let file = Path::new(folder).join(name);
            sensitive::runs_code(file.strip_prefix(&project).unwrap_or(&file))
                || RIPGREP_IGNORE_FILES.iter().any(|ignore_file| name.eq_ignore_ascii_case(ignore_file))
        });
        for file in &found.files {
            self.inspector.access(file, Access::Write);
        }
        for link in &found.links {
            // A search may go on into a linked folder, which this walk has not examined.
            if link.is_dir() {
                self.raise(Kind::Unknown);
            }
            self.inspector.access(link, Access::Write);
        }
    }

    /// xargs and the shell split a list at spaces, so they take a file called `a .env` for two other files.
    fn require_plain_names(&mut self, root: &str, filter: &Filter, special: &str) {
        let real = self.inspector.real_path(&self.cwd.join(root));
        let is_odd_below = |path: &Path| {
            path.strip_prefix(&real).is_ok_and(|rest| is_odd_name(&rest.to_string_lossy(), special))
        };
        if self.inspector.changes.paths(Change::Written).any(is_odd_below) {
            self.inspector.unknown(CHANGED_REASON);
        }

        let with_links = Filter { follows_links: true, ..filter.clone() };
        let shown = shown_root(&self.cwd, Path::new(root));
        let found = self.inspector.walk(&real, shown, &with_links, &mut |folder, name| {
            is_odd_name(name, special) || is_odd_below(Path::new(folder))
        });
        if is_odd_name(root, special)
            || !found.files.is_empty()
            || found.links.iter().any(|link| is_odd_below(link))
        {
            self.inspector.unknown(ODD_NAME_REASON);
        }
    }
}
