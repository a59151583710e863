//! Fuzzes the description of a command line. Any line must give a small context, and no line may hide a
//! command that follows it.

use std::path::Path;

use countersign::hook::Host;
use countersign::hook::describe::{Context, Environment, Kind, ToolCall, describe};
use countersign_core::Json;
use serde_json::json;

/// Well below what a node accepts.
const MAX_CONTEXT_BYTES: usize = 48 << 10;

/// Returns whether all of `input` was understood.
pub fn fuzz(input: &[u8]) -> bool {
    let line = String::from_utf8_lossy(input);
    let extended = describe_line(&format!("{line}\n\nsudo id"));
    let is_found = extended.commands.iter().any(|command| command.kind == Kind::Root);
    assert!(is_found || !extended.unknown.is_empty(), "{line:?} hides the next command");

    describe_line(&line).unknown.is_empty()
}

fn describe_line(line: &str) -> Context {
    let input = Json::of(&json!({"command": line})).unwrap();
    let cwd = Some(Path::new("/nonexistent/project"));
    let call = ToolCall { host: Host::Claude, tool: "Bash", input: &input, cwd, project: None };
    let context = describe(&call, &Environment::default()).context;
    assert!(Json::of(&context).unwrap().as_str().len() <= MAX_CONTEXT_BYTES);
    context
}
