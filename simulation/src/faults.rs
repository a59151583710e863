//! The faults of a simulated run. Each starts at a random time, lasts a while, and is then repaired.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use countersign_core::RefusalCode;
use countersign_core::model::NodeId;
use futures_util::future::try_join_all;
use hyper::Method;
use rand::seq::SliceRandom as _;
use serde_json::json;
use tokio::time::timeout;

use crate::maintenance;
use crate::random::{pick, sleep_ms};
use crate::seed::SETTLE_TIMEOUT;
use crate::workload::{Client, Credential, Tenant};
use crate::world::{
    DiskFault, DiskSpeed, Layout, MOVE_STEPS, MoveFault, MoveTrigger, PEER_NODE, World, host_name,
    quic_address,
};

/// Three hours, which is longer than any request's deadline.
const CLOCK_LEAP_MS: i64 = 3 * 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Fault {
    /// The cluster splits in two
    Partition,
    /// Some links carry packets one way only
    OneWay,
    /// Packets are held up, and so reordered
    Delay,
    /// Packets are lost
    Loss,
    /// Packets arrive twice
    Duplication,
    /// The partner and the cluster cannot reach each other
    PeerPartition,
    /// A machine loses power
    Crash,
    /// A machine loses power between a write and its sync
    TornWrite,
    /// Every machine of the cluster loses power at once
    Outage,
    /// A node is stopped cleanly, and started again
    Restart,
    /// Disks take up to 300 ms over each job
    SlowDisk,
    /// Syncs fail, and lose some of what they were to keep
    FailedSync,
    /// Writes fail
    FullDisk,
    /// A machine comes back with an empty disk
    LostDisk,
    /// A clock is off by seconds
    Skew,
    /// A clock is off by hours
    Leap,
    /// Actors panic in the middle of their work
    Panic,
    /// Actors are killed, with whatever is in their mailboxes
    Kill,
    /// A node joins
    AddNode,
    /// A node is removed
    RemoveNode,
    /// A tenant moves to another shard
    Move,
    /// A tenant moves, and the power goes at one of the steps
    MoveCrash,
    /// The cluster is compacted
    Compact,
    /// The master key is replaced, one node at a time
    Rotate,
    /// The nodes start on an older release, and are upgraded one at a time
    Upgrade,
}

impl Fault {
    /// Whether the fault can be injected while the cluster is still forming.
    pub fn applies_during_startup(self) -> bool {
        use Fault::*;
        !matches!(
            self,
            LostDisk | Leap | AddNode | RemoveNode | Move | MoveCrash | Compact | Rotate | Upgrade
        )
    }

    /// Adds the nodes, shards or peer without which the fault would have no effect.
    pub fn extend_layout(self, layout: &mut Layout) {
        use Fault::*;
        match self {
            PeerPartition => layout.has_peer = true,
            Move | MoveCrash => layout.shards = layout.shards.max(2),
            Partition | OneWay | Delay | Loss | Duplication | LostDisk | AddNode | RemoveNode | Upgrade => {
                layout.nodes = layout.nodes.max(3)
            }
            _ => {}
        }
    }
}

/// One direction of the network between two machines.
#[derive(Clone, Copy, Debug)]
struct Link {
    from: NodeId,
    to: NodeId,
}

pub struct FaultInjector<'a> {
    world: &'a Arc<World>,
    client: &'a Client,
    tenants: &'a [Tenant],
    /// Whether a replica has been destroyed. Destroying a second could cost a shard its majority.
    replica_destroyed: Cell<bool>,
}

impl<'a> FaultInjector<'a> {
    pub fn new(world: &'a Arc<World>, client: &'a Client, tenants: &'a [Tenant]) -> Self {
        Self { world, client, tenants, replica_destroyed: Cell::new(false) }
    }

    /// Starts each fault at a random time in the next `window_ms`, and returns when all are repaired.
    pub async fn run(&self, faults: &[Fault], window_ms: u64) -> Result<()> {
        let injections = faults.iter().map(async |&fault| {
            sleep_ms(0..window_ms).await;
            self.inject(fault).await
        });
        try_join_all(injections).await?;

        // Disarm the faults that are still waiting for something to happen.
        *self.world.move_trigger.lock() = None;
        for id in self.world.machine_ids() {
            let mut machine = self.world.machine(id);
            machine.disk_fault = None;
            machine.pending_panics = 0;
        }
        self.world.log("*** the faults have stopped");

        if faults.contains(&Fault::Rotate) {
            let finish = maintenance::drop_old_master_key(self.world, self.client);
            timeout(SETTLE_TIMEOUT, finish).await.context("settles: the master key could not be replaced")?;
        }
        Ok(())
    }

    async fn inject(&self, fault: Fault) -> Result<()> {
        let world = self.world;
        let node = self.client.random_node();
        // Faults of power and disks sometimes hit the peer's machine instead of the cluster.
        let machine = if world.layout.has_peer && rand::random_bool(0.15) { PEER_NODE } else { node };
        let duration = sleep_ms(pick(&[100..1000, 1000..3000, 1000..3000, 3000..6000]));
        world.log(format_args!("*** {fault:?}"));

        match fault {
            Fault::Partition | Fault::OneWay | Fault::PeerPartition => {
                self.partition(fault, node, duration).await
            }
            Fault::Delay => {
                world.network_faults.lock().max_delay_ms = pick(&[10, 60, 400]);
                duration.await;
                world.network_faults.lock().max_delay_ms = 0;
            }
            Fault::Loss => {
                world.network_faults.lock().loss_rate = pick(&[0.05, 0.2, 0.5]);
                duration.await;
                world.network_faults.lock().loss_rate = 0.0;
            }
            Fault::Duplication => {
                world.network_faults.lock().duplication_rate = 0.3;
                duration.await;
                world.network_faults.lock().duplication_rate = 0.0;
            }

            Fault::Crash => world.cut_power(machine, "power cut"),
            Fault::Outage => {
                for id in self.cluster_machines() {
                    world.cut_power(id, "power cut");
                }
            }
            Fault::Restart => world.machine(machine).request_shutdown(),

            Fault::TornWrite => {
                let fault = DiskFault::PowerCutAfter(rand::random_range(0..40));
                self.break_disk(machine, fault, duration).await;
            }
            Fault::FailedSync => self.break_disk(machine, DiskFault::SyncsFail, duration).await,
            Fault::FullDisk => self.break_disk(machine, DiskFault::Full, duration).await,
            Fault::SlowDisk => {
                let machines = if rand::random() { self.cluster_machines() } else { vec![machine] };
                world.set_disk_speed(&machines, DiskSpeed::Slow);
                duration.await;
                world.set_disk_speed(&machines, DiskSpeed::Normal);
            }
            Fault::LostDisk => self.lose_disk(node),

            Fault::Skew => {
                let offset_ms = rand::random_range(-9000..9000);
                self.shift_clock(node, offset_ms, "clock skewed", duration).await;
            }
            Fault::Leap => {
                let offset_ms = pick(&[CLOCK_LEAP_MS, -CLOCK_LEAP_MS]);
                self.client.record_clock_leap();
                self.shift_clock(node, offset_ms, "clock leapt", duration).await;
            }

            Fault::Panic => world.machine(node).pending_panics += rand::random_range(1..5),
            Fault::Kill => self.kill_actors(node).await,

            Fault::AddNode => self.add_spare_node().await?,
            Fault::RemoveNode => self.remove_node(node).await,
            Fault::Move | Fault::MoveCrash => {
                if fault == Fault::MoveCrash {
                    self.arm_power_cut_during_move();
                }
                let tenant = &self.tenants[rand::random_range(..self.tenants.len())];
                tenant.move_to_another_shard(self.client, world.layout.shards as u64).await;
                duration.await;
            }

            Fault::Compact => world.machine(node).request_compaction(),
            Fault::Rotate => maintenance::add_master_key(world).await,
            Fault::Upgrade => maintenance::upgrade(world, self.client).await,
        }
        Ok(())
    }

    /// The cluster's machines, including any that are down or have been removed.
    fn cluster_machines(&self) -> Vec<NodeId> {
        self.world.machine_ids().filter(|&id| id != PEER_NODE && !self.world.machine(id).is_spare()).collect()
    }

    async fn partition(&self, fault: Fault, node: NodeId, duration: impl Future<Output = ()>) {
        let links = self.choose_links(fault, node);
        if !links.is_empty() {
            let event = match fault {
                Fault::PeerPartition => "peer partition",
                Fault::OneWay => "one-way partition",
                _ => "partition",
            };
            self.world.log(format_args!("*** cut: {links:?}"));
            self.world.record_event(if fault == Fault::PeerPartition { PEER_NODE } else { node }, event);
        }

        for link in &links {
            turmoil::partition_oneway(host_name(link.from), host_name(link.to));
        }
        duration.await;
        for link in &links {
            turmoil::repair_oneway(host_name(link.from), host_name(link.to));
        }
    }

    /// Chooses the links to cut. They isolate the peer, or `node` and in a large cluster one more node.
    fn choose_links(&self, fault: Fault, node: NodeId) -> Vec<Link> {
        let mut others = self.cluster_machines();
        others.shuffle(&mut rand::rng());

        let mut isolated = Vec::new();
        if fault != Fault::PeerPartition {
            isolated.push(node);
            if let Some(second) = others.pop()
                && others.len() > 2
            {
                isolated.push(second);
            }
            // Some nodes are left on neither side, so that they still reach both.
            others.retain(|id| !isolated.contains(id) && rand::random_bool(0.85));
        } else if self.world.layout.has_peer {
            isolated.push(PEER_NODE);
        }

        let (cut_outgoing, cut_incoming) = match fault {
            Fault::OneWay => pick(&[(true, false), (false, true)]),
            _ => (true, true),
        };
        let mut links = Vec::new();
        for &inside in &isolated {
            for &outside in &others {
                if cut_outgoing {
                    links.push(Link { from: inside, to: outside });
                }
                if cut_incoming {
                    links.push(Link { from: outside, to: inside });
                }
            }
        }
        links
    }

    async fn break_disk(&self, id: NodeId, fault: DiskFault, duration: impl Future<Output = ()>) {
        self.world.machine(id).disk_fault = Some(fault);
        duration.await;
        self.world.machine(id).disk_fault = None;
    }

    /// Returns `true` for the first caller only, and never if there is just one node.
    fn may_destroy_replica(&self) -> bool {
        self.world.layout.nodes > 1 && !self.replica_destroyed.replace(true)
    }

    fn lose_disk(&self, id: NodeId) {
        if self.may_destroy_replica() {
            self.world.cut_power(id, "power cut");
            self.world.machine(id).replace_disk();
            self.world.record_event(id, "disk lost");
        }
    }

    async fn shift_clock(&self, id: NodeId, offset_ms: i64, event: &str, duration: impl Future<Output = ()>) {
        self.world.machine(id).clock_offset_ms += offset_ms;
        self.world.record_event(id, event);
        duration.await;
        self.world.machine(id).clock_offset_ms -= offset_ms;
    }

    async fn kill_actors(&self, id: NodeId) {
        for _ in 0..rand::random_range(5..30) {
            let node = self.world.machine(id).node();
            let actors = node.map(|node| node.context.actors()).unwrap_or_default();
            if !actors.is_empty() {
                let (_name, actor) = pick(&actors);
                actor.kill();
                self.world.record_event(id, "actor killed");
            }
            sleep_ms(1..100).await;
        }
    }

    /// Adds the spare node at most once in a run, so that an addition cannot undo a removal.
    async fn add_spare_node(&self) -> Result<()> {
        let id = self.world.layout.spare_node();
        if self.world.layout.nodes == 1 || !self.world.machine(id).is_spare() {
            return Ok(());
        }
        self.world.machine(id).switch_on();

        let path = format!("/cluster/nodes/{id}");
        let body = json!({"address": quic_address(id)});
        self.client.write(&Credential::operator(), Method::PUT, &path, body).await?;
        self.client.add_node(id);
        self.world.record_event(id, "node added");
        Ok(())
    }

    /// Removes a node from the cluster. It keeps running, and clients keep calling it for a while.
    async fn remove_node(&self, id: NodeId) {
        if !self.may_destroy_replica() {
            return;
        }

        let operator = Credential::operator();
        let request = operator.request(Method::DELETE, &format!("/cluster/nodes/{id}"), "");
        loop {
            let response = self.client.send(self.client.sign(&operator, request.clone())).await;
            // A 404 means that an earlier try succeeded.
            if response.status == 204 || response.refusal_code() == Some(RefusalCode::NotFound) {
                break;
            }
            if !response.needs_retry() {
                return;
            }
            sleep_ms(50..400).await;
        }
        self.world.record_event(id, "node removed");

        sleep_ms(0..2000).await;
        self.client.remove_node(id);
    }

    fn arm_power_cut_during_move(&self) {
        let others = self.cluster_machines().into_iter().filter(|_| rand::random_bool(0.3)).collect();
        let trigger = MoveTrigger { step: pick(&MOVE_STEPS), fault: MoveFault::PowerCut { others } };
        *self.world.move_trigger.lock() = Some(trigger);
    }
}
