//! One tenant sees and affects nothing of another's.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::socket::Socket;
use super::*;
use crate::harness::eventually;

#[tokio::test]
async fn another_tenants_things_do_not_exist_even_for_the_nodes_owner() {
    let node = Node::start().await;
    let (admin, keyed) = (node.admin(), |caller: &Caller| caller.header("idempotency-key", "k"));
    let (acme, rival) = (admin.tenant("acme", json!({})).await, admin.tenant("rival", json!({})).await);
    let (bot, mut acme_stream) = (acme.principal("bot", &["agent"]).await, acme.stream().await);
    let request = keyed(&bot).submit(deploy()).await;
    let seen = acme_stream.expect("approval_requested").await;
    let grant =
        json!({"rule": "default", "principal": "bot", "action": "other", "expires_at": in_seconds(600)});
    let grant = acme.signed(Method::POST, "/grants", &grant.to_string()).await.expect(201);
    let (grant, credential) = (format!("/grants/{}", text(&grant["id"])), bot.get("/me").await.expect(200));

    for other in [&rival, &admin] {
        let (twin, mut stream) = (other.principal("bot", &["agent"]).await, other.stream().await);
        for unseen in [
            other.get(&path_of(&request, "?wait=60")).await,
            other.approve(&request).await,
            other.post(&path_of(&request, "/cancel"), json!({})).await,
            twin.consume(&request, "a").await,
            twin.post(&path_of(&request, "/outcome"), json!({"attempt": "a", "state": "failed"})).await,
            other.get(&grant).await,
            other.delete(&grant).await,
            other.delete(&format!("/principals/bot/credentials/{}", text(&credential["credential"]))).await,
        ] {
            unseen.refused(404, "not_found");
        }
        let empty = json!({"requests": [], "matched": 0, "counts": {"pending": 0}});
        assert_has(&other.get("/approvals").await.expect(200), empty);
        assert_eq!(other.get("/pending").await.expect(200)["count"], 0);
        assert_eq!(other.get("/grants").await.expect(200), json!({"grants": [], "next": null}));
        other.header("last-event-id", &seen.id).stream().await.expect("lagged").await;

        acme.submit(deploy()).await;
        let own = keyed(&twin).submit(json!({"action": "other"})).await;
        assert_eq!(own["status"], "pending");
        let first = stream.expect("approval_requested").await;
        assert!(first.data["pending_id"] == own["id"] && first.id != seen.id);

        Answer::of(twin.request(Method::DELETE, "/sessions/default")).await.expect(204);
        other.set_policy("[default]\neffect = \"deny\"").await;
        other.delete("/principals/bot").await.expect(204);
        let borrowed = Caller::new(&node.url, &acme.api_key);
        let signature = other.sign("POST", &text(&request["id"]), r#"{"decision":"approve"}"#);
        let vote =
            borrowed.carrying(Method::POST, &path_of(&request, ""), r#"{"decision":"approve"}"#, &signature);
        Answer::of(vote).await.refused(401, "bad_signature");
    }
    for managing in [
        rival.get("/tenants").await,
        rival.get("/tenants/acme").await,
        rival.put("/tenants/rival", json!({"quotas": {"pending": 1}})).await,
        rival.delete("/tenants/acme").await,
        rival.delete("/tenants/nobody").await,
    ] {
        managing.refused(403, "forbidden");
    }
    // A key's tenant is written in it, and is no use with another's random part.
    let spliced = format!("{}{}", &acme.api_key[..20], &rival.api_key[20..]);
    Caller::new(&node.url, &spliced).get("/me").await.refused(401, "unauthenticated");
    assert_eq!(bot.show(&request).await, request);
    assert_eq!(acme.get(&grant).await.expect(200)["status"], "active");
}

#[tokio::test]
async fn a_tenant_that_fills_its_room_is_refused_and_holds_up_neither_others_nor_its_approvers() {
    let node = Node::start().await;
    let owner = node.admin().tenant("noisy", json!({})).await;
    let noisy = owner.principal("bot", &["agent"]).await;
    let request = noisy.submit(deploy()).await;
    // With a call's own weight, eight of these are all the room that a tenant has.
    let length = format!("content-length: {}\r\n", (1 << 20) - (64 << 10));
    let stalled = join_all((0..8).map(|_| Socket::begin(&noisy, "POST /approvals", &length))).await;
    let refused =
        eventually("it is full", async || Some(noisy.get("/me").await).filter(|it| it.status != 200)).await;
    assert_refused(refused, 429, "overloaded", "this tenant");
    node.admin().submit(deploy()).await;
    // A refusal leaves the connection open, and the agent cannot keep its approvers from stopping it.
    let mut socket = Socket::begin(&noisy, "POST /approvals", "content-length: 2\r\n").await;
    socket.send("{}").await;
    socket.answer().await.refused(429, "overloaded");
    socket.send("GET /healthz HTTP/1.1\r\nhost: node\r\n\r\n").await;
    assert_eq!(socket.answer().await.status, 200);
    assert_eq!(owner.show(&request).await["can_deny"], true);
    owner.get("/approvals?status=pending").await.expect(200);
    owner.deny(&request, "it floods").await.expect(200);
    owner.put("/principals/bot", json!({"roles": ["viewer"]})).await.expect(200);
    drop(stalled);
    eventually("it has room again", async || (noisy.get("/me").await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn large_replies_that_nobody_reads_are_bounded_and_hold_up_only_their_kind() {
    let node = Node::start().await;
    let owner = node.admin().tenant("noisy", json!({})).await;
    let noisy = owner.principal("bot", &["agent"]).await;
    let large = json!({"action": "upload", "arguments": "x".repeat(1_000_000)});
    let (request, other) = (noisy.submit(large.clone()).await, node.admin().submit(large).await);
    let (path, key) = (path_of(&request, "?wait=60"), &noisy.api_key);
    // The system takes some megabytes for each socket, so each asks for more than that.
    let again = format!("\r\nGET /api/v1{path} HTTP/1.1\r\nhost: node\r\nx-api-key: {key}\r\n").repeat(8);
    let call = format!("GET {path}");
    let unread = join_all((0..80).map(|_| Socket::begin(&noisy, &call, &again))).await;
    owner.deny(&request, "too large").await.expect(200);

    let show = async || noisy.get(&path_of(&request, "")).await;
    let refused = eventually("it is full", async || Some(show().await).filter(|it| it.status != 200)).await;
    assert_refused(refused, 503, "unavailable", "large replies");
    noisy.submit(deploy()).await;
    assert_eq!(owner.show(&request).await["arguments"], request["arguments"]);
    assert_eq!(node.admin().show(&other).await, other);
    drop(unread);
    eventually("it has room again", async || (show().await.status == 200).then_some(())).await;
}
