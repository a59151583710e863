//! Grants, and remembered decisions.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;

const REFUNDS: &str = "[[rule]]\nname = \"refunds\"\naction = \"refund\"\namount = \"arguments.amount\"\nshape = [\"customer\"]\n";

fn refund(customer: &str, amount: u64) -> Value {
    json!({"action": "refund", "arguments": {"customer": customer, "amount": amount}})
}

async fn grant(by: &Caller, mut spec: Value) -> Answer {
    (spec["principal"], spec["expires_at"]) = (json!("bot"), json!(in_seconds(3600)));
    by.signed(Method::POST, "/grants", &spec.to_string()).await
}

#[tokio::test]
async fn two_hundred_racing_submits_get_exactly_the_ten_calls_of_a_grant() {
    let Cast { mut node, bot, approver, .. } = Cast::start().await;
    let made = grant(&approver, json!({"rule": "default", "max_calls": 10})).await.expect(201);
    assert_has(&made, json!({"status": "active", "effect": "allow", "used_calls": 0, "used_total": 0}));
    let requests = burst(&bot, &deploy(), 200).await;
    let by_grant = json!(format!("grant:{}", text(&made["id"])));
    let with = |status, by: &Value| {
        requests.iter().filter(|it| it["status"] == status && it["decided_by"] == *by).count()
    };
    assert_eq!([with("approved", &by_grant), with("pending", &Value::Null)], [10, 190]);

    node.kill();
    node.resume().await;
    assert_eq!(bot.submit(deploy()).await["status"], "pending");
    assert_has(
        &approver.get("/grants").await.expect(200)["grants"][0],
        json!({"id": made["id"], "used_calls": 10}),
    );
}

#[tokio::test]
async fn a_total_counts_a_retried_submit_once_and_a_revoked_grant_releases_nothing() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy(REFUNDS).await;
    assert_refused(
        grant(&approver, json!({"rule": "default", "max_total": 1})).await,
        400,
        "invalid",
        "amount",
    );
    grant(&bot, json!({"rule": "refunds"})).await.expect(403);
    let made = grant(&approver, json!({"rule": "refunds", "max_total": 100})).await.expect(201);
    let (path, keyed) = (format!("/grants/{}", text(&made["id"])), bot.header("idempotency-key", "k"));
    let retried = join_all((0..8).map(|_| keyed.post("/approvals", refund("c1", 10)))).await;
    burst(&bot, &refund("c1", 30), 20).await;
    assert_has(&approver.get(&path).await.expect(200), json!({"used_calls": 4, "used_total": 100}));

    approver.delete(&path).await.expect(204);
    bot.consume(&retried[0].json, "a").await.refused(409, "quorum_lost");
}

#[tokio::test]
async fn a_remembered_approval_covers_no_more_than_was_approved() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy(REFUNDS).await;
    let remember = async |call, decision| {
        let decided = approver
            .decide(&bot.submit(call).await, json!({"decision": decision, "remember": "forever"}))
            .await;
        assert_eq!(decided.expect(200)["remember"], "forever");
    };
    let edit = |path| json!({"action": "edit", "arguments": {"path": path}});
    remember(edit("a"), "approve").await;
    remember(edit("secrets"), "deny").await;
    remember(refund("c1", 50), "approve").await;
    remember(deploy(), "approve_simulate").await;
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
    assert_eq!(admin.submit(edit("a")).await["status"], "pending");
    let effects = super::lists::paged(&approver, "/grants?limit=3", "grants", "effect").await;
    assert_eq!(["allow", "deny"].map(|effect| effects.iter().filter(|it| *it == effect).count()), [3, 1]);
}

#[tokio::test]
async fn a_grant_under_a_rule_for_two_waits_for_the_second() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy(TWO_VOTES).await;
    let proposed = grant(&approver, json!({"rule": "default"})).await.expect(202);
    assert_has(
        &proposed,
        json!({"status": "pending", "approval": {"quorum": {"required": 2, "received": 1}}}),
    );
    assert_eq!(bot.submit(deploy()).await["status"], "pending");
    assert_has(
        &admin.approve(&proposed["approval"]).await.expect(200),
        json!({"status": "consumed", "approved": true}),
    );
    bot.consume(&bot.submit(deploy()).await, "a").await.expect(200);
}
