//! Reading principals, with their credentials and invites.

use std::collections::BTreeMap;

use super::page::filter_page;
use crate::api::{
    CredentialInfo, InviteInfo, InviteList, LabelBody, Me, PageQuery, PageSize, PrincipalInfo, PrincipalList,
    PrincipalQuery,
};
use crate::model::{Caller, Credential, NODE_OPERATOR, Principal, Role};
use crate::state::{View, table};
use crate::{Digest, Error, Id, Name, RefusalCode, Result, Timestamp};

/// A page of principals ends once it has this many credentials.
const MAX_CREDENTIALS_PER_PAGE: usize = 4000;

pub fn me(view: View<'_>, Caller { credential, principal }: &Caller, accepts_nonces: bool) -> Result<Me> {
    let tenant = view.tenant()?;
    let policy_digest = match tenant.policy_digest {
        Some(digest) => digest,
        None => {
            Digest::of(view.get(table::POLICY, &())?.map(|stored| stored.text).unwrap_or_default().as_bytes())
        }
    };
    Ok(Me {
        suspended: view.is_suspended(&tenant, &principal.name)?,
        tenant: tenant.name,
        principal: principal.name.clone(),
        credential: credential.id,
        roles: principal.roles.clone(),
        namespaces: principal.namespaces.clone(),
        groups: principal.groups.clone().unwrap_or_default(),
        signing: credential.key.signing(),
        policy_digest: Some(policy_digest),
        accepts_nonces,
        awaiting_activation: view.counters()?.is_silent(),
    })
}

fn render(view: View<'_>, principal: Principal, now: Timestamp) -> Result<PrincipalInfo> {
    let held = view.credentials_of(principal.serial)?;
    let ids: BTreeMap<_, _> = held.iter().map(|held| (held.serial, held.id)).collect();
    let parent_of = |held: &Credential| held.provenance.parent.and_then(|serial| ids.get(&serial).copied());
    let credentials = held.iter().map(|held| CredentialInfo::new(held, parent_of(held), now)).collect();
    let suspended = view.is_suspended(&view.tenant()?, &principal.name)?;
    Ok(PrincipalInfo::new(principal, suspended, credentials))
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

pub fn get_label(
    view: View<'_>,
    reader: &Principal,
    name: &Name,
    id: Id,
    now: Timestamp,
) -> Result<LabelBody> {
    let credential =
        get_principal(view, reader, name, now)?.credentials.into_iter().find(|held| held.id == id);
    let label = credential.and_then(|credential| credential.label);
    label
        .map(|label| LabelBody { label })
        .ok_or_else(|| Error::not_found(format!("{name} has no such credential with a label")))
}

/// Lists the principals that are not peers.
pub fn list_principals(
    view: View<'_>,
    reader: &Principal,
    query: &PrincipalQuery,
    now: Timestamp,
) -> Result<PrincipalList> {
    reader.require_role_everywhere(Role::Owner)?;
    let limit = PageSize::STANDARD.resolve(query.limit)?;

    let fragment = query.query.as_ref().map(|text| text.trim().to_lowercase()).unwrap_or_default();
    let matches =
        filter_page(view.rows(table::PRINCIPALS).after(query.cursor.as_ref()), limit, |name, principal| {
            let has_role = query.role.is_none_or(|role| principal.roles.contains(&role));
            Ok((!name.is_peer() && name.contains(&fragment) && has_role).then_some(principal))
        })?;

    let mut principals = Vec::<PrincipalInfo>::new();
    let mut credential_count = 0;
    for principal in matches.rows {
        if credential_count >= MAX_CREDENTIALS_PER_PAGE {
            return Ok(PrincipalList { next: principals.last().map(|last| last.name.clone()), principals });
        }
        let rendered = render(view, principal, now)?;
        credential_count += rendered.credentials.len();
        principals.push(rendered);
    }
    Ok(PrincipalList { principals, next: matches.next })
}

/// Lists the invites that can be redeemed. Owners see all of them, and everyone else sees their own.
pub fn list_invites(
    view: View<'_>,
    reader: &Principal,
    query: &PageQuery<Id>,
    now: Timestamp,
) -> Result<InviteList> {
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let page = filter_page(view.rows(table::INVITES).after(query.cursor.as_ref()), limit, |&id, invite| {
        if !reader.is_tenant_owner() && invite.holder.serial != reader.serial {
            return Ok(None);
        }
        match view.redeemable_invite(id, now) {
            Err(error) if error.is(RefusalCode::NotFound) => return Ok(None),
            result => result?,
        };
        let created_by = match invite.issuer {
            Some(issuer) => view.require(table::CREDENTIALS, &issuer.id)?.holder.name.to_label(),
            None => NODE_OPERATOR,
        };
        Ok(Some(InviteInfo {
            id,
            principal: invite.holder.name,
            created_by,
            expires_at: invite.expires_at,
            lifetime: invite.lifetime,
            credential_expires_at: invite.provenance.expires_at,
        }))
    })?;
    Ok(InviteList { invites: page.rows, next: page.next })
}

/// Every principal, with no check of permissions. This is for a holder of the master key.
pub fn all_principals(view: View<'_>, now: Timestamp) -> Result<Vec<PrincipalInfo>> {
    view.rows(table::PRINCIPALS).values().map(|principal| render(view, principal?, now)).collect()
}
