//! Single sign-on with OpenID Connect: a tenant's provider, and what its groups give a person.
//!
//! A person is their issuer and subject. Each is *linked* to exactly one principal, which is either one that an
//! owner chose, or one named `sso:…` that their first sign-in created.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Principal, PrincipalRef, PrincipalSettings, Role};
use crate::{Digest, Id, Label, Name, Pattern, Secret, Serial};

/// The `issued_by` of a credential that a sign-in enrolled.
pub const ISSUED_BY_SSO: Label = Label::from_static("node:sso");

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SsoConfig {
    #[n(0)]
    pub settings: SsoSettings,
    #[n(1)]
    pub client_secret: Option<Secret>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct StoredSso {
    /// Changes with every `PUT`, so that a token is never accepted under settings that did not check it.
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub config: SsoConfig,
}

/// The parts of the configuration that are not secret. The audit log records them as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct SsoSettings {
    #[n(0)]
    pub issuer: Label,
    #[n(1)]
    pub client_id: Label,
    #[n(2)]
    pub has_client_secret: bool,
    /// For how many seconds a sign-in lasts.
    #[n(3)]
    pub lifetime: u64,
    #[n(4)]
    pub groups_claim: Label,
    #[n(5)]
    pub scopes: Vec<Label>,
    #[n(6)]
    pub mappings: Vec<GroupMapping>,
}

/// What the members of one of the provider's groups get.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct GroupMapping {
    #[n(0)]
    pub group: Label,
    #[n(1)]
    pub roles: Vec<Role>,
    #[n(2)]
    pub namespaces: Vec<Pattern>,
    #[n(3)]
    pub groups: Vec<Name>,
}

impl GroupMapping {
    fn covers(&self, pattern: &Pattern) -> bool {
        self.namespaces.iter().any(|own| own.matches(pattern))
    }
}

impl SsoSettings {
    /// The roles, namespaces and groups of a person who is in `token_groups`.
    ///
    /// A principal has all its roles and groups in all its namespaces. So a plain union would turn a viewer of
    /// `*` who is an approver of `dev` into an approver of `*`. Instead, only the namespaces in which the
    /// mappings give every role and group are kept. If there are none, the first mapping with a role applies.
    pub fn permissions_for(&self, token_groups: &[Label]) -> PrincipalSettings {
        let matched: Vec<_> =
            self.mappings.iter().filter(|mapping| token_groups.contains(&mapping.group)).collect();
        let Some(first) = matched.iter().find(|mapping| !mapping.roles.is_empty()) else {
            return merge(&[]);
        };
        let merged = merge(&matched);
        if merged.namespaces.iter().flatten().next().is_some() { merged } else { merge(&[first]) }
    }

    /// Whether some token would leave `principal` with all of its roles and groups, in every namespace.
    pub(crate) fn can_keep(&self, principal: &Principal) -> bool {
        let everywhere: Vec<_> =
            self.mappings.iter().filter(|mapping| mapping.covers(&Pattern::ANY)).collect();
        let best = merge(&everywhere).into_principal(principal.serial, principal.name.clone());
        principal.roles.iter().all(|&role| best.has_role(role))
            && principal.groups.iter().flatten().all(|group| best.is_in_group(group))
    }
}

fn merge(mappings: &[&GroupMapping]) -> PrincipalSettings {
    let roles = sorted_set(mappings.iter().flat_map(|mapping| &mapping.roles));
    let groups = sorted_set(mappings.iter().flat_map(|mapping| &mapping.groups));

    let mut namespaces = sorted_set(mappings.iter().flat_map(|mapping| &mapping.namespaces));
    namespaces.retain(|pattern| {
        let covering: Vec<_> = mappings.iter().filter(|mapping| mapping.covers(pattern)).collect();
        let roles_there = sorted_set(covering.iter().flat_map(|mapping| &mapping.roles));
        let groups_there = sorted_set(covering.iter().flat_map(|mapping| &mapping.groups));
        groups_there == groups && roles.iter().all(|&role| roles_there.iter().any(|held| held.includes(role)))
    });
    PrincipalSettings { roles, namespaces: Some(namespaces), acts_as: None, groups: Some(groups) }
        .normalized()
}

fn sorted_set<'a, T: Ord + Clone + 'a>(items: impl Iterator<Item = &'a T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().cloned().collect()
}

/// A person, as their provider knows them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Encode, Decode)]
pub struct SsoIdentity {
    #[n(0)]
    pub issuer: Label,
    #[n(1)]
    pub subject: Label,
}

impl SsoIdentity {
    pub(crate) fn hash(&self) -> Id {
        Digest::of_parts(&[self.issuer.as_bytes(), self.subject.as_bytes()]).truncate()
    }
}

/// The principal that a person signs in as.
#[derive(Clone, Debug, Encode, Decode)]
pub struct SsoLink {
    #[n(0)]
    pub principal: PrincipalRef,
    /// The `iat` of their newest token. An older token could bring back roles that this one removed.
    #[n(1)]
    pub newest_token: u64,
    /// The credentials that this person enrolled have higher serials. Any others were another person's.
    #[n(2)]
    pub since: Serial,
}

/// The `change` field of a sign-in's audit entry.
#[derive(Serialize, Deserialize)]
pub(crate) struct LoggedSignIn {
    pub name: Name,
    #[serde(flatten)]
    pub identity: SsoIdentity,
    /// The token's groups that have a mapping.
    pub token_groups: Vec<Label>,
    pub after: PrincipalSettings,
}
