//! The operator's work on a running cluster: compactions, a new master key, and a rolling upgrade.
//!
//! Each overlaps with the faults of a run. A node that cannot open its files or reach the others afterwards
//! keeps the cluster from settling.

use countersign_core::machine;
use countersign_core::model::NodeId;
use hyper::Method;

use crate::random::sleep_ms;
use crate::workload::{Client, Credential};
use crate::world::{NodeConfig, PEER_NODE, World};

/// Gives the nodes a new master key, one at a time, and keeps the old one beside it.
pub async fn add_master_key(world: &World) {
    let add_key = |config: &mut NodeConfig| {
        config.old_master_key = config.old_master_key.or(Some(config.master_key));
        config.master_key = NEW_MASTER_KEY;
    };
    for id in cluster_machines(world) {
        reconfigure(world, id, add_key).await;
    }
}

const NEW_MASTER_KEY: u8 = 3;

/// Compacts the cluster, and restarts its nodes without the old master key.
pub async fn drop_old_master_key(world: &World, client: &Client) {
    // A node reports the end of a compaction by counting this event.
    let compactions = || world.count_of("cluster compacted");
    while world.machine_ids().any(|id| world.machine(id).is_compacting) {
        sleep_ms(50..100).await;
    }
    let before = compactions();
    while compactions() == before {
        world.machine(client.random_node()).request_compaction();
        sleep_ms(500..1000).await;
    }

    for id in client.nodes() {
        reconfigure(world, id, |config| config.old_master_key = None).await;
    }
    world.record_event(client.random_node(), "master key replaced");
}

/// Upgrades the nodes one at a time, from a release that knows only the base version of the commands.
pub async fn upgrade(world: &World, client: &Client) {
    for id in cluster_machines(world) {
        send_new_command(world, client).await;
        reconfigure(world, id, |config| config.version = machine::VERSION).await;
        world.record_event(id, "node upgraded");
    }
    send_new_command(world, client).await;
}

/// Unsets a quota, which the older release cannot do. If a node proposed that too early, a node of that
/// release would raise an alarm. The quota is not set, so the command changes nothing.
async fn send_new_command(world: &World, client: &Client) {
    let operator = Credential::operator();
    let request = operator.request(Method::PUT, "/tenants/default", r#"{"quotas": {"stored_bytes": null}}"#);
    let response = client.send(client.sign(&operator, request)).await;
    if response.status == 503 && response.text.contains("upgrade") {
        world.record_event(client.random_node(), "new command held back");
    }
}

/// Includes the spare machine, which gets the new config before it first boots.
fn cluster_machines(world: &World) -> Vec<NodeId> {
    world.machine_ids().filter(|&id| id != PEER_NODE).collect()
}

/// Changes a machine's config, and restarts its node until it runs with that config.
async fn reconfigure(world: &World, id: NodeId, change: impl Fn(&mut NodeConfig)) {
    change(&mut world.machine(id).config);
    while world.machine(id).needs_restart() {
        world.machine(id).request_shutdown();
        sleep_ms(100..600).await;
    }
}
