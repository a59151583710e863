//! Turns a policy's TOML into rules. A document is accepted whole, or refused with the line and the cause.

mod syntax;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;

use self::syntax::{AdminTable, Document, EscalateTable, OneOrMore, RuleTable};
use super::Policy;
use super::condition::{Expression, Regexes};
use super::rule::{DEFAULT_RULE, Patterns, Rule};
use super::shadow::Finding;
use crate::base::serde_errors;
use crate::base::text::{quote, shorten};
use crate::base::time::{DAY, HOUR, parse_duration};
use crate::model::{ActionClass, Effect, Escalation, Role, RuleTerms};
use crate::{Label, Name, Pattern, Refusal};

// Every request keeps a copy of its rule's terms, so their size is limited.
/// The most names in `voters`, `including` or `shape`.
const MAX_LIST_LENGTH: usize = 100;
/// The most bytes in `reason` or `remember_by`.
const MAX_TEXT_LENGTH: usize = 1024;

/// A document that was once accepted must compile for ever. So the checks for likely mistakes, which can
/// grow with each release, apply only to new documents.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Checks {
    All,
    Essential,
}

/// What is wrong with a document, and at which bytes.
struct Problem {
    span: Range<usize>,
    message: String,
}

impl Problem {
    fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into() }
    }
}

/// Reads the bytes of a policy as text.
pub fn decode(bytes: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Refusal::invalid(format!("line {line} is not UTF-8: save the policy as UTF-8"))
    })
}

pub(super) fn compile(text: &str, checks: Checks) -> Result<Policy, Refusal> {
    // The TOML parser would keep CRLF inside a multi-line string.
    let text = text.replace("\r\n", "\n");
    parse(&text).and_then(|document| build_policy(document, checks)).map_err(|problem| {
        let line = line_index(&text, problem.span.start) + 1;
        Refusal::invalid(format!("line {line}: {}", shorten(&problem.message, 600)))
    })
}

fn line_index(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn parse(text: &str) -> Result<Document, Problem> {
    toml::from_str(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(line_index(text, span.start)).unwrap_or_default().trim_ascii();
        let cause = match line {
            "[rule]" => "start each rule with [[rule]]".to_owned(),
            _ => serde_errors::reword(error.message()),
        };
        // The parser's message names no key, and quoting the line reveals characters such as a no-break space.
        Problem::new(span, format!("{cause} (in {})", quote(line)))
    })
}

fn build_policy(document: Document, checks: Checks) -> Result<Policy, Problem> {
    if checks == Checks::All {
        check_not_empty(&document)?;
        for table in document.rule.iter().chain(&document.default) {
            check_allow_has_no_quorum(table.get_ref())?;
        }
    }

    let reserved_names = [DEFAULT_RULE, RuleTerms::default_admin().rule];
    let mut names = BTreeSet::from(reserved_names.map(|name| name.to_lowercase()));
    let regexes = Arc::default();
    let spans: Vec<_> = document.rule.iter().map(Spanned::span).collect();
    let mut rules = Vec::new();
    for table in document.rule {
        let span = table.span();
        let mut table = table.into_inner();
        let name = convert("name", table.name.take(), |name| claim_name(&mut names, name))?;
        let name = name.ok_or_else(|| Problem::new(span, "this rule needs a name"))?;
        rules.push(build_rule(table, name, &regexes)?);
    }

    let default = document.default.map(Spanned::into_inner).unwrap_or_default();
    check_default_matches_everything(&default)?;
    let admin = document.admin.map(|admin| build_admin_terms(admin.into_inner())).transpose()?;
    let policy = Policy::new(rules, build_rule(default, DEFAULT_RULE, &regexes)?, admin);
    if checks == Checks::All {
        check_nothing_is_shadowed(&policy, &spans)?;
    }
    Ok(policy)
}

/// An empty file is what a failed export leaves, and it would replace every rule with one approval.
fn check_not_empty(document: &Document) -> Result<(), Problem> {
    if document.rule.is_empty() && document.default.is_none() && document.admin.is_none() {
        let message = "the policy is empty: to ask one approver about every call, write [default]";
        return Err(Problem::new(0..0, message));
    }
    Ok(())
}

/// `spans` are the positions of the policy's rules in the document.
fn check_nothing_is_shadowed(policy: &Policy, spans: &[Range<usize>]) -> Result<(), Problem> {
    let name = |position: usize| quote(&policy.rules[position].terms.rule);
    let (position, message) = match policy.find_shadowing() {
        None => return Ok(()),
        Some(Finding::GaveUp { rule }) => (
            rule,
            "too many patterns overlap to check that each rule can apply: use fewer, or prefixes".to_owned(),
        ),
        Some(Finding::Shadowed { rule, by }) => {
            let remedy = if policy.rules[by].effect == Effect::Deny {
                "remove this rule"
            } else {
                "move this rule above it"
            };
            let cause = format!("{} takes all of its calls first", name(by));
            (
                rule,
                format!(
                    "the rule {} would never apply, because {cause}: {remedy}, or narrow that one",
                    name(rule)
                ),
            )
        }
    };
    Err(Problem::new(spans[position].clone(), message))
}

fn span_of<T>(value: &Option<Spanned<T>>) -> Option<Range<usize>> {
    value.as_ref().map(Spanned::span)
}

/// Such a rule reads as if it needed those approvals, but would release calls without any.
fn check_allow_has_no_quorum(table: &RuleTable) -> Result<(), Problem> {
    match span_of(&table.approvals).or(span_of(&table.including)) {
        Some(span) if table.effect == Some(Effect::Allow) => Err(Problem::new(
            span,
            r#"a rule that allows asks no one: write effect = "ask", or leave this out"#,
        )),
        _ => Ok(()),
    }
}

fn check_default_matches_everything(default: &RuleTable) -> Result<(), Problem> {
    let misplaced = span_of(&default.action)
        .or(span_of(&default.namespace))
        .or(span_of(&default.agent))
        .or(span_of(&default.name))
        .or(span_of(&default.when));
    let message = "[default] takes whatever no rule matches, so it has no name, patterns or `when`";
    misplaced.map_or(Ok(()), |span| Err(Problem::new(span, message)))
}

fn claim_name(names: &mut BTreeSet<String>, name: Label) -> Result<Label, Refusal> {
    if !names.insert(name.to_lowercase()) {
        let message = format!("{} is repeated or reserved: give each rule a name of its own", quote(&name));
        return Err(Refusal::invalid(message));
    }
    Ok(name)
}

/// Converts the value of `key` if the table has one, and attaches the value's position to any refusal.
fn convert<T, U>(
    key: &str,
    value: Option<Spanned<T>>,
    conversion: impl FnOnce(T) -> Result<U, Refusal>,
) -> Result<Option<U>, Problem> {
    let Some(value) = value else { return Ok(None) };
    let span = value.span();
    match conversion(value.into_inner()) {
        Ok(converted) => Ok(Some(converted)),
        Err(refusal) => Err(Problem::new(span, format!("{key}: {refusal}"))),
    }
}

fn build_rule(mut table: RuleTable, name: Label, regexes: &Arc<Regexes>) -> Result<Rule, Problem> {
    let compile = |source: String| Expression::compile(&source, regexes);
    let agent: Patterns = convert("agent", table.agent.take(), to_patterns)?;
    let class = table.action_class.unwrap_or(ActionClass::WriteLow);
    let remember_by =
        convert("remember_by", table.remember_by.take(), |source| compile(to_short_text(source)?))?;
    let defaults = RuleTerms {
        remember_by: remember_by.as_ref().map(|expression| expression.source().to_owned()),
        ..RuleTerms::for_class(name, class)
    };
    let action = convert("action", table.action.take(), to_patterns)?;
    let namespace = convert("namespace", table.namespace.take(), to_patterns)?;
    let fold = |patterns: &Patterns| patterns.as_ref().map(|list| list.iter().map(Pattern::folded).collect());
    Ok(Rule {
        remember_by,
        folded_action: fold(&action),
        folded_namespace: fold(&namespace),
        action,
        namespace,
        agent: agent.map(|patterns| patterns.iter().map(Pattern::lowercased).collect()),
        when: convert("when", table.when.take(), compile)?,
        amount: convert("amount", table.amount.take(), compile)?,
        effect: table.effect.unwrap_or(Effect::Ask),
        terms: build_terms(table, defaults)?,
    })
}

fn build_admin_terms(admin: AdminTable) -> Result<RuleTerms, Problem> {
    let AdminTable { approvals, roles, voters, including, ttl, sso } = admin;
    let is_peer = |name: &String| Name::parse_principal(name).is_ok_and(|name| name.is_peer());
    for names in voters.iter().chain(&including) {
        if names.get_ref().0.iter().any(is_peer) {
            return Err(Problem::new(names.span(), "peers never vote on changes to this tenant"));
        }
    }
    let table = RuleTable { approvals, roles, voters, including, ttl, ..RuleTable::default() };
    build_terms(table, RuleTerms { counts_sso: sso, ..RuleTerms::default_admin() })
}

fn build_terms(table: RuleTable, defaults: RuleTerms) -> Result<RuleTerms, Problem> {
    let including = convert("including", table.including, to_places)?.unwrap_or_default();
    let min_approvals = (including.len() as u32).max(1);
    let approvals = convert("approvals", table.approvals, |count| to_approvals(count, min_approvals))?;
    let roles = convert("roles", table.roles, to_voting_roles)?;
    let voters = convert("voters", table.voters, to_voters)?;
    let ttl = convert("ttl", table.ttl, |text| to_seconds(&text, 7 * DAY, "7d"))?;
    let ttl = ttl.unwrap_or(defaults.ttl);
    let use_within = convert("use_within", table.use_within, |text| to_seconds(&text, HOUR, "1h"))?;
    Ok(RuleTerms {
        risk_tier: table.risk_tier.unwrap_or(defaults.risk_tier),
        approvals: approvals.unwrap_or(defaults.approvals.max(min_approvals)),
        roles: roles.unwrap_or(defaults.roles),
        voters: voters.unwrap_or_default(),
        including,
        ttl,
        use_within: use_within.unwrap_or(defaults.use_within),
        remember: table.remember.unwrap_or(defaults.remember),
        shape: convert("shape", table.shape, |OneOrMore(names)| to_sorted_set(names))?,
        reason: convert("reason", table.reason, to_short_text)?,
        remind_every: convert("remind_every", table.remind_every, |text| to_delay(&text, ttl))?,
        escalation: table.escalate.map(|escalate| build_escalation(escalate, ttl)).transpose()?,
        ..defaults
    })
}

fn build_escalation(table: EscalateTable, ttl: u64) -> Result<Escalation, Problem> {
    let to_added_voters = |names| {
        let voters = to_voters(names)?;
        if voters.is_empty() || voters.iter().any(Name::is_peer) {
            return Err(Refusal::invalid("name at least one principal or group, and no peer"));
        }
        Ok(voters)
    };
    let after = convert("escalate.after", Some(table.after), |text| to_delay(&text, ttl))?;
    let voters = convert("escalate.voters", Some(table.voters), to_added_voters)?;
    Ok(Escalation { after: after.unwrap_or_default(), voters: voters.unwrap_or_default() })
}

/// How long a request waits for something that has to happen before it expires.
fn to_delay(text: &str, ttl: u64) -> Result<u64, Refusal> {
    let seconds = to_seconds(text, 7 * DAY, "7d")?;
    if seconds >= ttl {
        return Err(Refusal::invalid(format!(
            "a request under this rule expires after {ttl}s, so this would never happen: shorten it, or raise `ttl`"
        )));
    }
    Ok(seconds)
}

fn to_patterns(OneOrMore(patterns): OneOrMore<Pattern>) -> Result<Vec<Pattern>, Refusal> {
    // A stray space would make a deny rule silently match nothing.
    if let Some(padded) = patterns.iter().find(|pattern| pattern.trim() != pattern.as_str()) {
        return Err(Refusal::invalid(format!("{} starts or ends with a space: remove it", quote(padded))));
    }
    if patterns.is_empty() {
        return Err(Refusal::invalid("an empty list matches nothing: leave it out to match everything"));
    }
    Ok(patterns)
}

fn to_sorted_set<T: Ord>(mut items: Vec<T>) -> Result<Vec<T>, Refusal> {
    items.sort();
    items.dedup();
    check_list_length(items)
}

fn check_list_length<T>(items: Vec<T>) -> Result<Vec<T>, Refusal> {
    if items.len() > MAX_LIST_LENGTH {
        return Err(Refusal::invalid(format!("use at most {MAX_LIST_LENGTH}")));
    }
    Ok(items)
}

fn to_voters(OneOrMore(names): OneOrMore<String>) -> Result<Vec<Name>, Refusal> {
    to_sorted_set(names.iter().map(|name| Name::parse_voter(name)).collect::<Result<_, _>>()?)
}

/// A group that is listed twice needs two of its members.
fn to_places(OneOrMore(names): OneOrMore<String>) -> Result<Vec<Name>, Refusal> {
    let mut places = names.iter().map(|name| Name::parse_voter(name)).collect::<Result<Vec<_>, _>>()?;
    places.sort();
    places.dedup_by(|later, earlier| later == earlier && later.group().is_none());
    check_list_length(places)
}

fn to_approvals(count: u32, minimum: u32) -> Result<u32, Refusal> {
    if count == 0 {
        return Err(Refusal::invalid(r#"use at least 1; to need no one, write effect = "allow""#));
    }
    if count < minimum {
        return Err(Refusal::invalid(format!(
            "use at least {minimum}: those in `including` count toward it"
        )));
    }
    Ok(count)
}

fn to_voting_roles(OneOrMore(roles): OneOrMore<Role>) -> Result<Vec<Role>, Refusal> {
    if roles.contains(&Role::Agent) {
        return Err(Refusal::invalid("an agent sees only its own requests, so it can never vote"));
    }
    if roles.contains(&Role::AuditReader) {
        return Err(Refusal::invalid("an audit_reader can never vote: use auditor for one who may"));
    }
    Ok(roles)
}

fn to_seconds(text: &str, maximum: u64, maximum_as_text: &str) -> Result<u64, Refusal> {
    let seconds = parse_duration(text)?;
    if !(1..=maximum).contains(&seconds) {
        return Err(Refusal::invalid(format!("use 1s to {maximum_as_text}")));
    }
    Ok(seconds)
}

fn to_short_text(text: String) -> Result<String, Refusal> {
    if text.len() > MAX_TEXT_LENGTH {
        return Err(Refusal::invalid(format!("use at most {MAX_TEXT_LENGTH} bytes")));
    }
    Ok(text)
}
