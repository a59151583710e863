//! Reading principals with their credentials.

use super::page::{Page, filter_rows, take_page};
use crate::api::{CredentialInfo, Me, PageQuery, PageSize, PrincipalInfo, PrincipalList};
use crate::model::{Caller, Principal, Role};
use crate::state::{View, table};
use crate::{Digest, Name, Result, Timestamp};

pub fn me(view: View<'_>, Caller { credential, principal }: &Caller) -> Result<Me> {
    let policy_text = view.get(table::POLICY, &())?.map(|stored| stored.text).unwrap_or_default();
    Ok(Me {
        tenant: view.tenant()?.name,
        principal: principal.name.clone(),
        credential: credential.id,
        roles: principal.roles.clone(),
        namespaces: principal.namespaces.clone(),
        signing: credential.key.signing(),
        policy_digest: Some(Digest::of(policy_text.as_bytes())),
    })
}

fn render(view: View<'_>, principal: Principal, now: Timestamp) -> Result<PrincipalInfo> {
    let Principal { serial, name, roles, namespaces, acts_as } = principal;
    let credentials =
        view.credentials_of(serial)?.iter().map(|held| CredentialInfo::new(held, now)).collect();
    Ok(PrincipalInfo { name, roles, namespaces, acts_as, credentials })
}

/// Everyone may read their own principal, and owners may read any.
pub fn get_principal(
    view: View<'_>,
    reader: &Principal,
    name: &Name,
    now: Timestamp,
) -> Result<PrincipalInfo> {
    if reader.name != *name {
        reader.require_role_everywhere(Role::Owner)?;
    }
    render(view, view.principal(name)?, now)
}

/// Lists the principals that are not peers.
pub fn list_principals(
    view: View<'_>,
    reader: &Principal,
    query: &PageQuery<Name>,
    now: Timestamp,
) -> Result<PrincipalList> {
    reader.require_role_everywhere(Role::Owner)?;
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let principals = view.rows(table::PRINCIPALS).after(query.cursor.as_ref()).values();
    let local = filter_rows(principals, |principal| !principal.name.is_peer());
    let rendered = local.map(|principal| render(view, principal?, now));
    let Page { rows, next } = take_page(rendered, limit, |principal| principal.name.clone())?;
    Ok(PrincipalList { principals: rows, next })
}

/// Every principal, with no check of permissions. This is for a holder of the master key.
pub fn all_principals(view: View<'_>, now: Timestamp) -> Result<Vec<PrincipalInfo>> {
    view.rows(table::PRINCIPALS).values().map(|principal| render(view, principal?, now)).collect()
}
