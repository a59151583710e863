//! A JSON object that is parsed one level deep, with its order and any duplicate keys preserved.
//!
//! The proxy uses this to find keys that another JSON parser might read differently, and to replace one
//! member of a message without re-encoding the other values.

use std::collections::BTreeSet;
use std::fmt;

use countersign_core::base::json::string_literal;
use countersign_core::base::text::{fold_case, quote};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Default)]
pub struct RawObject<'a> {
    members: Vec<(String, &'a RawValue)>,
}

impl<'a> RawObject<'a> {
    /// Parses an object, and rejects it if some parser could find a different value for one of
    /// `checked_keys`. That happens if the key is duplicated, or is spelled in another letter case.
    pub fn parse_unambiguous(text: &'a str, checked_keys: &[&str]) -> Result<Self, String> {
        let object: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;

        let mut seen = BTreeSet::new();
        for (key, _) in &object.members {
            // A parser that is written in C may end the key at a NUL.
            let normalized = fold_case(key.split('\0').next().unwrap_or_default());
            if !checked_keys.contains(&normalized.as_ref()) {
                continue;
            }
            if normalized != *key || seen.contains(&normalized) {
                return Err(format!("the key {} is repeated or misspelled", quote(key)));
            }
            seen.insert(normalized);
        }
        Ok(object)
    }

    /// Returns the first value for `key`.
    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.members.iter().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    /// Returns the first value for `key`, if that value is an object.
    pub fn get_object(&self, key: &str) -> Option<Self> {
        serde_json::from_str(self.get(key)?.get()).ok()
    }

    /// Returns the first value for `key`, if that value is a `T`.
    pub fn parse<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?.get()).ok()
    }

    /// Serializes the object with the JSON text `new_value` as the value of `key`. A key that is absent
    /// is not added.
    pub fn to_json_replacing(&self, key: &str, new_value: &str) -> String {
        let mut members = Vec::new();
        for (name, value) in &self.members {
            let value = if name == key { new_value } else { value.get() };
            members.push(format!("{}:{value}", string_literal(name)));
        }
        format!("{{{}}}", members.join(","))
    }
}

impl<'de> Deserialize<'de> for RawObject<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RawObjectVisitor)
    }
}

struct RawObjectVisitor;

impl<'de> Visitor<'de> for RawObjectVisitor {
    type Value = RawObject<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(RawObject { members })
    }
}
