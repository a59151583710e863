//! `find`, and the commands to which `find -exec` or `xargs` gives the files that it finds.
//!
//! The expression is not evaluated. The files are taken to be all those that match one of its `-name`
//! tests, or all files if the expression could also select others.

use std::path::{Path, PathBuf};

use super::arguments::Arguments;
use super::{Invocation, Stream};
use crate::hook::describe::changes::Change;
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::files::glob;
use crate::hook::describe::files::walk::Filter;
use crate::hook::describe::inspector::CHANGED_REASON;
use crate::hook::describe::lists;
use crate::hook::describe::value::{UNKNOWN_WORDS, is_known};

/// Stands for the found files while the command that gets them is described.
const PLACEHOLDER: &str = "/dev/null";

#[derive(Clone)]
pub struct Listing {
    cwd: PathBuf,
    roots: Vec<String>,
    /// Patterns for the names of the files. None means all files.
    names: Vec<String>,
    includes_links: bool,
    is_null_separated: bool,
}

/// A test or an action, with its value if it has one.
struct Term<'a> {
    name: &'a str,
    values: &'a [String],
}

impl Term<'_> {
    fn is(&self, names: &[&str]) -> bool {
        names.contains(&self.name)
    }
}

const NAME_TESTS: &[&str] = &["-name", "-iname"];
const NEGATIONS: &[&str] = &["!", "-not"];
const ALTERNATIVES: &[&str] = &["-o", "-or"];
const ACTIONS: &[&str] = &["-exec", "-print", "-print0", "-printf", "-ls"];

/// Returns `None` if the expression has a term that is not on the allow-list.
fn parse_expression(mut words: &[String]) -> Option<Vec<Term<'_>>> {
    let mut terms = Vec::new();
    while let Some((name, rest)) = words.split_first() {
        let (count, terminators) = if name == "-exec" {
            let is_end =
                |at: &usize| rest[*at] == ";" || (rest[*at] == "+" && *at > 0 && rest[at - 1] == "{}");
            ((0..rest.len()).find(is_end)?, 1)
        } else if lists::is_listed("find tests", name) {
            (1, 0)
        } else if name == "-delete" || lists::is_listed("find switches", name) {
            (0, 0)
        } else {
            return None;
        };
        terms.push(Term { name, values: rest.get(..count)? });
        words = &rest[count + terminators..];
    }
    Some(terms)
}

/// The values of the tests among `tests` that come before the first action, provided that every file
/// which reaches an action has passed one of those tests.
fn required_values(terms: &[Term], tests: &[&str]) -> Vec<String> {
    let is_passed = |at: usize| {
        terms.get(at).is_some_and(|term| term.is(tests)) && (at == 0 || !terms[at - 1].is(NEGATIONS))
    };
    let first_action = terms.iter().position(|term| term.is(ACTIONS)).unwrap_or(terms.len());
    let is_simple = terms.iter().enumerate().all(|(at, term)| {
        let negates_group =
            term.is(NEGATIONS) && terms.get(at + 1).is_some_and(|next| next.is(&["(", "!", "-not"]));
        let joins_tests = at > 0 && at < first_action && is_passed(at - 1) && is_passed(at + 1);
        !negates_group && (!term.is(ALTERNATIVES) || joins_tests)
    });
    let passed = (0..first_action).filter(|at| is_simple && is_passed(*at));
    passed.flat_map(|at| terms[at].values).cloned().collect()
}

impl Invocation<'_, '_> {
    pub(super) fn find(&mut self, words: &[String]) {
        self.require_known(words.iter().all(|word| is_known(word)));
        let is_root = |word: &&String| !word.starts_with('-') && !matches!(word.as_str(), "(" | "!");
        let (roots, expression) = words.split_at(words.iter().take_while(is_root).count());
        let Some(terms) = parse_expression(expression) else { return self.give_up(words) };
        let roots = if roots.is_empty() { vec![".".to_owned()] } else { roots.to_vec() };

        let deletes = terms.iter().any(|term| term.name == "-delete");
        if deletes {
            self.raise(Kind::Discard);
        }
        for root in &roots {
            self.inspector
                .access_tree(&self.cwd.join(root), if deletes { Access::Delete } else { Access::List });
        }

        let types = required_values(&terms, &["-type"]);
        let mut names = required_values(&terms, NAME_TESTS);
        // The name of the root `.` is in none of the paths that a walk reports.
        if names.iter().any(|pattern| glob::matches(pattern, ".")) {
            names.clear();
        }
        let listing = Listing {
            cwd: self.cwd.clone(),
            roots,
            names,
            includes_links: types.is_empty() || types.iter().any(|letter| letter != "f"),
            is_null_separated: terms.iter().any(|term| term.name == "-print0"),
        };
        for term in terms.iter().filter(|term| term.name == "-exec") {
            self.run_on_files(term.values, "{}", &listing);
        }
        let mut actions = terms.iter().filter(|term| term.is(ACTIONS));
        let prints_paths =
            actions.next().is_none_or(|action| action.is(&["-print", "-print0"])) && actions.next().is_none();
        self.effects.output = if prints_paths { Stream::Files(listing) } else { Stream::Unknown };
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
                self.run_on_files(&words, marker.unwrap_or("{}"), &listing);
                if !is_null_separated {
                    self.require_plain_names(&listing);
                }
            }
            _ => {
                words.push(UNKNOWN_WORDS.into());
                self.require_known(false);
                self.run(&words);
            }
        }
        self.effects.output = Stream::Unknown;
    }

    /// Describes the command `words`, in which `marker` stands for the files of `listing`.
    fn run_on_files(&mut self, words: &[String], marker: &str, listing: &Listing) {
        let is_reader = words.first().is_some_and(|program| lists::is_listed("file readers", program));
        let is_marker_last = words
            .split_last()
            .is_some_and(|(last, others)| last == marker && !others.iter().any(|word| word.contains(marker)));
        if !is_reader || !is_marker_last {
            self.raise(Kind::Unknown);
        }
        self.input = Stream::Inherited;
        let with_placeholder =
            |word: &String| if word == marker { PLACEHOLDER.to_owned() } else { word.clone() };
        let words = Vec::from_iter(words.iter().map(with_placeholder));
        if words.first().is_some_and(|program| program == "rm") {
            for root in &listing.roots {
                self.inspector.access_tree(&self.cwd.join(root), Access::Delete);
            }
            return self.run(&words[..words.len() - usize::from(is_marker_last)]);
        }
        self.run(&words);
        // xargs also runs its command if there are no files, and then a search reads the whole folder.
        if words.first().is_some_and(|program| program.ends_with("grep") || program == "rg") && is_marker_last
        {
            self.run(&words[..words.len() - 1]);
        }

        let filter = Filter {
            follows_links: listing.includes_links,
            required_names: listing.names.clone(),
            ..Filter::default()
        };
        for root in &listing.roots {
            self.inspector.search(&self.cwd, Path::new(root), &filter);
        }
    }

    /// xargs splits its input at spaces, so it takes a file called `a .env` for two other files.
    fn require_plain_names(&mut self, listing: &Listing) {
        let is_odd =
            |text: &str| text.contains(|letter: char| letter.is_whitespace() || "'\"\\".contains(letter));
        let filter =
            Filter { follows_links: true, required_names: listing.names.clone(), ..Filter::default() };
        for root in &listing.roots {
            let real = self.inspector.real_path(&self.cwd.join(root));
            let is_odd_below =
                |path: &Path| path.strip_prefix(&real).is_ok_and(|rest| is_odd(&rest.to_string_lossy()));
            if self.inspector.changes.paths(Change::Written).any(is_odd_below) {
                self.inspector.unknown(CHANGED_REASON);
            }
            let found = self.inspector.walk(&real, Path::new(root), &filter, &mut |folder, name| {
                is_odd(name) || is_odd_below(Path::new(folder))
            });
            if is_odd(root) || !found.files.is_empty() || found.links.iter().any(|link| is_odd_below(link)) {
                self.inspector.unknown("xargs would split the name of a file");
            }
        }
    }
}
