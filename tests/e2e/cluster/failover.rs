//! Three nodes act as one service, whichever of them is killed or restarted.

use std::collections::BTreeSet;

use countersign_core::api::ClusterInfo;
use futures_util::future::join_all;
use serde_json::json;

use super::workload::Workload;
use crate::harness::*;

async fn wait_until_leaders_are_spread(cluster: &Cluster, shard_count: usize) {
    let find = |status: ClusterInfo| {
        let leaders: BTreeSet<_> = status.shards.iter().filter_map(|shard| shard.leader).collect();
        (leaders.len() == shard_count).then_some(())
    };
    cluster.wait_for_status("each shard has a different leader", find).await;
}

#[tokio::test]
async fn a_new_cluster_serves_only_after_all_its_nodes_have_started() {
    let mut cluster = Cluster::new(3, "shards = 2");
    cluster.spawn(3);
    cluster.spawn(2);
    cluster[3].wait_for_log("waiting to serve: node 1").await;

    let client = cluster[3].admin();
    client.get_public("/healthz").await.expect(200);
    client.get_public("/readyz").await.expect_error(503, "unavailable");
    client.get("/me").await.expect_error(503, "unavailable");

    cluster.start_node(1).await;
    cluster[2].wait_until_ready().await;
    cluster[3].wait_until_ready().await;
    cluster.expect_voters(&[1, 2, 3]).await;
    wait_until_leaders_are_spread(&cluster, 2).await;
}

#[tokio::test]
async fn a_vote_or_consume_that_is_sent_to_every_node_at_once_takes_effect_once() {
    let cluster = Cluster::start(3, "shards = 2").await;
    cluster.expect_voters(&[1, 2, 3]).await;
    let acme = cluster.admin().create_tenant("acme", json!({})).await;
    let bot = acme.create_agent("bot").await;

    for _ in 0..3 {
        let request = bot.submit(deploy()).await;
        let signature = acme.credential.sign_vote(&request, APPROVE);
        let vote_at = async |id: u64| {
            acme.credential.with_url(&cluster[id].url).send_vote(&request, APPROVE, &signature).await
        };
        let votes = join_all([1, 2, 3].map(vote_at)).await;

        // An election can leave the outcome of any vote unknown, including the one that counted.
        let count = |code: &str| votes.iter().filter(|reply| reply.code() == code).count();
        let accepted = votes.iter().filter(|reply| reply.status == 200).count();
        let unknown = count("unavailable");
        assert_eq!(accepted + unknown + count("signature_replay"), 3, "{votes:?}");
        assert!(accepted == 1 || (accepted == 0 && unknown > 0), "{votes:?}");
        acme.approve(&request).await;

        let consume_at = async |id: u64| cluster.via(&[id], &bot).consume(&request, &id.to_string()).await;
        let race = Race::run([1, 2, 3].map(consume_at)).await;
        race.winner.expect(200);
        for loser in race.losers {
            loser.expect_error(409, "already_consumed");
        }
    }
}

#[tokio::test]
async fn clients_carry_on_when_their_shards_leader_is_killed() {
    let mut cluster = Cluster::start(3, "shards = 2").await;
    cluster.expect_voters(&[1, 2, 3]).await;
    let acme = cluster.admin().create_tenant("acme", json!({"shard": 1})).await;
    let bot = acme.create_agent("bot").await;
    let mut workload = Workload::start(&acme).await;

    // The commands try the leader's URL first.
    let leader = cluster.leader(1).await;
    let leader_first = [vec![leader], cluster.ids_except(leader)].concat();
    let exec = Process::spawn(cluster.via(&leader_first, &bot).command(&cluster[leader], "exec -- echo ran"));
    let request = wait_for("exec has submitted its request", async || {
        bot.get("/approvals?status=pending").await["requests"].get(0).cloned()
    })
    .await;

    cluster[leader].kill();

    workload.wait_for_progress().await;
    acme.approve(&request).await;
    assert_eq!(exec.wait().await.expect_success(), "ran\n");
    assert_eq!(bot.show(&request).await["outcome"]["state"], "succeeded");

    let status = cluster.via(&leader_first, &cluster.admin()).run(&cluster[leader], "cluster status").await;
    let shows_leader_down =
        |line: &str| line.split_whitespace().take(2).eq([leader.to_string().as_str(), "down"]);
    assert!(status.lines().any(shows_leader_down), "{status}");

    cluster.start_node(leader).await;
    workload.stop_and_verify(&cluster).await;
}

#[tokio::test]
async fn a_new_leader_expires_the_requests_of_an_idle_tenant_and_sends_its_webhooks() {
    let mut cluster = Cluster::start(3, "shards = 2").await;
    cluster.expect_voters(&[1, 2, 3]).await;
    let receiver = WebhookReceiver::start().await;
    let idle = cluster.admin().create_tenant("idle", json!({"shard": 1})).await;
    idle.put("/webhooks/watch", json!({"url": receiver.url()})).await;
    let leader = cluster.leader(1).await;
    let request = idle.submit(json!({"action": "deploy", "ttl": 3})).await;

    // The tenant gets no API call after this, so only the new leader can notice the deadline.
    cluster[leader].kill();

    wait_until("a webhook reports the expiry", async || {
        let mut bodies = receiver.posts().into_iter().map(|post| post.json());
        bodies.any(|body| body["data"]["id"] == request["id"] && body["data"]["status"] == "expired")
    })
    .await;
}

/// Stops a node cleanly. Returns whether it saw another node take over one of its shards before it exited.
async fn stop_and_check_handover(cluster: &mut Cluster, id: u64) -> bool {
    let shards = cluster.wait_until_stable().await.shards;
    cluster[id].stop().await;

    let log = cluster[id].log();
    let (_, shutdown_log) = log.rsplit_once("INFO stopping").unwrap();
    shards.iter().filter(|shard| shard.leader == Some(id)).any(|shard| {
        let leader_changed = format!("the leader changed shard={} ", shard.id);
        shutdown_log.lines().any(|line| line.contains(&leader_changed) && line.contains(" leader="))
    })
}

#[tokio::test]
async fn a_rolling_restart_adds_a_shard_without_interrupting_service() {
    let mut cluster = Cluster::start(3, "shards = 2").await;
    let admin = cluster.admin();
    let acme = admin.create_tenant("acme", json!({})).await;
    assert_eq!(admin.get("/tenants/acme").await["shard"], 1, "a new tenant goes to the emptiest shard");
    let mut workload = Workload::start(&acme).await;

    // A node on a busy machine may exit before its handover finishes, so the restarts continue until one has.
    cluster.settings = "shards = 3".into();
    let mut restarts = 0;
    let mut handed_over = false;
    wait_until("every node has restarted, and one has handed over its leadership", async || {
        let id = 1 + restarts % 3;
        handed_over |= stop_and_check_handover(&mut cluster, id).await;
        workload.wait_for_progress().await;
        cluster.start_node(id).await;
        restarts += 1;
        restarts >= 3 && handed_over
    })
    .await;

    wait_until_leaders_are_spread(&cluster, 3).await;
    let late = admin.create_tenant("late", json!({})).await;
    assert_eq!(admin.get("/tenants/late").await["shard"], 2);
    assert_eq!(late.get("/me").await["tenant"], "late");
    workload.stop_and_verify(&cluster).await;
}
