//! `GET /audit`: the log in order, in pages that are bounded in entries and in bytes.

use super::proof::{self, Tree};
use super::wire::{AuditList, AuditQuery, Logged};
use crate::identity::Principal;
use crate::state::{View, table};
use crate::{Id, Result, approval, page};

/// A page ends with the entry that takes it past this many bytes. One entry can hold a whole policy.
const PAGE_BYTES: usize = 2 << 20;

fn trail(view: View<'_>, id: Id) -> Result<Vec<u64>> {
    Ok(match approval::find(view, id)? {
        Some(request) => request.trail.audit,
        None => view.get(table::TRAILS, &id)?.unwrap_or_default().audit,
    })
}

pub fn list(view: View<'_>, reader: &Principal, query: &AuditQuery) -> Result<AuditList> {
    let size = proof::reached(&super::open(view, reader)?, query.size)?;
    let (limit, wanted) = (page::USUAL.allow(query.limit)?, query.from.unwrap_or(0)..size);
    let indexes: Box<dyn Iterator<Item = u64>> = match query.request {
        Some(id) => Box::new(trail(view, id)?.into_iter().filter(move |index| wanted.contains(index))),
        None => Box::new(wanted),
    };
    let mut tree = query.size.map(|size| Tree::new(view, size));
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for index in indexes {
        if entries.len() == limit || bytes > PAGE_BYTES {
            return Ok(AuditList { entries, next: Some(index) });
        }
        let proof = tree.as_mut().map(|tree| tree.ahead_of(index)).transpose()?;
        // Asked for by its index, so that a missing row is a failure and not a gap.
        let entry = Logged::new(&view.expect(table::AUDIT, &index)?, proof.as_deref())?;
        bytes += entry.as_str().len();
        entries.push(entry);
    }
    Ok(AuditList { entries, next: None })
}
