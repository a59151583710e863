//! The server-sent events of `GET /approvals/stream`.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::raw_connection::RawConnection;
use crate::harness::*;

const LAGGED_FRAME: &str = "event: lagged\ndata: {\"lagged\":true}\n\n";

#[tokio::test]
async fn each_step_of_a_request_is_a_frame_without_its_arguments() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(TWO_VOTES_POLICY).await;
    let mut stream = approver.subscribe().await;

    // This summary would forge a frame if it were not escaped.
    let summary = "one\n\nevent: lagged\r\ndata: two";
    let request =
        bot.submit(json!({"action": "pay", "arguments": {"card": 1}, "summary": summary, "ttl": 600})).await;
    approver.approve(&request).await.expect(200);
    admin.approve(&request).await.expect(200);
    let consumed = bot.consume(&request, "a").await.expect(200);

    let requested = json!({
        "status": "pending", "summary": summary, "ttl": 600, "action_type": "pay",
        "requested_at": request["created_at"], "digest": request["digest"],
    });
    let decided = json!({
        "status": "approved", "decision": "approve", "decided_by": "admin",
        "decided_at": consumed["request"]["decided_at"], "remember": "once",
    });
    for (event, fields) in [
        ("approval_requested", requested),
        ("approval_voted", json!({"status": "pending", "votes": 1, "quorum": 2})),
        ("approval_decided", decided),
        ("approval_closed", json!({"status": "consumed"})),
    ] {
        let common = json!({
            "event": event, "pending_id": request["id"], "namespace": "default", "agent_id": "bot",
            "requested_by": "bot",
        });
        assert_eq!(stream.expect(event).await.data, merged(&common, fields));
    }
}

#[tokio::test]
async fn a_request_that_was_never_pending_has_no_frames() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy("[[rule]]\nname = \"r\"\naction = \"read\"\neffect = \"allow\"").await;
    let mut stream = approver.subscribe().await;

    let allowed = bot.submit(json!({"action": "read"})).await;
    bot.consume(&allowed, "a").await.expect(200);

    stream.expect_requested(&bot.submit(deploy()).await).await;
}

#[tokio::test]
async fn a_cancellation_is_announced_as_a_denial() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let mut stream = approver.subscribe().await;

    let request = bot.submit(deploy()).await;
    bot.cancel(&request).await.expect(200);

    stream.expect_requested(&request).await;
    let decided = stream.expect("approval_decided").await;
    assert_fields(&decided.data, json!({"decision": "deny", "status": "cancelled"}));
}

#[tokio::test]
async fn a_resumed_stream_has_no_gap_or_repeat_even_beyond_its_capacity() {
    let Fixture { mut node, admin, bot, .. } =
        Fixture::on(Node::start_with("stream_capacity = 4").await).await;
    let mut stream = admin.subscribe().await;
    let last_seen = stream.expect_requested(&bot.submit(deploy()).await).await;
    let mut unseen = Vec::new();
    for _ in 0..20 {
        unseen.push(bot.submit(deploy()).await);
    }
    node.crash_and_restart().await;

    let mut resumed = admin.subscribe_after(&last_seen.id).await;
    unseen.push(bot.submit(deploy()).await);

    for request in &unseen {
        resumed.expect_requested(request).await;
    }
}

#[tokio::test]
async fn a_stream_resumed_from_an_unknown_id_says_lagged_and_then_continues() {
    let node = Node::start().await;
    let admin = node.admin();
    admin.submit(deploy()).await;

    let mut connection =
        RawConnection::send_head(&admin, "GET /approvals/stream", "last-event-id: 7\r\n").await;
    connection.read_head().await;
    let _chunk_size = connection.read_through("\r\n").await;

    assert_eq!(connection.read_through("\n\n").await, LAGGED_FRAME);
    connection.read_through(&id_of(&admin.submit(deploy()).await)).await;
}

/// Submits `count` requests whose frames are 24 KiB each, asserts that `reader` gets all of them, and
/// returns the last.
async fn submit_large_frames(bot: &ApiClient, reader: &mut EventStream, count: usize) -> Value {
    const CONCURRENCY: usize = 8;
    let call = json!({"action": "deploy", "summary": "\u{1}".repeat(4096)});

    let mut last = Value::Null;
    for _ in 0..count / CONCURRENCY {
        let mut requests = join_all((0..CONCURRENCY).map(|_| bot.submit(call.clone()))).await;
        requests.sort_by_key(id_of);
        for request in requests {
            reader.expect_requested(&request).await;
            last = request;
        }
    }
    last
}

#[tokio::test]
async fn a_subscriber_that_stops_reading_is_told_lagged_while_others_miss_nothing() {
    let node = Node::start_with("stream_capacity = 32").await;
    let Fixture { admin, bot, approver, node: _node } = Fixture::on(node).await;
    let other_tenant = admin.create_tenant("acme", json!({})).await;
    let mut other_tenants_stream = other_tenant.subscribe().await;
    let mut reader = admin.subscribe().await;
    let mut stalled = RawConnection::send_head(&approver, "GET /approvals/stream", "").await;
    stalled.read_head().await;

    // The node drops frames only once the kernel's socket buffers are full. Their size varies between
    // machines, so the burst doubles until it overflows them. The quotas are raised to allow that.
    let quotas = json!({"pending": 100_000, "pending_per_agent": 100_000});
    admin.put("/tenants/default", json!({"quotas": quotas})).await.expect(200);
    let mut burst = 256;
    wait_until("the stalled subscriber is told lagged", async || {
        let last = submit_large_frames(&bot, &mut reader, burst).await;
        let received = stalled.read_through(&id_of(&last)).await;

        let missed_frames = received.matches("event: approval_requested").count() < burst;
        let lagged = received.contains(LAGGED_FRAME);
        assert_eq!(lagged, missed_frames, "a subscriber is told lagged if and only if it missed frames");
        burst *= 2;
        lagged
    })
    .await;

    stalled.read_through(&id_of(&bot.submit(deploy()).await)).await;
    other_tenants_stream.expect_requested(&other_tenant.submit(deploy()).await).await;
}

#[tokio::test]
async fn a_subscriber_gets_every_event_that_follows_the_response_headers() {
    let node = Node::start().await;
    let admin = node.admin();

    let subscribe_and_submit = async |number| {
        let bot = admin.create_principal(&format!("bot{number}"), "agent").await;
        for _ in 0..5 {
            let mut stream = bot.subscribe().await;
            stream.expect_requested(&bot.submit(deploy()).await).await;
        }
    };
    join_all((0..8).map(subscribe_and_submit)).await;
}

#[tokio::test]
async fn a_subscriber_with_an_anonymous_agent_id_gets_only_keepalives() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let first_chunk = async |agent_id| {
        let subscriber = admin.with_header("x-agent-id", agent_id);
        let mut response = subscriber.build(Method::GET, "/approvals/stream").send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        assert_eq!(response.headers()["cache-control"], "no-cache");
        assert_eq!(response.headers()["x-accel-buffering"], "no");

        bot.submit(deploy()).await;
        tokio::time::timeout(TIMEOUT, response.chunk()).await.unwrap().unwrap().unwrap()
    };

    let (empty, host, named) =
        tokio::join!(first_chunk(""), first_chunk("Host:laptop"), first_chunk("ai:dash"));

    assert_eq!(empty, ":keepalive\n\n");
    assert_eq!(host, ":keepalive\n\n");
    assert!(named.starts_with(b"id: "));
}

#[tokio::test]
async fn a_stream_shows_only_what_its_principal_may_currently_see() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let mut approvers_stream = approver.subscribe().await;
    let mut bots_stream = bot.subscribe().await;

    let admins_request = admin.submit(deploy()).await;
    approvers_stream.expect_requested(&admins_request).await;

    admin
        .put("/principals/approver1", json!({"roles": ["viewer"], "namespaces": ["prod"]}))
        .await
        .expect(200);
    let outside_prod = bot.submit(deploy()).await;
    let inside_prod = bot.submit(json!({"action": "a", "namespace": "prod"})).await;
    bots_stream.expect_requested(&outside_prod).await;
    approvers_stream.expect_requested(&inside_prod).await;
}

#[tokio::test]
async fn a_stream_ends_when_its_credential_is_revoked() {
    let Fixture { bot, approver, node: _node, .. } = Fixture::start().await;
    let mut stream = approver.subscribe().await;
    stream.expect_requested(&bot.submit(deploy()).await).await;

    approver.delete(&approver.credential_path().await).await.expect(204);

    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_stream_ends_after_its_last_frame_when_the_node_stops() {
    let Fixture { mut node, admin, bot, .. } = Fixture::start().await;
    let mut stream = admin.subscribe().await;
    for _ in 0..3 {
        bot.submit(deploy()).await;
    }

    node.stop().await;

    for _ in 0..3 {
        stream.expect("approval_requested").await;
    }
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_closed_stream_no_longer_counts_towards_the_subscriber_quota() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({"quotas": {"subscribers": 1}})).await;
    let stream = owner.subscribe().await;
    owner.get("/approvals/stream").await.expect_error_containing(429, "quota_exceeded", "subscribers");

    drop(stream);

    wait_until("a new stream opens", async || {
        owner.build(Method::GET, "/approvals/stream").send().await.unwrap().status() == 200
    })
    .await;
}
