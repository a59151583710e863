//! `countersign restore --tenant`, which brings one deleted tenant back into a running cluster.

use super::*;

const RESTORE_ACME: &str = "restore backup --tenant acme";

/// Runs the restore again for as long as the deleted tenant's rows are still being removed.
pub(super) async fn restore_acme(node: &Node) -> Finished {
    wait_for("the deleted tenant's rows are gone", async || {
        let finished = node.run_with_config(RESTORE_ACME).await;
        (!finished.stderr.contains("still being removed")).then_some(finished)
    })
    .await
}

#[tokio::test]
async fn a_deleted_tenant_comes_back_with_every_step_of_a_full_restore_and_no_other_is_touched() {
    let node = Node::start_with(&format!("{ALLOW_LOOPBACK}cluster.shards = 2")).await;
    let admin = node.admin();
    let receiver = WebhookReceiver::start().await;
    let owner = admin.create_tenant("acme", json!({"shard": 1, "quotas": {"pending": 77}})).await;
    let bot = owner.create_principal("bot", "agent").await;
    let approver = owner.enrol_device("admin").await;
    owner
        .put("/webhooks/chat", json!({"url": receiver.url(), "events": ["APPROVAL_CANCELLED"]}))
        .await
        .expect(201);
    let approved = bot.submit(json!({"action": "upload", "arguments": "x".repeat(900_000)})).await;
    approver.approve(&approved).await.expect(200);
    let invite = owner.invite("admin").await.expect(201);
    let neighbour = admin.create_tenant("other", json!({"shard": 1})).await;
    back_up(&node).await.expect_success();

    bot.consume(&approved, "first").await.expect(200);
    let neighbours_request = neighbour.submit(deploy()).await;
    let neighbours_log = neighbour.get("/audit/checkpoint").await.text;
    admin.delete("/tenants/acme").await.expect(204);
    let output = restore_acme(&node).await.expect_success();

    assert_contains(&output, "bot");
    assert_contains(&output, "countersign activate");
    assert_fields(
        &admin.get("/tenants/acme").await.expect(200),
        json!({"shard": 1, "quotas": {"pending": 77}}),
    );
    assert_eq!(
        bot.consume(&approved, "second").await.expect_error(409, "not_approved")["status"],
        "cancelled"
    );
    bot.redeem(&invite["code"], random_public_key()).await.expect_error(404, "not_found");
    let request = bot.submit(deploy()).await;
    approver.approve(&request).await.expect(200);
    bot.consume(&request, "first").await.expect(200);
    assert_contains(&node.verified_audit_log(&owner).await, "TENANT_RESTORED");
    assert_contains(&node.verified_audit_log(&admin).await, "TENANT_IMPORTED");

    assert_eq!(neighbour.show(&neighbours_request).await["status"], "pending");
    assert_eq!(neighbour.get("/audit/checkpoint").await.text, neighbours_log);
    assert_eq!(neighbour.get("/me").await.expect(200)["awaiting_activation"], false);

    assert!(receiver.posts().is_empty());
    let activated = node.run_with_config("activate --tenant acme --json").await.expect_json();
    assert_eq!(activated, json!({"activated": ["acme"]}));
    crate::webhooks::wait_until_all_delivered(&owner, "chat").await;
    assert_eq!(receiver.posts().len(), 1);

    admin.put("/tenants/acme", json!({"shard": 0})).await.expect(202);
    wait_until("it has moved", async || {
        let tenant = admin.get("/tenants/acme").await.json;
        tenant["shard"] == 0 && tenant["moving_to"].is_null()
    })
    .await;
    assert_eq!(bot.show(&request).await["status"], "consumed");
}

#[tokio::test]
async fn a_tenant_is_restored_through_a_node_that_does_not_hold_its_shard() {
    let cluster = Cluster::start(2, "shards = 3\nreplicas = 1").await;
    let admin = cluster[1].admin();
    let status = cluster.wait_until_stable().await;
    let shard = status.shards.iter().find(|shard| shard.id > 0 && shard.members == [2]).unwrap().id;
    let owner = admin.create_tenant("acme", json!({"shard": shard})).await;
    let request = owner.submit(deploy()).await;
    back_up(&cluster[1]).await.expect_success();
    admin.delete("/tenants/acme").await.expect(204);

    assert_contains(&restore_acme(&cluster[1]).await.expect_success(), "admin");

    assert_eq!(owner.show(&request).await["status"], "cancelled");
    assert_contains(&cluster[1].run_with_config("activate").await.expect_success(), "activated: 1");
}

#[tokio::test]
async fn default_a_name_in_use_an_absent_tenant_and_another_clusters_backup_are_refused() {
    let node = Node::start().await;
    let admin = node.admin();
    admin.create_tenant("acme", json!({})).await;
    back_up(&node).await.expect_success();

    node.run_with_config("restore backup --tenant default").await.expect_exit(1, "only a full restore");
    node.run_with_config("restore backup --tenant absent").await.expect_exit(1, "no tenant absent");
    node.run_with_config(RESTORE_ACME).await.expect_exit(1, "there is a tenant acme already");

    admin.delete("/tenants/acme").await.expect(204);
    let namesake = admin.create_tenant("acme", json!({})).await;
    node.run_with_config(RESTORE_ACME).await.expect_exit(1, "there is a tenant acme already");
    namesake.submit(deploy()).await;

    let other = Node::start().await;
    other.write("backup", node.read("backup"));
    other.run_with_config(RESTORE_ACME).await.expect_exit(1, "another cluster");
}

#[tokio::test]
async fn a_restored_tenant_is_never_judged_by_a_policy_that_was_set_after_the_backup() {
    let node = Node::start().await;
    let owner = node.admin().create_tenant("acme", json!({"policy": TWO_VOTES_POLICY})).await;
    back_up(&node).await.expect_success();
    owner.set_policy(ALLOW_ALL_POLICY).await;
    assert_eq!(owner.submit(deploy()).await["status"], "approved");
    node.admin().delete("/tenants/acme").await.expect(204);

    restore_acme(&node).await.expect_success();

    assert_eq!(owner.submit(deploy()).await["status"], "pending");
    owner.set_policy(DENY_ALL_POLICY).await;
    assert_eq!(owner.submit(deploy()).await["status"], "denied");
}
