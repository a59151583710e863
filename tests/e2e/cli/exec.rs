//! `exec`

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt as _;

use rustix::process::Signal;
use serde_json::json;

use super::relay::{lossy, relay};
use super::*;
use crate::harness::{Port, eventually};

/// A command that leaves a line behind each time it runs.
const MARK: &str = "exec -- sh -c 'echo ran >> marks; echo done'";

const ALLOW_ALL: &str = "[default]\neffect = 'allow'";

fn marks(node: &Node) -> usize {
    fs::read_to_string(node.path("marks")).unwrap_or_default().lines().count()
}

#[tokio::test]
async fn a_command_waits_and_runs_once_when_approved() {
    let node = first_start().await;
    let mut exec = start(&node, MARK);
    let id = waiting(&mut exec).await;
    exec.says(&format!("{}/w/default/console/approvals?approval={id}", node.url)).await;
    run(&node, "approvals list").await.shows(&format!("{id} pending 0/1"));
    assert_eq!(marks(&node), 0);

    let shown =
        run(&node, &format!("approvals approve {}", &id[28..])).await.shows(&format!("{id} is approved"));
    assert!(shown.contains("echo ran >> marks"), "{shown}");
    assert_eq!(exec.end().await.ok(), "done\n");
    run(&node, &format!("approvals approve {id}")).await.fails(1, "already consumed");

    let (request, cwd) = (show(&node, &id).await, node.home.path().canonicalize().unwrap());
    assert_eq!(request["action"], "shell.run");
    assert_eq!(
        request["arguments"],
        json!({"argv": ["sh", "-c", "echo ran >> marks; echo done"], "cwd": cwd})
    );
    assert_eq!((&request["outcome"]["state"], marks(&node)), (&json!("succeeded"), 1));
}

#[tokio::test]
async fn a_command_that_is_not_approved_for_execution_says_why_and_does_not_run() {
    let node = first_start().await;
    for (decision, cause) in [
        ("deny --reason 'not on a\x1b[2J Friday'", r"denied by admin: not on a\u{1b}[2J Friday"),
        ("cancel --reason superseded", "cancelled by admin: superseded"),
        ("approve --mode simulate", "only a simulation was approved"),
    ] {
        let mut exec = start(&node, MARK);
        let id = waiting(&mut exec).await;
        run(&node, &format!("approvals {decision} {id}")).await.ok();
        exec.end().await.fails(77, cause);
    }
    run(&node, &MARK.replace("exec", "exec --ttl 1s")).await.fails(77, "expired");
    run(&node, &MARK.replace("exec", "exec --profile absent")).await.fails(77, "no profile named absent");

    let mut unreadable = command(&node, MARK);
    unreadable.arg(OsStr::from_bytes(b"caf\xe9"));
    Running::start(unreadable).end().await.fails(77, r#""caf\xE9" is not UTF-8"#);

    set_policy(&node, "[default]\neffect = 'deny'\nreason = 'frozen'").await;
    run(&node, MARK).await.fails(77, "frozen");
    assert_eq!(marks(&node), 0);
}

#[tokio::test]
async fn the_commands_status_is_passed_on_and_reported() {
    let node = first_start().await;
    set_policy(&node, ALLOW_ALL).await;
    for (line, status, detail) in [
        ("sh -c 'exit 3'", 3, "exit status: 3"),
        ("sh -c 'kill -9 $$'", 137, "signal: 9"),
        ("./absent", 127, "cannot start"),
    ] {
        assert_eq!(run(&node, &format!("exec -- {line}")).await.status, Some(status));
        let outcome = &run(&node, "approvals list --json").await.json()["requests"][0]["outcome"];
        assert!(outcome["state"] == "failed" && outcome["detail"].to_string().contains(detail), "{outcome}");
    }
}

#[tokio::test]
async fn the_command_keeps_the_environment_but_for_the_credential() {
    let node = first_start().await;
    set_policy(&node, ALLOW_ALL).await;
    let mut exec = command(&node, "exec -- env");
    let no_proxy_here = Port::reserve();
    exec.env("COUNTERSIGN_URL", &node.url).env("COUNTERSIGN_SERVE_API_KEY", "x");
    exec.env("HTTP_PROXY", format!("http://{}", no_proxy_here.address()))
        .env_remove("NO_PROXY")
        .env_remove("no_proxy");
    let environment = Running::start(exec).end().await.shows("HTTP_PROXY=");
    assert!(!environment.contains("COUNTERSIGN_"), "{environment}");
}

#[tokio::test]
async fn a_signal_reaches_the_running_command_once() {
    let node = first_start().await;
    set_policy(&node, ALLOW_ALL).await;
    let line = r#"exec -- sh -c 'trap "echo caught; n=1" INT TERM; echo started; while [ -z "$n" -a -e config.toml ]; do sleep 0.1; done; exit 5'"#;
    for signal in [Some(Signal::TERM), Some(Signal::INT), None] {
        let mut exec =
            if signal.is_some() { start(&node, line) } else { Running::in_terminal(command(&node, line)) };
        exec.says("started").await;
        match signal {
            Some(signal) => exec.signal(signal),
            None => exec.types("\x03"),
        }
        let ran = exec.end().await;
        assert_eq!((ran.status, ran.out.matches("caught").count()), (Some(5), 1), "{ran:?}");
    }
}

#[tokio::test]
async fn ctrl_c_cancels_the_request() {
    let node = first_start().await;
    let mut exec = Running::in_terminal(command(&node, MARK));
    let id = waiting(&mut exec).await;
    exec.types("\x03");
    assert_eq!(exec.end().await.status, Some(77));
    assert_eq!((&show(&node, &id).await["status"], marks(&node)), (&json!("cancelled"), 0));
}

#[tokio::test]
async fn a_release_that_was_never_heard_of_is_reported_as_not_run() {
    let node = first_start().await;
    set_policy(&node, ALLOW_ALL).await;
    let url =
        relay(&node, |_, reply| if reply.contains("\"receipt\"") { String::new() } else { reply }).await;
    let exec = start_at(&node, &url, MARK);
    let requests = async || run(&node, "approvals list --json").await.json()["requests"].clone();
    eventually("it is consumed", async || (requests().await[0]["status"] == "consumed").then_some(())).await;
    exec.signal(Signal::TERM);
    exec.end().await.fails(77, "interrupted");

    let requests = requests().await;
    assert_eq!(
        requests[0]["outcome"],
        json!({"state": "failed", "detail": "not run: the command was interrupted"})
    );
    assert_eq!((requests.as_array().unwrap().len(), marks(&node)), (1, 0));
}

#[tokio::test]
async fn lost_replies_make_one_request_and_one_run() {
    let node = first_start().await;
    let mut exec = start_at(&node, &lossy(&node).await, MARK);
    let id = waiting(&mut exec).await;
    run(&node, &format!("approvals approve {id}")).await.ok();
    exec.end().await.ok();
    let list = run(&node, "approvals list --json").await.json();
    assert_eq!(
        (&list["matched"], &list["requests"][0]["outcome"]["state"]),
        (&json!(1), &json!("succeeded"))
    );
    assert_eq!(marks(&node), 1);
}

#[tokio::test]
async fn waiting_rides_out_a_restart_and_a_dead_url() {
    let (mut node, dead) = (first_start().await, Port::reserve());
    let mut exec = start_at(&node, &format!("http://{},{}", dead.address(), node.url), MARK);
    let id = waiting(&mut exec).await;
    node.kill();
    exec.says("still trying").await;
    node.resume().await;
    run(&node, &format!("approvals approve {id}")).await.ok();
    exec.end().await.ok();
    assert_eq!(marks(&node), 1);
}

#[tokio::test]
async fn a_lost_quorum_goes_back_to_waiting() {
    let node = first_start().await;
    enrol(&node, "approver1", "approver").await;

    // The rule grows stricter after `exec` has heard of the approval, and before it can consume.
    let mut stricter = Some(command(&node, "policy set stricter.toml"));
    fs::write(node.path("stricter.toml"), "[default]\napprovals = 2").unwrap();
    let url = relay(&node, move |_, reply| {
        if let Some(mut set) = stricter.take_if(|_| reply.contains(r#""status":"approved""#)) {
            assert!(set.output().unwrap().status.success());
        }
        reply
    });
    let mut exec = start_at(&node, &url.await, MARK);
    let id = waiting(&mut exec).await;
    run(&node, &format!("approvals approve {id}")).await.shows("is approved");
    exec.says("with 1 of 2 approvals").await;
    assert_eq!(marks(&node), 0);

    run(&node, &format!("approvals approve {id} --profile approver1")).await.ok();
    exec.end().await.ok();
    assert_eq!(marks(&node), 1);
}

#[tokio::test]
async fn with_no_node_nothing_runs() {
    let mut node = first_start().await;
    node.stop().await;
    run(&node, "approvals list").await.fails(69, "no node answered");
    run(&node, MARK).await.fails(69, &node.url);
    assert_eq!(marks(&node), 0);
}
