//! Reading the directory of tenants. `view` is a view of the tenant `default`.

pub use super::page::Page;
use super::page::take_page;
use crate::api::{PageQuery, PageSize};
use crate::model::{DirectoryEntry, NodeOperator};
use crate::state::{View, table};
use crate::{Name, Result};

pub fn get(view: View<'_>, _: NodeOperator, name: &Name) -> Result<DirectoryEntry> {
    view.directory_entry(name)
}

pub fn list(view: View<'_>, _: NodeOperator, query: &PageQuery<Name>) -> Result<Page<DirectoryEntry, Name>> {
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let entries = view.rows(table::DIRECTORY).after(query.cursor.as_ref()).values();
    take_page(entries, limit, |entry| entry.name.clone())
}
