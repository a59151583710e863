//! Builds the changes that need work or secrets which the state machine does not have.

use crate::api::{PeerSpec, RevokeBody, SsoLinkBody, SuspendBody};
use crate::base::PublicKey;
use crate::base::json::parse_body;
use crate::base::text::check_text_length;
use crate::commands::approval::erase::load_erasable;
use crate::commands::identity::credential::MAX_ACTIVE_CREDENTIALS;
use crate::commands::policy::build_rule_rows;
use crate::model::{Change, Erasure, Principal, Role, SsoIdentity};
use crate::policy::Policy;
use crate::state::{View, table};
use crate::{Error, Id, Name, Result};

/// Compiles the body of `PUT /policy`.
pub fn set_policy(body: &[u8], author: &Principal) -> Result<Change> {
    // The state machine checks this too. Checking it first keeps others from making the node compile.
    author.require_role_everywhere(Role::Owner)?;
    let text = str::from_utf8(body).map_err(|error| {
        let line = body[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Error::invalid(format!("line {line}: it is not UTF-8: save the policy as that"))
    })?;
    Ok(Change::SetPolicy { summary: Policy::compile(text)?.summary(), text: text.into() })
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
