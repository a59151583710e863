//! A tenant's life, and its quotas.

use futures_util::future::join_all;
use serde_json::json;

use super::lists::paged;
use super::*;

#[tokio::test]
async fn an_owner_is_issued_anew_until_it_is_used() {
    let mut node = Node::start().await;
    let admin = node.admin();
    let lost = admin.tenant("Acme", json!({"quotas": {"pending": 5}, "retain": 604_800})).await;
    node.kill();
    node.resume().await;
    let owner = admin.tenant("acme", json!({})).await;
    lost.get("/me").await.refused(401, "unauthenticated");
    assert_has(&owner.get("/me").await.expect(200), json!({"tenant": "acme", "principal": "admin"}));

    let later = admin.put("/tenants/acme", json!({"quotas": {"subscribers": 2}})).await.expect(200);
    let quotas = json!({"pending": 5, "pending_per_agent": 1000, "subscribers": 2, "submits_per_second": null, "stored_bytes": null});
    assert_has(&later, json!({"name": "acme", "shard": 0, "quotas": quotas, "retain": 604_800}));
    assert_eq!(later.get("owner"), None);
    assert_eq!(admin.put("/tenants/default", json!({})).await.expect(200).get("owner"), None);
    owner.submit(deploy()).await;
    assert_has(
        &admin.get("/tenants/acme").await.expect(200),
        json!({"usage": {"pending": 1, "requests": 1}}),
    );

    assert_refused(admin.put("/tenants/acme", json!({"retain": 3600})).await, 400, "invalid", "7 days");
    assert_refused(admin.put("/tenants/beta", json!({"shard": 1})).await, 400, "invalid", "shard");
    assert_eq!(paged(&admin, "/tenants?limit=1", "tenants", "name").await, ["acme", "default"]);
}

#[tokio::test]
async fn a_deleted_tenant_leaves_nothing_to_its_namesake() {
    let mut node = Node::start().await;
    let admin = node.admin();
    let owner = admin.tenant("acme", json!({"quotas": {"pending": 5}})).await;
    owner.set_policy(TWO_VOTES).await;
    let request = owner.submit(deploy()).await;
    let keys = || admin.open("/api/v1/tenants/acme/jwks.json");
    let old_keys = keys().await.expect(200);

    admin.delete("/tenants/default").await.expect(409);
    admin.delete("/tenants/acme").await.expect(204);
    owner.get("/me").await.refused(401, "unauthenticated");
    for gone in [keys().await, admin.get("/tenants/acme").await, admin.delete("/tenants/acme").await] {
        gone.refused(404, "not_found");
    }
    let namesake = admin.tenant("acme", json!({})).await;
    node.kill();
    node.resume().await;
    owner.get("/me").await.refused(401, "unauthenticated");
    namesake.get(&path_of(&request, "")).await.refused(404, "not_found");
    assert_eq!(namesake.submit(deploy()).await["quorum"]["required"], 1);
    assert_ne!(keys().await.expect(200), old_keys);
}

#[tokio::test]
async fn quotas_hold_under_a_race_change_live_and_never_stop_a_request_from_ending() {
    let node = Node::start().await;
    let admin = node.admin();
    let owner = admin.tenant("acme", json!({"quotas": {"pending": 5, "pending_per_agent": 3}})).await;
    let bot = owner.principal("bot", &["agent"]).await;
    let flood = async |caller: &Caller, quota: &str| {
        let answers = join_all((0..20).map(|_| caller.post("/approvals", deploy()))).await;
        let (taken, refused): (Vec<_>, _) = answers.into_iter().partition(|answer| answer.status == 201);
        refused.into_iter().for_each(|answer| assert_refused(answer, 429, "quota_exceeded", quota));
        taken.into_iter().map(|answer| answer.json).collect::<Vec<_>>()
    };
    let set = async |quotas| admin.put("/tenants/acme", json!({"quotas": quotas})).await.expect(200);
    let requests = flood(&bot, "pending_per_agent (3)").await;
    assert_eq!([requests.len(), flood(&owner, "pending (5)").await.len()], [3, 2]);

    set(json!({"pending": 100, "pending_per_agent": 100, "submits_per_second": 2})).await;
    let mut seconds: Vec<_> =
        flood(&bot, "submits_per_second").await.iter().map(|it| millis(&it["created_at"]) / 1000).collect();
    seconds.sort();
    assert!(seconds.chunk_by(|a, b| a == b).all(|second| second.len() <= 2), "{seconds:?}");

    set(json!({"submits_per_second": 1000, "stored_bytes": 1})).await;
    assert_eq!(flood(&bot, "stored_bytes").await.len(), 0);
    owner.approve(&requests[0]).await.expect(200);
    bot.consume(&requests[0], "a").await.expect(200);
    bot.post(&path_of(&requests[1], "/cancel"), json!({})).await.expect(200);
    admin.submit(deploy()).await;
}
