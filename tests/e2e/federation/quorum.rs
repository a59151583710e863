//! A request's quorum includes a peer, whose vote is the result of that peer's own quorum.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::{Value, json};

use super::*;

/// Takes a call from submission to receipt, and checks both sides at each step.
async fn assert_release_needs_all_three_votes(parties: &Parties) {
    let Parties { vendor, bot, vendor_approver, customer, customer_signers } = parties;
    let mut vendor_stream = vendor.subscribe().await;
    let mut customer_stream = customer.subscribe().await;

    let request = bot.submit(migration()).await;
    let mirror = wait_for_mirror(customer, &request).await;
    assert_ne!(mirror["id"], request["id"]);
    assert_fields(&mirror, json!({"requested_by": "peer:vendor", "agent_id": "peer:vendor"}));
    assert_eq!(mirror["arguments"], request["arguments"]);
    assert_eq!(mirror["summary"], request["summary"]);
    let origin = json!({
        "peer": "vendor", "id": request["id"], "agent_id": "bot", "digest": request["digest"],
        "status": "pending", "answerable": true,
    });
    assert_eq!(mirror["origin"], origin);

    vendor_approver.approve(&request).await.expect(200);
    customer_signers[0].approve(&mirror).await.expect(200);
    wait_for_empty_backlog(customer).await;
    bot.consume(&request, "early").await.expect_error(409, "not_approved");

    customer_signers[1].approve(&mirror).await.expect(200);
    let approved = wait_for_field(bot, &request, "/status", "approved").await;
    assert_eq!(approved["decided_by"], "peer:customer");
    assert_eq!(approved["votes"][1]["by"], "peer:customer");

    customer.consume(&mirror, "theirs").await.expect_error(409, "not_home");
    let receipt = string(&bot.consume(&request, "ours").await.expect(200)["receipt"]);
    let claims = BASE64_URL_SAFE_NO_PAD.decode(receipt.split('.').nth(1).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    assert_eq!(claims["approvers"], json!(["approver1", "peer:customer"]));

    expect_frames(&mut vendor_stream, &request, &FRAMES_OF_A_RELEASE).await;
    expect_frames(&mut customer_stream, &mirror, &FRAMES_OF_A_RELEASE).await;
    customer.consume(&mirror, "ours").await.expect_error(409, "not_home");
}

async fn assert_either_side_can_deny(parties: &Parties) {
    let Parties { bot, vendor_approver, customer, customer_signers, .. } = parties;
    let mut customer_stream = customer.subscribe().await;

    let request = bot.submit(migration()).await;
    let mirror = wait_for_mirror(customer, &request).await;
    customer_signers[0].deny(&mirror, "not this week").await.expect(200);
    let denied = wait_for_field(bot, &request, "/status", "denied").await;
    assert_fields(&denied, json!({"decided_by": "peer:customer", "reason": "not this week"}));
    expect_frames(&mut customer_stream, &mirror, &["requested pending", "decided denied"]).await;

    let request = bot.submit(migration()).await;
    let mirror = wait_for_mirror(customer, &request).await;
    vendor_approver.deny(&request, "wrong database").await.expect(200);
    expect_frames(&mut customer_stream, &mirror, &["requested pending", "decided denied"]).await;
    customer_signers[0].approve(&mirror).await.expect_error(409, "not_pending");
}

#[tokio::test]
async fn a_release_needs_the_vendors_vote_and_both_of_the_customers() {
    let nodes = TwoNodes::start().await;
    assert_release_needs_all_three_votes(&nodes.parties).await;
}

#[tokio::test]
async fn a_denial_on_either_side_denies_the_request_on_both() {
    let nodes = TwoNodes::start().await;
    assert_either_side_can_deny(&nodes.parties).await;
}

#[tokio::test]
async fn two_tenants_of_the_same_node_can_be_peers() {
    let node = start_node().await;
    let create_side =
        async |name| Side { admin: node.admin().create_tenant(name, json!({})).await, ..Side::of(&node) };
    let parties = Parties::connect(create_side("vendor").await, create_side("customer").await).await;

    assert_release_needs_all_three_votes(&parties).await;
    assert_either_side_can_deny(&parties).await;
    assert_eq!(node.admin().count_requests().await, 0);
}

#[tokio::test]
async fn a_cluster_remains_a_peer_after_losing_its_leader() {
    let mut cluster = Cluster::start(3, "").await;
    for node in cluster.nodes.values_mut() {
        node.wait_until_ready().await;
    }
    let leader = cluster.leader(0).await;
    let at_follower = cluster[cluster.ids_except(leader)[0]].admin();
    let customer_node = start_node().await;
    let vendor =
        Side { admin: at_follower.clone(), addresses: cluster.addresses.values().cloned().collect() };
    let parties = Parties::connect(vendor, Side::of(&customer_node)).await;
    assert_release_needs_all_three_votes(&parties).await;

    cluster[leader].kill();
    wait_until("another node leads", async || at_follower.get("/me").await.status == 200).await;

    assert_release_needs_all_three_votes(&parties).await;
    assert_either_side_can_deny(&parties).await;
}

/// A request that the vendor has approved, and its mirror, which one of the customer's signers has approved.
struct OneVoteShort {
    request: Value,
    mirror: Value,
}

impl OneVoteShort {
    async fn submit(parties: &Parties) -> Self {
        let request = parties.bot.submit(migration()).await;
        let mirror = wait_for_mirror(&parties.customer, &request).await;
        parties.vendor_approver.approve(&request).await.expect(200);
        parties.customer_signers[0].approve(&mirror).await.expect(200);
        Self { request, mirror }
    }
}

#[tokio::test]
async fn a_peers_approval_to_simulate_releases_only_a_simulation() {
    let nodes = TwoNodes::start().await;
    let Parties { bot, customer_signers, .. } = &nodes.parties;
    let OneVoteShort { request, mirror } = OneVoteShort::submit(&nodes.parties).await;

    let vote = json!({"decision": "approve_simulate", "digest": mirror["digest"]});
    customer_signers[1].vote(&mirror, vote).await.expect(200);

    wait_for_field(bot, &request, "/status", "approved").await;
    bot.consume(&request, "for real").await.expect_error(409, "simulate_only");
}

#[tokio::test]
async fn cancelling_a_mirror_withdraws_the_peers_vote() {
    let nodes = TwoNodes::start().await;
    let Parties { bot, customer, customer_signers, .. } = &nodes.parties;
    let OneVoteShort { request, mirror } = OneVoteShort::submit(&nodes.parties).await;
    customer_signers[1].approve(&mirror).await.expect(200);
    wait_for_field(bot, &request, "/status", "approved").await;

    customer.cancel(&mirror).await.expect(200);

    assert_eq!(wait_for_field(bot, &request, "/status", "pending").await["quorum"]["received"], 1);
}

#[tokio::test]
async fn a_vote_that_expires_at_the_peer_is_withdrawn_and_can_be_cast_again() {
    let nodes = TwoNodes::start().await;
    let Parties { bot, vendor_approver, customer, customer_signers, .. } = &nodes.parties;
    let request = bot.submit(migration()).await;
    let mirror = wait_for_mirror(customer, &request).await;
    customer_signers[0].approve(&mirror).await.expect(200);
    let short_lived = json!({"decision": "approve", "digest": mirror["digest"], "valid_for": 1});
    assert_eq!(customer_signers[1].vote(&mirror, short_lived).await.expect(200)["status"], "approved");

    wait_for_field(bot, &request, "/votes/0/counts", false).await;
    vendor_approver.approve(&request).await.expect(200);
    bot.consume(&request, "early").await.expect_error(409, "not_approved");

    assert_eq!(customer_signers[1].approve(&mirror).await.expect(200)["status"], "approved");
    wait_for_field(bot, &request, "/status", "approved").await;
}

#[tokio::test]
async fn a_viewer_is_notified_of_requests_in_its_namespaces_but_never_sent_their_content() {
    let TwoNodes { parties, mut vendor_node, mut customer_node } = TwoNodes::start().await;
    let Parties { vendor, bot, vendor_approver, customer, .. } = parties;
    vendor.put("/peers/customer", Side::of(&customer_node).peer_spec("viewer").await).await.expect(200);
    // A viewer's own policy has no effect on its mirrors.
    customer.set_policy(DENY_ALL_POLICY).await;
    let mut stream = customer.subscribe().await;

    bot.submit(json!({"action": "marked-elsewhere", "namespace": "staging"})).await;
    let call = json!({
        "action": "marked-action", "namespace": "prod/db", "arguments": ["marked-argument"],
        "summary": "marked-summary",
    });
    let request = bot.submit(call).await;
    let mirror = wait_for_mirror(&customer, &request).await;
    assert_fields(&mirror, json!({"status": "pending", "origin": {"answerable": false}}));
    customer.approve(&mirror).await.expect_error(403, "not_eligible");
    vendor_approver.deny(&request, "marked-reason").await.expect(200);
    expect_frames(&mut stream, &mirror, &["requested pending", "decided denied"]).await;

    tokio::join!(vendor_node.stop(), customer_node.stop());
    assert!(rows_contain(&customer_node, "marked-action"));
    for private in ["marked-argument", "marked-summary", "marked-reason", "marked-elsewhere"] {
        assert!(rows_contain(&vendor_node, private), "{private}");
        assert!(!rows_contain(&customer_node, private), "{private}");
    }
}

/// Exports a node's audit log to `log.jsonl`, and returns the offline verifier's report on it.
async fn verify_audit_log(node: &Node) -> Value {
    let admin = node.admin();
    node.write("log.jsonl", node.run_as(&admin, "audit export").await.expect_success());
    let key = admin.tenant_public_key().await;
    node.run(&format!("audit verify log.jsonl --public-key {key} --json")).await.expect_json()
}

#[tokio::test]
async fn a_peers_votes_can_be_verified_offline_from_the_homes_audit_log() {
    let TwoNodes { parties, vendor_node, customer_node } = TwoNodes::start().await;
    assert_release_needs_all_three_votes(&parties).await;
    assert_either_side_can_deny(&parties).await;

    assert_fields(
        &verify_audit_log(&vendor_node).await["releases"],
        json!({"by_votes": 1, "on_unchecked_votes": 0}),
    );
    assert_eq!(verify_audit_log(&customer_node).await["releases"]["by_votes"], 0);

    let mut peer_votes = Vec::new();
    for line in String::from_utf8(vendor_node.read("log.jsonl")).unwrap().lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        if entry["evidence"]["method"] == "PEER" {
            peer_votes.push(json!([entry["by"], entry["decision"], entry["evidence"]["public_key"]]));
        }
    }
    let key = parties.customer.tenant_public_key().await;
    assert_eq!(peer_votes, [json!(["peer:customer", "approve", key]), json!(["peer:customer", "deny", key])]);
}

#[tokio::test]
async fn no_approval_leaves_for_a_suspended_peer_until_it_is_resumed() {
    let TwoNodes { parties, vendor_node: _vendor_node, customer_node: _customer_node } =
        TwoNodes::start().await;
    let Parties { bot, customer, customer_signers, .. } = &parties;
    let request = bot.submit(migration()).await;
    let mirror = wait_for_mirror(customer, &request).await;

    customer.post_signed("/principals/peer:vendor/suspend", json!({})).await.expect(200);
    for signer in customer_signers {
        signer.approve(&mirror).await.expect(200);
    }
    wait_for_empty_backlog(customer).await;
    assert_eq!(bot.show(&request).await["quorum"]["received"], 0);

    customer.post_signed("/principals/peer:vendor/resume", json!({})).await.expect(200);
    wait_for_field(bot, &request, "/quorum/received", 1).await;
}
