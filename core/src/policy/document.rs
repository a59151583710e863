//! The TOML of a policy. A document is taken whole, or refused with the line and the cause.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::condition::Condition;
use super::index::Index;
use super::judge::{DEFAULT_RULE, Patterns, Rule};
use super::{ActionClass, Effect, Policy, Remember, RiskTier, Terms};
use crate::identity::Role;
use crate::name::{quote, shorten};
use crate::plain::plainly;
use crate::time::{DAY, HOUR, parse_duration};
use crate::{Code, Label, Name, Pattern, Refusal, Result};

const TTL_LIMIT: u64 = 7 * DAY;
const USE_WITHIN_LIMIT: u64 = HOUR;
/// The most names in `voters`, `including` or `shape`, and bytes in `reason`. Each request keeps a copy.
const LIST_LIMIT: usize = 100;
const REASON_LIMIT: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    rule: Vec<Spanned<Table>>,
    default: Option<Spanned<Table>>,
    admin: Option<Spanned<AdminTable>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    name: Option<Spanned<Label>>,
    action: Option<Spanned<OneOrMore<Pattern>>>,
    namespace: Option<Spanned<OneOrMore<Pattern>>>,
    agent: Option<Spanned<OneOrMore<Pattern>>>,
    when: Option<Spanned<String>>,
    amount: Option<Spanned<String>>,
    effect: Option<Effect>,
    action_class: Option<ActionClass>,
    risk_tier: Option<RiskTier>,
    approvals: Option<Spanned<u32>>,
    roles: Option<Spanned<OneOrMore<Role>>>,
    voters: Option<Spanned<OneOrMore<String>>>,
    including: Option<Spanned<OneOrMore<String>>>,
    ttl: Option<Spanned<String>>,
    use_within: Option<Spanned<String>>,
    remember: Option<Remember>,
    shape: Option<Spanned<OneOrMore<String>>>,
    reason: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AdminTable {
    approvals: Option<Spanned<u32>>,
    roles: Option<Spanned<OneOrMore<Role>>>,
    voters: Option<Spanned<OneOrMore<String>>>,
    including: Option<Spanned<OneOrMore<String>>>,
    ttl: Option<Spanned<String>>,
}

/// A string, or a list of them.
struct OneOrMore<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(Vec::new()))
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

/// A fault, and where in the text it is.
struct Fault(Range<usize>, String);

/// Reads an optional value, and places any refusal of it.
fn checked<T, U>(
    key: &str,
    value: Option<Spanned<T>>,
    check: impl FnOnce(T) -> Result<U>,
) -> Result<Option<U>, Fault> {
    let place = |value: Spanned<T>| {
        let span = value.span();
        check(value.into_inner()).map_err(|refusal| Fault(span, format!("{key}: {refusal}")))
    };
    value.map(place).transpose()
}

fn need<T>(holds: bool, value: T, otherwise: impl Into<String>) -> Result<T> {
    if holds { Ok(value) } else { Code::Invalid.refuse(otherwise) }
}

/// Whether a text is yet to be taken, or once was. One that was taken must always read the same, so a
/// mistake that is not fatal to reading is looked for only in new ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Age {
    New,
    Taken,
}

pub(super) fn read(text: &str, age: Age) -> Result<Policy> {
    // TOML would keep the CRLFs inside a string of several lines.
    let text = &text.replace("\r\n", "\n");
    let line_of = |span: &Range<usize>| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    let refusal = |Fault(span, cause)| -> Refusal {
        Code::Invalid.because(format!("line {}: {}", line_of(&span) + 1, shorten(&cause, 600)))
    };
    let document = toml::from_str(text).map_err(|error| {
        // The parser names no key, and quoting brings out what is invisible, like a no-break space.
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(line_of(&span)).unwrap_or_default().trim_ascii();
        let cause =
            if line == "[rule]" { "start each rule with [[rule]]".into() } else { plainly(error.message()) };
        Fault(span, format!("{cause} (in {})", quote(line)))
    });
    let document = if age == Age::New { document.and_then(without_mistakes) } else { document };
    document.and_then(compile).map_err(refusal)
}

fn without_mistakes(document: Document) -> Result<Document, Fault> {
    for table in document.rule.iter().chain(&document.default).map(Spanned::get_ref) {
        // Such a rule reads as if it took those approvals, and would release without any.
        let quorum =
            table.approvals.as_ref().map(Spanned::span).or(table.including.as_ref().map(Spanned::span));
        if let Some(span) = quorum.filter(|_| table.effect == Some(Effect::Allow)) {
            let cause = r#"a rule that allows asks no one: write effect = "ask", or leave this out"#;
            return Err(Fault(span, cause.into()));
        }
    }
    Ok(document)
}

fn compile(document: Document) -> Result<Policy, Fault> {
    let mut names = BTreeSet::from([DEFAULT_RULE.to_lowercase(), Terms::of_admin().rule.to_lowercase()]);
    let mut rules = Vec::new();
    for table in document.rule {
        let (span, mut table) = (table.span(), table.into_inner());
        let unique = |name: Label| {
            let taken = format!("{} is repeated or reserved: give each rule a name of its own", quote(&name));
            need(names.insert(name.to_lowercase()), name, taken)
        };
        let name = checked("name", table.name.take(), unique)?
            .ok_or_else(|| Fault(span, "this rule needs a name".into()))?;
        rules.push(table.rule(name)?);
    }
    let default = document.default.map_or_else(Table::default, Spanned::into_inner);
    let patterns = [&default.action, &default.namespace, &default.agent]
        .map(|patterns| patterns.as_ref().map(Spanned::span));
    let others = [default.name.as_ref().map(Spanned::span), default.when.as_ref().map(Spanned::span)];
    if let Some(span) = patterns.into_iter().chain(others).flatten().next() {
        return Err(Fault(
            span,
            "[default] takes whatever no rule matches, so it has no name, patterns or `when`".into(),
        ));
    }
    let admin = document.admin.map(|admin| admin.into_inner().terms()).transpose()?;
    let default = default.rule(DEFAULT_RULE)?;
    Ok(Policy { version: 0, index: Index::new(&rules, &default), rules, default, admin })
}

impl AdminTable {
    fn terms(self) -> Result<Terms, Fault> {
        let Self { approvals, roles, voters, including, ttl } = self;
        for named in voters.iter().chain(&including) {
            if named
                .get_ref()
                .0
                .iter()
                .any(|name| Name::parse_principal(name).is_ok_and(|name| name.is_peer()))
            {
                return Err(Fault(named.span(), "peers never vote on changes to this tenant".into()));
            }
        }
        Table { approvals, roles, voters, including, ttl, ..Table::default() }.terms(Terms::of_admin())
    }
}

impl Table {
    fn rule(mut self, name: Label) -> Result<Rule, Fault> {
        let patterns = |key, value: Option<Spanned<OneOrMore<Pattern>>>| -> Result<Patterns, Fault> {
            checked(key, value, |OneOrMore(all)| {
                // In a deny rule, a stray space would match nothing and say nothing.
                if let Some(padded) = all.iter().find(|pattern| pattern.trim() != pattern.as_str()) {
                    return Code::Invalid
                        .refuse(format!("{} starts or ends with a space: remove it", quote(padded)));
                }
                need(!all.is_empty(), all, "an empty list matches nothing: leave it out to match everything")
            })
        };
        let agent = patterns("agent", self.agent.take())?;
        Ok(Rule {
            action: patterns("action", self.action.take())?,
            namespace: patterns("namespace", self.namespace.take())?,
            agent: agent.map(|all| all.iter().map(Pattern::to_lower_case).collect()),
            when: checked("when", self.when.take(), |source| Condition::compile(&source))?,
            amount: checked("amount", self.amount.take(), |source| Condition::compile(&source))?,
            effect: self.effect.unwrap_or(Effect::Ask),
            terms: {
                let class = self.action_class.unwrap_or(ActionClass::WriteLow);
                self.terms(Terms::of_class(name, class))?
            },
        })
    }

    fn terms(self, defaults: Terms) -> Result<Terms, Fault> {
        fn set<T: Ord>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
            let items: BTreeSet<T> = items.into_iter().collect();
            need(items.len() <= LIST_LIMIT, items.into_iter().collect(), format!("use at most {LIST_LIMIT}"))
        }
        let people = |OneOrMore(names): OneOrMore<String>| {
            set(names.iter().map(|name| Name::parse_principal(name)).collect::<Result<Vec<_>>>()?)
        };
        let duration = |limit: u64, spelled: &'static str| {
            move |text: String| {
                let seconds = parse_duration(&text)?;
                need((1..=limit).contains(&seconds), seconds, format!("use 1s to {spelled}"))
            }
        };
        let including = checked("including", self.including, people)?.unwrap_or_default();
        let fewest = (including.len() as u32).max(1);
        let approvals = checked("approvals", self.approvals, |count| {
            need(count > 0, (), r#"use at least 1; to need no one, write effect = "allow""#)?;
            need(
                count >= fewest,
                count,
                format!("use at least {fewest}: those in `including` count toward it"),
            )
        })?;
        let roles = checked("roles", self.roles, |OneOrMore(roles)| {
            need(
                !roles.contains(&Role::Agent),
                roles,
                "an agent sees only its own requests, so it can never vote",
            )
        })?;
        let reason = |text: String| {
            need(text.len() <= REASON_LIMIT, text, format!("use at most {REASON_LIMIT} bytes"))
        };
        Ok(Terms {
            risk_tier: self.risk_tier.unwrap_or(defaults.risk_tier),
            approvals: approvals.unwrap_or(defaults.approvals.max(fewest)),
            roles: roles.unwrap_or(defaults.roles),
            voters: checked("voters", self.voters, people)?.unwrap_or_default(),
            including,
            ttl: checked("ttl", self.ttl, duration(TTL_LIMIT, "7d"))?.unwrap_or(defaults.ttl),
            use_within: checked("use_within", self.use_within, duration(USE_WITHIN_LIMIT, "1h"))?
                .unwrap_or(defaults.use_within),
            remember: self.remember.unwrap_or(defaults.remember),
            shape: checked("shape", self.shape, |OneOrMore(names)| set(names))?,
            reason: checked("reason", self.reason, reason)?,
            ..defaults
        })
    }
}
