//! Principals, their roles, credentials and invites.

use countersign_core::identity::PublicKey;
use ed25519_dalek::SigningKey;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;
use crate::harness::{API_KEY, now};

pub fn public_key(seed: u8) -> PublicKey {
    PublicKey::from(&SigningKey::from_bytes(&[seed; 32]))
}

#[tokio::test]
async fn a_key_goes_in_either_header() {
    let node = Node::start().await;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let me = || http.get(format!("{}/api/v1/me", node.url));
    let by_bearer = Answer::of(me().bearer_auth(API_KEY)).await.expect(200);
    assert_has(
        &by_bearer,
        json!({"tenant": "default", "principal": "admin", "roles": ["owner"], "namespaces": ["*"]}),
    );
    assert_eq!(Answer::of(me().header("X-API-Key", API_KEY)).await.expect(200), by_bearer);
    let of_no_tenant = format!("csk_{}", "1".repeat(80));
    for call in
        [me(), me().bearer_auth("wrong"), me().header("x-api-key", ""), me().bearer_auth(of_no_tenant)]
    {
        assert_refused(Answer::of(call).await, 401, "unauthenticated", "X-API-Key");
    }
}

#[tokio::test]
async fn each_role_may_do_what_it_should_and_no_more() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    for (role, wanted) in [
        ("agent", [201, 404, 403, 404, 404, 403, 403, 403]),
        ("viewer", [403, 200, 200, 403, 403, 403, 403, 403]),
        ("operator", [403, 200, 200, 403, 200, 200, 403, 403]),
        ("approver", [403, 200, 200, 200, 403, 403, 403, 403]),
        ("auditor", [403, 200, 200, 200, 403, 403, 403, 403]),
        ("owner", [201, 200, 200, 200, 200, 200, 201, 200]),
    ] {
        let (caller, request) =
            (admin.principal(&format!("{role}-1"), &[role]).await, bot.submit(deploy()).await);
        let answers = [
            caller.post("/approvals", deploy()).await,
            caller.get(&path_of(&request, "")).await,
            caller.get("/policy").await,
            caller.approve(&request).await,
            caller.post(&path_of(&request, "/cancel"), json!({})).await,
            caller.get("/deliveries").await,
            caller.put("/principals/new", json!({"roles": ["viewer"]})).await,
            caller.get("/tenants").await,
        ];
        assert_eq!(answers.map(|answer| answer.status), wanted, "{role}");
    }
    admin.put("/principals/bot", json!({"roles": ["owner"], "namespaces": ["dev/*"]})).await.expect(200);
    bot.put("/principals/bot", json!({"roles": ["owner"]})).await.refused(403, "forbidden");
}

#[tokio::test]
async fn a_deleted_principal_leaves_nothing_to_its_namesake() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    let made = admin.put("/principals/Ops%40Example.com", json!({"roles": ["Viewer"]})).await.expect(201);
    assert_has(
        &made,
        json!({"name": "ops@example.com", "roles": ["viewer"], "namespaces": ["*"], "acts_as": []}),
    );
    assert_eq!(admin.get("/principals/OPS@example.com").await.expect(200), made);
    for name in ["policy", "Sweeper", "-x", "a%20b", &"x".repeat(257)] {
        admin.put(&format!("/principals/{name}"), json!({"roles": ["viewer"]})).await.refused(400, "invalid");
    }
    admin.delete("/principals/admin").await.expect(409);
    admin.put("/principals/admin", json!({"roles": ["viewer"]})).await.expect(409);

    let request = bot.header("idempotency-key", "k").submit(deploy()).await;
    assert_refused(admin.signed(Method::DELETE, "/principals/bot", "{}").await, 400, "invalid", "no body");
    admin.delete("/principals/bot").await.expect(204);
    admin.get("/principals/bot").await.refused(404, "not_found");
    assert_eq!(admin.show(&request).await["status"], "cancelled");
    let namesake = admin.principal("bot", &["agent"]).await;
    bot.get("/me").await.refused(401, "unauthenticated");
    namesake.get(&path_of(&request, "")).await.refused(404, "not_found");
    namesake.header("idempotency-key", "k").submit(deploy()).await;
}

#[tokio::test]
async fn a_credential_signs_only_as_it_was_issued() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    let issue = async |name: &str, body: Value| {
        admin.signed(Method::POST, &format!("/principals/{name}/credentials"), &body.to_string()).await
    };
    let plain = issue("approver1", json!({"label": "dashboard"})).await.expect(201);
    assert_eq!(plain.as_object().unwrap().keys().collect::<Vec<_>>(), ["api_key", "id"]);
    let dashboard = Caller::new(&admin.url, &text(&plain["api_key"])).with_secret(crate::harness::SECRET);
    dashboard.approve(&bot.submit(deploy()).await).await.refused(401, "no_signing_key");

    let keyed = json!({"signing": "Ed25519", "public_key": public_key(1)});
    issue("approver1", keyed.clone()).await.expect(201);
    issue("bot", keyed).await.expect(409);
    issue("nobody", json!({})).await.refused(404, "not_found");
    let weak = format!("AQ{}", "A".repeat(41));
    for key in [json!(null), json!("short"), json!(weak)] {
        assert_refused(
            issue("bot", json!({"signing": "ed25519", "public_key": key})).await,
            400,
            "invalid",
            "public_key",
        );
    }
}

#[tokio::test]
async fn an_invite_is_good_once_and_falls_with_the_credential_that_made_it() {
    let node = Node::start_with("public_url = \"https://approvals.example.com/\"").await;
    let Cast { admin, approver, node: _node, .. } = Cast::at(node).await;
    let invite =
        async |name: &str| approver.signed(Method::POST, &format!("/principals/{name}/invites"), "{}").await;
    invite("admin").await.refused(403, "forbidden");
    let (first, unused) = (invite("approver1").await.expect(201), invite("approver1").await.expect(201));
    assert_eq!(
        first["url"],
        format!("https://approvals.example.com/w/default/console/#invite={}", text(&first["code"]))
    );
    assert!((now() + 86_400).abs_diff(millis(&first["expires_at"]) / 1000) < 100);

    let stranger = Caller::new(&admin.url, "");
    let redeem = |invite: &Value, seed| {
        stranger.post("/invites/redeem", json!({"code": invite["code"], "public_key": public_key(seed)}))
    };
    let mut racing = join_all((0..8).map(|seed| redeem(&first, seed))).await;
    racing.sort_by_key(|answer| answer.status);
    let redeemed = racing.remove(0).expect(201);
    racing.into_iter().for_each(|late| drop(late.refused(404, "not_found")));
    assert_has(&redeemed, json!({"tenant": "default", "principal": "approver1"}));
    let device = Caller::new(&admin.url, &text(&redeemed["api_key"]));
    assert_eq!(device.get("/me").await.expect(200)["credential"], redeemed["id"]);

    let credential = text(&approver.get("/me").await.expect(200)["credential"]);
    admin.delete(&format!("/principals/approver1/credentials/{credential}")).await.expect(204);
    device.get("/me").await.refused(401, "unauthenticated");
    redeem(&unused, 9).await.refused(404, "not_found");
}
