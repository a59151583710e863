//! Runs real nodes on simulated machines, with turmoil's network and time and a disk that can lose power.
//!
//! Everything runs on one thread, one tick at a time. A [`Machine`] holds what survives a restart: its
//! files and its faults. A [`Process`] is one run of a node on a machine, and implements the node's
//! interfaces to the clock, the disk and the network.
//!
//! Turmoil can only drop a machine's tasks between two ticks, but a power cut must take effect at once,
//! even in the middle of a commit. So each of those interfaces first checks that its process is still the
//! machine's current one, and otherwise does nothing.

mod disk;
mod file;
mod host;
mod log_capture;
mod machine;
mod network;
mod process;
mod transcript;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use countersign_core::Timestamp;
use countersign_core::model::NodeId;
use parking_lot::{Mutex, MutexGuard};

pub use self::disk::{DiskFault, DiskSpeed};
pub use self::log_capture::{MOVE_STEPS, MoveFault, MoveTrigger};
use self::machine::NEVER;
pub use self::machine::{IoCounters, Machine, NodeConfig};
pub use self::network::{NetworkFaults, host_name, quic_address};
use self::process::Process;
pub use self::transcript::Transcript;

/// The single node of the other organisation. It is not a member of the cluster.
pub const PEER_NODE: NodeId = 99;

/// The wall clock at the start of every run, in seconds since 1970.
const START_TIME: u64 = 1_800_000_000;

/// The machines of a run, and the settings of their nodes.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The initial size of the cluster. Its nodes are numbered from 1.
    pub nodes: u64,
    pub shards: usize,
    /// Whether [`PEER_NODE`] exists.
    pub has_peer: bool,
    pub stream_capacity: usize,
    pub flush_bytes: usize,
    /// The step of simulated time. A packet takes one or two ticks.
    pub tick_ms: u64,
}

impl Layout {
    /// An extra machine, which stays off until it is added to the cluster.
    pub fn spare_node(&self) -> NodeId {
        self.nodes + 1
    }
}

pub struct World {
    pub layout: Layout,
    pub network_faults: Mutex<NetworkFaults>,
    /// A fault that is waiting for a tenant move to reach a certain step.
    pub move_trigger: Mutex<Option<MoveTrigger>>,
    pub transcript: Mutex<Transcript>,
    machines: BTreeMap<NodeId, Mutex<Machine>>,
    elapsed_ms: AtomicU64,
}

impl World {
    /// With `verbose`, the transcript is printed as it is written.
    pub fn new(layout: Layout, verbose: bool) -> Arc<Self> {
        let mut machines = BTreeMap::new();
        for id in 1..=layout.nodes {
            machines.insert(id, Mutex::new(Machine::new(0)));
        }
        machines.insert(layout.spare_node(), Mutex::new(Machine::new(NEVER)));
        if layout.has_peer {
            let mut peer = Machine::new(0);
            peer.config.master_key = 2;
            machines.insert(PEER_NODE, Mutex::new(peer));
        }

        Arc::new(Self {
            layout,
            network_faults: Mutex::default(),
            move_trigger: Mutex::default(),
            transcript: Mutex::new(Transcript::new(verbose)),
            machines,
            elapsed_ms: AtomicU64::new(0),
        })
    }

    /// Runs the machines until `script` finishes. The script runs on a host of its own, which never fails.
    pub fn run<T: 'static>(self: &Arc<Self>, script: impl Future<Output = T> + 'static) -> Result<T> {
        let _capture = log_capture::start(self);
        let mut simulation = self.build_simulation();

        let output = Rc::new(Cell::new(None));
        let script_output = output.clone();
        simulation.client("script", async move {
            script_output.set(Some(script.await));
            Ok(())
        });

        loop {
            self.stop_and_boot_hosts(&mut simulation);
            let finished = simulation.step().map_err(|error| anyhow!("{error}"))?;
            if finished {
                break;
            }
            self.elapsed_ms.fetch_add(self.layout.tick_ms, Ordering::Relaxed);
        }

        for id in self.machine_ids() {
            self.machine(id).cut_power(NEVER);
            simulation.crash(host_name(id));
        }
        output.take().context("the script did not end")
    }

    /// Registers a turmoil host for each machine. All of them start switched off.
    fn build_simulation(self: &Arc<Self>) -> turmoil::Sim<'static> {
        let tick = Duration::from_millis(self.layout.tick_ms);
        let mut simulation = turmoil::Builder::new()
            .rng_seed(rand::random())
            .simulation_duration(Duration::MAX)
            .tick_duration(tick)
            .min_message_latency(Duration::from_millis(1))
            .max_message_latency(tick)
            .udp_capacity(1024)
            .build();

        for id in self.machine_ids() {
            let world = self.clone();
            simulation.host(host_name(id), move || {
                let world = world.clone();
                async move {
                    tokio::spawn(Process::run(world, id));
                    std::future::pending().await
                }
            });
            simulation.crash(host_name(id));
        }
        simulation
    }

    /// Drops the tasks of processes that have ended, and boots the machines that are due.
    fn stop_and_boot_hosts(&self, simulation: &mut turmoil::Sim<'_>) {
        for id in self.machine_ids() {
            if self.machine(id).take_needs_cleanup() {
                simulation.crash(host_name(id));
            }
            if self.machine(id).boot_if_due(self.elapsed_ms()) {
                simulation.bounce(host_name(id));
            }
        }
    }

    pub fn machine(&self, id: NodeId) -> MutexGuard<'_, Machine> {
        self.machines[&id].lock()
    }

    pub fn machine_ids(&self) -> impl Iterator<Item = NodeId> {
        self.machines.keys().copied()
    }

    pub fn total_io(&self) -> IoCounters {
        let mut total = IoCounters::default();
        for machine in self.machines.values() {
            let io = machine.lock().io;
            total.packets += io.packets;
            total.bytes += io.bytes;
            total.syncs += io.syncs;
        }
        total
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.elapsed_ms.load(Ordering::Relaxed)
    }

    /// The true time. A machine's clock may differ from it.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(START_TIME * 1000 + self.elapsed_ms())
    }

    /// Adds a line to the transcript.
    pub fn log(&self, line: impl Display) {
        self.transcript.lock().add_line(self.elapsed_ms(), line);
    }

    /// Counts an event without logging it, which suits events that are very frequent.
    fn count(&self, event: &str) {
        *self.transcript.lock().counts.entry(event.into()).or_default() += 1;
    }

    /// Logs and counts an event on a machine.
    pub fn record_event(&self, id: NodeId, event: &str) {
        self.log(format_args!("{}: *** {event}", host_name(id)));
        self.count(event);
    }

    /// Whether an event with this name has been counted.
    pub fn has_happened(&self, event: &str) -> bool {
        self.count_of(event) > 0
    }

    pub fn count_of(&self, event: &str) -> u64 {
        self.transcript.lock().counts.get(event).copied().unwrap_or(0)
    }

    /// Cuts a machine's power, and records that as `event`. The machine boots again within two seconds.
    pub fn cut_power(&self, id: NodeId, event: &str) {
        let boot_at_ms = self.elapsed_ms() + rand::random_range(10..2000);
        let Some(cut) = self.machine(id).cut_power(boot_at_ms) else { return };

        self.record_event(id, event);
        if cut.had_unsynced_writes {
            self.record_event(id, "unsynced writes lost or torn");
        }
    }

    pub fn set_disk_speed(&self, ids: &[NodeId], speed: DiskSpeed) {
        for &id in ids {
            self.machine(id).disk_speed = speed;
        }
    }
}
