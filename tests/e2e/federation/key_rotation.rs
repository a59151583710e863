//! A tenant that rotates its signing key is a stranger to its peers until they pin the new key.

use serde_json::json;

use super::*;
use crate::key_rotation::rotate;

async fn wait_for_link_error(admin: &ApiClient, text: &str) {
    wait_until(&format!("the link fails with {text:?}"), async || {
        peer_status(admin).await["last_error"].as_str().is_some_and(|error| error.contains(text))
    })
    .await;
}

async fn approve_mirror(parties: &Parties, request: &Value) {
    let mirror = wait_for_mirror(&parties.customer, request).await;
    for signer in &parties.customer_signers {
        signer.approve(&mirror).await.expect(200);
    }
}

async fn assert_released(parties: &Parties, request: &Value) {
    parties.vendor_approver.approve(request).await.expect(200);
    wait_for_field(&parties.bot, request, "/status", "approved").await;
    parties.bot.consume(request, "first").await.expect(200);
}

#[tokio::test]
async fn both_commands_warn_of_peers_before_they_rotate() {
    let TwoNodes { parties, vendor_node, customer_node: _customer_node } = TwoNodes::start().await;
    let first_key = parties.vendor.tenant_public_key().await;
    let run_as_owner = async |arguments: &str| {
        let mut command = vendor_node.command_as(&parties.vendor, arguments);
        command.env("COUNTERSIGN_SECRET", SECRET);
        Process::run(command).await
    };

    let warning = "each peer (customer) will be down";
    assert_contains(&run_as_owner("identity rotate").await.expect_failure(), warning);
    assert_contains(&vendor_node.run_with_config("rotate-signing-keys").await.expect_failure(), warning);
    assert_eq!(parties.vendor.tenant_public_key().await, first_key);

    rotate(&parties.vendor, json!({})).await;
    assert_contains(&run_as_owner("identity rotate --yes").await.expect_success(), "customer");
    let output = vendor_node.run_with_config("rotate-signing-keys --yes").await.expect_success();
    assert_contains(&output, "send it to customer");
}

#[tokio::test]
async fn a_voter_repeats_its_vote_once_the_home_has_pinned_its_new_key() {
    let TwoNodes { parties, vendor_node, customer_node } = TwoNodes::start().await;
    let request = parties.bot.submit(migration()).await;
    approve_mirror(&parties, &request).await;
    wait_for_field(&parties.bot, &request, "/quorum/received", 1).await;

    let new_key = rotate(&parties.customer, json!({})).await;
    wait_for_link_error(&parties.vendor, &format!("it has the key {new_key}")).await;
    parties
        .vendor
        .put("/peers/customer", Side::of(&customer_node).peer_spec("approver").await)
        .await
        .expect(200);

    assert_released(&parties, &request).await;
    vendor_node.verified_audit_log(&parties.vendor).await;
}

#[tokio::test]
async fn every_node_of_a_cluster_presents_the_new_key_of_a_tenant_in_another_shard() {
    let (mut cluster, customer_node) =
        tokio::join!(Cluster::start(3, "shards = 2\nreplicas = 1"), start_node());
    cluster.wait_until_stable().await;
    let owner = cluster.admin().create_tenant("acme", json!({"shard": 1})).await.next_node();
    let addresses = Vec::from_iter(cluster.addresses.values().cloned());
    let vendor = Side { admin: owner.clone(), addresses: addresses.clone() };
    let parties = Parties::connect(vendor, Side::of(&customer_node)).await;
    let before_rotation = parties.bot.submit(migration()).await;
    approve_mirror(&parties, &before_rotation).await;
    assert_released(&parties, &before_rotation).await;

    let new_key = rotate(&owner, json!({"leaked": true})).await;
    for node in cluster.nodes.values() {
        let jwks = node.admin().get_public("/api/v1/tenants/acme/jwks.json").await.expect(200);
        assert_eq!(column(&jwks["keys"], "x"), [json!(new_key)]);
    }

    // The directory must catch up even if the nodes die before it has the key.
    for node in cluster.nodes.values_mut() {
        node.kill();
    }
    cluster.start_all().await;
    cluster.wait_until_stable().await;
    let queued = parties.bot.submit(migration()).await;
    wait_for_link_error(&parties.vendor, "no peer").await;

    for address in addresses {
        let vendor = Side { admin: owner.clone(), addresses: vec![address] };
        parties.customer.put("/peers/vendor", vendor.peer_spec("agent").await).await.expect(200);
        wait_until("the link is up", async || peer_status(&parties.customer).await["connected"] == true)
            .await;
    }
    approve_mirror(&parties, &queued).await;
    assert_released(&parties, &queued).await;
    customer_node.verified_audit_log(&owner).await;
}
