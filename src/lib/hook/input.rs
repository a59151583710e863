//! Converts the JSON that a host writes to the hook's standard input into an approval request.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::api::SubmitBody;
use countersign_core::base::json::parse_body;
use countersign_core::base::text::{quote, shorten};
use countersign_core::{Json, Label};
use serde::Deserialize;

use super::describe::{Context, Environment, ToolCall, ToolKind, describe, find_project};
use super::host::path_from_env;
use super::mcp_servers::{self, McpServer};
use super::{Host, session};

/// A node accepts 1 MiB. This limit leaves further room for JSON escapes and the host's own fields.
pub const MAX_INPUT_BYTES: usize = 8 << 20;

/// At up to four bytes for each character, a summary stays within the node's limit.
const MAX_SUMMARY_CHARS: usize = 1000;

/// The fields of the host's JSON that the hook uses.
#[derive(Deserialize)]
pub struct HookInput {
    hook_event_name: Option<String>,
    tool_name: Label,
    tool_input: Json,
    session_id: Option<String>,
    /// Where this call runs. The agent can change it.
    cwd: Option<String>,

    /// Only Codex sends this.
    turn_id: Option<Json>,
    /// Gemini CLI says how it starts the server of an MCP tool.
    mcp_context: Option<McpServer>,
    /// Only Cursor sends this and the next two fields.
    cursor_version: Option<Json>,
    /// Cursor's name for the session id.
    conversation_id: Option<String>,
    workspace_roots: Option<Vec<PathBuf>>,
}

impl HookInput {
    pub fn parse(host: Host, input: &[u8]) -> Result<Self> {
        ensure!(
            input.len() <= MAX_INPUT_BYTES,
            "the call is over the 1 MiB that a node takes: make it in parts"
        );
        let input: Self = parse_body(input).context("standard input does not hold a tool call")?;

        let expected_event = host.event_name();
        if let Some(event) = &input.hook_event_name
            && !event.eq_ignore_ascii_case(expected_event)
        {
            bail!(
                "the event is {}, not {expected_event}: check --host, and where the hook is set",
                quote(event)
            );
        }
        Ok(input)
    }

    /// Cursor runs the hooks in Claude Code's settings as well as its own.
    pub fn is_from_cursor(&self) -> bool {
        self.cursor_version.is_some()
    }

    /// Builds the request for the tool call, whose action is `tool.<name>`. Also returns the request's context.
    pub fn to_request(&self, host: Host) -> Result<(SubmitBody, Context)> {
        let session = non_empty(&self.conversation_id).or(non_empty(&self.session_id));
        let session: Option<Label> = session.map(str::parse).transpose().context("the session's id")?;
        let tool = &self.tool_name;
        let action = format!("tool.{tool}").parse().context("the tool's name")?;

        let environment = Environment::current();
        let start_dir = self.session_start_dir(host);
        let project_of_start_dir = || find_project(start_dir.as_deref()?, &environment);
        let project = match &session {
            // If the project cannot be kept, the call has none, and so is judged as outside any project.
            Some(session) => session::pinned_project(host, session, project_of_start_dir).unwrap_or_default(),
            None => project_of_start_dir(),
        };

        let cwd = non_empty(&self.cwd).map(PathBuf::from).or(start_dir.clone());
        let call = ToolCall {
            host,
            tool,
            input: &self.tool_input,
            cwd: cwd.as_deref(),
            project: project.as_deref(),
        };
        let mut description = describe(&call, &environment);
        let is_proxied = match &self.mcp_context {
            Some(server) => server.is_behind_proxy(),
            None => mcp_servers::is_behind_proxy(host, tool, start_dir.as_deref()),
        };
        if is_proxied {
            description.context.tool = ToolKind::Proxied;
        }

        let summary = description.summary.or_else(|| Some(format!("{tool} in {}", cwd?.display())));
        let body = SubmitBody {
            arguments: Some(description.arguments),
            context: Some(Json::of(&description.context)?),
            session,
            summary: summary.map(|summary| shorten(&summary, MAX_SUMMARY_CHARS)),
            ..SubmitBody::new(action)
        };
        Ok((body, description.context))
    }

    /// The directory in which the user started the host. Each host tells it in its own way, and `cwd` stands
    /// in for it only with a caller that does not.
    fn session_start_dir(&self, host: Host) -> Option<PathBuf> {
        let own_dir = || std::env::current_dir().ok();
        let from_host = match host {
            Host::Claude => path_from_env("CLAUDE_PROJECT_DIR"),
            Host::Gemini => path_from_env("GEMINI_PROJECT_DIR"),
            Host::Codex => self.turn_id.as_ref().and_then(|_| own_dir()),
            Host::Cursor => self.workspace_roots.iter().flatten().next().cloned(),
        };
        from_host.or_else(|| non_empty(&self.cwd).map(PathBuf::from)).or_else(own_dir)
    }
}

fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
