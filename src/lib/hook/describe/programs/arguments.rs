//! Splits a command's arguments into flags and operands, as `getopt` does, by an entry of the table.

use super::table::{Entry, FlagRule, Role, is_one_of};
use crate::hook::describe::value::{is_known, is_number, is_one_word};

pub struct Flag {
    /// With its dashes.
    pub name: String,
    pub value: Option<String>,
    pub rule: FlagRule,
}

#[derive(Default)]
pub struct Arguments {
    pub subcommand: Vec<String>,
    pub flags: Vec<Flag>,
    pub operands: Vec<String>,
    /// How many operands came before `--`, if it was given.
    pub before_separator: Option<usize>,
}

/// The most short flags in one word.
const MAX_CLUSTER: usize = 16;
const UNLISTED: FlagRule = FlagRule { role: Role::NoValue, set: "" };

impl Arguments {
    /// Returns `None` if `words` do not fit `entry`.
    pub fn parse(entry: &Entry, words: &[String]) -> Option<Self> {
        let (subcommand, words) = words.split_at_checked(entry.subcommand.len())?;
        if !entry.subcommand.iter().zip(subcommand).all(|(patterns, word)| is_one_of(patterns, word)) {
            return None;
        }

        let mut arguments = Self { subcommand: subcommand.to_vec(), ..Self::default() };
        let mut words = words.iter();
        while !entry.operands.is_raw()
            && let Some(word) = words.next()
        {
            if word == "--" {
                arguments.before_separator = Some(arguments.operands.len());
                break;
            }
            if word.starts_with('-') && word != "-" {
                arguments.add_flags(entry, word, &mut words)?;
                continue;
            }
            arguments.operands.push(word.clone());
            if entry.operands.ends_flags() {
                break;
            }
        }
        arguments.operands.extend(words.cloned());

        let has_required_flags = entry.required_flags.iter().all(|names| arguments.has(names));
        (has_required_flags && arguments.operands.len() <= entry.max_operands()).then_some(arguments)
    }

    fn add_flags(&mut self, entry: &Entry, word: &str, words: &mut std::slice::Iter<String>) -> Option<()> {
        let (name, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        if is_number(&word[1..])
            && let Some(rule) = entry.flag("-NUM")
        {
            return self.add_flag(word, rule, None, words);
        }
        if name.len() > 2
            && let Some(rule) = entry.flag(name)
        {
            return self.add_flag(name, rule, attached, words);
        }
        if name.len() > 2 && entry.allows_any_flag() {
            // This is a long flag, or a cluster of short ones.
            self.flags.push(Flag {
                name: name.to_owned(),
                value: attached.map(str::to_owned),
                rule: UNLISTED,
            });
        }
        if word.starts_with("--") {
            return entry.allows_any_flag().then_some(());
        }

        for (offset, letter) in word.char_indices().skip(1).take(MAX_CLUSTER) {
            let name = format!("-{letter}");
            let rule = entry.flag(&name).or(entry.allows_any_flag().then_some(UNLISTED))?;
            let rest = &word[offset + letter.len_utf8()..];
            if rule.role != Role::NoValue || rest.is_empty() {
                let attached = Some(rest).filter(|rest| !rest.is_empty());
                if attached.is_some_and(|value| !entry.accepts_attached(rule.role, value)) {
                    return None;
                }
                return self.add_flag(&name, rule, attached, words);
            }
            self.add_flag(&name, rule, None, words)?;
        }
        entry.allows_any_flag().then_some(())
    }

    fn add_flag(
        &mut self,
        name: &str,
        rule: FlagRule,
        attached: Option<&str>,
        words: &mut std::slice::Iter<String>,
    ) -> Option<()> {
        let value = match (rule.role, attached) {
            (Role::NoValue, Some(_)) => return None,
            (Role::NoValue | Role::OptionalText, _) | (_, Some(_)) => attached,
            (_, None) => Some(words.next()?.as_str()),
        };
        self.flags.push(Flag { name: name.to_owned(), value: value.map(str::to_owned), rule });
        Some(())
    }

    /// The flags that have one of the comma-separated `names`.
    pub fn named(&self, names: &str) -> impl Iterator<Item = &Flag> {
        self.flags.iter().filter(move |flag| is_one_of(names, &flag.name))
    }

    pub fn has(&self, names: &str) -> bool {
        self.named(names).next().is_some()
    }

    /// Whether every flag has one of the comma-separated `names`.
    pub fn has_only(&self, names: &str) -> bool {
        self.flags.iter().all(|flag| is_one_of(names, &flag.name))
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &str> {
        self.named(names).filter_map(|flag| flag.value.as_deref())
    }

    pub fn has_flag_from(&self, set: &str) -> bool {
        self.flags.iter().any(|flag| flag.rule.set == set)
    }

    /// Whether all is known but the text of messages. An unknown operand could turn out to be any flag.
    pub fn are_known(&self) -> bool {
        let is_flag_known = |flag: &Flag| {
            let value = flag.value.as_deref().unwrap_or_default();
            is_known(&flag.name)
                && if flag.rule.role == Role::Message { is_one_word(value) } else { is_known(value) }
        };
        self.flags.iter().all(is_flag_known)
            && self.subcommand.iter().chain(&self.operands).all(|word| is_known(word))
    }
}
