//! The `countersign` program, as a library so that the tests and the simulation can link it.
//!
//! - [`cli`] parses the command line and runs a command. Start at [`cli::main`].
//! - [`server`] runs a node behind HTTP.
//! - [`client`] is the HTTP client through which the other commands reach a node.
//! - [`hook`] and [`mcp`] connect coding agents and MCP hosts to that client.
//! - [`operator`] implements backup, restore and owner recovery, which the master key authorises.

mod atomic_file;
mod cache_dir;
pub mod cli;
pub mod client;
mod environment;
pub mod hook;
pub mod mcp;
pub mod operator;
pub mod server;
mod toml_file;
mod urls;
