//! Long-polls, and the expiry of requests and votes.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::raw_connection::RawConnection;
use crate::harness::*;

/// A long-poll that has been sent, and whose reply has not been read.
struct LongPoll {
    connection: RawConnection,
    started: Instant,
}

impl LongPoll {
    async fn send(client: &ApiClient, request: &Value) -> Self {
        let started = Instant::now();
        let route = format!("GET {}", request_path(request, "?wait=60"));
        let connection = RawConnection::send_head(client, &route, "").await;

        // A node does not show who is waiting. A later API call's round trip makes it very likely that the
        // long-poll has arrived, and the expected reply is the same if it has not.
        client.show(request).await;
        Self { connection, started }
    }

    async fn expect_woken(mut self) -> Reply {
        let reply = self.connection.read_reply().await;
        assert_woken(self.started);
        reply
    }
}

fn expires_in(seconds: u64) -> Value {
    json!({"action": "deploy", "ttl": seconds})
}

/// Waits until the first vote on a request no longer counts, and returns the request.
async fn wait_until_vote_stops_counting(client: &ApiClient, request: &Value) -> Value {
    wait_for("the vote no longer counts", async || {
        let current = client.show(request).await;
        (current["votes"][0]["counts"] == false).then_some(current)
    })
    .await
}

#[tokio::test]
async fn a_long_poll_returns_the_pending_request_when_its_wait_is_over() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    let started = Instant::now();

    let polled = bot.get(&request_path(&request, "?wait=1")).await.expect(200);

    assert_eq!(polled["status"], "pending");
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_wait_must_be_a_whole_number_of_seconds_up_to_60() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;

    for query in ["?wait=61", "?wait=-1", "?wait=soon", "?wait=1.5"] {
        bot.get(&request_path(&request, query)).await.expect_error_containing(400, "invalid", "wait");
    }
}

#[tokio::test]
async fn every_long_poll_is_woken_by_the_deciding_vote_and_not_by_an_earlier_one() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(TWO_VOTES_POLICY).await;
    let request = bot.submit(deploy()).await;
    let polls = [LongPoll::send(&bot, &request).await, LongPoll::send(&approver, &request).await];

    approver.approve(&request).await.expect(200);
    admin.deny(&request, "not today").await.expect(200);

    for poll in polls {
        assert_fields(
            &poll.expect_woken().await.expect(200),
            json!({"status": "denied", "reason": "not today"}),
        );
    }
}

#[tokio::test]
async fn a_long_poll_is_woken_when_a_new_policy_decides_its_request() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    let poll = LongPoll::send(&bot, &request).await;

    admin.set_policy(ALLOW_ALL_POLICY).await;

    assert_fields(
        &poll.expect_woken().await.expect(200),
        json!({"status": "approved", "decided_by": "policy"}),
    );
}

#[tokio::test]
async fn a_long_poll_is_woken_when_its_request_expires() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(expires_in(1)).await;

    assert_eq!(bot.wait_for_decision(&request).await["status"], "expired");
}

#[tokio::test]
async fn a_long_poll_reveals_nothing_after_its_principal_is_deleted() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    let poll = LongPoll::send(&approver, &request).await;

    admin.delete("/principals/approver1").await.expect(204);
    admin.approve(&request).await.expect(200);

    poll.expect_woken().await.expect_error(401, "unauthenticated");
}

#[tokio::test]
async fn deleting_a_tenant_ends_its_long_polls_and_streams() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    let request = owner.submit(deploy()).await;
    let poll = LongPoll::send(&owner, &request).await;
    let mut stream = owner.subscribe().await;

    node.admin().delete("/tenants/acme").await.expect(204);

    let reply = poll.expect_woken().await;
    assert!(matches!(reply.code(), "unauthenticated" | "unavailable"), "{reply:?}");
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_pending_request_expires_once_without_any_api_call() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let mut stream = admin.subscribe().await;

    let request = bot.submit(expires_in(1)).await;

    stream.expect_requested(&request).await;
    let expired = stream.expect("approval_decided").await.data;
    assert_fields(&expired, json!({"status": "expired", "decision": "deny", "decided_by": "sweeper"}));
    assert!(millis(&expired["decided_at"]) >= millis(&request["expires_at"]));
    assert_eq!(approver.approve(&request).await.expect_error(409, "not_pending")["status"], "expired");

    // The next frame is about a new request, so the expiry was not announced twice.
    stream.expect_requested(&bot.submit(deploy()).await).await;
}

#[tokio::test]
async fn an_approval_expires_if_it_is_not_consumed_in_time() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy("[default]\nuse_within = \"1s\"").await;
    let mut stream = admin.subscribe().await;

    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);

    stream.expect_requested(&request).await;
    stream.expect("approval_decided").await;
    let closed = stream.expect("approval_closed").await;
    assert_fields(&closed.data, json!({"pending_id": request["id"], "status": "expired"}));
    assert_eq!(bot.consume(&request, "a").await.expect_error(409, "not_approved")["status"], "expired");
}

#[tokio::test]
async fn an_idle_tenants_requests_still_expire_after_a_crash() {
    let mut node = Node::start().await;
    let admin = node.admin();
    let owner = admin.create_tenant("acme", json!({})).await;
    let due_while_down = owner.submit(expires_in(1)).await;
    let _due_after_restart = owner.submit(expires_in(5)).await;
    let _not_due = owner.submit(deploy()).await;

    node.kill();
    wait_until("the first request is overdue", async || now() * 1000 > millis(&due_while_down["expires_at"]))
        .await;
    node.spawn_and_wait().await;

    // The operator reads the usage, because an API call by the tenant itself would trigger the expiry.
    wait_until("two requests have expired", async || {
        admin.get("/tenants/acme").await.expect(200)["usage"]["pending"] == 1
    })
    .await;
    assert_fields(&owner.show(&due_while_down).await, json!({"status": "expired", "decided_by": "sweeper"}));
}

#[tokio::test]
async fn an_expired_vote_can_be_cast_again() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    admin.set_policy(TWO_VOTES_POLICY).await;
    let request = bot.submit(deploy()).await;
    approver.vote(&request, json!({"decision": "approve", "valid_for": 1})).await.expect(200);

    wait_until_vote_stops_counting(&bot, &request).await;

    assert_fields(&admin.approve(&request).await.expect(200), json!({"status": "pending", "votes": 1}));
    assert_eq!(approver.approve(&request).await.expect(200)["status"], "approved");
}

#[tokio::test]
async fn an_approved_request_loses_its_quorum_when_its_vote_expires() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    admin.vote(&request, json!({"decision": "approve", "valid_for": 1})).await.expect(200);

    let current = wait_until_vote_stops_counting(&bot, &request).await;

    assert_eq!(current["quorum"]["received"], 0);
    bot.consume(&request, "late").await.expect_error(409, "quorum_lost");
}

#[tokio::test]
async fn an_approved_request_loses_its_quorum_when_its_voter_is_demoted() {
    let Fixture { admin, bot, approver, node: _node } = Fixture::start().await;
    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);

    admin.put("/principals/approver1", json!({"roles": ["viewer"]})).await.expect(200);

    let current = bot.show(&request).await;
    assert_eq!(current["votes"][0]["counts"], false);
    assert_eq!(current["quorum"]["received"], 0);
    bot.consume(&request, "late").await.expect_error(409, "quorum_lost");
}
