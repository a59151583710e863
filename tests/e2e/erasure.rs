//! An owner erases a closed request. `core/tests/rules/scripts/erase` tests the rules in detail.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use countersign::server::config::Config;
use countersign::server::data_dir::load_keyring;
use countersign_actors::disk::{DataFile, File as _};
use countersign_actors::store::EncryptedPages;
use countersign_actors::{LocalDisk, Storage, SystemHost};
use countersign_core::Digest;
use redb::StorageBackend as _;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const ARGUMENTS: &str = r#"{"card":"private-argument"}"#;
const SUMMARY: &str = "private-summary";
const DETAIL: &str = "private-detail";

fn private_call() -> Value {
    let arguments: Value = serde_json::from_str(ARGUMENTS).unwrap();
    json!({"action": "refund", "arguments": arguments, "summary": SUMMARY})
}

async fn erase(owner: &ApiClient, request: &Value) -> Reply {
    owner.post_signed(&request_path(request, "/erase"), json!({})).await
}

async fn submit_and_cancel(bot: &ApiClient) -> Value {
    let request = bot.submit(private_call()).await;
    bot.cancel(&request).await.expect(200);
    request
}

/// Submits [`private_call`] under the key `k1`, has its approval remembered, and consumes it as `a1`.
async fn release(Fixture { bot, approver, .. }: &Fixture) -> Value {
    let request = bot.with_idempotency_key("k1").submit(private_call()).await;
    approver.vote(&request, json!({"decision": "approve", "remember": "forever"})).await.expect(200);
    bot.consume(&request, "a1").await.expect(200);
    request
}

async fn report(bot: &ApiClient, request: &Value) -> Value {
    let outcome = json!({"attempt": "a1", "state": "failed", "detail": DETAIL});
    bot.post(&request_path(request, "/outcome"), outcome).await.expect(200)
}

async fn run_signed(node: &Node, arguments: &str) -> Finished {
    let mut command = node.command_as(&node.admin(), arguments);
    command.env("COUNTERSIGN_SECRET", SECRET);
    Process::run(command).await
}

/// Everything that the master key can decrypt in a stopped node's folder.
#[derive(Default)]
struct Plaintext {
    /// The pages of the state files, including those that are free.
    pages: Vec<u8>,
    journal: Vec<u8>,
}

impl Plaintext {
    fn read(node: &Node) -> Self {
        let config = Config::load(Some(&node.path("config.toml")), []).unwrap();
        let storage = Storage {
            disk: Arc::new(LocalDisk(config.data_dir.clone())),
            keyring: Arc::new(load_keyring(&config).unwrap()),
            host: Arc::new(SystemHost),
        };

        let mut plaintext = Self::default();
        for entry in std::fs::read_dir(&config.data_dir).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if name.contains(".journal-") {
                plaintext.add_frames(&DataFile::open(&storage, &name).unwrap());
            } else if let Ok(file) = DataFile::open(&storage, &name) {
                plaintext.add_pages(&EncryptedPages::new(file));
            }
        }
        plaintext
    }

    fn add_pages(&mut self, pages: &EncryptedPages) {
        let mut page = [0; 4096];
        for offset in (0..pages.len().unwrap()).step_by(page.len()) {
            pages.read(offset, &mut page).unwrap();
            self.pages.extend(page);
        }
    }

    /// A frame is a marker, a length, a nonce and the ciphertext, which is bound to the frame's offset.
    fn add_frames(&mut self, file: &DataFile) {
        let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &file.key.derive("frames")).unwrap());
        let marker = &file.key.derive("marker")[..8];
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read(0, &mut bytes).unwrap();

        for offset in 0..bytes.len() {
            let Some(frame) = bytes[offset..].strip_prefix(marker) else { continue };
            let (length, rest) = frame.split_first_chunk().unwrap();
            let (nonce, rest) = rest.split_first_chunk().unwrap();
            let mut body = rest[..u32::from_be_bytes(*length) as usize].to_vec();
            let position = Aad::from((offset as u64).to_be_bytes());
            let opened = cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), position, &mut body);
            self.journal.extend_from_slice(opened.unwrap());
        }
    }
}

#[tokio::test]
async fn after_a_compaction_not_even_the_master_key_recovers_what_was_erased() {
    let mut fixture = Fixture::start().await;
    let request = release(&fixture).await;
    let Fixture { admin, bot, node, .. } = &mut fixture;
    report(bot, &request).await;
    let kept = bot.submit(json!({"action": "refund", "arguments": "kept-argument"})).await;

    let salt = hex::decode(string(&request["salt"])).unwrap();
    let fingerprint = Digest::of_parts(&[b"refund", ARGUMENTS.as_bytes(), b"default"]);
    let grant_hash = Digest::of(ARGUMENTS.as_bytes()).truncate();
    let in_commands = [ARGUMENTS.as_bytes(), SUMMARY.as_bytes(), DETAIL.as_bytes(), &salt, &fingerprint.0];
    let in_rows = [&in_commands[..], &[&grant_hash.0]].concat();

    // The search must be able to find the data, or its absence below would prove nothing.
    node.stop().await;
    let before = Plaintext::read(node);
    assert!(in_commands.iter().all(|secret| contains_bytes(&before.journal, secret)));
    assert!(in_rows.iter().all(|secret| contains_bytes(&before.pages, secret)));
    node.spawn_and_wait().await;

    run_signed(node, &format!("approvals erase {}", id_of(&request))).await.expect_output("is erased");
    // These retries put the data in the journal again.
    bot.with_idempotency_key("k1").post("/approvals", private_call()).await.expect_error(409, "erased");
    report(bot, &request).await;
    node.run_with_config("compact").await.expect_success();

    node.stop().await;
    let after = Plaintext::read(node);
    assert!(contains_bytes(&after.pages, b"kept-argument"));
    for (index, secret) in in_rows.iter().enumerate() {
        assert!(!contains_bytes(&after.journal, secret), "secret {index} is in the journal");
        assert!(!contains_bytes(&after.pages, secret), "secret {index} is in the state file");
    }

    node.spawn_and_wait().await;
    assert_eq!(admin.show(&request).await["erased"], true);
    assert_fields(&admin.show(&kept).await, json!({"erased": false, "arguments": "kept-argument"}));
    assert_contains(&node.verified_audit_log(admin).await, "APPROVAL_ERASED");
}

#[tokio::test]
async fn an_erased_request_stays_but_gives_no_further_receipt() {
    let fixture = Fixture::start().await;
    let request = release(&fixture).await;
    let Fixture { admin, bot, .. } = &fixture;

    let erased = erase(admin, &request).await.expect(200);

    let expected = json!({"erased": true, "status": "consumed", "arguments": null, "summary": null});
    assert_fields(&erased, merged(&expected, json!({"digest": request["digest"]})));
    assert!(erased.get("salt").is_none());
    assert_eq!(admin.list_requests("").await[0]["erased"], true);
    let snapshot = admin.get("/pending?status=consumed").await.expect(200);
    assert_fields(&snapshot["pending"][0], json!({"erased": true, "payload": null}));
    assert_eq!(admin.get("/tenants/default").await.expect(200)["usage"]["stored_bytes"], 2048);

    bot.consume(&request, "a1").await.expect_error(409, "erased");
    let retry = merged(&private_call(), json!({"attempt": "a1"}));
    bot.with_idempotency_key("k1").post("/approvals", retry).await.expect_error(409, "erased");
    assert_eq!(report(bot, &request).await["outcome"], json!({"state": "failed"}));
    assert_eq!(bot.submit(private_call()).await["status"], "pending");
}

#[tokio::test]
async fn only_an_owners_signature_erases_and_only_a_closed_request() {
    let Fixture { admin, bot, approver, node } = Fixture::start().await;
    let open = bot.submit(deploy()).await;
    let closed = submit_and_cancel(&bot).await;
    let path = request_path(&closed, "/erase");
    let other_owner = admin.create_tenant("acme", json!({})).await;

    erase(&admin, &open).await.expect_error_containing(409, "conflict", "cancel it");
    admin.post(&path, json!({})).await.expect_error(401, "signature_required");
    erase(&approver, &closed).await.expect_error(403, "forbidden");
    erase(&bot, &closed).await.expect_error(403, "forbidden");
    erase(&other_owner, &closed).await.expect_error(404, "not_found");
    erase(&admin, &json!({"id": "nonsense"})).await.expect_error(404, "not_found");
    admin.post_signed(&path, json!({"reason": "why"})).await.expect_error(400, "invalid");
    assert_eq!(admin.show(&closed).await["summary"], SUMMARY);

    let in_upper_case = format!("/approvals/{}/erase", id_of(&closed).to_uppercase());
    admin.send_signed(Method::POST, &in_upper_case, "").await.expect(200);
    erase(&admin, &closed).await.expect_error(409, "erased");
    node.verified_audit_log(&admin).await;
}

#[tokio::test]
async fn under_admin_an_erasure_waits_for_a_second_owner() {
    let Fixture { admin, bot, node, .. } = Fixture::start().await;
    let second_owner = admin.create_principal("owner2", "owner").await;
    admin.set_policy("[admin]\napprovals = 2").await;
    let request = submit_and_cancel(&bot).await;

    let proposal = erase(&admin, &request).await.expect(202)["approval"].take();
    assert!(!proposal.to_string().contains("private"), "{proposal}");
    assert_eq!(admin.show(&request).await["erased"], false);

    second_owner.approve(&proposal).await.expect(200);
    assert_eq!(admin.show(&request).await["erased"], true);
    assert_contains(&node.verified_audit_log(&admin).await, "APPROVAL_ERASED");
}

#[tokio::test]
async fn a_replayed_event_and_a_late_webhook_survive_an_erasure() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::on(Node::start_with(ALLOW_LOOPBACK).await).await;
    let mut stream = admin.subscribe().await;
    let earlier = stream.expect_requested(&bot.submit(deploy()).await).await;
    let receiver = WebhookReceiver::new();
    admin.put("/webhooks/ops", json!({"url": receiver.url()})).await.expect(201);

    let request = submit_and_cancel(&bot).await;
    erase(&admin, &request).await.expect(200);

    let replayed = admin.subscribe_after(&earlier.id).await.expect_requested(&request).await;
    assert_fields(&replayed.data, json!({"erased": true, "summary": null}));
    receiver.listen().await;
    wait_until("both deliveries arrive", async || receiver.posts().len() == 2).await;
    assert_fields(&receiver.posts()[1].json()["data"], json!({"id": request["id"], "status": "cancelled"}));
}

#[tokio::test]
async fn the_command_line_shows_an_erased_request_as_erased() {
    let Fixture { admin, bot, node, .. } = Fixture::start().await;
    let request = submit_and_cancel(&bot).await;
    erase(&admin, &request).await.expect(200);
    let id = id_of(&request);

    run_signed(&node, "approvals list").await.expect_output("cancelled, erased");
    run_signed(&node, &format!("approvals show {id}")).await.expect_output("Erased its arguments");
    assert_contains(&run_signed(&node, &format!("approvals approve {id}")).await.expect_failure(), "erased");
}
