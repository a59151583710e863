//! Reading grants.

use super::page::{Page, filter_rows, take_page};
use crate::api::{GrantInfo, GrantList, PageQuery, PageSize};
use crate::model::{Principal, Role};
use crate::state::{Direction, View, table};
use crate::{Id, Result, Timestamp};

pub fn get(view: View<'_>, reader: &Principal, id: Id, now: Timestamp) -> Result<GrantInfo> {
    Ok(view.visible_grant(reader, id)?.snapshot(now).into())
}

/// Lists grants, newest first.
pub fn list(view: View<'_>, reader: &Principal, query: &PageQuery<Id>, now: Timestamp) -> Result<GrantList> {
    reader.require_role(Role::Viewer)?;
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let grants = view.rows(table::GRANTS).in_direction(Direction::Descending).after(query.cursor.as_ref());
    let visible = filter_rows(grants.values(), |grant| reader.covers_namespace(&grant.namespace()));
    let Page { rows, next } = take_page(visible, limit, |grant| grant.id)?;
    Ok(GrantList { grants: rows.iter().map(|grant| grant.snapshot(now).into()).collect(), next })
}
