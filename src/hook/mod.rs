//! Support for the pre-tool hooks of coding agents.
//!
//! A *host* is a coding agent, such as Claude Code, that runs `countersign hook` before each tool call.
//! This module knows what each host sends and expects, and how to add the hook to its settings. The
//! commands themselves are in `cli::hook` and `cli::init`.

mod host;
mod input;
pub mod settings;

pub use host::Host;
pub use input::{MAX_INPUT_BYTES, parse_tool_call};

/// The policy that `init --starter-policy` sets, for one person and a coding agent.
pub const STARTER_POLICY: &str = include_str!("laptop.toml");
