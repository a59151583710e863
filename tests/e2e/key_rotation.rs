//! Rotating a tenant's signing key, as its owner and as the node's operator.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_core::base::PublicKey;
use serde_json::{Value, json};

use crate::harness::*;

const ALLOW_ALL: &str = "[default]\neffect = 'allow'";

/// Rotates the key, once the cluster has found that all its nodes know how to. Returns the new public key.
pub async fn rotate(owner: &ApiClient, body: Value) -> String {
    let reply = wait_for("the node accepts a rotation", async || {
        Some(owner.post_signed("/identity/rotate", body.clone()).await).filter(|reply| reply.status != 503)
    })
    .await;
    string(&reply.expect(200)["public_key"])
}

async fn jwks(client: &ApiClient, tenant: &str) -> Vec<Value> {
    array(&client.get_public(&format!("/api/v1/tenants/{tenant}/jwks.json")).await.expect(200)["keys"])
}

async fn listed_keys(client: &ApiClient, tenant: &str) -> Vec<String> {
    jwks(client, tenant).await.iter().map(|jwk| string(&jwk["x"])).collect()
}

/// Whether a tool server that fetches the JWKS now would find the receipt's signature valid.
async fn is_accepted(client: &ApiClient, tenant: &str, receipt: &str) -> bool {
    let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).unwrap();
    let (signed, signature) = receipt.rsplit_once('.').unwrap();
    let header: Value = serde_json::from_slice(&decode(signed.split('.').next().unwrap())).unwrap();

    jwks(client, tenant).await.iter().filter(|jwk| jwk["kid"] == header["kid"]).any(|jwk| {
        let key: PublicKey = string(&jwk["x"]).parse().unwrap();
        key.verifies(signed.as_bytes(), &decode(signature).try_into().unwrap())
    })
}

async fn consume(bot: &ApiClient, request: &Value) -> String {
    string(&bot.consume(request, "first").await.expect(200)["receipt"])
}

/// Verifies a new export under `key`, with `flags`, and returns the report.
async fn verify(node: &Node, owner: &ApiClient, key: &str, flags: &str) -> String {
    node.write("export.jsonl", node.run_as(owner, "audit export").await.expect_success());
    node.run(&format!("audit verify export.jsonl --public-key={key} {flags}")).await.expect_success()
}

#[tokio::test]
async fn a_receipt_outlives_a_rotation_unless_its_key_has_leaked() {
    let mut node = Node::start().await;
    let admin = node.admin();
    admin.set_policy(ALLOW_ALL).await;
    let bot = admin.create_principal("bot", "agent").await;
    let first_key = admin.tenant_public_key().await;
    let request = bot.submit(deploy()).await;
    let old_receipt = consume(&bot, &request).await;

    let second_key = rotate(&admin, json!({})).await;
    let new_receipt = consume(&bot, &bot.submit(deploy()).await).await;
    node.crash_and_restart().await;

    assert_eq!(listed_keys(&admin, "default").await, [second_key.clone(), first_key.clone()]);
    let identity = admin.get("/identity").await.expect(200);
    assert_fields(&identity, json!({"public_key": second_key, "first_public_key": first_key}));
    assert!(is_accepted(&admin, "default", &old_receipt).await);
    assert!(is_accepted(&admin, "default", &new_receipt).await);

    let third_key = rotate(&admin, json!({"leaked": true})).await;

    assert_eq!(listed_keys(&admin, "default").await, [third_key]);
    assert!(!is_accepted(&admin, "default", &old_receipt).await);
    assert!(!is_accepted(&admin, "default", &new_receipt).await);

    let retried = consume(&bot, &request).await;
    assert!(is_accepted(&admin, "default", &retried).await);
    assert_eq!(retried.split('.').nth(1), old_receipt.split('.').nth(1), "the claims must not change");
}

#[tokio::test]
async fn the_log_keeps_its_origin_and_verifies_under_the_first_key() {
    let node = Node::start().await;
    let admin = node.admin();
    let first_key = admin.tenant_public_key().await;
    let earlier = admin.get("/audit/checkpoint").await.text;
    node.write("earlier.txt", &earlier);
    let second_key = rotate(&admin, json!({})).await;

    let mut command = node.command_as(&admin, "identity rotate --leaked");
    command.env("COUNTERSIGN_SECRET", SECRET);
    let output = Process::run(command).await.expect_success();

    let third_key = admin.tenant_public_key().await;
    assert_contains(&output, &third_key);
    for (key, warning) in [
        (&first_key, Some("the key that you gave is older than the key that entry")),
        (&second_key, Some("the key that you gave is the key that entry")),
        (&third_key, None),
    ] {
        let report = verify(&node, &admin, key, "--checkpoint earlier.txt").await;
        assert_contains(&report, &third_key);
        assert_contains(&report, "leaked");
        match warning {
            Some(warning) => assert_contains(&report, warning),
            None => assert!(!report.contains("Warning"), "{report}"),
        }
    }

    let latest = admin.get("/audit/checkpoint").await.text;
    assert_eq!(latest.lines().next(), earlier.lines().next());
    let verifier_key = string(&admin.get("/identity").await.expect(200)["verifier_key"]);
    let verifier = signed_note::StandardVerifier::new(&verifier_key).unwrap();
    let verifiers = signed_note::VerifierList::new(vec![Box::new(verifier)]);
    signed_note::Note::from_bytes(latest.as_bytes()).unwrap().verify(&verifiers).unwrap();
}

#[tokio::test]
async fn a_rotation_needs_a_signature_an_owner_and_the_admin_quorum() {
    let node = Node::start().await;
    let admin = node.admin();
    let first_key = admin.tenant_public_key().await;
    let current_key = rotate(&admin, json!({})).await;
    let approver = admin.create_principal("approver", "approver").await;
    let other_owner = admin.create_principal("other", "owner").await;
    admin.set_policy("[admin]\napprovals = 2").await;

    admin.post("/identity/rotate", json!({})).await.expect_error(401, "signature_required");
    approver.post_signed("/identity/rotate", json!({})).await.expect_error(403, "forbidden");
    admin.post_signed("/identity/rotate", json!({"leeked": true})).await.expect_error(400, "invalid");

    let proposed = admin.post_signed("/identity/rotate", json!({"leaked": true})).await.expect(202);
    let arguments = json!({
        "name": "signing_key",
        "before": {"public_key": current_key, "peers": []},
        "after": {"public_key": proposed["public_key"], "leaked": true},
    });
    assert_eq!(proposed["approval"]["arguments"], arguments);
    assert_eq!(admin.tenant_public_key().await, current_key);

    other_owner.approve(&proposed["approval"]).await.expect(200);
    assert_eq!(listed_keys(&admin, "default").await, [string(&proposed["public_key"])]);
    verify(&node, &admin, &first_key, "").await;
}

#[tokio::test]
async fn the_operator_rotates_the_key_of_every_tenant() {
    // This is more than the node handles in one request.
    const TENANTS: usize = 66;
    let node = Node::start_with("cluster.shards = 2").await;
    let admin = node.admin();
    rotate(&admin, json!({})).await;
    let creations =
        (1..TENANTS).map(async |number| admin.create_tenant(&format!("t{number}"), json!({})).await);
    let owner = futures_util::future::join_all(creations).await.remove(8);
    let first_key = owner.tenant_public_key().await;

    let output = node.run_with_config("rotate-signing-keys --leaked").await.expect_success();

    assert_eq!(output.lines().count(), TENANTS);
    for line in output.lines() {
        let (tenant, key) = line.split_once(": ").unwrap();
        assert_eq!(listed_keys(&admin, tenant).await, [key]);
    }
    assert_ne!(owner.tenant_public_key().await, first_key);
    assert_contains(&verify(&node, &owner, &first_key, "").await, "node:operator");

    let outcome = node.run_with_config("--json rotate-signing-keys t9").await.expect_json();
    assert_fields(&outcome, json!({"tenant": "t9", "public_key": owner.tenant_public_key().await}));
    assert_contains(
        &node.run_with_config("rotate-signing-keys nobody").await.expect_failure(),
        "no tenant nobody",
    );

    node.write("other.key", "x".repeat(32));
    node.configure("key_file = 'other.key'");
    assert_contains(&node.run_with_config("rotate-signing-keys").await.expect_failure(), "own master key");
}

#[tokio::test]
async fn a_backup_restores_the_rotated_key() {
    let mut old = Node::start_with("cluster.shards = 2").await;
    let owner = old.admin().create_tenant("acme", json!({"shard": 1})).await;
    let first_key = owner.tenant_public_key().await;
    old.write("earlier.txt", owner.get("/audit/checkpoint").await.text);
    let second_key = rotate(&owner, json!({})).await;
    old.run_with_config("rotate-signing-keys acme").await.expect_success();
    let third_key = owner.tenant_public_key().await;
    old.run_with_config("backup backup").await.expect_success();
    old.kill();

    let mut new = Node::new();
    new.configure(&admin_config());
    new.write("backup", old.read("backup"));
    new.run_with_config("restore backup").await.expect_success();
    new.spawn_and_wait().await;

    let owner = owner.with_url(&new.url);
    assert_eq!(listed_keys(&owner, "acme").await, [third_key, second_key, first_key.clone()]);
    rotate(&owner, json!({})).await;
    verify(&old, &owner, &first_key, "--checkpoint earlier.txt").await;
}
