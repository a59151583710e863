//! The pre-tool hook of coding agents: what each host sends and expects, and its place in their settings.

mod host;
mod input;
pub mod settings;

pub use host::Host;
pub use input::{INPUT_LIMIT, submission};

/// The policy that `init` offers, for one person and a coding agent.
pub const STARTER_POLICY: &str = include_str!("laptop.toml");
