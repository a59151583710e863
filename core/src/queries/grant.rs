//! Reading grants.

use crate::api::{GrantInfo, GrantList, PageQuery, PageSize};
use crate::model::{Grant, GrantStatus, Principal, Role, TenantCounters};
use crate::state::{Direction, View, table};
use crate::{Id, Result, Timestamp};

/// A page ends after this many grants have been read, even if the reader may see few of them.
const MAX_GRANTS_READ: usize = 10_000;

/// An obsolete grant is shown as ended, even if the review has yet to record that.
fn render(view: View<'_>, counters: &TenantCounters, mut grant: Grant, now: Timestamp) -> Result<GrantInfo> {
    if view.why_obsolete(&grant, counters, now)?.is_some() {
        grant.ended = Some(GrantStatus::Ended);
    }
    Ok(grant.snapshot(now).into())
}

pub fn get(view: View<'_>, reader: &Principal, id: Id, now: Timestamp) -> Result<GrantInfo> {
    render(view, &view.counters()?, view.visible_grant(reader, id)?, now)
}

/// Lists grants, newest first.
pub fn list(view: View<'_>, reader: &Principal, query: &PageQuery<Id>, now: Timestamp) -> Result<GrantList> {
    reader.require_role(Role::Viewer)?;
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let rows = view.rows(table::GRANTS).in_direction(Direction::Descending).after(query.cursor.as_ref());

    let counters = view.counters()?;
    let mut grants = Vec::<GrantInfo>::new();
    for (index, grant) in rows.values().enumerate() {
        let grant = grant?;
        if index == MAX_GRANTS_READ {
            return Ok(GrantList { grants, next: Some(grant.id.cursor_before(false)) });
        }
        if !reader.covers_namespace(&grant.namespace()) {
            continue;
        }
        if grants.len() == limit {
            return Ok(GrantList { next: grants.last().map(|last| last.id), grants });
        }
        grants.push(render(view, &counters, grant, now)?);
    }
    Ok(GrantList { grants, next: None })
}
