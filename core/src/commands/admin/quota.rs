//! Which changes a quota may refuse. Taking something away must always be possible.

use crate::Result;
use crate::commands::approval::quotas;
use crate::model::{Change, MAX_ORDINARY_ENTRY_SIZE, Principal};
use crate::state::{View, table};

/// How many exempt changes one author may have waiting for votes, beyond the quota `pending_per_agent`.
pub(super) const EXEMPT_PROPOSALS: u64 = 1000;

/// Whether `change` takes something away, ends a suspension, or is how the operator raises a quota or adds capacity.
pub fn is_exempt(view: View<'_>, change: &Change) -> Result<bool> {
    Ok(match change {
        Change::DeletePrincipal { .. }
        | Change::RevokeCredential { .. }
        | Change::RevokeGrant { .. }
        | Change::WithdrawInvite { .. }
        | Change::Suspend { .. }
        | Change::Resume { .. }
        | Change::DeleteWebhook { .. }
        | Change::RotateWebhookSecret { .. }
        | Change::DeleteSso
        | Change::UnlinkSso { .. }
        | Change::DeleteTenant { .. }
        | Change::DeletePeer { .. }
        | Change::DeleteNode { .. }
        | Change::Erase(_)
        | Change::RotateKey { .. }
        | Change::PutTenant { .. }
        | Change::PutNode { .. } => true,
        Change::PutPrincipal { name, settings } => view.get(table::PRINCIPALS, name)?.is_some_and(|before| {
            let after = settings.clone().into_principal(before.serial, name.clone());
            has_no_more_than(&after, &before) && !has_no_more_than(&before, &after)
        }),
        Change::SetPolicy { .. }
        | Change::IssueCredential { .. }
        | Change::LabelCredential { .. }
        | Change::Invite { .. }
        | Change::CreateGrant(_)
        | Change::PutWebhook { .. }
        | Change::PutSso(_)
        | Change::LinkSso { .. }
        | Change::PutPeer { .. } => false,
    })
}

fn has_no_more_than(principal: &Principal, other: &Principal) -> bool {
    principal.roles.iter().all(|&role| other.has_role(role))
        && principal.namespaces.iter().all(|pattern| other.covers_namespace(pattern))
        && principal.groups.iter().flatten().all(|group| other.is_in_group(group))
        && principal.acts_as.iter().all(|pattern| other.acts_as.iter().any(|held| held.matches(pattern)))
}

/// Refuses a large change that cannot fit in the quota `stored_bytes`, before it costs a write to the journal.
/// The audit entry of a change holds the body that was signed.
pub fn precheck_storage(view: View<'_>, body_size: usize) -> Result<()> {
    if body_size <= MAX_ORDINARY_ENTRY_SIZE {
        return Ok(());
    }
    quotas::check_storage(view.counters()?.stored_bytes + body_size as u64, &view.tenant()?.settings.quotas)
}
