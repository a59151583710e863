//! Nodes are added to and removed from a cluster while it serves.

use serde_json::json;

use super::workload::Workload;
use crate::harness::*;

/// Creates a tenant in shard 1, and starts a workload in it.
async fn start_workload(cluster: &Cluster) -> Workload {
    Workload::start(&cluster.admin().create_tenant("acme", json!({"shard": 1})).await).await
}

async fn add_member(cluster: &Cluster, id: u64) {
    cluster.admin().put(&format!("/cluster/nodes/{id}"), json!({"address": cluster.addresses[&id]})).await;
}

async fn remove_member(cluster: &Cluster, id: u64) {
    cluster.admin().delete(&format!("/cluster/nodes/{id}")).await;
}

#[tokio::test]
async fn a_standalone_node_grows_into_a_cluster_that_keeps_its_data_when_that_node_is_replaced() {
    let mut cluster = Cluster::new(4, "shards = 2");
    let spare_address = cluster.addresses.remove(&4).unwrap();
    cluster.configure_standalone(2);
    cluster[2].spawn_and_wait().await;
    let mut workload = start_workload(&cluster).await;

    // A standalone node has the number 1, so joining as node 2 also renumbers it. The new node 1 gets no
    // data until every node has started.
    cluster[2].stop().await;
    cluster.spawn(1);
    cluster.spawn(2);
    cluster[2].wait_for_log("waiting to serve: node 3").await;
    assert!(!cluster[1].path("data/shard-0.journal-00000001").exists());
    cluster.start_node(3).await;
    cluster[1].wait_until_ready().await;
    cluster[2].wait_until_ready().await;
    cluster.expect_voters(&[1, 2, 3]).await;
    workload.wait_for_progress().await;

    // The original node is lost, and node 4 replaces it.
    cluster.discard_node(2);
    cluster.addresses.insert(4, spare_address);
    cluster.spawn(4);
    cluster[4].wait_for_log("add it as node 4").await;
    add_member(&cluster, 4).await;
    remove_member(&cluster, 2).await;
    cluster[4].wait_until_ready().await;
    cluster.expect_voters(&[1, 3, 4]).await;
    workload.stop_and_verify(&cluster).await;
}

#[tokio::test]
async fn a_removal_waits_while_it_would_leave_no_running_majority() {
    let mut cluster = Cluster::start(3, "shards = 2").await;
    cluster.expect_voters(&[1, 2, 3]).await;
    let mut workload = start_workload(&cluster).await;
    cluster[3].kill();
    cluster
        .wait_for_status("node 3 is unreachable", |status| (!status.nodes[2].reachable).then_some(()))
        .await;
    let leader = cluster.leader_other_than(1, 3).await;
    let follower = if leader == 1 { 2 } else { 1 };

    // If the follower left now, the leader alone would not be a majority, and the workload would stall.
    remove_member(&cluster, follower).await;
    for _ in 0..3 {
        workload.wait_for_progress().await;
    }

    cluster.start_node(3).await;
    cluster.expect_voters(&[leader, 3]).await;
    let readiness = cluster[follower].admin().get_public("/readyz").await;
    assert_contains(&readiness.expect_error(503, "unavailable").to_string(), "removed from the cluster");
    cluster[follower].stop().await;
    cluster.discard_node(follower);
    workload.stop_and_verify(&cluster).await;
}

#[tokio::test]
async fn a_leader_that_is_removed_hands_over_its_shards() {
    let mut cluster = Cluster::start(2, "shards = 2").await;
    cluster.expect_voters(&[1, 2]).await;
    let workload = start_workload(&cluster).await;
    let leader = cluster.leader(0).await;

    remove_member(&cluster, leader).await;

    cluster.expect_voters(&cluster.ids_except(leader)).await;
    cluster.discard_node(leader);
    workload.stop_and_verify(&cluster).await;
}

#[tokio::test]
async fn shards_are_rebalanced_when_a_node_leaves_and_when_it_returns() {
    let mut cluster = Cluster::start(4, "shards = 3").await;
    let leaving = cluster.wait_until_stable().await.shards[1].members[0];
    let mut workload = start_workload(&cluster).await;

    // With three nodes left, each of them holds every shard.
    remove_member(&cluster, leaving).await;
    cluster.expect_voters(&cluster.ids_except(leaving)).await;
    cluster.discard_node(leaving);
    workload.wait_for_progress().await;

    cluster.create_node(leaving);
    add_member(&cluster, leaving).await;
    cluster.start_node(leaving).await;
    let shards = cluster.wait_until_stable().await.shards;
    assert!(shards.iter().any(|shard| shard.members.contains(&leaving)));

    // Shard 0 is skipped because every node keeps a copy of it.
    for shard in &shards[1..] {
        let state_file = format!("data/shard-{}.store", shard.id);
        wait_until("only a shard's members have its files", async || {
            let mut holders = cluster.ids();
            holders.retain(|&id| cluster[id].path(&state_file).exists());
            holders == shard.members
        })
        .await;
    }
    workload.stop_and_verify(&cluster).await;
}

#[tokio::test]
async fn a_cluster_is_configured_by_variables_alone_and_its_numbers_may_start_at_0() {
    let mut nodes = [Node::new(), Node::new(), Node::new()];
    let addresses: Vec<_> =
        nodes.iter().enumerate().map(|(id, node)| format!("{id}={}", node.port.address())).collect();
    for (id, node) in nodes.iter_mut().enumerate() {
        node.write("config.toml", "");
        node.write("master.key", CLUSTER_MASTER_KEY);
        node.env = vec![
            ("COUNTERSIGN_SERVE_LISTEN", node.port.address()),
            ("COUNTERSIGN_SERVE_KEY_FILE", "master.key".into()),
            ("COUNTERSIGN_SERVE_API_KEY", API_KEY.into()),
            ("COUNTERSIGN_SERVE_HMAC_SECRET", SECRET.into()),
            ("COUNTERSIGN_SERVE_QUIC_LISTEN", node.port.address()),
            ("COUNTERSIGN_SERVE_CLUSTER_NODE", id.to_string()),
            ("COUNTERSIGN_SERVE_CLUSTER_NODES", addresses.join(", ")),
            ("COUNTERSIGN_SERVE_CLUSTER_SHARDS", "2".into()),
            ("COUNTERSIGN_SERVE_CLUSTER_REPLICAS", "3".into()),
        ];
        node.spawn();
    }
    for node in &mut nodes {
        node.wait_until_ready().await;
    }

    let admin = nodes[1].admin();
    let get = async |path| {
        wait_for("the cluster answers", async || {
            Some(admin.get(path).await).filter(|reply| reply.status == 200)
        })
        .await
    };
    let cluster = get("/cluster").await.json;
    assert_eq!(column(&cluster["nodes"], "id"), [0, 1, 2]);
    assert_eq!(column(&cluster["shards"], "members"), [json!([0, 1, 2]), json!([0, 1, 2])]);
    let first = get("/cluster/nodes/0").await;
    assert_eq!(first.json["address"], nodes[0].port.address());
    assert!(first.headers.contains_key("etag"));
}
