//! Nothing that a tenant wrote can be read in a data directory or a backup.

use serde_json::{Value, json};

use crate::harness::*;

/// Every text that these tests write contains this word.
const MARKER: &str = "zqmark";

/// Puts the marker in every kind of text that a tenant can write, and returns an agent and its pending request.
async fn write_markers(node: &Node) -> (ApiClient, Value) {
    let owner = node.admin().create_tenant("zqmark-tenant", json!({"shard": 1})).await;
    let bot = owner.create_principal("zqmark-bot", "agent").await;
    owner.set_policy("# zqmark\n[[rule]]\nname = 'zqmark-rule'\nreason = 'zqmark reason'").await;
    let webhook = json!({"url": "http://127.0.0.1:9/zqmark", "events": ["APPROVAL_EXPIRED"]});
    owner.put("/webhooks/zqmark-webhook", webhook).await.expect(201);

    let call = |amount: u64| {
        json!({
            "action": "zqmark.action", "arguments": {"zqmark-name": "zqmark value", "amount": amount},
            "namespace": "zqmark-namespace", "summary": "zqmark summary", "session": "zqmark-session",
            "correlation_id": "zqmark-correlation",
        })
    };
    let released = bot.with_idempotency_key("zqmark-key").submit(call(1)).await;
    let vote = json!({"decision": "approve", "reason": "zqmark reason", "remember": "session"});
    owner.vote(&released, vote).await.expect(200);
    bot.consume(&released, "zqmark-attempt").await.expect(200);
    let outcome = json!({"attempt": "zqmark-attempt", "state": "failed", "detail": "zqmark detail"});
    bot.post(&request_path(&released, "/outcome"), outcome).await.expect(200);

    let pending = bot.submit(call(2)).await;
    (bot, pending)
}

#[tokio::test]
async fn no_file_holds_plain_text_after_a_crash_or_a_clean_stop() {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let (bot, request) = write_markers(&node).await;

    node.kill();
    assert!(!node.data_contains(MARKER), "a journal holds plain text");

    node.spawn_and_wait().await;
    assert_eq!(bot.show(&request).await, request);
    node.stop().await;
    assert!(!node.data_contains(MARKER), "a store holds plain text");
}

#[tokio::test]
async fn a_backup_and_the_directory_restored_from_it_hold_no_plain_text() {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let (bot, request) = write_markers(&node).await;

    node.run_with_config("backup backup").await.expect_success();
    assert!(!contains_bytes(&node.read("backup"), MARKER.as_bytes()));

    node.kill();
    std::fs::remove_dir_all(node.path("data")).unwrap();
    node.run_with_config("restore backup").await.expect_success();
    assert!(!node.data_contains(MARKER));

    node.spawn_and_wait().await;
    assert_eq!(bot.show(&request).await["arguments"], request["arguments"]);
}
