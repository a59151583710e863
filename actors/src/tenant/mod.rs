//! The in-memory state of a tenant that is in use. It is created on demand, and dropped when idle.

mod actors;
mod context;

pub(crate) use actors::TenantActors;
pub(crate) use context::{TenantContext, WorkKind};
