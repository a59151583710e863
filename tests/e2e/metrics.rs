//! `GET /metrics`, whose contents depend on who asks, and the id that ties a response to the log.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn the_operator_sees_the_metrics_of_tenants_and_api_calls() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    owner.submit(deploy()).await;
    let bot = owner.create_principal("bot", "agent").await;
    owner.deny(&bot.submit(deploy()).await, "no").await.expect(200);
    owner.set_policy("[[rule]]\nname = 'reads'\naction = 'read'\neffect = 'allow'").await;
    owner.consume(&owner.submit(json!({"action": "read"})).await, "first").await.expect(200);
    let _stream = owner.subscribe().await;

    let metrics = node.admin().metrics().await.text;

    for expected in [
        r#"countersign_tenant_pending{tenant="acme"} 1"#,
        r#"countersign_tenant_subscribers{tenant="acme"} 1"#,
        r#"countersign_shard_leader{shard="0"} 1"#,
        r#"countersign_http_request_duration_seconds_count{method="POST",route="/api/v1/approvals",status="201"} 3"#,
        r#"countersign_tenant_decisions_total{tenant="acme",status="denied"} 1"#,
        r#"countersign_tenant_decisions_total{tenant="acme",status="approved"} 1"#,
        r#"countersign_tenant_decisions_total{tenant="acme",status="consumed"} 1"#,
        r#"countersign_tenant_dead_letters_total{tenant="acme"} 0"#,
        r#"countersign_tenant_oldest_pending_seconds{tenant="default"} 0"#,
    ] {
        assert!(metrics.lines().any(|line| line == expected), "{expected} is not in {metrics}");
    }
    wait_until("the pending request has aged", async || {
        !node.admin().metrics().await.text.contains("oldest_pending_seconds{tenant=\"acme\"} 0\n")
    })
    .await;
}

#[tokio::test]
async fn a_dead_letter_and_a_peer_that_cannot_be_reached_are_counted() {
    let node = Node::start_with(ALLOW_LOOPBACK).await;
    let admin = node.admin();
    let receiver = WebhookReceiver::start().await;
    receiver.respond_with(410);
    admin.put("/webhooks/chat", json!({"url": receiver.url()})).await.expect(201);
    let peer = json!({
        "addresses": ["127.0.0.1:1"], "tenant": "default", "public_key": random_public_key(),
        "roles": ["approver"], "namespaces": ["*"],
    });
    admin.put("/peers/partner", peer).await.expect(201);

    admin.submit(deploy()).await;

    for expected in [
        r#"countersign_tenant_dead_letters_total{tenant="default"} 1"#,
        r#"countersign_peer_up{tenant="default",peer="partner"} 0"#,
        r#"countersign_peer_backlog{tenant="default",peer="partner"} 1"#,
    ] {
        wait_until(expected, async || admin.metrics().await.text.contains(expected)).await;
    }
}

#[tokio::test]
async fn a_request_id_is_echoed_and_logged_and_one_that_is_not_plain_is_replaced() {
    let node = Node::start().await;

    let reply = node.admin().with_header("x-request-id", "trace-42").get("/me").await;
    assert_eq!(reply.headers["x-request-id"], "trace-42");
    node.wait_for_log("trace-42").await;

    let refused =
        ApiClient::new(&node.url, "unknown").with_header("x-request-id", "two words").get("/me").await;
    let generated = refused.headers["x-request-id"].to_str().unwrap();
    assert_eq!(generated.len(), 36);
    node.wait_for_log(generated).await;
}

#[tokio::test]
async fn a_caller_without_a_key_sees_the_nodes_health_and_another_tenants_key_is_refused() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    owner.submit(deploy()).await;

    let metrics = owner.get_public("/metrics").await.text;
    assert_contains(&metrics, "countersign_ready 1");
    assert_contains(&metrics, "countersign_disk_free_bytes");
    assert!(!metrics.contains("acme") && !metrics.contains("http_"), "{metrics}");
    owner.metrics().await.expect_error(403, "forbidden");
}

#[tokio::test]
async fn an_unknown_api_key_is_refused() {
    let node = Node::start().await;
    ApiClient::new(&node.url, "unknown").metrics().await.expect_error(401, "unauthenticated");
}
