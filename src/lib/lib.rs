//! The `countersign` program, apart from its command line.
//!
//! - [`server`] runs a node behind HTTP, and serves the files in `console/`.
//! - [`client`] is the HTTP client through which the other commands reach a node.
//! - [`hook`] and [`mcp_proxy`] connect coding agents and MCP hosts to that client.
//! - [`operator`] implements backup, restore and owner recovery, which the master key authorises.
//!
//! An `async fn` is compiled in the crate that awaits it, and the command line is not optimised. So the
//! entry points whose speed matters return boxed futures, and are never inlined.

mod atomic_file;
mod cache_dir;
pub mod client;
pub mod environment;
pub mod hook;
pub mod mcp_proxy;
pub mod operator;
pub mod server;
pub mod toml_file;
mod urls;
