//! Expands words as the shell will: variables, substitutions, braces, `~` and wildcards.
//!
//! A word is first turned into a pattern in which all that was quoted or substituted is escaped.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;

use super::syntax::{Content, Word};
use super::{Interpreter, State};
use crate::hook::describe::changes::Change;
use crate::hook::describe::files::{glob, walk};
use crate::hook::describe::inspector::TOO_LARGE_REASON;
use crate::hook::describe::lists;
use crate::hook::describe::programs::{Listing, Stream, takes_listing};
use crate::hook::describe::value::{UNKNOWN_TEXT, UNKNOWN_WORDS, is_known};

const MAX_WORDS: usize = 4096;
/// How many bytes of expanded text cost one unit of the inspector's budget.
const BYTES_PER_UNIT: usize = 32;

#[derive(Default)]
pub struct ExpandedCommand {
    pub words: Vec<String>,
    /// The files that follow the words, as in `wc -l $(git ls-files)`.
    pub listing: Option<Box<Listing>>,
}

impl Interpreter<'_, '_> {
    pub(super) fn expand_command(&mut self, words: &[Word], state: &State) -> ExpandedCommand {
        let (last, others) = match words {
            [others @ .., last] if !others.is_empty() => (last, others),
            _ => return ExpandedCommand { words: self.expand_words(words, state), listing: None },
        };
        let mut words = self.expand_words(others, state);
        // `echo` prints unknown words as harmlessly as known ones.
        if words.first().is_some_and(|program| takes_listing(program) && program != "echo")
            && let [part] = &last[..]
            && !part.is_quoted
            && let Content::Substitution(script) = &part.content
            && let Stream::Files(listing) =
                self.run_script(script, vec![state.clone()], &Stream::Inherited).output
        {
            return ExpandedCommand { words, listing: Some(listing) };
        }
        words.extend(self.expand_word(last, state));
        self.limit_words(&mut words);
        ExpandedCommand { words, listing: None }
    }

    /// Returns whether there were too many words.
    fn limit_words(&mut self, words: &mut Vec<String>) -> bool {
        let is_too_long = words.len() > MAX_WORDS;
        if is_too_long {
            self.inspector.unknown(TOO_LARGE_REASON);
            words.truncate(MAX_WORDS);
        }
        is_too_long
    }

    pub(super) fn expand_words(&mut self, words: &[Word], state: &State) -> Vec<String> {
        let mut expanded = Vec::new();
        for word in words {
            expanded.extend(self.expand_word(word, state));
            if self.limit_words(&mut expanded) {
                break;
            }
        }
        expanded
    }

    /// Expands the values in order. To each of them, the variables that were set before it are unknown.
    pub(super) fn expand_assignments(
        &mut self,
        assignments: &[(String, Word)],
        state: &State,
    ) -> Vec<(String, String)> {
        let mut state = Cow::Borrowed(state);
        let mut expanded = Vec::new();
        for (name, value) in assignments {
            expanded.push((name.clone(), self.expand_whole(value, &state)));
            state.to_mut().variables.insert(name.clone(), UNKNOWN_WORDS.into());
        }
        expanded
    }

    /// Expands a word that is neither split nor matched against files, such as an assignment's value.
    pub(super) fn expand_whole(&mut self, word: &Word, state: &State) -> String {
        let mut value = String::new();
        for part in word {
            let text = self.value_of(&part.content, state);
            if part.is_quoted || !matches!(part.content, Content::Text(_)) {
                value += &glob::escape(&text);
            } else if text.contains(":~") {
                value.push(UNKNOWN_TEXT);
            } else {
                value += &text;
            }
        }
        glob::unescape(&self.expand_tilde(value))
    }

    fn expand_word(&mut self, word: &Word, state: &State) -> Vec<String> {
        let mut pattern = String::new();
        for part in word {
            let value = self.value_of(&part.content, state);
            if part.is_quoted {
                pattern += &glob::escape(&value.replace(UNKNOWN_WORDS, "\0"));
            } else if matches!(part.content, Content::Text(_)) {
                pattern += &value;
            } else if is_known(&value) && !value.contains([' ', '\t', '\n', '*', '?', '[', '\\']) {
                pattern += &glob::escape(&value);
            } else {
                // bash would split this and match it against files, and zsh would not.
                pattern.push(UNKNOWN_WORDS);
            }
        }

        let Some(alternatives) = glob::expand_braces(&pattern) else {
            self.inspector.unknown("The hook cannot tell what a word in braces expands to");
            return vec![UNKNOWN_WORDS.into()];
        };
        let has_quotes = word.iter().any(|part| part.is_quoted);
        let starts_plainly = word.first().is_some_and(|part| !part.is_quoted);
        let mut values = Vec::new();
        for pattern in alternatives.into_iter().filter(|pattern| has_quotes || !pattern.is_empty()) {
            if !self.inspector.spend(1) {
                break;
            }
            let pattern = if starts_plainly { self.expand_tilde(pattern) } else { pattern };
            if !glob::has_wildcard(&pattern) {
                values.push(glob::unescape(&pattern));
                continue;
            }
            match self.match_files(&pattern, &state.cwd) {
                Some(matches) if matches.is_empty() => values.push(glob::unescape(&pattern)),
                Some(matches) => values.extend(matches),
                None => values.push(UNKNOWN_WORDS.into()),
            }
        }
        values
    }

    fn expand_tilde(&self, pattern: String) -> String {
        let Some(rest) = pattern.strip_prefix('~') else { return pattern };
        match self.inspector.environment.home.as_ref().and_then(|home| home.to_str()) {
            Some(home) if rest.is_empty() || rest.starts_with('/') => glob::escape(home) + rest,
            _ => format!("{UNKNOWN_TEXT}{rest}"),
        }
    }

    fn value_of(&mut self, content: &Content, state: &State) -> String {
        let value = match content {
            Content::Text(text) => text.clone(),
            Content::Variable(name) => self.variable(name, state),
            Content::Substitution(script) => {
                match self.run_script(script, vec![state.clone()], &Stream::Inherited).output {
                    Stream::Text(text) => text.trim_end_matches('\n').to_owned(),
                    _ => UNKNOWN_TEXT.into(),
                }
            }
            Content::Process(script) => {
                self.has_background = true;
                self.run_script(script, vec![state.clone()], &Stream::Inherited);
                "/dev/stdin".to_owned()
            }
            Content::Unknown => UNKNOWN_TEXT.into(),
        };
        if self.inspector.spend(value.len() / BYTES_PER_UNIT) { value } else { UNKNOWN_WORDS.into() }
    }

    fn variable(&mut self, name: &str, state: &State) -> String {
        let path = match name {
            _ if state.variables.contains_key(name) => return state.variables[name].clone(),
            "HOME" => self.inspector.environment.home.as_deref(),
            "PWD" => Some(state.cwd.as_path()),
            _ => None,
        };
        if !lists::is_listed("public variables", name) {
            self.expands_secret |= lists::is_listed("secret variables", &name.to_ascii_uppercase());
            self.inspector.unknown("The line uses a variable that may hold a secret");
        }
        path.and_then(Path::to_str).map_or(UNKNOWN_TEXT.into(), str::to_owned)
    }

    /// The paths that `pattern` matches in any shell, or `None` if that is not known.
    fn match_files(&mut self, pattern: &str, cwd: &Path) -> Option<Vec<String>> {
        if !is_known(pattern) || !glob::is_supported(pattern) {
            return None;
        }
        let (folders, last) = pattern.split_at(pattern.rfind('/').map_or(0, |slash| slash + 1));

        // Each prefix is empty, or ends in a slash.
        let mut prefixes = vec![String::new()];
        for part in folders.split_terminator('/') {
            let matches = self.match_names(&prefixes, part, cwd)?;
            let mut next = Vec::from_iter(matches.into_iter().map(|path| path + "/"));
            if part == "**" {
                // zsh goes any number of folders deep.
                next.append(&mut prefixes);
                next = self.with_subfolders(next, cwd)?;
            }
            prefixes = next;
        }

        let mut paths = self.match_names(&prefixes, last, cwd)?;
        if !glob::has_wildcard(last) {
            paths.retain(|path| self.may_exist(&cwd.join(path)));
        }
        // The real order depends on the locale. Secrets go last, so that none is taken for a search pattern.
        paths.sort_by_cached_key(|path| (self.inspector.secrets.is_secret(&cwd.join(path)), path.clone()));
        Some(paths)
    }

    fn may_exist(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok() || self.inspector.changes.affects(path)
    }

    fn with_subfolders(&mut self, mut pending: Vec<String>, cwd: &Path) -> Option<Vec<String>> {
        let mut folders = BTreeSet::new();
        while let Some(prefix) = pending.pop() {
            let path = cwd.join(prefix.trim_end_matches('/'));
            if path.is_file() || !folders.insert(prefix.clone()) || path.is_symlink() {
                continue;
            }
            pending.extend(self.match_names(&[prefix], "*", cwd)?.into_iter().map(|path| path + "/"));
        }
        Some(Vec::from_iter(folders))
    }

    /// Appends to each prefix each name in that folder that `pattern` matches.
    fn match_names(&mut self, prefixes: &[String], pattern: &str, cwd: &Path) -> Option<Vec<String>> {
        if !glob::has_wildcard(pattern) {
            return Some(prefixes.iter().map(|prefix| prefix.clone() + &glob::unescape(pattern)).collect());
        }
        let matches_hidden = pattern.starts_with('.') || pattern.starts_with("\\.");
        let mut paths = Vec::new();
        for prefix in prefixes {
            let names = self.names_in(&cwd.join(prefix))?;
            let visible = names.iter().filter(|name| matches_hidden || !name.starts_with('.'));
            paths.extend(
                visible.filter(|name| glob::matches(pattern, name)).map(|name| format!("{prefix}{name}")),
            );
        }
        let is_usable =
            paths.len() <= MAX_WORDS && !paths.iter().any(|path| path.contains(char::REPLACEMENT_CHARACTER));
        is_usable.then_some(paths)
    }

    /// The names in `folder`, with those that the line creates. Older shells also match `..`.
    fn names_in(&mut self, folder: &Path) -> Option<BTreeSet<String>> {
        let real = self.inspector.locate(folder, true).real;
        let entries = walk::read_folder(&real, &mut self.inspector.budget)?;
        let changes = &self.inspector.changes;
        if changes.paths(Change::Replaced).any(|replaced| real.starts_with(replaced)) {
            return None;
        }
        let created =
            changes.paths(Change::Written).filter_map(|path| path.strip_prefix(&real).ok()?.iter().next());
        let names = entries.iter().map(|(name, _)| name.as_os_str()).chain(created);
        Some(names.map(|name| name.to_string_lossy().into_owned()).chain(["..".to_owned()]).collect())
    }
}
