//! Changes to the directory of tenants.

use serde_json::json;

use crate::base::SecretKey;
use crate::base::time::DAY;
use crate::commands::audit;
use crate::model::{
    AuditEvent, CommandOutput, DirectoryEntry, DirectoryState, Entry, NODE_OPERATOR, TenantUpdate,
    tenant_name_hash,
};
use crate::state::{Txn, table};
use crate::{Error, Json, Name, Result, TenantId};

/// The shortest `retain`, in seconds. It is the longest that a request can stay pending.
const MIN_RETAIN: u64 = 7 * DAY;

/// Writes an entry and its indexes.
pub(crate) fn store(txn: &mut Txn<'_>, entry: &DirectoryEntry) {
    txn.put(table::DIRECTORY, &entry.name, entry);
    txn.put(table::TENANT_NAMES, &entry.id, &entry.name);
    txn.put(table::TENANT_HASHES, &tenant_name_hash(&entry.name), &entry.name);
}

/// Writes an entry that the shards have yet to act on.
pub(crate) fn store_unreconciled(txn: &mut Txn<'_>, entry: &DirectoryEntry) {
    store(txn, entry);
    txn.put(table::UNRECONCILED, &entry.id, entry);
}

/// Updates the tenant that has the name of `if_new`, or else adds `if_new`.
pub(crate) fn put(
    txn: &mut Txn<'_>,
    if_new: &DirectoryEntry,
    update: &TenantUpdate,
) -> Result<DirectoryEntry> {
    if_new.name.require_unprefixed()?;
    let shards = txn.view().cluster_plan()?.shards.len().max(1);
    if update.shard.is_some_and(|shard| shard as usize >= shards) {
        return Err(Error::invalid(format!(
            "shard: use 0 to {}, or raise `shards` in the config",
            shards - 1
        )));
    }
    let mut entry = match txn.view().get(table::DIRECTORY, &if_new.name)? {
        Some(existing) if existing.state.is_restoring() => {
            return Err(Error::conflict(format!(
                "{} is being restored: try again when that is done",
                existing.name
            )));
        }
        Some(existing) => existing,
        None if txn.view().find_directory_entry_by_id(if_new.id)?.is_some() => {
            return Err(Error::outdated("the tenant id is taken"));
        }
        None => DirectoryEntry { shard: update.shard.unwrap_or(if_new.shard), ..if_new.clone() },
    };
    if update.retain.is_some_and(|retain| retain < MIN_RETAIN) {
        return Err(Error::invalid(format!("retain: use at least {MIN_RETAIN} seconds (7 days)")));
    }

    update.apply_to(&mut entry.settings);
    if let Some(shard) = update.shard {
        start_move(&mut entry, shard)?;
    }
    entry.revision += 1;
    store_unreconciled(txn, &entry);
    Ok(entry)
}

fn start_move(entry: &mut DirectoryEntry, to: u32) -> Result<()> {
    if entry.shard == to || entry.state == (DirectoryState::Moving { to }) {
        return Ok(());
    }
    if entry.id == TenantId::DEFAULT {
        return Err(Error::conflict("the tenant default holds the directory, and stays in shard 0"));
    }
    if entry.state != DirectoryState::Serving {
        return Err(Error::conflict(format!("{} is being moved: try again when that is done", entry.name)));
    }
    entry.state = DirectoryState::Moving { to };
    Ok(())
}

pub(crate) fn delete(txn: &mut Txn<'_>, name: &Name) -> Result<DirectoryEntry> {
    let mut entry = txn.view().directory_entry(name)?;
    if entry.id == TenantId::DEFAULT {
        return Err(Error::conflict("the tenant default cannot be deleted"));
    }
    txn.remove(table::DIRECTORY, name);
    txn.remove(table::TENANT_NAMES, &entry.id);
    txn.remove(table::TENANT_HASHES, &tenant_name_hash(name));

    let other_shard = match entry.state {
        DirectoryState::Moving { to: other } | DirectoryState::Moved { from: other } => Some(other),
        DirectoryState::Serving | DirectoryState::Deleted { .. } | DirectoryState::Restoring { .. } => None,
    };
    if other_shard.is_some() {
        // The purge must reach the epoch that the move uses, so that no late step of the move can follow it.
        entry.placement_epoch += 1;
    }
    entry.state = DirectoryState::Deleted { other_shard };
    entry.revision += 1;
    txn.put(table::UNRECONCILED, &entry.id, &entry);
    Ok(entry)
}

/// Lists a tenant that is to be restored from a backup.
pub(crate) fn begin_restore(txn: &mut Txn<'_>, entry: &DirectoryEntry) -> Result<CommandOutput> {
    let name = &entry.name;
    if entry.id == TenantId::DEFAULT {
        return Err(Error::conflict(
            "the tenant default holds the directory, so only a full restore brings it back",
        ));
    }
    match txn.view().get(table::DIRECTORY, name)? {
        Some(listed) if listed.state.is_restoring() => {
            return Err(Error::conflict(format!(
                "{name} is being restored: if that was interrupted, try again in a minute"
            )));
        }
        Some(_) => return Err(Error::conflict(format!("there is a tenant {name} already: delete it first"))),
        None if txn.view().get(table::UNRECONCILED, &entry.id)?.is_some() => {
            return Err(Error::conflict(format!(
                "the rows of {name} are still being removed: try again shortly"
            )));
        }
        None if txn.view().find_directory_entry_by_id(entry.id)?.is_some() => {
            return Err(Error::conflict(format!("another tenant has the id of {name}")));
        }
        None => store_unreconciled(txn, entry),
    }
    Ok(CommandOutput::Done)
}

/// Replaces the entry of a restore that is under way with one that lasts longer.
pub(crate) fn renew_restore(txn: &mut Txn<'_>, renewed: &DirectoryEntry) -> Result<()> {
    let is_same_restore = |entry: DirectoryEntry| {
        entry.state.is_restoring() && entry.placement_epoch == renewed.placement_epoch
    };
    if txn.view().get(table::UNRECONCILED, &renewed.id)?.is_some_and(is_same_restore) {
        store_unreconciled(txn, renewed);
    }
    Ok(())
}

/// Deletes a tenant whose restore has stopped, unless its entry has changed since.
pub(crate) fn abandon_restore(txn: &mut Txn<'_>, stopped: &DirectoryEntry) -> Result<()> {
    if txn.view().get(table::UNRECONCILED, &stopped.id)?.as_ref() == Some(stopped) {
        delete(txn, &stopped.name)?;
    }
    Ok(())
}

/// Stores a tenant's rotated key, unless the tenant has been deleted or its entry has a later key.
pub(crate) fn update_key(
    txn: &mut Txn<'_>,
    tenant: TenantId,
    generation: u64,
    seed: &SecretKey,
) -> Result<()> {
    let Some(entry) = txn.view().find_directory_entry_by_id(tenant)? else { return Ok(()) };
    if entry.key_generation >= Some(generation) {
        return Ok(());
    }

    let entry = DirectoryEntry { signing_key: seed.clone(), key_generation: Some(generation), ..entry };
    // The unreconciled copy is written back to the directory as a move advances, so it needs the key too.
    if txn.view().get(table::UNRECONCILED, &tenant)?.is_some() {
        store_unreconciled(txn, &entry);
    } else {
        store(txn, &entry);
    }
    txn.erases = true;
    Ok(())
}

/// Records that the shards have done what `done` asked of them, and advances the entry to its next state.
pub(crate) fn mark_reconciled(txn: &mut Txn<'_>, done: &DirectoryEntry) -> Result<()> {
    let Some(mut entry) = txn.view().get(table::UNRECONCILED, &done.id)? else { return Ok(()) };
    if entry.placement_epoch != done.placement_epoch || entry.state != done.state {
        return Ok(());
    }
    match entry.state {
        DirectoryState::Moving { to } => {
            entry.state = DirectoryState::Moved { from: entry.shard };
            entry.shard = to;
            entry.placement_epoch += 1;
            store_unreconciled(txn, &entry);
        }
        DirectoryState::Moved { .. } => {
            entry.state = DirectoryState::Serving;
            store_unreconciled(txn, &entry);
        }
        DirectoryState::Restoring { backed_up_at, .. } => {
            let change = Some(Json::of(&json!({"name": entry.name, "backed_up_at": backed_up_at}))?);
            audit::append(
                txn,
                Entry { by: Some(NODE_OPERATOR), change, ..Entry::new(AuditEvent::TenantImported) },
            );
            entry.state = DirectoryState::Serving;
            store_unreconciled(txn, &entry);
        }
        DirectoryState::Serving | DirectoryState::Deleted { .. } => {
            if entry.revision == done.revision {
                txn.remove(table::UNRECONCILED, &done.id);
                // This was the last copy of a deleted tenant's signing key.
                txn.erases = entry.state != DirectoryState::Serving;
            }
        }
    }
    Ok(())
}
