//! The regular expressions of one policy. Each literal pattern is compiled once.
//!
//! A Unicode class is large: `\w{1,20}` takes milliseconds and a megabyte to compile. Most text is ASCII, on
//! which the ASCII form of the pattern gives the same answer at a hundredth of that cost. So a pattern has
//! two forms, and the Unicode one is compiled only when some text needs it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;

/// Once a policy's compiled patterns take this much memory, further ones are compiled for each use.
const MAX_CACHED_BYTES: usize = 64 << 20;
/// The largest compiled pattern.
const MAX_PATTERN_BYTES: usize = 10 << 20;
/// A larger pattern gets no lazy DFA, and searching a byte with it counts as this much work.
const MAX_BYTES_WITH_DFA: usize = 64 << 10;
const WORK_PER_BYTE_WITHOUT_DFA: usize = 16;
/// What a compiled pattern is taken to cost besides the memory that it reports.
const PATTERN_OVERHEAD: usize = 4 << 10;
/// Building a byte of a compiled pattern takes about as long as scanning this many bytes of text.
const WORK_PER_COMPILED_BYTE: usize = 4;

#[derive(Clone, Copy)]
enum Form {
    Ascii,
    Unicode,
}

#[derive(Default)]
pub(in crate::policy) struct Regexes(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    /// The compiled patterns of each [`Form`]. A pattern without an ASCII form has its Unicode form in both.
    by_form: [HashMap<Box<str>, Arc<Regex>>; 2],
    bytes: usize,
}

/// The result of a match, and its work beyond one scan of the text.
pub(super) struct Outcome {
    pub is_match: Result<bool, String>,
    pub work: usize,
}

impl Regexes {
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses an invalid literal pattern when the policy is set. Later it would fail on every call.
    pub(super) fn check(&self, pattern: &str) -> Result<(), String> {
        syntax::parse(pattern).map_err(|error| invalid(pattern, error))?;
        if self.cache().bytes < MAX_CACHED_BYTES {
            self.match_literal(pattern, "").is_match?;
        }
        Ok(())
    }

    /// Matches a pattern that is written in the policy.
    pub(super) fn match_literal(&self, pattern: &str, text: &str) -> Outcome {
        let form = Form::for_text(text);
        let cached = self.cache().by_form[form as usize].get(pattern).cloned();
        if let Some(regex) = cached {
            return Outcome::of_search(&regex, text);
        }

        let compiled = compile(pattern, form);
        let mut cache = self.cache();
        match compiled {
            Ok(regex) if cache.bytes < MAX_CACHED_BYTES => {
                let regex = Arc::new(regex);
                cache.bytes += size_of_compiled(&regex);
                cache.by_form[form as usize].insert(pattern.into(), regex.clone());
                drop(cache);
                Outcome::of_search(&regex, text)
            }
            compiled => {
                drop(cache);
                Outcome::of_single_use(compiled, text)
            }
        }
    }
}

/// Matches a pattern that comes from the call. It is not cached, or callers could fill the cache.
pub(super) fn match_computed(pattern: &str, text: &str) -> Outcome {
    Outcome::of_single_use(compile(pattern, Form::for_text(text)), text)
}

impl Form {
    fn for_text(text: &str) -> Self {
        if text.is_ascii() { Self::Ascii } else { Self::Unicode }
    }
}

impl Outcome {
    fn of_search(regex: &Regex, text: &str) -> Self {
        let work = if regex.get_config().get_hybrid() { 0 } else { WORK_PER_BYTE_WITHOUT_DFA * text.len() };
        Self { is_match: Ok(regex.is_match(text)), work }
    }

    /// Includes the work of compiling, which the next use will have to do again.
    fn of_single_use(compiled: Result<Regex, String>, text: &str) -> Self {
        match compiled {
            Ok(regex) => {
                let search = Self::of_search(&regex, text);
                Self { work: search.work + WORK_PER_COMPILED_BYTE * size_of_compiled(&regex), ..search }
            }
            Err(cause) => Self { is_match: Err(cause), work: WORK_PER_COMPILED_BYTE * MAX_PATTERN_BYTES },
        }
    }
}

fn size_of_compiled(regex: &Regex) -> usize {
    PATTERN_OVERHEAD + regex.memory_usage()
}

fn compile(pattern: &str, form: Form) -> Result<Regex, String> {
    let build_with = |unicode: bool, lazy_dfa: bool| {
        let config = Regex::config()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_PATTERN_BYTES))
            .hybrid(lazy_dfa)
            .dfa(false)
            .utf8_empty(unicode);
        let syntax = syntax::Config::new().unicode(unicode).utf8(unicode);
        Regex::builder().configure(config).syntax(syntax).build(pattern).map_err(Box::new)
    };
    // A lazy DFA searches long texts much faster, but triples the size.
    let build = |unicode: bool| match build_with(unicode, false) {
        Ok(plain) if plain.memory_usage() <= MAX_BYTES_WITH_DFA => build_with(unicode, true),
        result => result,
    };

    // Some other letters are equal to ASCII ones when case is ignored, so a pattern that names any has no
    // ASCII form. Nor has one with a Unicode property, which does not build.
    let names_only_ascii =
        pattern.is_ascii() && !["\\u", "\\U", "\\x"].iter().any(|code| pattern.contains(code));
    if matches!(form, Form::Ascii)
        && names_only_ascii
        && let Ok(regex) = build(false)
    {
        return Ok(regex);
    }
    build(true).map_err(|error| match error.syntax_error() {
        Some(error) => invalid(pattern, error),
        None => invalid(pattern, "it is too large"),
    })
}

fn invalid(pattern: &str, cause: impl std::fmt::Display) -> String {
    format!("'{pattern}' is not a valid regex: {cause}").replace('\n', " ")
}
