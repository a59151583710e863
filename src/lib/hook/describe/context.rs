//! The context that the hook submits with a call. Every field is always serialised, so that a policy's
//! conditions need no `has`.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Context {
    pub project: Option<String>,
    /// The folder in which the call starts.
    pub cwd: Option<String>,
    pub tool: ToolKind,
    /// Whether the call asks to leave or to widen the host's sandbox.
    pub sandbox_off: bool,
    pub paths: Vec<PathUse>,
    pub commands: Vec<CommandUse>,
    /// Why `paths` and `commands` may be incomplete, in sentences for an approver.
    pub unknown: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Shell,
    /// Reads, searches, edits or deletes files.
    Files,
    /// Affects only the host's own state, such as its list of tasks.
    Bookkeeping,
    Network,
    /// The tool of an MCP server that is behind `countersign mcp-proxy`, which gates the call itself.
    Proxied,
    /// A tool that the hook does not know, such as that of an MCP server.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PathUse {
    /// An absolute path, with its links resolved.
    pub path: String,
    pub access: Access,
    /// Whether the access extends to what the folder contains.
    pub recursive: bool,
    pub inside: bool,
    /// Whether the access could reveal or change a secret, or one of countersign's own files.
    pub secret: bool,
    /// Whether the access could change a file that runs code by itself, such as a git hook.
    pub protected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Reads names and metadata, but no contents.
    List,
    Read,
    /// The path is given to a program that could do anything with it.
    Use,
    Write,
    Delete,
}

/// One simple command of a shell line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CommandUse {
    /// The command as it was written, with its variable prefixes but without its redirections.
    pub text: String,
    pub kind: Kind,
    /// The names of the programs that it runs and its expanded words, without repeats.
    pub words: Vec<String>,
}

/// What a command does. A command that does several of these things has the last kind that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Read,
    Edit,
    /// Runs the project's code, as tests, builds and linters do.
    Build,
    Install,
    Network,
    /// Can destroy work.
    Discard,
    Unknown,
    /// Waits for typed input, which a host may pass on without calling the hook.
    Interactive,
    /// Pushes or publishes.
    Push,
    /// Prints a secret that is not a file, such as a token in the environment.
    Secret,
    /// Operates countersign itself.
    Admin,
    Root,
}

impl PathUse {
    /// Whether nothing about the path calls for a person's attention.
    pub(super) fn is_ordinary(&self) -> bool {
        self.inside && !self.secret && !self.protected && self.access != Access::Delete
    }
}
