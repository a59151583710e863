//! Submitting a call with `POST /approvals`.

use countersign_core::Digest;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

fn lifetime_in_millis(request: &Value) -> u64 {
    millis(&request["expires_at"]) - millis(&request["created_at"])
}

fn call_with_attempt(action: &str, attempt: &str) -> Value {
    json!({"action": action, "attempt": attempt})
}

#[tokio::test]
async fn omitted_and_null_fields_get_their_defaults() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;

    let request =
        bot.submit(json!({"action": "deploy", "summary": null, "arguments": null, "ttl": 99_999})).await;

    assert_fields(
        &request,
        json!({
            "status": "pending", "action": "deploy", "arguments": {}, "namespace": "default", "summary": null,
            "mode": "execute", "session": "default", "correlation_id": null, "tenant": "default",
            "requested_by": "bot", "agent_id": "bot", "rule": "default", "action_class": "write_low",
            "risk_tier": "medium", "amount": null, "policy_version": 0, "drifted": false, "votes": [],
            "quorum": {"required": 1, "received": 0, "eligible": 2, "including": []},
            "effective_mode": "execute", "decided_by": null, "decided_at": null, "reason": null,
            "outcome": null, "origin": null,
        }),
    );
    let timestamp_format = regex::Regex::new(r"^[0-9-]{10}T[0-9:]{8}\.[0-9]{3}Z$").unwrap();
    assert!(timestamp_format.is_match(&string(&request["created_at"])), "{request}");
    assert!(!id_of(&request).contains('.'), "{request}");
    assert_eq!(lifetime_in_millis(&request), 3_600_000, "the default rule's ttl caps the submitted one");
    assert_eq!(bot.show(&request).await, request);
}

#[tokio::test]
async fn a_request_has_the_fields_that_were_submitted() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let fields = json!({
        "action": "stripe.refund", "arguments": ["é\n", 1.5, null], "namespace": "prod/billing",
        "summary": "Refund <b>", "session": "run-7", "correlation_id": "t-19",
    });

    let request = bot.submit(merged(&fields, json!({"mode": "SIMULATE", "ttl": 600}))).await;

    assert_fields(&request, fields);
    assert_fields(&request, json!({"mode": "simulate", "effective_mode": "simulate"}));
    assert_eq!(lifetime_in_millis(&request), 600_000);
}

#[tokio::test]
async fn the_digest_is_the_hash_of_the_canonical_call_with_integers_kept_exact() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let body = r#"{"action": "pay", "arguments": {"to": "e\u0301", "n": 9007199254740993, "f": 5.0}}"#;

    let request = send(bot.build(Method::POST, "/approvals").body(body)).await.expect(201);

    let arguments = "{\"f\":5,\"n\":9007199254740993,\"to\":\"e\u{301}\"}";
    let salt = &request["salt"];
    let canonical = format!(
        r#"{{"action":"pay","agent_id":"bot","arguments":{arguments},"namespace":"default","salt":{salt},"tenant":"default"}}"#
    );
    assert_eq!(request["digest"], Digest::of(canonical.as_bytes()).to_string());
    assert_eq!(request["arguments"]["n"], 9_007_199_254_740_993_u64);
}

#[tokio::test]
async fn identical_submits_are_separate_requests_unless_principal_and_idempotency_key_match() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;

    assert_ne!(bot.submit(deploy()).await["id"], bot.submit(deploy()).await["id"]);

    let bots_request = bot.with_idempotency_key("k1").submit(deploy()).await;
    let admins_request = admin.with_idempotency_key("k1").submit(deploy()).await;
    assert_ne!(bots_request["id"], admins_request["id"]);
}

#[tokio::test]
async fn racing_submits_with_one_idempotency_key_create_one_request() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let bot = bot.with_idempotency_key("k1");

    let replies = futures_util::future::join_all((0..32).map(|_| bot.post("/approvals", deploy()))).await;

    let count = |status| replies.iter().filter(|reply| reply.status == status).count();
    assert_eq!(count(201), 1);
    assert_eq!(count(200), 31);
    assert!(replies.iter().all(|reply| reply.json["id"] == replies[0].json["id"]));
}

#[tokio::test]
async fn an_idempotency_key_stays_bound_to_its_call_after_a_crash() {
    let Fixture { mut node, bot, approver, .. } = Fixture::start().await;
    let bot = bot.with_idempotency_key("k1");
    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);

    node.crash_and_restart().await;

    let same_call = json!({"mode": "Execute", "arguments": {}, "action": "deploy", "namespace": "default"});
    let repeated = bot.post("/approvals", same_call).await.expect(200);
    assert_fields(&repeated, json!({"id": request["id"], "status": "approved"}));

    let other_call = bot.post("/approvals", json!({"action": "deploy", "arguments": 1})).await;
    assert_eq!(other_call.expect_error(409, "idempotency_conflict")["status"], "approved");
}

#[tokio::test]
async fn a_submit_with_an_attempt_needs_an_idempotency_key() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;

    let reply = bot.post("/approvals", call_with_attempt("read", "a")).await;
    reply.expect_error_containing(400, "invalid", "Idempotency-Key");
}

#[tokio::test]
async fn a_submit_with_an_attempt_consumes_an_allowed_call_at_once() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    admin.set_policy("[[rule]]\nname = \"reads\"\naction = \"read\"\neffect = \"allow\"").await;
    let bot = bot.with_idempotency_key("read");

    let request = bot.submit(call_with_attempt("read", "a")).await;
    assert_fields(
        &request,
        json!({"status": "consumed", "decided_by": "policy", "outcome": {"state": "unknown"}}),
    );

    let same_attempt = bot.post("/approvals", call_with_attempt("read", "a")).await.expect(200);
    assert_eq!(same_attempt["receipt"], string(&request["receipt"]));
    bot.post("/approvals", call_with_attempt("read", "b")).await.expect_error(409, "already_consumed");
    let no_attempt = bot.post("/approvals", json!({"action": "read"})).await.expect(200);
    assert_eq!(no_attempt.get("receipt"), None);
}

#[tokio::test]
async fn a_repeated_submit_with_an_attempt_consumes_the_request_once_it_is_approved() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let retrying = bot.with_idempotency_key("write");

    let request = retrying.submit(call_with_attempt("write", "a")).await;
    assert_eq!(request["status"], "pending");
    assert_eq!(request.get("receipt"), None);

    approver.approve(&request).await.expect(200);
    let repeated = retrying.post("/approvals", call_with_attempt("write", "b")).await.expect(200);
    assert!(repeated["receipt"].is_string());
    assert_eq!(bot.show(&request).await.get("receipt"), None);
}

#[tokio::test]
async fn a_submit_needs_the_agent_role_and_a_permitted_namespace() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.put("/principals/bot", json!({"roles": ["agent"], "namespaces": ["prod/*"]})).await.expect(200);

    approver.post("/approvals", deploy()).await.expect_error(403, "forbidden");
    bot.post("/approvals", deploy()).await.expect_error(403, "forbidden");
    bot.post("/approvals", json!({"action": "deploy", "namespace": "prod/web"})).await.expect(201);
}

#[tokio::test]
async fn an_agent_id_must_be_one_that_the_principal_may_act_as() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.put("/principals/bot", json!({"roles": ["agent"], "acts_as": ["ai:worker*"]})).await.expect(200);

    let request = bot.with_header("x-agent-id", "AI:Worker-1").submit(deploy()).await;
    assert_fields(&request, json!({"agent_id": "AI:Worker-1", "requested_by": "bot"}));

    for agent_id in ["admin", "", "host:laptop", "HOST:laptop"] {
        let reply = bot.with_header("x-agent-id", agent_id).post("/approvals", deploy()).await;
        reply.expect_error(403, "agent_id_refused");
    }
    approver.with_header("x-agent-id", "Host:x").get("/pending").await.expect_error(403, "agent_id_refused");
}

#[tokio::test]
async fn an_agent_id_changes_neither_what_a_principal_sees_nor_who_votes() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = admin.submit(deploy()).await;

    let bot_as_admin = bot.with_header("x-agent-id", "admin");
    bot_as_admin.get(&request_path(&request, "")).await.expect_error(404, "not_found");

    let vote = approver.with_header("x-agent-id", "ai:dashboard@host").approve(&request).await;
    assert_eq!(vote.expect(200)["decided_by"], "approver1");
}
