//! Support for the pre-tool hooks of coding agents.
//!
//! A *host* is a coding agent, such as Claude Code, that runs `countersign hook` before each tool call.
//!
//! - `host` has what each host sends and expects, and `input` turns a tool call into an approval request.
//! - [`describe`] works out what a call reads, writes and runs, and `session` in which project.
//! - [`settings`] adds the hook's [`command_line`] to a host's settings, and [`diagnosis`] checks that the
//!   host will run it.
//!
//! The commands themselves are in `cli::commands`: `hook`, `init` and `doctor`.

pub mod command_line;
pub mod describe;
pub mod diagnosis;
mod host;
mod input;
mod mcp_servers;
mod session;
pub mod settings;
mod starter;

pub use host::Host;
pub use input::{HookInput, MAX_INPUT_BYTES};
pub use starter::{PolicyInForce, STARTER_POLICY};
