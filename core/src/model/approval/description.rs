//! One line that says what a call is, for lists and messages. It comes only from the action and the
//! arguments, which the digest covers, and never from the agent's own summary.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::Json;
use crate::base::text::shorten;

/// A description is cut to this many characters.
const MAX_CHARS: usize = 160;

/// The arguments in which coding agents' tools name what they act on, most telling first.
const TOOL_SUBJECTS: [&str; 9] =
    ["command", "file_path", "notebook_path", "url", "pattern", "query", "path", "dir_path", "prompt"];

/// The lines of a patch that name a file start with one of these.
const PATCH_FILE_HEADERS: [&str; 4] =
    ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The command or file of a coding agent's call, and the arguments of any other call. It is the caller's
/// text, so it must be escaped before it is shown. `None` if there are no arguments.
pub fn describe_call(action: &str, arguments: &Json) -> Option<String> {
    let line = match serde_json::from_str::<Members<'_>>(arguments.as_str()) {
        Ok(members) => subject(action, &members).unwrap_or_else(|| list_members(&members)),
        Err(_) if arguments.as_str() == "null" => return None,
        Err(_) => shorten(arguments.as_str(), MAX_CHARS),
    };
    (!line.is_empty()).then(|| shorten(&line, MAX_CHARS))
}

/// Whether `action` is a coding agent's own tool, as the hook names it, and not the tool of an MCP server.
pub fn is_host_tool(action: &str) -> bool {
    action.strip_prefix("tool.").is_some_and(|tool| !tool.to_ascii_lowercase().starts_with("mcp"))
}

fn subject(action: &str, members: &Members<'_>) -> Option<String> {
    if action == "shell.run" {
        let argv: Vec<String> = serde_json::from_str(members.get("argv")?.get()).ok()?;
        let quote =
            |word: String| if word.is_empty() || word.contains(' ') { format!("{word:?}") } else { word };
        return Some(argv.into_iter().map(quote).collect::<Vec<_>>().join(" "));
    }

    // Another action could hide what matters behind an argument with one of these names.
    if !is_host_tool(action) {
        return None;
    }
    let text_of = |name: &&str| serde_json::from_str::<String>(members.get(*name)?.get()).ok();
    let subject = TOOL_SUBJECTS.iter().find_map(text_of)?;
    Some(if action == "tool.apply_patch" { files_of_patch(&subject) } else { subject })
}

fn files_of_patch(patch: &str) -> String {
    let files = patch
        .lines()
        .filter_map(|line| PATCH_FILE_HEADERS.iter().find_map(|header| line.trim().strip_prefix(header)));
    files.take(MAX_CHARS).collect::<Vec<_>>().join(", ")
}

/// The shortest values come first, so that one long text cannot push an amount out of the line.
fn list_members(members: &Members<'_>) -> String {
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|(name, value)| name.len() + value.get().len());
    let pairs = members.into_iter().take(MAX_CHARS);
    let pairs = pairs.map(|(name, value)| format!("{name}: {}", shorten(value.get(), MAX_CHARS)));
    pairs.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_described_by_what_it_acts_on() {
        let patch = r#"{"command": "*** Begin Patch\n*** Update File: a.py\n-x\n*** Add File: b.py\n+y"}"#;
        let cases = [
            ("tool.Bash", r#"{"command": "git push", "timeout": 5}"#, Some("git push")),
            ("tool.Write", r#"{"content": "text", "file_path": "/p/a.py"}"#, Some("/p/a.py")),
            ("tool.apply_patch", patch, Some("a.py, b.py")),
            ("shell.run", r#"{"argv": ["echo", "a b"], "cwd": "/p"}"#, Some(r#"echo "a b""#)),
            ("refund", r#"{"command": "ls -l", "n": 900}"#, Some(r#"n: 900, command: "ls -l""#)),
            ("tool.mcp__bank__pay", r#"{"n": 9, "url": "x"}"#, Some(r#"n: 9, url: "x""#)),
            ("refund", "[1, 2]", Some("[1,2]")),
            ("refund", "{}", None),
            ("refund", "null", None),
        ];
        for (action, arguments, expected) in cases {
            let arguments = Json::parse(arguments.as_bytes()).unwrap();
            assert_eq!(describe_call(action, &arguments).as_deref(), expected, "{action} {arguments}");
        }
    }

    #[test]
    fn a_long_description_is_cut() {
        let arguments = Json::of(&serde_json::json!({"command": "é".repeat(1000)})).unwrap();
        assert_eq!(describe_call("tool.Bash", &arguments), Some(format!("{}…", "é".repeat(MAX_CHARS))));
    }
}
