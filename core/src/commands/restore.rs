//! The commands that the master key authorizes: logging a backup, restoring a tenant from one, activating it, and
//! inviting an owner who is locked out.
//!
//! A restored tenant cannot know what happened after its backup. So before it is served, everything that
//! may have been used since then is ended: open requests, allow grants, invites and signatures. Nor can it know
//! whether it is only a drill's copy of a tenant that is still running, so it is *silent* until it is activated.

use minicbor::{Decode, Encode};
use serde_json::json;

use super::approval::transitions;
use super::identity::invite;
use super::outbox::peers;
use super::tenant::directory;
use super::{audit, grant};
use crate::model::{
    AuditEvent, CommandOutput, DECIDED_BY_SWEEPER, DirectoryEntry, DirectoryState, Entry, MemberId,
    NODE_OPERATOR, Placement, PlacementState, Principal,
};
use crate::state::{Txn, table};
use crate::{Error, Id, Json, Name, Result, Timestamp};

/// How many requests, and how many invites, one command ends.
const CHUNK_SIZE: usize = 256;

/// Prepares a tenant for serving once its rows have been imported. Repeat it until it returns `Done`.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Restore {
    #[n(0)]
    pub backed_up_at: Timestamp,
    /// This is set only for the tenant `default`.
    #[n(1)]
    pub directory: Option<RestoredDirectory>,
    /// Set from version 4.
    #[n(2)]
    pub silences: Option<bool>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct RestoredDirectory {
    /// Every tenant in the backup.
    #[n(0)]
    pub entries: Vec<DirectoryEntry>,
    /// The restoring node's member of shard 0.
    #[n(1)]
    pub member: MemberId,
}

impl Restore {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<CommandOutput> {
        let placement = txn.view().get(table::PLACEMENT, &())?;
        let Some(Placement { epoch, state: PlacementState::Arriving }) = placement else {
            return Err(Placement::not_served_here());
        };
        grant::end_after_restore(txn)?;
        peers::drop_approvals(txn)?;
        if end_requests_and_invites(txn)? {
            return Ok(CommandOutput::MoreToDo);
        }

        txn.counters.is_silent = self.silences;
        txn.counters.pruned_nonces.add(0, txn.now.seconds());
        // Taking the epoch from the clock also puts it past that of an earlier restore of the same backup.
        txn.tenant_mut().restore_epoch = txn.now.millis().max(txn.tenant().restore_epoch + 1);
        // A backup reads the directory before the tenants, so its directory may have an earlier key.
        txn.counters.unpublished_key = txn.tenant().key_history.as_ref().map(|history| history.generation);
        let change = Some(Json::of(&json!({"backed_up_at": self.backed_up_at}))?);
        audit::append(txn, Entry { by: Some(NODE_OPERATOR), change, ..Entry::new(AuditEvent::Restored) });

        if let Some(RestoredDirectory { entries, member }) = &self.directory {
            for entry in entries {
                let entry =
                    DirectoryEntry { placement_epoch: 0, state: DirectoryState::Serving, ..entry.clone() };
                directory::store_unreconciled(txn, &entry);
            }
            // No config has this fingerprint, so the config of the next start replaces the backup's key.
            txn.put(table::CONFIGURED, member, &Some(Id::default()));
        }
        txn.put(table::PLACEMENT, &(), &Placement { epoch, state: PlacementState::Serving });
        Ok(CommandOutput::Done)
    }
}

/// Ends one chunk of the open requests and of the invites. Returns whether there were any.
fn end_requests_and_invites(txn: &mut Txn<'_>) -> Result<bool> {
    let requests = txn.view().rows(table::OPEN).up_to(CHUNK_SIZE)?;
    let invites = txn.view().rows(table::INVITES).up_to(CHUNK_SIZE)?;
    let found_any = !requests.is_empty() || !invites.is_empty();
    for (_, mut request) in requests {
        let reason = "the node was restored from a backup: submit it again";
        transitions::cancel(txn, &mut request, DECIDED_BY_SWEEPER, Some(reason))?;
    }
    for (id, _) in invites {
        invite::remove(txn, id)?;
    }
    Ok(found_any)
}

/// Lets a restored tenant send webhooks, pushes and peer messages. It is safe to repeat.
pub(crate) fn activate(txn: &mut Txn<'_>) {
    if txn.counters.is_silent.take().is_some() {
        audit::append(txn, Entry { by: Some(NODE_OPERATOR), ..Entry::new(AuditEvent::Activated) });
    }
}

pub(crate) fn log_backup(txn: &mut Txn<'_>, backup: Id, holds_master_key: bool) -> Result<CommandOutput> {
    let change = Some(Json::of(&json!({"backup": backup, "holds_master_key": holds_master_key}))?);
    audit::append(txn, Entry { by: Some(NODE_OPERATOR), change, ..Entry::new(AuditEvent::BackupStarted) });
    Ok(CommandOutput::Done)
}

/// Creates an invite for an owner of the tenant.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Recover {
    /// The default is the tenant's oldest owner.
    #[n(0)]
    pub owner: Option<Name>,
    /// The keyed hash of the invite code.
    #[n(1)]
    pub invite: Id,
}

impl Recover {
    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<CommandOutput> {
        let is_wanted = |principal: &Principal| {
            principal.is_tenant_owner() && self.owner.as_ref().is_none_or(|name| *name == principal.name)
        };
        let owners = txn.view().roster()?.0.into_iter().filter(is_wanted);
        let Some(owner) = owners.min_by_key(|owner| owner.serial) else {
            return Err(Error::not_found(
                "the tenant has no such owner: leave the name out to get its oldest",
            ));
        };

        invite::create(txn, self.invite, owner.reference(), None, None);
        let entry = Entry {
            by: Some(NODE_OPERATOR),
            principal: Some(owner.name.to_label()),
            ..Entry::new(AuditEvent::OwnerRecovered)
        };
        audit::append(txn, entry);
        Ok(CommandOutput::Recovered { principal: owner.name })
    }
}
