//! The integrations for agents, run as their hosts run them.

mod doctor;
mod gateway;
mod hook;
mod init;
mod proxy;
mod starter;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

/// Reading is allowed and wiping is denied. Any other tool needs an approval.
const POLICY: &str = r#"
[[rule]]
name = "reads"
action = ["tool.Read", "files.read"]
effect = "allow"

[[rule]]
name = "wipes"
action = ["tool.Wipe", "files.wipe"]
effect = "deny"
reason = "Never wipe"
"#;

/// A node with [`POLICY`], and the agent whose calls it gates.
struct Gate {
    node: Node,
    admin: ApiClient,
    bot: ApiClient,
}

impl Gate {
    async fn start() -> Self {
        let node = Node::start().await;
        let admin = node.admin();
        admin.set_policy(POLICY).await;
        let bot = admin.create_principal("bot", "agent").await;
        Self { node, admin, bot }
    }

    /// Builds a command with the agent's credential.
    fn command(&self, arguments: &str) -> Command {
        self.node.command_as(&self.bot, arguments)
    }

    /// The requests with this status, oldest first.
    async fn requests(&self, status: &str) -> Vec<Value> {
        self.admin.list_requests(&format!("order=oldest&status={status}")).await
    }

    /// Waits until exactly `N` requests are pending, and the command has saved a ticket for each. A later
    /// identical call needs that ticket to resume the request.
    async fn wait_for_pending<const N: usize>(&self) -> [Value; N] {
        wait_for(&format!("{N} requests are pending"), async || {
            let pending = self.requests("pending").await;
            if !pending.iter().all(|request| self.has_ticket(request)) {
                return None;
            }
            pending.try_into().ok()
        })
        .await
    }

    fn has_ticket(&self, request: &Value) -> bool {
        let cache_dir = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let Ok(tickets) = fs::read_dir(self.node.path(cache_dir).join("countersign/tickets")) else {
            return false;
        };
        tickets.flatten().any(|ticket| ticket.file_name().to_string_lossy().contains(&id_of(request)))
    }
}
