//! Reads the lines that cross the proxy.
//!
//! A host's line passes unasked only if no JSON reader could take it for a tool call. Readers differ on
//! repeated keys, on the letter case of keys, and on where a line ends, so none of those is left open.

use std::collections::BTreeSet;
use std::fmt;

use countersign_core::Json;
use countersign_core::approval::OutcomeState;
use countersign_core::json::string;
use countersign_core::name::quote;
use rmcp::model::{CallToolResult, ContentBlock, ErrorCode, ErrorData};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;

const TOOLS_CALL: &str = "tools/call";

/// A request's id, in canonical form.
pub type Key = String;

pub enum FromHost {
    Call(Call),
    /// It passes, unless it cancels a call that the server has not seen.
    Other {
        cancels: Option<Key>,
    },
    /// It does not pass. A notification gets no reply.
    Refused {
        cause: String,
        reply: Option<String>,
    },
}

pub struct Call {
    pub key: Key,
    pub tool: String,
    pub arguments: Option<Json>,
    /// The message for the server, whose arguments are spelled exactly as approvers see them.
    pub line: String,
    id: Box<RawValue>,
    progress_token: Option<Box<RawValue>>,
    /// The host expects a task, and could not read a tool's result.
    wants_task: bool,
    /// It is in the 2026-07-28 protocol or a later one, where a result states its type.
    stateless: bool,
}

impl Call {
    /// The reply to a call that was not run.
    pub fn refusal(&self, reason: &str) -> String {
        if self.wants_task {
            return error(self.id.get(), ErrorCode::INTERNAL_ERROR, reason);
        }
        let mut result = CallToolResult::error(vec![ContentBlock::text(told(reason))]);
        result.result_type.take_if(|_| !self.stateless);
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{}}}"#, self.id, json!(result))
    }

    /// The `count`th notice of progress, if the host asked for any.
    pub fn progress(&self, count: u32, message: &str) -> Option<String> {
        // Progress must rise, and the server's own follows under the same token.
        let (token, progress) = (self.progress_token.as_ref()?, f64::from(count) / 1e6);
        let params =
            format!(r#"{{"progressToken":{token},"progress":{progress},"message":{}}}"#, string(message));
        Some(format!(r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{params}}}"#))
    }
}

fn told(reason: &str) -> String {
    format!("countersign: not run: {reason}")
}

fn error(id: &str, code: ErrorCode, reason: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, json!(ErrorData::new(code, told(reason), None)))
}

/// Reads `line`, after blanking any carriage return within it: JSON takes one for a space, and some
/// servers for the start of another message.
pub fn from_host(line: &mut [u8]) -> FromHost {
    let end = line.trim_ascii_end().len();
    if let Err(cause) = serde_json::from_slice::<&RawValue>(line) {
        let cause = format!("the line is not JSON: {cause}");
        return FromHost::Refused { reply: Some(error("null", ErrorCode::PARSE_ERROR, &cause)), cause };
    }
    line[..end].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b' ');
    let text = String::from_utf8_lossy(line);

    let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(&text) else {
        return read(&text)
            .unwrap_or_else(|cause| FromHost::Refused { reply: turn_down(&text, &cause), cause });
    };
    let fault = batch.iter().find_map(|message| match read(message.get()) {
        Ok(FromHost::Other { cancels: None }) => None,
        Ok(_) => Some("a tool call or a cancellation is in a batch: send it on a line of its own".into()),
        Err(cause) => Some(cause),
    });
    let Some(cause) = fault else { return FromHost::Other { cancels: None } };
    let replies: Vec<_> = batch.iter().filter_map(|message| turn_down(message.get(), &cause)).collect();
    FromHost::Refused { reply: (!replies.is_empty()).then(|| format!("[{}]", replies.join(","))), cause }
}

/// The reply to a refused message, unless it is a notification or is itself a reply.
fn turn_down(message: &str, cause: &str) -> Option<String> {
    let id = match serde_json::from_str::<Members<'_>>(message) {
        Ok(members) => members.get("method").and(members.get("id"))?.get(),
        Err(_) => "null",
    };
    Some(error(id, ErrorCode::INVALID_REQUEST, cause))
}

fn read(text: &str) -> Result<FromHost, String> {
    let message = Members::strict(text, &["id", "method", "params"])?;
    let Some(method) = message.get("method") else { return Ok(FromHost::Other { cancels: None }) };
    let method: String = serde_json::from_str(method.get()).map_err(|_| "the method must be a string")?;
    if method == "notifications/cancelled" {
        let cancels = message.object("params").and_then(|params| key(params.get("requestId")?));
        return Ok(FromHost::Other { cancels });
    }
    if method != TOOLS_CALL {
        return match fold(&method).contains(TOOLS_CALL) {
            true => Err(format!("the method {} must be spelled {TOOLS_CALL}", quote(&method))),
            false => Ok(FromHost::Other { cancels: None }),
        };
    }

    let id = message.get("id").ok_or("a tool call was sent as a notification: give it an id")?;
    let params = message.get("params").ok_or("a tool call must have params")?;
    let params = Members::strict(params.get(), &["name", "arguments"])?;
    let tool = params.get("name").and_then(|name| serde_json::from_str(name.get()).ok());
    let arguments = params.get("arguments").map(|arguments| Json::parse(arguments.get().as_bytes()));
    let arguments = arguments.transpose().map_err(|refusal| format!("arguments: {refusal}"))?;
    let meta = params.object("_meta").unwrap_or_default();
    Ok(FromHost::Call(Call {
        key: key(id).ok_or("the id must be a string or a number")?,
        tool: tool.ok_or("a tool call must have a name, as a string")?,
        line: message.with("params", &params.with("arguments", arguments.as_ref().map_or("", Json::as_str))),
        arguments,
        id: id.to_owned(),
        progress_token: meta.get("progressToken").map(RawValue::to_owned),
        wants_task: params.object("task").is_some(),
        stateless: meta.get("io.modelcontextprotocol/protocolVersion").is_some(),
    }))
}

fn key(id: &RawValue) -> Option<Key> {
    let sound = id.get().starts_with(|first: char| matches!(first, '"' | '-' | '0'..='9'));
    Json::parse(id.get().as_bytes()).ok().filter(|_| sound).map(|id| id.to_string())
}

/// The request that a server's line answers, and what that says of its outcome.
pub fn answered(line: &[u8]) -> Option<(Key, OutcomeState)> {
    let message = serde_json::from_slice::<Members<'_>>(line).ok()?;
    let key = key(message.get("id")?).filter(|_| message.get("method").is_none())?;
    let Some(result) = message.object("result") else { return Some((key, OutcomeState::Failed)) };
    let field = |name| result.get(name).map(RawValue::get);
    // A task, or a question for the user, is not the end of the work.
    let goes_on = field("task").is_some() || field("resultType").is_some_and(|kind| kind != r#""complete""#);
    let state = match field("isError") {
        Some("true") => OutcomeState::Failed,
        _ if goes_on => OutcomeState::Unknown,
        _ => OutcomeState::Succeeded,
    };
    Some((key, state))
}

/// Through upper case, so that `ſ` meets `s` as it does in Go's reader.
fn fold(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// An object's members in their order, repeats included, with the values left as text.
#[derive(Default)]
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    /// Refuses an object in which a reader could find another value for one of `names`.
    fn strict(text: &'a str, names: &[&str]) -> Result<Self, String> {
        let members: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let mut seen = BTreeSet::new();
        for (name, _) in &members.0 {
            // A reader written in C stops at a zero.
            let folded = fold(name.split('\0').next().unwrap_or_default());
            if names.contains(&&*folded) && (folded != *name || !seen.insert(folded)) {
                return Err(format!("the key {} is repeated or misspelled", quote(name)));
            }
        }
        Ok(members)
    }

    fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| *value)
    }

    fn object(&self, name: &str) -> Option<Self> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    /// The object as text, with another value for `name` if it has that member.
    fn with(&self, name: &str, other: &str) -> String {
        let member = |(key, value): &(String, &RawValue)| {
            format!("{}:{}", string(key), if key == name { other } else { value.get() })
        };
        format!("{{{}}}", self.0.iter().map(member).collect::<Vec<_>>().join(","))
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
