//! What a policy rule requires, what policy decided about a call, and the stored policy.

use std::collections::BTreeMap;

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};
use serde::Deserialize;

use super::{Principal, Role, find_unfilled_place};
use crate::base::time::{HOUR, MINUTE};
use crate::{Digest, Label, Name, Timestamp, string_enum};

/// Actions with this prefix belong to proposals, which only the node creates.
pub const RESERVED_ACTION_PREFIX: &str = "countersign.";

string_enum! {
    pub enum Effect {
        Allow = "allow",
        Deny = "deny",
        Ask = "ask",
    }
}

string_enum! {
    pub enum ActionClass {
        ReadOnly = "read_only",
        WriteLow = "write_low",
        WriteHigh = "write_high",
        Deploy = "deploy",
        NetworkExternal = "network_external",
        Security = "security",
        Financial = "financial",
        DataExport = "data_export",
        Identity = "identity",
    }
}

string_enum! {
    pub enum RiskTier {
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

string_enum! {
    /// For how long a decision also applies to later calls. The most cautious choice sorts first.
    pub enum Remember {
        Once = "once",
        Session = "session",
        Forever = "forever",
    }
}

/// What a rule requires before a call is approved. Durations are in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct RuleTerms {
    #[n(0)]
    pub rule: Label,
    #[n(1)]
    pub action_class: ActionClass,
    #[n(2)]
    pub risk_tier: RiskTier,
    /// How many approvals are required.
    #[n(3)]
    pub approvals: u32,
    /// Principals with one of these roles may vote.
    #[n(4)]
    pub roles: Vec<Role>,
    /// These principals, and the members of these groups, may vote too.
    #[n(5)]
    pub voters: Vec<Name>,
    /// Each of these principals must approve, and so must another member for each of these groups.
    #[n(6)]
    pub including: Vec<Name>,
    /// How long a request may stay pending.
    #[n(7)]
    pub ttl: u64,
    /// How long an approved request can be consumed.
    #[n(8)]
    pub use_within: u64,
    /// The furthest that a vote may be remembered.
    #[n(9)]
    pub remember: Remember,
    /// The arguments that a remembered decision holds fixed. `None` means all of them.
    #[n(10)]
    pub shape: Option<Vec<String>>,
    /// Why the rule exists, in its author's words.
    #[n(11)]
    pub reason: Option<String>,
    /// The expression whose value a remembered approval holds fixed, in place of the arguments and context.
    #[n(12)]
    pub remember_by: Option<String>,
    #[n(13)]
    pub remind_every: Option<u64>,
    #[n(14)]
    pub escalation: Option<Escalation>,
    /// Whether `[admin]` counts the principals that single sign-on creates.
    #[n(15)]
    pub counts_sso: Option<bool>,
}

/// Who else may vote on a request once it has been waiting for a while.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Escalation {
    /// How many seconds after the request's creation.
    #[n(0)]
    pub after: u64,
    #[n(1)]
    pub voters: Vec<Name>,
}

/// The name under which `[admin]` appears in verdicts. No rule may have it.
const ADMIN_RULE: Label = Label::from_static("admin");

impl RuleTerms {
    /// The terms of a rule that sets only its class.
    pub fn for_class(rule: Label, action_class: ActionClass) -> Self {
        use ActionClass::*;
        let all_approvers = vec![Role::Approver, Role::Auditor, Role::Owner];
        let senior_approvers = vec![Role::Auditor, Role::Owner];
        let (approvals, roles, ttl) = match action_class {
            ReadOnly | WriteLow => (1, all_approvers, HOUR),
            WriteHigh | Deploy | NetworkExternal => (2, all_approvers, 15 * MINUTE),
            Security | Financial | DataExport | Identity => (2, senior_approvers, 10 * MINUTE),
        };
        Self {
            rule,
            action_class,
            risk_tier: RiskTier::Medium,
            approvals,
            roles,
            voters: Vec::new(),
            including: Vec::new(),
            ttl,
            use_within: HOUR,
            remember: Remember::Forever,
            shape: None,
            reason: None,
            remember_by: None,
            remind_every: None,
            escalation: None,
            counts_sso: None,
        }
    }

    /// The terms for an administrative change unless `[admin]` sets others: one owner.
    pub fn default_admin() -> Self {
        Self {
            risk_tier: RiskTier::Critical,
            approvals: 1,
            roles: vec![Role::Owner],
            ttl: 24 * HOUR,
            remember: Remember::Once,
            ..Self::for_class(ADMIN_RULE, ActionClass::Security)
        }
    }

    /// Whether the valid approvals of `approvers` are enough.
    pub(crate) fn is_met_by(&self, approvers: &[&Principal]) -> bool {
        approvers.len() >= self.approvals as usize
            && find_unfilled_place(&self.including, approvers).is_none()
    }

    /// Whether the rule lets `voter` vote. A particular request can exclude them for other reasons.
    pub fn admits(&self, voter: &Principal) -> bool {
        let mut listed = self.voters.iter().chain(&self.including);
        if voter.name.is_peer() {
            return listed.any(|name| *name == voter.name) && voter.has_role(Role::Approver);
        }
        // The provider decides who has these roles and groups, so `[admin]` must choose to trust it.
        if voter.name.is_sso() && self.rule == ADMIN_RULE && self.counts_sso != Some(true) {
            return listed.any(|name| *name == voter.name) && voter.can_be_voter();
        }
        let has_listed_role = voter.roles.iter().any(|role| self.roles.contains(role));
        voter.can_be_voter() && (has_listed_role || listed.any(|name| voter.is_named_by(name)))
    }

    /// Whether the rule lets `voter` vote on a request that has been escalated.
    pub(crate) fn admits_after_escalation(&self, voter: &Principal) -> bool {
        let mut added = self.escalation.iter().flat_map(|escalation| &escalation.voters);
        self.admits(voter) || (voter.can_be_voter() && added.any(|name| voter.is_named_by(name)))
    }

    /// Whether an escalation at `escalated_at` is one under these terms. A new policy can ask for a longer wait.
    pub(crate) fn accepts_escalation(&self, created_at: Timestamp, escalated_at: Option<Timestamp>) -> bool {
        let due = self.escalation.as_ref().map(|escalation| created_at.plus_seconds(escalation.after));
        due.zip(escalated_at).is_some_and(|(due, escalated_at)| due <= escalated_at)
    }

    /// Whether the terms have anything that releases before version 4 do not know.
    pub(crate) fn needs_version_4(&self) -> bool {
        self.remind_every.is_some()
            || self.escalation.is_some()
            || self.counts_sso.is_some()
            || self.voters.iter().chain(&self.including).any(|name| name.group().is_some() || name.is_sso())
    }
}

/// The words in the message of a failed expression that say what follows from it.
pub(crate) const FAILURE_DENIES: &str = "which denies the call";

/// What one version of a tenant's policy decided about one call.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Verdict {
    #[n(0)]
    pub version: u64,
    #[n(1)]
    pub effect: Effect,
    #[n(2)]
    pub terms: RuleTerms,
    #[n(3)]
    pub amount: Option<u64>,
    /// Why a rule could not be evaluated. That denies a new call, and *holds* a request that is already open.
    #[n(4)]
    pub failure: Option<String>,
    /// An unsalted hash of the value of the rule's `remember_by`.
    #[n(5)]
    pub remember_key: Option<Digest>,
}

impl Verdict {
    pub(crate) fn ask(version: u64, terms: RuleTerms) -> Self {
        Self { version, effect: Effect::Ask, terms, amount: None, failure: None, remember_key: None }
    }

    pub(crate) fn into_failure(self, failure: String) -> Self {
        Self { effect: Effect::Deny, failure: Some(failure), ..self }
    }

    /// The verdict for an open request that `failed` could not judge. The request keeps its earlier terms.
    pub(crate) fn held_by(&self, failed: &Self) -> Self {
        let holds = "which holds this request until a policy can judge it";
        let failure = failed.failure.as_ref().map(|failure| failure.replacen(FAILURE_DENIES, holds, 1));
        Self { version: failed.version, effect: Effect::Ask, failure, ..self.clone() }
    }

    /// Whether nothing can approve the request, although it stays open.
    pub fn is_held(&self) -> bool {
        self.effect == Effect::Ask && self.failure.is_some()
    }
}

/// The action of a request that proposes a policy.
pub const POLICY_PROPOSAL_ACTION: &str = "countersign.policy.set";

/// The `change` of the audit entry that sets a policy.
#[derive(Deserialize)]
pub(crate) struct LoggedPolicy {
    pub after: String,
    /// Whether every node that judged under this policy ignored letter case in its deny rules.
    #[serde(default)]
    pub denials_ignore_case: bool,
}

/// The policy that a tenant is created with.
#[derive(Clone, Debug, Encode, Decode)]
pub struct NewPolicy {
    #[n(0)]
    pub(crate) text: String,
    #[n(1)]
    pub(crate) summary: PolicySummary,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct StoredPolicy {
    #[n(0)]
    pub text: String,
    /// Empty, unless the policy was set in format 1. Later policies keep their rules in [`RuleBucket`]s.
    #[n(1)]
    pub summary: PolicySummary,
}

/// What commands need to know about a policy. It is extracted when the policy is set, so that the state
/// machine never has to compile one.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct PolicySummary {
    /// The rules that ask people, by name. Grants can be made only under these.
    #[n(0)]
    pub(crate) rules: BTreeMap<Label, RuleSummary>,
    #[n(1)]
    pub(crate) admin: Option<RuleTerms>,
    /// If this is set, it has the rules, and `rules` is empty.
    #[n(2)]
    pub(crate) rule_rows: Option<RuleRows>,
    /// The version that a node must know in order to compile the policy, if that is above 3.
    #[n(3)]
    pub(crate) min_version: Option<u32>,
}

/// The rows that replace the rules of one version of the policy with those of the next. Building them takes
/// long for a large policy, so that is done before the command, and again only if the version has changed.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct RuleRows {
    #[n(0)]
    pub previous_version: u64,
    /// Each encoded [`RuleBucket`] by its number, or `None` to remove it.
    #[n(1)]
    pub buckets: BTreeMap<u8, Option<ByteVec>>,
    /// Whether any earlier rule has changed or is gone.
    #[n(2)]
    pub has_changed_rules: bool,
}

impl PolicySummary {
    /// Each principal or group that a rule names, with the first such rule.
    pub(crate) fn named_voters(&self) -> BTreeMap<&Name, &Label> {
        let mut voters = BTreeMap::new();
        for terms in self.rules.values().map(|rule| &rule.terms).chain(&self.admin) {
            let escalated = terms.escalation.iter().flat_map(|escalation| &escalation.voters);
            for voter in terms.voters.iter().chain(&terms.including).chain(escalated) {
                voters.entry(voter).or_insert(&terms.rule);
            }
        }
        voters
    }

    pub(crate) fn fingerprint_of(&self, rule: &Label) -> Option<Digest> {
        self.rules.get(rule).map(|rule| rule.fingerprint)
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct RuleSummary {
    /// A hash of what the rule matches, and of its `amount`, `shape` and `remember_by`. A change ends the
    /// rule's grants.
    #[n(0)]
    pub fingerprint: Digest,
    #[n(1)]
    pub has_amount: bool,
    #[n(2)]
    pub terms: RuleTerms,
    /// The first version of the policy since which the fingerprint has been the same. It is set when the
    /// summary is stored, and is `None` for a rule that has not changed since format 1.
    #[n(3)]
    pub since: Option<u64>,
}

/// The summaries of the rules whose names have the same hash. A lookup reads one bucket and not the whole
/// policy, and a new policy writes a few rows and not one for each rule.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(transparent)]
pub struct RuleBucket(#[n(0)] pub(crate) BTreeMap<Label, RuleSummary>);

impl RuleBucket {
    pub(crate) fn number_for(rule: &Label) -> u8 {
        Digest::of(rule.as_bytes()).0[0]
    }
}
