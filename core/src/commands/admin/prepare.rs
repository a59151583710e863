//! Builds the changes that need work or secrets which the state machine does not have.

use crate::api::{PeerSpec, RevokeBody, SsoLinkBody, SuspendBody};
use crate::base::PublicKey;
use crate::base::json::parse_body;
use crate::base::text::{check_text_length, shorten};
use crate::commands::approval::erase::load_erasable;
use crate::commands::identity::credential::MAX_ACTIVE_CREDENTIALS;
use crate::commands::policy::build_rule_rows;
use crate::model::{
    Change, Erasure, FIRST_ADMIN, NewPolicy, Principal, PrincipalSettings, Role, SsoIdentity,
};
use crate::policy::{self, Policy};
use crate::state::{MemorySource, View, table};
use crate::{Error, Id, Name, Result, TenantId};

/// Compiles the body of `PUT /policy`. Returns warnings for its author too.
pub fn set_policy(view: View<'_>, body: &[u8], author: &Principal) -> Result<(Change, Vec<String>)> {
    // The state machine checks this too. Checking it first keeps others from making the node compile.
    author.require_role_everywhere(Role::Owner)?;
    let text = policy::decode(body)?;
    let summary = Policy::compile(text)?.summary();
    let warnings = view.warn_of_unknown_voters(&summary)?;
    Ok((Change::SetPolicy { summary, text: text.into() }, warnings))
}

/// Compiles the policy that a tenant is to be created with. Returns a warning too, if it names other voters.
pub fn first_policy(text: String) -> Result<(NewPolicy, Option<String>)> {
    let mut summary =
        Policy::compile(&text).map_err(|refusal| Error::invalid(format!("policy: {refusal}")))?.summary();

    let settings =
        PrincipalSettings { roles: vec![Role::Owner], namespaces: None, acts_as: None, groups: None };
    let first_owner = settings.into_principal(FIRST_ADMIN.serial, FIRST_ADMIN.name);
    if summary
        .admin
        .as_ref()
        .is_some_and(|terms| !terms.admits(&first_owner) || !terms.is_met_by(&[&first_owner]))
    {
        return Err(Error::invalid(
            "policy: a new tenant's only owner cannot meet this [admin] quorum: set that table once it has its voters",
        ));
    }

    let unknown: Vec<_> = summary
        .named_voters()
        .into_keys()
        .map(|voter| voter.as_str())
        .filter(|&voter| voter != FIRST_ADMIN.name.as_str())
        .collect();
    let warning = (!unknown.is_empty()).then(|| {
        format!("the policy names voters who do not exist yet: {}", shorten(&unknown.join(", "), 400))
    });

    let no_rows = MemorySource::default();
    let rules = std::mem::take(&mut summary.rules);
    summary.rule_rows = Some(build_rule_rows(View::new(&no_rows, TenantId::DEFAULT), rules, 0)?);
    Ok((NewPolicy { text, summary }, warning))
}

/// Does the work of a change that grows with a policy's rules, so that the state machine need not. The command
/// then has the [`RULE_ROWS_VERSION`](crate::machine::RULE_ROWS_VERSION).
pub fn add_rule_rows(view: View<'_>, change: &mut Change) -> Result<()> {
    if let Change::SetPolicy { summary, .. } = change {
        let rules = std::mem::take(&mut summary.rules);
        summary.rule_rows = Some(build_rule_rows(view, rules, view.tenant()?.policy_version)?);
    }
    Ok(())
}

/// `body` is a [`SuspendBody`].
pub fn suspend(principal: Option<Name>, body: &[u8]) -> Result<Change> {
    let SuspendBody { reason } = parse_body(body)?;
    check_text_length("reason", reason.as_deref())?;
    Ok(Change::Suspend { principal, reason })
}

/// `body` is a [`RevokeBody`].
pub fn revoke_credential(principal: Name, id: Id, body: &[u8]) -> Result<Change> {
    let RevokeBody { keep } = parse_body(body)?;
    let keep = keep.filter(|keep| !keep.is_empty());
    if keep.as_ref().is_some_and(|keep| keep.len() > MAX_ACTIVE_CREDENTIALS) {
        return Err(Error::invalid(format!("keep: name at most {MAX_ACTIVE_CREDENTIALS} credentials")));
    }
    Ok(Change::RevokeCredential { principal, id, keep })
}

/// `body` is an [`SsoLinkBody`].
pub fn sso_identity(view: View<'_>, body: &[u8], author: &Principal) -> Result<SsoIdentity> {
    author.require_role_everywhere(Role::Owner)?;
    let SsoLinkBody { subject, issuer } = parse_body(body)?;
    let issuer = match issuer {
        Some(issuer) => issuer,
        None => view.sso()?.config.settings.issuer,
    };
    Ok(SsoIdentity { issuer, subject })
}

/// Refuses a peer with the tenant's `own_key`.
pub fn put_peer(name: Name, spec: PeerSpec, own_key: PublicKey) -> Result<Change> {
    if spec.public_key == own_key {
        return Err(Error::invalid(
            "public_key: this is our own tenant's; give the one from the peer's GET /identity",
        ));
    }
    Ok(Change::PutPeer { name, settings: spec.into() })
}

/// Finds the grants that were remembered from the request `id`. This reads every grant that is newer.
pub fn erase(view: View<'_>, id: Id, author: &Principal) -> Result<Change> {
    author.require_role_everywhere(Role::Owner)?;
    // A request that is still open here could gain another grant before the command is applied.
    let request = load_erasable(view, id)?;

    // Only a vote can ask to be remembered.
    let mut grants = Vec::new();
    if !request.votes.is_empty() {
        for grant in view.rows(table::GRANTS).starting_at(&id).values() {
            let grant = grant?;
            if grant.remembered_call().is_some_and(|call| call.request == id) {
                grants.push(grant.id);
            }
        }
    }
    Ok(Change::Erase(Erasure { request: id, grants }))
}
