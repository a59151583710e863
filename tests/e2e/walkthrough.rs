//! One request from submit to outcome, as each party sees it.

use serde_json::json;

use crate::harness::{Node, text};

#[tokio::test]
async fn a_call_is_approved_released_once_and_remembered_across_a_crash() {
    let mut node = Node::start().await;
    let admin = node.admin().tenant("acme", json!({})).await;
    let bot = admin.principal("bot", &["agent"]).await;
    let (approver, mut stream) = (admin.device("admin").await, admin.stream().await);

    let request = bot.submit(json!({"action": "stripe.refund", "arguments": {"amount": 4200}})).await;
    let requested = stream.expect("approval_requested").await;
    assert_eq!(requested.data["pending_id"], request["id"]);
    bot.consume(&request, "early").await.refused(409, "not_approved");

    let path = format!("/approvals/{}", text(&request["id"]));
    let wait = format!("{path}?wait=60");
    let (waited, decided) = tokio::join!(bot.get(&wait), approver.approve(&request));
    assert_eq!([&waited.expect(200)["status"], &decided.expect(200)["status"]], ["approved"; 2]);
    let receipt = bot.consume(&request, "first").await.expect(200)["receipt"].clone();

    node.kill();
    node.resume().await;
    bot.consume(&request, "second").await.refused(409, "already_consumed");
    assert_eq!(bot.consume(&request, "first").await.expect(200)["receipt"], receipt);
    let reported =
        bot.post(&format!("{path}/outcome"), json!({"attempt": "first", "state": "succeeded"})).await;
    assert_eq!(reported.expect(200)["outcome"], json!({"state": "succeeded"}));

    node.stop().await;
    node.resume().await;
    let mut resumed = admin.header("last-event-id", &requested.id).stream().await;
    assert_eq!(resumed.expect("approval_decided").await.data["decided_by"], "admin");
    assert_eq!(resumed.expect("approval_closed").await.data["status"], "consumed");
}
