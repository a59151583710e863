//! The operator's work on a running cluster: compactions, a new master key, and a rolling upgrade.
//!
//! Each overlaps with the faults of a run. A node that cannot open its files or reach the others afterwards
//! keeps the cluster from settling.

use countersign_core::machine;
use countersign_core::model::NodeId;

use crate::random::sleep_ms;
use crate::workload::Client;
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
pub async fn upgrade(world: &World) {
    for id in cluster_machines(world) {
        reconfigure(world, id, |config| config.version = machine::VERSION).await;
        world.record_event(id, "node upgraded");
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
