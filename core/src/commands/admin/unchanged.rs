//! Recognises a `PUT` that would change nothing, so that it makes no new version, log entry or proposal.

use std::collections::BTreeSet;

use crate::model::{Change, ChangeEffect, DirectoryEntry, DirectoryState, Principal, TenantUpdate};
use crate::state::{Txn, table};
use crate::{Result, Serial};

/// What to report for `change`, if things already are as it would make them.
///
/// Setting a peer always acts, because that is how a link is mended.
pub(super) fn effect_if_unchanged(txn: &Txn<'_>, change: &Change) -> Result<Option<ChangeEffect>> {
    if !txn.has_v4_rules {
        return Ok(None);
    }
    let view = txn.view();
    let is_unchanged = match change {
        Change::SetPolicy { text, .. } => {
            return Ok(view
                .has_policy(text)?
                .then_some(ChangeEffect::Policy { version: txn.tenant().policy_version }));
        }
        Change::PutTenant { name, update, .. } => {
            let entry = view.get(table::DIRECTORY, name)?;
            return Ok(entry.filter(|entry| has_update(entry, update)).map(ChangeEffect::Tenant));
        }
        Change::PutPrincipal { name, settings } => {
            let wanted = settings.clone().into_principal(Serial::default(), name.clone());
            view.get(table::PRINCIPALS, name)?.is_some_and(|current| has_same_permissions(&current, &wanted))
        }
        Change::LabelCredential { principal, id, label } => {
            let holder = view.principal(principal)?.serial;
            view.get(table::CREDENTIALS_BY_HOLDER, &(holder, *id))?.is_some()
                && view.require(table::CREDENTIALS, id)?.label.as_ref() == Some(label)
        }
        Change::PutWebhook { name, config } => view.get(table::WEBHOOKS, name)?.is_some_and(|current| {
            current.disabled_at.is_none()
                && current.config.settings == config.settings
                && current.config.target == config.target
        }),
        Change::PutSso(config) => view.get(table::SSO, &())?.is_some_and(|current| current.config == *config),
        Change::LinkSso { principal, identity } => view.principal(principal)?.sso.as_ref() == Some(identity),
        Change::PutNode { id, address } => {
            !address.is_empty() && view.cluster_plan()?.nodes.get(id) == Some(address)
        }
        _ => false,
    };
    Ok(is_unchanged.then_some(ChangeEffect::Done))
}

fn has_update(entry: &DirectoryEntry, update: &TenantUpdate) -> bool {
    let mut settings = entry.settings.clone();
    update.apply_to(&mut settings);
    let is_placed = |shard| shard == entry.shard || entry.state == DirectoryState::Moving { to: shard };
    settings == entry.settings && update.shard.is_none_or(is_placed) && !entry.state.is_restoring()
}

fn has_same_permissions(first: &Principal, second: &Principal) -> bool {
    fn same_set<T: Ord>(first: &[T], second: &[T]) -> bool {
        BTreeSet::from_iter(first) == BTreeSet::from_iter(second)
    }
    same_set(&first.roles, &second.roles)
        && same_set(&first.namespaces, &second.namespaces)
        && same_set(&first.acts_as, &second.acts_as)
        && first.groups == second.groups
}
