//! Faults at the exact moments that seeds have shown to matter.

use std::sync::Arc;
use std::time::Duration;

use countersign_simulation::workload::{Client, Key, Request};
use countersign_simulation::world::{Layout, Trouble, World};
use hyper::Method;
use tokio::time::{sleep, timeout};

fn world(nodes: u64, shards: usize) -> Arc<World> {
    World::new(layout(nodes, shards), false)
}

fn layout(nodes: u64, shards: usize) -> Layout {
    Layout { nodes, shards, partner: false, stream_capacity: 16, flush_bytes: 4 << 10, tick: 4 }
}

/// In simulated time, as are all waits here.
async fn soon(what: &str, holds: impl AsyncFn() -> bool) {
    let looking = async {
        while !holds().await {
            sleep(Duration::from_millis(4)).await;
        }
    };
    assert!(timeout(Duration::from_secs(20), looking).await.is_ok(), "it never came about that {what}");
}

async fn ready(world: &Arc<World>, node: u64) {
    let (client, ask) =
        (Client::new(world.clone(), 1), Request { path: "/readyz".into(), ..Key::operator(None).get("") });
    soon("the node is ready", async || client.call_at(node, ask.clone()).await.status == 200).await;
}

#[test]
fn a_lone_node_starts_after_a_power_cut_at_any_write_of_its_first_start() {
    cut_first_start(1, 1);
}

#[test]
fn a_cluster_forms_after_a_power_cut_in_any_commit_of_its_founder() {
    cut_first_start(3, 4);
}

/// Cuts node 1's power after no write, after `stride` writes and syncs, and so on until it is ready first.
fn cut_first_start(nodes: u64, stride: usize) {
    for writes in (0..).step_by(stride) {
        let world = world(nodes, 1);
        world.machine(1).trouble = Trouble::CutAfter(writes);
        let script = world.clone();
        world.run(async move { ready(&script, 1).await }).unwrap();
        if !world.record.lock().counts.contains_key("power cut in the middle of a commit") {
            return assert!(writes > 10);
        }
    }
}

#[test]
fn a_replica_whose_disk_fills_while_a_snapshot_arrives_recovers_once_there_is_room() {
    let world = world(3, 1);
    let script = world.clone();
    let script = async move {
        let (world, happened) = (&script, |what| script.record.lock().counts.contains_key(what));
        ready(world, 3).await;
        // A quiet shard is flushed, and its journal purged.
        sleep(Duration::from_secs(4)).await;
        world.record.lock().counts.clear();
        world.cut_power(3, "power cut");
        world.machine(3).replace_disk();
        world.machine(3).slow_disk = true;
        soon("a snapshot is sent", async || happened("snapshot sent")).await;
        world.machine(3).trouble = Trouble::Full;
        soon("a write fails", async || happened("write to a full disk")).await;
        world.machine(3).trouble = Trouble::None;
        world.machine(3).slow_disk = false;
        ready(world, 3).await;
    };
    world.run(script).unwrap();
}

#[test]
fn a_leader_that_is_removed_without_hearing_of_it_hands_its_shard_over() {
    let world = world(4, 2);
    let client = Client::new(world.clone(), 3);
    let script = async move {
        let operator = Key::operator(None);
        let second = async || client.read(&operator, "/cluster").await.unwrap().json["shards"][1].clone();
        soon("node 4 leads the second shard", async || second().await["leader"] == 4).await;
        turmoil::partition("node1", "node4");
        client.change(&operator, Method::DELETE, "/cluster/nodes/4", "").await.unwrap();
        sleep(Duration::from_secs(2)).await;
        turmoil::repair("node1", "node4");
        soon("it has left the shard", async || second().await["members"] == serde_json::json!([1, 2, 3]))
            .await;
    };
    world.run(script).unwrap();
}

#[test]
fn a_removed_leader_hands_its_shard_over_though_it_has_lost_the_plan() {
    // Nothing is flushed this early, so a replica that opens again has applied nothing.
    let world = World::new(Layout { flush_bytes: 1 << 20, ..layout(4, 2) }, false);
    let (client, script) = (Client::new(world.clone(), 3), world.clone());
    let script = async move {
        let operator = Key::operator(None);
        let second = async || client.read(&operator, "/cluster").await.unwrap().json["shards"][1].clone();
        soon("node 4 leads the second shard", async || second().await["leader"] == 4).await;
        // Only shard 0 is written to, so only that replica closes.
        script.machine(4).trouble = Trouble::Full;
        client.change(&operator, Method::DELETE, "/cluster/nodes/4", "").await.unwrap();
        sleep(Duration::from_millis(600)).await;
        script.machine(4).trouble = Trouble::None;
        soon("it has left the shard", async || second().await["members"] == serde_json::json!([1, 2, 3]))
            .await;
    };
    world.run(script).unwrap();
}
