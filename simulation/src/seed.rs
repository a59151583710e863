//! One seeded run: a cluster of a random shape, a random workload, random faults, and then the checks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum as _;
use countersign_core::{Digest, machine};

use crate::check;
use crate::faults::{Fault, FaultInjector};
use crate::history::History;
use crate::random::pick;
use crate::workload::{Client, Peer, Tenant, Workload};
use crate::world::{Layout, PEER_NODE, World, host_name, quic_address};

/// Requests and faults start at random times within this window.
const WINDOW_MS: u64 = 5000;

/// In simulated time. It is several times the longest backoff in a node, which is 10 seconds.
pub const SETTLE_TIMEOUT: Duration = Duration::from_secs(45);

/// The result of a simulated run.
pub struct RunReport {
    pub layout: Layout,
    pub transcript_hash: Digest,
    /// How often each named event happened.
    pub counts: BTreeMap<String, u64>,
    pub violations: Vec<String>,
}

impl RunReport {
    /// Checks a run that has ended. An error in place of the history is reported as a violation.
    pub(crate) fn new(world: &World, history: Result<History>) -> Self {
        for id in world.machine_ids() {
            let io = world.machine(id).io;
            world.log(format_args!("{}: {io:?}", host_name(id)));
        }
        let transcript = std::mem::take(&mut *world.transcript.lock());

        let mut counts = transcript.counts;
        counts.insert("simulated seconds".into(), world.elapsed_ms() / 1000);

        let mut violations: Vec<_> =
            transcript.alarms.iter().map(|alarm| format!("no alarms: {alarm}")).collect();
        match history {
            Ok(history) => {
                counts.extend(history.counts());
                violations.extend(check::violations(&history));
            }
            Err(error) => violations.push(format!("{error:#}")),
        }
        Self { layout: world.layout.clone(), transcript_hash: transcript.hash, counts, violations }
    }
}

/// Runs a simulation with only the `requested` kinds of fault, or with random kinds if there are none.
///
/// Every choice is made with `rand`, which the caller must have seeded.
pub fn run(requested: &[Fault], verbose: bool) -> RunReport {
    let mut layout = random_layout();
    for fault in requested {
        fault.extend_layout(&mut layout);
    }
    let faults = random_faults(requested);

    let world = World::new(layout, verbose);
    if faults.contains(&Fault::Upgrade) {
        for id in 1..=world.layout.nodes {
            world.machine(id).config.version = machine::BASE_VERSION;
        }
    }
    world.log(format_args!("{:?} {faults:?}", world.layout));
    let history = world.run(run_workload(world.clone(), faults)).flatten();
    RunReport::new(&world, history)
}

fn random_layout() -> Layout {
    Layout {
        nodes: pick(&[1, 3, 3, 3, 3, 3, 4, 5]),
        shards: pick(&[1, 2, 2, 2, 2, 3]),
        has_peer: rand::random_bool(0.3),
        stream_capacity: pick(&[1, 2, 4, 1024]),
        flush_bytes: pick(&[4 << 10, 16 << 10, 128 << 10]),
        tick_ms: 4,
    }
}

fn random_faults(requested: &[Fault]) -> Vec<Fault> {
    let all_kinds = Fault::value_variants();

    // A few kinds that each happen several times find more bugs than many kinds that happen once.
    let mut kinds: Vec<_> = (0..rand::random_range(2..8)).map(|_| pick(all_kinds)).collect();
    if !requested.is_empty() {
        // Filtering the full list makes the run independent of the order of `requested`.
        kinds = all_kinds.iter().copied().filter(|kind| requested.contains(kind)).collect();
    }
    // The cluster does not wait for a removed node to be upgraded, so that node would rightly stop.
    if kinds.contains(&Fault::Upgrade) {
        kinds.retain(|&kind| kind != Fault::RemoveNode);
    }
    (0..rand::random_range(5..12)).map(|_| pick(&kinds)).collect()
}

async fn run_workload(world: Arc<World>, faults: Vec<Fault>) -> Result<History> {
    let layout = &world.layout;
    let client = Client::new(world.clone(), layout.nodes);

    if rand::random_bool(0.15) {
        let startup_faults: Vec<_> =
            faults.iter().copied().filter(|fault| fault.applies_during_startup()).take(3).collect();
        FaultInjector::new(&world, &client, &[]).run(&startup_faults, pick(&[30, 400])).await?;
    }

    let peer = layout.has_peer.then(|| Peer {
        node: PEER_NODE,
        addresses: vec![quic_address(PEER_NODE)],
        cluster_addresses: (1..=layout.nodes).map(quic_address).collect(),
    });
    let workload = Workload {
        tenants: 2,
        requests_per_tenant: 10,
        window_ms: WINDOW_MS,
        peer,
        has_groups: !faults.contains(&Fault::Upgrade),
        settle_timeout: SETTLE_TIMEOUT,
    };
    let inject_faults =
        async |tenants: &[Tenant]| FaultInjector::new(&world, &client, tenants).run(&faults, WINDOW_MS).await;
    workload.run(&client, inject_faults).await
}
