//! One quorum across two tenants, wherever they live.

use std::fs;
use std::process::Output;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::*;

/// Takes a call from submit to receipt, and checks each side at each step.
async fn release(Parties { vendor, bot, approver, customer, signers }: &Parties) {
    let (mut at_home, mut away) = (vendor.stream().await, customer.stream().await);
    let request = bot.submit(call()).await;
    let mirror = mirror_of(customer, &request).await;
    assert_ne!(mirror["id"], request["id"]);
    assert_eq!([&mirror["requested_by"], &mirror["agent_id"]], ["peer:vendor"; 2]);
    assert_eq!([&mirror["arguments"], &mirror["summary"]], [&request["arguments"], &request["summary"]]);
    let origin = json!({
        "peer": "vendor", "id": request["id"], "agent_id": "bot", "digest": request["digest"],
        "status": "pending", "answerable": true,
    });
    assert_eq!(mirror["origin"], origin);

    approver.approve(&request).await.expect(200);
    signers[0].approve(&mirror).await.expect(200);
    drained(customer).await;
    bot.consume(&request, "early").await.refused(409, "not_approved");

    signers[1].approve(&mirror).await.expect(200);
    let approved = reaches(bot, &request, "/status", "approved").await;
    assert_eq!([&approved["decided_by"], &approved["votes"][1]["by"]], ["peer:customer"; 2]);
    customer.consume(&mirror, "theirs").await.refused(409, "not_home");
    let receipt = text(&bot.consume(&request, "ours").await.expect(200)["receipt"]);
    let claims = BASE64_URL_SAFE_NO_PAD.decode(receipt.split('.').nth(1).unwrap()).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&claims).unwrap()["approvers"],
        json!(["approver1", "peer:customer"])
    );

    assert_eq!(frames(&mut at_home, &request, 4).await, LIFE);
    assert_eq!(frames(&mut away, &mirror, 4).await, LIFE);
    customer.consume(&mirror, "ours").await.refused(409, "not_home");
}

async fn deny_each_way(Parties { bot, approver, customer, signers, .. }: &Parties) {
    let mut away = customer.stream().await;
    let request = bot.submit(call()).await;
    let mirror = mirror_of(customer, &request).await;
    signers[0].deny(&mirror, "not this week").await.expect(200);
    let denied = reaches(bot, &request, "/status", "denied").await;
    assert_eq!([&denied["decided_by"], &denied["reason"]], ["peer:customer", "not this week"]);
    assert_eq!(frames(&mut away, &mirror, 2).await, ["requested pending", "decided denied"]);

    let request = bot.submit(call()).await;
    let mirror = mirror_of(customer, &request).await;
    approver.deny(&request, "wrong database").await.expect(200);
    assert_eq!(frames(&mut away, &mirror, 2).await, ["requested pending", "decided denied"]);
    signers[0].approve(&mirror).await.refused(409, "not_pending");
}

#[tokio::test]
async fn two_lone_nodes_release_on_all_three_signatures_and_deny_on_any() {
    let (parties, _home, _away) = Parties::apart().await;
    release(&parties).await;
    deny_each_way(&parties).await;
}

#[tokio::test]
async fn two_tenants_of_one_node_do_the_same() {
    let node = node().await;
    let (admin, address) = (node.admin(), [node.port.address()]);
    let (vendor, customer) =
        (admin.tenant("vendor", json!({})).await, admin.tenant("customer", json!({})).await);
    let parties = Parties::link((vendor, &address), (customer, &address)).await;
    release(&parties).await;
    deny_each_way(&parties).await;
    assert_eq!(requests(&admin).await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_cluster_is_one_party_through_any_node_and_after_losing_its_leader() {
    let (mut nodes, away) = ([Node::new(), Node::new(), Node::new()], node().await);
    let addresses = nodes.each_ref().map(|node| node.port.address());
    for (id, node) in (1..).zip(&mut nodes) {
        fs::write(node.path("master.key"), "the key that all three nodes of the cluster share").unwrap();
        let [one, two, three] = &addresses;
        node.configure(&format!(
            "{}key_file = \"master.key\"\n[cluster]\nnode = {id}\nnodes = {{ 1 = \"{one}\", 2 = \"{two}\", 3 = \"{three}\" }}",
            link_config(node)
        ));
        node.launch();
    }
    join_all(nodes.iter_mut().map(async |node| {
        node.ready().await;
        eventually("it can vote", async || (node.admin().open("/readyz").await.status == 200).then_some(()))
            .await
    }))
    .await;
    let leader = nodes[0].admin().get("/cluster").await.expect(200)["shards"][0]["leader"].as_u64().unwrap()
        as usize
        - 1;
    let follower = nodes[(leader + 1) % 3].admin();
    let parties = Parties::link((follower.clone(), &addresses), (away.admin(), &[away.port.address()])).await;
    release(&parties).await;

    nodes[leader].kill();
    eventually("another node leads", async || (follower.get("/me").await.status == 200).then_some(())).await;
    release(&parties).await;
    deny_each_way(&parties).await;
}

#[tokio::test]
async fn a_peer_that_cancels_takes_its_vote_back_and_a_simulation_stays_one() {
    let (Parties { bot, approver, customer, signers, .. }, _home, _away) = Parties::apart().await;
    let request = bot.submit(call()).await;
    let mirror = mirror_of(&customer, &request).await;
    approver.approve(&request).await.expect(200);
    signers[0].approve(&mirror).await.expect(200);
    signers[1]
        .decide(&mirror, json!({"decision": "approve_simulate", "digest": mirror["digest"]}))
        .await
        .expect(200);
    reaches(&bot, &request, "/status", "approved").await;
    bot.consume(&request, "for real").await.refused(409, "simulate_only");

    customer.post(&format!("/approvals/{}/cancel", text(&mirror["id"])), json!({})).await.expect(200);
    assert_eq!(reaches(&bot, &request, "/status", "pending").await["quorum"]["received"], 1);
}

#[tokio::test]
async fn a_vote_that_lapses_at_a_peer_is_withdrawn_and_can_be_cast_again() {
    let (Parties { bot, approver, customer, signers, .. }, _home, _away) = Parties::apart().await;
    let request = bot.submit(call()).await;
    let mirror = mirror_of(&customer, &request).await;
    signers[0].approve(&mirror).await.expect(200);
    let brief = json!({"decision": "approve", "digest": mirror["digest"], "valid_for": 1});
    assert_eq!(signers[1].decide(&mirror, brief).await.expect(200)["status"], "approved");
    reaches(&bot, &request, "/votes/0/counts", false).await;
    approver.approve(&request).await.expect(200);
    bot.consume(&request, "early").await.refused(409, "not_approved");

    assert_eq!(signers[1].approve(&mirror).await.expect(200)["status"], "approved");
    reaches(&bot, &request, "/status", "approved").await;
}

/// Whether any file of a stopped node's store has `text` in it.
fn holds(node: &Node, text: &str) -> bool {
    let files =
        fs::read_dir(node.path("data")).unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok());
    files.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

#[tokio::test]
async fn a_viewer_hears_of_requests_in_its_namespaces_and_stores_no_content() {
    let (Parties { vendor, bot, approver, customer, .. }, mut home, mut away) = Parties::apart().await;
    vendor
        .put("/peers/customer", pin(&customer, &[away.port.address()], &["viewer"]).await)
        .await
        .expect(200);
    customer.set_policy("[default]\neffect = \"deny\"").await;
    let mut stream = customer.stream().await;
    bot.submit(json!({"action": "marked-elsewhere", "namespace": "staging"})).await;
    let body = json!({
        "action": "marked-action", "namespace": "prod/db", "arguments": ["marked-argument"], "summary": "marked-summary",
    });
    let request = bot.submit(body).await;
    let mirror = mirror_of(&customer, &request).await;
    assert_eq!((&mirror["status"], &mirror["origin"]["answerable"]), (&json!("pending"), &json!(false)));
    customer.approve(&mirror).await.refused(403, "not_eligible");
    approver.deny(&request, "marked-reason").await.expect(200);
    assert_eq!(frames(&mut stream, &mirror, 2).await, ["requested pending", "decided denied"]);

    tokio::join!(home.stop(), away.stop());
    assert!(holds(&away, "marked-action"));
    for private in ["marked-argument", "marked-summary", "marked-reason", "marked-elsewhere"] {
        assert_eq!((holds(&home, private), holds(&away, private)), (true, false), "{private}");
    }
}

#[tokio::test]
async fn each_sides_log_verifies_offline_with_the_peers_vote_in_it() {
    let (parties, home, away) = Parties::apart().await;
    release(&parties).await;
    deny_each_way(&parties).await;
    let run = |node: &Node, arguments: &[&str]| -> Output {
        let mut command = node.command();
        command.env("COUNTERSIGN_URL", &node.url).env("COUNTERSIGN_API_KEY", &node.admin().api_key);
        command.args(arguments).output().unwrap()
    };
    let verify = async |node: &Node| {
        let key = text(&node.admin().get("/identity").await.expect(200)["public_key"]);
        let export = run(node, &["audit", "export"]);
        assert!(export.status.success(), "{export:?}");
        fs::write(node.path("log.jsonl"), &export.stdout).unwrap();
        let verified = run(node, &["audit", "verify", "log.jsonl", "--public-key", &key, "--json"]);
        assert!(verified.status.success(), "{verified:?}");
        let entries = serde_json::Deserializer::from_slice(&export.stdout).into_iter::<Value>();
        (
            serde_json::from_slice::<Value>(&verified.stdout).unwrap(),
            entries.map(Result::unwrap).collect::<Vec<_>>(),
        )
    };
    let (report, entries) = verify(&home).await;
    assert_eq!([&report["releases"]["by_votes"], &report["releases"]["on_unchecked_votes"]], [1, 0]);
    let key = parties.customer.get("/identity").await.expect(200)["public_key"].clone();
    let theirs = entries.iter().filter(|entry| entry["evidence"]["method"] == "PEER");
    let theirs: Vec<_> = theirs
        .map(|entry| json!([entry["by"], entry["decision"], entry["evidence"]["public_key"]]))
        .collect();
    assert_eq!(theirs, [json!(["peer:customer", "approve", key]), json!(["peer:customer", "deny", key])]);
    assert_eq!(verify(&away).await.0["releases"]["by_votes"], 0);
}
