//! This release opens the data directories and backups of every earlier release.
//!
//! `tests/fixtures` has an archive for each storage format. It holds a data directory as `kill -9` left it, a
//! backup, and `answers.json` with what that node replied. Never change an archive. When the format number
//! is raised, add the next one by running these tests with `WRITE_FIXTURE=$PWD/tests/fixtures/format-N.tar.gz`.
//!
//! The module `format_1` opens three larger archives, which the script `tests/fixtures/format_1` made with
//! the released binary.

mod format_1;
mod promises;
mod record;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use countersign_actors::disk::FORMAT;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::harness::*;

const POLICY: &str = "\
[[rule]]
name = 'refunds'
action = 'refund'
amount = 'arguments.amount'
approvals = 2

[[rule]]
name = 'reads'
action = 'read'
effect = 'allow'
";

/// The contents of `answers.json`. The existing archives fix these field names.
#[derive(Serialize, Deserialize)]
struct Manifest {
    /// The API key of the owner of the tenant `acme`.
    owner: String,
    /// The replies that issued the credentials of `bot` and `approver`, by principal.
    credentials: Value,
    /// The owner's reply to a GET, by path.
    answers: Map<String, Value>,
    /// A call that a remembered decision approves.
    remembered: Value,
}

fn refund(amount: u64) -> Value {
    json!({"action": "refund", "arguments": {"amount": amount, "note": "café", "id": u64::MAX}})
}

/// Creates a principal, and returns the reply that issues its credential.
async fn create_principal(owner: &ApiClient, name: &str, role: &str) -> Value {
    owner.put(&format!("/principals/{name}"), json!({"roles": [role]})).await.expect(201);
    owner
        .post_signed(&format!("/principals/{name}/credentials"), json!({"signing": "hmac"}))
        .await
        .expect(201)
}

/// The node contacts neither of these, because it does not allow loopback and has no QUIC socket.
async fn create_webhook_and_peer(node: &Node, owner: &ApiClient) {
    owner.put("/webhooks/chat", json!({"url": "http://127.0.0.1:9/hook"})).await.expect(201);
    let peer = json!({
        "addresses": ["127.0.0.1:9"], "tenant": "default", "public_key": node.admin().tenant_public_key().await,
        "roles": ["viewer"], "namespaces": ["*"],
    });
    owner.put("/peers/other", peer).await.expect(201);
}

/// Records the replies that must stay the same. Of a pending request, only the call itself must.
async fn record_answers(owner: &ApiClient, closed: [&Value; 3], pending: &Value) -> Map<String, Value> {
    let mut paths = ["/identity", "/principals", "/webhooks"].map(String::from).to_vec();
    paths.extend(closed.map(|request| request_path(request, "")));

    let mut answers = Map::new();
    for path in paths {
        let answer = owner.get(&path).await.expect(200);
        answers.insert(path, answer);
    }
    answers.insert("/policy".into(), owner.get("/policy").await.text.into());

    let entries = array(&owner.get("/audit?limit=1000").await.expect(200)["entries"]);
    answers.insert(format!("/audit?limit={}", entries.len()), json!({"entries": entries}));
    answers.insert(
        request_path(pending, ""),
        json!({"arguments": pending["arguments"], "digest": pending["digest"]}),
    );
    answers
}

/// Stores one record of every kind in a new node, and writes its archive.
async fn write_archive(archive: &Path) {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let owner = node.admin().create_tenant("acme", json!({"shard": 1})).await;
    let credentials = json!({
        "bot": create_principal(&owner, "bot", "agent").await,
        "approver": create_principal(&owner, "approver", "approver").await,
    });
    let bot = ApiClient::from_issued(&node.url, &credentials["bot"]);
    let approver = ApiClient::from_issued(&node.url, &credentials["approver"]);
    let device = owner.enrol_device("admin").await;
    owner.set_policy(POLICY).await;
    create_webhook_and_peer(&node, &owner).await;

    let remembered = bot.submit(refund(1)).await;
    let denied = bot.submit(refund(2)).await;
    let pending = bot.submit(refund(3)).await;
    let vote = json!({"decision": "approve", "digest": remembered["digest"], "remember": "forever"});
    approver.vote(&remembered, vote.clone()).await.expect(200);
    device.vote(&remembered, vote).await.expect(200);
    bot.consume(&remembered, "first").await.expect(200);
    device.deny(&denied, "too much").await.expect(200);

    // The restart flushes all of that to the state file, so the next request is only in the journal.
    node.restart().await;
    let allowed =
        bot.with_idempotency_key("once").submit(json!({"action": "read", "attempt": "first"})).await;

    let answers = record_answers(&owner, [&remembered, &denied, &allowed], &pending).await;
    let manifest = Manifest { owner: owner.api_key, credentials, answers, remembered: refund(1) };
    node.write("answers.json", serde_json::to_vec(&manifest).unwrap());
    node.run_with_config("backup backup").await.expect_success();
    node.kill();

    let mut tar = Command::new("tar");
    tar.arg("-czf").arg(archive).args(["data", "backup", "answers.json"]).current_dir(node.home.path());
    Process::run(tar).await.expect_success();
}

/// Whether `current` equals `recorded`, apart from fields that a later release has added.
fn is_compatible(current: &Value, recorded: &Value) -> bool {
    match (current, recorded) {
        (Value::Object(current), Value::Object(recorded)) => recorded.iter().all(|(name, recorded)| {
            current.get(name).is_some_and(|current| is_compatible(current, recorded))
        }),
        (Value::Array(current), Value::Array(recorded)) => {
            current.len() == recorded.len()
                && current.iter().zip(recorded).all(|(current, recorded)| is_compatible(current, recorded))
        }
        _ => current == recorded,
    }
}

/// The part of an archive from which a node is started.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    DataDirectory,
    Backup,
}

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.tar.gz"))
}

/// Extracts an archive into a node's home.
async fn extract(archive: &Path, node: &Node) {
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(archive).args(["--no-same-owner", "-m"]).current_dir(node.home.path());
    Process::run(tar).await.expect_success();
}

async fn start_from(archive: &Path, source: Source) -> Node {
    let mut node = Node::new();
    node.configure(&admin_config());
    extract(archive, &node).await;

    if source == Source::Backup {
        fs::remove_dir_all(node.path("data")).unwrap();
        node.run_with_config("restore backup").await.expect_success();
    }
    node.spawn_and_wait().await;
    node
}

async fn assert_opens_intact(archive: &Path, source: Source) {
    let node = start_from(archive, source).await;
    let manifest: Manifest = serde_json::from_slice(&node.read("answers.json")).unwrap();
    let owner = ApiClient::new(&node.url, &manifest.owner);
    let bot = ApiClient::from_issued(&node.url, &manifest.credentials["bot"]);
    let approver = ApiClient::from_issued(&node.url, &manifest.credentials["approver"]);

    for (path, recorded) in &manifest.answers {
        let reply = owner.get(path).await;
        let unchanged = is_compatible(&reply.json, recorded) || *recorded == reply.text;
        assert!(unchanged, "{path} was {recorded}, and is now {}", reply.text);
    }
    assert_eq!(owner.get("/peers").await.expect(200)["peers"][0]["name"], "other");
    assert_eq!(node.admin().get("/tenants/acme").await.expect(200)["shard"], 1);

    let second_attempt = json!({"action": "read", "attempt": "second"});
    bot.with_idempotency_key("once")
        .post("/approvals", second_attempt)
        .await
        .expect_error(409, "already_consumed");

    // A restore revokes remembered approvals.
    let expected_status = if source == Source::Backup { "pending" } else { "approved" };
    assert_eq!(bot.submit(manifest.remembered).await["status"], expected_status);

    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);
    bot.consume(&request, "first").await.expect(200);
    node.verified_audit_log(&owner).await;
}

#[tokio::test]
async fn an_archive_of_this_release_opens_intact() {
    let directory = tempfile::tempdir().unwrap();
    let archive =
        std::env::var_os("WRITE_FIXTURE").map_or(directory.path().join("current.tar.gz"), Into::into);

    write_archive(&archive).await;

    assert_opens_intact(&archive, Source::DataDirectory).await;
    assert_opens_intact(&archive, Source::Backup).await;
}

#[tokio::test]
async fn the_archive_of_every_storage_format_opens_intact() {
    for format in 1..=FORMAT {
        let archive = fixture_path(&format!("format-{format}"));
        assert_opens_intact(&archive, Source::DataDirectory).await;
        assert_opens_intact(&archive, Source::Backup).await;
    }
}
