//! `find`, and the commands to which `-exec` gives the files that it finds.
//!
//! The expression is not evaluated. The files are taken to be all those that match one of its `-name`
//! tests, or all files if the expression could also select others.

use super::listing::{Listing, Source, Tree};
use super::{Invocation, Stream};
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::files::glob;
use crate::hook::describe::files::walk::Filter;
use crate::hook::describe::lists;
use crate::hook::describe::value::is_known;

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

fn may_match_root(pattern: &str, root: &str) -> bool {
    let name = root.trim_end_matches('/').rsplit('/').next().unwrap_or(root);
    glob::matches(pattern, name) || glob::matches(&pattern.to_lowercase(), &name.to_lowercase())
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
        // A root can pass the test itself, and its name may be in none of the paths that a walk reports.
        if names.iter().any(|pattern| roots.iter().any(|root| may_match_root(pattern, root))) {
            names.clear();
        }
        let filter = Filter {
            follows_links: types.is_empty() || types.iter().any(|letter| letter != "f"),
            required_names: names,
            ..Filter::default()
        };
        let listing = Listing {
            cwd: self.cwd.clone(),
            source: Source::Find(Tree { roots, filter }),
            is_null_separated: terms.iter().any(|term| term.name == "-print0"),
        };
        for term in terms.iter().filter(|term| term.name == "-exec") {
            self.run_on_files(term.values, "{}", &listing, None);
        }
        let mut actions = terms.iter().filter(|term| term.is(ACTIONS));
        let prints_paths =
            actions.next().is_none_or(|action| action.is(&["-print", "-print0"])) && actions.next().is_none();
        self.effects.output = if prints_paths { Stream::Files(Box::new(listing)) } else { Stream::Unknown };
    }
}
