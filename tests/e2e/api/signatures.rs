//! A signature is valid for one API call, once, and only while it is fresh.

use aws_lc_rs::hmac;
use countersign_core::Digest;
use countersign_core::base::signature::signed_bytes;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

fn approval_with_digest(request: &Value) -> String {
    json!({"decision": "approve", "digest": request["digest"]}).to_string()
}

async fn approve_at(voter: &ApiClient, request: &Value, timestamp: u64) -> Reply {
    let signature = voter.sign_at(timestamp, "POST", &id_of(request), APPROVE.as_bytes());
    voter.send_vote(request, APPROVE, &signature).await
}

/// The same signature, in different letter case and with padding where its encoding allows that.
fn respelled(signature: &Signature) -> Signature {
    let value = match signature.value.strip_prefix("ed25519=") {
        Some(base64) => format!("ED25519={base64}=="),
        None => signature.value.to_uppercase(),
    };
    Signature { timestamp: signature.timestamp, value }
}

#[tokio::test]
async fn a_votes_signature_covers_its_request_body_time_method_and_voter() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let device = approver.enrol_device("approver1").await;
    let other_request = bot.submit(deploy()).await;

    for voter in [approver, device] {
        let request = bot.submit(deploy()).await;
        let body = approval_with_digest(&request);
        let signature = voter.sign_vote(&request, &body);
        let other_time = Signature { timestamp: signature.timestamp + 1, ..signature.clone() };
        let other_method = voter.sign("PUT", &id_of(&request), &body);
        let malformed = Signature { value: "sha256=abc".into(), ..signature.clone() };

        for reply in [
            voter.send_vote(&other_request, &body, &signature).await,
            voter.send_vote(&request, &body.replace("approve", "deny"), &signature).await,
            voter.send_vote(&request, &format!("{body} "), &signature).await,
            voter.send_vote(&request, &body, &other_time).await,
            voter.send_vote(&request, &body, &other_method).await,
            voter.send_vote(&request, &body, &malformed).await,
            admin.send_vote(&request, &body, &signature).await,
        ] {
            reply.expect_error(401, "bad_signature");
        }

        assert_eq!(bot.show(&request).await["status"], "pending");
        voter.send_vote(&request, &body, &signature).await.expect(200);
    }
}

#[tokio::test]
async fn a_vote_cannot_be_replayed_in_a_race_or_after_a_crash() {
    let Fixture { mut node, bot, approver, .. } = Fixture::start().await;
    let device = approver.enrol_device("approver1").await;

    for voter in [approver, device] {
        let request = bot.submit(deploy()).await;
        let body = approval_with_digest(&request);
        let signature = voter.sign_vote(&request, &body);

        let race = Race::run((0..16).map(|_| voter.send_vote(&request, &body, &signature))).await;
        race.winner.expect(200);
        for loser in race.losers {
            loser.expect_error_containing(401, "signature_replay", "signature replay");
        }

        node.crash_and_restart().await;
        voter.send_vote(&request, &body, &respelled(&signature)).await.expect_error(401, "signature_replay");
    }
    assert_contains(&node.log(), "K10 approval rejected: signature replay");
}

#[tokio::test]
async fn an_administrative_signature_is_valid_once_for_its_method_and_path() {
    let Fixture { admin, node: _node, .. } = Fixture::start().await;
    let for_put = admin.sign("PUT", "/api/v1/principals/bot", "");
    let for_delete = admin.sign("DELETE", "/api/v1/principals/bot", "");
    let delete = |path, signature| admin.send_with_signature(Method::DELETE, path, "", signature);

    delete("/principals/bot", &for_put).await.expect_error(401, "bad_signature");
    delete("/principals/approver1", &for_delete).await.expect_error(401, "bad_signature");
    delete("/principals/bot?force=1", &for_delete).await.expect_error(400, "invalid");
    delete("/principals/bot", &for_delete).await.expect(204);

    admin.create_principal("bot", "agent").await;
    delete("/principals/bot", &for_delete).await.expect_error(401, "signature_replay");
}

/// The HMAC key is the SHA-256 of the secret, which a client may use as raw bytes or as hex text.
#[tokio::test]
async fn both_encodings_of_the_hmac_key_count_as_the_same_signature() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    let timestamp = now();
    let hex_key = hmac::Key::new(hmac::HMAC_SHA256, Digest::of(SECRET.as_bytes()).to_string().as_bytes());
    let mac = hmac::sign(&hex_key, &signed_bytes(timestamp, "POST", &id_of(&request), APPROVE.as_bytes()));
    let with_hex_key = Signature { timestamp, value: format!("sha256={}", hex::encode(mac)) };

    admin.send_vote(&request, APPROVE, &with_hex_key).await.expect(200);
    approve_at(&admin, &request, timestamp).await.expect_error(401, "signature_replay");
}

#[tokio::test]
async fn a_stale_or_future_signature_is_refused_with_the_nodes_time() {
    let Fixture { node, bot, approver, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;

    for (timestamp, code, cause) in [
        (now() - 302, "stale_signature", "stale signature"),
        (0, "stale_signature", "stale signature"),
        (now() + 160, "future_signature", "future-dated signature"),
        (now() * 1000, "future_signature", "future-dated signature"),
        (u64::MAX, "future_signature", "future-dated signature"),
    ] {
        let sent_at = now();
        let reply = approve_at(&approver, &request, timestamp).await;

        let tells_the_time = (sent_at..=now()).any(|second| reply.text.contains(&second.to_string()));
        assert!(tells_the_time, "{}", reply.text);
        reply.expect_error_containing(401, code, cause);
        assert_contains(&node.log(), &format!("K10 approval rejected: {cause}"));
    }
}

#[tokio::test]
async fn a_signature_within_the_allowed_clock_skew_is_accepted() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;

    for timestamp in [now() + 59, now() - 200] {
        let request = bot.submit(deploy()).await;
        approve_at(&approver, &request, timestamp).await.expect(200);
    }
}

#[tokio::test]
async fn a_configured_api_key_without_a_secret_cannot_sign() {
    let mut node = Node::new();
    node.configure(&format!("api_key = \"{API_KEY}\""));
    node.spawn_and_wait().await;
    let admin = node.admin();
    let request = admin.submit(deploy()).await;

    let unsigned = admin.post(&request_path(&request, ""), json!({"decision": "approve"})).await;
    unsigned.expect_error(401, "no_signing_key");
    for secret in ["", API_KEY] {
        let admin = admin.with_secret(secret);
        admin.approve(&request).await.expect_error(401, "no_signing_key");
        admin.put("/principals/other", json!({"roles": ["owner"]})).await.expect_error(401, "no_signing_key");
    }

    let log = node.log();
    let rejection = log.lines().find(|line| line.contains("K10 approval rejected")).unwrap();
    assert_contains(rejection, "no [hooks.subscription].hmac_secret configured");
}

#[tokio::test]
async fn a_nonce_lets_one_call_be_made_twice_in_a_second() {
    let Fixture { node, admin, .. } = Fixture::start().await;
    let timestamp = now();
    let body = r#"{"roles":["agent"]}"#;
    let put = async |signed_nonce: &str, sent_nonce: &str| {
        let message = format!("v2.{signed_nonce}.{timestamp}.PUT./api/v1/principals/twin.{body}");
        let signature = admin.secret.as_ref().unwrap().sign_bytes(message.as_bytes());
        let request = admin.build(Method::PUT, "/principals/twin").body(body);
        let request =
            request.header("x-ai-memory-timestamp", timestamp).header("x-ai-memory-nonce", sent_nonce);
        send(request.header("x-ai-memory-signature", signature.to_string())).await
    };
    let [first, second] = ["a".repeat(16), "B-_9".repeat(16)];

    put(&first, &first).await.expect(201);
    put(&second, &second).await.expect(200);
    put(&first, &first).await.expect_error(401, "signature_replay");
    put(&first, &"c".repeat(16)).await.expect_error(401, "bad_signature");
    for invalid in ["a".repeat(15), "a".repeat(65), format!("{first}.1")] {
        put(&invalid, &invalid).await.expect_error(401, "bad_signature");
    }
    assert_contains(&node.verified_audit_log(&admin).await, &format!(r#""nonce":"{first}""#));
}
