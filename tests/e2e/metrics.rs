//! `GET /metrics`, whose contents depend on who asks.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn the_operator_sees_the_metrics_of_tenants_and_api_calls() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    owner.submit(deploy()).await;
    let _stream = owner.subscribe().await;

    let metrics = node.admin().metrics().await.text;

    for expected in [
        r#"countersign_tenant_pending{tenant="acme"} 1"#,
        r#"countersign_tenant_subscribers{tenant="acme"} 1"#,
        r#"countersign_shard_leader{shard="0"} 1"#,
        r#"countersign_http_request_duration_seconds_count{method="POST",route="/api/v1/approvals",status="201"} 1"#,
    ] {
        assert!(metrics.lines().any(|line| line == expected), "{expected} is not in {metrics}");
    }
}

#[tokio::test]
async fn anyone_else_sees_only_the_nodes_health() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    owner.submit(deploy()).await;

    for reply in [owner.get_public("/metrics").await, owner.metrics().await] {
        assert_contains(&reply.text, "countersign_ready 1");
        assert!(!reply.text.contains("acme") && !reply.text.contains("http_"), "{}", reply.text);
    }
}

#[tokio::test]
async fn an_unknown_api_key_is_refused() {
    let node = Node::start().await;
    ApiClient::new(&node.url, "unknown").metrics().await.expect_error(401, "unauthenticated");
}
