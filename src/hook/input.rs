//! What a host writes to the hook, as the request that it becomes.

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::approval::wire::SubmitBody;
use countersign_core::json::read_body;
use countersign_core::name::{quote, shorten};
use countersign_core::{Json, Label};
use serde::Deserialize;

use super::Host;

/// Bytes of input. It leaves room for escapes and the host's own fields, beyond the 1 MiB that a node takes.
pub const INPUT_LIMIT: usize = 8 << 20;

/// Characters of a summary, which at four bytes each fit the node's limit.
const SUMMARY_LIMIT: usize = 1000;

#[derive(Deserialize)]
struct Input {
    hook_event_name: Option<String>,
    tool_name: Label,
    tool_input: Json,
    session_id: Option<String>,
    /// Cursor's name for the session.
    conversation_id: Option<String>,
    cwd: Option<String>,
}

pub fn submission(host: Host, input: &[u8]) -> Result<SubmitBody> {
    ensure!(input.len() <= INPUT_LIMIT, "the call is over the 1 MiB that a node takes: make it in parts");
    let input: Input = read_body(input).context("standard input does not hold a tool call")?;
    if let Some(event) = input.hook_event_name.filter(|event| !event.eq_ignore_ascii_case(host.event())) {
        bail!(
            "the event is {}, not {}: check --host, and where the hook is set",
            quote(&event),
            host.event()
        );
    }
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let session = given(input.conversation_id).or(given(input.session_id));
    let tool = input.tool_name;
    Ok(SubmitBody {
        arguments: Some(input.tool_input),
        session: session.map(|session| session.parse()).transpose().context("the session's id")?,
        // The same command does something else in another folder, so approvers are told which.
        summary: given(input.cwd).map(|cwd| shorten(&format!("{tool} in {cwd}"), SUMMARY_LIMIT)),
        ..SubmitBody::new(format!("tool.{tool}").parse().context("the tool's name")?)
    })
}
