//! `GET /approvals/stream`

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::socket::Socket;
use super::*;
use crate::harness::{Stream, eventually};

async fn assert_announced(stream: &mut Stream, request: &Value) {
    assert_eq!(stream.expect("approval_requested").await.data["pending_id"], request["id"]);
}

#[tokio::test]
async fn frames_tell_of_requests_that_were_pending_and_hold_no_arguments() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin
        .set_policy(&format!("{TWO_VOTES}[[rule]]\nname = \"r\"\naction = \"read\"\neffect = \"allow\""))
        .await;
    let mut stream = approver.stream().await;
    bot.consume(&bot.submit(json!({"action": "read"})).await, "a").await.expect(200);
    let summary = "one\n\nevent: lagged\r\ndata: two";
    let request =
        bot.submit(json!({"action": "pay", "arguments": {"card": 1}, "summary": summary, "ttl": 600})).await;
    approver.approve(&request).await.expect(200);
    admin.approve(&request).await.expect(200);
    let decided_at = bot.consume(&request, "a").await.expect(200)["request"]["decided_at"].clone();
    for (event, mut data) in [
        (
            "approval_requested",
            json!({"status": "pending", "summary": summary, "ttl": 600, "action_type": "pay",
                   "requested_at": request["created_at"], "digest": request["digest"]}),
        ),
        ("approval_voted", json!({"status": "pending", "votes": 1, "quorum": 2})),
        (
            "approval_decided",
            json!({"status": "approved", "decision": "approve", "decided_by": "admin", "decided_at": decided_at, "remember": "once"}),
        ),
        ("approval_closed", json!({"status": "consumed"})),
    ] {
        let common = json!({"event": event, "pending_id": request["id"], "namespace": "default", "agent_id": "bot", "requested_by": "bot"});
        data.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        assert_eq!(stream.expect(event).await.data, data);
    }
    let cancelled = bot.submit(deploy()).await;
    bot.post(&path_of(&cancelled, "/cancel"), json!({})).await.expect(200);
    assert_announced(&mut stream, &cancelled).await;
    assert_has(
        &stream.expect("approval_decided").await.data,
        json!({"decision": "deny", "status": "cancelled"}),
    );
}

#[tokio::test]
async fn a_resume_has_no_gap_and_no_repeat_even_past_the_capacity() {
    let Cast { mut node, admin, bot, .. } = Cast::at(Node::start_with("stream_capacity = 4").await).await;
    let mut stream = admin.stream().await;
    bot.submit(deploy()).await;
    let seen = stream.expect("approval_requested").await;
    let mut missed = Vec::new();
    for _ in 0..20 {
        missed.push(bot.submit(deploy()).await);
    }
    node.kill();
    node.resume().await;
    let mut resumed = admin.header("last-event-id", &seen.id).stream().await;
    missed.push(bot.submit(deploy()).await);
    for request in &missed {
        assert_announced(&mut resumed, request).await;
    }

    let mut unknown = Socket::begin(&admin, "GET /approvals/stream", "last-event-id: 7\r\n").await;
    unknown.until("\r\n\r\n").await;
    unknown.until("\r\n").await;
    assert_eq!(unknown.until("\n\n").await, "event: lagged\ndata: {\"lagged\":true}\n\n");
    unknown.until(&text(&bot.submit(deploy()).await["id"])).await;
}

#[tokio::test]
async fn a_subscriber_that_stops_reading_lags_while_the_others_miss_nothing() {
    let Cast { admin, bot, approver, node: _node } =
        Cast::at(Node::start_with("stream_capacity = 32").await).await;
    let neighbour = admin.tenant("acme", json!({})).await;
    let (mut stalled, mut reading) =
        (Socket::begin(&approver, "GET /approvals/stream", "").await, admin.stream().await);
    stalled.until("\r\n\r\n").await;
    let mut elsewhere = neighbour.stream().await;
    // Each frame is 24 KiB once escaped, so together they are more than the sockets' buffers hold.
    let (call, mut last) = (json!({"action": "deploy", "summary": "\u{1}".repeat(4096)}), Value::Null);
    for _ in 0..50 {
        let mut round = join_all((0..8).map(|_| bot.submit(call.clone()))).await;
        round.sort_by_key(|request| text(&request["id"]));
        for request in round {
            assert_announced(&mut reading, &request).await;
            last = request;
        }
    }
    let before = stalled.until("event: lagged\ndata: {\"lagged\":true}\n\n").await;
    let after = stalled.until(&text(&last["id"])).await;
    assert!((before + &after).matches("event: approval_requested").count() < 400);
    stalled.until(&text(&bot.submit(deploy()).await["id"])).await;
    assert_announced(&mut elsewhere, &neighbour.submit(deploy()).await).await;
}

#[tokio::test]
async fn nothing_after_the_headers_is_missed() {
    let Cast { admin, node: _node, .. } = Cast::start().await;
    let follow = async |number| {
        let bot = admin.principal(&format!("bot{number}"), &["agent"]).await;
        for _ in 0..5 {
            let mut stream = bot.stream().await;
            assert_announced(&mut stream, &bot.submit(deploy()).await).await;
        }
    };
    join_all((0..8).map(follow)).await;
}

#[tokio::test]
async fn an_anonymous_stream_carries_only_keepalives() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    let open = async |(name, value)| {
        let mut response =
            admin.header(name, value).request(Method::GET, "/approvals/stream").send().await.unwrap();
        let headers = ["content-type", "cache-control", "x-accel-buffering"]
            .map(|name| response.headers()[name].clone());
        assert_eq!(headers, ["text/event-stream", "no-cache", "no"]);
        bot.submit(deploy()).await;
        response.chunk().await.unwrap().unwrap()
    };
    let first =
        join_all([("x-agent-id", ""), ("x-agent-id", "Host:laptop"), ("x-agent-id", "ai:dash")].map(open));
    let first = tokio::time::timeout(crate::harness::DEADLINE, first).await.unwrap();
    assert_eq!(first[..2], [":keepalive\n\n"; 2]);
    assert!(first[2].starts_with(b"id: "));
}

#[tokio::test]
async fn a_stream_follows_its_principal_and_ends_with_its_credential() {
    let Cast { mut node, admin, bot, approver } = Cast::start().await;
    let (mut watching, mut own, mut owners) =
        (approver.stream().await, bot.stream().await, admin.stream().await);
    assert_announced(&mut watching, &admin.submit(deploy()).await).await;
    admin
        .put("/principals/approver1", json!({"roles": ["viewer"], "namespaces": ["prod"]}))
        .await
        .expect(200);
    assert_announced(&mut own, &bot.submit(deploy()).await).await;
    assert_announced(&mut watching, &bot.submit(json!({"action": "a", "namespace": "prod"})).await).await;

    let credential = text(&approver.get("/me").await.expect(200)["credential"]);
    approver.delete(&format!("/principals/approver1/credentials/{credential}")).await.expect(204);
    assert_eq!(watching.next().await, None);

    node.stop().await;
    for _ in 0..3 {
        owners.expect("approval_requested").await;
    }
    assert_eq!(owners.next().await, None);
}

#[tokio::test]
async fn a_subscriber_that_leaves_gives_its_place_back() {
    let node = Node::start().await;
    let owner = node.admin().tenant("acme", json!({"quotas": {"subscribers": 1}})).await;
    let only = owner.stream().await;
    assert_refused(owner.get("/approvals/stream").await, 429, "quota_exceeded", "subscribers");
    drop(only);
    let opens = async || {
        owner.request(Method::GET, "/approvals/stream").send().await.unwrap().error_for_status().ok()
    };
    eventually("there is room", opens).await;
}
