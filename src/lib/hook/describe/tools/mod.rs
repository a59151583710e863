//! The hosts' own tools.

mod files;
pub mod patch;
mod paths;

use std::path::{Path, PathBuf};

use countersign_core::Json;
use serde_json::{Map, Value};

use super::context::{Access, Context, ToolKind};
use super::findings::{MAX_PATH_CHARS, printable};
use super::inspector::Inspector;
use super::{Description, Environment, ToolCall, lists, shell};
use crate::hook::Host;

/// At up to four bytes for each character, this leaves room in a summary for other text.
const MAX_SUMMARY_CHARS: usize = 500;
/// The fields in which an agent explains a command, and which do not affect what the command does.
const ADVISORY_FIELDS: [&str; 3] = ["description", "justification", "explanation"];
const MALFORMED_REASON: &str = "The tool's input is not in the form that the hook expects";

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Shell,
    File(Access),
    /// Gemini's `replace`, which looks for the file elsewhere if it is not at the given path.
    Replace,
    Patch,
    List,
    Glob,
    Grep,
    ReadMany,
    Bookkeeping,
    Network,
    Other,
}

fn identify(host: Host, name: &str, input: &Map<String, Value>) -> Tool {
    use Host::{Claude, Codex, Cursor, Gemini};

    match (host, name) {
        (Claude | Codex, "Bash") | (Gemini, "run_shell_command") | (Cursor, "Shell") => Tool::Shell,
        (Claude, "Monitor") if !input.contains_key("ws") => Tool::Shell,
        (Claude | Cursor, "Read") | (Codex, "view_image") | (Gemini, "read_file") => Tool::File(Access::Read),
        (Claude, "Edit" | "MultiEdit" | "NotebookEdit")
        | (Claude | Cursor, "Write")
        | (Gemini, "write_file") => Tool::File(Access::Write),
        (Cursor, "Edit" | "StrReplace") => Tool::File(Access::Write),
        (Cursor, "Delete") => Tool::File(Access::Delete),
        (Gemini, "replace") => Tool::Replace,
        (Codex, "apply_patch") => Tool::Patch,
        (Claude, "LS") | (Gemini, "list_directory") => Tool::List,
        (Claude, "Glob") | (Gemini, "glob") => Tool::Glob,
        (Claude | Cursor, "Grep") | (Gemini, "grep_search" | "search_file_content") => Tool::Grep,
        (Gemini, "read_many_files") => Tool::ReadMany,
        (Claude | Cursor, "WebFetch" | "WebSearch") | (Gemini, "web_fetch" | "google_web_search") => {
            Tool::Network
        }
        // Such a subagent runs elsewhere, or with other permissions.
        (Claude, "Agent" | "Task") if input.contains_key("isolation") || input.contains_key("mode") => {
            Tool::Other
        }
        _ if lists::is_listed(&format!("{} bookkeeping", host.name()), name) => Tool::Bookkeeping,
        _ => Tool::Other,
    }
}

/// One call of a host's tool.
struct Call<'a, 'e> {
    host: Host,
    input: &'a Map<String, Value>,
    cwd: PathBuf,
    inspector: Inspector<'e>,
}

pub fn describe(call: &ToolCall, environment: &Environment) -> Description {
    let mut input: Map<String, Value> = serde_json::from_str(call.input.as_str()).unwrap_or_default();
    let tool = identify(call.host, call.tool, &input);
    let is_explained =
        tool == Tool::Shell || (call.host == Host::Claude && matches!(call.tool, "Agent" | "Task"));
    let summary = if is_explained { take_summary(&mut input) } else { None };
    let without_summary = summary.as_ref().and_then(|_| Json::of(&input).ok());

    let mut inspector = Inspector::new(environment, call.project);
    let known_cwd = call.cwd.filter(|cwd| cwd.is_absolute());
    if known_cwd.is_none() && !matches!(tool, Tool::Bookkeeping | Tool::Network | Tool::Other) {
        inspector.unknown("The working folder is not known");
    }
    // Even a guess at the folder finds the secrets that are named outright.
    let cwd = known_cwd.or(call.project).unwrap_or(Path::new("/")).to_owned();
    let mut described = Call { host: call.host, input: &input, cwd, inspector };
    let kind = described.describe(tool);

    let Call { cwd, mut inspector, .. } = described;
    let context = Context {
        project: inspector.project.as_ref().map(|project| project.display().to_string()),
        cwd: known_cwd.map(|_| printable(&inspector.real_path(&cwd).to_string_lossy(), MAX_PATH_CHARS)),
        tool: kind,
        sandbox_off: tool == Tool::Shell && leaves_sandbox(&input),
        paths: Vec::new(),
        commands: Vec::new(),
        unknown: Vec::new(),
    };
    Description {
        arguments: without_summary.unwrap_or_else(|| call.input.clone()),
        summary: summary.filter(|summary| !summary.is_empty()),
        context: inspector.findings.complete(context),
    }
}

/// Removes the advisory fields, and returns their text if there were any.
fn take_summary(input: &mut Map<String, Value>) -> Option<String> {
    let mut texts = Vec::new();
    for field in ADVISORY_FIELDS {
        if let Some(text) = input.get(field).and_then(Value::as_str) {
            texts.push(text.trim().to_owned());
            input.remove(field);
        }
    }
    (!texts.is_empty()).then(|| printable(texts.join(" ").trim(), MAX_SUMMARY_CHARS))
}

fn leaves_sandbox(input: &Map<String, Value>) -> bool {
    let fields = [
        "dangerouslyDisableSandbox",
        "additional_permissions",
        "required_permissions",
        "sandbox_permissions",
        "with_escalated_permissions",
    ];
    fields.iter().filter_map(|field| input.get(*field)).any(|value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => text != "use_default",
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
        Value::Bool(true) | Value::Number(_) => true,
    })
}

impl<'a> Call<'a, '_> {
    fn describe(&mut self, tool: Tool) -> ToolKind {
        match tool {
            Tool::File(access) => self.file(access),
            Tool::Replace => self.replace(),
            Tool::List => self.list(),
            Tool::Glob => self.glob(),
            Tool::Grep => self.grep(),
            Tool::ReadMany => self.read_many(),
            Tool::Patch => {
                let text = self.required_text("command");
                patch::describe(&mut self.inspector, &self.cwd, text);
            }
            Tool::Shell => self.shell(),
            Tool::Network | Tool::Other => self.input.values().for_each(|value| self.mention_secrets(value)),
            Tool::Bookkeeping => {}
        }
        match tool {
            Tool::Shell => ToolKind::Shell,
            Tool::Bookkeeping => ToolKind::Bookkeeping,
            Tool::Network => ToolKind::Network,
            Tool::Other => ToolKind::Other,
            _ => ToolKind::Files,
        }
    }

    /// The text of the input's `field`, unless it is absent or empty.
    fn text(&mut self, field: &str) -> Option<&'a str> {
        let value = self.input.get(field).filter(|value| !value.is_null())?;
        if !value.is_string() {
            self.inspector.unknown(MALFORMED_REASON);
        }
        value.as_str().filter(|text| !text.is_empty())
    }

    fn required_text(&mut self, field: &str) -> &'a str {
        self.text(field).unwrap_or_else(|| {
            self.inspector.unknown(MALFORMED_REASON);
            ""
        })
    }

    fn shell(&mut self) {
        let line = self.required_text("command");
        // Claude Code and Codex put the command's own folder in the hook's `cwd`.
        let folder_fields: &[&str] = match self.host {
            Host::Claude => &[],
            Host::Codex => &["workdir"],
            Host::Gemini => &["dir_path"],
            Host::Cursor => &["working_directory", "cwd"],
        };
        let mut folders = self.paths_in(folder_fields);
        if folders.is_empty() || self.host == Host::Codex {
            folders.push(self.cwd.clone());
        }
        for folder in &folders {
            shell::describe_line(&mut self.inspector, folder, line);
        }
        self.cwd = folders.swap_remove(0);
    }

    /// Any string that a tool is given could be a path.
    fn mention_secrets(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                self.inspector.mention_secret(&self.cwd, text.strip_prefix("file://").unwrap_or(text))
            }
            Value::Array(items) => items.iter().for_each(|item| self.mention_secrets(item)),
            Value::Object(members) => members.values().for_each(|member| self.mention_secrets(member)),
            _ => {}
        }
    }
}
