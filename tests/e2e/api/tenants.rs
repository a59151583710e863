//! Creating, updating and deleting tenants, and their quotas.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

async fn set_quotas(node: &Node, quotas: Value) -> Value {
    node.admin().put("/tenants/acme", json!({"quotas": quotas})).await.expect(200)
}

/// Sends 20 submits at once, and returns the accepted requests. The rest must be refused by `quota`.
async fn flood(client: &ApiClient, quota: &str) -> Vec<Value> {
    let mut accepted = Vec::new();
    for reply in join_all((0..20).map(|_| client.post("/approvals", deploy()))).await {
        if reply.status == 201 {
            accepted.push(reply.json);
        } else {
            reply.expect_error_containing(429, "quota_exceeded", quota);
        }
    }
    accepted
}

/// The reply that creates a tenant may be lost, and the owner's credential with it.
#[tokio::test]
async fn repeating_a_tenants_creation_replaces_its_owners_credential_until_that_is_used() {
    let mut node = Node::start().await;
    let admin = node.admin();
    let lost = admin.create_tenant("Acme", json!({"quotas": {"pending": 5}, "retain": 604_800})).await;
    node.crash_and_restart().await;

    let owner = admin.create_tenant("acme", json!({})).await;
    lost.get("/me").await.expect_error(401, "unauthenticated");
    assert_fields(&owner.get("/me").await.expect(200), json!({"tenant": "acme", "principal": "admin"}));

    let after_use = admin.put("/tenants/acme", json!({})).await.expect(200);
    assert_eq!(after_use.get("owner"), None);
    assert_fields(&after_use, json!({"quotas": {"pending": 5}, "retain": 604_800}));
    assert_eq!(admin.put("/tenants/default", json!({})).await.expect(200).get("owner"), None);
}

#[tokio::test]
async fn updating_a_tenant_keeps_the_settings_that_are_not_mentioned() {
    let node = Node::start().await;
    let owner =
        node.admin().create_tenant("Acme", json!({"quotas": {"pending": 5}, "retain": 604_800})).await;
    owner.get("/me").await.expect(200);

    let updated = set_quotas(&node, json!({"subscribers": 2})).await;

    let quotas = json!({
        "pending": 5, "pending_per_agent": 1000, "subscribers": 2, "submits_per_second": null,
        "stored_bytes": null,
    });
    assert_fields(&updated, json!({"name": "acme", "shard": 0, "quotas": quotas, "retain": 604_800}));
}

#[tokio::test]
async fn the_operator_sees_each_tenant_and_its_usage() {
    let node = Node::start().await;
    let admin = node.admin();
    let owner = admin.create_tenant("acme", json!({})).await;
    owner.submit(deploy()).await;

    assert_fields(
        &admin.get("/tenants/acme").await.expect(200),
        json!({"usage": {"pending": 1, "requests": 1}}),
    );
    assert_eq!(admin.read_all_pages("/tenants?limit=1", "tenants", "name").await, ["acme", "default"]);
}

#[tokio::test]
async fn invalid_tenant_settings_are_refused_with_their_cause() {
    let node = Node::start().await;
    let admin = node.admin();
    admin.create_tenant("acme", json!({})).await;

    admin
        .put("/tenants/acme", json!({"retain": 3600}))
        .await
        .expect_error_containing(400, "invalid", "7 days");
    admin.put("/tenants/beta", json!({"shard": 1})).await.expect_error_containing(400, "invalid", "shard");
    admin.get("/tenants/beta").await.expect_error(404, "not_found");
}

#[tokio::test]
async fn the_default_tenant_cannot_be_deleted() {
    let node = Node::start().await;
    node.admin().delete("/tenants/default").await.expect(409);
}

#[tokio::test]
async fn a_new_tenant_inherits_nothing_from_a_deleted_one_of_the_same_name() {
    let mut node = Node::start().await;
    let admin = node.admin();
    let get_keys = || admin.get_public("/api/v1/tenants/acme/jwks.json");
    let old_owner = admin.create_tenant("acme", json!({"quotas": {"pending": 5}})).await;
    old_owner.set_policy(TWO_VOTES_POLICY).await;
    let old_request = old_owner.submit(deploy()).await;
    let old_keys = get_keys().await.expect(200);

    admin.delete("/tenants/acme").await.expect(204);
    old_owner.get("/me").await.expect_error(401, "unauthenticated");
    for reply in [get_keys().await, admin.get("/tenants/acme").await, admin.delete("/tenants/acme").await] {
        reply.expect_error(404, "not_found");
    }

    let new_owner = admin.create_tenant("acme", json!({})).await;
    node.crash_and_restart().await;
    old_owner.get("/me").await.expect_error(401, "unauthenticated");
    new_owner.get(&request_path(&old_request, "")).await.expect_error(404, "not_found");
    assert_eq!(new_owner.submit(deploy()).await["quorum"]["required"], 1);
    assert_ne!(get_keys().await.expect(200), old_keys);
}

#[tokio::test]
async fn the_quotas_on_pending_requests_hold_under_a_race_until_they_are_raised() {
    let node = Node::start().await;
    let owner =
        node.admin().create_tenant("acme", json!({"quotas": {"pending": 5, "pending_per_agent": 3}})).await;
    let bot = owner.create_principal("bot", "agent").await;

    assert_eq!(flood(&bot, "pending_per_agent (3)").await.len(), 3);
    assert_eq!(flood(&owner, "pending (5)").await.len(), 2);

    set_quotas(&node, json!({"pending": 100, "pending_per_agent": 100})).await;
    bot.submit(deploy()).await;
}

#[tokio::test]
async fn the_quota_on_submits_per_second_holds_under_a_race() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    let bot = owner.create_principal("bot", "agent").await;
    set_quotas(&node, json!({"submits_per_second": 2})).await;

    let accepted = flood(&bot, "submits_per_second").await;

    let mut seconds: Vec<_> = accepted.iter().map(|request| millis(&request["created_at"]) / 1000).collect();
    seconds.sort();
    assert!(seconds.len() >= 2, "{seconds:?}");
    assert!(seconds.chunk_by(|a, b| a == b).all(|same_second| same_second.len() <= 2), "{seconds:?}");
}

#[tokio::test]
async fn a_tenant_over_its_storage_quota_can_close_requests_but_not_submit() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    let bot = owner.create_principal("bot", "agent").await;
    let to_consume = bot.submit(deploy()).await;
    let to_cancel = bot.submit(deploy()).await;

    set_quotas(&node, json!({"stored_bytes": 1})).await;

    assert_eq!(flood(&bot, "stored_bytes").await.len(), 0);
    owner.approve(&to_consume).await.expect(200);
    bot.consume(&to_consume, "a").await.expect(200);
    bot.cancel(&to_cancel).await.expect(200);
    node.admin().submit(deploy()).await;
}
