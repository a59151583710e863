//! Principals, and their roles, credentials and invites.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

async fn issue(admin: &ApiClient, principal: &str, spec: Value) -> Reply {
    admin.post_signed(&format!("/principals/{principal}/credentials"), spec).await
}

#[tokio::test]
async fn an_api_key_is_accepted_in_either_header() {
    let node = Node::start().await;
    let get_me = || http_client().get(format!("{}/api/v1/me", node.url));

    let me = send(get_me().bearer_auth(API_KEY)).await.expect(200);

    assert_fields(
        &me,
        json!({"tenant": "default", "principal": "admin", "roles": ["owner"], "namespaces": ["*"]}),
    );
    assert_eq!(send(get_me().header("X-API-Key", API_KEY)).await.expect(200), me);
}

#[tokio::test]
async fn a_missing_or_unknown_api_key_is_refused() {
    let node = Node::start().await;
    let get_me = || http_client().get(format!("{}/api/v1/me", node.url));
    let key_of_unknown_tenant = format!("csk_{}", "1".repeat(80));

    for api_call in [
        get_me(),
        get_me().bearer_auth("wrong"),
        get_me().header("x-api-key", ""),
        get_me().bearer_auth(key_of_unknown_tenant),
    ] {
        send(api_call).await.expect_error_containing(401, "unauthenticated", "X-API-Key");
    }
}

#[tokio::test]
async fn each_role_has_exactly_its_permissions() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;

    // Each row has the statuses of the eight API calls below, in their order.
    for (role, expected) in [
        ("agent", [201, 404, 403, 404, 404, 403, 403, 403]),
        ("viewer", [403, 200, 200, 403, 403, 403, 403, 403]),
        ("operator", [403, 200, 200, 403, 200, 200, 403, 403]),
        ("approver", [403, 200, 200, 200, 403, 403, 403, 403]),
        ("auditor", [403, 200, 200, 200, 403, 403, 403, 403]),
        ("owner", [201, 200, 200, 200, 200, 200, 201, 200]),
    ] {
        let client = admin.create_principal(&format!("{role}-1"), role).await;
        let request = bot.submit(deploy()).await;
        let replies = [
            client.post("/approvals", deploy()).await,
            client.get(&request_path(&request, "")).await,
            client.get("/policy").await,
            client.approve(&request).await,
            client.cancel(&request).await,
            client.get("/deliveries").await,
            client.put("/principals/new", json!({"roles": ["viewer"]})).await,
            client.get("/tenants").await,
        ];
        assert_eq!(replies.map(|reply| reply.status), expected, "{role}");
    }
}

#[tokio::test]
async fn an_owner_limited_to_some_namespaces_cannot_lift_that_limit() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    admin.put("/principals/bot", json!({"roles": ["owner"], "namespaces": ["dev/*"]})).await.expect(200);

    bot.put("/principals/bot", json!({"roles": ["owner"]})).await.expect_error(403, "forbidden");
}

#[tokio::test]
async fn names_and_roles_are_case_insensitive() {
    let node = Node::start().await;
    let admin = node.admin();

    let created = admin.put("/principals/Ops%40Example.com", json!({"roles": ["Viewer"]})).await.expect(201);

    assert_fields(
        &created,
        json!({"name": "ops@example.com", "roles": ["viewer"], "namespaces": ["*"], "acts_as": []}),
    );
    assert_eq!(admin.get("/principals/OPS@example.com").await.expect(200), created);
}

#[tokio::test]
async fn a_reserved_or_malformed_name_is_refused() {
    let node = Node::start().await;
    let admin = node.admin();

    for name in ["policy", "Sweeper", "-x", "a%20b", &"x".repeat(257)] {
        admin
            .put(&format!("/principals/{name}"), json!({"roles": ["viewer"]}))
            .await
            .expect_error(400, "invalid");
    }
}

#[tokio::test]
async fn the_last_owner_cannot_be_deleted_or_demoted() {
    let Fixture { admin, node: _node, .. } = Fixture::start().await;

    admin.delete("/principals/admin").await.expect(409);
    admin.put("/principals/admin", json!({"roles": ["viewer"]})).await.expect(409);
}

#[tokio::test]
async fn a_delete_with_a_body_is_refused() {
    let Fixture { admin, node: _node, .. } = Fixture::start().await;

    let reply = admin.send_signed(Method::DELETE, "/principals/bot", "{}").await;
    reply.expect_error_containing(400, "invalid", "no body");
    admin.get("/principals/bot").await.expect(200);
}

#[tokio::test]
async fn a_new_principal_inherits_nothing_from_a_deleted_one_of_the_same_name() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let request = bot.with_idempotency_key("k").submit(deploy()).await;

    admin.delete("/principals/bot").await.expect(204);
    admin.get("/principals/bot").await.expect_error(404, "not_found");
    assert_eq!(admin.show(&request).await["status"], "cancelled");

    let new_bot = admin.create_principal("bot", "agent").await;
    bot.get("/me").await.expect_error(401, "unauthenticated");
    new_bot.get(&request_path(&request, "")).await.expect_error(404, "not_found");
    new_bot.with_idempotency_key("k").post("/approvals", deploy()).await.expect(201);
}

#[tokio::test]
async fn a_credential_issued_without_a_signing_key_cannot_vote() {
    let Fixture { admin, bot, node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;

    let issued = issue(&admin, "approver1", json!({"label": "dashboard"})).await.expect(201);

    assert_eq!(issued.as_object().unwrap().keys().collect::<Vec<_>>(), ["api_key", "id"]);
    let dashboard = ApiClient::new(&node.url, &string(&issued["api_key"])).with_secret(SECRET);
    dashboard.approve(&request).await.expect_error(401, "no_signing_key");
}

#[tokio::test]
async fn an_ed25519_credential_needs_a_valid_public_key_that_is_not_in_use() {
    let Fixture { admin, node: _node, .. } = Fixture::start().await;

    let spec = json!({"signing": "Ed25519", "public_key": random_public_key()});
    issue(&admin, "approver1", spec.clone()).await.expect(201);
    issue(&admin, "bot", spec).await.expect(409);

    let identity_point = format!("AQ{}", "A".repeat(41));
    for key in [json!(null), json!("short"), json!(identity_point)] {
        let reply = issue(&admin, "bot", json!({"signing": "ed25519", "public_key": key})).await;
        reply.expect_error_containing(400, "invalid", "public_key");
    }
}

#[tokio::test]
async fn a_credential_cannot_be_issued_to_an_unknown_principal() {
    let node = Node::start().await;
    issue(&node.admin(), "nobody", json!({})).await.expect_error(404, "not_found");
}

#[tokio::test]
async fn an_approver_can_create_a_one_day_invite_only_for_themselves() {
    let node = Node::start_with("public_url = \"https://approvals.example.com/\"").await;
    let approver = node.admin().create_principal("approver1", "approver").await;

    approver.invite("admin").await.expect_error(403, "forbidden");
    let invite = approver.invite("approver1").await.expect(201);

    let code = string(&invite["code"]);
    assert_eq!(invite["url"], format!("https://approvals.example.com/w/default/console/#invite={code}"));
    let expires_at = millis(&invite["expires_at"]) / 1000;
    assert!(expires_at.abs_diff(now() + 86_400) < 100);
}

#[tokio::test]
async fn exactly_one_of_several_racing_redemptions_of_an_invite_succeeds() {
    let Fixture { approver, node, .. } = Fixture::start().await;
    let invite = approver.invite("approver1").await.expect(201);
    let anonymous = ApiClient::new(&node.url, "");

    let race = Race::run((0..8).map(|_| anonymous.redeem(&invite["code"], random_public_key()))).await;

    for loser in race.losers {
        loser.expect_error(404, "not_found");
    }
    let redeemed = race.winner.expect(201);
    assert_fields(&redeemed, json!({"tenant": "default", "principal": "approver1"}));
    let device = ApiClient::new(&node.url, &string(&redeemed["api_key"]));
    assert_eq!(device.get("/me").await.expect(200)["credential"], redeemed["id"]);
}

#[tokio::test]
async fn revoking_a_credential_revokes_the_invites_and_devices_that_it_created() {
    let Fixture { admin, approver, node, .. } = Fixture::start().await;
    let device = approver.enrol_device("approver1").await;
    device.get("/me").await.expect(200);
    let unused_invite = approver.invite("approver1").await.expect(201);

    admin.delete(&approver.credential_path().await).await.expect(204);

    device.get("/me").await.expect_error(401, "unauthenticated");
    let anonymous = ApiClient::new(&node.url, "");
    anonymous.redeem(&unused_invite["code"], random_public_key()).await.expect_error(404, "not_found");
}
