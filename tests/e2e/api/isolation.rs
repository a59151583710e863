//! A tenant can neither see another tenant's data nor slow that tenant down.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::raw_connection::{RawConnection, http_head};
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

fn large_call() -> Value {
    json!({"action": "upload", "arguments": "x".repeat(1_000_000)})
}

/// Starts uploads that never finish, more than the agent's lane has room for.
async fn stall_uploads(agent: &ApiClient, uploads: &mut JoinSet<()>) {
    for _ in 0..34 {
        let mut connection =
            RawConnection::send_head(agent, "POST /approvals", "content-length: 1048576\r\n").await;
        uploads.spawn(async move {
            // A trickle keeps the node from dropping the upload as stalled while the test runs.
            while connection.try_send(" ").await {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    }
}

#[tokio::test]
async fn stalled_uploads_hold_up_only_the_large_calls_of_their_own_lanes() {
    let node = Node::start().await;
    let mut uploads = JoinSet::new();
    let mut noisy = Vec::new();
    for number in 0..10 {
        let owner = node.admin().create_tenant(&format!("noisy{number}"), json!({})).await;
        let agent = owner.create_principal("bot", "agent").await;
        let path = request_path(&agent.submit(large_call()).await, "");
        stall_uploads(&agent, &mut uploads).await;
        noisy.push((owner, agent, path));
    }
    for (_, agent, path) in &noisy[8..] {
        wait_until_refused(agent, path).await.expect_error_containing(429, "overloaded", "large bodies");
    }
    let (owner, agent, path) = noisy.last().unwrap();

    // Together they have borrowed all that the node lends.
    let neighbour = node.admin().create_principal("bot", "agent").await;
    neighbour.submit(deploy()).await;
    neighbour.submit(large_call()).await;
    let request = agent.submit(deploy()).await;
    owner.submit(large_call()).await;
    owner.deny(&request, "it floods").await.expect(200);
    agent.get(path).await.expect_error(429, "overloaded");

    uploads.shutdown().await;
    wait_until("the budget is free again", async || agent.get(path).await.status == 200).await;
}

/// Pipelines `GET path` without end and reads nothing. However much the kernel buffers, the node is eventually
/// left holding one reply for each connection.
async fn leave_replies_unread(client: &ApiClient, path: &str, count: usize) -> JoinSet<()> {
    let mut connections = JoinSet::new();
    for _ in 0..count {
        let mut connection = RawConnection::open(client).await;
        let heads = http_head(client, &format!("GET {path}"), "").repeat(64);
        connections.spawn(async move {
            loop {
                connection.send(&heads).await;
            }
        });
    }
    connections
}

#[tokio::test]
async fn unread_lists_keep_no_agent_from_its_receipt_and_no_approver_from_the_inbox() {
    let node = Node::start().await;
    let owner = node.admin();
    let agent = owner.create_principal("bot", "agent").await;
    let viewer = owner.create_principal("watcher", "viewer").await;
    for _ in 0..8 {
        agent.submit(large_call()).await;
    }
    let _unread = leave_replies_unread(&viewer, "/pending", 5).await;
    wait_until_refused(&viewer, "/pending").await.expect_error(429, "overloaded");

    let request = agent.submit(large_call()).await;
    assert_eq!(owner.get("/pending").await.expect(200)["count"], 9);
    owner.approve(&request).await.expect(200);
    assert!(agent.consume(&request, "first").await.expect(200)["receipt"].is_string());
}

#[tokio::test]
async fn a_call_that_is_refused_for_unread_replies_has_changed_nothing() {
    let node = Node::start().await;
    let owner = node.admin();
    let agent = owner.create_principal("bot", "agent").await;
    let request = agent.submit(large_call()).await;
    owner.approve(&request).await.expect(200);
    let path = request_path(&request, "");

    // Stalled uploads hold their bytes steadily, and from the same budget as replies.
    let mut uploads = JoinSet::new();
    stall_uploads(&agent, &mut uploads).await;
    wait_until_refused(&agent, &path).await.expect_error(429, "overloaded");
    agent.cancel(&request).await.expect_error(429, "overloaded");
    assert_eq!(owner.show(&request).await["status"], "approved");

    uploads.shutdown().await;
    wait_until("the budget is free again", async || agent.get(&path).await.status == 200).await;
    agent.consume(&request, "first").await.expect(200);
}

#[tokio::test]
async fn a_call_is_too_large_if_its_canonical_form_is() {
    let node = Node::start().await;
    let body = format!(r#"{{"action": "sum", "arguments": [{}0]}}"#, "1e20,".repeat(100_000));
    let reply = send(node.admin().build(Method::POST, "/approvals").body(body)).await;
    reply.expect_error_containing(413, "too_large", "canonical form");
}

#[tokio::test]
async fn a_nearly_full_disk_refuses_only_what_would_store_more() {
    let mut node = Node::start().await;
    let owner = node.admin();
    let agent = owner.create_principal("bot", "agent").await;
    let request = agent.with_idempotency_key("k").submit(deploy()).await;

    // No disk has this much to spare.
    node.configure(&format!("disk_reserve_mib = 1000000000\n{}", admin_config()));
    node.restart().await;
    for reply in [agent.post("/approvals", deploy()).await, owner.put_policy(DENY_ALL_POLICY).await] {
        reply.expect_error_containing(429, "quota_exceeded", "disk is nearly full");
    }

    agent.with_idempotency_key("k").post("/approvals", deploy()).await.expect(200);
    owner.approve(&request).await.expect(200);
    agent.consume(&request, "first").await.expect(200);
    owner.post_signed(&request_path(&request, "/erase"), json!({})).await.expect(200);
    owner.put("/principals/bot", json!({"roles": ["viewer"]})).await.expect_error(429, "quota_exceeded");
    owner.put("/principals/bot", json!({"roles": ["agent"], "namespaces": ["dev"]})).await.expect(200);
    owner.delete("/principals/bot").await.expect(204);
    node.run_with_config("backup backup").await.expect_success();
}

#[tokio::test]
async fn large_policies_count_against_stored_bytes_but_a_revocation_is_never_refused() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({"quotas": {"stored_bytes": 1_000_000}})).await;
    let agent = owner.create_principal("bot", "agent").await;
    let policy = |number: u32| format!("[default] # {number} {}", "x".repeat(200_000));

    owner.set_policy(&policy(1)).await;
    owner.set_policy(&policy(2)).await;
    owner.put_policy(&policy(3)).await.expect_error_containing(429, "quota_exceeded", "stored_bytes");
    let usage = &node.admin().get("/tenants/acme").await.expect(200)["usage"];
    assert!((800_000..810_000).contains(&usage["stored_bytes"].as_u64().unwrap()), "{usage}");

    node.admin().put("/tenants/acme", json!({"quotas": {"stored_bytes": 1}})).await.expect(200);
    owner.delete(&agent.credential_path().await).await.expect(204);
}

#[tokio::test]
async fn unread_large_replies_block_only_the_large_replies_of_that_tenants_agents() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("noisy", json!({})).await;
    let agent = owner.create_principal("bot", "agent").await;
    let request = agent.submit(large_call()).await;
    let other_tenants_request = node.admin().submit(large_call()).await;
    let path = request_path(&request, "");

    // A lane's budget of 32 MiB covers 33 of these replies.
    let mut connections = leave_replies_unread(&agent, &format!("{path}?wait=60"), 40).await;
    owner.deny(&request, "too large").await.expect(200);
    wait_until_refused(&agent, &path).await.expect_error_containing(429, "overloaded", "unread replies");

    agent.submit(deploy()).await;
    assert_eq!(owner.show(&request).await["arguments"], request["arguments"]);
    assert_eq!(node.admin().show(&other_tenants_request).await, other_tenants_request);

    // The budget stays exhausted for as long as the replies are unread, and not only while they are built.
    wait_until_refused(&agent, &path).await.expect_error_containing(429, "overloaded", "unread replies");
    connections.shutdown().await;
    wait_until("the budget is free again", async || agent.get(&path).await.status == 200).await;
}
