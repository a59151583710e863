//! A tenant can neither see another tenant's data nor slow that tenant down.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::raw_connection::{HEALTH_CHECK, RawConnection, http_head};
use crate::harness::*;

/// A node on which the tenant `acme` has a pending request and a grant, and two other tenants exist.
struct Tenants {
    node: Node,
    acme: ApiClient,
    acme_bot: ApiClient,
    /// `acme_bot` submitted this with the idempotency key `k`.
    request: Value,
    event_id: String,
    grant_path: String,
    /// The owner of an ordinary tenant.
    rival: ApiClient,
}

impl Tenants {
    async fn start() -> Self {
        let node = Node::start().await;
        let acme = node.admin().create_tenant("acme", json!({})).await;
        let rival = node.admin().create_tenant("rival", json!({})).await;
        let acme_bot = acme.create_principal("bot", "agent").await;

        let mut stream = acme.subscribe().await;
        let request = acme_bot.with_idempotency_key("k").submit(deploy()).await;
        let event_id = stream.expect_requested(&request).await.id;

        let spec = json!({
            "rule": "default", "principal": "bot", "action": "other", "expires_at": seconds_from_now(600),
        });
        let grant = acme.post_signed("/grants", spec).await.expect(201);
        let grant_path = format!("/grants/{}", id_of(&grant));
        Self { node, acme, acme_bot, request, event_id, grant_path, rival }
    }

    /// The owners of the other tenants. Even the owner of `default` has no access to acme's data.
    fn other_owners(&self) -> [ApiClient; 2] {
        [self.rival.clone(), self.node.admin()]
    }

    async fn assert_acme_unchanged(&self) {
        assert_eq!(self.acme_bot.show(&self.request).await, self.request);
        assert_eq!(self.acme.get(&self.grant_path).await.expect(200)["status"], "active");
    }
}

#[tokio::test]
async fn another_tenants_objects_are_not_found() {
    let tenants = Tenants::start().await;
    let request = &tenants.request;
    let credential_path = tenants.acme_bot.credential_path().await;

    for owner in tenants.other_owners() {
        let bot = owner.create_principal("bot", "agent").await;
        for reply in [
            owner.get(&request_path(request, "?wait=60")).await,
            owner.approve(request).await,
            owner.cancel(request).await,
            bot.consume(request, "a").await,
            bot.post(&request_path(request, "/outcome"), json!({"attempt": "a", "state": "failed"})).await,
            owner.get(&tenants.grant_path).await,
            owner.delete(&tenants.grant_path).await,
            owner.delete(&credential_path).await,
        ] {
            reply.expect_error(404, "not_found");
        }
    }
    tenants.assert_acme_unchanged().await;
}

#[tokio::test]
async fn lists_and_streams_show_nothing_of_another_tenant() {
    let tenants = Tenants::start().await;

    for owner in tenants.other_owners() {
        let list = owner.get("/approvals").await.expect(200);
        assert_fields(&list, json!({"requests": [], "matched": 0, "counts": {"pending": 0}}));
        assert_eq!(owner.get("/pending").await.expect(200)["count"], 0);
        assert_eq!(owner.get("/grants").await.expect(200), json!({"grants": [], "next": null}));
        owner.subscribe_after(&tenants.event_id).await.expect("lagged").await;

        let mut stream = owner.subscribe().await;
        tenants.acme.submit(deploy()).await;
        let own_request = owner.submit(deploy()).await;
        assert_ne!(stream.expect_requested(&own_request).await.id, tenants.event_id);
    }
}

#[tokio::test]
async fn the_same_names_in_two_tenants_are_unrelated() {
    let tenants = Tenants::start().await;

    for owner in tenants.other_owners() {
        // Neither the idempotency key nor the grant of acme's `bot` applies to this `bot`.
        let bot = owner.create_principal("bot", "agent").await;
        let request = bot.with_idempotency_key("k").submit(json!({"action": "other"})).await;
        assert_eq!(request["status"], "pending");

        send(bot.build(Method::DELETE, "/sessions/default")).await.expect(204);
        owner.set_policy(DENY_ALL_POLICY).await;
        owner.delete("/principals/bot").await.expect(204);
    }
    tenants.assert_acme_unchanged().await;
}

#[tokio::test]
async fn parts_of_two_tenants_credentials_cannot_be_combined() {
    let tenants = Tenants::start().await;

    for owner in tenants.other_owners() {
        let signature = owner.sign_vote(&tenants.request, APPROVE);
        tenants
            .acme
            .send_vote(&tenants.request, APPROVE, &signature)
            .await
            .expect_error(401, "bad_signature");
    }

    // The first 20 characters of an API key name its tenant, and the rest are random.
    let spliced_key = format!("{}{}", &tenants.acme.api_key[..20], &tenants.rival.api_key[20..]);
    ApiClient::new(&tenants.node.url, &spliced_key).get("/me").await.expect_error(401, "unauthenticated");
    tenants.assert_acme_unchanged().await;
}

#[tokio::test]
async fn an_ordinary_tenant_cannot_manage_tenants() {
    let tenants = Tenants::start().await;
    let rival = &tenants.rival;

    for reply in [
        rival.get("/tenants").await,
        rival.get("/tenants/acme").await,
        rival.put("/tenants/rival", json!({"quotas": {"pending": 1}})).await,
        rival.delete("/tenants/acme").await,
        rival.delete("/tenants/nobody").await,
    ] {
        reply.expect_error(403, "forbidden");
    }
    tenants.assert_acme_unchanged().await;
}

/// Repeats a GET until it fails, and returns the failure.
async fn wait_until_refused(client: &ApiClient, path: &str) -> Reply {
    wait_for(&format!("{path} is refused"), async || {
        let reply = client.get(path).await;
        (reply.status != 200).then_some(reply)
    })
    .await
}

#[tokio::test]
async fn an_agent_that_exhausts_its_tenants_budget_blocks_neither_approvers_nor_other_tenants() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("noisy", json!({})).await;
    let agent = owner.create_principal("bot", "agent").await;
    let request = agent.submit(deploy()).await;

    // A tenant's budget is 8 MiB, and an API call takes 64 KiB of it plus its declared body.
    let length = format!("content-length: {}\r\n", (1 << 20) - (64 << 10));
    let mut slow_uploads = JoinSet::new();
    for _ in 0..8 {
        let mut connection = RawConnection::send_head(&agent, "POST /approvals", &length).await;
        slow_uploads.spawn(async move {
            // A trickle keeps the node from dropping the upload as stalled while the test runs.
            loop {
                connection.send(" ").await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    }
    wait_until_refused(&agent, "/me").await.expect_error_containing(429, "overloaded", "this tenant");

    node.admin().submit(deploy()).await;
    assert_eq!(owner.show(&request).await["can_deny"], true);
    owner.get("/approvals?status=pending").await.expect(200);
    owner.deny(&request, "it floods").await.expect(200);

    // The agent is still refused, so those API calls did not succeed because the budget had been freed.
    // The refusal leaves its connection usable.
    let mut connection = RawConnection::send_head(&agent, "POST /approvals", "content-length: 2\r\n").await;
    connection.send("{}").await;
    connection.read_reply().await.expect_error(429, "overloaded");
    connection.send(HEALTH_CHECK).await;
    connection.read_reply().await.expect(200);
    owner.put("/principals/bot", json!({"roles": ["viewer"]})).await.expect(200);

    slow_uploads.shutdown().await;
    wait_until("the budget is free again", async || agent.get("/me").await.status == 200).await;
}

#[tokio::test]
async fn unread_large_replies_block_only_the_large_replies_of_that_tenants_agents() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("noisy", json!({})).await;
    let agent = owner.create_principal("bot", "agent").await;
    let large_call = json!({"action": "upload", "arguments": "x".repeat(1_000_000)});
    let request = agent.submit(large_call.clone()).await;
    let other_tenants_request = node.admin().submit(large_call).await;
    let path = request_path(&request, "");

    // Each connection pipelines long-polls without end and reads nothing. However much the kernel buffers,
    // the node is eventually left holding one reply for each. A tenant's budget of 32 MiB covers 33 of them.
    let mut connections = JoinSet::new();
    for _ in 0..40 {
        let mut connection = RawConnection::open(&agent).await;
        let long_poll = http_head(&agent, &format!("GET {path}?wait=60"), "").repeat(64);
        connections.spawn(async move {
            loop {
                connection.send(&long_poll).await;
            }
        });
    }
    owner.deny(&request, "too large").await.expect(200);
    wait_until_refused(&agent, &path).await.expect_error_containing(503, "unavailable", "large replies");

    agent.submit(deploy()).await;
    assert_eq!(owner.show(&request).await["arguments"], request["arguments"]);
    assert_eq!(node.admin().show(&other_tenants_request).await, other_tenants_request);

    // The budget stays exhausted for as long as the replies are unread, and not only while they are built.
    wait_until_refused(&agent, &path).await.expect_error_containing(503, "unavailable", "large replies");
    connections.shutdown().await;
    wait_until("the budget is free again", async || agent.get(&path).await.status == 200).await;
}
