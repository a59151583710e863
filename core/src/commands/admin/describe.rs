//! How a change is presented to the voters on its proposal, and in the audit log. Neither sees a secret.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::api::peer_warning;
use crate::base::encoding::encode;
use crate::commands::policy;
use crate::model::{AuditEvent, Change, Effect, Erasure, Principal, RESERVED_ACTION_PREFIX, VerificationKey};
use crate::state::{Txn, table};
use crate::{Digest, Id, Json, Label, Name, Result};

/// The action of the request that proposes `change`.
pub(super) fn action(change: &Change) -> Label {
    let name = match change {
        Change::SetPolicy { .. } => "policy.set",
        Change::PutPrincipal { .. } => "principal.set",
        Change::DeletePrincipal { .. } => "principal.delete",
        Change::IssueCredential { .. } => "credential.issue",
        Change::RevokeCredential { .. } => "credential.revoke",
        Change::Invite { .. } => "invite.create",
        Change::CreateGrant(_) => "grant.create",
        Change::RevokeGrant { .. } => "grant.revoke",
        Change::PutWebhook { .. } => "webhook.set",
        Change::DeleteWebhook { .. } => "webhook.delete",
        Change::PutTenant { .. } => "tenant.set",
        Change::DeleteTenant { .. } => "tenant.delete",
        Change::PutPeer { .. } => "peer.set",
        Change::DeletePeer { .. } => "peer.delete",
        Change::PutNode { .. } => "node.set",
        Change::DeleteNode { .. } => "node.delete",
        Change::Erase(_) => "approval.erase",
        Change::RotateKey { .. } => "identity.rotate",
        Change::Suspend { .. } => "agent.suspend",
        Change::Resume { .. } => "agent.resume",
        Change::WithdrawInvite { .. } => "invite.withdraw",
        Change::LabelCredential { .. } => "credential.label",
        Change::RotateWebhookSecret { .. } => "webhook.rotate",
        Change::PutSso(_) => "sso.set",
        Change::DeleteSso => "sso.delete",
        Change::LinkSso { .. } => "sso.link",
        Change::UnlinkSso { .. } => "sso.unlink",
    };
    Label::unchecked(format!("{RESERVED_ACTION_PREFIX}{name}"))
}

/// `None` for the changes that write their own entries: grants, which votes also create; an erasure, whose
/// entry belongs to its request; and a rotation of the key, which the node's operator can also make.
pub(super) fn audit_event(change: &Change) -> Option<AuditEvent> {
    Some(match change {
        Change::SetPolicy { .. } => AuditEvent::PolicySet,
        Change::PutPrincipal { .. } => AuditEvent::PrincipalSet,
        Change::DeletePrincipal { .. } => AuditEvent::PrincipalDeleted,
        Change::IssueCredential { .. } | Change::RevokeCredential { .. } => AuditEvent::CredentialsChanged,
        Change::Invite { .. } => AuditEvent::InviteCreated,
        Change::CreateGrant(_) | Change::RevokeGrant { .. } | Change::Erase(_) | Change::RotateKey { .. } => {
            return None;
        }
        Change::PutWebhook { .. } => AuditEvent::WebhookSet,
        Change::DeleteWebhook { .. } => AuditEvent::WebhookDeleted,
        Change::PutTenant { .. } => AuditEvent::TenantSet,
        Change::DeleteTenant { .. } => AuditEvent::TenantDeleted,
        Change::PutPeer { .. } => AuditEvent::PeerSet,
        Change::DeletePeer { .. } => AuditEvent::PeerDeleted,
        Change::PutNode { .. } => AuditEvent::NodeSet,
        Change::DeleteNode { .. } => AuditEvent::NodeDeleted,
        Change::Suspend { principal: Some(_), .. } => AuditEvent::PrincipalSuspended,
        Change::Suspend { principal: None, .. } => AuditEvent::TenantSuspended,
        Change::Resume { principal: Some(_) } => AuditEvent::PrincipalResumed,
        Change::Resume { principal: None } => AuditEvent::TenantResumed,
        Change::WithdrawInvite { .. } => AuditEvent::InviteWithdrawn,
        Change::LabelCredential { .. } => AuditEvent::CredentialLabelled,
        Change::RotateWebhookSecret { .. } => AuditEvent::WebhookSecretRotated,
        Change::PutSso(_) => AuditEvent::SsoSet,
        Change::DeleteSso => AuditEvent::SsoDeleted,
        Change::LinkSso { .. } => AuditEvent::SsoLinked,
        Change::UnlinkSso { .. } => AuditEvent::SsoUnlinked,
    })
}

/// The name or id of the thing that is changed.
fn subject(change: &Change) -> Value {
    match change {
        Change::SetPolicy { .. } => json!("policy"),
        Change::RotateKey { .. } => json!("signing_key"),
        Change::PutSso(_) | Change::DeleteSso => json!("sso"),
        Change::CreateGrant(new) => json!(new.id),
        Change::RevokeGrant { id } => json!(id),
        Change::Erase(erasure) => json!(erasure.request),
        Change::PutNode { id, .. } | Change::DeleteNode { id } => json!(id),
        Change::Suspend { principal, .. } | Change::Resume { principal } => {
            json!(principal.as_deref().unwrap_or("every agent"))
        }
        Change::IssueCredential { principal: name, .. }
        | Change::LabelCredential { principal: name, .. }
        | Change::WithdrawInvite { principal: name, .. }
        | Change::RevokeCredential { principal: name, .. }
        | Change::Invite { principal: name, .. }
        | Change::LinkSso { principal: name, .. }
        | Change::UnlinkSso { principal: name }
        | Change::RotateWebhookSecret { name, .. }
        | Change::PutPrincipal { name, .. }
        | Change::DeletePrincipal { name }
        | Change::PutWebhook { name, .. }
        | Change::DeleteWebhook { name }
        | Change::PutTenant { name, .. }
        | Change::DeleteTenant { name }
        | Change::PutPeer { name, .. }
        | Change::DeletePeer { name } => json!(name),
    }
}

/// The subject after the change, or `null` if it is removed. For a tenant, this is only the update.
fn after(txn: &Txn<'_>, change: &Change) -> Value {
    match change {
        Change::SetPolicy { text, .. } => json!(text),
        Change::PutPrincipal { settings, .. } => json!(settings.clone().normalized()),
        Change::IssueCredential { credential, .. } => json!({
            "credential": credential.id,
            "signing": credential.key.signing(),
            "public_key": credential.key.public_key(),
            "label": credential.label,
        }),
        Change::RevokeCredential { id, keep: None, .. } => json!({"revoked": id}),
        Change::RevokeCredential { id, keep, .. } => json!({"revoked": id, "keep": keep}),
        Change::LabelCredential { id, label, .. } => json!({"credential": id, "label": label}),
        Change::WithdrawInvite { id, .. } => json!({"withdrawn": id}),
        Change::Suspend { reason, .. } => json!({"suspended": true, "reason": reason}),
        Change::Resume { .. } => json!({"suspended": false}),
        Change::Invite { lifetime, .. } => json!({"lifetime": lifetime}),
        Change::CreateGrant(new) => json!(new.terms),
        Change::PutWebhook { config, .. } => json!(config.settings),
        Change::RotateWebhookSecret { overlap, .. } => json!({"overlap": overlap}),
        Change::PutSso(config) => json!(config.settings),
        Change::LinkSso { identity, .. } => json!(identity),
        Change::PutTenant { update, .. } => json!(update),
        Change::PutPeer { settings, .. } => json!(settings),
        Change::PutNode { address, .. } => json!(address),
        Change::Erase(_) => json!({"erased": true}),
        Change::RotateKey { seed, leaked } => {
            json!({"public_key": txn.tenant().key_from_seed(seed).public(), "leaked": leaked})
        }
        Change::DeletePrincipal { .. }
        | Change::RevokeGrant { .. }
        | Change::DeleteWebhook { .. }
        | Change::DeleteTenant { .. }
        | Change::DeletePeer { .. }
        | Change::DeleteSso
        | Change::UnlinkSso { .. }
        | Change::DeleteNode { .. } => Value::Null,
    }
}

/// The subject as it is now, or `null` if it does not exist.
fn before(txn: &Txn<'_>, change: &Change) -> Result<Value> {
    let view = txn.view();
    Ok(match change {
        Change::SetPolicy { .. } => json!(view.get(table::POLICY, &())?.map(|policy| policy.text)),
        Change::PutPrincipal { .. } | Change::DeletePrincipal { .. } => {
            permissions(affected_principal(txn, change)?)
        }
        Change::RevokeGrant { id } => {
            json!(view.get(table::GRANTS, id)?.map(|grant| grant.snapshot(txn.now)))
        }
        Change::PutSso(_) | Change::DeleteSso => {
            json!(view.get(table::SSO, &())?.map(|sso| sso.config.settings))
        }
        Change::LinkSso { .. } | Change::UnlinkSso { .. } => {
            json!(affected_principal(txn, change)?.and_then(|principal| principal.sso))
        }
        Change::PutWebhook { name, .. }
        | Change::DeleteWebhook { name }
        | Change::RotateWebhookSecret { name, .. } => {
            json!(view.get(table::WEBHOOKS, name)?.map(|webhook| webhook.config.settings))
        }
        Change::PutTenant { name, .. } | Change::DeleteTenant { name } => {
            json!(view.get(table::DIRECTORY, name)?.map(|entry| entry.settings))
        }
        Change::PutPeer { name, .. } | Change::DeletePeer { name } => {
            json!(view.get(table::PEERS, name)?.map(|peer| peer.settings))
        }
        Change::PutNode { id, .. } | Change::DeleteNode { id } => json!(view.cluster_plan()?.nodes.get(id)),
        Change::Erase(erasure) => {
            json!(view.find_request(erasure.request)?.map(|request| json!({"erased": request.is_erased()})))
        }
        // The peers are included so that the change is not made if voters were warned about other peers.
        Change::RotateKey { .. } => {
            json!({"public_key": txn.tenant().key().public(), "peers": txn.tenant().peers})
        }
        // The suspension itself is included, so that a proposal cannot lift a later one.
        Change::Suspend { principal, .. } | Change::Resume { principal } => {
            let suspension = view.suspension_of(txn.tenant(), principal.as_ref())?;
            json!({"suspended": suspension.is_some(), "suspension": suspension})
        }
        Change::IssueCredential { .. }
        | Change::RevokeCredential { .. }
        | Change::LabelCredential { .. }
        | Change::Invite { .. }
        | Change::WithdrawInvite { .. }
        | Change::CreateGrant(_) => Value::Null,
    })
}

fn affected_principal(txn: &Txn<'_>, change: &Change) -> Result<Option<Principal>> {
    let name = match change {
        Change::PutPrincipal { name, .. } | Change::DeletePrincipal { name } => name,
        Change::IssueCredential { principal, .. }
        | Change::RevokeCredential { principal, .. }
        | Change::LinkSso { principal, .. }
        | Change::UnlinkSso { principal }
        | Change::Invite { principal, .. } => principal,
        Change::CreateGrant(new) => &new.terms.principal,
        _ => return Ok(None),
    };
    txn.view().get(table::PRINCIPALS, name)
}

fn permissions(principal: Option<Principal>) -> Value {
    json!(principal.as_ref().map(Principal::settings))
}

/// The `change` field of the audit entry.
pub(super) fn for_audit_log(txn: &Txn<'_>, change: &Change) -> Result<Json> {
    if let Change::SetPolicy { text, .. } = change {
        return policy::log_form(text, txn.has_v4_rules);
    }
    Ok(Json::of(&json!({"name": subject(change), "after": after(txn, change)}))?)
}

/// A hash of all the state that the voters rely on. If it has changed by the time of the deciding vote,
/// they voted on something other than what would now happen.
pub(super) fn state_digest(txn: &Txn<'_>, change: &Change) -> Result<Digest> {
    // A tenant or a rule can be replaced by another one with the same name.
    let identity = match change {
        Change::PutTenant { name, .. } | Change::DeleteTenant { name } => {
            json!(txn.view().get(table::DIRECTORY, name)?.map(|entry| entry.id))
        }
        Change::CreateGrant(new) => {
            json!(txn.view().find_rule(&new.terms.rule)?.map(|rule| rule.fingerprint))
        }
        _ => Value::Null,
    };
    let state = json!([before(txn, change)?, affected_principal(txn, change)?, identity]);
    Ok(Digest::of(state.to_string().as_bytes()))
}

/// What two `PUT`s of the same change to the same state have in common. Other changes each make something new.
pub(super) fn identity(txn: &Txn<'_>, change: &Change, state: Digest) -> Option<Id> {
    let secrets = match change {
        Change::PutWebhook { config, .. } => encode(&config.target),
        Change::PutSso(config) => encode(config),
        Change::SetPolicy { .. }
        | Change::PutPrincipal { .. }
        | Change::LinkSso { .. }
        | Change::PutTenant { .. }
        | Change::PutPeer { .. }
        | Change::PutNode { .. } => Bytes::new(),
        _ => return None,
    };
    let shown = json!([action(change), subject(change), after(txn, change)]).to_string();
    Some(Digest::of_parts(&[shown.as_bytes(), &secrets, &state.0]).truncate())
}

/// What the request of a proposal shows.
pub(super) struct Description {
    pub arguments: Json,
    /// Becomes the request's summary.
    pub warning: Option<String>,
}

pub(super) fn for_voters(txn: &Txn<'_>, change: &Change, proposer: &Name) -> Result<Description> {
    let mut arguments =
        json!({"name": subject(change), "before": before(txn, change)?, "after": after(txn, change)});

    // The proposer receives the new secret, so voters are told when it is another principal's.
    let (holder, can_sign) = match change {
        Change::IssueCredential { principal, credential } => {
            (principal, credential.key != VerificationKey::None)
        }
        Change::Invite { principal, .. } => (principal, true),
        // A proposal of format 1 showed the update itself, and its digest is in the audit log.
        Change::PutTenant { name, update, if_new } if !txn.is_migrated => {
            let existing = txn.view().get(table::DIRECTORY, name)?;
            let mut settings = existing.map_or_else(|| if_new.settings.clone(), |entry| entry.settings);
            update.apply_to(&mut settings);
            arguments["after"] = json!(settings);
            if let Some(shard) = update.shard {
                arguments["after"]["shard"] = json!(shard);
            }
            return Ok(Description { arguments: Json::of(&arguments)?, warning: None });
        }
        Change::LinkSso { principal, .. } => {
            arguments["holder"] = permissions(affected_principal(txn, change)?);
            let warning = format!(
                "whoever has this subject at the provider will act and sign as {principal}, and any sso: principal of theirs will be deleted"
            );
            return Ok(Description { arguments: Json::of(&arguments)?, warning: Some(warning) });
        }
        Change::PutSso(_) => {
            let warning =
                "this provider will decide who gets the mapped roles, and any client secret is replaced";
            return Ok(Description { arguments: Json::of(&arguments)?, warning: Some(warning.into()) });
        }
        Change::Erase(erasure) => return erasure_for_voters(txn, erasure, arguments),
        Change::RotateKey { .. } => {
            let warning = peer_warning(&txn.tenant().peers);
            return Ok(Description { arguments: Json::of(&arguments)?, warning });
        }
        _ => return Ok(Description { arguments: Json::of(&arguments)?, warning: None }),
    };
    let power = if can_sign { "act and sign" } else { "act" };
    let warning = (holder != proposer)
        .then(|| format!("{proposer} will hold a secret of {holder}, and could {power} as them"));
    arguments["holder"] = permissions(affected_principal(txn, change)?);
    arguments["proposer_holds_secret"] = json!(warning.is_some());
    Ok(Description { arguments: Json::of(&arguments)?, warning })
}

/// Identifies the request only by what the audit log keeps anyway, because the proposal outlives the erasure.
fn erasure_for_voters(txn: &Txn<'_>, erasure: &Erasure, mut arguments: Value) -> Result<Description> {
    let request = txn.view().require(table::CLOSED, &erasure.request)?;
    arguments["request"] = json!({
        "action": request.action,
        "agent_id": request.agent_id,
        "namespace": request.namespace,
        "status": request.status,
        "digest": request.digest,
    });

    let mut live_grants = Vec::new();
    let mut warning = None;
    for id in &erasure.grants {
        let grant = txn.view().require(table::GRANTS, id)?;
        if grant.ended.is_some() {
            continue;
        }
        live_grants.push(id);
        if grant.effect == Effect::Deny {
            warning = Some("this also ends a remembered denial, so its call could be approved again".into());
        }
    }
    arguments["ends_grants"] = json!(live_grants);
    Ok(Description { arguments: Json::of(&arguments)?, warning })
}
