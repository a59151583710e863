//! The audit routes, and `countersign audit` run on the log of a real node.

use std::fs;
use std::io::{BufRead as _, BufReader, Read as _};
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Checkpoint, Hash, check_record, check_tree, record_hash};

use crate::harness::*;

const POLICY: &str = "\u{feff}[[rule]]\r\nname = 'reads'\r\naction = 'fs.read'\r\neffect = 'allow'\r\n";

/// Releases four calls: by a rule, by a grant, by an HMAC vote and by an Ed25519 vote. Returns the last, for
/// which a second consume is also logged.
async fn release_by_each_authority(admin: &ApiClient) -> Value {
    admin.set_policy(POLICY).await;
    let bot = admin.create_principal("bot", "agent").await;
    let device = admin.enrol_device("admin").await;
    let expires_at = format!("{}000", now() + 3600);
    let grant = json!({"rule": "default", "principal": "bot", "action": "log.*", "expires_at": expires_at});
    device.post_signed("/grants", grant).await.expect(201);

    let release = async |action: &str, voter: Option<&ApiClient>| {
        let request = bot
            .submit(json!({"action": action, "arguments": {"card": "private"}, "summary": "private"}))
            .await;
        if let Some(voter) = voter {
            voter.approve(&request).await.expect(200);
        }
        bot.consume(&request, "first").await.expect(200);
        request
    };
    release("fs.read", None).await;
    release("log.trim", None).await;
    release("pay", Some(admin)).await;
    let last = release("pay", Some(&device)).await;

    bot.consume(&last, "second").await.expect_error(409, "already_consumed");
    last
}

/// Runs a subcommand of `audit` as the node's `admin`, and returns its output.
async fn audit(node: &Node, arguments: &str) -> String {
    node.run_as(&node.admin(), &format!("audit {arguments}")).await.expect_success()
}

/// The result of `audit verify`.
#[derive(Debug, PartialEq)]
struct Report {
    status: Option<i32>,
    text: String,
}

impl Report {
    #[track_caller]
    fn expect(&self, status: i32, text: &str) {
        assert_eq!(self.status, Some(status), "{}", self.text);
        assert_contains(&self.text, text);
    }
}

/// Verifies an export with no credential, so the command cannot ask a node for anything.
async fn verify(home: &Node, export: impl AsRef<[u8]>, public_key: &str, flags: &str) -> Report {
    home.write("export.jsonl", export);
    let finished =
        home.run(&format!("audit verify export.jsonl --public-key {} {flags}", public_key.trim())).await;
    Report { status: finished.status, text: finished.stdout + &finished.stderr }
}

/// The log of a node that ran [`release_by_each_authority`] and then stopped.
struct ExportedLog {
    home: Node,
    export: String,
    public_key: String,
}

impl ExportedLog {
    async fn create() -> Self {
        let mut node = Node::start().await;
        release_by_each_authority(&node.admin()).await;
        let public_key = audit(&node, "key").await;
        let export = audit(&node, "export").await;
        node.stop().await;
        Self { home: node, export, public_key }
    }

    async fn verify(&self, export: impl AsRef<[u8]>) -> Report {
        verify(&self.home, export, &self.public_key, "").await
    }
}

/// Fetches the current checkpoint, and verifies its signature with a third-party library.
async fn verified_checkpoint(client: &ApiClient) -> Checkpoint {
    let identity = client.get("/identity").await.expect(200);
    let verifier = StandardVerifier::new(&string(&identity["verifier_key"])).unwrap();
    let note = Note::from_bytes(client.get("/audit/checkpoint").await.text.as_bytes()).unwrap();
    note.verify(&VerifierList::new(vec![Box::new(verifier)])).unwrap();
    Checkpoint::from_bytes(note.text()).unwrap()
}

async fn fetch_proof(client: &ApiClient, query: &str) -> Vec<Hash> {
    let proof = client.get(&format!("/audit/proof?{query}")).await.expect(200);
    array(&proof["hashes"]).iter().map(|hash| Hash::parse_hash(&string(hash)).unwrap()).collect()
}

#[tokio::test]
async fn third_party_libraries_accept_the_checkpoints_and_proofs() {
    let node = Node::start().await;
    // A signed note uses `+` as a separator, so this name has to be escaped in it.
    let admin = node.admin().create_tenant("ops+eu", json!({})).await;
    let old = verified_checkpoint(&admin).await;
    let request = release_by_each_authority(&admin).await;
    let new = verified_checkpoint(&admin).await;

    let consistency = fetch_proof(&admin, &format!("old_size={}&size={}", old.size(), new.size())).await;
    check_tree(&consistency, new.size(), *new.hash(), old.size(), *old.hash()).unwrap();

    let page = admin.get(&format!("/audit?request={}", id_of(&request))).await.expect(200);
    let events = ["REQUEST_CREATED", "DECISION_RECORDED", "QUORUM_MET", "CONSUMED", "REPLAY_ATTEMPTED"];
    assert_eq!(column(&page["entries"], "event"), events.map(|event| format!("APPROVAL_{event}")));
    for entry in array(&page["entries"]) {
        let index = entry["index"].as_u64().unwrap();
        let leaf = BASE64_STANDARD.decode(string(&entry["leaf"])).unwrap();
        let inclusion = fetch_proof(&admin, &format!("index={index}&size={}", new.size())).await;
        check_record(&inclusion, new.size(), *new.hash(), index, record_hash(&leaf)).unwrap();
    }
}

#[tokio::test]
async fn neither_an_approver_nor_another_tenant_can_read_the_log() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    let approver = owner.create_principal("approver1", "approver").await;
    let request = owner.submit(deploy()).await;

    for path in ["/audit", "/audit/checkpoint", "/audit/proof?index=0", "/audit/summary"] {
        approver.get(path).await.expect_error(403, "forbidden");
    }
    let in_other_tenant = node.admin().get(&format!("/audit?request={}", id_of(&request))).await.expect(200);
    assert_eq!(in_other_tenant, json!({"entries": [], "next": null}));
}

#[tokio::test]
async fn a_malformed_audit_query_is_refused() {
    let node = Node::start().await;

    for path in ["/audit?limit=1001", "/audit?form=1", "/audit/proof?index=-1", "/audit/summary?since=soon"] {
        node.admin().get(path).await.expect_error(400, "invalid");
    }
}

#[tokio::test]
async fn the_summary_counts_releases_and_their_missing_outcomes() {
    let node = Node::start().await;
    release_by_each_authority(&node.admin()).await;

    let summary = audit(&node, "summary --since 1h").await;

    assert_contains(&summary, "4, of which 4 have no outcome");
    assert_contains(&summary, "25.0 per 100");
}

#[tokio::test]
async fn an_export_verifies_offline_without_containing_what_the_agent_wrote() {
    let log = ExportedLog::create().await;
    assert!(!log.export.contains("private"));

    let report = log.verify(&log.export).await;

    report.expect(0, "1 verified; not checkable offline: 1 by HMAC");
    report.expect(0, "2 by votes, 1 by grants, 1 by rules");
    report.expect(0, "1 of them rest");
    assert_eq!(log.verify(saved_on_windows(&format!("{}\n", log.export))).await, report);
}

#[tokio::test]
async fn verifying_an_altered_export_names_the_entry_and_the_alteration() {
    let log = ExportedLog::create().await;
    let lines: Vec<String> = log.export.lines().map(String::from).collect();
    let vote = lines.iter().position(|line| line.contains("DECISION_RECORDED")).unwrap();
    let change_voter = |text: &str| text.replace(r#""by":"admin""#, r#""by":"bot""#);

    let mut changed_field = lines.clone();
    changed_field[vote] = change_voter(&lines[vote]);

    // The leaf holds the hashed bytes of the entry. Changing it too makes the line consistent with itself.
    let leaf = string(&serde_json::from_str::<Value>(&lines[vote]).unwrap()["leaf"]);
    let forged_leaf = change_voter(&String::from_utf8(BASE64_STANDARD.decode(&leaf).unwrap()).unwrap());
    let mut changed_leaf = changed_field.clone();
    changed_leaf[vote] = changed_field[vote].replace(&leaf, &BASE64_STANDARD.encode(forged_leaf));

    let mut dropped = lines.clone();
    dropped.remove(vote);
    let mut reordered = lines.clone();
    reordered.swap(vote, vote + 1);
    let mut appended = lines.clone();
    appended.push(lines[vote].clone());

    for (altered, line, alteration) in [
        (changed_field, vote, "changed"),
        (changed_leaf, vote, "changed"),
        (dropped, vote, "dropped"),
        (reordered, vote, "reordered"),
        (appended, lines.len(), "appended"),
    ] {
        // The first line is the checkpoint, so entry 0 is on line 1.
        let expected = format!("entry {}: it was {alteration}", line - 1);
        let report = log.verify(altered.join("\n")).await;
        assert!(report.status == Some(1) && report.text.starts_with(&expected), "{expected}: {report:?}");
    }
}

#[tokio::test]
async fn an_export_that_cannot_be_verified_at_all_is_refused_with_its_cause() {
    let log = ExportedLog::create().await;
    let other_node = Node::start().await;
    let other_key = audit(&other_node, "key").await;
    let only_checkpoint = log.export.lines().next().unwrap();

    verify(&log.home, &log.export, &other_key, "").await.expect(1, "no signature by this public key");
    log.verify(utf16(&log.export)).await.expect(1, "UTF-16");
    log.verify("").await.expect(1, "not a checkpoint");
    verify(&log.home, only_checkpoint, &log.public_key, "--json").await.expect(1, r#""ok":false"#);
}

#[tokio::test]
async fn an_export_of_a_growing_log_ends_at_its_checkpoint() {
    let node = Node::start().await;
    let admin = node.admin();
    // These entries fill several pages, and more than any pipe buffers.
    for version in 0..4 {
        admin.set_policy(&format!("[default] # {version} {}", "x".repeat(300_000))).await;
    }

    // The export blocks on its pipe after the checkpoint has been read, and the log grows in the meantime.
    let mut exporting = node.command_as(&admin, "audit export").stdout(Stdio::piped()).spawn().unwrap();
    let mut pipe = BufReader::new(exporting.stdout.take().unwrap());
    let mut export = String::new();
    pipe.read_line(&mut export).unwrap();
    admin.submit(json!({"action": "late"})).await;
    assert_eq!(exporting.try_wait().unwrap(), None, "the export finished before the log grew");
    pipe.read_to_string(&mut export).unwrap();
    assert!(exporting.wait().unwrap().success());

    let key = audit(&node, "key").await;
    assert!(!export.contains("REQUEST_CREATED"));
    verify(&node, &export, &key, "").await.expect(0, "");

    node.write("earlier.jsonl", export);
    verify(&node, audit(&node, "export").await, &key, "--checkpoint earlier.jsonl")
        .await
        .expect(0, "grew from");
}

#[tokio::test]
async fn a_saved_checkpoint_reveals_that_the_data_directory_was_rolled_back() {
    let mut node = Node::start().await;
    node.stop().await;
    fs::create_dir(node.path("older")).unwrap();
    for entry in fs::read_dir(node.path("data")).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), node.path("older").join(entry.file_name())).unwrap();
    }

    node.spawn_and_wait().await;
    node.admin().submit(json!({"action": "to-be-forgotten"})).await;
    node.write("saved.txt", audit(&node, "checkpoint").await.replace('\n', "\r\n"));
    node.stop().await;

    fs::remove_dir_all(node.path("data")).unwrap();
    fs::rename(node.path("older"), node.path("data")).unwrap();
    node.spawn_and_wait().await;

    // The log is first shorter than the checkpoint, and then as long but different. It is valid by itself.
    let key = audit(&node, "key").await;
    for cause in ["cut back", "rewritten"] {
        let export = audit(&node, "export").await;
        verify(&node, &export, &key, "").await.expect(0, "");
        verify(&node, &export, &key, "--checkpoint saved.txt").await.expect(1, cause);
        node.admin().submit(json!({"action": "in-its-place"})).await;
    }
}
