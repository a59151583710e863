//! What a captured signature is good for, and what the node lets slip of its secrets.

use countersign_core::Digest;
use countersign_core::identity::signature::{SigningSecret, signed_bytes};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::*;
use crate::harness::{API_KEY, SECRET, now};

const APPROVE: &str = r#"{"decision":"approve"}"#;

fn dated(signer: &Caller, timestamp: u64, request: &Value) -> (u64, String) {
    let secret = signer.secret.as_ref().unwrap();
    (timestamp, secret.sign(timestamp, "POST", &text(&request["id"]), APPROVE.as_bytes()).to_string())
}

async fn vote(voter: &Caller, request: &Value, body: &str, signature: &(u64, String)) -> Answer {
    Answer::of(voter.carrying(Method::POST, &path_of(request, ""), body, signature)).await
}

#[tokio::test]
async fn a_captured_signature_is_good_for_one_call_once() {
    let Cast { mut node, admin, bot, approver } = Cast::start().await;
    for voter in [approver.clone(), approver.device("approver1").await] {
        let (request, other) = (bot.submit(deploy()).await, bot.submit(deploy()).await);
        let body = json!({"decision": "approve", "digest": request["digest"]}).to_string();
        let captured = voter.sign("POST", &text(&request["id"]), &body);
        for forged in [
            vote(&voter, &other, &body, &captured).await,
            vote(&voter, &request, &body.replace("approve", "deny"), &captured).await,
            vote(&voter, &request, &format!("{body} "), &captured).await,
            vote(&voter, &request, &body, &(captured.0 + 1, captured.1.clone())).await,
            vote(&voter, &request, &body, &voter.sign("PUT", &text(&request["id"]), &body)).await,
            vote(&voter, &request, &body, &(captured.0, "sha256=abc".into())).await,
            vote(&admin, &request, &body, &captured).await,
        ] {
            forged.refused(401, "bad_signature");
        }
        assert_eq!(bot.show(&request).await["status"], "pending");

        let mut racing = join_all((0..16).map(|_| vote(&voter, &request, &body, &captured))).await;
        racing.sort_by_key(|answer| answer.status);
        racing.remove(0).expect(200);
        racing
            .into_iter()
            .for_each(|again| assert_refused(again, 401, "signature_replay", "signature replay"));
        let respelled = match captured.1.strip_prefix("ed25519=") {
            Some(value) => format!("ED25519={value}=="),
            None => captured.1.to_uppercase(),
        };
        node.kill();
        node.resume().await;
        vote(&voter, &request, &body, &(captured.0, respelled)).await.refused(401, "signature_replay");
    }
    assert_says(&node.log(), "K10 approval rejected: signature replay");

    let captured = admin.sign("PUT", "/api/v1/principals/bot", "");
    Answer::of(admin.carrying(Method::DELETE, "/principals/bot", "", &captured))
        .await
        .refused(401, "bad_signature");
    let captured = admin.sign("DELETE", "/api/v1/principals/bot", "");
    let delete = |path| Answer::of(admin.carrying(Method::DELETE, path, "", &captured));
    delete("/principals/approver1").await.refused(401, "bad_signature");
    delete("/principals/bot?force=1").await.refused(400, "invalid");
    delete("/principals/bot").await.expect(204);
    admin.principal("bot", &["agent"]).await;
    delete("/principals/bot").await.refused(401, "signature_replay");
}

#[tokio::test]
async fn an_hmac_is_keyed_on_raw_bytes_or_on_hex_and_the_two_are_one_signature() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    let (request, timestamp) = (bot.submit(deploy()).await, now());
    let key = aws_lc_rs::hmac::Key::new(
        aws_lc_rs::hmac::HMAC_SHA256,
        Digest::of(SECRET.as_bytes()).to_string().as_bytes(),
    );
    let mac = aws_lc_rs::hmac::sign(
        &key,
        &signed_bytes(timestamp, "POST", &text(&request["id"]), APPROVE.as_bytes()),
    );
    vote(&admin, &request, APPROVE, &(timestamp, format!("sha256={}", hex::encode(mac)))).await.expect(200);
    vote(&admin, &request, APPROVE, &dated(&admin, timestamp, &request))
        .await
        .refused(401, "signature_replay");
}

#[tokio::test]
async fn a_signature_must_be_fresh() {
    let Cast { node, bot, approver, .. } = Cast::start().await;
    let request = bot.submit(deploy()).await;
    for (timestamp, code, words) in [
        (now() - 302, "stale_signature", "stale signature"),
        (0, "stale_signature", "stale signature"),
        (now() + 160, "future_signature", "future-dated signature"),
        (now() * 1000, "future_signature", "future-dated signature"),
        (u64::MAX, "future_signature", "future-dated signature"),
    ] {
        let (before, refused) =
            (now(), vote(&approver, &request, APPROVE, &dated(&approver, timestamp, &request)).await);
        assert!((before..=now()).any(|clock| refused.text.contains(&clock.to_string())), "{}", refused.text);
        assert_refused(refused, 401, code, words);
        assert_says(&node.log(), &format!("K10 approval rejected: {words}"));
    }
    for offset in [59, -200] {
        let request = bot.submit(deploy()).await;
        let signature = dated(&approver, now().saturating_add_signed(offset), &request);
        vote(&approver, &request, APPROVE, &signature).await.expect(200);
    }
}

#[tokio::test]
async fn with_no_secret_configured_nothing_can_be_signed() {
    let mut node = Node::new();
    node.configure(&format!("api_key = \"{API_KEY}\""));
    node.resume().await;
    let request = node.admin().submit(deploy()).await;
    node.admin()
        .post(&path_of(&request, ""), json!({"decision": "approve"}))
        .await
        .refused(401, "no_signing_key");
    for guess in ["", API_KEY] {
        let admin = node.admin().with_secret(guess);
        admin.approve(&request).await.refused(401, "no_signing_key");
        admin.put("/principals/other", json!({"roles": ["owner"]})).await.refused(401, "no_signing_key");
    }
    let log = node.log();
    let rejection = log.lines().find(|line| line.contains("K10 approval rejected")).unwrap();
    assert_says(rejection, "no [hooks.subscription].hmac_secret configured");
}

#[tokio::test]
async fn no_secret_is_in_a_log_a_data_file_or_a_later_reply() {
    let mut node = Node::new();
    node.configure(&crate::harness::credential_config());
    node.env.push(("COUNTERSIGN_LOG", "trace".into()));
    node.resume().await;
    let Cast { mut node, admin, bot, approver } = Cast::at(node).await;
    let (owner, device) = (admin.tenant("acme", json!({})).await, approver.device("approver1").await);
    let invite = admin.signed(Method::POST, "/principals/bot/invites", "{}").await.expect(201);
    let request = bot.submit(json!({"action": "a-plain-action"})).await;
    approver.clone().with_secret("wrong").approve(&request).await.expect(401);
    Caller::new(&node.url, "a-mistyped-key").get("/me").await.expect(401);
    device.approve(&request).await.expect(200);

    let mut secrets = vec![text(&invite["code"]).into_bytes(), b"a-mistyped-key".to_vec()];
    secrets.push(std::fs::read(node.path("data/master.key")).unwrap().trim_ascii().to_vec());
    for caller in [&admin, &bot, &approver, &owner, &device] {
        secrets.push(caller.api_key.clone().into());
        if let Some(SigningSecret::Hmac(secret)) = &caller.secret {
            let key = Digest::of(secret.expose().as_bytes());
            secrets.extend([secret.expose().into(), key.0.to_vec(), key.to_string().into()]);
        }
    }
    let mut places = Vec::new();
    for path in ["/principals", "/principals/bot", "/tenants", "/me", &path_of(&request, "")] {
        places.push(admin.get(path).await.expect(200).to_string().into_bytes());
    }
    let journal = std::fs::read(node.path("data/shard-0.journal")).unwrap();
    node.stop().await;
    let state = std::fs::read(node.path("data/shard-0.state")).unwrap();
    let holds = |place: &[u8], bytes: &[u8]| {
        let pattern: String = bytes.iter().map(|byte| format!(r"\x{byte:02x}")).collect();
        regex::bytes::Regex::new(&format!("(?-u){pattern}")).unwrap().is_match(place)
    };
    assert!(
        holds(&journal, b"a-plain-action") && holds(&state, b"a-plain-action"),
        "the search finds nothing"
    );
    places.extend([journal, state, node.log().into(), node.output().into()]);
    for (number, place) in places.iter().enumerate() {
        for secret in &secrets {
            assert!(!holds(place, secret), "place {number} holds {}", String::from_utf8_lossy(secret));
        }
    }
}
