//! `countersign recover`, with which the holder of the master key lets a tenant's owner back in.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn an_owner_with_no_credential_left_gets_an_invite_that_is_audited() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({})).await;
    owner.delete(&owner.credential_path().await).await.expect(204);

    let link = node.run_with_config("recover acme").await.expect_success();

    let redeemed = owner.redeem(&invite_code(&link), random_public_key()).await.expect(201);
    assert_fields(&redeemed, json!({"tenant": "acme", "principal": "admin"}));
    let recovered = ApiClient::new(&node.url, &string(&redeemed["api_key"]));
    assert_contains(&node.verified_audit_log(&recovered).await, "OWNER_RECOVERED");
}

#[tokio::test]
async fn an_unknown_tenant_cannot_be_recovered() {
    let node = Node::start().await;
    assert_contains(&node.run_with_config("recover nobody").await.expect_failure(), "no tenant nobody");
}

#[tokio::test]
async fn an_operators_command_needs_the_nodes_own_master_key() {
    let node = Node::start().await;
    node.admin().create_tenant("acme", json!({})).await;
    node.write("other.key", "x".repeat(32));
    node.configure("key_file = 'other.key'");

    for command in ["recover acme", "backup backup"] {
        assert_contains(&node.run_with_config(command).await.expect_failure(), "own master key");
    }
}
