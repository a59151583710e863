//! One line of a script. A word that no command reads is an error, so a slip cannot pass unseen.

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
    pub name: String,
    pub tenant: TenantId,
    pub tags: BTreeSet<String>,
    /// Seconds by which the signer's clock is ahead.
    pub skew: i64,
    words: VecDeque<String>,
    keys: BTreeMap<String, String>,
}

impl Line {
    pub fn new(command: &goldenscript::Command, tenant: TenantId, tags: BTreeSet<String>) -> Self {
        let (mut words, mut keys) = (VecDeque::new(), BTreeMap::new());
        for argument in command.args.iter().cloned() {
            match argument {
                Argument::Positional(word) => words.push_back(word),
                Argument::KeyValue(key, value) => drop(keys.insert(key, value)),
                other => panic!("cannot read {other}"),
            }
        }
        let mut line = Self { name: command.name.clone(), tenant, tags, skew: 0, words, keys };
        line.skew = line.seconds("ahead").unwrap_or(0) as i64 - line.seconds("behind").unwrap_or(0) as i64;
        line
    }

    pub fn word<T: FromStr<Err: Debug>>(&mut self) -> T {
        self.words.pop_front().expect("a word is missing").parse().unwrap()
    }

    pub fn words(&mut self) -> Vec<String> {
        self.words.drain(..).collect()
    }

    pub fn get<T: FromStr<Err: Debug>>(&mut self, key: &str) -> Option<T> {
        self.keys.remove(key).map(|value| value.parse().unwrap())
    }

    pub fn or(&mut self, key: &str, default: &str) -> String {
        self.get(key).unwrap_or_else(|| default.into())
    }

    pub fn seconds(&mut self, key: &str) -> Option<u64> {
        self.keys.remove(key).map(|value| parse_duration(&value).unwrap())
    }

    /// The keys not yet read, over `defaults`, as a JSON object. A value that looks like JSON is kept as written.
    pub fn json(&mut self, defaults: &[(&str, String)]) -> String {
        let mut members: BTreeMap<_, _> =
            defaults.iter().map(|(key, it)| (key.to_string(), it.clone())).collect();
        members.append(&mut self.keys);
        let members = members.iter().map(|(key, value)| {
            let is_json =
                value.starts_with(['{', '[', '"']) || value == "null" || value.parse::<u64>().is_ok();
            format!("{}:{}", string_literal(key), if is_json { value.clone() } else { string_literal(value) })
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }

    pub fn body<T: DeserializeOwned>(&mut self, defaults: &[(&str, String)]) -> Result<T> {
        Ok(parse_body(self.json(defaults).as_bytes())?)
    }

    pub fn finish(self) {
        assert!(self.words.is_empty() && self.keys.is_empty(), "unread: {:?} {:?}", self.words, self.keys);
    }
}
