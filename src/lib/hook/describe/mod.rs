//! Describes a coding agent's tool call, in the same terms for every host, so that a policy can judge
//! facts instead of raw text. `docs/context.md` documents the result.
//!
//! The layers, from the top:
//!
//! - `tools` knows each host's tools, and how the host resolves their paths.
//! - `shell` parses a command line and follows its control flow, without running it.
//! - `programs` says what one simple command does, from the table in `data/commands.txt`.
//! - `inspector` resolves and classifies each path, and collects the findings.
//! - `git` and `files` read the repository and the file system.
//!
//! Invariants:
//!
//! - Describing changes nothing, and runs nothing that the agent or the project chose.
//! - A command counts as harmless only if it and all of its flags are on an allow-list. The list assumes
//!   the syntax of `getopt`, so a program that reads its arguments differently must be left out of it.
//! - Describing cannot fail. Whatever cannot be known, or exceeds a limit, is reported as unknown.
//! - The same call on the same files has the same description, because a call's digest covers it.

mod changes;
mod context;
mod environment;
mod files;
mod findings;
mod git;
mod inspector;
mod lists;
mod programs;
mod shell;
mod tools;
mod value;

use std::path::Path;

use countersign_core::Json;

pub use self::context::{Access, CommandUse, Context, Kind, PathUse, ToolKind};
pub use self::environment::{Environment, find_project};
use super::Host;

pub struct ToolCall<'a> {
    pub host: Host,
    pub tool: &'a str,
    pub input: &'a Json,
    /// The absolute path of the host's working folder.
    pub cwd: Option<&'a Path>,
    /// The session's project, from [`find_project`].
    pub project: Option<&'a Path>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// The tool's input, without the fields in which the agent only explains the call.
    pub arguments: Json,
    /// The text of those fields, shortened to fit in a request's summary.
    pub summary: Option<String>,
    pub context: Context,
}

pub fn describe(call: &ToolCall, environment: &Environment) -> Description {
    tools::describe(call, environment)
}
