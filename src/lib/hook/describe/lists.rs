//! Reads the named lists in the data files. Nothing is parsed until a list is needed.

use super::files::glob;

pub const FILES: &str = include_str!("data/files.txt");
const WORDS: &str = include_str!("data/words.txt");

/// The entries that follow the line `[name]` in `data`.
pub fn entries(data: &'static str, name: &str) -> impl Iterator<Item = &'static str> + use<> {
    let (_, rest) = data.split_once(&format!("\n[{name}]\n")).expect("the data file has this list");
    let lines = rest.lines().take_while(|line| !line.starts_with('['));
    lines.filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

/// The entries of a list in `words.txt`.
pub fn words(list: &str) -> impl Iterator<Item = &'static str> + use<> {
    entries(WORDS, list)
}

/// Whether a pattern of a list in `words.txt` matches `word`.
pub fn is_listed(list: &str, word: &str) -> bool {
    words(list).any(|pattern| glob::matches(pattern, word))
}
