//! `POST /approvals/{id}` and `POST /approvals/batch`

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;

#[tokio::test]
async fn two_of_three_release_and_one_person_is_one_voter() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let (second, _third) = (
        admin.principal("approver2", &["approver"]).await,
        admin.principal("approver3", &["approver"]).await,
    );
    admin.set_policy(&format!("{TWO_VOTES}roles = [\"approver\"]")).await;
    let request = bot.submit(deploy()).await;
    assert_has(&request["quorum"], json!({"required": 2, "eligible": 3, "roles": ["approver"]}));
    let selves = [
        approver.header("x-agent-id", "ai:one"),
        approver.header("x-agent-id", "approver2"),
        admin.credential("approver1").await,
        approver.device("approver1").await,
    ];
    let mut votes = join_all(selves.iter().map(|voter| voter.approve(&request))).await;
    votes.sort_by_key(|vote| vote.status);
    assert_eq!(
        votes.remove(0).expect(200),
        json!({"id": request["id"], "status": "pending", "approved": false, "rejected": false,
               "decided_by": null, "remember": "once", "votes": 1, "quorum": 2})
    );
    votes.into_iter().for_each(|vote| assert_eq!(vote.refused(409, "already_voted")["status"], "pending"));
    bot.consume(&request, "a").await.refused(409, "not_approved");

    assert_eq!(
        second.approve(&request).await.expect(200),
        json!({"id": request["id"], "status": "approved", "approved": true, "rejected": false,
               "decided_by": "approver2", "remember": "once", "votes": 2, "quorum": 2})
    );
    let approved = bot.show(&request).await;
    assert_eq!(column(&approved["votes"], "by"), ["approver1", "approver2"]);
    assert_eq!(millis(&approved["expires_at"]) - millis(&approved["decided_at"]), 3_600_000);
    bot.consume(&request, "a").await.expect(200);
}

#[tokio::test]
async fn a_vote_is_checked_in_order_and_spends_its_signature_when_refused() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let viewer = admin.principal("viewer", &["viewer"]).await;
    let (request, own) = (bot.submit(deploy()).await, admin.submit(deploy()).await);
    approver.deny(&request, "no").await.expect(200);
    let (unknown, wrong) =
        (json!({"id": "no-such-id"}), json!({"decision": "approve", "digest": "0".repeat(64)}));
    let bad = json!({"decision": "maybe"});

    // Each vote also has every fault that is checked later.
    Caller::new(&bot.url, "wrong")
        .post(&path_of(&unknown, ""), bad.clone())
        .await
        .refused(401, "unauthenticated");
    bot.post(&path_of(&unknown, ""), bad.clone()).await.refused(401, "signature_required");
    bot.decide(&unknown, bad).await.refused(400, "invalid");
    let hidden = bot.decide(&own, wrong.clone()).await.refused(404, "not_found");
    assert_eq!(bot.decide(&unknown, wrong.clone()).await.json, hidden);
    bot.decide(&request, wrong.clone()).await.refused(403, "self_approval");
    admin.approve(&own).await.refused(403, "self_approval");
    viewer.decide(&request, wrong.clone()).await.refused(403, "not_eligible");
    assert_eq!(approver.decide(&request, wrong).await.refused(409, "digest_mismatch")["status"], "denied");
    assert_eq!(approver.approve(&request).await.refused(409, "not_pending")["status"], "denied");

    let body = r#"{"decision":"approve"}"#;
    let signature = viewer.sign("POST", &text(&own["id"]), body);
    let vote = || Answer::of(viewer.carrying(Method::POST, &path_of(&own, ""), body, &signature));
    vote().await.refused(403, "not_eligible");
    admin.put("/principals/viewer", json!({"roles": ["approver"]})).await.expect(200);
    vote().await.refused(401, "signature_replay");
    assert_has(&admin.show(&own).await, json!({"status": "pending", "votes": []}));
}

#[tokio::test]
async fn a_decision_is_read_strictly_and_keeps_its_evidence() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let (request, device) = (bot.submit(deploy()).await, admin.device("approver1").await);
    for (body, words) in [
        (json!({}), "decision"),
        (json!({"decision": "approve_execute", "mode": "simulate"}), "mode"),
        (json!({"decision": "deny", "mode": "execute"}), "mode"),
        (json!({"decision": "approve", "valid_for": 3601}), "3600"),
        (json!({"decision": "approve", "remember": "always"}), "forever"),
        (json!({"decision": "approve", "note": ""}), "note"),
    ] {
        assert_refused(approver.decide(&request, body).await, 400, "invalid", words);
    }
    assert_refused(device.decide(&request, json!({"decision": "approve"})).await, 400, "invalid", "digest");

    let body = format!(
        "{{ \"decision\": \"Approve_Simulate\", \"digest\": {}, \"reason\": \"ok\" }}\n",
        request["digest"]
    );
    let signature = device.sign("POST", &text(&request["id"]), &body);
    Answer::of(device.carrying(Method::POST, &path_of(&request, ""), &body, &signature)).await.expect(200);
    let shown = bot.show(&request).await;
    assert_has(&shown, json!({"status": "approved", "mode": "execute", "effective_mode": "simulate"}));
    assert_has(
        &shown["votes"][0],
        json!({"by": "approver1", "decision": "approve", "mode": "simulate", "reason": "ok", "counts": true,
               "evidence": {"timestamp": signature.0, "signature": signature.1, "body": body, "issued_by": "admin"}}),
    );
    assert!(shown["votes"][0]["evidence"]["public_key"].is_string());

    assert_has(&approver.deny(&request, "on second thought").await.expect(200), json!({"rejected": true}));
    assert_refused(bot.consume(&request, "a").await, 409, "not_approved", "on second thought");
}

#[tokio::test]
async fn the_entries_of_a_batch_succeed_or_fail_alone() {
    let Cast { bot, approver, node: _node, .. } = Cast::start().await;
    let requests = join_all((0..3).map(|_| bot.submit(deploy()))).await;
    let ids: Vec<_> = requests.iter().map(|request| text(&request["id"])).collect();
    let entry = |id: &str, signed_for: &str, decision: &str| {
        let body = json!({"decision": decision}).to_string();
        let (timestamp, signature) = approver.sign("POST", signed_for, &body);
        json!({"id": id, "timestamp": timestamp, "signature": signature, "body": body})
    };
    let first = entry(&ids[0], &ids[0], "approve");
    let decisions = [
        first.clone(),
        entry(&ids[2], &ids[1], "approve"),
        first.clone(),
        entry("nothing", "nothing", "approve"),
        entry(&ids[1], &ids[1], "deny"),
        entry(&ids[1], &ids[1], "approve"),
    ];
    let reply = approver.post("/approvals/batch", json!({"decisions": decisions})).await.expect(200);
    assert_eq!(reply["summary"], json!({"total": 6, "approved": 1, "denied": 1, "rejected": 4}));
    assert_eq!(reply["results"][0], json!({"id": ids[0], "ok": true, "status": "approved"}));
    assert_eq!(
        json!(column(&reply["results"], "code")),
        json!([null, "bad_signature", "signature_replay", "not_found", null, "not_pending"])
    );
    assert_has(&reply["results"][5], json!({"ok": false, "status": "denied"}));

    let too_many = vec![entry(&ids[2], &ids[2], "approve"); 201];
    assert_refused(
        approver.post("/approvals/batch", json!({"decisions": too_many})).await,
        400,
        "invalid",
        "200",
    );
    assert_eq!(bot.show(&requests[2]).await["status"], "pending");
    let most = approver.post("/approvals/batch", json!({"decisions": too_many[1..]})).await.expect(200);
    assert_eq!(most["summary"], json!({"total": 200, "approved": 1, "denied": 0, "rejected": 199}));
}
