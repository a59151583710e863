//! What a rule demands, and what policy made of one call.

use serde::{Deserialize, Serialize};

use crate::identity::Role;
use crate::time::{HOUR, MINUTE};
use crate::{Label, Name, words};

/// Actions under this prefix are proposals, which only the node makes.
pub const RESERVED_ACTIONS: &str = "countersign.";

words! {
    pub enum Effect {
        Allow = "allow",
        Deny = "deny",
        Ask = "ask",
    }
}

words! {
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

words! {
    pub enum RiskTier {
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

words! {
    /// How long a decision stands for later calls, from the most cautious choice to the least.
    pub enum Remember {
        Once = "once",
        Session = "session",
        Forever = "forever",
    }
}

/// What a rule demands of the people. Durations are in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub rule: Label,
    pub action_class: ActionClass,
    pub risk_tier: RiskTier,
    pub approvals: u32,
    pub roles: Vec<Role>,
    pub voters: Vec<Name>,
    pub including: Vec<Name>,
    pub ttl: u64,
    pub use_within: u64,
    pub remember: Remember,
    /// The arguments that a remembered decision pins. `None` pins them all.
    pub shape: Option<Vec<String>>,
    /// Why the rule exists, in its author's words.
    pub reason: Option<String>,
}

impl Terms {
    /// The terms of a rule that sets nothing but its class.
    pub fn of_class(rule: Label, action_class: ActionClass) -> Self {
        use ActionClass::*;
        const ANY: &[Role] = &[Role::Approver, Role::Auditor, Role::Owner];
        let (approvals, roles, ttl) = match action_class {
            ReadOnly | WriteLow => (1, ANY, HOUR),
            WriteHigh | Deploy | NetworkExternal => (2, ANY, 15 * MINUTE),
            Security | Financial | DataExport | Identity => (2, &ANY[1..], 10 * MINUTE),
        };
        Self {
            rule,
            action_class,
            risk_tier: RiskTier::Medium,
            approvals,
            roles: roles.to_vec(),
            voters: Vec::new(),
            including: Vec::new(),
            ttl,
            use_within: HOUR,
            remember: Remember::Forever,
            shape: None,
            reason: None,
        }
    }

    /// What an administrative change needs unless `[admin]` says more: one owner.
    pub fn of_admin() -> Self {
        Self {
            risk_tier: RiskTier::Critical,
            approvals: 1,
            roles: vec![Role::Owner],
            ttl: 24 * HOUR,
            remember: Remember::Once,
            ..Self::of_class(Label::fixed("admin"), ActionClass::Security)
        }
    }
}

/// What one version of a tenant's policy made of one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub version: u64,
    pub effect: Effect,
    pub terms: Terms,
    pub amount: Option<u64>,
    /// Set when the rule could not be evaluated, which denies the call. Names the rule and cause.
    pub failure: Option<String>,
}

impl Verdict {
    pub(crate) fn asking(version: u64, terms: Terms) -> Self {
        Self { version, effect: Effect::Ask, terms, amount: None, failure: None }
    }

    /// This verdict as a denial, because its rule could not be applied.
    pub(crate) fn failed(self, failure: String) -> Self {
        Self { effect: Effect::Deny, failure: Some(failure), ..self }
    }
}
