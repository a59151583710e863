//! Principals: the people and programs of a tenant, and what each may do.

use serde::{Deserialize, Serialize};

use super::wire::{PrincipalInfo, PrincipalList, PrincipalSpec};
use super::{Role, credential};
use crate::name::quote;
use crate::page::{self, PageQuery};
use crate::state::{Txn, View, table};
use crate::{Code, Label, Name, Pattern, Result, Timestamp};

/// Names that stand in `decided_by` for what is not a principal.
const RESERVED: [&str; 2] = ["policy", "sweeper"];

/// The most patterns in `namespaces` or `acts_as`. They are read on every call.
const PATTERN_LIMIT: usize = 200;

/// A number that a tenant gives out once. It tells a principal, credential or channel from an
/// earlier one of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Serial(pub u64);

/// One particular principal, which a later one of the same name is not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Who {
    pub serial: Serial,
    pub name: Name,
}

impl Who {
    /// The principal as it now stands, unless it has been deleted.
    pub fn find(&self, view: View<'_>) -> Result<Option<Principal>> {
        Ok(view.get(table::PRINCIPALS, &self.name)?.filter(|found| found.serial == self.serial))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub serial: Serial,
    pub name: Name,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    pub acts_as: Vec<Pattern>,
}

impl Principal {
    pub fn who(&self) -> Who {
        Who { serial: self.serial, name: self.name.clone() }
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.iter().any(|held| held.includes(role))
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|pattern| pattern.matches(namespace))
    }

    pub fn covers_all(&self) -> bool {
        self.namespaces.contains(&Pattern::ANY)
    }

    /// Whether it may see a request that `requester` made in `namespace`.
    pub fn sees(&self, requester: Serial, namespace: &str) -> bool {
        let by_role = self.has(Role::Viewer) || (requester == self.serial && self.has(Role::Agent));
        by_role && self.covers(namespace)
    }

    pub fn need(&self, role: Role) -> Result<()> {
        if self.has(role) {
            return Ok(());
        }
        Code::Forbidden.refuse(format!("this takes the role {role}, which {} lacks: ask an owner", self.name))
    }

    /// For administration and the audit log, which span every namespace.
    pub fn need_everywhere(&self, role: Role) -> Result<()> {
        self.need(role)?;
        if self.covers_all() {
            return Ok(());
        }
        Code::Forbidden
            .refuse(format!(r#"this takes namespaces = ["*"], which {} lacks: ask an owner"#, self.name))
    }

    pub fn need_namespace(&self, namespace: &str) -> Result<()> {
        if self.covers(namespace) {
            return Ok(());
        }
        let (namespace, name) = (quote(namespace), &self.name);
        Code::Forbidden
            .refuse(format!("the namespace {namespace} is outside those of {name}: name one of its own"))
    }

    /// The agent id of a submit, given its `X-Agent-Id`.
    pub fn acting_as(&self, claimed: Option<&Label>) -> Result<Label> {
        let Some(id) = claimed else { return Ok(self.name.to_label()) };
        if id.eq_ignore_ascii_case(&self.name) {
            return Ok(self.name.to_label());
        }
        // A rule that names a peer must never match a local agent.
        let posing = Name::from_stored(&id.to_lowercase()).is_peer();
        if !posing && self.acts_as.iter().any(|pattern| pattern.matches_ignoring_case(id)) {
            return Ok(id.clone());
        }
        let (name, id) = (&self.name, quote(id));
        Code::AgentIdRefused
            .refuse(format!("{name} may not act as {id}: drop X-Agent-Id, or add it to acts_as"))
    }

    pub(crate) fn is_root(&self) -> bool {
        self.has(Role::Owner) && self.covers_all()
    }
}

/// Whether an `X-Agent-Id` says that the caller is nobody in particular.
pub fn is_anonymous(agent_id: &[u8]) -> bool {
    agent_id.is_empty() || agent_id.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"host:"))
}

/// The principals that can read requests, who are the only ones that can ever vote.
#[derive(Debug, Default)]
pub struct Roster(pub Vec<Principal>);

impl Roster {
    pub fn load(view: View<'_>) -> Result<Self> {
        let mut readers = Vec::new();
        for row in view.rows(table::PRINCIPALS) {
            let (_, principal) = row?;
            readers.extend(principal.has(Role::Viewer).then_some(principal));
        }
        Ok(Self(readers))
    }
}

pub(crate) fn named(view: View<'_>, name: &Name) -> Result<Principal> {
    view.get(table::PRINCIPALS, name)?
        .ok_or_else(|| Code::NotFound.because(format!("there is no principal {name}: create it first")))
}

/// Creates or replaces a principal. Says whether it is new.
pub(crate) fn put(txn: &mut Txn<'_>, name: &Name, spec: &PrincipalSpec) -> Result<bool> {
    if RESERVED.contains(&name.as_str()) {
        return Code::Invalid.refuse(format!("the name {name} is reserved: choose another"));
    }
    let spec = spec.clone().filled();
    let (namespaces, acts_as) = (spec.namespaces.unwrap_or_default(), spec.acts_as.unwrap_or_default());
    if namespaces.len().max(acts_as.len()) > PATTERN_LIMIT {
        return Code::Invalid
            .refuse(format!("namespaces and acts_as take at most {PATTERN_LIMIT} patterns each"));
    }
    let before = txn.view().get(table::PRINCIPALS, name)?;
    let serial = before.as_ref().map_or_else(|| txn.next_serial(), |before| before.serial);
    txn.put(
        table::PRINCIPALS,
        name,
        &Principal { serial, name: name.clone(), roles: spec.roles, namespaces, acts_as },
    );
    txn.ledger.roster += 1;
    if let Some(before) = &before {
        keep_an_owner(txn.view(), before)?;
        txn.ledger.start_review();
    }
    Ok(before.is_none())
}

/// Deletes a principal. The review that this starts cancels its open requests.
pub(crate) fn delete(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let principal = named(txn.view(), name)?;
    txn.remove(table::PRINCIPALS, name);
    keep_an_owner(txn.view(), &principal)?;
    for credential in credential::held_by(txn.view(), principal.serial)? {
        credential::mark_revoked(txn, credential);
    }
    crate::policy::grant::end_all_of(txn, principal.serial)?;
    txn.ledger.roster += 1;
    txn.ledger.start_review();
    Ok(())
}

fn keep_an_owner(view: View<'_>, changed: &Principal) -> Result<()> {
    if !changed.is_root() || Roster::load(view)?.0.iter().any(Principal::is_root) {
        return Ok(());
    }
    Code::Conflict.refuse(format!("{} is the last owner: make another owner first", changed.name))
}

fn info(view: View<'_>, principal: Principal, now: Timestamp) -> Result<PrincipalInfo> {
    let held = credential::held_by(view, principal.serial)?;
    let credentials = held.iter().map(|credential| credential.info(now)).collect();
    let Principal { name, roles, namespaces, acts_as, .. } = principal;
    Ok(PrincipalInfo { name, roles, namespaces, acts_as, credentials })
}

/// Owners read any principal, and everyone their own.
pub fn show_principal(
    view: View<'_>,
    reader: &Principal,
    name: &Name,
    now: Timestamp,
) -> Result<PrincipalInfo> {
    if reader.name != *name {
        reader.need_everywhere(Role::Owner)?;
    }
    info(view, named(view, name)?, now)
}

/// Every principal, for the node's operator.
pub fn all_principals(view: View<'_>, now: Timestamp) -> Result<Vec<PrincipalInfo>> {
    view.rows(table::PRINCIPALS).map(|row| info(view, row?.1, now)).collect()
}

pub fn list_principals(
    view: View<'_>,
    reader: &Principal,
    query: &PageQuery<Name>,
    now: Timestamp,
) -> Result<PrincipalList> {
    reader.need_everywhere(Role::Owner)?;
    let rows = view.rows(table::PRINCIPALS).after(query.cursor.as_ref());
    let rows = rows.filter(|row| !row.as_ref().is_ok_and(|(name, _)| name.is_peer()));
    let rows = rows.map(|row| info(view, row?.1, now));
    let (principals, next) = page::take(rows, page::USUAL.allow(query.limit)?, |row| row.name.clone())?;
    Ok(PrincipalList { principals, next })
}
