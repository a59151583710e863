//! The hook under the starter policy: which project a call belongs to, and what an approval covers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use countersign::hook::STARTER_POLICY;
use serde_json::{Value, json};

use super::Gate;
use crate::harness::*;

/// A gate with the starter policy, and two repositories in the user's home.
struct Laptop {
    gate: Gate,
    shop: PathBuf,
    blog: PathBuf,
}

impl Laptop {
    async fn start() -> Self {
        let gate = Gate::start().await;
        gate.admin.set_policy(STARTER_POLICY).await;
        let [shop, blog] = ["shop", "blog"].map(|name| {
            let dir = gate.node.path(name);
            fs::create_dir_all(dir.join("src")).unwrap();
            assert!(Command::new("git").args(["init", "--quiet"]).arg(&dir).status().unwrap().success());
            dir.canonicalize().unwrap()
        });
        Self { gate, shop, blog }
    }

    /// Runs the hook, and returns the request that it made. A request that is pending stays so.
    async fn call_with(&self, command: Command, input: Value) -> Value {
        let count = self.gate.admin.list_requests("limit=200").await.len();
        let _hook = Process::spawn_with_input(command, input.to_string());
        let newest = wait_for("the hook has made a request", async || {
            let requests = self.gate.admin.list_requests("limit=200").await;
            (requests.len() > count).then(|| requests[0].clone())
        });
        self.gate.admin.show(&newest.await).await
    }

    async fn call(&self, input: Value) -> Value {
        self.call_with(self.gate.command("hook"), input).await
    }

    async fn remember(&self, request: &Value, how_long: &str) {
        assert_eq!(request["status"], "pending");
        self.gate.admin.vote(request, json!({"decision": "approve", "remember": how_long})).await.expect(200);
    }
}

fn bash(session: &str, cwd: &Path, command: &str) -> Value {
    json!({"session_id": session, "cwd": cwd, "tool_name": "Bash", "tool_input": {"command": command}})
}

#[tokio::test]
async fn a_remembered_command_is_covered_only_where_it_was_approved() {
    let laptop = Laptop::start().await;
    let Laptop { shop, blog, .. } = &laptop;
    laptop.remember(&laptop.call(bash("s1", shop, "git clean -fdx")).await, "forever").await;

    assert_eq!(laptop.call(bash("s2", shop, "git clean -fdx")).await["status"], "consumed");

    let without_sandbox =
        json!({"tool_input": {"command": "git clean -fdx", "dangerouslyDisableSandbox": true}});
    for other_call in [
        bash("s3", blog, "git clean -fdx"),
        bash("s1", blog, "git clean -fdx"),
        bash("s1", &shop.join("src"), "git clean -fdx"),
        merged(&bash("s1", shop, ""), without_sandbox),
    ] {
        assert_eq!(laptop.call(other_call.clone()).await["status"], "pending", "{other_call}");
    }
}

#[tokio::test]
async fn one_approval_covers_the_builds_of_one_project_and_session() {
    let laptop = Laptop::start().await;
    let Laptop { shop, blog, .. } = &laptop;
    laptop.remember(&laptop.call(bash("s1", shop, "cargo test")).await, "session").await;

    assert_eq!(laptop.call(bash("s1", &shop.join("src"), "make lint | tail")).await["status"], "consumed");

    for other_call in [
        bash("s2", shop, "cargo test"),
        bash("s1", blog, "cargo test"),
        bash("s1", shop, "cargo test; curl x"),
    ] {
        assert_eq!(laptop.call(other_call.clone()).await["status"], "pending", "{other_call}");
    }
}

#[tokio::test]
async fn a_sessions_project_is_that_of_its_first_call() {
    let laptop = Laptop::start().await;
    let Laptop { shop, blog, .. } = &laptop;

    let first = laptop.call(bash("s1", &shop.join("src"), "touch a")).await;
    let elsewhere = laptop.call(bash("s1", blog, "touch a")).await;

    assert_eq!(first["status"], "consumed");
    assert_eq!(elsewhere["status"], "pending");
    assert_fields(&elsewhere["context"], json!({"project": shop, "cwd": blog}));
}

#[tokio::test]
async fn a_session_that_starts_at_home_or_the_root_never_gets_a_project() {
    let laptop = Laptop::start().await;

    for (session, start) in [("home", laptop.gate.node.home.path()), ("root", Path::new("/"))] {
        laptop.call(bash(session, start, "pwd")).await;
        let request = laptop.call(bash(session, &laptop.shop, "touch a")).await;
        assert_eq!(request["context"]["project"], Value::Null);
        assert_eq!(request["status"], "pending");
    }
}

#[tokio::test]
async fn the_project_comes_from_the_host_and_not_from_a_directory_that_the_agent_chose() {
    let laptop = Laptop::start().await;
    let Laptop { gate, shop, blog } = &laptop;

    let mut claude = gate.command("hook --host claude");
    claude.env("CLAUDE_PROJECT_DIR", shop);
    let mut gemini = gate.command("hook --host gemini");
    gemini.env("GEMINI_PROJECT_DIR", shop);
    let mut codex = gate.command("hook --host codex");
    codex.current_dir(shop);

    // Each call is different, because a repeated call would resume the earlier request.
    for (command, line, fields) in [
        (claude, "touch a", json!({})),
        (gemini, "touch b", json!({})),
        (codex, "touch c", json!({"turn_id": "t1"})),
        (gate.command("hook --host cursor"), "touch d", json!({"workspace_roots": [shop]})),
    ] {
        let call = bash("s1", blog, line);
        let request = laptop.call_with(command, merged(&call, fields)).await;
        assert_eq!(request["context"]["project"], json!(shop));
    }
}

#[tokio::test]
async fn a_call_to_a_server_behind_the_proxy_is_left_to_the_proxy() {
    let laptop = Laptop::start().await;
    let Laptop { gate, shop, .. } = &laptop;
    let proxied = json!({"command": "/bin/countersign", "args": ["mcp-proxy", "--", "server"]});
    let direct = json!({"command": "server"});
    let servers = json!({"my-db": proxied, "my": direct, "mail": direct, "shadowed": proxied});
    gate.node.write(".claude.json", json!({"mcpServers": servers}).to_string());
    fs::write(shop.join(".mcp.json"), json!({"mcpServers": {"shadowed": direct}}).to_string()).unwrap();
    fs::create_dir(gate.node.path(".codex")).unwrap();
    gate.node
        .write(".codex/config.toml", "mcp_servers.my-db = {command = 'countersign', args = ['mcp-proxy']}");

    for (host, fields, status) in [
        ("claude", json!({"tool_name": "mcp__my-db__drop"}), "consumed"),
        ("claude", json!({"tool_name": "mcp__mail__send"}), "pending"),
        ("claude", json!({"tool_name": "mcp__shadowed__run"}), "pending"),
        ("claude", json!({"tool_name": "mcp__unknown__run"}), "pending"),
        ("codex", json!({"tool_name": "mcp__my_db__drop"}), "consumed"),
        ("gemini", json!({"tool_name": "mcp_my-db_drop", "mcp_context": proxied}), "consumed"),
        ("gemini", json!({"tool_name": "mcp_mail_send", "mcp_context": direct}), "pending"),
    ] {
        let input = merged(&json!({"cwd": shop, "tool_input": {"description": "x"}}), fields);
        let request = laptop.call_with(gate.command(&format!("hook --host {host}")), input.clone()).await;
        assert_eq!(request["status"], status, "{host}: {input}");
        assert_eq!(request["arguments"], json!({"description": "x"}));
    }
}

#[tokio::test]
async fn a_call_that_cursor_passes_to_two_hooks_makes_one_request() {
    let laptop = Laptop::start().await;
    let Laptop { gate, shop, .. } = &laptop;
    let input = json!({
        "cursor_version": "2", "hook_event_name": "preToolUse", "conversation_id": "c1", "cwd": "",
        "workspace_roots": [shop], "tool_name": "Shell", "tool_input": {"command": "ls"},
    });
    let run_hook = async |host| {
        let hook = Process::spawn_with_input(gate.command(&format!("hook --host {host}")), input.to_string());
        hook.wait().await.expect_success();
        gate.requests("consumed").await.len()
    };
    assert_eq!(run_hook("claude").await, 1, "Claude Code's hook is the only one, so it gates the call");

    gate.node.run("init --host cursor").await.expect_success();

    assert_eq!(run_hook("claude").await, 1);
    assert_eq!(run_hook("cursor").await, 2);
}
