//! Opens the archives that the released binary made in storage format 1. `tests/fixtures/format_1` made
//! them, and describes what each one holds.
//!
//! The stored webhooks, peers and cluster plan name fixed ports. A test lets its nodes connect to loopback
//! only while it has reserved those ports.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use super::record::{Promises, Record, assert_compatible};
use super::{extract, fixture_path};
use crate::harness::*;

const WEBHOOK_PORT: u16 = 19100;
const LATE_PEER_PORT: u16 = 19104;
const CLUSTER_PORTS: [u16; 3] = [19110, 19112, 19114];

/// A lone node that was started from an archive.
struct Opened {
    node: Node,
    admin: RetryingClient,
    record: Record,
}

impl Opened {
    async fn lone_node(extra_config: &str) -> Self {
        let node = Node::new();
        node.configure(&(admin_config() + "cluster.shards = 3\n" + extra_config));
        extract(&fixture_path("format-1-lone"), &node).await;
        Self::start(node).await
    }

    async fn backup() -> Self {
        let node = Node::new();
        node.configure(&admin_config());
        extract(&fixture_path("format-1-backup"), &node).await;
        node.run_with_config("restore backup").await.expect_success();
        Self::start(node).await
    }

    async fn start(mut node: Node) -> Self {
        node.spawn_and_wait().await;
        let admin = RetryingClient::new(node.admin(), vec![node.url.clone()]);
        Self { record: Record::read(&node), admin, node }
    }
}

fn all_promises(record: &Record) -> Vec<&Promises> {
    let promises: Vec<_> = record.tenants.values().filter_map(|tenant| tenant.promises.as_ref()).collect();
    assert!(!promises.is_empty());
    promises
}

/// Asserts that the webhook `name` reaches `receiver` with its stored header, and signs with `secret`.
async fn assert_webhook_signs(owner: &ApiClient, name: &str, secret: &str, receiver: &WebhookReceiver) {
    let result = owner.post(&format!("/webhooks/{name}/test"), json!({})).await.expect(200);
    assert_eq!(result["delivered"], true, "{result}");
    let post = receiver.posts().into_iter().rfind(|post| post.json()["type"] == "WEBHOOK_TEST").unwrap();
    assert_eq!(post.headers["x-token"], "zqmarkheader");

    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
    let timestamp = post.headers["webhook-timestamp"].to_str().unwrap();
    let message = format!("{}.{timestamp}.{}", post.id(), post.body);
    let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), message.as_bytes());
    assert_eq!(post.headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(mac)));
}

/// Asserts that the node's files are in the current format, and that none has any plain text of a tenant.
fn assert_migrated(node: &Node) {
    for entry in fs::read_dir(node.path("data")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(!name.ends_with(".state") && !name.ends_with(".journal"), "{name} is left");
    }
    assert!(node.path("data/shard-0.store").exists());
    assert!(!node.data_contains("zqmark"));
}

#[tokio::test]
async fn a_killed_node_replays_to_exactly_what_it_acknowledged() {
    let Opened { mut node, admin, record } = Opened::lone_node("").await;
    record.assert_unchanged(&admin, &node).await;

    node.kill();
    assert_migrated(&node);
    node.spawn_and_wait().await;
    record.assert_unchanged(&admin, &node).await;

    let aged = record.tenants["aged"].owner.at(&admin);
    let removed = record.removed_request.as_ref().unwrap();
    aged.try_get(&format!("/approvals/{removed}")).await.expect_error(404, "not_found");
    assert_eq!(aged.get(&format!("/audit?request={removed}")).await["entries"][0]["request_id"], *removed);
}

/// Asserts that the node refuses to start because of `cause`, and changes no byte of its data.
async fn assert_refused_unchanged(node: &mut Node, cause: &str) {
    let read_files = |node: &Node| -> BTreeMap<OsString, Vec<u8>> {
        let entries = fs::read_dir(node.path("data")).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
    };
    let before = read_files(node);

    let error = node.expect_start_failure().await;
    assert_contains(&error, "is still in format 1");
    assert_contains(&error, cause);
    assert!(read_files(node) == before, "the directory changed, although it was refused with {cause:?}");
}

#[tokio::test]
async fn an_incomplete_directory_is_refused_unchanged_and_migrates_once_it_is_whole() {
    let mut node = Node::new();
    node.configure(&admin_config());
    extract(&fixture_path("format-1-lone"), &node).await;

    for (files, cause) in [
        (&["shard-1.state"][..], "shard-1.state is missing"),
        (&["shard-1.journal"], "shard-1.journal is missing"),
        (&["shard-0.state"], "shard-0.state is missing"),
        (&["shard-2.journal"], "shard-2.journal"),
        (&["shard-0.state", "shard-0.journal"], "shard-0.state and shard-0.journal are missing"),
        (&["shard-2.state", "shard-2.journal"], "shard-2.state and shard-2.journal are missing"),
    ] {
        for file in files {
            fs::rename(node.path("data").join(file), node.path(file)).unwrap();
        }
        assert_refused_unchanged(&mut node, cause).await;
        for file in files {
            fs::rename(node.path(file), node.path("data").join(file)).unwrap();
        }
    }

    let state = node.read("data/shard-1.state");
    for length in [0, state.len() / 2] {
        node.write("data/shard-1.state", &state[..length]);
        assert_refused_unchanged(&mut node, "shard-1.state").await;
    }
    node.write("data/shard-1.state", state);

    let Opened { node, admin, record } = Opened::start(node).await;
    record.assert_unchanged(&admin, &node).await;
}

#[tokio::test]
async fn a_killed_node_honours_everything_that_it_handed_out() {
    let Opened { node, admin, record } = Opened::lone_node("").await;

    for promises in all_promises(&record) {
        promises.use_cookie(&admin).await.expect(200);
        promises.assert_all(&admin).await;
    }
    for proposed in &record.tenant_proposals {
        admin.approve(&proposed["approval"]).await;
        let tenant = admin.get(&format!("/tenants/{}", string(&proposed["name"]))).await;
        assert_eq!(tenant["retain"], 36_500 * 86_400_u64);
    }

    for tenant in record.tenants.values() {
        tenant.assert_audit_log_is_extended(&tenant.owner.at(&admin), &node).await;
    }
}

#[tokio::test]
async fn webhooks_keep_their_secrets_and_peers_get_their_queued_messages() {
    let receiver = WebhookReceiver::on(Port::reserve_exactly(WEBHOOK_PORT).await);
    receiver.listen().await;
    let peer_port = Port::reserve_exactly(LATE_PEER_PORT).await;
    let config = format!("{ALLOW_LOOPBACK}quic.listen = '{}'", peer_port.address());
    let Opened { node: _node, admin, record } = Opened::lone_node(&config).await;

    for promises in all_promises(&record) {
        let owner = promises.voter.at(&admin).next_node();
        assert_webhook_signs(&owner, "ops", &promises.webhook.secret, &receiver).await;

        let proposed = promises.pass_proposal(&admin, "webhook").await;
        assert_webhook_signs(&owner, "proposed", &string(&proposed["secret"]), &receiver).await;

        let delivery_id = &promises.webhook.delivered;
        owner.post(&format!("/deliveries/{delivery_id}/retry"), json!({})).await.expect(200);
        wait_until("the message arrives again", async || {
            receiver.posts().iter().any(|post| post.id() == *delivery_id)
        })
        .await;
    }

    let peer = record.tenants["late"].owner.at(&admin).next_node();
    for promises in all_promises(&record) {
        let request = promises.awaits_peer.as_ref().unwrap();
        let mirror = wait_for("the peer has the mirror", async || {
            let mirrors = peer.list_requests("status=pending").await;
            mirrors.into_iter().find(|mirror| mirror["origin"]["id"] == request["id"])
        })
        .await;
        peer.approve(&mirror).await.expect(200);

        let bot = promises.bot.at(&admin).next_node();
        assert_eq!(bot.wait_for_decision(request).await["status"], "approved");
    }
}

#[tokio::test]
async fn a_backup_restores_its_history_and_credentials() {
    let Opened { mut node, admin, record } = Opened::backup().await;
    record.assert_directory(&admin).await;

    for tenant in record.tenants.values() {
        let owner = tenant.owner.at(&admin);
        tenant.assert_audit_log_is_extended(&owner, &node).await;
        for path in ["/identity", "/policy", "/webhooks"] {
            tenant.assert_answer(&owner, path).await;
        }

        for recorded in &tenant.requests {
            let current = owner.show(recorded).await;
            if recorded["status"] == "pending" || recorded["status"] == "approved" {
                assert_fields(&current, json!({"status": "cancelled", "arguments": recorded["arguments"]}));
            } else {
                assert_compatible(&current, recorded);
            }
        }
    }

    for promises in all_promises(&record) {
        promises.use_cookie(&admin).await.expect(200);
        promises.assert_lasting(&admin).await;
    }

    node.kill();
    assert_migrated(&node);
}

#[tokio::test]
async fn a_migrated_node_rotates_its_master_key_and_only_its_cookies_change() {
    let Opened { mut node, admin, record } = Opened::lone_node("").await;
    node.stop().await;
    fs::rename(node.path("data/master.key"), node.path("old.key")).unwrap();
    node.write("new.key", "n".repeat(32));
    let config = admin_config() + "key_file = 'new.key'\n";

    node.configure(&format!("{config}old_key_files = ['old.key']"));
    node.spawn_and_wait().await;
    node.run_with_config("compact").await.expect_success();
    node.configure(&config);
    node.restart().await;

    record.assert_unchanged(&admin, &node).await;
    for promises in all_promises(&record) {
        promises.use_cookie(&admin).await.expect_error(401, "unauthenticated");
        promises.assert_all(&admin).await;
    }

    // A new backup needs only the new key, and still knows the credentials of format 1.
    node.run_with_config("backup backup").await.expect_success();
    assert!(!contains_bytes(&node.read("backup"), b"zqmark"));
    node.kill();
    fs::remove_dir_all(node.path("data")).unwrap();
    node.run_with_config("restore backup").await.expect_success();
    node.spawn_and_wait().await;
    for promises in all_promises(&record) {
        promises.assert_lasting(&admin).await;
    }
}

#[tokio::test]
async fn a_cluster_that_was_killed_under_load_loses_nothing_and_its_lagging_node_catches_up() {
    let _webhook_port = Port::reserve_exactly(WEBHOOK_PORT).await;
    let mut cluster = Cluster::new(0, "shards = 2");
    for (id, port) in (1..).zip(CLUSTER_PORTS) {
        cluster.create_node_on(id, Port::reserve_exactly(port).await);
    }
    extract(&fixture_path("format-1-cluster"), &cluster[1]).await;
    for id in cluster.ids() {
        fs::rename(cluster[1].path(&format!("node-{id}")), cluster[id].path("data")).unwrap();
    }
    let record = Record::read(&cluster[1]);

    cluster.start_all().await;
    cluster.expect_voters(&[1, 2, 3]).await;

    // Each node answers from its own replica.
    for id in cluster.ids() {
        let admin = cluster.via(&[id], &cluster.admin());
        record.assert_unchanged(&admin, &cluster[id]).await;
        for load in record.tenants.values().filter_map(|tenant| tenant.load.as_ref()) {
            let bot = load.bot.at(&admin);
            for release in &load.releases {
                release.assert_released_once(&bot).await;
            }
        }
    }

    // Without node 1, a majority needs the node that lagged.
    cluster[1].kill();
    let survivors = cluster.via(&[2, 3], &cluster.admin());
    for promises in all_promises(&record) {
        promises.use_cookie(&survivors).await.expect(200);
        promises.assert_all(&survivors).await;
    }

    for node in cluster.nodes.values_mut() {
        node.kill();
        assert_migrated(node);
    }
}
