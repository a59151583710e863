//! `countersign backup` and `countersign restore`.
//!
//! A backup does not know what happened after it was taken. A restore must therefore invalidate everything
//! that could have been used up since: approvals, grants, invites and signatures.

mod interrupted;
mod tenant;

use std::cell::{Cell, RefCell};
use std::fs;
use std::os::unix::fs::{PermissionsExt as _, chown};

use reqwest::Method;
use serde_json::json;

use crate::harness::*;

async fn back_up(node: &Node) -> Finished {
    node.run_with_config("backup backup").await
}

/// Restores the backup in the home of `source` into the data directory of `target`.
async fn restore(source: &Node, target: &Node) -> Finished {
    let path = source.path("backup");
    target.run_with_config(&format!("restore {}", shlex::try_quote(path.to_str().unwrap()).unwrap())).await
}

/// Kills a node, and starts another one from its backup.
async fn replace_from_backup(mut old: Node) -> Node {
    old.kill();
    let mut new = Node::new();
    new.configure(&admin_config());
    restore(&old, &new).await.expect_success();
    new.spawn_and_wait().await;
    new
}

#[tokio::test]
async fn a_restored_node_has_the_same_tenants_and_can_release_new_calls() {
    let mut old = Node::start_with("cluster.shards = 2").await;
    let owner = old.admin().create_tenant("acme", json!({"shard": 1, "quotas": {"pending": 77}})).await;
    let bot = owner.create_principal("bot", "agent").await;
    let approver = owner.enrol_device("admin").await;
    let identity = owner.get("/identity").await.expect(200);
    let grant = json!({
        "rule": "default", "principal": "bot", "action": "granted", "expires_at": "2999-01-01T00:00:00Z",
    });
    owner.post_signed("/grants", grant).await.expect(201);
    back_up(&old).await.expect_success();
    assert_eq!(fs::metadata(old.path("backup")).unwrap().permissions().mode() & 0o777, 0o600);
    old.kill();

    let mut new = Node::new();
    new.configure("api_key = 'rotated'\nkey_file = 'restored.key'");
    let output = restore(&old, &new).await.expect_success();
    assert_contains(&output, "acme");
    assert_contains(&output, "bot");
    new.spawn_and_wait().await;

    new.admin().get("/me").await.expect_error(401, "unauthenticated");
    let tenant = ApiClient::new(&new.url, "rotated").get("/tenants/acme").await.expect(200);
    assert_fields(&tenant, json!({"shard": 1, "quotas": {"pending": 77}}));

    let [owner, bot, approver] = [owner, bot, approver].map(|client| client.with_url(&new.url));
    assert_eq!(owner.get("/identity").await.expect(200), identity);
    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);
    bot.consume(&request, "first").await.expect(200);
    assert_eq!(new.verified_audit_log(&owner).await.matches(r#""event":"TENANT_RESTORED""#).count(), 1);
}

#[tokio::test]
async fn no_request_is_released_twice_after_restoring_a_backup_taken_under_load() {
    const RELEASED_BEFORE_BACKUP: usize = 5;
    let old = Node::start_with("cluster.shards = 2").await;
    let owner = old.admin().create_tenant("acme", json!({"shard": 1})).await;
    let bot = owner.create_principal("bot", "agent").await;
    let approver = owner.enrol_device("admin").await;
    let released_after_backup = bot.submit(deploy()).await;
    approver.approve(&released_after_backup).await.expect(200);

    let released = RefCell::new(Vec::new());
    let backup_is_done = Cell::new(false);
    let release_repeatedly = async || {
        while !backup_is_done.get() {
            let request = bot.submit(deploy()).await;
            approver.approve(&request).await.expect(200);
            bot.consume(&request, "first").await.expect(200);
            released.borrow_mut().push(request);
        }
    };
    let take_backup = async {
        wait_until("the load is running", async || released.borrow().len() >= RELEASED_BEFORE_BACKUP).await;
        back_up(&old).await.expect_success();
        backup_is_done.set(true);
    };
    tokio::join!(release_repeatedly(), release_repeatedly(), take_backup);
    bot.consume(&released_after_backup, "first").await.expect(200);

    let new = replace_from_backup(old).await;

    let bot = bot.with_url(&new.url);
    let error = bot.consume(&released_after_backup, "second").await.expect_error(409, "not_approved");
    assert_eq!(error["status"], "cancelled");
    for (index, request) in released.take().iter().enumerate() {
        let reply = bot.consume(request, "second").await;
        if index < RELEASED_BEFORE_BACKUP {
            reply.expect_error(409, "already_consumed");
        } else {
            assert!(matches!(reply.code(), "already_consumed" | "not_approved" | "not_found"), "{reply:?}");
        }
    }
    new.verified_audit_log(&owner.with_url(&new.url)).await;
}

#[tokio::test]
async fn a_restore_invalidates_grants_invites_signatures_and_event_ids() {
    let old = Node::start().await;
    let owner = old.admin().create_tenant("acme", json!({})).await;
    let bot = owner.create_principal("bot", "agent").await;
    let mut stream = owner.subscribe().await;
    let last_frame = stream.expect_requested(&bot.submit(deploy()).await).await;
    let grant = json!({
        "rule": "default", "principal": "bot", "action": "granted", "expires_at": "2999-01-01T00:00:00Z",
    });
    owner.post_signed("/grants", grant).await.expect(201);
    let invite = owner.invite("admin").await.expect(201);
    back_up(&old).await.expect_success();

    let body = r#"{"roles":["owner"]}"#;
    let used_after_backup = owner.sign("PUT", "/api/v1/principals/late", body);
    owner.send_with_signature(Method::PUT, "/principals/late", body, &used_after_backup).await.expect(201);

    let new = replace_from_backup(old).await;

    let owner = owner.with_url(&new.url);
    let bot = bot.with_url(&new.url);
    assert_eq!(bot.submit(json!({"action": "granted"})).await["status"], "pending");
    bot.redeem(&invite["code"], random_public_key()).await.expect_error(404, "not_found");
    let replay = owner.send_with_signature(Method::PUT, "/principals/late", body, &used_after_backup).await;
    replay.expect_error(401, "stale_signature");
    owner.subscribe_after(&last_frame.id).await.expect("lagged").await;
}

#[tokio::test]
async fn a_restored_node_says_that_it_is_silent_and_sends_no_webhook_until_it_is_activated() {
    let mut old = Node::start_with(ALLOW_LOOPBACK).await;
    let receiver = WebhookReceiver::start().await;
    // The restore cancels the request, which queues a delivery that is due immediately.
    let webhook = json!({"url": receiver.url(), "events": ["APPROVAL_CANCELLED"]});
    old.admin().put("/webhooks/chat", webhook).await.expect(201);
    old.admin().submit(deploy()).await;
    back_up(&old).await.expect_success();
    old.kill();

    let mut new = Node::new();
    new.configure(&(admin_config() + ALLOW_LOOPBACK));
    restore(&old, &new).await.expect_output("countersign activate");
    new.spawn_and_wait().await;
    new.restart().await;
    let admin = new.admin();

    // A request's expiry shows that the tenant's background work has run.
    admin.wait_for_decision(&admin.submit(json!({"action": "deploy", "ttl": 1})).await).await;
    assert_contains(
        &string(&admin.post("/webhooks/chat/test", json!({})).await.expect(200)["error"]),
        "activate",
    );
    assert!(receiver.posts().is_empty());
    assert_contains(&new.log(), "countersign activate");
    assert_contains(&admin.get_public("/metrics").await.text, "countersign_awaiting_activation 1");
    assert_eq!(admin.get("/me").await.expect(200)["awaiting_activation"], true);

    new.run_with_config("activate").await.expect_output("activated: 1");

    crate::webhooks::wait_until_all_delivered(&admin, "chat").await;
    assert_eq!(receiver.posts().len(), 1);
    assert_contains(&admin.get_public("/metrics").await.text, "countersign_awaiting_activation 0");
    assert_contains(&new.verified_audit_log(&admin).await, "TENANT_ACTIVATED");
    new.run_with_config("activate").await.expect_output("Nothing was waiting");
}

#[tokio::test]
async fn a_backup_is_logged_says_that_it_holds_the_master_key_and_verifies_offline() {
    let mut node = Node::start().await;
    back_up(&node).await.expect_output("It holds the master key");
    let log = node.verified_audit_log(&node.admin()).await;
    assert_contains(&log, "BACKUP_STARTED");
    assert_contains(&log, r#""holds_master_key":true"#);
    node.stop().await;

    let elsewhere = Node::new();
    elsewhere.write("backup", node.read("backup"));
    let summary = elsewhere.run("backup --verify backup --json").await.expect_json();
    assert_fields(&summary, json!({"tenants": 1, "holds_master_key": true}));
}

#[tokio::test]
async fn a_backup_from_one_node_of_a_cluster_includes_the_shards_that_it_does_not_hold() {
    let cluster = Cluster::start(2, "shards = 3\nreplicas = 1").await;
    let mut tenants = Vec::new();
    for shard in 0..3 {
        let owner = cluster.admin().create_tenant(&format!("in{shard}"), json!({"shard": shard})).await;
        let request = owner.submit(json!({"action": "upload", "arguments": "x".repeat(300_000)})).await;
        tenants.push((owner, request));
    }

    back_up(&cluster[2]).await.expect_success();

    let mut new = Node::new();
    new.configure("key_file = 'master.key'");
    new.write("master.key", CLUSTER_MASTER_KEY);
    restore(&cluster[2], &new).await.expect_success();
    new.spawn_and_wait().await;
    for (owner, request) in tenants {
        assert_eq!(
            owner.credential.with_url(&new.url).show(&request).await["arguments"],
            request["arguments"]
        );
    }
}

#[tokio::test]
async fn a_backup_of_a_node_with_a_key_file_can_be_restored_only_with_that_key() {
    let mut old = Node::new();
    old.write("key", "k".repeat(32));
    old.configure(&(admin_config() + "key_file = 'key'"));
    old.spawn_and_wait().await;
    back_up(&old).await.expect_success();

    old.run("backup --verify backup").await.expect_exit(1, "--config");
    old.run_with_config("backup --verify backup").await.expect_output("Restoring it takes the master key");

    let new = Node::new();
    restore(&old, &new).await.expect_exit(1, "does not hold its master key");

    new.configure("key_file = 'key'");
    new.write("key", "x".repeat(32));
    restore(&old, &new).await.expect_exit(1, "another master key");

    new.write("key", "k".repeat(32));
    restore(&old, &new).await.expect_success();
}

#[tokio::test]
async fn a_backup_overwrites_only_an_earlier_backup_and_only_on_success() {
    let mut node = Node::start().await;
    node.run_with_config("backup config.toml").await.expect_exit(1, "no earlier backup");

    back_up(&node).await.expect_success();
    let earlier = node.read("backup");
    node.stop().await;

    assert_contains(&back_up(&node).await.expect_failure(), "no node answers");
    assert_eq!(node.read("backup"), earlier);
}

#[tokio::test]
async fn a_restore_refuses_a_directory_that_has_a_nodes_data() {
    let mut node = Node::start().await;
    back_up(&node).await.expect_success();

    restore(&node, &node).await.expect_exit(1, "locked");
    node.stop().await;
    restore(&node, &node).await.expect_exit(1, "holds a node's data");
}

#[tokio::test]
async fn a_restore_refuses_a_damaged_backup_and_creates_no_data_directory() {
    let node = Node::start().await;
    back_up(&node).await.expect_success();
    let intact = node.read("backup");
    let mut bit_flipped = intact.clone();
    bit_flipped[intact.len() / 2] ^= 1;
    let target = Node::new();

    for (contents, cause) in [
        (&intact[..intact.len() - 9], "cut short"),
        (&bit_flipped, "damaged"),
        (b"countersign backup 999\n", "newer"),
        (b"", "not a countersign backup"),
    ] {
        node.write("backup", contents);
        restore(&node, &target).await.expect_exit(1, cause);
        node.run("backup --verify backup").await.expect_exit(1, cause);
        assert!(!target.path("data").exists());
    }
}

#[tokio::test]
async fn a_restore_refuses_a_directory_that_belongs_to_another_user() {
    let node = Node::start().await;
    back_up(&node).await.expect_success();

    // Only root can give a directory away. For any other user, an existing directory of root's will do.
    let target = Node::new();
    fs::create_dir(target.path("data")).unwrap();
    if chown(target.path("data"), Some(65534), None).is_err() {
        target.write("config.toml", "data_dir = '/usr'");
    }

    restore(&node, &target).await.expect_exit(1, "run this as that user");
}
