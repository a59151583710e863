//! `sed`, `awk` and `jq`, whose scripts can themselves read, write and run.

use super::Invocation;
use super::arguments::Arguments;
use crate::hook::describe::context::{Access, Kind};
use crate::hook::describe::lists;
use crate::hook::describe::value::is_name_letter;

impl Invocation<'_, '_> {
    pub(super) fn sed(&mut self, arguments: &Arguments) {
        let mut scripts = Vec::from_iter(arguments.values("-e,--expression"));
        let mut files = &arguments.operands[..];
        let edits = arguments.has("-i,--in-place");
        // On BSD, the suffix of a bare `-i` is a word of its own.
        let has_bsd_suffix = edits
            && arguments.named("-i,--in-place").all(|flag| flag.name == "-i" && flag.value.is_none())
            && files.first().is_some_and(String::is_empty);
        if has_bsd_suffix {
            files = &files[1..];
        }
        if scripts.is_empty()
            && let Some((script, rest)) = files.split_first()
        {
            // GNU takes the empty word for the script, and this one for a file.
            if has_bsd_suffix && self.inspector.locate(&self.cwd.join(script), true).real.exists() {
                self.give_up(std::slice::from_ref(script));
            }
            scripts.push(script);
            files = rest;
        }

        let script = scripts.join("\n");
        self.check_script(&script, SedScript(&script).check().is_some());
        self.read_files(files);
        if edits {
            self.write(files);
        }
        for suffix in arguments.values("-i,--in-place") {
            if suffix.contains(['/', '*']) {
                self.raise(Kind::Unknown);
            }
            for file in files {
                self.access(&format!("{file}{suffix}"), Access::Write);
            }
        }
    }

    pub(super) fn awk(&mut self, operands: &[String]) {
        let Some((script, files)) = operands.split_first() else { return };
        // Only `print`, `printf` and `getline` can redirect, and only later text can be their redirection.
        let after_print =
            script.split_once("print").map_or("", |(_, rest)| rest).replace("||", "").replace(">=", "");
        let has_effect = lists::words("awk effects").any(|word| script.contains(word));
        let is_plain = !after_print.contains(['>', '|']) && !script.contains('@') && !script.contains("\\\n");
        self.check_script(script, is_plain && !has_effect);
        self.read_files(files);
    }

    pub(super) fn jq(&mut self, operands: &[String]) {
        let Some((script, files)) = operands.split_first() else { return };
        // A word that follows a dot is a field.
        let words = script.split(|letter| !is_name_letter(letter) && letter != '.');
        let mut names = words.filter_map(|word| word.split('.').next());
        self.check_script(script, !names.any(|name| lists::is_listed("jq effects", name)));
        self.read_files(files);
    }

    pub(super) fn check_script(&mut self, script: &str, is_harmless: bool) {
        if !is_harmless {
            self.raise(Kind::Unknown);
            self.inspector.mention_in_code(&self.cwd, script);
        }
    }
}

/// The unread part of a sed script. Each method returns `None` if the script might do more than transform
/// its input, as the commands `e`, `r` and `w` do.
struct SedScript<'a>(&'a str);

impl SedScript<'_> {
    fn check(mut self) -> Option<()> {
        loop {
            self.skip(" \t\n;}");
            if self.0.is_empty() {
                return Some(());
            }
            self.address()?;
            if self.take(',') {
                self.address()?;
            }
            self.skip(" !");
            self.command()?;
        }
    }

    fn skip(&mut self, letters: &str) {
        self.0 = self.0.trim_start_matches(|letter| letters.contains(letter));
    }

    fn take(&mut self, letter: char) -> bool {
        self.0.strip_prefix(letter).map(|rest| self.0 = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.0.chars().next().inspect(|letter| self.0 = &self.0[letter.len_utf8()..])
    }

    fn address(&mut self) -> Option<()> {
        self.skip("0123456789$~+ ");
        if self.take('/') {
            self.delimited('/', true)?;
            self.skip("I");
        }
        Some(())
    }

    fn command(&mut self) -> Option<()> {
        match self.next()? {
            '{' => return Some(()),
            'p' | 'P' | 'd' | 'D' | 'n' | 'N' | 'g' | 'G' | 'h' | 'H' | 'x' | 'l' | 'q' | 'Q' | '=' => {}
            's' => {
                let delimiter = self.next().filter(|delimiter| "/|#@,:!%_~".contains(*delimiter))?;
                self.delimited(delimiter, true)?;
                self.delimited(delimiter, false)?;
                self.skip("gpiI0123456789");
            }
            // These add the text up to the end of the line.
            'a' | 'i' | 'c' => {
                while !self.0.is_empty() && !self.0.starts_with('\n') {
                    if self.next()? == '\\' {
                        self.next();
                    }
                }
            }
            _ => return None,
        }
        self.skip(" ");
        (self.0.is_empty() || self.0.starts_with([';', '\n', '}'])).then_some(())
    }

    fn delimited(&mut self, delimiter: char, is_pattern: bool) -> Option<()> {
        loop {
            match self.next()? {
                '\n' => return None,
                '\\' => drop(self.next()?),
                '[' if is_pattern => self.bracket_expression(delimiter)?,
                letter if letter == delimiter => return Some(()),
                _ => {}
            }
        }
    }

    /// Versions of sed disagree on whether a delimiter in brackets ends the pattern.
    fn bracket_expression(&mut self, delimiter: char) -> Option<()> {
        self.take('^');
        self.take(']');
        loop {
            match self.next()? {
                letter if letter == delimiter || letter == '\n' => return None,
                '[' if self.0.starts_with(['.', '=']) => return None,
                '[' if self.take(':') => {
                    self.skip("abcdefghijklmnopqrstuvwxyz");
                    (delimiter != ':' && self.take(':') && self.take(']')).then_some(())?;
                }
                ']' => return Some(()),
                _ => {}
            }
        }
    }
}
