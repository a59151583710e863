//! Suspending and resuming agents.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_suspension_survives_a_crash_and_ends_only_when_an_owner_resumes_the_agent() {
    let Fixture { mut node, admin, bot, approver } = Fixture::start().await;
    let operator = admin.create_principal("ops", "operator").await;
    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);

    let state =
        operator.post_signed("/principals/bot/suspend", json!({"reason": "It loops"})).await.expect(200);
    assert_eq!(state, json!({"principal": "bot", "suspended": true}));
    node.crash_and_restart().await;

    bot.post("/approvals", deploy()).await.expect_error(403, "suspended");
    bot.consume(&request, "a").await.expect_error(403, "suspended");
    assert_eq!(bot.show(&request).await["status"], "approved");
    assert_eq!(bot.get("/me").await.expect(200)["suspended"], true);
    let list = approver.get("/suspensions").await.expect(200);
    assert_fields(&list["suspensions"][0], json!({"principal": "bot", "by": "ops", "reason": "It loops"}));

    operator.post_signed("/principals/bot/resume", json!({})).await.expect_error(403, "forbidden");
    admin.post_signed("/principals/bot/resume", json!({})).await.expect(200);
    bot.consume(&request, "a").await.expect(200);
    assert_contains(&node.verified_audit_log(&admin).await, "PRINCIPAL_SUSPENDED");
}

#[tokio::test]
async fn a_submit_that_won_before_the_suspension_still_gets_its_receipt() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    admin.set_policy(ALLOW_ALL_POLICY).await;
    let submit = async |attempt: &str| {
        bot.with_idempotency_key("k").post("/approvals", merged(&deploy(), json!({"attempt": attempt}))).await
    };
    let receipt = submit("a").await.expect(201)["receipt"].take();

    admin.post_signed("/suspend", json!({})).await.expect(200);

    assert_eq!(submit("a").await.expect(200)["receipt"], receipt);
    submit("b").await.expect_error(403, "suspended");
    bot.with_idempotency_key("k").post("/approvals", deploy()).await.expect_error(403, "suspended");
}

#[tokio::test]
async fn a_suspension_must_be_signed() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;

    admin.post("/suspend", json!({})).await.expect_error(401, "signature_required");

    bot.submit(deploy()).await;
}

#[tokio::test]
async fn an_approved_request_returns_to_pending_when_its_only_vote_is_revoked() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);
    let mut stream = admin.subscribe().await;

    admin.delete(&approver.credential_path().await).await.expect(204);

    assert_fields(
        &stream.next().await.unwrap().data,
        json!({"pending_id": request["id"], "status": "pending"}),
    );
    bot.consume(&request, "a").await.expect_error(409, "quorum_lost");
    admin.approve(&request).await.expect(200);
    bot.consume(&request, "a").await.expect(200);
}
