//! A policy document as the TOML parser reads it. Values keep their positions, for error messages.

use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::model::{ActionClass, Effect, Remember, RiskTier, Role};
use crate::{Label, Pattern};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    #[serde(default)]
    pub rule: Vec<Spanned<RuleTable>>,
    pub default: Option<Spanned<RuleTable>>,
    pub admin: Option<Spanned<AdminTable>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleTable {
    pub name: Option<Spanned<Label>>,
    pub action: Option<Spanned<OneOrMore<Pattern>>>,
    pub namespace: Option<Spanned<OneOrMore<Pattern>>>,
    pub agent: Option<Spanned<OneOrMore<Pattern>>>,
    pub when: Option<Spanned<String>>,
    pub amount: Option<Spanned<String>>,
    pub effect: Option<Effect>,
    pub action_class: Option<ActionClass>,
    pub risk_tier: Option<RiskTier>,
    pub approvals: Option<Spanned<u32>>,
    pub roles: Option<Spanned<OneOrMore<Role>>>,
    pub voters: Option<Spanned<OneOrMore<String>>>,
    pub including: Option<Spanned<OneOrMore<String>>>,
    pub ttl: Option<Spanned<String>>,
    pub use_within: Option<Spanned<String>>,
    pub remember: Option<Remember>,
    pub remember_by: Option<Spanned<String>>,
    pub shape: Option<Spanned<OneOrMore<String>>>,
    pub reason: Option<Spanned<String>>,
    pub remind_every: Option<Spanned<String>>,
    pub escalate: Option<EscalateTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EscalateTable {
    pub after: Spanned<String>,
    pub voters: Spanned<OneOrMore<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdminTable {
    pub approvals: Option<Spanned<u32>>,
    pub roles: Option<Spanned<OneOrMore<Role>>>,
    pub voters: Option<Spanned<OneOrMore<String>>>,
    pub including: Option<Spanned<OneOrMore<String>>>,
    pub ttl: Option<Spanned<String>>,
    pub sso: Option<bool>,
}

/// A string, or a list of strings.
pub(super) struct OneOrMore<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMore<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![T::deserialize(de::value::StrDeserializer::new(text))?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Self)
    }
}
