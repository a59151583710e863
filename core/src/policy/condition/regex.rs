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

/// The result of a match, and the work that compiling took if that will be needed again.
pub(super) struct Outcome {
    pub is_match: Result<bool, String>,
    pub compile_work: usize,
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
            return Outcome { is_match: Ok(regex.is_match(text)), compile_work: 0 };
        }

        let compiled = compile(pattern, form);
        let mut outcome = Outcome::of(&compiled, text);
        let mut cache = self.cache();
        if let Ok(regex) = compiled
            && cache.bytes < MAX_CACHED_BYTES
        {
            cache.bytes += size_of_compiled(&regex);
            cache.by_form[form as usize].insert(pattern.into(), Arc::new(regex));
            outcome.compile_work = 0;
        }
        outcome
    }
}

/// Matches a pattern that comes from the call. It is not cached, or callers could fill the cache.
pub(super) fn match_computed(pattern: &str, text: &str) -> Outcome {
    Outcome::of(&compile(pattern, Form::for_text(text)), text)
}

impl Form {
    fn for_text(text: &str) -> Self {
        if text.is_ascii() { Self::Ascii } else { Self::Unicode }
    }
}

impl Outcome {
    fn of(compiled: &Result<Regex, String>, text: &str) -> Self {
        Self {
            is_match: compiled.as_ref().map(|regex| regex.is_match(text)).map_err(String::clone),
            compile_work: WORK_PER_COMPILED_BYTE
                * compiled.as_ref().map_or(MAX_PATTERN_BYTES, size_of_compiled),
        }
    }
}

fn size_of_compiled(regex: &Regex) -> usize {
    PATTERN_OVERHEAD + regex.memory_usage()
}

fn compile(pattern: &str, form: Form) -> Result<Regex, String> {
    let build = |unicode: bool| {
        let config = Regex::config()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_PATTERN_BYTES))
            .utf8_empty(unicode);
        let syntax = syntax::Config::new().unicode(unicode).utf8(unicode);
        Regex::builder().configure(config).syntax(syntax).build(pattern).map_err(Box::new)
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
