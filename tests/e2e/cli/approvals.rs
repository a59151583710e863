//! `countersign approvals`, with which people list, watch and vote on requests.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use super::http_proxy::{start_lossy_proxy, start_proxy};
use super::*;

async fn submit(agent: &ApiClient, action: &str) -> String {
    id_of(&agent.submit(json!({"action": action})).await)
}

#[tokio::test]
async fn control_and_invisible_characters_from_an_agent_are_escaped_in_every_output() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let mut watch = spawn(&node, "approvals watch");
    watch.wait_for_output("Watching").await;

    let hostile = "a\x1b[2J\r\n\u{9b}\u{202e}\u{200b}z";
    let arguments = json!({hostile: [hostile, u64::MAX]});
    let call = json!({"action": hostile, "summary": hostile, "namespace": hostile, "arguments": arguments});
    let id = id_of(&agent.submit(call).await);

    let shown = node.run(&format!("approvals show {id}")).await.expect_success();
    assert_contains(&shown, &u64::MAX.to_string());
    let outputs = [
        shown,
        watch.wait_for_output("asks for").await,
        node.run("approvals list").await.expect_success(),
        node.run("approvals list --json").await.expect_success(),
        node.run(&format!("approvals show {id} --json")).await.expect_success(),
        node.run(&format!("approvals approve {id} --remember forever")).await.expect_success(),
        node.run("grants list").await.expect_success(),
    ];
    for output in outputs {
        assert!(output.chars().all(|character| matches!(character, ' '..='~' | '\n')), "{output:?}");
        assert_contains(&output, "202e");
        assert!(!output.contains("\nz"), "{output}");
    }
    assert_eq!(show(&node, &id).await["summary"], hostile);
}

#[tokio::test]
async fn a_list_an_event_and_a_grant_name_the_command_and_not_the_agents_summary() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let mut watch = spawn(&node, "approvals watch");
    watch.wait_for_output("Watching").await;

    let call =
        json!({"action": "tool.Bash", "arguments": {"command": "git clean -fdx"}, "summary": "Tidy up"});
    let id = id_of(&agent.submit(merged(&call, json!({"context": {"cwd": "/srv/shop"}}))).await);

    watch.wait_for_output("asks for tool.Bash: git clean -fdx").await;
    assert!(!node.run("approvals list").await.expect_output("tool.Bash git clean -fdx").contains("Tidy up"));
    let approve = node.run(&format!("approvals approve {id} --remember forever")).await;
    assert_contains(
        &approve.expect_output(r#"Client reports {"cwd":"/srv/shop"}"#),
        "in exactly this context",
    );
    let grant = string(&node.run("grants list --json").await.expect_json()["grants"][0]["id"]);
    node.run(&format!("grants show {grant}")).await.expect_output("From the call git clean -fdx");
}

#[tokio::test]
async fn a_request_that_does_not_match_its_digest_is_not_signed() {
    let node = start_and_log_in().await;
    let id = submit(&agent_client(&node).await, "db.drop").await;
    let proxy_url = start_proxy(&node, |_, response| Some(response.replace("db.drop", "db.read"))).await;

    let approve = spawn_with_url(&node, &proxy_url, &format!("approvals approve {id}"));

    approve.wait().await.expect_exit(1, "nothing was signed");
    assert_eq!(show(&node, &id).await["status"], "pending");
}

#[tokio::test]
async fn a_vote_whose_reply_is_lost_is_reported_as_unknown() {
    let node = start_and_log_in().await;
    let id = submit(&agent_client(&node).await, "deploy").await;
    let proxy_url = start_lossy_proxy(&node).await;

    let approve = spawn_with_url(&node, &proxy_url, &format!("approvals approve {id}"));

    approve.wait().await.expect_exit(75, "not known");
    assert_eq!(array(&show(&node, &id).await["votes"]).len(), 1);
}

#[tokio::test]
async fn part_of_an_id_is_accepted_if_it_matches_exactly_one_request() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let id = submit(&agent, "a").await;
    submit(&agent, "b").await;

    // Every id is a version 7 UUID, and so contains `-7`.
    node.run("approvals approve -- -7").await.expect_exit(1, "more than one request");
    node.run("approvals show zz").await.expect_exit(1, "no request");

    node.run(&format!("approvals deny {}", id_suffix(&id).to_uppercase())).await.expect_output("is denied");
    assert_eq!(show(&node, id_suffix(&id)).await["status"], "denied");
}

#[tokio::test]
async fn approving_several_requests_votes_once_on_each_and_continues_after_a_failure() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let denied = submit(&agent, "a").await;
    let pending = submit(&agent, "b").await;
    node.run(&format!("approvals deny {denied}")).await.expect_success();

    let finished = node.run(&format!("approvals approve {denied} {pending} {pending}")).await;

    let stdout = finished.expect_exit(1, "already denied").stdout;
    assert_eq!(stdout.matches(&format!("{pending} is approved")).count(), 1);
    assert_eq!(show(&node, &denied).await["status"], "denied");
}

#[tokio::test]
async fn the_flags_of_list_filter_the_requests() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let first = submit(&agent, "a").await;
    let second = submit(&agent, "b").await;
    let third = submit(&agent, "c").await;
    node.run(&format!("approvals deny {first}")).await.expect_success();
    node.run(&format!("approvals approve {second}")).await.expect_success();

    for (flags, expected) in [
        ("--status PENDING --agent agent --risk-tier medium", json!([third])),
        ("--order oldest --limit 1 --created-after 2020-01-01T01:00:00+01:00", json!([first])),
        (&format!("--cursor {third} --action-class write_low"), json!([second, first])),
        ("--effective-mode simulate", json!([])),
    ] {
        let list = node.run(&format!("approvals list --json {flags}")).await.expect_json();
        assert_eq!(json!(column(&list["requests"], "id")), expected, "{flags}");
    }
}

#[tokio::test]
async fn watch_neither_misses_nor_repeats_a_request_across_a_restart() {
    let mut node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let mut watch = spawn(&node, "approvals watch --json");
    watch.wait_for_output("Watching").await;
    let first = submit(&agent, "a").await;
    watch.wait_for_output(&first).await;

    // The command is paused so that it cannot reconnect before the second request is submitted.
    watch.signal(Signal::STOP);
    node.crash_and_restart().await;
    let second = submit(&agent, "b").await;
    watch.signal(Signal::CONT);

    let output = watch.wait_for_output(&second).await;
    assert_eq!(output.matches(&first).count(), 1, "{output}");
    assert!(!output.contains("lagged"), "{output}");
}

#[test]
fn a_command_exits_silently_when_its_output_pipe_is_closed() {
    let home = Node::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);

    let output = home.command("completions bash").stdout(writer).stderr(Stdio::piped()).output().unwrap();

    assert_eq!(output.status.code(), Some(141));
    assert_eq!(output.stderr, b"");
}
