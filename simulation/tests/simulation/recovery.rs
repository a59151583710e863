//! Injects faults at particular moments that are hard to recover from. All times are simulated.

use std::sync::Arc;
use std::time::Duration;

use countersign_simulation::workload::{Client, Credential};
use countersign_simulation::world::{DiskFault, DiskSpeed, Layout, World};
use hyper::Method;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

fn layout(nodes: u64, shards: usize) -> Layout {
    Layout { nodes, shards, has_peer: false, stream_capacity: 16, flush_bytes: 4 << 10, tick_ms: 4 }
}

/// Runs `script` with a client that sends its calls to the first three nodes.
fn run(world: &Arc<World>, script: impl AsyncFnOnce(&World, &Client) + 'static) {
    let script_world = world.clone();
    let client = Client::new(world.clone(), world.layout.nodes.min(3));
    world.run(async move { script(&script_world, &client).await }).unwrap();
}

async fn wait_until(description: &str, condition: impl AsyncFn() -> bool) {
    let poll = async {
        while !condition().await {
            sleep(Duration::from_millis(4)).await;
        }
    };
    assert!(timeout(Duration::from_secs(20), poll).await.is_ok(), "timed out waiting until {description}");
}

async fn wait_until_ready(client: &Client, node: u64) {
    wait_until("the node is ready", async || client.is_ready(node).await).await;
}

#[test]
fn a_single_node_starts_after_a_power_cut_at_any_write_of_its_first_start() {
    cut_power_during_first_start(1, 1);
}

#[test]
fn a_cluster_forms_after_a_power_cut_in_any_commit_of_its_first_node() {
    cut_power_during_first_start(3, 4);
}

/// Cuts the power of node 1 at every `stride`th write or fsync in turn, each time in a new cluster.
fn cut_power_during_first_start(nodes: u64, stride: usize) {
    for writes in (0..).step_by(stride) {
        let world = World::new(layout(nodes, 1), false);
        world.machine(1).disk_fault = Some(DiskFault::PowerCutAfter(writes));
        run(&world, async |_, client| wait_until_ready(client, 1).await);

        // The node was ready before it had written this much, so every earlier point has been tried.
        if !world.has_happened("power cut in the middle of a commit") {
            assert!(writes > 10);
            return;
        }
    }
}

#[test]
fn a_replica_whose_disk_fills_while_a_snapshot_arrives_recovers_once_there_is_room() {
    run(&World::new(layout(3, 1), false), async |world, client| {
        wait_until_ready(client, 3).await;
        // An idle shard flushes and purges its journal, so a node with an empty disk then needs a snapshot.
        sleep(Duration::from_secs(4)).await;
        world.transcript.lock().counts.clear();

        world.cut_power(3, "power cut");
        world.machine(3).replace_disk();
        world.machine(3).disk_speed = DiskSpeed::Slow;
        wait_until("a snapshot is sent", async || world.has_happened("snapshot sent")).await;

        world.machine(3).disk_fault = Some(DiskFault::Full);
        wait_until("a write fails", async || world.has_happened("write to a full disk")).await;

        world.machine(3).disk_fault = None;
        world.machine(3).disk_speed = DiskSpeed::Normal;
        wait_until_ready(client, 3).await;
    });
}

async fn shard_1(client: &Client) -> Value {
    client.read(&Credential::operator(), "/cluster").await.unwrap().json["shards"][1].clone()
}

async fn wait_until_node_4_leads_shard_1(client: &Client) {
    wait_until("node 4 leads shard 1", async || shard_1(client).await["leader"] == 4).await;
}

async fn remove_node_4(client: &Client) {
    client.write(&Credential::operator(), Method::DELETE, "/cluster/nodes/4", "").await.unwrap();
}

async fn wait_until_node_4_has_left_shard_1(client: &Client) {
    wait_until("node 4 has left shard 1", async || shard_1(client).await["members"] == json!([1, 2, 3]))
        .await;
}

#[test]
fn a_leader_that_is_removed_while_it_is_partitioned_hands_its_shard_over() {
    run(&World::new(layout(4, 2), false), async |_, client| {
        wait_until_node_4_leads_shard_1(client).await;

        turmoil::partition("node1", "node4");
        remove_node_4(client).await;
        sleep(Duration::from_secs(2)).await;
        turmoil::repair("node1", "node4");

        wait_until_node_4_has_left_shard_1(client).await;
    });
}

#[test]
fn a_removed_leader_that_has_lost_the_cluster_plan_hands_its_shard_over() {
    // With this `flush_bytes` nothing is flushed yet, so a replica that reopens starts with an empty state.
    let layout = Layout { flush_bytes: 1 << 20, ..layout(4, 2) };
    run(&World::new(layout, false), async |world, client| {
        wait_until_node_4_leads_shard_1(client).await;

        // The removal is written only to shard 0, which holds the plan, so only that replica fails and reopens.
        world.machine(4).disk_fault = Some(DiskFault::Full);
        remove_node_4(client).await;
        sleep(Duration::from_millis(600)).await;
        world.machine(4).disk_fault = None;

        wait_until_node_4_has_left_shard_1(client).await;
    });
}
