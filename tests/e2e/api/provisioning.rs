//! A provisioning script may run twice, race with another, or die halfway.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const TWO_OWNERS_POLICY: &str = "[default]\n[admin]\napprovals = 2\n";

/// A path, a body to `PUT` there, and a different one.
struct Resource {
    path: String,
    first: String,
    second: String,
}

/// One of everything that takes a signed `PUT`, except a node, which only a cluster has.
async fn resources(admin: &ApiClient) -> Vec<Resource> {
    let peer = json!({"tenant": "default", "public_key": random_public_key(), "roles": ["agent"], "namespaces": ["*"]});
    let sso =
        json!({"issuer": "https://id.example.com", "mappings": [{"group": "staff", "roles": ["viewer"]}]});
    let resource = |path: &str, first: Value, second: Value| Resource {
        path: path.into(),
        first: first.to_string(),
        second: second.to_string(),
    };
    vec![
        Resource { path: "/policy".into(), first: TWO_VOTES_POLICY.into(), second: DENY_ALL_POLICY.into() },
        resource(
            "/principals/ann+ops@example.com",
            json!({"roles": ["viewer"]}),
            json!({"roles": ["approver"]}),
        ),
        resource(
            &format!("{}/label", admin.credential_path().await),
            json!({"label": "a"}),
            json!({"label": "b"}),
        ),
        resource(
            "/webhooks/chat",
            json!({"url": "https://example.com/a", "events": ["APPROVAL_EXPIRED"]}),
            json!({"url": "https://example.com/b", "events": ["APPROVAL_EXPIRED"]}),
        ),
        resource("/tenants/acme", json!({"quotas": {"pending": 1}}), json!({"quotas": {"pending": 2}})),
        resource("/sso", merged(&sso, json!({"client_id": "a"})), merged(&sso, json!({"client_id": "b"}))),
        resource("/principals/ann+ops@example.com/sso", json!({"subject": "a"}), json!({"subject": "b"})),
        resource(
            "/peers/partner",
            merged(&peer, json!({"addresses": ["127.0.0.1:1"]})),
            merged(&peer, json!({"addresses": ["127.0.0.1:2"]})),
        ),
    ]
}

#[track_caller]
fn etag(reply: &Reply) -> String {
    assert!(reply.status < 300, "{}", reply.text);
    reply.headers["etag"].to_str().unwrap().into()
}

#[tokio::test]
async fn a_put_that_changes_nothing_logs_nothing_and_drifts_no_request() {
    let node = Node::start().await;
    let admin = node.admin();
    let mut resources = resources(&admin).await;
    resources.retain(|resource| !resource.path.starts_with("/peers"));
    let run_script = async || {
        let mut etags = Vec::new();
        for Resource { path, first, .. } in &resources {
            etags.push(etag(&admin.send_signed(Method::PUT, path, first).await));
        }
        etags
    };
    let etags = run_script().await;
    let request = admin.submit(deploy()).await;
    let log = admin.get("/audit/checkpoint").await.text;

    assert_eq!(run_script().await, etags);

    assert_eq!(admin.get("/audit/checkpoint").await.text, log);
    assert_eq!(admin.show(&request).await, request);
}

#[tokio::test]
async fn a_put_that_is_already_proposed_returns_that_proposal() {
    let node = Node::start().await;
    let admin = node.admin();
    let second_owner = admin.create_principal("second", "owner").await;
    admin.set_policy(TWO_OWNERS_POLICY).await;
    let spec = json!({"roles": ["approver"]});

    let proposal = admin.put("/principals/ann", spec.clone()).await.expect(202)["approval"].take();
    assert_eq!(
        admin.put("/principals/ann", spec.clone()).await.expect(202)["approval"]["id"],
        proposal["id"]
    );
    assert_eq!(admin.list_requests("status=pending").await.len(), 1);

    second_owner.approve(&proposal).await.expect(200);
    admin.put("/principals/ann", spec).await.expect(200);
    admin.put_policy(TWO_OWNERS_POLICY).await.expect(200);
    assert!(admin.list_requests("status=pending").await.is_empty());
}

#[tokio::test]
async fn everything_that_can_be_put_has_an_etag_and_honours_if_match() {
    let node = Node::start().await;
    let admin = node.admin();
    for Resource { path, first, second } in resources(&admin).await {
        let put_if = async |header, tag: &str, body| {
            admin.with_header(header, tag).send_signed(Method::PUT, &path, body).await
        };
        put_if("if-match", "\"absent\"", &first).await.expect_error(412, "precondition_failed");
        let old = etag(&admin.send_signed(Method::PUT, &path, &first).await);
        assert_eq!(etag(&admin.get(&path).await), old, "{path}");
        put_if("if-none-match", "*", &second).await.expect_error(412, "precondition_failed");

        let new = etag(&put_if("if-match", &format!("\"other\", W/{old}"), &second).await);

        assert_ne!(new, old, "{path}");
        put_if("if-match", &old, &first).await.expect_error(412, "precondition_failed");
        assert_eq!(etag(&admin.get(&path).await), new, "{path}");
    }
    admin
        .with_header("if-match", "\"old\"")
        .delete("/webhooks/chat")
        .await
        .expect_error(412, "precondition_failed");
    admin.with_header("if-match", "").delete("/webhooks/chat").await.expect_error(400, "invalid");
}

#[tokio::test]
async fn a_tenant_has_its_policy_before_anyone_has_its_key() {
    let node = Node::start().await;
    let admin = node.admin();
    let invalid = admin.put("/tenants/acme", json!({"policy": "[default]\napprovals = 0"})).await;
    invalid.expect_error_containing(400, "invalid", "line 2");
    admin.get("/tenants/acme").await.expect(404);

    let named = admin
        .put("/tenants/other", json!({"policy": "[default]\nvoters = ['admin', 'cfo']"}))
        .await
        .expect(201);
    assert_eq!(named["warning"], "the policy names voters who do not exist yet: cfo");

    let spec = json!({"policy": TWO_VOTES_POLICY});
    let lost = admin.create_tenant("acme", spec.clone()).await;
    let owner = admin.create_tenant("acme", spec.clone()).await;

    lost.get("/me").await.expect(401);
    assert_eq!(etag(&owner.get("/policy").await), "\"1\"");
    assert_eq!(owner.submit(deploy()).await["quorum"]["required"], 2);
    assert!(admin.put("/tenants/acme", spec).await.expect(200).get("warning").is_none());
    node.verified_audit_log(&owner).await;

    let kept = admin.put("/tenants/acme", json!({"policy": ALLOW_ALL_POLICY})).await.expect(200);
    assert_contains(&string(&kept["warning"]), "the policy was not set");
    assert_eq!(owner.get("/policy").await.text, TWO_VOTES_POLICY);
}

#[tokio::test]
async fn a_signature_covers_the_path_as_it_was_received() {
    let node = Node::start().await;
    let admin = node.admin();
    let body = r#"{"roles":["viewer"]}"#;

    admin.send_signed(Method::PUT, "/principals/a%40example.com", body).await.expect(201);
    let signature = admin.sign("PUT", "/api/v1/principals/b%40example.com", body);
    let decoded = admin.send_with_signature(Method::PUT, "/principals/b@example.com", body, &signature).await;
    decoded.expect_error(401, "bad_signature");
}
