//! `countersign hook`, which a host runs before each tool call.

use std::process::{Command, Stdio};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::Gate;
use crate::harness::*;

/// The only exit status that makes every host block the tool call.
const BLOCK: i32 = 2;

fn tool_call(tool: &str) -> Value {
    json!({"session_id": "s1", "cwd": "/src", "tool_name": tool, "tool_input": {"n": u64::MAX}})
}

impl Gate {
    fn spawn_hook(&self, flags: &str, input: &Value) -> Process {
        Process::spawn_with_input(self.command(&format!("hook {flags}")), input.to_string())
    }

    /// Starts the hook for a call that needs an approval.
    fn spawn_bash_hook(&self) -> Process {
        self.spawn_hook("", &tool_call("Bash"))
    }

    /// Waits until `N` requests are pending, interrupts the hook as a host's timeout would, and returns them.
    async fn interrupt_when_pending<const N: usize>(&self, hook: Process) -> [Value; N] {
        let pending = self.wait_for_pending().await;
        hook.signal(Signal::TERM);
        hook.wait().await.expect_exit(BLOCK, "interrupted by signal 15");
        pending
    }

    /// Leaves a pending request with no hook waiting on it. No other request may be pending.
    async fn abandon_bash_call(&self) -> Value {
        let [request] = self.interrupt_when_pending(self.spawn_bash_hook()).await;
        request
    }
}

/// What a host sends to its hook, and what it expects on standard output. Null stands for no output.
struct HostProtocol {
    host: &'static str,
    event_name: &'static str,
    session_field: &'static str,
    output_when_allowed: Value,
    output_when_approved: Value,
    /// Whether a denial is also written to standard output, and not only to standard error.
    prints_denial: bool,
}

fn json_output(hook: &Finished) -> Value {
    if hook.stdout.is_empty() { Value::Null } else { serde_json::from_str(&hook.stdout).unwrap() }
}

async fn assert_hook_follows(protocol: HostProtocol) {
    let gate = Gate::start().await;
    let host = protocol.host;
    let spawn_hook = |tool: &str| {
        let input = json!({
            "hook_event_name": protocol.event_name, protocol.session_field: "s1", "cwd": "/src", "model": "any",
            "tool_name": tool, "tool_input": {"n": u64::MAX},
        });
        gate.spawn_hook(&format!("--host {host} --namespace dev"), &input)
    };

    let allowed = spawn_hook("Read").wait().await;
    assert_eq!(allowed.status, Some(0));
    assert_eq!(json_output(&allowed), protocol.output_when_allowed);
    assert_eq!(allowed.stderr, "");

    let denied = spawn_hook("Wipe").wait().await.expect_exit(BLOCK, "Never wipe");
    assert_eq!(json_output(&denied)["permission"] == "deny", protocol.prints_denial);
    assert_eq!(denied.stdout.contains("Never wipe"), protocol.prints_denial);

    let waiting = spawn_hook("Bash");
    let [request] = gate.wait_for_pending().await;
    gate.admin.approve(&request).await.expect(200);
    let approved = waiting.wait().await;
    assert_eq!(approved.status, Some(0));
    assert_eq!(json_output(&approved), protocol.output_when_approved);

    let request = gate.admin.show(&request).await;
    assert_fields(
        &request,
        json!({
            "status": "consumed", "action": "tool.Bash", "namespace": "dev", "session": "s1",
            "summary": "Bash in /src",
        }),
    );
    assert_eq!(request["arguments"], json!({"n": u64::MAX}));
    assert_eq!(gate.requests("consumed").await.len(), 2);
}

#[tokio::test]
async fn the_hook_follows_the_protocol_of_claude_code() {
    assert_hook_follows(HostProtocol {
        host: "claude",
        event_name: "PreToolUse",
        session_field: "session_id",
        output_when_allowed: Value::Null,
        output_when_approved: json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow",
            "permissionDecisionReason": "Approved in countersign",
        }}),
        prints_denial: false,
    })
    .await;
}

#[tokio::test]
async fn the_hook_follows_the_protocol_of_codex() {
    assert_hook_follows(HostProtocol {
        host: "codex",
        event_name: "PreToolUse",
        session_field: "session_id",
        output_when_allowed: Value::Null,
        output_when_approved: Value::Null,
        prints_denial: false,
    })
    .await;
}

#[tokio::test]
async fn the_hook_follows_the_protocol_of_gemini() {
    assert_hook_follows(HostProtocol {
        host: "gemini",
        event_name: "BeforeTool",
        session_field: "session_id",
        output_when_allowed: json!({}),
        output_when_approved: json!({"decision": "allow"}),
        prints_denial: false,
    })
    .await;
}

#[tokio::test]
async fn the_hook_follows_the_protocol_of_cursor() {
    assert_hook_follows(HostProtocol {
        host: "cursor",
        event_name: "preToolUse",
        session_field: "conversation_id",
        output_when_allowed: json!({"permission": "allow"}),
        output_when_approved: json!({"permission": "allow"}),
        prints_denial: true,
    })
    .await;
}

#[tokio::test]
async fn a_call_that_timed_out_can_be_repeated_once_to_use_its_approval() {
    let gate = Gate::start().await;
    let timed_out = gate.spawn_hook("--wait 5s", &tool_call("Bash")).wait().await;
    let timed_out = timed_out.expect_exit(BLOCK, "make exactly the same call again");
    let [request] = gate.wait_for_pending().await;
    assert_contains(&timed_out.stderr, &format!("/console/approvals?approval={}", id_of(&request)));

    gate.admin.approve(&request).await.expect(200);
    gate.spawn_bash_hook().wait().await.expect_success();
    assert_eq!(gate.admin.show(&request).await["status"], "consumed");

    assert_ne!(gate.abandon_bash_call().await["id"], request["id"]);
}

#[tokio::test]
async fn a_repeated_call_keeps_its_approval_if_only_its_description_is_reworded() {
    let gate = Gate::start().await;
    let described = |description| {
        merged(&tool_call("Bash"), json!({"tool_input": {"command": "x", "description": description}}))
    };
    let [request] = gate.interrupt_when_pending(gate.spawn_hook("", &described("Deploy"))).await;
    gate.admin.approve(&request).await.expect(200);

    gate.spawn_hook("", &described("Deploy again")).wait().await.expect_success();

    let request = gate.admin.show(&request).await;
    assert_eq!(request["arguments"], json!({"command": "x"}));
    assert_fields(&request, json!({"status": "consumed", "summary": "Deploy"}));
}

#[tokio::test]
async fn only_an_identical_call_by_the_same_agent_resumes_a_request() {
    let gate = Gate::start().await;
    let call = tool_call("Bash");
    let request = gate.abandon_bash_call().await;
    gate.admin.approve(&request).await.expect(200);
    let other_agent = gate.admin.create_principal("other-bot", "agent").await;

    let _hooks = [
        gate.spawn_hook("", &merged(&call, json!({"tool_name": "Edit"}))),
        gate.spawn_hook("", &merged(&call, json!({"tool_input": {"n": u64::MAX - 1}}))),
        gate.spawn_hook("", &merged(&call, json!({"session_id": "s2"}))),
        gate.spawn_hook("", &merged(&call, json!({"cwd": "/"}))),
        gate.spawn_hook("--namespace prod", &call),
        Process::spawn_with_input(gate.node.command_as(&other_agent, "hook"), call.to_string()),
    ];

    gate.wait_for_pending::<6>().await;
    assert_eq!(gate.admin.show(&request).await["status"], "approved");
}

#[tokio::test]
async fn a_repeated_call_is_told_once_that_its_request_was_denied() {
    let gate = Gate::start().await;
    let request = gate.abandon_bash_call().await;
    gate.admin.deny(&request, "Use the \x1b[2Jstaging host").await.expect(200);

    gate.spawn_bash_hook().wait().await.expect_exit(BLOCK, r"denied by admin: Use the \u{1b}[2Jstaging host");

    assert_ne!(gate.abandon_bash_call().await["id"], request["id"]);
}

#[tokio::test]
async fn a_repeated_call_submits_a_new_request_if_the_old_one_was_cancelled_or_consumed() {
    let gate = Gate::start().await;

    let cancelled = gate.abandon_bash_call().await;
    gate.admin.cancel(&cancelled).await.expect(200);

    let consumed = gate.abandon_bash_call().await;
    gate.admin.approve(&consumed).await.expect(200);
    gate.bot.consume(&gate.bot.show(&consumed).await, "elsewhere").await.expect(200);

    assert_ne!(gate.abandon_bash_call().await["id"], consumed["id"]);
}

#[tokio::test]
async fn an_approval_to_simulate_blocks_the_call_and_cancels_its_request() {
    let gate = Gate::start().await;
    let hook = gate.spawn_bash_hook();
    let [request] = gate.wait_for_pending().await;

    gate.admin.vote(&request, json!({"decision": "approve_simulate"})).await.expect(200);

    hook.wait().await.expect_exit(BLOCK, "only a simulation");
    assert_eq!(gate.admin.show(&request).await["status"], "cancelled");
}

#[tokio::test]
async fn identical_calls_in_parallel_each_need_their_own_approval() {
    let gate = Gate::start().await;
    let first_hook = gate.spawn_bash_hook();
    let [first] = gate.wait_for_pending().await;
    let [_, second] = gate.interrupt_when_pending(gate.spawn_bash_hook()).await;
    gate.interrupt_when_pending::<2>(first_hook).await;

    // When several requests could be resumed, a repeated call takes the approved one.
    gate.admin.approve(&second).await.expect(200);
    gate.spawn_bash_hook().wait().await.expect_success();

    // Of two more calls, one resumes the first request and the other submits a third.
    let hooks = [gate.spawn_bash_hook(), gate.spawn_bash_hook()];
    let [resumed, third] = gate.wait_for_pending().await;
    assert_eq!(resumed["id"], first["id"]);
    gate.admin.approve(&first).await.expect(200);
    gate.admin.deny(&third, "Once is enough").await.expect(200);

    let mut statuses: Vec<_> =
        join_all(hooks.map(Process::wait)).await.iter().map(|hook| hook.status).collect();
    statuses.sort();
    assert_eq!(statuses, [Some(0), Some(BLOCK)]);
}

#[tokio::test]
async fn malformed_input_blocks_the_call() {
    let gate = Gate::start().await;
    let oversized_call = json!({"tool_name": "Read", "tool_input": "x".repeat(2 << 20)}).to_string();

    for (input, cause) in [
        (&b""[..], "missing field `tool_name`"),
        (b"\xff", "cannot be read"),
        (b"[]", "must be a JSON object"),
        (br#"{"tool_name": "Read", "tool_input": {}"#, "cannot be read"),
        (br#"{"tool_name": "Read"}"#, "missing field `tool_input`"),
        (br#"{"tool_name": "", "tool_input": {}}"#, "tool_name"),
        (br#"{"tool_name": "Bash", "tool_name": "Read", "tool_input": {}}"#, "is repeated"),
        (br#"{"tool_name": "Read", "tool_input": {"file_path": "\ud83d"}}"#, "lone surrogate"),
        (br#"{"tool_name": "Read", "tool_input": [18446744073709551617]}"#, "would lose digits"),
        (br#"{"tool_name": "Read", "tool_input": {}, "hook_event_name": "BeforeTool"}"#, "check --host"),
        (oversized_call.as_bytes(), "1 MiB"),
        (&vec![b' '; 9 << 20], "1 MiB"),
    ] {
        let hook = Process::spawn_with_input(gate.command("hook"), input).wait().await;
        assert_eq!(hook.expect_exit(BLOCK, cause).stdout, "");
    }
    assert!(gate.requests("consumed").await.is_empty());
}

#[tokio::test]
async fn input_with_a_byte_order_mark_and_crlf_is_accepted() {
    let gate = Gate::start().await;
    let input = saved_on_windows(&format!("{}\n", tool_call("Read")));

    Process::spawn_with_input(gate.command("hook"), input).wait().await.expect_success();
}

#[tokio::test]
async fn a_bad_flag_or_credential_blocks_the_call() {
    let gate = Gate::start().await;
    let call = tool_call("Read");

    for (flags, cause) in [
        ("--unknown", "--unknown"),
        ("--host nobody", "possible values"),
        ("--wait 0s", "at least 1s"),
        ("--wait 9999d", "--wait"),
        ("--profile absent", "no profile named absent"),
    ] {
        gate.spawn_hook(flags, &call).wait().await.expect_exit(BLOCK, cause);
    }
    for (api_key, cause) in [("", "no profile named agent"), ("wrong", "API key")] {
        let mut command = gate.command("hook");
        command.env("COUNTERSIGN_API_KEY", api_key).env("XDG_CONFIG_HOME", gate.node.path("empty"));
        Process::spawn_with_input(command, call.to_string()).wait().await.expect_exit(BLOCK, cause);
    }
    assert!(gate.requests("consumed").await.is_empty());
}

#[tokio::test]
async fn input_that_never_ends_blocks_the_call() {
    let gate = Gate::start().await;
    let mut command = gate.command("hook --wait 1s");
    command.stdin(Stdio::piped());

    Process::run(command).await.expect_exit(BLOCK, "standard input stayed open");
    assert!(gate.requests("consumed").await.is_empty());
}

#[tokio::test]
async fn a_node_that_is_hung_or_down_blocks_the_call() {
    let mut gate = Gate::start().await;

    gate.node.signal(Signal::STOP);
    gate.spawn_hook("--wait 2s", &tool_call("Read")).wait().await.expect_exit(BLOCK, "no node answered");

    gate.node.kill();
    let hook = gate.spawn_hook("--wait 1h", &tool_call("Read")).wait().await;
    hook.expect_exit(BLOCK, "no node answered").expect_exit(BLOCK, "start the node with `countersign serve`");
}

#[tokio::test]
async fn a_hook_that_hangs_in_a_system_call_still_blocks_the_call_in_time() {
    let gate = Gate::start().await;

    // Opening a FIFO that has no writer never returns.
    let config_dir = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let profiles = gate.node.path(config_dir).join("countersign/profiles");
    std::fs::create_dir_all(&profiles).unwrap();
    assert!(Command::new("mkfifo").arg(profiles.join("stuck.toml")).status().unwrap().success());

    let hook = gate.spawn_hook("--wait 2s --profile stuck", &tool_call("Read"));
    hook.wait().await.expect_exit(BLOCK, "stuck past its --wait");
}

#[tokio::test]
async fn a_waiting_hook_survives_a_restart_of_the_node() {
    let mut gate = Gate::start().await;
    let hook = gate.spawn_hook("--wait 5m", &tool_call("Bash"));
    let [request] = gate.wait_for_pending().await;

    gate.node.crash_and_restart().await;

    gate.admin.approve(&request).await.expect(200);
    hook.wait().await.expect_success();
}
