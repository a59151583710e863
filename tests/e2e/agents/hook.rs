//! `hook`, by each host's documented protocol.

use std::io::{Seek as _, Write as _};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Gated;
use crate::cli::process::{Ran, Running};
use crate::harness::{eventually, text};

pub fn feed(mut command: Command, input: impl AsRef<[u8]>) -> Running {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    command.stdin(file);
    Running::start(command)
}

fn call(tool: &str) -> Value {
    json!({"session_id": "s1", "cwd": "/src", "tool_name": tool, "tool_input": {"n": u64::MAX}})
}

impl Gated {
    fn hook(&self, flags: &str, input: &Value) -> Running {
        feed(self.command(&format!("hook {flags}")), input.to_string())
    }

    /// Makes a call that is interrupted once it waits, and gives the `N` requests that are then pending.
    async fn abandon<const N: usize>(&self, hook: Running) -> [Value; N] {
        let pending = self.pending().await;
        hook.signal(Signal::TERM);
        hook.end().await.fails(2, "interrupted by signal 15");
        pending
    }
}

fn answer(ran: &Ran) -> Value {
    if ran.out.is_empty() { Value::Null } else { serde_json::from_str(&ran.out).unwrap() }
}

#[tokio::test]
async fn each_host_is_answered_in_its_own_dialect() {
    let gated = Gated::start().await;
    let claude = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow",
        "permissionDecisionReason": "Approved in countersign"}});
    let cursor = json!({"permission": "allow"});
    for (host, event, session, allowed, approved) in [
        ("claude", "PreToolUse", "session_id", Value::Null, claude),
        ("codex", "PreToolUse", "session_id", Value::Null, Value::Null),
        ("gemini", "BeforeTool", "session_id", json!({}), json!({"decision": "allow"})),
        ("cursor", "preToolUse", "conversation_id", cursor.clone(), cursor),
    ] {
        let hook = |tool: &str| {
            let input = json!({"hook_event_name": event, session: host, "cwd": "/src", "model": "any",
                "tool_name": tool, "tool_input": {"n": u64::MAX}});
            gated.hook(&format!("--host {host} --namespace dev"), &input)
        };
        let ran = hook("Read").end().await;
        assert_eq!((ran.status, answer(&ran), &*ran.err), (Some(0), allowed, ""), "{host}");

        let ran = hook("Wipe").end().await.fails(2, "Never wipe");
        assert_eq!(answer(&ran)["permission"] == "deny", host == "cursor");
        assert_eq!(ran.out.contains("Never wipe"), host == "cursor");

        let waiting = hook("Bash");
        let [request] = gated.pending().await;
        gated.admin.approve(&request).await.expect(200);
        let ran = waiting.end().await;
        assert_eq!((ran.status, answer(&ran)), (Some(0), approved), "{host}");
        let request = gated.admin.show(&request).await;
        let shown =
            ["status", "action", "namespace", "session", "summary"].map(|field| text(&request[field]));
        assert_eq!(shown, ["consumed", "tool.Bash", "dev", host, "Bash in /src"]);
        assert_eq!(request["arguments"], json!({"n": u64::MAX}));
    }
    assert_eq!(gated.requests("consumed").await.len(), 8);
}

#[tokio::test]
async fn a_call_that_timed_out_picks_up_its_approval_once() {
    let gated = Gated::start().await;
    let ran = gated.hook("--wait 5s", &call("Bash")).end().await.fails(2, "make exactly the same call again");
    let [request] = gated.pending().await;
    assert!(ran.err.contains(&format!("/console/approvals?approval={}", text(&request["id"]))), "{ran:?}");

    gated.admin.approve(&request).await.expect(200);
    gated.hook("", &call("Bash")).end().await.ok();
    assert_eq!(gated.admin.show(&request).await["status"], "consumed");
    let [next] = gated.abandon(gated.hook("", &call("Bash"))).await;
    assert_ne!(next["id"], request["id"]);
}

#[tokio::test]
async fn only_the_same_call_of_the_same_caller_picks_a_request_up() {
    let gated = Gated::start().await;
    let [request] = gated.abandon(gated.hook("", &call("Bash"))).await;
    gated.admin.approve(&request).await.expect(200);

    let changes = [("tool_name", json!("Edit")), ("tool_input", json!({"n": u64::MAX - 1}))];
    let changes = changes.into_iter().chain([("session_id", json!("s2")), ("cwd", json!("/"))]);
    let mut others: Vec<_> = changes
        .map(|(field, value)| {
            let mut other = call("Bash");
            other[field] = value;
            gated.hook("", &other)
        })
        .collect();
    others.push(gated.hook("--namespace prod", &call("Bash")));
    let mut stranger = gated.command("hook");
    stranger.env("COUNTERSIGN_API_KEY", gated.admin.principal("other-bot", &["agent"]).await.api_key);
    others.push(feed(stranger, call("Bash").to_string()));

    gated.pending::<6>().await;
    assert_eq!(gated.admin.show(&request).await["status"], "approved");
}

#[tokio::test]
async fn a_closed_request_is_not_picked_up_as_an_open_one() {
    let gated = Gated::start().await;
    let hook = || gated.hook("", &call("Bash"));
    let [denied] = gated.abandon(hook()).await;
    gated.admin.deny(&denied, "Use the \x1b[2Jstaging host").await.expect(200);
    hook().end().await.fails(2, r"denied by admin: Use the \u{1b}[2Jstaging host");

    let [cancelled] = gated.abandon(hook()).await;
    gated.admin.post(&format!("/approvals/{}/cancel", text(&cancelled["id"])), json!({})).await.expect(200);
    let [used] = gated.abandon(hook()).await;
    gated.admin.approve(&used).await.expect(200);
    gated.bot.consume(&gated.bot.show(&used).await, "elsewhere").await.expect(200);

    let waiting = hook();
    let [simulated] = gated.pending().await;
    gated.admin.decide(&simulated, json!({"decision": "approve_simulate"})).await.expect(200);
    waiting.end().await.fails(2, "only a simulation");
    assert_eq!(gated.admin.show(&simulated).await["status"], "cancelled");
}

#[tokio::test]
async fn identical_calls_in_parallel_need_an_approval_each() {
    let gated = Gated::start().await;
    let hook = || gated.hook("", &call("Bash"));
    let (first, [older]) = (hook(), gated.pending().await);
    let [_, newer] = gated.abandon(hook()).await;
    gated.abandon::<2>(first).await;

    // With both left open, the call that is made again goes to the one that is approved.
    gated.admin.approve(&newer).await.expect(200);
    hook().end().await.ok();

    let both = [hook(), hook()];
    let [again, newest] = gated.pending().await;
    assert_eq!(again["id"], older["id"]);
    gated.admin.approve(&older).await.expect(200);
    gated.admin.deny(&newest, "Once is enough").await.expect(200);
    let mut ends = futures_util::future::join_all(both.map(|hook| async { hook.end().await.status })).await;
    ends.sort();
    assert_eq!(ends, [Some(0), Some(2)]);
}

#[tokio::test]
async fn every_failure_exits_2_with_its_cause() {
    let mut gated = Gated::start().await;
    let read = call("Read").to_string();
    let long = json!({"tool_name": "Read", "tool_input": "x".repeat(2 << 20)}).to_string();
    for (input, cause) in [
        (&b""[..], "missing field `tool_name`"),
        (b"\xff", "cannot be read"),
        (b"[]", "must be a JSON object"),
        (br#"{"tool_name": "Read", "tool_input": {}"#, "cannot be read"),
        (br#"{"tool_name": "Read"}"#, "missing field `tool_input`"),
        (br#"{"tool_name": "", "tool_input": {}}"#, "tool_name"),
        (br#"{"tool_name": "Bash", "tool_name": "Read", "tool_input": {}}"#, "is repeated"),
        (br#"{"tool_name": "Read", "tool_input": [18446744073709551617]}"#, "would lose digits"),
        (br#"{"tool_name": "Read", "tool_input": {}, "hook_event_name": "BeforeTool"}"#, "check --host"),
        (long.as_bytes(), "1 MiB"),
        (&vec![b' '; 9 << 20], "1 MiB"),
    ] {
        assert_eq!(feed(gated.command("hook"), input).end().await.fails(2, cause).out, "");
    }
    for (flags, cause) in [
        ("--unknown", "--unknown"),
        ("--host nobody", "possible values"),
        ("--wait 0s", "at least 1s"),
        ("--wait 9999d", "--wait"),
        ("--profile absent", "no profile named absent"),
    ] {
        gated.hook(flags, &call("Read")).end().await.fails(2, cause);
    }
    for (key, cause) in [("", "no profile named agent"), ("wrong", "API key")] {
        let mut command = gated.command("hook");
        command.env("COUNTERSIGN_API_KEY", key).env("XDG_CONFIG_HOME", gated.node.path("empty"));
        feed(command, &read).end().await.fails(2, cause);
    }
    let mut open = gated.command("hook --wait 1s");
    open.stdin(Stdio::piped());
    Running::start(open).end().await.fails(2, "standard input stayed open");
    assert_eq!(gated.requests("consumed").await, [] as [Value; 0]);
    feed(gated.command("hook"), format!("\u{feff}{read}\r\n")).end().await.ok();

    gated.node.signal(Signal::STOP);
    gated.hook("--wait 2s", &call("Read")).end().await.fails(2, "no node answered");
    gated.node.kill();
    gated.hook("--wait 2s", &call("Read")).end().await.fails(2, "no node answered");
}

#[tokio::test]
async fn a_hook_that_is_stuck_still_blocks() {
    let gated = Gated::start().await;
    let config = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let profiles = gated.node.path(config).join("countersign/profiles");
    std::fs::create_dir_all(&profiles).unwrap();
    assert!(Command::new("mkfifo").arg(profiles.join("stuck.toml")).status().unwrap().success());
    gated.hook("--wait 2s --profile stuck", &call("Read")).end().await.fails(2, "stuck past its --wait");
}

#[tokio::test]
async fn a_waiting_hook_rides_out_a_restart() {
    let mut gated = Gated::start().await;
    let waiting = gated.hook("--wait 5m", &call("Bash"));
    let [request] = gated.pending().await;
    gated.node.kill();
    gated.node.resume().await;
    eventually("it is approved", async || (gated.admin.approve(&request).await.status == 200).then_some(()))
        .await;
    waiting.end().await.ok();
}
