//! Grants and remembered decisions.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::submit_burst;
use crate::harness::*;

const REFUNDS_POLICY: &str = r#"
[[rule]]
name = "refunds"
action = "refund"
amount = "arguments.amount"
shape = ["customer"]
"#;

fn refund(customer: &str, amount: u64) -> Value {
    json!({"action": "refund", "arguments": {"customer": customer, "amount": amount}})
}

/// Creates a grant for `bot` that lasts an hour.
async fn create_grant(grantor: &ApiClient, spec: Value) -> Reply {
    let spec = merged(&spec, json!({"principal": "bot", "expires_at": seconds_from_now(3600)}));
    grantor.post_signed("/grants", spec).await
}

fn grant_path(grant: &Value) -> String {
    format!("/grants/{}", id_of(grant))
}

#[tokio::test]
async fn a_grant_approves_exactly_its_number_of_calls_despite_a_race_and_a_crash() {
    let Fixture { mut node, bot, approver, .. } = Fixture::start().await;
    let grant = create_grant(&approver, json!({"rule": "default", "max_calls": 10})).await.expect(201);
    assert_fields(&grant, json!({"status": "active", "effect": "allow", "used_calls": 0, "used_total": 0}));

    let requests = submit_burst(&bot, &deploy(), 200).await;
    let count = |status: &str, decided_by: Value| {
        requests
            .iter()
            .filter(|request| request["status"] == status && request["decided_by"] == decided_by)
            .count()
    };
    assert_eq!(count("approved", format!("grant:{}", id_of(&grant)).into()), 10);
    assert_eq!(count("pending", Value::Null), 190);

    node.crash_and_restart().await;
    assert_eq!(bot.submit(deploy()).await["status"], "pending");
    let list = approver.get("/grants").await.expect(200);
    assert_fields(&list["grants"][0], json!({"id": grant["id"], "used_calls": 10}));
}

#[tokio::test]
async fn a_grant_with_a_total_needs_a_rule_with_an_amount() {
    let Fixture { admin, approver, node: _node, .. } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;

    let reply = create_grant(&approver, json!({"rule": "default", "max_total": 1})).await;
    reply.expect_error_containing(400, "invalid", "amount");
}

#[tokio::test]
async fn an_agent_cannot_create_a_grant() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;

    create_grant(&bot, json!({"rule": "refunds"})).await.expect(403);
}

#[tokio::test]
async fn a_retried_submit_counts_once_towards_a_grants_total() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;
    let grant = create_grant(&approver, json!({"rule": "refunds", "max_total": 100})).await.expect(201);

    let retrying = bot.with_idempotency_key("k");
    join_all((0..8).map(|_| retrying.post("/approvals", refund("c1", 10)))).await;
    submit_burst(&bot, &refund("c1", 30), 20).await;

    let used = approver.get(&grant_path(&grant)).await.expect(200);
    assert_fields(&used, json!({"used_calls": 4, "used_total": 100}));
}

#[tokio::test]
async fn revoking_a_grant_stops_the_release_of_what_it_approved() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;
    let grant = create_grant(&approver, json!({"rule": "refunds", "max_total": 100})).await.expect(201);
    let request = bot.submit(refund("c1", 10)).await;
    assert_eq!(request["status"], "approved");

    approver.delete(&grant_path(&grant)).await.expect(204);

    bot.consume(&request, "a").await.expect_error(409, "quorum_lost");
}

#[tokio::test]
async fn a_remembered_decision_covers_no_more_than_what_was_voted_on() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;
    let edit = |path| json!({"action": "edit", "arguments": {"path": path}});

    for (call, decision) in [
        (edit("a"), "approve"),
        (edit("secrets"), "deny"),
        (refund("c1", 50), "approve"),
        (deploy(), "approve_simulate"),
    ] {
        let request = bot.submit(call).await;
        let vote = approver.vote(&request, json!({"decision": decision, "remember": "forever"})).await;
        assert_eq!(vote.expect(200)["remember"], "forever");
    }

    for (call, status) in [
        (edit("a"), "approved"),
        (edit("b"), "pending"),
        (edit("secrets"), "denied"),
        (json!({"action": "edit", "arguments": {"path": "a"}, "namespace": "prod"}), "pending"),
        (refund("c1", 50), "approved"),
        (refund("c1", 5), "approved"),
        (refund("c1", 51), "pending"),
        (refund("c2", 5), "pending"),
        (json!({"action": "deploy", "mode": "simulate"}), "approved"),
        (deploy(), "pending"),
    ] {
        assert_eq!(bot.submit(call.clone()).await["status"], status, "{call}");
    }
    assert_eq!(admin.submit(edit("a")).await["status"], "pending", "the same call by another principal");

    let mut effects = approver.read_all_pages("/grants?limit=3", "grants", "effect").await;
    effects.sort_by_key(string);
    assert_eq!(effects, ["allow", "allow", "allow", "deny"]);
}

#[tokio::test]
async fn a_grant_needs_as_many_votes_as_its_rule() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(TWO_VOTES_POLICY).await;

    let grant = create_grant(&approver, json!({"rule": "default"})).await.expect(202);
    assert_fields(
        &grant,
        json!({"status": "pending", "approval": {"quorum": {"required": 2, "received": 1}}}),
    );
    assert_eq!(bot.submit(deploy()).await["status"], "pending");

    let second_vote = admin.approve(&grant["approval"]).await.expect(200);
    assert_fields(&second_vote, json!({"status": "consumed", "approved": true}));
    let request = bot.submit(deploy()).await;
    bot.consume(&request, "a").await.expect(200);
}

#[tokio::test]
async fn an_approver_sees_a_wider_grant_that_reaches_their_namespace_but_cannot_revoke_it() {
    let Fixture { admin, approver, node: _node, .. } = Fixture::start().await;
    let wide = create_grant(&approver, json!({"rule": "default", "namespace": "prod/*"})).await.expect(201);
    create_grant(&approver, json!({"rule": "default", "namespace": "dev/*"})).await.expect(201);
    admin.put("/principals/eu", json!({"roles": ["approver"], "namespaces": ["prod/eu"]})).await.expect(201);
    let narrow = admin.issue_credential("eu").await;

    assert_eq!(column(&narrow.get("/grants").await.expect(200)["grants"], "id"), [wide["id"].clone()]);
    narrow.delete(&grant_path(&wide)).await.expect(403);
}

#[tokio::test]
async fn a_grant_says_what_it_decided_why_it_covers_nothing_and_who_revoked_it() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let grant = create_grant(&approver, json!({"rule": "default"})).await.expect(201);
    let covered = bot.submit(deploy()).await;
    admin.submit(deploy()).await;

    let decided = admin.list_requests(&format!("grant={}", id_of(&grant))).await;
    assert_eq!(column(&decided.into(), "id"), [covered["id"].clone()]);

    admin.put("/principals/approver1", json!({"roles": ["viewer"]})).await.expect(200);
    assert_contains(&string(&admin.get(&grant_path(&grant)).await.expect(200)["obstacle"]), "quorum");

    admin.delete(&grant_path(&grant)).await.expect(204);
    assert_eq!(admin.get("/grants?ended=true").await.expect(200)["grants"][0]["revoked_by"], "admin");
    assert_eq!(admin.get("/grants?ended=false").await.expect(200)["grants"], json!([]));
}

#[tokio::test]
async fn a_test_call_gets_the_answer_of_a_real_one_and_uses_up_nothing() {
    let Fixture { admin, approver, node: _node, .. } = Fixture::start().await;
    admin.set_policy(REFUNDS_POLICY).await;
    let grant = create_grant(&approver, json!({"rule": "refunds", "max_calls": 1, "max_amount": 5}))
        .await
        .expect(201);
    let test = async |amount, fields| {
        let call = merged(&refund("c1", amount), json!({"requested_by": "bot"}));
        admin.post("/policy/test", merged(&call, fields)).await.expect(200)
    };

    assert_eq!(test(5, json!({})).await["grant"]["id"], grant["id"]);
    assert_eq!(test(6, json!({})).await["grant"], Value::Null);
    assert_contains(&string(&test(5, json!({"requested_by": "approver1"})).await["refusal"]), "role agent");

    let under_changed_rule = test(5, json!({"policy": REFUNDS_POLICY.replace("customer", "card")})).await;
    assert_eq!(under_changed_rule["grant"], Value::Null);
    let preview = admin
        .build(reqwest::Method::POST, "/policy/preview")
        .body(REFUNDS_POLICY.replace("customer", "card"));
    assert_eq!(send(preview).await.expect(200)["ends_grants"], json!({"refunds": 1}));
    assert_eq!(admin.get(&grant_path(&grant)).await.expect(200)["used_calls"], 0);
}
