//! Reading the audit log: its entries, checkpoints, proofs, bundles and summary.

mod bundle;
mod summary;
mod tree;

use std::ops::Range;

pub use self::bundle::BundleBuilder;
pub use self::summary::SummaryBuilder;
pub use self::tree::StoredTree;
use crate::api::{AuditList, AuditQuery, Checkpoint, EntryLine, PageSize, Proof, ProofQuery};
use crate::base::merkle::Frontier;
use crate::base::time::HOUR;
use crate::model::{Principal, Role, SUMMARY_BLOCK_ENTRIES, block_start};
use crate::state::{View, table};
use crate::{Error, Result, Timestamp};

/// A page ends with the entry that takes it past this many bytes. One entry can hold a whole policy.
const MAX_PAGE_BYTES: usize = 2 << 20;

fn open_log(view: View<'_>, reader: &Principal) -> Result<Frontier> {
    reader.require_role_everywhere(Role::AuditReader)?;
    Ok(view.counters()?.audit_log)
}

/// The size that a caller asked for, which the log must have reached. The default is its current size.
fn resolve_size(log: &Frontier, requested: Option<u64>) -> Result<u64> {
    let size = requested.unwrap_or(log.size());
    if size > log.size() {
        let message =
            format!("size: the log has {} entries, not {size}; use a checkpoint's size", log.size());
        return Err(Error::invalid(message));
    }
    Ok(size)
}

/// The key comes from the same view as the log, because a verifier accepts only the key that the tenant had
/// at the checkpoint's size.
pub fn checkpoint(view: View<'_>, reader: &Principal) -> Result<String> {
    Ok(Checkpoint::sign(&open_log(view, reader)?, &view.tenant()?.key()))
}

pub fn prove(view: View<'_>, reader: &Principal, query: &ProofQuery) -> Result<Proof> {
    let size = resolve_size(&open_log(view, reader)?, query.size)?;
    let mut tree = StoredTree::new(view, size);
    let hashes = match (query.index, query.old_size) {
        (Some(index), None) => tree.inclusion_proof(index)?,
        (None, Some(old_size)) => tree.consistency_proof(old_size)?,
        _ => return Err(Error::invalid("give either index, for inclusion, or old_size, for consistency")),
    };
    Ok(Proof { size, hashes })
}

pub fn list(view: View<'_>, reader: &Principal, query: &AuditQuery) -> Result<AuditList> {
    let size = resolve_size(&open_log(view, reader)?, query.size)?;
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let range = query.from.unwrap_or(0)..size;
    let period = query.since.unwrap_or_default()..query.until.unwrap_or(Timestamp::MAX);
    let has_period = query.since.is_some() || query.until.is_some();
    let indexes: Box<dyn Iterator<Item = u64>> = match query.request {
        Some(id) => Box::new(view.audit_trail(id)?.into_iter().filter(move |index| range.contains(index))),
        None if has_period => Box::new(skip_blocks_outside(view, range, &period)?),
        None => Box::new(range),
    };

    let mut tree = query.size.map(|size| StoredTree::new(view, size));
    let mut entries = Vec::new();
    let mut bytes = 0;
    for (read_count, index) in indexes.enumerate() {
        if entries.len() == limit || bytes > MAX_PAGE_BYTES || read_count == SUMMARY_BLOCK_ENTRIES as usize {
            return Ok(AuditList { entries, next: Some(index) });
        }
        if has_period && !period.contains(&view.audit_entry(index)?.at) {
            continue;
        }
        let proof = tree.as_mut().map(|tree| tree.export_proof(index)).transpose()?;
        // Each leaf is read by its index, because a scan would silently skip a row that was removed.
        let entry = EntryLine::new(&view.require(table::AUDIT, &index)?.into_json(), proof.as_deref())?;
        bytes += entry.as_str().len();
        entries.push(entry);
    }
    Ok(AuditList { entries, next: None })
}

/// Moves the start of `indexes` past the blocks that have no entry in `period`. A binary search would miss
/// entries if the clock has ever been set back.
fn skip_blocks_outside(
    view: View<'_>,
    mut indexes: Range<u64>,
    period: &Range<Timestamp>,
) -> Result<Range<u64>> {
    let overlaps = |hour: &Timestamp| *hour < period.end && period.start < hour.plus_seconds(HOUR);
    while let Some(block) = view.find_summary_around(indexes.start)?
        && !block.events_by_hour.keys().any(overlaps)
    {
        indexes.start = block_start(indexes.start) + SUMMARY_BLOCK_ENTRIES;
    }
    Ok(indexes)
}
