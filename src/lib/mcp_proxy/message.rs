//! Classifies the JSON-RPC messages that cross the proxy, and builds the proxy's own responses.
//!
//! Invariant: a line from the host is forwarded without approval only if no JSON parser could read it
//! as a tool call. Parsers disagree on duplicate keys, on the letter case of keys and on where a line
//! ends, so a message that depends on any of these is rejected or normalized.

use countersign_core::Json;
use countersign_core::base::json::string_literal;
use countersign_core::base::text::{fold_case, quote};
use countersign_core::model::OutcomeState;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::envelope::PROTOCOL_VERSION_KEY;
use super::lines::flatten;
use super::raw_object::RawObject;
use crate::client::random_label;

/// The error codes of JSON-RPC.
const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INTERNAL_ERROR: i32 = -32603;
pub const HEADER_MISMATCH: i32 = -32020;

/// The key in an error's data which says that the request may have run.
const LOST_RESPONSE_KEY: &str = "countersign/responseLost";

/// Progress must increase, and the server's own follows under the same token. Tiny steps stay below most of that.
pub const PROGRESS_STEP: f64 = 1e-6;

pub const NOT_RUN_PREFIX: &str = "countersign: not run: ";

const TOOL_CALL_METHOD: &str = "tools/call";
const CANCEL_METHOD: &str = "notifications/cancelled";

/// A JSON-RPC request id in canonical JSON, so that different spellings of one id compare equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RpcId(String);

impl RpcId {
    /// Returns `None` unless `id` is a string or a number.
    pub fn parse(id: &RawValue) -> Option<Self> {
        if !id.get().starts_with(|first: char| matches!(first, '"' | '-' | '0'..='9')) {
            return None;
        }
        let canonical = Json::parse(id.get().as_bytes()).ok()?;
        Some(Self(canonical.to_string()))
    }

    /// An id for one of the proxy's own requests, which no host can guess.
    pub fn random() -> Self {
        Self(format!(r#""countersign-{}""#, random_label()))
    }

    pub fn as_json(&self) -> &str {
        &self.0
    }
}

/// The kind of a message from the host.
pub enum HostMessage {
    /// A tool call, which is forwarded only once it is approved.
    ToolCall(Box<ToolCall>),
    /// A cancellation, which is forwarded unless it names a call that the server has not been sent.
    Cancellation(RpcId),
    /// A request for the list of tools, which is forwarded as it is.
    ListTools,
    /// Any other valid message, which is forwarded as it is.
    Other,
    /// A message that must not be forwarded. There is no `response` to a notification.
    Rejected { reason: String, response: Option<String> },
}

pub struct ToolCall {
    pub id: RpcId,
    pub tool_name: String,
    pub arguments: Option<Json>,
    /// The message to send to the server. Its arguments are spelled exactly as approvers see them.
    pub server_message: String,
    /// The id as the host spelled it, for use in responses.
    raw_id: Box<RawValue>,
    pub progress_token: Option<Box<RawValue>>,
    /// Whether the host expects a task in response, and so could not parse a tool result.
    expects_task: bool,
    /// From version 2026-07-28, each request describes its client in `_meta`, and each result has a type.
    sessionless_meta: Option<Box<RawValue>>,
}

impl ToolCall {
    /// Builds the response that tells the host why this call was not run.
    pub fn not_run_response(&self, reason: &str) -> String {
        if self.expects_task {
            return error_response(self.raw_id.get(), INTERNAL_ERROR, reason);
        }
        let mut result =
            json!({"content": [{"type": "text", "text": not_run_text(reason)}], "isError": true});
        if self.sessionless_meta.is_some() {
            result["resultType"] = "complete".into();
        }
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.raw_id)
    }

    /// Builds a request for a page of the server's tools, in the protocol version of this call.
    pub fn list_tools_request(&self, id: &RpcId, cursor: Option<String>) -> String {
        let mut params = json!({});
        if let Some(cursor) = cursor {
            params["cursor"] = cursor.into();
        }
        if let Some(meta) = &self.sessionless_meta {
            let mut meta: Map<String, Value> = serde_json::from_str(meta.get()).unwrap_or_default();
            meta.retain(|key, _| key.starts_with("io.modelcontextprotocol/"));
            params["_meta"] = meta.into();
        }
        format!(r#"{{"jsonrpc":"2.0","id":{},"method":"tools/list","params":{params}}}"#, id.as_json())
    }

    /// Builds a progress notification, or `None` if the host did not ask for any.
    pub fn progress_notification(&self, progress: f64, message: &str) -> Option<String> {
        let token = self.progress_token.as_ref()?;
        let message = string_literal(message);
        let params = format!(r#"{{"progressToken":{token},"progress":{progress},"message":{message}}}"#);
        Some(format!(r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{params}}}"#))
    }
}

/// Classifies a message from the host.
///
/// Any line break inside it is replaced with a space. JSON treats that as whitespace, but a stdio server would
/// treat it as the start of another message.
pub fn parse_host_message(line: &mut [u8]) -> HostMessage {
    if let Err(error) = serde_json::from_slice::<&RawValue>(line) {
        let reason = format!("the message is not JSON: {error}");
        let response = error_response("null", PARSE_ERROR, &reason);
        return HostMessage::Rejected { reason, response: Some(response) };
    }

    let content_length = line.trim_ascii_end().len();
    flatten(&mut line[..content_length]);

    let text = String::from_utf8_lossy(line);
    if let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(&text) {
        return classify_batch(&batch);
    }
    match parse_message(&text) {
        Ok(message) => message,
        Err(reason) => HostMessage::Rejected { response: rejection_response(&text, &reason), reason },
    }
}

/// A batch is forwarded or rejected as a whole, so it may hold only messages that need no handling.
fn classify_batch(batch: &[&RawValue]) -> HostMessage {
    let Err(reason) = check_batch(batch) else { return HostMessage::Other };

    let responses: Vec<_> =
        batch.iter().filter_map(|message| rejection_response(message.get(), &reason)).collect();
    let response = if responses.is_empty() { None } else { Some(format!("[{}]", responses.join(","))) };
    HostMessage::Rejected { reason, response }
}

fn check_batch(batch: &[&RawValue]) -> Result<(), String> {
    for message in batch {
        if !matches!(parse_message(message.get())?, HostMessage::Other | HostMessage::ListTools) {
            return Err("a tool call or a cancellation is in a batch: send it on a line of its own".into());
        }
    }
    Ok(())
}

/// Parses one message. An error is the reason to reject it.
fn parse_message(text: &str) -> Result<HostMessage, String> {
    let message = RawObject::parse_unambiguous(text, &["id", "method", "params"])?;
    let Some(method) = message.get("method") else { return Ok(HostMessage::Other) };
    let method: String = serde_json::from_str(method.get()).map_err(|_| "the method must be a string")?;

    match method.as_str() {
        TOOL_CALL_METHOD => Ok(HostMessage::ToolCall(Box::new(parse_tool_call(&message)?))),
        "tools/list" => Ok(HostMessage::ListTools),
        CANCEL_METHOD => Ok(cancelled_id(&message).map_or(HostMessage::Other, HostMessage::Cancellation)),
        _ if fold_case(&method).contains(TOOL_CALL_METHOD) => {
            Err(format!("the method {} must be spelled {TOOL_CALL_METHOD}", quote(&method)))
        }
        _ => Ok(HostMessage::Other),
    }
}

fn cancelled_id(message: &RawObject<'_>) -> Option<RpcId> {
    RpcId::parse(message.get_object("params")?.get("requestId")?)
}

fn parse_tool_call(message: &RawObject<'_>) -> Result<ToolCall, String> {
    let raw_id = message.get("id").ok_or("a tool call was sent as a notification: give it an id")?;
    let params = message.get("params").ok_or("a tool call must have params")?;
    let params = RawObject::parse_unambiguous(params.get(), &["name", "arguments"])?;

    let arguments = match params.get("arguments") {
        Some(raw) => Some(Json::parse(raw.get().as_bytes()).map_err(|error| format!("arguments: {error}"))?),
        None => None,
    };
    let id = RpcId::parse(raw_id).ok_or("the id must be a string or a number")?;
    let tool_name = params.parse("name").ok_or("a tool call must have a name, as a string")?;

    let canonical_params = params.to_json_replacing("arguments", arguments.as_ref().map_or("", Json::as_str));
    let meta = params.get_object("_meta").unwrap_or_default();
    Ok(ToolCall {
        id,
        tool_name,
        arguments,
        server_message: message.to_json_replacing("params", &canonical_params),
        raw_id: raw_id.to_owned(),
        progress_token: meta.get("progressToken").map(RawValue::to_owned),
        expects_task: params.get_object("task").is_some(),
        sessionless_meta: meta.get(PROTOCOL_VERSION_KEY).and(params.get("_meta")).map(RawValue::to_owned),
    })
}

/// Builds the response to a rejected message, or `None` if it is a notification or itself a response.
fn rejection_response(message: &str, reason: &str) -> Option<String> {
    let id = match serde_json::from_str::<RawObject<'_>>(message) {
        Ok(object) if object.get("method").is_none() => return None,
        Ok(object) => object.get("id")?.get(),
        Err(_) => "null",
    };
    Some(error_response(id, INVALID_REQUEST, reason))
}

fn error_response(id: &str, code: i32, reason: &str) -> String {
    response_with_error(id, &json!({"code": code, "message": not_run_text(reason)}))
}

pub fn response_with_error(id: &str, error: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}

fn not_run_text(reason: &str) -> String {
    format!("{NOT_RUN_PREFIX}{reason}")
}

/// Answers a request that the server has not carried out.
pub fn failure_response(id: &RpcId, reason: &str) -> String {
    error_response(id.as_json(), INTERNAL_ERROR, reason)
}

/// Answers a request that the server may have carried out.
pub fn lost_response(id: &RpcId, cause: &str) -> String {
    let message =
        format!("countersign: the server's response was lost, so the request may have run: {cause}");
    let error = json!({"code": INTERNAL_ERROR, "message": message, "data": {LOST_RESPONSE_KEY: true}});
    response_with_error(id.as_json(), &error)
}

pub fn cancellation(id: &RpcId) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"{CANCEL_METHOD}","params":{{"requestId":{}}}}}"#, id.as_json())
}

/// Raises the progress in a notification to just above `last` if it is not above it, and updates `last`.
pub fn raise_progress(notification: &mut Vec<u8>, last: &mut f64) {
    let message: RawObject<'_> = serde_json::from_slice(notification).unwrap_or_default();
    let params = message.get_object("params").unwrap_or_default();
    let Some(progress) = params.parse::<f64>("progress") else { return };
    if progress > *last {
        *last = progress;
        return;
    }
    *last = (*last + PROGRESS_STEP).max(last.next_up());
    let params = params.to_json_replacing("progress", &last.to_string());
    *notification = message.to_json_replacing("params", &params).into_bytes();
}

/// The outcome to record for the tool call that `response` answers.
pub fn outcome_of(response: &[u8]) -> OutcomeState {
    let response: RawObject<'_> = serde_json::from_slice(response).unwrap_or_default();
    let Some(result) = response.get_object("result") else {
        let data = response.get_object("error").and_then(|error| error.get_object("data"));
        let was_lost = data.is_some_and(|data| data.get(LOST_RESPONSE_KEY).is_some());
        return if was_lost { OutcomeState::Unknown } else { OutcomeState::Failed };
    };
    let field = |name| result.get(name).map(RawValue::get);

    // If the result is a task or a question for the user, the work has not finished yet.
    let is_unfinished =
        field("task").is_some() || field("resultType").is_some_and(|kind| kind != r#""complete""#);
    if field("isError") == Some("true") {
        OutcomeState::Failed
    } else if is_unfinished {
        OutcomeState::Unknown
    } else {
        OutcomeState::Succeeded
    }
}
