//! A cluster changes its nodes, and moves its tenants, while it serves.

use countersign_core::identity::PublicKey;
use ed25519_dalek::SigningKey;
use reqwest::Method;
use serde_json::{Value, json};

use super::traffic::{Traffic, mark, open_stream, replay};
use crate::harness::cluster::{Cluster, Roamer};
use crate::harness::{Caller, eventually, text};

#[tokio::test]
async fn a_lone_node_grows_with_its_data_and_nodes_are_then_added_removed_and_replaced() {
    let mut cluster = Cluster::new(4, "shards = 2");
    cluster.addresses.remove(&4);
    cluster.configure_alone(2);
    cluster[2].resume().await;
    let acme = cluster.admin().tenant("acme", json!({"shard": 1})).await;
    let mut traffic = Traffic::start(&acme).await;
    traffic.flows().await;

    // Alone it was node 1. The new node 1 gets nothing until all have answered.
    cluster[2].stop().await;
    cluster.launch(1);
    cluster.launch(2);
    cluster.logs(2, "waiting to serve: node 3").await;
    assert!(!cluster[1].path("data/shard-0.journal").exists());
    cluster.resume(3).await;
    cluster.ready(1).await;
    cluster.ready(2).await;
    assert!(cluster.settled().await.shards.iter().all(|shard| shard.members == [1, 2, 3]));
    traffic.flows().await;

    // The node that brought the data dies for good, and another takes its place.
    cluster.retire(2);
    cluster.addresses.insert(4, cluster[4].port.address());
    cluster.launch(4);
    cluster.logs(4, "add it as node 4").await;
    let admin = cluster.at(&[1, 3], &cluster.admin());
    admin.put("/cluster/nodes/4", json!({"address": cluster.addresses[&4]})).await;
    admin.delete("/cluster/nodes/2").await;
    cluster.ready(4).await;
    assert!(cluster.settled().await.shards.iter().all(|shard| shard.members == [1, 3, 4]));
    traffic.flows().await;

    // Removing a live node while another is down would leave no majority, so it waits.
    cluster[4].kill();
    cluster.until("node 4 is missed", |now| (!now.nodes[2].reachable).then_some(())).await;
    let leaver = cluster.until("another leads", |now| now.shards[1].leader.filter(|&id| id != 4)).await;
    let leaver = if leaver == 1 { 3 } else { 1 };
    admin.delete(&format!("/cluster/nodes/{leaver}")).await;
    for _ in 0..3 {
        traffic.flows().await;
    }
    cluster.resume(4).await;
    assert!(cluster.settled().await.shards.iter().all(|shard| shard.members == [4 - leaver, 4]));
    let refusal = cluster[leaver].admin().open("/readyz").await.refused(503, "unavailable");
    assert!(refusal.to_string().contains("removed from the cluster"), "{refusal}");
    cluster[leaver].stop().await;
    cluster.retire(leaver);
    traffic.flows().await;

    // A leader that is removed hands over first.
    let leader = cluster.leader(0).await;
    cluster.admin().delete(&format!("/cluster/nodes/{leader}")).await;
    let shards = cluster.settled().await.shards;
    cluster.retire(leader);
    assert!(shards.iter().all(|shard| shard.members == cluster.ids()));
    traffic.audit(&cluster).await;
}

#[tokio::test]
async fn any_node_serves_a_tenant_that_it_does_not_hold_and_a_tenant_moves_through_a_crash() {
    let mut cluster = Cluster::start(4, "shards = 3").await;
    let shards = cluster.settled().await.shards;
    assert!(shards.iter().all(|shard| shard.members.len() == 3), "{shards:?}");
    let outsider = cluster.ids().into_iter().find(|id| !shards[1].members.contains(id)).unwrap();
    let acme = cluster.admin().tenant("acme", json!({"shard": 1})).await;
    let bot = acme.agent("bot").await;
    relay(&cluster.at(&[outsider], &acme), &cluster.at(&[outsider], &bot)).await;
    assert!(!cluster[outsider].path("data/shard-1.state").exists());

    // A stream that it passes on is ended as it stops, and not cut once the time for that is up.
    let stream = open_stream(&cluster.at(&[outsider], &bot), "").await;
    cluster[outsider].stop().await;
    stream.bytes().await.unwrap();
    cluster.resume(outsider).await;

    // These make a move take many steps.
    let mut large = Vec::new();
    for _ in 0..6 {
        let request = json!({"action": "upload", "arguments": {"text": "x".repeat(200_000)}});
        large.push(cluster.at(&[outsider], &bot).submit(request).await);
    }
    let mut traffic = Traffic::start(&acme).await;
    let admin = cluster.admin();
    assert_eq!(admin.signed(Method::PUT, "/tenants/acme", json!({"shard": 2})).await.status, 202);
    arrived(&admin, 2).await;
    traffic.flows().await;

    // It goes back to where it has been, and every node dies on the way.
    eventually("the last move is cleared up", async || {
        let answer = admin.call(|at| async move { at.put("/tenants/acme", json!({"shard": 1})).await }).await;
        (answer.status != 409).then(|| answer.expect(202))
    })
    .await;
    eventually("the copying has begun", async || {
        cluster.nodes.values().any(|node| node.log().contains(r#"step="frozen" shard=2"#)).then_some(())
    })
    .await;
    cluster.nodes.values_mut().for_each(|node| node.kill());
    cluster.form().await;
    arrived(&admin, 1).await;
    let tenants: Vec<_> = cluster.settled().await.shards.iter().map(|shard| shard.tenants).collect();
    assert_eq!(tenants, [1, 1, 0]);
    for request in &large {
        assert_eq!(bot.show(request).await["arguments"], request["arguments"]);
    }

    // With one node fewer, the outsider is given the shard.
    let leaver = shards[1].members[0];
    admin.delete(&format!("/cluster/nodes/{leaver}")).await;
    let shards = cluster.settled().await.shards;
    cluster.retire(leaver);
    assert!(shards.iter().all(|shard| shard.members == cluster.ids()));
    traffic.flows().await;

    // With it back, shards are spread again, and a node drops what it no longer holds.
    cluster.add(leaver);
    cluster
        .admin()
        .put(&format!("/cluster/nodes/{leaver}"), json!({"address": cluster.addresses[&leaver]}))
        .await;
    cluster.resume(leaver).await;
    let shards = cluster.settled().await.shards;
    assert!(shards.iter().any(|shard| shard.members.contains(&leaver)));
    eventually("only members have a shard's files", async || {
        let holds = |id: &u64, shard| cluster[*id].path(&format!("data/shard-{shard}.journal")).exists();
        let holders = |shard| cluster.ids().into_iter().filter(|id| holds(id, shard)).collect::<Vec<_>>();
        shards[1..].iter().all(|shard| holders(shard.id) == shard.members).then_some(())
    })
    .await;

    let doomed = cluster.admin().tenant("doomed", json!({"shard": 2})).await;
    doomed.get("/me").await;
    cluster.admin().delete("/tenants/doomed").await;
    for id in cluster.ids() {
        cluster.at(&[id], &doomed).call(|at| async move { at.get("/me").await }).await.expect(401);
    }
    traffic.audit(&cluster).await;
}

async fn arrived(admin: &Roamer, shard: u32) {
    eventually("the tenant has moved", async || {
        (admin.get("/tenants/acme").await["shard"] == shard).then_some(())
    })
    .await;
}

/// An invite, a long-poll, a stream and refusals, all by a node that has to pass them on.
async fn relay(acme: &Roamer, bot: &Roamer) {
    let redeemed = eventually("an invite is redeemed", async || {
        let invite = acme.signed(Method::POST, "/principals/admin/invites", json!({})).await.json;
        let key = PublicKey::from(&SigningKey::from_bytes(&rand::random()));
        let answer =
            acme.next().post("/invites/redeem", json!({"code": invite["code"], "public_key": key})).await;
        (answer.status != 503).then(|| answer.expect(201))
    });
    let device = Caller::new(&acme.urls[0], &text(&redeemed.await["api_key"]));
    assert_eq!(acme.call(|_| device.get("/me")).await.expect(200)["principal"], "admin");

    let origin = mark(acme, bot).await;
    let request = bot.submit(json!({"action": "deploy"})).await;
    let wait = format!("/approvals/{}?wait=60", text(&request["id"]));
    let decided = eventually("the wait ends", async || {
        Some(bot.get(&wait).await["status"].clone()).filter(|status: &Value| status != "pending")
    });
    let (status, frames, ()) = tokio::join!(decided, replay(bot, &origin, 2), acme.approve(&request));
    assert_eq!((status.as_str(), frames[1].event.as_str()), (Some("approved"), "approval_decided"));

    bot.call(|at| async move { at.post("/approvals", json!({"actoin": "deploy"})).await }).await.expect(400);
    let forged =
        Caller::new(&acme.urls[0], &format!("{}AAAAAA", &device.api_key[..device.api_key.len() - 6]));
    acme.call(|_| forged.get("/me")).await.expect(401);
}
