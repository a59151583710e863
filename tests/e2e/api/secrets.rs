//! A node never reveals or stores a secret in the clear after it has issued it.

use countersign_core::Digest;
use countersign_core::base::signature::SigningSecret;
use serde_json::json;

use crate::harness::*;

/// A client's API key, its HMAC secret, and both encodings of the HMAC key that is derived from the secret.
fn secrets_of(client: &ApiClient) -> Vec<Vec<u8>> {
    let mut secrets = vec![client.api_key.clone().into_bytes()];
    if let Some(SigningSecret::Hmac(secret)) = &client.secret {
        let key = Digest::of(secret.expose().as_bytes());
        secrets.extend([secret.expose().into(), key.0.to_vec(), key.to_string().into()]);
    }
    secrets
}

#[tokio::test]
async fn no_secret_appears_in_the_log_the_data_files_or_a_later_reply() {
    let mut node = Node::new();
    node.configure(&admin_config());
    node.env.push(("COUNTERSIGN_LOG", "trace".into()));
    node.spawn_and_wait().await;
    let Fixture { mut node, admin, bot, approver } = Fixture::on(node).await;

    // Issue every kind of secret, and make API calls that succeed and fail.
    let tenant_owner = admin.create_tenant("acme", json!({})).await;
    let device = approver.enrol_device("approver1").await;
    let invite = admin.invite("bot").await.expect(201);
    let mistyped = ApiClient::new(&node.url, "a-mistyped-key");
    let request = bot.submit(json!({"action": "a-plain-action"})).await;
    approver.with_secret("wrong").approve(&request).await.expect(401);
    mistyped.get("/me").await.expect(401);
    device.approve(&request).await.expect(200);

    let mut secrets =
        vec![string(&invite["code"]).into_bytes(), node.read("data/master.key").trim_ascii().to_vec()];
    for client in [&admin, &bot, &approver, &tenant_owner, &device, &mistyped] {
        secrets.extend(secrets_of(client));
    }
    let assert_no_secret = |place: &str, contents: &[u8]| {
        for secret in &secrets {
            assert!(!contains_bytes(contents, secret), "{place} has {}", String::from_utf8_lossy(secret));
        }
    };

    for path in ["/principals", "/principals/bot", "/tenants", "/me", &request_path(&request, "")] {
        assert_no_secret(path, admin.get(path).await.expect(200).to_string().as_bytes());
    }

    // The journal is read first, because a clean stop moves its contents into the state file.
    let journal = node.read("data/shard-0.journal-00000001");
    node.stop().await;
    let state = node.read("data/shard-0.store");
    for (place, contents) in [("the journal", journal), ("the state file", state)] {
        assert!(!contains_bytes(&contents, b"a-plain-action"), "{place} is not encrypted");
        assert_no_secret(place, &contents);
    }
    assert_no_secret("the log", node.log().as_bytes());
    assert_no_secret("the standard output", node.stdout().as_bytes());
}
