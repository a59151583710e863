//! Support for the Model Context Protocol (MCP) over standard input and output.
//!
//! A *host* is the application that starts an MCP server and calls its tools.
//!
//! - [`approver`] is a server whose tools let a person list and decide requests from a host.
//! - [`proxy`] sits between a host and another server, and gates that server's tool calls.

pub mod approver;
pub mod proxy;
