//! Matches wildcards and expands braces. In a pattern, a backslash makes the next character literal.
//!
//! Patterns are matched directly, because compiling them would take longer than the few matches that a
//! call needs. Matching backtracks only to the latest `*`, so its cost is at most quadratic.

use crate::hook::describe::value::is_number;

const MAX_PATTERN_BYTES: usize = 512;
const MAX_ALTERNATIVES: usize = 256;

/// Whether `pattern` is short enough, and has no class such as `[[:alpha:]]`.
pub fn is_supported(pattern: &str) -> bool {
    pattern.len() <= MAX_PATTERN_BYTES
        && !["[:", "[=", "[."].iter().any(|class| is_in_brackets(pattern, class))
}

fn is_in_brackets(pattern: &str, text: &str) -> bool {
    pattern.split_once('[').is_some_and(|(_, rest)| rest.contains(text))
}

pub fn has_wildcard(pattern: &str) -> bool {
    let mut is_class_open = false;
    unescaped(pattern).any(|(_, letter)| {
        is_class_open |= letter == '[';
        matches!(letter, '*' | '?') || (letter == ']' && is_class_open)
    })
}

pub fn escape(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for letter in text.chars() {
        if "\\*?[]{},~!^-".contains(letter) {
            pattern.push('\\');
        }
        pattern.push(letter);
    }
    pattern
}

pub fn unescape(pattern: &str) -> String {
    let mut letters = pattern.chars();
    let next =
        || letters.next().and_then(|letter| if letter == '\\' { letters.next() } else { Some(letter) });
    std::iter::from_fn(next).collect()
}

/// The characters that keep their special meaning, with their offsets.
fn unescaped(pattern: &str) -> impl Iterator<Item = (usize, char)> {
    let mut is_escaped = false;
    pattern.char_indices().filter(move |(_, letter)| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && *letter == '\\';
        !was_escaped && !is_escaped
    })
}

/// Matches one name against `*`, `?` and `[…]`.
pub fn matches(mut pattern: &str, mut name: &str) -> bool {
    let mut latest_star = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            latest_star = Some((rest, name));
            continue;
        }
        let Some((letter, rest_of_name)) = split_first(name) else { return pattern.is_empty() };
        if let Some(rest) = match_letter(pattern, letter) {
            (pattern, name) = (rest, rest_of_name);
            continue;
        }

        // Let the latest star take one more letter.
        let Some((after_star, tried)) = latest_star else { return false };
        pattern = after_star;
        name = split_first(tried).map_or("", |(_, rest)| rest);
        latest_star = Some((pattern, name));
    }
}

/// Matches a path's components. The pattern `**` stands for any number of them.
pub fn matches_path(patterns: &[String], names: &[&str]) -> bool {
    // `reached[n]` is whether the patterns so far can match the first `n` names.
    let mut reached = vec![false; names.len() + 1];
    reached[0] = true;
    for pattern in patterns {
        if pattern == "**" {
            for count in 1..=names.len() {
                reached[count] |= reached[count - 1];
            }
        } else {
            for count in (1..=names.len()).rev() {
                reached[count] = reached[count - 1] && matches(pattern, names[count - 1]);
            }
            reached[0] = false;
        }
    }
    reached[names.len()]
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut letters = text.chars();
    Some((letters.next()?, letters.as_str()))
}

fn split_literal(pattern: &str) -> Option<(char, &str)> {
    split_first(pattern.strip_prefix('\\').unwrap_or(pattern))
}

/// Returns the rest of `pattern` if its first element matches `letter`.
fn match_letter(pattern: &str, letter: char) -> Option<&str> {
    if let Some(rest) = pattern.strip_prefix('?') {
        return Some(rest);
    }
    if let Some((is_match, rest)) = pattern.strip_prefix('[').and_then(|class| match_class(class, letter)) {
        return is_match.then_some(rest);
    }
    split_literal(pattern).filter(|(literal, _)| *literal == letter).map(|(_, rest)| rest)
}

/// Returns `None` if the class is not closed, which makes its bracket literal.
fn match_class(class: &str, letter: char) -> Option<(bool, &str)> {
    let negated = class.strip_prefix(['!', '^']);
    let mut rest = negated.unwrap_or(class);
    let mut is_member = false;
    loop {
        let (low, after_low) = split_literal(rest)?;
        let range_end = after_low.strip_prefix('-').filter(|end| !end.starts_with(']'));
        let (high, after_high) = range_end.map_or(Some((low, after_low)), split_literal)?;
        is_member |= (low..=high).contains(&letter);
        rest = after_high;
        if let Some(after_class) = rest.strip_prefix(']') {
            return Some((is_member != negated.is_some(), after_class));
        }
    }
}

/// Expands `{a,b}` and `{1..3}`. Returns `None` if there are too many results, or if shells could disagree.
pub fn expand_braces(pattern: &str) -> Option<Vec<String>> {
    if pattern.len() > MAX_PATTERN_BYTES && unescaped(pattern).any(|(_, letter)| letter == '{') {
        return None;
    }
    let mut expanded = Vec::new();
    let mut pending = vec![pattern.to_owned()];
    while let Some(pattern) = pending.pop() {
        match split_braces(&pattern)? {
            Some(alternatives) => pending.extend(alternatives.into_iter().rev()),
            None => expanded.push(pattern),
        }
        if expanded.len() + pending.len() > MAX_ALTERNATIVES {
            return None;
        }
    }
    Some(expanded)
}

/// Expands the first braces that hold a list or a range. The inner `None` means that there are none.
fn split_braces(pattern: &str) -> Option<Option<Vec<String>>> {
    let marks = Vec::from_iter(unescaped(pattern).filter(|(_, letter)| "{,}".contains(*letter)));
    for (position, &(open, _)) in marks.iter().enumerate().filter(|(_, mark)| mark.1 == '{') {
        let mut depth = 0;
        let mut boundaries = vec![open];
        for &(offset, letter) in &marks[position + 1..] {
            match letter {
                '{' => depth += 1,
                '}' if depth > 0 => depth -= 1,
                _ if depth > 0 => {}
                ',' => boundaries.push(offset),
                _ => {
                    boundaries.push(offset);
                    let pieces =
                        Vec::from_iter(boundaries.windows(2).map(|pair| &pattern[pair[0] + 1..pair[1]]));
                    let pieces = match pieces[..] {
                        [single] if single.contains("..") => expand_range(single)?,
                        // bash reads `{a},b}` as a list, but other shells do not.
                        [_] if pattern[offset..].contains(',') => return None,
                        [_] => break,
                        _ => pieces.into_iter().map(str::to_owned).collect(),
                    };
                    let (before, after) = (&pattern[..open], &pattern[offset + 1..]);
                    return Some(Some(
                        pieces.iter().map(|piece| format!("{before}{piece}{after}")).collect(),
                    ));
                }
            }
        }
    }
    Some(None)
}

fn expand_range(range: &str) -> Option<Vec<String>> {
    let parse = |text: &str| {
        let is_plain = is_number(text) && (text == "0" || !text.starts_with('0'));
        text.parse::<u8>().ok().filter(|_| is_plain)
    };
    let (first, last) = range.split_once("..")?;
    let (first, last) = (parse(first)?, parse(last)?);
    (first <= last).then(|| (first..=last).map(|number| number.to_string()).collect())
}
