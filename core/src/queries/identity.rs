//! Reading principals with their credentials.

use crate::api::{CredentialInfo, Me, PageQuery, PageSize, PrincipalInfo, PrincipalList};
use crate::model::{Caller, Principal, Role};
use crate::state::{View, table};
use crate::{Digest, Name, Result, Timestamp};

/// A page of principals ends once it has this many credentials.
const MAX_CREDENTIALS_PER_PAGE: usize = 4000;

pub fn me(view: View<'_>, Caller { credential, principal }: &Caller) -> Result<Me> {
    let tenant = view.tenant()?;
    let policy_digest = match tenant.policy_digest {
        Some(digest) => digest,
        None => {
            Digest::of(view.get(table::POLICY, &())?.map(|stored| stored.text).unwrap_or_default().as_bytes())
        }
    };
    Ok(Me {
        tenant: tenant.name,
        principal: principal.name.clone(),
        credential: credential.id,
        roles: principal.roles.clone(),
        namespaces: principal.namespaces.clone(),
        signing: credential.key.signing(),
        policy_digest: Some(policy_digest),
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

    let mut principals = Vec::<PrincipalInfo>::new();
    let mut credential_count = 0;
    for principal in view.rows(table::PRINCIPALS).after(query.cursor.as_ref()).values() {
        let principal = principal?;
        if principal.name.is_peer() {
            continue;
        }
        if principals.len() == limit || credential_count >= MAX_CREDENTIALS_PER_PAGE {
            return Ok(PrincipalList { next: principals.last().map(|last| last.name.clone()), principals });
        }
        let rendered = render(view, principal, now)?;
        credential_count += rendered.credentials.len();
        principals.push(rendered);
    }
    Ok(PrincipalList { principals, next: None })
}

/// Every principal, with no check of permissions. This is for a holder of the master key.
pub fn all_principals(view: View<'_>, now: Timestamp) -> Result<Vec<PrincipalInfo>> {
    view.rows(table::PRINCIPALS).values().map(|principal| render(view, principal?, now)).collect()
}
