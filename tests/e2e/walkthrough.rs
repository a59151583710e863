//! Follows one request from submission to outcome, as the agent, the approver and a subscriber see it.

use serde_json::json;

use crate::harness::{Node, request_path};

#[tokio::test]
async fn an_approved_call_is_released_once_even_across_a_crash() {
    let mut node = Node::start().await;
    let admin = node.admin().create_tenant("acme", json!({})).await;
    let bot = admin.create_principal("bot", "agent").await;
    let approver = admin.enrol_device("admin").await;
    let mut stream = admin.subscribe().await;

    // The agent submits a call. Subscribers are told, and the agent cannot have a receipt yet.
    let request = bot.submit(json!({"action": "stripe.refund", "arguments": {"amount": 4200}})).await;
    let first_frame = stream.expect_requested(&request).await;
    bot.consume(&request, "early").await.expect_error(409, "not_approved");

    // A signed vote wakes the waiting agent, which exchanges the approval for a receipt.
    let (decided, vote) = tokio::join!(bot.wait_for_decision(&request), approver.approve(&request));
    assert_eq!(vote.expect(200)["status"], "approved");
    assert_eq!(decided["status"], "approved");
    let consumed = bot.consume(&request, "first").await.expect(200);

    // After a crash, only a retry of the same attempt gets the receipt.
    node.crash_and_restart().await;
    bot.consume(&request, "second").await.expect_error(409, "already_consumed");
    assert_eq!(bot.consume(&request, "first").await.expect(200)["receipt"], consumed["receipt"]);

    // The agent runs the call, and reports the outcome.
    let outcome = json!({"attempt": "first", "state": "succeeded"});
    let reported = bot.post(&request_path(&request, "/outcome"), outcome).await.expect(200);
    assert_eq!(reported["outcome"], json!({"state": "succeeded"}));

    // A subscriber that reconnects is sent the events that it missed.
    node.restart().await;
    let mut resumed = admin.subscribe_after(&first_frame.id).await;
    assert_eq!(resumed.expect("approval_decided").await.data["decided_by"], "admin");
    assert_eq!(resumed.expect("approval_closed").await.data["status"], "consumed");
}
