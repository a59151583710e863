//! Long-polls and deadlines.

use std::time::{Duration, Instant};

use serde_json::json;

use super::socket::Socket;
use super::*;
use crate::harness::{eventually, now};

/// A long-poll that has been sent, and has had the time of another call to arrive.
async fn waiter(caller: &Caller, request: &Value) -> Socket {
    let socket = Socket::begin(caller, &format!("GET {}", path_of(request, "?wait=60")), "").await;
    caller.show(request).await;
    socket
}

#[tokio::test]
async fn a_wait_lasts_until_the_request_is_not_pending_or_the_time_is_up() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy(TWO_VOTES).await;
    let (request, began) = (bot.submit(deploy()).await, Instant::now());
    assert_eq!(bot.get(&path_of(&request, "?wait=1")).await.expect(200)["status"], "pending");
    assert!(began.elapsed() >= Duration::from_secs(1));
    for wait in ["61", "-1", "soon", "1.5"] {
        assert_refused(bot.get(&path_of(&request, &format!("?wait={wait}"))).await, 400, "invalid", "wait");
    }

    let mut waiters = [waiter(&bot, &request).await, waiter(&approver, &request).await];
    approver.approve(&request).await.expect(200);
    admin.deny(&request, "not today").await.expect(200);
    for waiter in &mut waiters {
        assert_has(&waiter.answer().await.expect(200), json!({"status": "denied", "reason": "not today"}));
    }

    let request = bot.submit(deploy()).await;
    let mut waiting = waiter(&bot, &request).await;
    admin.set_policy("[default]\neffect = \"allow\"").await;
    assert_has(&waiting.answer().await.expect(200), json!({"status": "approved", "decided_by": "policy"}));
}

#[tokio::test]
async fn a_wait_tells_nothing_to_a_caller_that_is_gone() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let request = bot.submit(deploy()).await;
    let mut waiting = waiter(&approver, &request).await;
    admin.delete("/principals/approver1").await.expect(204);
    admin.approve(&request).await.expect(200);
    waiting.answer().await.refused(401, "unauthenticated");

    let owner = admin.tenant("acme", json!({})).await;
    let (mut waiting, mut stream) =
        (waiter(&owner, &owner.submit(deploy()).await).await, owner.stream().await);
    admin.delete("/tenants/acme").await.expect(204);
    assert!(matches!(waiting.answer().await.code(), "unauthenticated" | "unavailable"));
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn the_sweeper_records_a_deadline_once_with_nobody_asking() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy("[default]\nuse_within = \"1s\"").await;
    let mut stream = admin.stream().await;
    let ignored = bot.submit(json!({"action": "deploy", "ttl": 1})).await;
    stream.expect("approval_requested").await;
    let expired = stream.expect("approval_decided").await.data;
    assert_has(&expired, json!({"status": "expired", "decision": "deny", "decided_by": "sweeper"}));
    assert!(millis(&expired["decided_at"]) >= millis(&ignored["expires_at"]));
    assert_eq!(approver.approve(&ignored).await.refused(409, "not_pending")["status"], "expired");

    let unused = bot.submit(deploy()).await;
    approver.approve(&unused).await.expect(200);
    stream.expect("approval_requested").await;
    stream.expect("approval_decided").await;
    assert_has(
        &stream.expect("approval_closed").await.data,
        json!({"pending_id": unused["id"], "status": "expired"}),
    );
    assert_eq!(bot.consume(&unused, "a").await.refused(409, "not_approved")["status"], "expired");

    let awaited = bot.submit(json!({"action": "deploy", "ttl": 1})).await;
    assert_eq!(bot.get(&path_of(&awaited, "?wait=60")).await.expect(200)["status"], "expired");
}

#[tokio::test]
async fn deadlines_outlive_a_crash_in_a_tenant_that_nobody_calls() {
    let mut node = Node::start().await;
    let owner = node.admin().tenant("acme", json!({})).await;
    let soon = owner.submit(json!({"action": "deploy", "ttl": 1})).await;
    owner.submit(json!({"action": "deploy", "ttl": 5})).await;
    owner.submit(deploy()).await;
    node.kill();
    eventually("one is overdue", async || (now() * 1000 > millis(&soon["expires_at"])).then_some(())).await;
    node.resume().await;
    // Usage is read from outside the tenant, which wakes nothing in it.
    let admin = node.admin();
    let swept =
        async || (admin.get("/tenants/acme").await.expect(200)["usage"]["pending"] == 1).then_some(());
    eventually("both have expired", swept).await;
    assert_has(&owner.show(&soon).await, json!({"status": "expired", "decided_by": "sweeper"}));
}

#[tokio::test]
async fn a_vote_that_has_lapsed_can_be_cast_again() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    admin.set_policy(TWO_VOTES).await;
    let request = bot.submit(deploy()).await;
    approver.decide(&request, json!({"decision": "approve", "valid_for": 1})).await.expect(200);
    eventually("it has lapsed", async || {
        (bot.show(&request).await["votes"][0]["counts"] == false).then_some(())
    })
    .await;
    assert_has(&admin.approve(&request).await.expect(200), json!({"status": "pending", "votes": 1}));
    assert_eq!(approver.approve(&request).await.expect(200)["status"], "approved");
}

#[tokio::test]
async fn an_approved_request_shows_which_of_its_votes_still_count() {
    let Cast { admin, bot, approver, node: _node } = Cast::start().await;
    let (lapsing, demoted) = (bot.submit(deploy()).await, bot.submit(deploy()).await);
    admin.decide(&lapsing, json!({"decision": "approve", "valid_for": 1})).await.expect(200);
    approver.approve(&demoted).await.expect(200);
    let name = approver.get("/me").await.expect(200)["principal"].clone();
    admin.put(&format!("/principals/{}", text(&name)), json!({"roles": ["viewer"]})).await.expect(200);
    for request in [lapsing, demoted] {
        let void = async || Some(bot.show(&request).await).filter(|it| it["votes"][0]["counts"] == false);
        assert_eq!(eventually("its vote is void", void).await["quorum"]["received"], 0);
        bot.consume(&request, "late").await.refused(409, "quorum_lost");
    }
}
