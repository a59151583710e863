//! Reading suspensions.

use super::page::filter_page;
use crate::api::{PageQuery, PageSize, SuspensionInfo, SuspensionList, SuspensionState};
use crate::model::{Principal, Role};
use crate::state::{View, table};
use crate::{Label, Name, Result};

pub fn state(view: View<'_>, principal: Option<&Name>) -> Result<SuspensionState> {
    let tenant = view.tenant()?;
    let suspended = match principal {
        Some(name) => view.is_suspended(&tenant, name)?,
        None => tenant.suspension.is_some(),
    };
    Ok(SuspensionState { principal: principal.map(Name::to_label), suspended })
}

/// Lists the suspensions that can affect a request which `reader` may see.
pub fn list(view: View<'_>, reader: &Principal, query: &PageQuery<Label>) -> Result<SuspensionList> {
    reader.require_role(Role::Viewer)?;
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let cursor = query.cursor.as_ref().map(|name| Name::unchecked(name.as_str()));

    let page =
        filter_page(view.rows(table::SUSPENSIONS).after(cursor.as_ref()), limit, |name, suspension| {
            let is_visible = view.principal(name)?.namespaces.iter().any(|pattern| reader.overlaps(pattern));
            Ok(is_visible.then(|| SuspensionInfo::new(Some(name), suspension)))
        })?;

    let of_tenant = view.tenant()?.suspension.filter(|_| cursor.is_none());
    let of_tenant = of_tenant.map(|suspension| SuspensionInfo::new(None, suspension));
    Ok(SuspensionList {
        suspensions: of_tenant.into_iter().chain(page.rows).collect(),
        next: page.next.as_ref().map(Name::to_label),
    })
}
