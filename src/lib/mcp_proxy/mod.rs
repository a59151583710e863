//! A proxy that gates the tool calls of an MCP server.
//!
//! Each side speaks either stdio or Streamable HTTP. The transports only turn their side into a channel of
//! JSON-RPC messages, so one [`relay`] does the gating for all four combinations:
//!
//! ```text
//! host ─ stdio ───┐                          ┌─ server::process ─ a command
//!                 ├─ relay (one a session) ──┤
//! hosts ─ gateway ┘     │                    └─ server::http ──── a URL
//!                     node
//! ```
//!
//! Only messages cross the relay. No header of a host can reach the server, and none of the server's a host.

mod envelope;
mod gateway;
mod lines;
mod message;
mod raw_object;
mod relay;
mod server;
mod stdio;
mod tools;

use std::time::Duration;

use countersign_core::Label;

pub use self::gateway::{Gateway, GatewayConfig};
pub use self::server::{HttpServer, ProcessServer, Server};
pub use self::stdio::serve_stdio;

/// One message may hold an image or a whole file.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// How many messages may wait in each direction between a transport and the relay.
const QUEUE_CAPACITY: usize = 8;

pub struct ProxyConfig {
    pub server: Server,
    /// A call is submitted as the action `<action_prefix>.<tool name>`.
    pub action_prefix: Label,
    /// How long a call waits for approval.
    pub approval_timeout: Duration,
    pub namespace: Option<Label>,
    /// Replaces the session that each host has to itself.
    pub session: Option<Label>,
    /// Writes a warning to the log.
    pub warn: fn(&str),
}
