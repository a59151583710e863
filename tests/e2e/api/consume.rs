//! Consuming a request, its receipt and outcome, and cancelling it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use ed25519_dalek::VerifyingKey;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::{retry_while_busy, submit_burst};
use crate::harness::*;

/// Submits a call that has arguments and a namespace, and has it approved.
async fn approved_payment(bot: &ApiClient, approver: &ApiClient) -> Value {
    let request = bot.submit(json!({"action": "pay", "arguments": {"amount": 5}, "namespace": "prod"})).await;
    approver.approve(&request).await.expect(200);
    request
}

fn decode_base64(text: &str) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(text).unwrap()
}

#[tokio::test]
async fn exactly_one_of_64_racing_consumes_succeeds() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;

    // Later rounds reuse open connections, so their API calls arrive closer together.
    for _ in 0..3 {
        let request = approved_payment(&bot, &approver).await;
        let consume = async |number| {
            let attempt = format!("attempt-{number}");
            retry_while_busy(async || bot.consume(&request, &attempt).await).await
        };

        let race = Race::run((0..64).map(consume)).await;
        assert!(race.winner.expect(200)["receipt"].is_string());
        for loser in race.losers {
            assert_eq!(loser.expect_error(409, "already_consumed")["status"], "consumed");
        }
    }
}

#[tokio::test]
async fn exactly_one_of_a_racing_denial_consume_and_cancel_succeeds() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;

    let race = async |_| {
        let request = approved_payment(&bot, &approver).await;
        let (denial, consume, cancel) =
            tokio::join!(approver.deny(&request, "no"), bot.consume(&request, "a"), bot.cancel(&request));

        let final_status = string(&bot.show(&request).await["status"]);
        assert!(["denied", "consumed", "cancelled"].contains(&final_status.as_str()), "{final_status}");
        for (reply, status_if_won) in [(denial, "denied"), (consume, "consumed"), (cancel, "cancelled")] {
            let body = reply.expect(if final_status == status_if_won { 200 } else { 409 });
            // The reply to a successful consume is the only one with no top-level status.
            assert_eq!(body["status"].as_str().unwrap_or(status_if_won), final_status);
        }
    };
    join_all((0..16).map(race)).await;
}

#[tokio::test]
async fn only_the_requester_can_consume_and_only_with_the_approved_call() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = approved_payment(&bot, &approver).await;

    admin.consume(&request, "a").await.expect_error(403, "forbidden");
    for change in [json!({"action": "Pay"}), json!({"arguments": {"amount": 6}}), json!({"namespace": null})]
    {
        let error = bot.consume(&merged(&request, change), "a").await.expect_error(409, "digest_mismatch");
        assert_eq!(error["status"], "approved");
    }

    assert_fields(
        &bot.consume(&request, "a").await.expect(200),
        json!({"mode": "execute", "request": {"status": "consumed", "outcome": {"state": "unknown"}}}),
    );
}

#[tokio::test]
async fn a_receipt_is_a_jwt_for_the_call_signed_by_the_tenants_key() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let request = approved_payment(&bot, &approver).await;
    let receipt = string(&bot.consume(&request, "a").await.expect(200)["receipt"]);
    let (signed_part, signature) = receipt.rsplit_once('.').unwrap();
    let (header, claims) = signed_part.split_once('.').unwrap();

    let jwk = &bot.get_public("/api/v1/tenants/default/jwks.json").await.expect(200)["keys"][0];
    let key = VerifyingKey::try_from(decode_base64(&string(&jwk["x"])).as_slice()).unwrap();
    let signature = ed25519_dalek::Signature::from_slice(&decode_base64(signature)).unwrap();
    key.verify_strict(signed_part.as_bytes(), &signature).unwrap();

    let header: Value = serde_json::from_slice(&decode_base64(header)).unwrap();
    assert_fields(&header, json!({"alg": "EdDSA", "kid": string(&jwk["kid"])}));

    let claims: Value = serde_json::from_slice(&decode_base64(claims)).unwrap();
    let issued_at = claims["iat"].as_u64().unwrap();
    let expected = json!({
        "iss": "default", "sub": "bot", "aud": "execute", "jti": request["id"], "action": "pay",
        "namespace": "prod", "digest": request["digest"], "salt": request["salt"], "attempt": "a",
        "approvers": ["approver1"], "iat": issued_at, "exp": issued_at + 300,
    });
    assert_eq!(claims, expected);
}

#[tokio::test]
async fn a_retried_consume_gets_the_same_receipt_until_an_outcome_is_reported() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let request = approved_payment(&bot, &approver).await;

    let receipt = string(&bot.consume(&request, "a").await.expect(200)["receipt"]);
    assert_eq!(bot.consume(&request, "a").await.expect(200)["receipt"], receipt);

    let outcome = json!({"attempt": "a", "state": "failed"});
    bot.post(&request_path(&request, "/outcome"), outcome).await.expect(200);
    bot.consume(&request, "a").await.expect_error(409, "already_consumed");
}

#[tokio::test]
async fn the_consuming_attempt_reports_one_outcome_which_it_can_repeat_but_not_change() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let request = approved_payment(&bot, &approver).await;
    bot.consume(&request, "a").await.expect(200);
    let path = request_path(&request, "/outcome");
    let report = |attempt, state| bot.post(&path, json!({"attempt": attempt, "state": state, "detail": "d"}));

    report("b", "failed").await.expect(409);
    report("a", "unknown").await.expect_error(400, "invalid");
    for _ in 0..2 {
        let reported = report("a", "FAILED").await.expect(200);
        assert_eq!(reported["outcome"], json!({"state": "failed", "detail": "d"}));
    }
    assert_eq!(report("a", "succeeded").await.expect(409)["status"], "consumed");
}

#[tokio::test]
async fn a_stricter_policy_returns_an_approved_request_to_pending() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    let mut stream = bot.subscribe().await;
    approver.approve(&request).await.expect(200);

    admin.set_policy(TWO_VOTES_POLICY).await;

    assert_eq!(bot.consume(&request, "a").await.expect_error(409, "quorum_lost")["status"], "pending");
    assert_fields(
        &bot.show(&request).await,
        json!({"drifted": true, "expires_at": request["expires_at"], "quorum": {"required": 2, "received": 1}}),
    );
    stream.expect("approval_decided").await;
    stream.expect("approval_requested").await;
    admin.approve(&request).await.expect(200);
}

#[tokio::test]
async fn a_vote_stops_counting_when_its_credential_is_revoked() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(TWO_VOTES_POLICY).await;
    let request = approved_payment(&bot, &approver).await;
    admin.approve(&request).await.expect(200);

    admin.delete(&approver.credential_path().await).await.expect(204);

    bot.consume(&request, "a").await.expect_error(409, "quorum_lost");
    let new_credential = admin.issue_credential("approver1").await;
    new_credential.approve(&request).await.expect(200);
}

#[tokio::test]
async fn a_policy_that_now_denies_the_call_overrides_its_approval() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = approved_payment(&bot, &approver).await;

    admin.set_policy(DENY_ALL_POLICY).await;

    assert_eq!(bot.consume(&request, "a").await.expect_error(409, "not_approved")["status"], "denied");
}

#[tokio::test]
async fn an_approval_to_simulate_releases_only_a_simulation() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    approver.vote(&request, json!({"decision": "approve", "mode": "simulate"})).await.expect(200);

    assert_eq!(bot.consume(&request, "a").await.expect_error(409, "simulate_only")["status"], "approved");

    let simulation = json!({"attempt": "a", "action": "deploy", "mode": "simulate"});
    let consumed = bot.post(&request_path(&request, "/consume"), simulation).await.expect(200);
    assert_eq!(consumed["mode"], "simulate");
    bot.consume(&request, "a").await.expect_error(409, "already_consumed");
}

#[tokio::test]
async fn an_operator_can_cancel_a_request_but_an_approver_cannot() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let operator = admin.create_principal("ops", "operator").await;
    let request = bot.submit(deploy()).await;
    let path = request_path(&request, "/cancel");

    approver.cancel(&request).await.expect_error(403, "forbidden");
    let cancelled = operator.post(&path, json!({"reason": "freeze"})).await.expect(200);
    assert_fields(&cancelled, json!({"status": "cancelled", "decided_by": "ops", "reason": "freeze"}));

    let repeat_without_body = send(bot.build(Method::POST, &path)).await;
    assert_eq!(repeat_without_body.expect_error(409, "not_pending")["status"], "cancelled");
}

#[tokio::test]
async fn ending_a_session_cancels_its_requests_and_forgets_its_decisions() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let call = json!({"action": "edit", "session": "run 7/é"});
    let remembered = bot.submit(call.clone()).await;
    let of_another_principal = admin.submit(call.clone()).await;
    let of_another_session = bot.submit(deploy()).await;
    // These are more requests than one command of the state machine cancels.
    submit_burst(&bot, &call, 260).await;
    approver.vote(&remembered, json!({"decision": "approve", "remember": "session"})).await.expect(200);
    assert_eq!(bot.submit(call.clone()).await["status"], "approved");

    let end_session = async || send(bot.build(Method::DELETE, "/sessions/run%207%2F%C3%A9")).await;
    retry_while_busy(end_session).await.expect(204);

    let list = bot.get("/approvals?limit=1").await.expect(200);
    assert_fields(&list["counts"], json!({"pending": 1, "approved": 0, "cancelled": 262}));
    assert_eq!(admin.show(&of_another_principal).await["status"], "pending");
    assert_eq!(bot.show(&of_another_session).await["status"], "pending");
    assert_eq!(bot.submit(call).await["status"], "pending");
}
