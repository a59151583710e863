//! Voting, through `POST /approvals/{id}` and `POST /approvals/batch`.

use serde_json::{Value, json};

use crate::harness::*;

/// A signed vote, as an entry of a batch.
fn batch_entry(voter: &ApiClient, request: &Value, decision: &str) -> Value {
    let body = json!({"decision": decision}).to_string();
    let signature = voter.sign_vote(request, &body);
    json!({"id": request["id"], "timestamp": signature.timestamp, "signature": signature.value, "body": body})
}

async fn send_batch(voter: &ApiClient, entries: &[Value]) -> Reply {
    voter.post("/approvals/batch", json!({"decisions": entries})).await
}

#[tokio::test]
async fn a_quorum_of_two_out_of_three_is_met_by_the_second_vote() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let second_approver = admin.create_principal("approver2", "approver").await;
    admin.create_principal("approver3", "approver").await;
    admin.set_policy(&format!("{TWO_VOTES_POLICY}roles = [\"approver\"]")).await;
    let request = bot.submit(deploy()).await;
    assert_fields(&request["quorum"], json!({"required": 2, "eligible": 3, "roles": ["approver"]}));

    assert_eq!(
        approver.approve(&request).await.expect(200),
        json!({"id": request["id"], "status": "pending", "approved": false, "rejected": false,
               "decided_by": null, "remember": "once", "votes": 1, "quorum": 2})
    );
    assert_eq!(
        second_approver.approve(&request).await.expect(200),
        json!({"id": request["id"], "status": "approved", "approved": true, "rejected": false,
               "decided_by": "approver2", "remember": "once", "votes": 2, "quorum": 2})
    );

    let approved = bot.show(&request).await;
    assert_eq!(column(&approved["votes"], "by"), ["approver1", "approver2"]);
    assert_eq!(millis(&approved["expires_at"]) - millis(&approved["decided_at"]), 3_600_000);
    bot.consume(&request, "a").await.expect(200);
}

#[tokio::test]
async fn a_principal_has_one_vote_whatever_credentials_and_agent_ids_it_uses() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.create_principal("approver2", "approver").await;
    admin.set_policy(TWO_VOTES_POLICY).await;
    let request = bot.submit(deploy()).await;
    let same_person = [
        approver.with_header("x-agent-id", "ai:one"),
        approver.with_header("x-agent-id", "approver2"),
        admin.issue_credential("approver1").await,
        approver.enrol_device("approver1").await,
    ];

    let race = Race::run(same_person.iter().map(|voter| voter.approve(&request))).await;

    assert_fields(&race.winner.expect(200), json!({"status": "pending", "votes": 1}));
    for loser in race.losers {
        assert_eq!(loser.expect_error(409, "already_voted")["status"], "pending");
    }
    assert_eq!(column(&bot.show(&request).await["votes"], "by"), ["approver1"]);
    bot.consume(&request, "a").await.expect_error(409, "not_approved");
}

#[tokio::test]
async fn the_checks_on_a_vote_run_in_a_fixed_order() {
    let Fixture { admin, bot, approver, node } = Fixture::start().await;
    let viewer = admin.create_principal("viewer", "viewer").await;
    let wrong_key = ApiClient::new(&node.url, "wrong");
    let denied = bot.submit(deploy()).await;
    approver.deny(&denied, "no").await.expect(200);
    let admins_request = admin.submit(deploy()).await;
    let unknown = json!({"id": "no-such-id"});
    let malformed = json!({"decision": "maybe"});
    let wrong_digest = json!({"decision": "approve", "digest": "0".repeat(64)});

    // Each vote would also fail the checks that come after the one that refuses it.
    wrong_key.post(&request_path(&unknown, ""), malformed.clone()).await.expect_error(401, "unauthenticated");
    bot.post(&request_path(&unknown, ""), malformed.clone()).await.expect_error(401, "signature_required");
    bot.vote(&unknown, malformed).await.expect_error(400, "invalid");

    let not_visible = bot.vote(&admins_request, wrong_digest.clone()).await.expect_error(404, "not_found");
    assert_eq!(bot.vote(&unknown, wrong_digest.clone()).await.json, not_visible);

    bot.vote(&denied, wrong_digest.clone()).await.expect_error(403, "self_approval");
    admin.approve(&admins_request).await.expect_error(403, "self_approval");
    viewer.vote(&denied, wrong_digest.clone()).await.expect_error(403, "not_eligible");
    let mismatch = approver.vote(&denied, wrong_digest).await.expect_error(409, "digest_mismatch");
    assert_eq!(mismatch["status"], "denied");
    assert_eq!(approver.approve(&denied).await.expect_error(409, "not_pending")["status"], "denied");
    assert_fields(&admin.show(&admins_request).await, json!({"status": "pending", "votes": []}));
}

#[tokio::test]
async fn a_refused_vote_cannot_be_replayed_once_its_voter_is_eligible() {
    let node = Node::start().await;
    let admin = node.admin();
    let viewer = admin.create_principal("viewer", "viewer").await;
    let request = admin.submit(deploy()).await;
    let signature = viewer.sign_vote(&request, APPROVE);

    viewer.send_vote(&request, APPROVE, &signature).await.expect_error(403, "not_eligible");
    admin.put("/principals/viewer", json!({"roles": ["approver"]})).await.expect(200);
    viewer.send_vote(&request, APPROVE, &signature).await.expect_error(401, "signature_replay");

    assert_fields(&admin.show(&request).await, json!({"status": "pending", "votes": []}));
}

#[tokio::test]
async fn a_malformed_vote_is_refused_with_its_cause() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = bot.submit(deploy()).await;

    for (body, cause) in [
        (json!({}), "decision"),
        (json!({"decision": "approve_execute", "mode": "simulate"}), "mode"),
        (json!({"decision": "deny", "mode": "execute"}), "mode"),
        (json!({"decision": "approve", "valid_for": 3601}), "3600"),
        (json!({"decision": "approve", "remember": "always"}), "forever"),
        (json!({"decision": "approve", "note": ""}), "note"),
    ] {
        approver.vote(&request, body).await.expect_error_containing(400, "invalid", cause);
    }

    let device = admin.enrol_device("approver1").await;
    device
        .vote(&request, json!({"decision": "approve"}))
        .await
        .expect_error_containing(400, "invalid", "digest");
}

#[tokio::test]
async fn a_vote_is_stored_with_the_exact_bytes_that_were_signed() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    let device = admin.enrol_device("approver1").await;
    let digest = &request["digest"];
    let body =
        format!("{{ \"decision\": \"Approve_Simulate\", \"digest\": {digest}, \"reason\": \"ok\" }}\n");
    let signature = device.sign_vote(&request, &body);

    device.send_vote(&request, &body, &signature).await.expect(200);

    let stored = bot.show(&request).await;
    assert_fields(&stored, json!({"status": "approved", "mode": "execute", "effective_mode": "simulate"}));
    let vote = &stored["votes"][0];
    assert_fields(
        vote,
        json!({"by": "approver1", "decision": "approve", "mode": "simulate", "reason": "ok", "counts": true}),
    );
    assert_fields(
        &vote["evidence"],
        json!({
            "timestamp": signature.timestamp, "signature": signature.value, "body": body,
            "issued_by": "admin",
        }),
    );
    assert!(vote["evidence"]["public_key"].is_string());
}

#[tokio::test]
async fn an_approver_can_deny_a_request_that_they_approved_until_it_is_consumed() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    approver.enrol_device("approver1").await.approve(&request).await.expect(200);

    assert_eq!(approver.deny(&request, "on second thought").await.expect(200)["rejected"], true);

    bot.consume(&request, "a").await.expect_error_containing(409, "not_approved", "on second thought");
}

#[tokio::test]
async fn each_entry_of_a_batch_succeeds_or_fails_independently() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let first = bot.submit(deploy()).await;
    let second = bot.submit(deploy()).await;
    let third = bot.submit(deploy()).await;
    let approval = batch_entry(&approver, &first, "approve");
    let signed_for_another = merged(&batch_entry(&approver, &second, "approve"), json!({"id": third["id"]}));
    let entries = [
        approval.clone(),
        signed_for_another,
        approval,
        batch_entry(&approver, &json!({"id": "nothing"}), "approve"),
        batch_entry(&approver, &second, "deny"),
        batch_entry(&approver, &second, "approve"),
    ];

    let batch = send_batch(&approver, &entries).await.expect(200);

    assert_eq!(batch["summary"], json!({"total": 6, "approved": 1, "denied": 1, "rejected": 4}));
    assert_eq!(batch["results"][0], json!({"id": first["id"], "ok": true, "status": "approved"}));
    assert_eq!(
        json!(column(&batch["results"], "code")),
        json!([null, "bad_signature", "signature_replay", "not_found", null, "not_pending"])
    );
    assert_fields(&batch["results"][5], json!({"ok": false, "status": "denied"}));
    assert_eq!(bot.show(&third).await["status"], "pending");
}

#[tokio::test]
async fn a_batch_has_at_most_200_entries() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    let entries = vec![batch_entry(&approver, &request, "approve"); 201];

    send_batch(&approver, &entries).await.expect_error_containing(400, "invalid", "200");
    assert_eq!(bot.show(&request).await["status"], "pending");

    let batch = send_batch(&approver, &entries[..200]).await.expect(200);
    assert_eq!(batch["summary"], json!({"total": 200, "approved": 1, "denied": 0, "rejected": 199}));
}
