//! Converts the JSON that a host writes to the hook's standard input into an approval request.

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::api::SubmitBody;
use countersign_core::base::json::parse_body;
use countersign_core::base::text::{quote, shorten};
use countersign_core::{Json, Label};
use serde::Deserialize;

use super::Host;

/// A node accepts 1 MiB. This limit leaves further room for JSON escapes and the host's own fields.
pub const MAX_INPUT_BYTES: usize = 8 << 20;

/// At up to four bytes for each character, a summary stays within the node's limit.
const MAX_SUMMARY_CHARS: usize = 1000;

/// The fields of the host's JSON that the hook uses.
#[derive(Deserialize)]
struct Input {
    hook_event_name: Option<String>,
    tool_name: Label,
    tool_input: Json,
    session_id: Option<String>,
    /// Cursor's name for the session id.
    conversation_id: Option<String>,
    cwd: Option<String>,
}

/// Builds the request for the tool call in `input`. Its action is `tool.<name>`.
pub fn parse_tool_call(host: Host, input: &[u8]) -> Result<SubmitBody> {
    ensure!(input.len() <= MAX_INPUT_BYTES, "the call is over the 1 MiB that a node takes: make it in parts");
    let input: Input = parse_body(input).context("standard input does not hold a tool call")?;

    let expected_event = host.event_name();
    if let Some(event) = &input.hook_event_name
        && !event.eq_ignore_ascii_case(expected_event)
    {
        bail!("the event is {}, not {expected_event}: check --host, and where the hook is set", quote(event));
    }

    let session = non_empty(input.conversation_id).or(non_empty(input.session_id));
    let session = session.map(|session| session.parse()).transpose().context("the session's id")?;

    let tool = input.tool_name;
    let action = format!("tool.{tool}").parse().context("the tool's name")?;
    // The same command has a different effect in another directory, so approvers are shown the directory.
    let summary = non_empty(input.cwd).map(|cwd| shorten(&format!("{tool} in {cwd}"), MAX_SUMMARY_CHARS));

    Ok(SubmitBody { arguments: Some(input.tool_input), session, summary, ..SubmitBody::new(action) })
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
