//! Reading the policy, and its earlier versions. Those are in the audit log, whose nth `POLICY_SET` is version n.

use crate::api::{PolicyHistory, PolicyHistoryQuery, PolicyQuery, PolicyRevision};
use crate::model::{AuditEvent, Entry, LoggedPolicy, Principal, Role, block_start};
use crate::state::{View, table};
use crate::{Digest, Error, Result};

const HISTORY_PAGE_SIZE: usize = 25;

pub struct PolicyText {
    /// Empty if no policy has been set.
    pub text: String,
    pub version: u64,
}

pub fn get(view: View<'_>, reader: &Principal, query: &PolicyQuery) -> Result<PolicyText> {
    reader.require_role(Role::Viewer)?;
    let in_force = view.tenant()?.policy_version;
    let Some(version) = query.version.filter(|&version| version != in_force) else {
        let text = view.get(table::POLICY, &())?.map(|stored| stored.text).unwrap_or_default();
        return Ok(PolicyText { text, version: in_force });
    };

    match find_entries(view, version, 1)?.pop() {
        Some((found, entry)) if found == version => Ok(PolicyText { text: text_of(&entry)?, version }),
        _ => Err(Error::not_found(format!("there is no version {version}: the newest is {in_force}"))),
    }
}

pub fn history(view: View<'_>, reader: &Principal, query: &PolicyHistoryQuery) -> Result<PolicyHistory> {
    reader.require_role(Role::Viewer)?;
    let mut versions = Vec::new();
    for (version, entry) in find_entries(view, query.cursor.unwrap_or(u64::MAX), HISTORY_PAGE_SIZE)? {
        let digest = Digest::of(text_of(&entry)?.as_bytes());
        versions.push(PolicyRevision {
            version,
            at: entry.at,
            by: entry.by,
            proposal: entry.proposal,
            digest,
        });
    }
    let next = versions.last().map(|oldest| oldest.version - 1).filter(|&version| version > 0);
    Ok(PolicyHistory { versions, next })
}

/// The entries that set the versions from `newest` downwards. Only the blocks that have one of them are read.
fn find_entries(view: View<'_>, newest: u64, limit: usize) -> Result<Vec<(u64, Entry)>> {
    let mut found = Vec::new();
    let mut version = view.tenant()?.policy_version;
    let mut end = view.counters()?.audit_log.size();
    while end > 0 && version > 0 && found.len() < limit {
        let block = block_start(end - 1)..end;
        end = block.start;

        let count = view.find_summary_around(end)?.map(|summary| summary.count(&[AuditEvent::PolicySet]));
        if let Some(count) = count.filter(|&count| count == 0 || version.saturating_sub(count) >= newest) {
            version = version.saturating_sub(count);
            continue;
        }
        for index in block.rev() {
            let entry = view.audit_entry(index)?;
            if entry.event != AuditEvent::PolicySet {
                continue;
            }
            if version <= newest && found.len() < limit {
                found.push((version, entry));
            }
            version = version.saturating_sub(1);
        }
    }
    Ok(found)
}

fn text_of(entry: &Entry) -> Result<String> {
    let logged = entry.change.as_ref().and_then(|change| serde_json::from_str(change.as_str()).ok());
    let logged: LoggedPolicy = logged.ok_or_else(|| Error::integrity("a logged policy cannot be read"))?;
    Ok(logged.after)
}
