//! `countersign review`, in a terminal.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// The last line of every prompt.
const PROMPT: &str = "q  quit";

async fn start_review(node: &Node) -> Process {
    let mut review = Process::spawn_in_terminal(node.command("review"));
    review.wait_for_output("Waiting for requests").await;
    review
}

fn bash(command: &str) -> Value {
    json!({"action": "tool.Bash", "arguments": {"command": command}, "context": {"project": "/srv/shop"}})
}

#[tokio::test]
async fn the_key_is_unlocked_once_and_each_request_is_answered_with_one_key() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let link = invite_link(&node.run("principals invite admin").await.expect_success()).to_owned();
    let mut login = Process::spawn_in_terminal(node.command(&format!("login --profile locked {link}")));
    login.wait_for_output("Passphrase for the new key").await;
    login.type_keys("words\nwords\n");
    login.wait().await.expect_success();

    let mut review = Process::spawn_in_terminal(node.command("review --profile locked"));
    review.wait_for_output("Passphrase to sign").await;
    review.type_keys("words\n");
    review.wait_for_output("Waiting for requests").await;

    let command = id_of(&agent.submit(bash("make test")).await);
    let shown = review.wait_for_output(PROMPT).await;
    assert_contains(&shown, "make test");
    assert_contains(&shown, r#"{"project":"/srv/shop"}"#);
    review.press_until('y', &format!("{command} is approved")).await;

    let arguments = json!({"file_path": "a.py", "old_string": "x = 1", "new_string": "x = 2"});
    let edit = id_of(&agent.submit(json!({"action": "tool.Edit", "arguments": arguments})).await);
    assert_contains(&review.wait_for_output("+ x = 2").await, "- x = 1");
    review.press_until('n', &format!("{edit} is denied")).await;

    assert_eq!(show(&node, &command).await["status"], "approved");
    assert_eq!(show(&node, &edit).await["status"], "denied");
}

#[tokio::test]
async fn remembering_says_what_it_covers_and_then_covers_it() {
    let node = start_and_log_in().await;
    set_policy(&node, "[default]\nremember = 'session'\nremember_by = 'context.project'").await;
    let agent = agent_client(&node).await;
    let mut review = start_review(&node).await;

    agent.submit(bash("make test")).await;
    let prompt = review.wait_for_output(PROMPT).await;
    assert_contains(&prompt, "any tool.Bash under the rule default that has the same context.project");
    assert!(!prompt.contains("always"), "{prompt}");
    review.press_until('s', "Remembered: session").await;

    assert_eq!(agent.submit(bash("make lint")).await["status"], "approved");
    node.run("grants list").await.expect_output("make test (pins context.project)");
}

#[tokio::test]
async fn a_key_that_was_pressed_before_a_request_appeared_does_not_answer_it() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let first = id_of(&agent.submit(bash("first")).await);
    let second = id_of(&agent.submit(bash("second")).await);
    let mut review = Process::spawn_in_terminal(node.command("review"));
    review.press_until('r', "Reason, for the agent").await;

    // The `y` comes after the reason, but before the second request is shown.
    review.type_keys("Use the staging host\ny");
    review.wait_for_output(&format!("---- {second}")).await;
    review.press_until('l', "Skipped").await;

    assert_contains(&string(&show(&node, &first).await["reason"]), "Use the staging host");
    assert_eq!(show(&node, &second).await["status"], "pending");
}

#[tokio::test]
async fn a_request_that_someone_else_decides_leaves_the_screen() {
    let node = start_and_log_in().await;
    let agent = agent_client(&node).await;
    let mut review = start_review(&node).await;
    let id = id_of(&agent.submit(bash("make test")).await);
    review.wait_for_output(PROMPT).await;

    node.run(&format!("approvals deny {id}")).await.expect_success();

    review.wait_for_output("It is denied now, as admin decided").await;
}

#[tokio::test]
async fn ctrl_c_ends_the_review() {
    let node = start_and_log_in().await;
    let mut review = start_review(&node).await;

    review.type_keys("\x03");

    review.wait().await.expect_success();
}

#[tokio::test]
async fn a_request_that_the_policy_cannot_judge_is_shown_with_the_cause() {
    let node = start_and_log_in().await;
    let id = id_of(&agent_client(&node).await.submit(bash("make test")).await);
    set_policy(&node, "[[rule]]\nname = \"typo\"\nwhen = \"arguments.amuont > 100\"").await;
    let cause = wait_for("the request is held", async || {
        show(&node, &id).await["quorum"]["reason"].as_str().map(str::to_owned)
    })
    .await;

    let shown = Process::spawn_in_terminal(node.command("review")).wait_for_output(PROMPT).await;

    assert_contains(&shown, "Blocked");
    assert_contains(&shown, &cause);
}

/// The start of the request lines that a proxy drops, if it drops any.
type Outage = Arc<Mutex<Option<String>>>;

/// Starts a proxy that, unlike that of `http_proxy`, can keep an event stream open. Returns its URL.
async fn start_streaming_proxy(node: &Node, outage: Outage) -> String {
    async fn forward(mut client: TcpStream, node_address: String, outage: Outage) -> io::Result<()> {
        let mut line = String::new();
        while !line.ends_with("\r\n") {
            line.push(client.read_u8().await?.into());
        }
        if outage.lock().as_ref().is_some_and(|start| line.starts_with(start)) {
            return Ok(());
        }
        let mut node = TcpStream::connect(node_address).await?;
        node.write_all(format!("{line}connection: close\r\n").as_bytes()).await?;
        copy_bidirectional(&mut client, &mut node).await.map(drop)
    }

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let node_address = node.port.address();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(forward(client, node_address.clone(), outage.clone()));
        }
    });
    url
}

#[tokio::test]
async fn a_request_is_shown_once_a_transient_failure_to_list_or_fetch_it_ends() {
    let node = start_and_log_in().await;
    let id = id_of(&agent_client(&node).await.submit(bash("make test")).await);

    for dropped in ["GET /api/v1/approvals?".to_owned(), format!("GET /api/v1/approvals/{id}")] {
        let outage = Arc::new(Mutex::new(Some(dropped)));
        let mut command = node.command("review");
        command.env("COUNTERSIGN_URL", start_streaming_proxy(&node, outage.clone()).await);
        let mut review = Process::spawn_in_terminal(command);
        review.wait_for_output("Trying again").await;

        *outage.lock() = None;

        assert!(!review.wait_for_output(PROMPT).await.contains("Waiting for requests"));
    }
}
