//! Consume, the receipt, and the ways in which a request ends.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use ed25519_dalek::{Signature, VerifyingKey};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;

#[tokio::test]
async fn of_64_racing_consumes_one_wins() {
    let Cast { bot, approver, node: _node, .. } = Cast::start().await;
    let attempts: Vec<_> = (0..64).map(|number| format!("attempt-{number}")).collect();
    // The later rounds have their connections open, and so arrive closer together.
    for _ in 0..3 {
        let request = bot.submit(deploy()).await;
        approver.approve(&request).await.expect(200);
        let mut answers = join_all(
            attempts.iter().map(async |attempt: &String| settled(|| bot.consume(&request, attempt)).await),
        )
        .await;
        answers.sort_by_key(|answer| answer.status);
        assert!(answers.remove(0).expect(200)["receipt"].is_string());
        for lost in answers {
            assert_eq!(lost.refused(409, "already_consumed")["status"], "consumed");
        }
    }
}

#[tokio::test]
async fn a_consume_that_races_a_veto_and_a_cancel_leaves_one_winner() {
    let Cast { bot, approver, node: _node, .. } = Cast::start().await;
    let race = async |_| {
        let request = bot.submit(deploy()).await;
        approver.approve(&request).await.expect(200);
        let cancel = path_of(&request, "/cancel");
        let answers = tokio::join!(
            approver.deny(&request, "no"),
            bot.consume(&request, "a"),
            bot.post(&cancel, json!({}))
        );
        let status = bot.show(&request).await["status"].clone();
        for (answer, makes) in <[_; 3]>::from(answers).into_iter().zip(["denied", "consumed", "cancelled"]) {
            assert_eq!(
                answer.expect(if status == makes { 200 } else { 409 })["status"].as_str().unwrap_or(makes),
                status
            );
        }
    };
    join_all((0..16).map(race)).await;
}

#[tokio::test]
async fn a_receipt_is_for_the_approved_call_and_verifies_under_the_tenants_key() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let request = bot.submit(json!({"action": "pay", "arguments": {"amount": 5}, "namespace": "prod"})).await;
    approver.approve(&request).await.expect(200);
    admin.consume(&request, "a").await.refused(403, "forbidden");
    for (field, other) in
        [("action", json!("Pay")), ("arguments", json!({"amount": 6})), ("namespace", json!(null))]
    {
        let mut changed = request.clone();
        changed[field] = other;
        assert_eq!(bot.consume(&changed, "a").await.refused(409, "digest_mismatch")["status"], "approved");
    }
    let consumed = bot.consume(&request, "a").await.expect(200);
    assert_has(
        &consumed,
        json!({"mode": "execute", "request": {"status": "consumed", "outcome": {"state": "unknown"}}}),
    );

    let receipt = text(&consumed["receipt"]);
    let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
    let (signed, signature) = receipt.rsplit_once('.').unwrap();
    let [header, claims] = <[_; 2]>::from(signed.split_once('.').unwrap())
        .map(|part| serde_json::from_slice::<Value>(&decode(part)).unwrap());
    let key = &bot.open("/api/v1/tenants/default/jwks.json").await.expect(200)["keys"][0];
    assert_has(&header, json!({"alg": "EdDSA", "kid": text(&key["kid"])}));
    let key = VerifyingKey::try_from(&decode(&text(&key["x"]))[..]).unwrap();
    key.verify_strict(signed.as_bytes(), &Signature::from_slice(&decode(signature)).unwrap()).unwrap();
    let issued = claims["iat"].as_u64().unwrap();
    assert_eq!(
        claims,
        json!({"iss": "default", "sub": "bot", "aud": "execute", "jti": request["id"], "action": "pay",
               "namespace": "prod", "digest": request["digest"], "salt": request["salt"], "attempt": "a",
               "approvers": ["approver1"], "iat": issued, "exp": issued + 300})
    );

    let outcome = path_of(&request, "/outcome");
    let report =
        |attempt, state| bot.post(&outcome, json!({"attempt": attempt, "state": state, "detail": "d"}));
    assert_eq!(bot.consume(&request, "a").await.expect(200)["receipt"], receipt);
    report("b", "failed").await.expect(409);
    report("a", "unknown").await.refused(400, "invalid");
    for _ in 0..2 {
        assert_eq!(
            report("a", "FAILED").await.expect(200)["outcome"],
            json!({"state": "failed", "detail": "d"})
        );
    }
    assert_eq!(report("a", "succeeded").await.expect(409)["status"], "consumed");
    bot.consume(&request, "a").await.refused(409, "already_consumed");
}

#[tokio::test]
async fn consume_judges_by_todays_voters_and_policy() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let (request, mut stream) = (bot.submit(deploy()).await, bot.stream().await);
    approver.approve(&request).await.expect(200);
    admin.set_policy(TWO_VOTES).await;
    assert_eq!(bot.consume(&request, "a").await.refused(409, "quorum_lost")["status"], "pending");
    let back = json!({"drifted": true, "expires_at": request["expires_at"], "quorum": {"required": 2, "received": 1}});
    assert_has(&bot.show(&request).await, back);
    stream.expect("approval_decided").await;
    stream.expect("approval_requested").await;

    admin.approve(&request).await.expect(200);
    let credential = text(&approver.get("/me").await.expect(200)["credential"]);
    admin.delete(&format!("/principals/approver1/credentials/{credential}")).await.expect(204);
    bot.consume(&request, "a").await.refused(409, "quorum_lost");

    admin.credential("approver1").await.approve(&request).await.expect(200);
    admin.set_policy("[default]\neffect = \"deny\"").await;
    assert_eq!(bot.consume(&request, "a").await.refused(409, "not_approved")["status"], "denied");
}

#[tokio::test]
async fn an_approval_to_simulate_releases_only_a_simulation() {
    let Cast { bot, approver, node: _node, .. } = Cast::start().await;
    let request = bot.submit(deploy()).await;
    approver.decide(&request, json!({"decision": "approve", "mode": "simulate"})).await.expect(200);
    assert_eq!(bot.consume(&request, "a").await.refused(409, "simulate_only")["status"], "approved");
    let body = json!({"attempt": "a", "action": "deploy", "mode": "simulate"});
    assert_eq!(bot.post(&path_of(&request, "/consume"), body).await.expect(200)["mode"], "simulate");
    bot.consume(&request, "a").await.refused(409, "already_consumed");
}

#[tokio::test]
async fn a_request_is_cancelled_by_its_agent_an_operator_or_the_end_of_its_session() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let cancel = path_of(&bot.submit(deploy()).await, "/cancel");
    approver.post(&cancel, json!({})).await.refused(403, "forbidden");
    let cancelled =
        admin.principal("ops", &["operator"]).await.post(&cancel, json!({"reason": "freeze"})).await;
    assert_has(
        &cancelled.expect(200),
        json!({"status": "cancelled", "decided_by": "ops", "reason": "freeze"}),
    );
    let again = Answer::of(bot.request(Method::POST, &cancel)).await;
    assert_eq!(again.refused(409, "not_pending")["status"], "cancelled");

    let call = json!({"action": "edit", "session": "run 7/é"});
    let (remembered, neighbours) = (bot.submit(call.clone()).await, admin.submit(call.clone()).await);
    // More than one step of the state machine cancels.
    burst(&bot, &call, 260).await;
    approver.decide(&remembered, json!({"decision": "approve", "remember": "session"})).await.expect(200);
    assert_eq!(bot.submit(call.clone()).await["status"], "approved");
    bot.submit(deploy()).await;
    settled(|| Answer::of(bot.request(Method::DELETE, "/sessions/run%207%2F%C3%A9"))).await.expect(204);
    let counts = json!({"counts": {"pending": 1, "approved": 0, "cancelled": 263}});
    assert_has(&bot.get("/approvals?limit=1").await.expect(200), counts);
    assert_eq!(admin.show(&neighbours).await["status"], "pending");
    assert_eq!(bot.submit(call).await["status"], "pending");
}
