//! How a node treats a peer that breaks the protocol or exceeds its permissions.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::fake_peer::*;
use super::*;

/// A node with a pending request that needs the vote of its peer `customer`, which is a [`FakePeer`].
struct Scenario {
    node: Node,
    admin: ApiClient,
    tenant_key: String,
    peer: FakePeer,
    request: Value,
    /// The address to which the node sends its own messages. Nothing listens there.
    peer_port: Port,
}

/// Everything that a message could change.
#[derive(Debug, PartialEq)]
struct Snapshot {
    requests: Vec<Value>,
    audit_checkpoint: String,
}

impl Scenario {
    async fn start(peer_roles: &[&str]) -> Self {
        let node = start_node().await;
        let admin = node.admin();
        admin.set_policy("[default]\nincluding = [\"peer:customer\"]").await;
        let request = admin.submit(migration()).await;

        let tenant_key = admin.tenant_public_key().await;
        let peer = FakePeer::new();
        let peer_port = Port::reserve();
        let scenario = Self { node, admin, tenant_key, peer, request, peer_port };
        scenario.set_peer_roles(peer_roles).await.expect(201);
        scenario
    }

    async fn set_peer_roles(&self, roles: &[&str]) -> Reply {
        let spec = json!({
            "addresses": [self.peer_port.address()], "tenant": PEER_TENANT,
            "public_key": self.peer.public_key(), "roles": roles, "namespaces": ["prod/*"],
        });
        self.admin.put("/peers/customer", spec).await
    }

    async fn connect(&self) -> PeerConnection {
        self.peer.connect(&self.node).await
    }

    fn vote_message(&self, number: u64, stance: &str) -> String {
        message(number, &self.request["id"], self.peer.vote(&self.tenant_key, &self.request, stance))
    }

    async fn snapshot(&self) -> Snapshot {
        let checkpoint = self.admin.get("/audit/checkpoint").await;
        assert_eq!(checkpoint.status, 200);
        Snapshot { requests: all_requests(&self.admin).await, audit_checkpoint: checkpoint.text }
    }
}

fn pending_deploy() -> Value {
    pending_request("deploy", "prod/web", json!({}))
}

/// A valid message that announces a new request of the peer.
fn request_message(number: u64) -> String {
    message(number, &peer_request_id(number), pending_deploy())
}

#[tokio::test]
async fn a_connection_needs_the_pinned_key_and_the_peer_protocol() {
    let scenario = Scenario::start(&["agent", "approver"]).await;
    let Scenario { node, peer, .. } = &scenario;
    let unpinned = FakePeer::new();
    let messages = request_message(1) + &scenario.vote_message(2, "approve_execute");
    let before = scenario.snapshot().await;

    for (connection, cause) in [
        (unpinned.connect(node).await, "no peer of the tenant"),
        (unpinned.connect_as(peer, PEER_PROTOCOL, node).await, "handshake failed"),
        (peer.connect_as(peer, "countersign-peer/0", node).await, "handshake failed"),
        (peer.connect_as(peer, "countersign-cluster/2", node).await, "master key"),
        (peer.connect_as(peer, "countersign-cluster/1", node).await, "upgrade them all"),
    ] {
        assert_contains(&connection.send(&messages).await.unwrap_err(), cause);
    }
    assert_eq!(scenario.snapshot().await, before);

    assert_eq!(scenario.connect().await.send(&messages).await.unwrap(), [ACCEPTED; 2]);
    assert_eq!(scenario.admin.show(&scenario.request).await["status"], "approved");
}

#[tokio::test]
async fn deleting_a_peer_closes_its_connection_and_voids_its_votes() {
    let scenario = Scenario::start(&["agent", "approver"]).await;
    let connection = scenario.connect().await;
    assert_eq!(connection.send_one(&scenario.vote_message(1, "approve_execute")).await, ACCEPTED);

    scenario.admin.delete("/peers/customer").await.expect(204);

    assert_contains(&connection.send(request_message(2)).await.unwrap_err(), "no peer of the tenant");
    scenario.admin.consume(&scenario.request, "late").await.expect_error(409, "quorum_lost");
}

#[tokio::test]
async fn a_viewer_can_neither_submit_nor_vote_until_it_is_given_the_role() {
    let scenario = Scenario::start(&["viewer"]).await;
    let connection = scenario.connect().await;
    let before = scenario.snapshot().await;

    assert_eq!(connection.send_one(&request_message(1)).await, "forbidden");
    assert_eq!(connection.send_one(&scenario.vote_message(2, "approve_execute")).await, "forbidden");
    assert_eq!(connection.send_one(&scenario.vote_message(3, "deny")).await, "forbidden");
    assert_eq!(scenario.snapshot().await, before);

    scenario.set_peer_roles(&["agent", "approver"]).await.expect(200);
    assert_eq!(connection.send_one(&request_message(4)).await, ACCEPTED);
}

#[tokio::test]
async fn a_message_that_is_forged_or_outside_the_peers_namespaces_changes_nothing() {
    let scenario = Scenario::start(&["agent", "approver"]).await;
    let Scenario { peer, tenant_key, request, .. } = &scenario;
    let in_staging = scenario.admin.submit(json!({"action": "deploy", "namespace": "staging"})).await;
    let connection = scenario.connect().await;
    let before = scenario.snapshot().await;

    let mut altered_arguments = pending_deploy();
    altered_arguments["pending"]["content"]["arguments"] = "[1]".into();
    let mut altered_stance = peer.vote(tenant_key, request, "deny");
    altered_stance["vote"]["stance"] = "approve_execute".into();
    let with_other_digest = merged(request, json!({"digest": in_staging["digest"]}));
    let other_peer = FakePeer::new();
    let new_id = &peer_request_id(1);
    let id = &request["id"];

    let cases = [
        (new_id, pending_request("deploy", "staging", json!({})), "forbidden"),
        (new_id, pending_request("countersign.policy.set", "prod/web", json!({})), "invalid"),
        (new_id, altered_arguments, "digest_mismatch"),
        (&in_staging["id"], peer.vote(tenant_key, &in_staging, "deny"), "not_found"),
        (id, altered_stance, "bad_signature"),
        (id, other_peer.vote(tenant_key, request, "deny"), "bad_signature"),
        (id, peer.vote(&other_peer.public_key(), request, "deny"), "bad_signature"),
        (id, peer.vote(tenant_key, &with_other_digest, "deny"), "digest_mismatch"),
        // Only a request's home reports its status, so this is read as news of an unknown mirror and ignored.
        (id, json!({"status": "approved"}), ACCEPTED),
    ];
    for (number, (id, content, result)) in (1..).zip(cases) {
        assert_eq!(connection.send_one(&message(number, id, content.clone())).await, result, "{content}");
    }
    assert_eq!(scenario.snapshot().await, before);
}

#[tokio::test]
async fn a_peer_cannot_vote_unless_the_rule_includes_it() {
    let scenario = Scenario::start(&["agent", "approver"]).await;
    scenario.admin.set_policy("[default]").await;

    let result = scenario.connect().await.send_one(&scenario.vote_message(1, "approve_execute")).await;

    assert_eq!(result, "not_eligible");
}

#[tokio::test]
async fn replayed_messages_change_nothing_even_after_a_crash() {
    let mut scenario = Scenario::start(&["agent", "approver"]).await;
    let history = [
        scenario.vote_message(1, "approve_execute"),
        scenario.vote_message(2, "withdraw"),
        request_message(3),
        message(4, &peer_request_id(3), json!({"status": "cancelled"})),
    ];
    assert_eq!(scenario.connect().await.send(history.concat()).await.unwrap(), [ACCEPTED; 4]);
    let before = scenario.snapshot().await;
    assert_eq!(column(&json!(before.requests), "status"), ["pending", "cancelled"]);

    let new_content_under_old_number = request_message(2);
    for _ in 0..2 {
        let connection = scenario.connect().await;
        for replayed in history.iter().rev().chain([&new_content_under_old_number]) {
            assert_eq!(connection.send_one(replayed).await, ACCEPTED);
        }
        assert_eq!(scenario.snapshot().await, before);
        scenario.node.crash_and_restart().await;
    }

    let old_content_under_new_number = message(5, &peer_request_id(3), pending_deploy());
    assert_eq!(scenario.connect().await.send_one(&old_content_under_new_number).await, ACCEPTED);
    assert_eq!(scenario.snapshot().await, before);
}

#[tokio::test]
async fn a_malformed_message_is_refused_without_blocking_the_next() {
    let scenario = Scenario::start(&["agent", "approver"]).await;
    let connection = scenario.connect().await;
    let before = scenario.snapshot().await;
    let valid = request_message(1);

    let malformed: [Vec<u8>; 9] = [
        b"\xff\xfe\x00".into(),
        b"[]".into(),
        b"{}".into(),
        "[".repeat(100_000).into(),
        valid[..valid.len() / 2].into(),
        valid.replace("\"epoch\":0", "\"epoch\":0,\"epoch\":1").into(),
        valid.replace("\"epoch\":0", "\"epoch\":0,\"extra\":1").into(),
        valid.replace("\"number\":1", "\"number\":-1").into(),
        message(1, &peer_request_id(1), pending_request(&"a".repeat(257), "prod/web", json!({}))).into(),
    ];
    for bytes in malformed {
        assert_eq!(
            connection.send(&bytes).await.unwrap(),
            ["invalid"],
            "{:.200}",
            String::from_utf8_lossy(&bytes)
        );
    }
    assert_eq!(scenario.snapshot().await, before);

    assert_eq!(connection.send(format!("?\n{valid}")).await.unwrap(), ["invalid", ACCEPTED]);
    assert_eq!(all_requests(&scenario.admin).await.len(), 2);
}

#[tokio::test]
async fn messages_and_streams_are_limited_in_size() {
    let scenario = Scenario::start(&["agent", "approver"]).await;
    let connection = scenario.connect().await;
    let before = scenario.snapshot().await;

    let large_request = pending_request("import", "prod/web", "x".repeat(1 << 20).into());
    assert_eq!(connection.send_one(&message(1, &peer_request_id(1), large_request)).await, "too_large");

    let many_messages = "?\n".repeat(1000);
    assert!(connection.send(many_messages).await.unwrap().len() <= 64);

    let large_stream = request_message(1) + &" ".repeat(3 << 20);
    assert_contains(&connection.send(large_stream).await.unwrap_err(), "at most 3145728 bytes");
    assert_eq!(scenario.snapshot().await, before);

    assert_eq!(scenario.connect().await.send_one(&request_message(1)).await, ACCEPTED);
    assert_eq!(all_requests(&scenario.admin).await.len(), 2);
}

const CONNECTION_LIMIT: usize = 32;

async fn open_most_connections(scenario: &Scenario) -> Vec<PeerConnection> {
    let mut connections = Vec::new();
    for _ in 0..CONNECTION_LIMIT {
        let connection = scenario.connect().await;
        connection.send("").await.unwrap();
        connections.push(connection);
    }
    connections
}

#[tokio::test]
async fn a_peer_can_open_only_a_limited_number_of_connections() {
    let scenario = Scenario::start(&["agent"]).await;
    let _connections = open_most_connections(&scenario).await;

    assert_contains(&scenario.connect().await.send("").await.unwrap_err(), "too many connections");
}

#[tokio::test]
async fn a_flooding_peer_is_held_to_its_quota_and_does_not_block_local_clients() {
    let scenario = Scenario::start(&["agent"]).await;
    let admin = &scenario.admin;
    admin.set_policy("[default]").await;
    admin.put("/tenants/default", json!({"quotas": {"pending_per_agent": 5}})).await.expect(200);
    let bot = admin.create_principal("bot", "agent").await;
    let other_admin = admin.create_tenant("neighbour", json!({})).await;
    let other_bot = other_admin.create_principal("bot", "agent").await;
    let connections = open_most_connections(&scenario).await;

    let next_number = Cell::new(1);
    let quota_reached = Cell::new(false);
    let stopping = Cell::new(false);
    let flood = async |connection: &PeerConnection| {
        while !stopping.get() {
            let first = next_number.replace(next_number.get() + 4);
            let messages: String =
                (first..first + 4).map(|number| request_message(number) + "garbage\n").collect();
            let results = connection.send(messages).await.unwrap();
            if results.iter().any(|result| result == "quota_exceeded") {
                quota_reached.set(true);
            }
        }
    };
    let release_local_requests = async {
        wait_until("the flood has reached its quota", async || quota_reached.get()).await;
        for _ in 0..5 {
            for (bot, approver) in [(&bot, admin), (&other_bot, &other_admin)] {
                let request = bot.submit(migration()).await;
                approver.approve(&request).await.expect(200);
                bot.consume(&request, "once").await.expect(200);
            }
        }
        stopping.set(true);
    };
    tokio::join!(join_all(connections.iter().map(flood)), release_local_requests);

    let mirrors = all_requests(admin).await.into_iter().filter(|request| !request["origin"].is_null());
    assert_eq!(mirrors.count(), 5);
}
