//! Reading the directory of tenants, and the cluster's plan. `view` is a view of the tenant `default`.

pub use super::page::Page;
use super::page::take_page;
use crate::api::{NodeSet, PageQuery, PageSize};
use crate::model::{DirectoryEntry, NodeId, NodeOperator};
use crate::state::{View, table};
use crate::{Error, Name, Result};

pub fn get(view: View<'_>, _: NodeOperator, name: &Name) -> Result<DirectoryEntry> {
    view.directory_entry(name)
}

pub fn list(view: View<'_>, _: NodeOperator, query: &PageQuery<Name>) -> Result<Page<DirectoryEntry, Name>> {
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let entries = view.rows(table::DIRECTORY).after(query.cursor.as_ref()).values();
    take_page(entries, limit, |entry| entry.name.clone())
}

pub fn get_node(view: View<'_>, _: NodeOperator, id: NodeId) -> Result<NodeSet> {
    let address = view.cluster_plan()?.nodes.remove(&id);
    address
        .map(|address| NodeSet { id, address })
        .ok_or_else(|| Error::not_found(format!("there is no node {id}")))
}
