//! `countersign exec`, which runs a command once it is approved.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt as _;

use rustix::process::Signal;
use serde_json::json;

use super::http_proxy::{start_lossy_proxy, start_proxy};
use super::*;

/// The command appends a line to a file each time that it runs, which [`run_count`] counts.
const EXEC: &str = "exec -- sh -c 'echo ran >> runs; echo done'";

/// The exit status of `exec` when it did not run the command because it had no approval.
const NOT_APPROVED: i32 = 77;

fn run_count(node: &Node) -> usize {
    fs::read_to_string(node.path("runs")).unwrap_or_default().lines().count()
}

async fn start_allowing_all() -> Node {
    let node = start_and_log_in().await;
    set_policy(&node, ALLOW_ALL_POLICY).await;
    node
}

/// The node's requests, newest first.
async fn list_requests(node: &Node) -> Vec<Value> {
    array(&node.run("approvals list --json").await.expect_json()["requests"])
}

#[tokio::test]
async fn the_command_waits_and_runs_once_when_it_is_approved() {
    let node = start_and_log_in().await;
    let mut exec = spawn(&node, EXEC);
    let id = wait_for_request_id(&mut exec).await;
    exec.wait_for_output(&format!("{}/w/default/console/approvals?approval={id}", node.url)).await;
    node.run("approvals list").await.expect_output(&format!("{id} pending 0/1"));
    assert_eq!(run_count(&node), 0);

    let approval = node.run(&format!("approvals approve {}", id_suffix(&id))).await;
    assert_contains(&approval.expect_output(&format!("{id} is approved")), "echo ran >> runs");
    assert_eq!(exec.wait().await.expect_success(), "done\n");
    node.run(&format!("approvals approve {id}")).await.expect_exit(1, "already consumed");

    let request = show(&node, &id).await;
    let cwd = node.home.path().canonicalize().unwrap();
    assert_eq!(request["action"], "shell.run");
    assert_eq!(
        request["arguments"],
        json!({"argv": ["sh", "-c", "echo ran >> runs; echo done"], "cwd": cwd})
    );
    assert_eq!(request["outcome"]["state"], "succeeded");
    assert_eq!(run_count(&node), 1);
}

#[tokio::test]
async fn the_command_does_not_run_unless_its_execution_is_approved() {
    let node = start_and_log_in().await;

    for (decision, cause) in [
        ("deny --reason 'not on a\x1b[2J Friday'", r"denied by admin: not on a\u{1b}[2J Friday"),
        ("cancel --reason superseded", "cancelled by admin: superseded"),
        ("approve --mode simulate", "only a simulation was approved"),
    ] {
        let mut exec = spawn(&node, EXEC);
        let id = wait_for_request_id(&mut exec).await;
        node.run(&format!("approvals {decision} {id}")).await.expect_success();
        exec.wait().await.expect_exit(NOT_APPROVED, cause);
    }

    node.run(&EXEC.replace("exec", "exec --ttl 1s")).await.expect_exit(NOT_APPROVED, "expired");

    set_policy(&node, "[default]\neffect = 'deny'\nreason = 'frozen'").await;
    node.run(EXEC).await.expect_exit(NOT_APPROVED, "frozen");
    assert_eq!(run_count(&node), 0);
}

#[tokio::test]
async fn the_command_does_not_run_if_it_cannot_be_submitted() {
    let node = start_allowing_all().await;

    let unknown_profile = EXEC.replace("exec", "exec --profile absent");
    node.run(&unknown_profile).await.expect_exit(NOT_APPROVED, "no profile named absent");

    let mut not_utf8 = node.command(EXEC);
    not_utf8.arg(OsStr::from_bytes(b"caf\xe9"));
    Process::run(not_utf8).await.expect_exit(NOT_APPROVED, r#""caf\xE9" is not UTF-8"#);

    assert_eq!(run_count(&node), 0);
}

#[tokio::test]
async fn the_commands_failure_is_passed_on_and_reported_as_the_outcome() {
    let node = start_allowing_all().await;

    for (command, status, detail) in [
        ("sh -c 'exit 3'", 3, "exit status: 3"),
        ("sh -c 'kill -9 $$'", 137, "signal: 9"),
        ("./absent", 127, "cannot start"),
    ] {
        assert_eq!(node.run(&format!("exec -- {command}")).await.status, Some(status));

        let outcome = &list_requests(&node).await[0]["outcome"];
        assert_eq!(outcome["state"], "failed");
        assert_contains(&string(&outcome["detail"]), detail);
    }
}

#[tokio::test]
async fn the_command_inherits_the_environment_except_for_countersigns_variables() {
    let node = start_allowing_all().await;
    let mut exec = node.command("exec -- env");
    exec.env("COUNTERSIGN_URL", &node.url).env("COUNTERSIGN_SERVE_API_KEY", "x");
    // Nothing listens on this port, so `exec` also has to ignore the proxy for a node on loopback.
    let unused_port = Port::reserve();
    exec.env("HTTP_PROXY", unused_port.url()).env_remove("NO_PROXY").env_remove("no_proxy");

    let environment = Process::run(exec).await.expect_output("HTTP_PROXY=");

    assert!(!environment.contains("COUNTERSIGN_"), "{environment}");
}

/// The command prints `caught` for each signal, and exits with 5 after the first. It also exits when the
/// node's home is deleted, so that a failed test does not leave it running.
const EXEC_SIGNAL_TRAP: &str = r#"exec -- sh -c 'trap "echo caught; n=1" INT TERM; echo started; while [ -z "$n" -a -e config.toml ]; do sleep 0.1; done; exit 5'"#;

async fn assert_caught_one_signal(exec: Process) {
    let finished = exec.wait().await;
    assert_eq!(finished.status, Some(5), "{finished:?}");
    assert_eq!(finished.stdout.matches("caught").count(), 1, "{finished:?}");
}

#[tokio::test]
async fn a_signal_is_forwarded_to_the_running_command() {
    let node = start_allowing_all().await;

    for signal in [Signal::TERM, Signal::INT] {
        let mut exec = spawn(&node, EXEC_SIGNAL_TRAP);
        exec.wait_for_output("started").await;
        exec.signal(signal);
        assert_caught_one_signal(exec).await;
    }
}

/// A terminal signals the whole process group, so `exec` must not forward this signal as well.
#[tokio::test]
async fn ctrl_c_reaches_the_running_command_only_once() {
    let node = start_allowing_all().await;
    let mut exec = Process::spawn_in_terminal(node.command(EXEC_SIGNAL_TRAP));
    exec.wait_for_output("started").await;

    exec.type_keys("\x03");

    assert_caught_one_signal(exec).await;
}

#[tokio::test]
async fn ctrl_c_while_waiting_cancels_the_request() {
    let node = start_and_log_in().await;
    let mut exec = Process::spawn_in_terminal(node.command(EXEC));
    let id = wait_for_request_id(&mut exec).await;

    exec.type_keys("\x03");

    assert_eq!(exec.wait().await.status, Some(NOT_APPROVED));
    assert_eq!(show(&node, &id).await["status"], "cancelled");
    assert_eq!(run_count(&node), 0);
}

#[tokio::test]
async fn a_release_whose_receipt_never_arrives_is_reported_as_not_run() {
    let node = start_allowing_all().await;
    let proxy_url =
        start_proxy(&node, |_, response| (!response.contains("\"receipt\"")).then_some(response)).await;
    let exec = spawn_with_url(&node, &proxy_url, EXEC);
    wait_until("the request is consumed", async || {
        list_requests(&node).await.iter().any(|request| request["status"] == "consumed")
    })
    .await;

    exec.signal(Signal::TERM);

    exec.wait().await.expect_exit(NOT_APPROVED, "interrupted");
    let requests = list_requests(&node).await;
    assert_eq!(requests.len(), 1);
    assert_eq!(
        requests[0]["outcome"],
        json!({"state": "failed", "detail": "not run: the command was interrupted"})
    );
    assert_eq!(run_count(&node), 0);
}

#[tokio::test]
async fn lost_replies_cause_neither_a_second_request_nor_a_second_run() {
    let node = start_and_log_in().await;
    let proxy_url = start_lossy_proxy(&node).await;
    let mut exec = spawn_with_url(&node, &proxy_url, EXEC);
    let id = wait_for_request_id(&mut exec).await;

    node.run(&format!("approvals approve {id}")).await.expect_success();

    exec.wait().await.expect_success();
    let requests = list_requests(&node).await;
    assert_eq!(requests.len(), 1);
    assert_eq!(requests[0]["outcome"]["state"], "succeeded");
    assert_eq!(run_count(&node), 1);
}

#[tokio::test]
async fn waiting_survives_a_restart_of_the_only_reachable_node() {
    let mut node = start_and_log_in().await;
    let unused_port = Port::reserve();
    let mut exec = spawn_with_url(&node, &format!("{},{}", unused_port.url(), node.url), EXEC);
    let id = wait_for_request_id(&mut exec).await;

    node.kill();
    exec.wait_for_output("still trying").await;
    node.spawn_and_wait().await;

    node.run(&format!("approvals approve {id}")).await.expect_success();
    exec.wait().await.expect_success();
    assert_eq!(run_count(&node), 1);
}

#[tokio::test]
async fn exec_goes_back_to_waiting_if_the_quorum_is_lost_before_it_consumes() {
    let node = start_and_log_in().await;
    enrol(&node, "approver1", "approver").await;

    // The proxy holds back the first news of the approval until it has made the policy stricter.
    node.write("stricter.toml", TWO_VOTES_POLICY);
    let mut set_stricter_policy = Some(node.command("policy set stricter.toml"));
    let proxy_url = start_proxy(&node, move |_, response| {
        if response.contains(r#""status":"approved""#)
            && let Some(mut command) = set_stricter_policy.take()
        {
            assert!(command.output().unwrap().status.success());
        }
        Some(response)
    })
    .await;
    let mut exec = spawn_with_url(&node, &proxy_url, EXEC);
    let id = wait_for_request_id(&mut exec).await;

    node.run(&format!("approvals approve {id}")).await.expect_output("is approved");
    exec.wait_for_output("with 1 of 2 approvals").await;
    assert_eq!(run_count(&node), 0);

    node.run(&format!("approvals approve {id} --profile approver1")).await.expect_success();
    exec.wait().await.expect_success();
    assert_eq!(run_count(&node), 1);
}

#[tokio::test]
async fn nothing_runs_when_no_node_is_reachable() {
    let mut node = start_and_log_in().await;
    node.stop().await;

    let (list, exec) = tokio::join!(node.run("approvals list"), node.run(EXEC));

    list.expect_exit(69, "no node answered");
    exec.expect_exit(69, &node.url);
    assert_eq!(run_count(&node), 0);
}
