//! Principals, which are the people and programs of a tenant, and their permissions.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{SsoIdentity, SsoSettings};
use crate::base::text::quote;
use crate::{Error, Label, Name, Pattern, RefusalCode, Result, Serial, TenantId, string_enum};

/// The most patterns in `namespaces` or `acts_as`. Every API call of the principal reads them.
pub(crate) const MAX_PATTERNS: usize = 200;
pub(crate) const MAX_GROUPS: usize = 100;

string_enum! {
    pub enum Role {
        Agent = "agent",
        Viewer = "viewer",
        Operator = "operator",
        Approver = "approver",
        Auditor = "auditor",
        Owner = "owner",
        AuditReader = "audit_reader",
    }
}

impl Role {
    /// Whether this role may do everything that `other` may.
    pub fn includes(self, other: Self) -> bool {
        match self {
            Self::Owner => true,
            Self::Auditor => {
                matches!(other, Self::Auditor | Self::AuditReader | Self::Approver | Self::Viewer)
            }
            Self::Approver | Self::Operator | Self::AuditReader => other == self || other == Self::Viewer,
            Self::Agent | Self::Viewer => other == self,
        }
    }
}

/// Refers to one particular principal, and not to a later one with the same name.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct PrincipalRef {
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub name: Name,
}

/// The owner that every tenant starts with. It has the first serial, so a later principal with the same
/// name is never mistaken for it.
pub(crate) const FIRST_ADMIN: PrincipalRef =
    PrincipalRef { serial: Serial(1), name: Name::from_static("admin") };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Principal {
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub name: Name,
    #[n(2)]
    pub roles: Vec<Role>,
    #[n(3)]
    pub namespaces: Vec<Pattern>,
    /// The agent ids that it may claim besides its own name.
    #[n(4)]
    pub acts_as: Vec<Pattern>,
    /// It is sorted, and never empty.
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Name>>,
    /// The person who signs in as it.
    #[n(6)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sso: Option<SsoIdentity>,
}

impl Principal {
    pub(crate) fn settings(&self) -> PrincipalSettings {
        PrincipalSettings {
            roles: self.roles.clone(),
            namespaces: Some(self.namespaces.clone()),
            acts_as: Some(self.acts_as.clone()),
            groups: self.groups.clone(),
        }
    }

    pub(crate) fn is_in_group(&self, group: &str) -> bool {
        self.groups.iter().flatten().any(|own| own.as_str() == group)
    }

    /// Whether `voter`, as a rule writes it, is this principal or one of its groups.
    pub(crate) fn is_named_by(&self, voter: &Name) -> bool {
        voter.group().map_or(self.name == *voter, |group| self.is_in_group(group))
    }

    /// Whether it is linked to a subject of this provider.
    pub(crate) fn signs_in_with(&self, provider: &SsoSettings) -> bool {
        self.sso.as_ref().is_some_and(|identity| identity.issuer == provider.issuer)
    }

    pub fn reference(&self) -> PrincipalRef {
        PrincipalRef { serial: self.serial, name: self.name.clone() }
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.roles.iter().any(|held| held.includes(role))
    }

    /// Whether it has a role that lets it vote under a rule which names it.
    pub(crate) fn can_be_voter(&self) -> bool {
        self.roles.iter().any(|&held| held != Role::AuditReader && held.includes(Role::Viewer))
    }

    pub fn covers_namespace(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|pattern| pattern.matches(namespace))
    }

    /// Whether `pattern` matches any namespace that the principal has.
    pub(crate) fn overlaps(&self, pattern: &Pattern) -> bool {
        self.namespaces.iter().any(|own| own.matches(pattern) || pattern.matches(own))
    }

    pub fn covers_all_namespaces(&self) -> bool {
        self.namespaces.contains(&Pattern::ANY)
    }

    /// Whether it may administer the whole tenant.
    pub fn is_tenant_owner(&self) -> bool {
        self.has_role(Role::Owner) && self.covers_all_namespaces()
    }

    /// Whether it may see a request that `requester` made in `namespace`.
    pub fn can_see(&self, requester: Serial, namespace: &str) -> bool {
        let is_own = requester == self.serial && self.has_role(Role::Agent);
        (is_own || self.has_role(Role::Viewer)) && self.covers_namespace(namespace)
    }

    pub fn require_role(&self, role: Role) -> Result<()> {
        if self.has_role(role) {
            return Ok(());
        }
        Err(Error::forbidden(format!("this takes the role {role}, which {} lacks: ask an owner", self.name)))
    }

    /// For administration and the audit log, which span every namespace.
    pub fn require_role_everywhere(&self, role: Role) -> Result<()> {
        self.require_role(role)?;
        if self.covers_all_namespaces() {
            return Ok(());
        }
        let name = &self.name;
        Err(Error::forbidden(format!(r#"this takes namespaces = ["*"], which {name} lacks: ask an owner"#)))
    }

    pub fn require_namespace(&self, namespace: &str) -> Result<()> {
        if self.covers_namespace(namespace) {
            return Ok(());
        }
        Err(Error::forbidden(format!(
            "the namespace {} is outside those of {}: name one of its own",
            quote(namespace),
            self.name
        )))
    }

    /// The agent id of this principal's submit, given the id that `X-Agent-Id` claims.
    pub fn resolve_agent_id(&self, claimed: Option<&Label>) -> Result<Label> {
        let Some(claimed) = claimed.filter(|claimed| !claimed.eq_ignore_ascii_case(&self.name)) else {
            return Ok(self.name.to_label());
        };
        // A rule that names a peer must never match a local agent.
        let poses_as_peer = Name::unchecked(claimed.to_lowercase()).is_peer();
        if !poses_as_peer && self.acts_as.iter().any(|pattern| pattern.matches_ignoring_case(claimed)) {
            return Ok(claimed.clone());
        }
        let message =
            format!("{} may not act as {}: drop X-Agent-Id, or add it to acts_as", self.name, quote(claimed));
        Err(Error::refused(RefusalCode::AgentIdRefused, message))
    }
}

/// Whether a caller's `X-Agent-Id` identifies an agent. An anonymous caller may open the stream, where it
/// receives no events, and may do nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentClaim {
    /// The header names an agent, or is absent so that the principal stands for itself.
    Identified,
    /// The header is empty, or starts with `host:`.
    Anonymous,
}

impl AgentClaim {
    pub fn from_header_values<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let is_anonymous = |value: &[u8]| {
            value.is_empty() || value.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"host:"))
        };
        if values.into_iter().any(is_anonymous) { Self::Anonymous } else { Self::Identified }
    }

    pub fn require_identified(self) -> Result<()> {
        if self == Self::Anonymous {
            let message =
                "an X-Agent-Id that is empty or starts with host: is anonymous: send a real one, or none";
            return Err(Error::refused(RefusalCode::AgentIdRefused, message));
        }
        Ok(())
    }

    pub fn receives_events(self) -> bool {
        self == Self::Identified
    }
}

/// Proof that a caller may manage tenants and the cluster, which only owners of `default` may.
#[derive(Clone, Copy, Debug)]
pub struct NodeOperator(());

impl NodeOperator {
    pub fn authorize(tenant: TenantId, principal: &Principal) -> Result<Self> {
        if tenant != TenantId::DEFAULT {
            return Err(Error::forbidden("only owners of the tenant default manage tenants and the cluster"));
        }
        principal.require_role_everywhere(Role::Owner)?;
        Ok(Self(()))
    }
}

/// What an owner sets for a principal. The audit log records it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(deny_unknown_fields)]
pub struct PrincipalSettings {
    #[n(0)]
    pub roles: Vec<Role>,
    /// `None` means every namespace.
    #[n(1)]
    pub namespaces: Option<Vec<Pattern>>,
    #[n(2)]
    pub acts_as: Option<Vec<Pattern>>,
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Name>>,
}

impl PrincipalSettings {
    /// Writes out the defaults, and removes repeated roles and groups.
    pub fn normalized(mut self) -> Self {
        let mut seen = BTreeSet::new();
        self.roles.retain(|role| seen.insert(*role));
        self.namespaces.get_or_insert_with(|| vec![Pattern::ANY]);
        self.acts_as.get_or_insert_default();

        let groups: BTreeSet<_> = self.groups.into_iter().flatten().collect();
        self.groups = (!groups.is_empty()).then(|| groups.into_iter().collect());
        self
    }

    pub fn into_principal(self, serial: Serial, name: Name) -> Principal {
        let Self { roles, namespaces, acts_as, groups } = self.normalized();
        Principal {
            serial,
            name,
            roles,
            namespaces: namespaces.unwrap_or_default(),
            acts_as: acts_as.unwrap_or_default(),
            groups,
            sso: None,
        }
    }
}

/// The principals that have the role `viewer`. Only they can ever vote.
#[derive(Debug, Default)]
pub struct Roster(pub Vec<Principal>);
