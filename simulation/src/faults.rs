//! What goes wrong in a simulated run. Each fault strikes, lasts a while, and is mended.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use countersign_core::Code;
use countersign_core::cluster::NodeId;
use futures_util::future::try_join_all;
use hyper::Method;
use rand::seq::SliceRandom as _;
use serde_json::json;

use crate::workload::{Client, Key, Tenant, pause, pick};
use crate::world::{Ambush, Layout, MOVE_STEPS, PARTNER, Trouble, World, address_of, name_of};

/// Longer than any deadline of a request, in milliseconds.
const LEAP: i64 = 3 * 3_600_000;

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
}

impl Fault {
    /// Whether it can strike a cluster that has not formed yet.
    pub fn needs_no_cluster(self) -> bool {
        !matches!(
            self,
            Self::LostDisk | Self::Leap | Self::AddNode | Self::RemoveNode | Self::Move | Self::MoveCrash
        )
    }

    /// Enlarges a layout in which it would have nothing to strike.
    pub fn make_room(self, layout: &mut Layout) {
        use Fault::*;
        match self {
            PeerPartition => layout.partner = true,
            Move | MoveCrash => layout.shards = layout.shards.max(2),
            Partition | OneWay | Delay | Loss | Duplication | LostDisk | AddNode | RemoveNode => {
                layout.nodes = layout.nodes.max(3)
            }
            _ => {}
        }
    }
}

pub struct Storm<'a> {
    pub world: &'a Arc<World>,
    pub client: &'a Client,
    pub tenants: &'a [Tenant],
    /// Whether a replica has been taken away for good. A second could be a shard's majority.
    pub bereft: Cell<bool>,
}

impl Storm<'_> {
    /// Has each of `faults` strike at some time in the next `span` milliseconds, and mends them all.
    pub async fn rage(&self, faults: &[Fault], span: u64) -> Result<()> {
        let strike = async |&fault: &Fault| {
            pause(0..span).await;
            self.strike(fault).await
        };
        try_join_all(faults.iter().map(strike)).await?;
        self.world.record.lock().ambush = None;
        for id in self.world.machines() {
            let mut machine = self.world.machine(id);
            (machine.trouble, machine.panics) = (Trouble::None, 0);
        }
        self.world.note("*** the faults have stopped");
        Ok(())
    }

    fn cluster(&self) -> Vec<NodeId> {
        self.world.machines().filter(|&id| id != PARTNER && !self.world.machine(id).stands_by()).collect()
    }

    async fn strike(&self, fault: Fault) -> Result<()> {
        let (world, node) = (self.world, self.client.any_node());
        // The partner has its share of trouble with power and disks.
        let victim = if world.layout.partner && rand::random_bool(0.15) { PARTNER } else { node };
        let lasts = pause(pick(&[100..1000, 1000..3000, 1000..3000, 3000..6000]));
        world.note(format_args!("*** {fault:?}"));
        match fault {
            Fault::Partition | Fault::OneWay | Fault::PeerPartition => {
                let links = self.links(fault, node);
                links.iter().for_each(|&(from, to)| turmoil::partition_oneway(name_of(from), name_of(to)));
                lasts.await;
                links.iter().for_each(|&(from, to)| turmoil::repair_oneway(name_of(from), name_of(to)));
            }
            Fault::Delay => {
                world.weather.lock().delay = pick(&[10, 60, 400]);
                lasts.await;
                world.weather.lock().delay = 0;
            }
            Fault::Loss => {
                world.weather.lock().loss = pick(&[0.05, 0.2, 0.5]);
                lasts.await;
                world.weather.lock().loss = 0.0;
            }
            Fault::Duplication => {
                world.weather.lock().duplication = 0.3;
                lasts.await;
                world.weather.lock().duplication = 0.0;
            }
            Fault::Crash => world.cut_power(victim, "power cut"),
            Fault::Outage => self.cluster().into_iter().for_each(|id| world.cut_power(id, "power cut")),
            Fault::Restart => world.machine(victim).ask_to_stop(),
            Fault::TornWrite | Fault::FailedSync | Fault::FullDisk => {
                world.machine(victim).trouble = match fault {
                    Fault::FailedSync => Trouble::SyncsFail,
                    Fault::FullDisk => Trouble::Full,
                    _ => Trouble::CutAfter(rand::random_range(0..40)),
                };
                lasts.await;
                world.machine(victim).trouble = Trouble::None;
            }
            Fault::SlowDisk => {
                let slow = if rand::random() { self.cluster() } else { vec![victim] };
                slow.iter().for_each(|&id| world.machine(id).slow_disk = true);
                lasts.await;
                slow.iter().for_each(|&id| world.machine(id).slow_disk = false);
            }
            Fault::Skew | Fault::Leap => {
                let by =
                    if fault == Fault::Leap { pick(&[LEAP, -LEAP]) } else { rand::random_range(-9000..9000) };
                if fault == Fault::Leap {
                    self.client.leapt.update(|first| first.or(Some(self.client.moment())));
                }
                world.machine(node).skew += by;
                world.count(node, if fault == Fault::Leap { "clock leapt" } else { "clock skewed" });
                lasts.await;
                world.machine(node).skew -= by;
            }
            Fault::Panic => world.machine(node).panics += rand::random_range(1..5),
            Fault::Kill => self.kill_actors(node).await,
            Fault::LostDisk | Fault::RemoveNode if world.layout.nodes == 1 || self.bereft.replace(true) => {}
            Fault::LostDisk => {
                world.cut_power(node, "power cut");
                world.machine(node).replace_disk();
                world.count(node, "disk lost");
            }
            Fault::RemoveNode => self.remove(node).await,
            Fault::AddNode if world.layout.nodes == 1 => {}
            Fault::AddNode => self.add(world.layout.spare()).await?,
            Fault::Move | Fault::MoveCrash => {
                if fault == Fault::MoveCrash {
                    let also = self.cluster().into_iter().filter(|_| rand::random_bool(0.3)).collect();
                    world.record.lock().ambush = Some(Ambush { step: pick(&MOVE_STEPS), also });
                }
                let tenant = &self.tenants[rand::random_range(..self.tenants.len())];
                tenant.move_away(self.client, world.layout.shards as u64).await;
                lasts.await;
            }
        }
        Ok(())
    }

    /// The links that a partition cuts, each in one direction.
    fn links(&self, fault: Fault, node: NodeId) -> Vec<(NodeId, NodeId)> {
        let mut rest = self.cluster();
        rest.shuffle(&mut rand::rng());
        let few = match fault {
            Fault::PeerPartition => Vec::from_iter(self.world.layout.partner.then_some(PARTNER)),
            _ => [node].into_iter().chain(rest.pop().filter(|_| rest.len() > 2)).collect(),
        };
        // At times one node is left that reaches both sides.
        rest.retain(|id| !few.contains(id) && (fault == Fault::PeerPartition || rand::random_bool(0.85)));
        let (outward, inward) =
            if fault == Fault::OneWay { pick(&[(true, false), (false, true)]) } else { (true, true) };
        let pairs = few.iter().flat_map(|&a| rest.iter().map(move |&b| (a, b)));
        let links: Vec<_> = pairs
            .flat_map(|(a, b)| [outward.then_some((a, b)), inward.then_some((b, a))])
            .flatten()
            .collect();
        if !links.is_empty() {
            self.world.note(format_args!("*** cut: {links:?}"));
            let kind = match fault {
                Fault::PeerPartition => "peer partition",
                Fault::OneWay => "one-way partition",
                _ => "partition",
            };
            self.world.count(few[0], kind);
        }
        links
    }

    async fn kill_actors(&self, id: NodeId) {
        for _ in 0..rand::random_range(5..30) {
            let node = self.world.machine(id).node();
            let actors = node.map(|node| node.context.actors()).unwrap_or_default();
            if !actors.is_empty() {
                pick(&actors).1.kill();
                self.world.count(id, "actor killed");
            }
            pause(1..100).await;
        }
    }

    async fn add(&self, id: NodeId) -> Result<()> {
        // Once only, so that no addition can undo a removal.
        if !self.world.machine(id).switch_on() {
            return Ok(());
        }
        let (operator, path) = (Key::operator(None), format!("/cluster/nodes/{id}"));
        self.client.change(&operator, Method::PUT, &path, json!({"address": address_of(id)})).await?;
        self.client.nodes.borrow_mut().push(id);
        self.world.count(id, "node added");
        Ok(())
    }

    /// The node is left running, and callers go on trying it for a while.
    async fn remove(&self, id: NodeId) {
        let operator = Key::operator(None);
        let request = operator.request(Method::DELETE, &format!("/cluster/nodes/{id}"), "");
        loop {
            let answer = self.client.call(self.client.sign(&operator, &request.path, request.clone())).await;
            if answer.status == 204 || answer.code() == Some(Code::NotFound) {
                break;
            }
            if !answer.is_doubtful() {
                return;
            }
            pause(50..400).await;
        }
        self.world.count(id, "node removed");
        pause(0..2000).await;
        self.client.nodes.borrow_mut().retain(|&node| node != id);
    }
}
