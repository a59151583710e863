//! `approvals`

use std::process::Stdio;

use serde_json::json;

use super::relay::{lossy, relay};
use super::*;
use crate::harness::{Caller, text};

/// A node with `admin` logged in, and an agent that calls it directly.
async fn with_agent() -> (Node, Caller) {
    let node = first_start().await;
    let issued = run(&node, "principals issue agent --json").await.json();
    let agent = Caller::new(&node.url, &text(&issued["api_key"]));
    (node, agent)
}

async fn submit(agent: &Caller, action: &str) -> String {
    text(&agent.submit(json!({"action": action})).await["id"])
}

#[tokio::test]
async fn nothing_that_an_agent_wrote_reaches_the_terminal_unseen() {
    let (node, agent) = with_agent().await;
    let mut watch = start(&node, "approvals watch");
    watch.says("Watching").await;
    let trick = "a\x1b[2J\r\n\u{9b}\u{202e}\u{200b}z";
    let body = json!({"action": trick, "summary": trick, "namespace": trick, "arguments": {trick: [trick, u64::MAX]}});
    let id = text(&agent.submit(body).await["id"]);

    let mut outputs = vec![watch.says("asks for").await];
    for line in ["list", "list --json", "show ID", "show ID --json", "approve ID --remember forever"] {
        outputs.push(run(&node, &format!("approvals {}", line.replace("ID", &id))).await.ok());
    }
    outputs.push(run(&node, "grants list").await.ok());
    for output in &outputs {
        assert!(output.chars().all(|seen| matches!(seen, ' '..='~' | '\n')), "{output:?}");
        assert!(output.contains("202e") && !output.contains("\nz"), "{output}");
    }
    assert!(outputs[3].contains(&u64::MAX.to_string()), "{}", outputs[3]);
    assert_eq!(show(&node, &id).await["summary"], trick);
}

#[tokio::test]
async fn a_request_that_does_not_match_its_digest_is_not_signed() {
    let (node, agent) = with_agent().await;
    let id = submit(&agent, "db.drop").await;
    let url = relay(&node, |_, reply| reply.replace("db.drop", "db.read")).await;
    start_at(&node, &url, &format!("approvals approve {id}")).end().await.fails(1, "nothing was signed");
    assert_eq!(show(&node, &id).await["status"], "pending");
}

#[tokio::test]
async fn a_vote_whose_reply_was_lost_is_not_called_done_or_refused() {
    let (node, agent) = with_agent().await;
    let id = submit(&agent, "deploy").await;
    start_at(&node, &lossy(&node).await, &format!("approvals approve {id}"))
        .end()
        .await
        .fails(75, "not known");
    assert_eq!(show(&node, &id).await["votes"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn ids_in_part_filters_and_several_votes() {
    let (node, agent) = with_agent().await;
    let [first, second, third] =
        [submit(&agent, "a").await, submit(&agent, "b").await, submit(&agent, "c").await];
    run(&node, "approvals approve -- -7").await.fails(1, "more than one request");
    run(&node, "approvals show zz").await.fails(1, "no request");

    run(&node, &format!("approvals deny {}", first[24..].to_uppercase())).await.shows("is denied");
    let partly =
        run(&node, &format!("approvals approve {first} {second} {second}")).await.fails(1, "already denied");
    assert_eq!(partly.out.matches(&format!("{second} is approved")).count(), 1);
    assert_eq!(show(&node, &first[24..]).await["status"], "denied");

    let listed = async |flags: &str| -> Vec<String> {
        let list = run(&node, &format!("approvals list --json {flags}")).await.json();
        list["requests"].as_array().unwrap().iter().map(|row| text(&row["id"])).collect()
    };
    assert_eq!(listed("--status PENDING --agent agent --risk-tier medium").await, [&*third]);
    assert_eq!(listed("--order oldest --limit 1 --created-after 2020-01-01T01:00:00+01:00").await, [&*first]);
    assert_eq!(listed(&format!("--cursor {third} --action-class write_low")).await, [second, first]);
    assert!(listed("--effective-mode simulate").await.is_empty());
}

#[tokio::test]
async fn watching_misses_and_repeats_nothing_across_a_restart() {
    let (mut node, agent) = with_agent().await;
    let mut watch = start(&node, "approvals watch --json");
    watch.says("Watching").await;
    let first = submit(&agent, "a").await;
    watch.says(&first).await;

    // Held still, so that the second request is made while it has no connection.
    watch.signal(rustix::process::Signal::STOP);
    node.kill();
    node.resume().await;
    let second = submit(&agent, "b").await;
    watch.signal(rustix::process::Signal::CONT);
    let said = watch.says(&second).await;
    assert!(said.matches(&first).count() == 1 && !said.contains("lagged"), "{said}");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        command(&Node::new(), "completions bash").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(141), &[][..]));
}
