//! How a change is shown to voters, and told to the audit log.

use serde_json::{Value, json};

use super::Change;
use crate::audit::AuditEvent;
use crate::cluster::Plan;
use crate::identity::{Principal, Signer};
use crate::policy::RESERVED_ACTIONS;
use crate::state::{Txn, table};
use crate::{Digest, Json, Label, Name, Result};

impl Change {
    /// The action of its proposal.
    pub(crate) fn action(&self) -> Label {
        let name = match self {
            Self::SetPolicy { .. } => "policy.set",
            Self::PutPrincipal { .. } => "principal.set",
            Self::DeletePrincipal { .. } => "principal.delete",
            Self::IssueCredential { .. } => "credential.issue",
            Self::RevokeCredential { .. } => "credential.revoke",
            Self::Invite { .. } => "invite.create",
            Self::CreateGrant(_) => "grant.create",
            Self::RevokeGrant { .. } => "grant.revoke",
            Self::PutWebhook { .. } => "webhook.set",
            Self::DeleteWebhook { .. } => "webhook.delete",
            Self::PutTenant { .. } => "tenant.set",
            Self::DeleteTenant { .. } => "tenant.delete",
            Self::PutPeer { .. } => "peer.set",
            Self::DeletePeer { .. } => "peer.delete",
            Self::PutNode { .. } => "node.set",
            Self::DeleteNode { .. } => "node.delete",
        };
        Label::composed(format!("{RESERVED_ACTIONS}{name}"))
    }

    /// Grants log themselves, since votes make them too.
    pub(super) fn event(&self) -> Option<AuditEvent> {
        Some(match self {
            Self::SetPolicy { .. } => AuditEvent::PolicySet,
            Self::PutPrincipal { .. } => AuditEvent::PrincipalSet,
            Self::DeletePrincipal { .. } => AuditEvent::PrincipalDeleted,
            Self::IssueCredential { .. } | Self::RevokeCredential { .. } => AuditEvent::CredentialsChanged,
            Self::Invite { .. } => AuditEvent::InviteCreated,
            Self::CreateGrant(_) | Self::RevokeGrant { .. } => return None,
            Self::PutWebhook { .. } => AuditEvent::WebhookSet,
            Self::DeleteWebhook { .. } => AuditEvent::WebhookDeleted,
            Self::PutTenant { .. } => AuditEvent::TenantSet,
            Self::DeleteTenant { .. } => AuditEvent::TenantDeleted,
            Self::PutPeer { .. } => AuditEvent::PeerSet,
            Self::DeletePeer { .. } => AuditEvent::PeerDeleted,
            Self::PutNode { .. } => AuditEvent::NodeSet,
            Self::DeleteNode { .. } => AuditEvent::NodeDeleted,
        })
    }

    /// What is changed, and what it is to become: `null` if it is removed. Never a secret.
    fn target(&self) -> (Value, Value) {
        match self {
            Self::SetPolicy { text, .. } => (json!("policy"), json!(text)),
            Self::PutPrincipal { name, spec } => (json!(name), json!(spec.clone().filled())),
            Self::IssueCredential { principal, credential } => {
                let (signer, label) = (&credential.signer, &credential.label);
                (
                    json!(principal),
                    json!({"credential": credential.id, "signing": signer.kind(), "public_key": signer.public_key(), "label": label}),
                )
            }
            Self::RevokeCredential { principal, id } => (json!(principal), json!({"revoked": id})),
            Self::Invite { principal, lifetime, .. } => (json!(principal), json!({"lifetime": lifetime})),
            Self::CreateGrant(new) => (json!(new.id), json!(new.spec)),
            Self::RevokeGrant { id } => (json!(id), Value::Null),
            Self::PutWebhook { name, webhook } => (json!(name), json!(webhook.shown)),
            Self::PutTenant { name, spec, .. } => (json!(name), json!(spec)),
            Self::PutPeer { name, spec } => (json!(name), json!(spec)),
            Self::PutNode { id, address } => (json!(id), json!(address)),
            Self::DeleteNode { id } => (json!(id), Value::Null),
            Self::DeletePrincipal { name }
            | Self::DeletePeer { name }
            | Self::DeleteWebhook { name }
            | Self::DeleteTenant { name } => (json!(name), Value::Null),
        }
    }

    pub(super) fn summary_for_log(&self) -> Result<Json> {
        let (name, after) = self.target();
        Json::of(&json!({"name": name, "after": after}))
    }

    /// What it changes, as that stands now: `null` if it does not exist.
    fn before(&self, txn: &Txn<'_>) -> Result<Value> {
        let view = txn.view();
        Ok(match self {
            Self::SetPolicy { .. } => json!(view.get(table::POLICY, &())?.map(|policy| policy.text)),
            Self::PutPrincipal { .. } | Self::DeletePrincipal { .. } => {
                json!(self.principal(txn)?.map(spec_of))
            }
            Self::RevokeGrant { id } => json!(view.get(table::GRANTS, id)?.map(|grant| grant.info(txn.now))),
            Self::PutWebhook { name, .. } | Self::DeleteWebhook { name } => {
                json!(view.get(table::WEBHOOKS, name)?.map(|webhook| webhook.settings.shown))
            }
            Self::PutTenant { name, .. } | Self::DeleteTenant { name } => {
                json!(view.get(table::DIRECTORY, name)?.map(|listing| listing.settings))
            }
            Self::PutPeer { name, .. } | Self::DeletePeer { name } => {
                json!(view.get(table::PEERS, name)?.map(|peer| peer.spec))
            }
            Self::PutNode { id, .. } | Self::DeleteNode { id } => json!(Plan::load(view)?.nodes.get(id)),
            Self::IssueCredential { .. }
            | Self::RevokeCredential { .. }
            | Self::Invite { .. }
            | Self::CreateGrant(_) => Value::Null,
        })
    }

    fn principal_name(&self) -> Option<&Name> {
        match self {
            Self::PutPrincipal { name, .. } | Self::DeletePrincipal { name } => Some(name),
            Self::IssueCredential { principal, .. }
            | Self::RevokeCredential { principal, .. }
            | Self::Invite { principal, .. } => Some(principal),
            Self::CreateGrant(new) => Some(&new.spec.principal),
            _ => None,
        }
    }

    fn principal(&self, txn: &Txn<'_>) -> Result<Option<Principal>> {
        self.principal_name().map_or(Ok(None), |name| txn.view().get(table::PRINCIPALS, name))
    }

    /// A hash of all that the voters relied on. If it differs by the deciding vote, they voted on
    /// something else.
    pub(crate) fn premise(&self, txn: &Txn<'_>) -> Result<Digest> {
        let view = txn.view();
        let identity = match self {
            Self::PutTenant { name, .. } | Self::DeleteTenant { name } => {
                json!(view.get(table::DIRECTORY, name)?.map(|listing| listing.id))
            }
            Self::CreateGrant(new) => json!(
                crate::policy::stored::outline(view)?.rules.get(&new.spec.rule).map(|rule| rule.fingerprint)
            ),
            _ => Value::Null,
        };
        Ok(Digest::of(json!([self.before(txn)?, self.principal(txn)?, identity]).to_string().as_bytes()))
    }

    /// The arguments and summary of its proposal.
    pub(crate) fn describe(&self, txn: &Txn<'_>, proposer: &Name) -> Result<(Json, Option<String>)> {
        let (name, after) = self.target();
        let mut shown = json!({"name": name, "before": self.before(txn)?, "after": after});
        let holder = match self {
            Self::IssueCredential { principal, credential } => {
                Some((principal, credential.signer != Signer::None))
            }
            Self::Invite { principal, .. } => Some((principal, true)),
            _ => None,
        };
        let warning = holder.filter(|(holder, _)| *holder != proposer).map(|(holder, signs)| {
            let power = if signs { "act and sign" } else { "act" };
            format!("{proposer} will hold a secret of {holder}, and could {power} as them")
        });
        if holder.is_some() {
            shown["holder"] = json!(self.principal(txn)?.map(spec_of));
            shown["proposer_holds_secret"] = json!(warning.is_some());
        }
        Ok((Json::of(&shown)?, warning))
    }
}

fn spec_of(principal: Principal) -> Value {
    json!({"roles": principal.roles, "namespaces": principal.namespaces, "acts_as": principal.acts_as})
}
