//! The fields by which a JSON-RPC message is routed. Gating never relies on them, since they are read leniently.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::message::RpcId;
use super::raw_object::RawObject;

/// The key in `_meta` that marks a request of version 2026-07-28 or later, which has no sessions.
pub const PROTOCOL_VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const PROTOCOL_VERSION_HEADER: &str = "mcp-protocol-version";

/// Every field is `None` for a batch, and for a text that is not JSON.
#[derive(Default)]
pub struct Envelope {
    pub id: Option<RpcId>,
    pub method: Option<String>,
    /// The token under which a request asks for progress, or a notification reports it.
    pub progress_token: Option<RpcId>,
    /// The request that a cancellation names.
    pub cancelled: Option<RpcId>,
    pub error_code: Option<i64>,
    /// The protocol version of a sessionless request.
    pub protocol_version: Option<String>,
    /// The tool, prompt or resource that a request is for.
    name: Option<String>,
}

impl Envelope {
    pub fn parse(message: &[u8]) -> Self {
        let message: RawObject<'_> = serde_json::from_slice(message).unwrap_or_default();
        let params = message.get_object("params").unwrap_or_default();
        let meta = params.get_object("_meta").unwrap_or_default();
        let method: Option<String> = message.parse("method");

        let mut envelope = Self {
            id: message.get("id").and_then(RpcId::parse),
            progress_token: meta.get("progressToken").and_then(RpcId::parse),
            error_code: message.get_object("error").and_then(|error| error.parse("code")),
            protocol_version: meta.parse(PROTOCOL_VERSION_KEY),
            ..Self::default()
        };
        match method.as_deref() {
            Some("tools/call" | "prompts/get") => envelope.name = params.parse("name"),
            Some("resources/read") => envelope.name = params.parse("uri"),
            Some("notifications/cancelled") => {
                envelope.cancelled = params.get("requestId").and_then(RpcId::parse)
            }
            Some("notifications/progress") => {
                envelope.progress_token = params.get("progressToken").and_then(RpcId::parse);
            }
            _ => {}
        }
        Self { method, ..envelope }
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub fn request_id(&self) -> Option<&RpcId> {
        self.id.as_ref().filter(|_| self.method.is_some())
    }

    pub fn response_id(&self) -> Option<&RpcId> {
        self.id.as_ref().filter(|_| self.method.is_none())
    }

    /// The headers in which a sessionless request repeats parts of its body.
    pub fn routing_headers(&self) -> Vec<(&'static str, String)> {
        if self.protocol_version.is_none() {
            return Vec::new();
        }
        let fields = [
            (PROTOCOL_VERSION_HEADER, &self.protocol_version),
            ("mcp-method", &self.method),
            ("mcp-name", &self.name),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, header_value(value.as_ref()?)))).collect()
    }
}

/// Encodes `text` as MCP requires of a value that a header could not carry unchanged.
pub fn header_value(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }
}
