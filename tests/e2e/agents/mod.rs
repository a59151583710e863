//! The ways in for agents, driven as their hosts drive them.

mod hook;
mod init;
mod proxy;

use std::process::Command;

use serde_json::Value;

use crate::harness::{Caller, Node, eventually};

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

struct Gated {
    node: Node,
    admin: Caller,
    bot: Caller,
}

impl Gated {
    async fn start() -> Self {
        let node = Node::start().await;
        let admin = node.admin();
        admin.set_policy(POLICY).await;
        Self { bot: admin.principal("bot", &["agent"]).await, admin, node }
    }

    /// The binary, with the agent's credential and the words of `line`.
    fn command(&self, line: &str) -> Command {
        let mut command = self.node.command();
        command.env("COUNTERSIGN_URL", &self.node.url).env("COUNTERSIGN_API_KEY", &self.bot.api_key);
        command.args(shlex::split(line).unwrap());
        command
    }

    /// The requests in this state, oldest first.
    async fn requests(&self, status: &str) -> Vec<Value> {
        let list = self.admin.get(&format!("/approvals?order=oldest&status={status}")).await.expect(200);
        list["requests"].as_array().unwrap().clone()
    }

    /// Waits until `N` requests are pending, and each has its ticket.
    async fn pending<const N: usize>(&self) -> [Value; N] {
        let cache = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let folder = self.node.path(cache).join("countersign/tickets");
        eventually(&format!("{N} requests are pending"), async || {
            let pending = self.requests("pending").await;
            let tickets = format!("{:?}", std::fs::read_dir(&folder).ok()?.collect::<Vec<_>>());
            let ticketed = pending.iter().all(|request| tickets.contains(request["id"].as_str().unwrap()));
            pending.try_into().ok().filter(|_| ticketed)
        })
        .await
    }
}
