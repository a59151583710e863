//! Single sign-on: configuring a tenant's provider, and linking its subjects to principals. The sign-in itself
//! is in `sign_in`.

use std::collections::BTreeSet;

use url::Url;

use super::audit;
use super::identity::{credential, principal};
use crate::api::SsoSpec;
use crate::base::network::is_secure_url;
use crate::base::text::quote;
use crate::base::time::{DAY, HOUR, MINUTE};
use crate::model::{
    AuditEvent, ChangeEffect, Credential, Entry, GroupMapping, ISSUED_BY_SSO, Principal, PrincipalRef, Role,
    SsoConfig, SsoIdentity, SsoLink, SsoSettings, StoredSso,
};
use crate::state::{Txn, table};
use crate::{Error, Json, Label, Name, Result};

const DEFAULT_LIFETIME: u64 = 12 * HOUR;
const MAX_LIFETIME: u64 = 90 * DAY;
const MAX_MAPPINGS: usize = 100;
const MAX_SCOPES: usize = 20;
const MAX_SECRET_LENGTH: usize = 4096;

/// Validates the body of `PUT /sso`, and separates its secret from its settings.
pub fn prepare(spec: SsoSpec) -> Result<SsoConfig> {
    let is_issuer = |url: Url| is_secure_url(&url) && url.query().is_none() && url.fragment().is_none();
    if !Url::parse(&spec.issuer).is_ok_and(is_issuer) || spec.issuer.contains(char::is_whitespace) {
        return Err(Error::invalid("issuer: use the provider's https URL, without a query or spaces"));
    }
    if spec
        .client_secret
        .as_ref()
        .is_some_and(|secret| !(1..=MAX_SECRET_LENGTH).contains(&secret.expose().len()))
    {
        return Err(Error::invalid(format!(
            "client_secret: use 1 to {MAX_SECRET_LENGTH} bytes, or leave it out"
        )));
    }
    let lifetime = spec.lifetime.unwrap_or(DEFAULT_LIFETIME);
    if !(MINUTE..=MAX_LIFETIME).contains(&lifetime) {
        return Err(Error::invalid(format!("lifetime: use {MINUTE} to {MAX_LIFETIME} seconds (90 days)")));
    }
    let scopes = spec.scopes.unwrap_or_else(|| ["email", "profile"].map(Label::from_static).into());
    if scopes.len() > MAX_SCOPES
        || scopes.iter().any(|scope| !scope.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err(Error::invalid(format!("scopes: list at most {MAX_SCOPES}, each without spaces")));
    }
    let mappings: Vec<GroupMapping> = spec.mappings.into_iter().map(Into::into).collect();
    check_mappings(&mappings)?;

    let settings = SsoSettings {
        issuer: spec.issuer,
        client_id: spec.client_id,
        has_client_secret: spec.client_secret.is_some(),
        lifetime,
        groups_claim: spec.groups_claim.unwrap_or(Label::from_static("groups")),
        scopes,
        mappings,
    };
    Ok(SsoConfig { settings, client_secret: spec.client_secret })
}

/// The limits are on the totals, so that the principal of a person in every group is still valid.
fn check_mappings(mappings: &[GroupMapping]) -> Result<()> {
    let total = |count: fn(&GroupMapping) -> usize| mappings.iter().map(count).sum::<usize>();
    if mappings.len() > MAX_MAPPINGS
        || total(|mapping| mapping.namespaces.len()) > principal::MAX_PATTERNS
        || total(|mapping| mapping.groups.len()) > principal::MAX_GROUPS
    {
        return Err(Error::invalid(format!(
            "mappings: use at most {MAX_MAPPINGS}, with {} namespaces and {} groups in all",
            principal::MAX_PATTERNS,
            principal::MAX_GROUPS
        )));
    }
    if total(|mapping| mapping.roles.len()) == 0 {
        return Err(Error::invalid("mappings: give at least one group a role, or nobody could sign in"));
    }
    for mapping in mappings {
        if mapping.namespaces.is_empty() || (mapping.roles.is_empty() && mapping.groups.is_empty()) {
            let group = quote(&mapping.group);
            return Err(Error::invalid(format!(
                "mappings: {group} needs a namespace, and a role or a group"
            )));
        }
        mapping.groups.iter().try_for_each(Name::require_unprefixed)?;
    }
    Ok(())
}

pub(crate) fn put(txn: &mut Txn<'_>, config: &SsoConfig) -> Result<ChangeEffect> {
    let is_new = txn.view().get(table::SSO, &())?.is_none();
    let serial = txn.next_serial();
    txn.put(table::SSO, &(), &StoredSso { serial, config: config.clone() });
    Ok(if is_new { ChangeEffect::Created } else { ChangeEffect::Done })
}

/// Stops new sign-ins. The links stay, so that setting the same issuer again finds the same people.
pub(crate) fn delete(txn: &mut Txn<'_>) -> Result<()> {
    txn.view().sso()?;
    txn.remove(table::SSO, &());
    Ok(())
}

/// Makes the person `identity` sign in as the principal `name`. If they have signed in before, the principal
/// that this created is deleted, so that they never have two votes.
pub(crate) fn link(txn: &mut Txn<'_>, name: &Name, identity: SsoIdentity) -> Result<()> {
    let principal = txn.view().principal(name)?;
    if principal.sso.as_ref() == Some(&identity) {
        return Ok(());
    }
    if principal.roles.contains(&Role::Agent) {
        return Err(Error::conflict(format!("{name} is an agent, whose keys would get the person's roles")));
    }
    if let Some(SsoLink { principal: other, .. }) = txn.view().get(table::SSO_LINKS, &identity.hash())? {
        if !other.name.is_sso() {
            return Err(Error::conflict(format!(
                "this subject is linked to {}: unlink it first",
                other.name
            )));
        }
        let change = Some(Json::of(&serde_json::json!({"name": other.name, "after": null}))?);
        audit::append(
            txn,
            Entry { by: Some(ISSUED_BY_SSO), change, ..Entry::new(AuditEvent::PrincipalDeleted) },
        );
        principal::delete(txn, &other.name)?;
    }

    let link = SsoLink { principal: principal.reference(), newest_token: 0, since: txn.next_serial() };
    txn.put(table::SSO_LINKS, &identity.hash(), &link);
    replace_identity(txn, principal, Some(identity))
}

/// A credential that someone else issued would let a person stay after the provider has removed them.
pub(crate) fn require_issuable(holder: &PrincipalRef, issuer: &Credential) -> Result<()> {
    if holder.name.is_sso() && issuer.holder != *holder {
        return Err(Error::conflict(format!("{} gets credentials only by signing in", holder.name)));
    }
    Ok(())
}

pub(crate) fn unlink(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let principal = txn.view().principal(name)?;
    if principal.sso.is_none() {
        return Err(Error::not_found(format!("{name} is not linked to a subject")));
    }
    if name.is_sso() {
        return Err(Error::conflict(format!("{name} exists only for its subject: delete it instead")));
    }
    replace_identity(txn, principal, None)
}

/// The devices that the previous subject enrolled are revoked with their descendants, since they may be another
/// person's. Retired devices are out of reach here, so they look at the link whenever a vote is counted.
fn replace_identity(
    txn: &mut Txn<'_>,
    mut principal: Principal,
    identity: Option<SsoIdentity>,
) -> Result<()> {
    if let Some(previous) = std::mem::replace(&mut principal.sso, identity) {
        txn.remove(table::SSO_LINKS, &previous.hash());
        let mut revoked = BTreeSet::new();
        for device in txn.view().credentials_of(principal.serial)? {
            let has_revoked_parent = device.provenance.parent.is_some_and(|parent| revoked.contains(&parent));
            if device.provenance.issued_by == ISSUED_BY_SSO || has_revoked_parent {
                revoked.insert(device.serial);
                credential::mark_revoked(txn, device);
            }
        }
        txn.counters.start_reevaluation();
    }
    txn.put(table::PRINCIPALS, &principal.name, &principal);
    txn.counters.identity_version += 1;
    Ok(())
}
