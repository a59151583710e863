//! One line of a script. A command must take every argument, so that a typo in a script fails the test.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Debug;
use std::str::FromStr;

use countersign_core::base::json::{parse_body, string_literal};
use countersign_core::base::time::parse_duration;
use countersign_core::{Result, TenantId};
use goldenscript::Argument;
use serde::de::DeserializeOwned;

#[derive(Clone)]
pub struct Line {
    pub command: String,
    pub tenant: TenantId,
    /// By how many seconds the signer's clock is ahead of the node's.
    pub clock_skew: i64,
    tags: BTreeSet<String>,
    /// The positional arguments that have not been taken.
    words: VecDeque<String>,
    /// The `key=value` arguments that have not been taken.
    options: BTreeMap<String, String>,
}

impl Line {
    pub fn new(command: &goldenscript::Command, tenant: TenantId, tags: BTreeSet<String>) -> Self {
        let mut words = VecDeque::new();
        let mut options = BTreeMap::new();
        for argument in command.args.iter().cloned() {
            match argument {
                Argument::Positional(word) => words.push_back(word),
                Argument::KeyValue(key, value) => {
                    options.insert(key, value);
                }
                other => panic!("the argument {other} is of an unsupported kind"),
            }
        }

        let mut line = Self { command: command.name.clone(), tenant, clock_skew: 0, tags, words, options };
        let ahead = line.take_seconds("ahead").unwrap_or(0);
        let behind = line.take_seconds("behind").unwrap_or(0);
        line.clock_skew = ahead as i64 - behind as i64;
        line
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.contains(tag)
    }

    pub fn take_word<T: FromStr<Err: Debug>>(&mut self) -> T {
        self.words.pop_front().expect("an argument is missing").parse().unwrap()
    }

    pub fn take_words(&mut self) -> Vec<String> {
        self.words.drain(..).collect()
    }

    pub fn take_words_as_json(&mut self) -> String {
        serde_json::to_string(&self.take_words()).unwrap()
    }

    pub fn take<T: FromStr<Err: Debug>>(&mut self, key: &str) -> Option<T> {
        self.options.remove(key).map(|value| value.parse().unwrap())
    }

    pub fn take_or(&mut self, key: &str, default: &str) -> String {
        self.take(key).unwrap_or_else(|| default.into())
    }

    pub fn take_seconds(&mut self, key: &str) -> Option<u64> {
        self.options.remove(key).map(|value| parse_duration(&value).unwrap())
    }

    /// Takes all the remaining options as a JSON object. They override `defaults`.
    pub fn take_json(&mut self, defaults: &[(&str, String)]) -> String {
        let mut fields = BTreeMap::new();
        fields.extend(defaults.iter().map(|(key, value)| (key.to_string(), value.clone())));
        fields.append(&mut self.options);

        let fields = fields.iter().map(|(key, value)| format!("{}:{}", string_literal(key), to_json(value)));
        format!("{{{}}}", Vec::from_iter(fields).join(","))
    }

    /// Takes all the remaining options, and parses them as the server parses a body.
    pub fn take_body<T: DeserializeOwned>(&mut self, defaults: &[(&str, String)]) -> Result<T> {
        Ok(parse_body(self.take_json(defaults).as_bytes())?)
    }

    pub fn assert_all_taken(&self) {
        let Self { command, words, options, .. } = self;
        assert!(words.is_empty() && options.is_empty(), "{command} does not take {words:?} {options:?}");
    }
}

/// A value that looks like JSON is kept exactly as it is written, so that a script can send invalid JSON.
fn to_json(value: &str) -> String {
    let looks_like_json =
        value.starts_with(['{', '[', '"']) || value == "null" || value.parse::<u64>().is_ok();
    if looks_like_json { value.to_owned() } else { string_literal(value) }
}
