//! Reads the words and redirections of one simple command, by the shell's rules for quoting.
//!
//! Anything on which bash, dash and zsh could differ dangerously makes the line inexact.

use std::ops::Range;

use super::parse::{self, Reader};
use super::syntax::{Content, Part, Redirection, Script, SimpleCommand, Word};
use crate::hook::describe::value::{is_name_letter, is_number, is_variable_name};

/// An operator comes before any that is a prefix of it.
const REDIRECTIONS: [&str; 12] = ["&>>", "&>", "<<<", "<<-", "<<", "<>", "<&", ">&", ">>", ">|", "<", ">"];
const METACHARACTERS: &str = " \t\n;&|<>()";

pub struct Lexer<'r, 't> {
    reader: &'r mut Reader<'t>,
    unread: Range<usize>,
}

impl<'r, 't> Lexer<'r, 't> {
    pub fn new(reader: &'r mut Reader<'t>, range: Range<usize>) -> Self {
        Self { reader, unread: range }
    }

    fn rest(&self) -> &'t str {
        self.reader.source.get(self.unread.clone()).unwrap_or_default()
    }

    fn take(&mut self, prefix: &str) -> bool {
        let is_next = self.rest().starts_with(prefix);
        self.unread.start += if is_next { prefix.len() } else { 0 };
        is_next
    }

    fn take_letter(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|letter| self.unread.start += letter.len_utf8())
    }

    fn take_while(&mut self, is_taken: impl Fn(char) -> bool) -> &'t str {
        let rest = self.rest();
        let length = rest.find(|letter| !is_taken(letter)).unwrap_or(rest.len());
        self.unread.start += length;
        &rest[..length]
    }

    /// Takes the text before `closer`, and the closer itself.
    fn take_until(&mut self, closer: char) -> &'t str {
        let text = self.take_while(|letter| letter != closer);
        let is_closed = self.take_letter().is_some();
        self.reader.require(is_closed);
        text
    }

    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
    }

    pub fn command(mut self) -> (SimpleCommand, Vec<Redirection>) {
        let mut command = SimpleCommand::default();
        let mut redirections = Vec::new();
        let mut written = Vec::new();
        let mut allows_words = true;
        loop {
            self.skip_blanks();
            let start = self.unread.start;
            let rest = self.rest();
            if rest.is_empty() {
                return (SimpleCommand { text: written.join(" "), ..command }, redirections);
            }
            if let Some(redirection) = self.redirection() {
                // To dash, `a &>file b` is two commands.
                allows_words &= !rest.starts_with('&');
                redirections.push(redirection);
                continue;
            }

            let name = self.take_while(is_name_letter);
            if command.words.is_empty() && is_variable_name(name) && self.take("=") {
                command.assignments.push((name.to_owned(), self.word()));
            } else {
                self.unread.start = start;
                command.words.push(self.word());
            }
            if !self.reader.require(self.unread.start > start) {
                self.take_letter();
            }
            let word = &rest[..(self.unread.start - start).min(rest.len())];
            // `{name}>file` assigns to a variable.
            let names_descriptor = word.ends_with('}') && self.rest().starts_with(['<', '>']);
            self.reader.require(allows_words && !names_descriptor && !word.starts_with('#'));
            written.push(word);
        }
    }

    fn redirection(&mut self) -> Option<Redirection> {
        let after_digits = self.rest().trim_start_matches(|letter: char| letter.is_ascii_digit());
        let operator = *REDIRECTIONS.iter().find(|operator| after_digits.starts_with(**operator))?;
        if self.rest().starts_with("<(") {
            return None;
        }
        let descriptor = self.take_while(|letter| letter.is_ascii_digit());
        self.take(operator);
        self.skip_blanks();
        let start = self.unread.start;
        let target = self.word();
        let written = self.reader.source.get(start..self.unread.start).unwrap_or_default();

        // Other descriptors could give a command write access to a file that it was only given to read.
        let is_standard =
            descriptor.is_empty() || (operator.starts_with('>') && matches!(descriptor, "1" | "2"));
        self.reader.require(is_standard && !written.is_empty() && !written.starts_with(['!', '#']));
        self.reader.require(!matches!(operator, "<>" | "<&"));
        Some(match operator {
            "<" | "<&" => Redirection::Read(target),
            "<<<" => Redirection::Text(target),
            "<<" | "<<-" => Redirection::Text(self.here_document(operator == "<<-")),
            ">&" if self.reader.require(matches!(written, "1" | "2")) => Redirection::Duplicate,
            _ => Redirection::Write { target, is_error: descriptor == "2" },
        })
    }

    fn here_document(&mut self, strips_tabs: bool) -> Word {
        let mut word = Vec::new();
        let Some(document) = self.reader.here_documents.remove(&self.unread.start) else {
            self.unsupported(&mut word);
            return word;
        };
        let mut body = Lexer::new(self.reader, document.body);
        if strips_tabs && body.rest().contains('\t') {
            word.push(Part { content: Content::Unknown, is_quoted: true });
        }
        if document.is_literal {
            push_text(&mut word, body.rest(), true);
        } else {
            body.quoted(&mut word, None);
        }
        word
    }

    fn word(&mut self) -> Word {
        let mut word = Vec::new();
        if self.take("<(") {
            self.substitution(&mut word, Content::Process, true);
        }
        while self.rest().starts_with(|next| !METACHARACTERS.contains(next)) {
            match self.take_letter() {
                Some('\\') if self.take("\n") => {}
                Some('\\') => match self.take_letter() {
                    Some(escaped) => push_letter(&mut word, escaped, true),
                    None => self.unsupported(&mut word),
                },
                Some('\'') => push_text(&mut word, self.take_until('\''), true),
                Some('"') => self.quoted(&mut word, Some('"')),
                Some('`') => self.backticks(&mut word, false),
                Some('$') if self.take("'") => self.escape_sequences(&mut word),
                Some('$') => self.dollar(&mut word, false),
                Some(letter) => push_letter(&mut word, letter, false),
                None => break,
            }
        }
        word
    }

    /// Reads text in double quotes, or the body of a here-document, which has no closer.
    fn quoted(&mut self, word: &mut Word, closer: Option<char>) {
        push_text(word, "", true);
        loop {
            match self.take_letter() {
                letter if letter == closer => return,
                None => return self.unsupported(word),
                Some('\\') if self.take("\n") => {}
                Some('\\')
                    if self.rest().starts_with(|next| "$`\\".contains(next) || Some(next) == closer) =>
                {
                    push_letter(word, self.take_letter().unwrap_or('\\'), true);
                }
                Some('`') => self.backticks(word, true),
                Some('$') => self.dollar(word, true),
                Some(letter) => push_letter(word, letter, true),
            }
        }
    }

    /// Reads `$'…'`.
    fn escape_sequences(&mut self, word: &mut Word) {
        let text = self.take_until('\'').replace("\\t", "\t").replace("\\n", "\n").replace("\\r", "\r");
        if text.contains('\\') { self.unsupported(word) } else { push_text(word, &text, true) }
    }

    fn backticks(&mut self, word: &mut Word, is_quoted: bool) {
        let source = self.take_until('`');
        let parsed = parse::parse(source);
        self.reader.require(parsed.is_exact && !source.contains('\\'));
        word.push(Part { content: Content::Substitution(parsed.script), is_quoted });
    }

    fn dollar(&mut self, word: &mut Word, is_quoted: bool) {
        if self.rest().starts_with("((") {
            return self.unsupported(word);
        }
        if self.take("(") {
            return self.substitution(word, Content::Substitution, is_quoted);
        }

        let name = if self.take("{") {
            self.take_until('}')
        } else if self.take("?") {
            "?"
        } else {
            let name = self.take_while(is_name_letter);
            // What follows could continue the name, or be a subscript or one of zsh's modifiers.
            let rest = self.rest();
            let has_modifier =
                rest.strip_prefix(':').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
            self.reader.require(!rest.starts_with(['[', '{']) && !rest.starts_with("\\\n") && !has_modifier);
            if name.is_empty() {
                let is_special =
                    rest.starts_with(|next| "@*#$!-=~^+".contains(next) || (next == '"' && !is_quoted));
                return if is_special { self.unsupported(word) } else { push_letter(word, '$', is_quoted) };
            }
            name
        };

        let status_index = name.strip_prefix("PIPESTATUS[").and_then(|index| index.strip_suffix(']'));
        if name == "?" || status_index.is_some_and(is_number) {
            word.push(Part { content: Content::Unknown, is_quoted: true });
        } else if is_variable_name(name) {
            word.push(Part { content: Content::Variable(name.to_owned()), is_quoted });
        } else {
            self.unsupported(word);
        }
    }

    fn substitution(&mut self, word: &mut Word, wrap: fn(Script) -> Content, is_quoted: bool) {
        match self.reader.substitution(self.unread.start) {
            Some((script, end)) if end <= self.unread.end => {
                self.unread.start = end;
                word.push(Part { content: wrap(script), is_quoted });
            }
            _ => self.unsupported(word),
        }
    }

    fn unsupported(&mut self, word: &mut Word) {
        self.reader.is_exact = false;
        word.push(Part { content: Content::Unknown, is_quoted: false });
    }
}

fn push_letter(word: &mut Word, letter: char, is_quoted: bool) {
    push_text(word, letter.encode_utf8(&mut [0; 4]), is_quoted);
}

fn push_text(word: &mut Word, text: &str, is_quoted: bool) {
    match word.last_mut() {
        Some(Part { content: Content::Text(last), is_quoted: same }) if *same == is_quoted => {
            last.push_str(text)
        }
        _ => word.push(Part { content: Content::Text(text.to_owned()), is_quoted }),
    }
}
