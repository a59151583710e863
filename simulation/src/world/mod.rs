//! Real nodes on simulated machines: turmoil's network and time, and a disk that can lose power.
//!
//! Everything runs on one thread, a tick at a time. A machine that loses power is cut off from its
//! disk, its socket and its callers in that instant, even in the middle of a write.

mod disk;
mod host;
mod machine;
mod network;
mod record;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use countersign_core::Timestamp;
use countersign_core::cluster::NodeId;
use parking_lot::{Mutex, MutexGuard};

pub use self::disk::Trouble;
pub use self::machine::{Machine, Traffic};
pub use self::network::{Weather, address_of, name_of};
pub use self::record::{Ambush, MOVE_STEPS, Record};

/// The machine of the other organisation, which is a lone node.
pub const PARTNER: NodeId = 99;

/// The wall clock at the start of every run, in seconds.
const EPOCH: u64 = 1_800_000_000;

#[derive(Clone, Debug)]
pub struct Layout {
    /// Numbered from 1. One more machine stands by, switched off.
    pub nodes: u64,
    pub shards: usize,
    pub partner: bool,
    pub stream_capacity: usize,
    pub flush_bytes: usize,
    /// In milliseconds. A packet takes one or two.
    pub tick: u64,
}

impl Layout {
    pub fn spare(&self) -> NodeId {
        self.nodes + 1
    }
}

pub struct World {
    pub layout: Layout,
    pub weather: Mutex<Weather>,
    pub record: Mutex<Record>,
    machines: BTreeMap<NodeId, Mutex<Machine>>,
    elapsed: AtomicU64,
}

impl World {
    pub fn new(layout: Layout, verbose: bool) -> Arc<Self> {
        let ids = (1..=layout.spare()).chain(layout.partner.then_some(PARTNER));
        let machines = ids.map(|id| (id, Mutex::new(Machine::new(id != layout.spare())))).collect();
        let (weather, record, elapsed) = (Mutex::default(), Mutex::new(Record::new(verbose)), 0.into());
        Arc::new(Self { layout, weather, record, machines, elapsed })
    }

    /// Runs the machines until `script` ends. It runs on a machine of its own, which never fails.
    pub fn run<T: 'static>(self: &Arc<Self>, script: impl Future<Output = T> + 'static) -> Result<T> {
        let (_listening, tick) = (record::listen(self), Duration::from_millis(self.layout.tick));
        let mut simulation = turmoil::Builder::new()
            .rng_seed(rand::random())
            .simulation_duration(Duration::MAX)
            .tick_duration(tick)
            .min_message_latency(Duration::from_millis(1))
            .max_message_latency(tick)
            .udp_capacity(1024)
            .build();
        for &id in self.machines.keys() {
            let world = self.clone();
            simulation.host(name_of(id), move || {
                let world = world.clone();
                async move {
                    tokio::spawn(machine::boot(world, id));
                    std::future::pending().await
                }
            });
            simulation.crash(name_of(id));
        }
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        simulation.client("script", async move {
            slot.set(Some(script.await));
            Ok(())
        });
        loop {
            for &id in self.machines.keys() {
                let (halts, boots) = self.machine(id).switch(self.elapsed());
                if halts {
                    simulation.crash(name_of(id));
                }
                if boots {
                    simulation.bounce(name_of(id));
                }
            }
            if simulation.step().map_err(|error| anyhow!("{error}"))? {
                break;
            }
            self.elapsed.fetch_add(self.layout.tick, Ordering::Relaxed);
        }
        for &id in self.machines.keys() {
            self.machine(id).cut_power(u64::MAX);
            simulation.crash(name_of(id));
        }
        result.take().context("the script did not end")
    }

    pub fn machine(&self, id: NodeId) -> MutexGuard<'_, Machine> {
        self.machines[&id].lock()
    }

    pub fn machines(&self) -> impl Iterator<Item = NodeId> {
        self.machines.keys().copied()
    }

    /// In milliseconds.
    pub fn elapsed(&self) -> u64 {
        self.elapsed.load(Ordering::Relaxed)
    }

    /// The true time, which a machine's clock may be off from.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(EPOCH * 1000 + self.elapsed())
    }

    /// Adds a line to the history.
    pub fn note(&self, line: impl std::fmt::Display) {
        self.record.lock().note(self.elapsed(), line);
    }

    /// Notes that something has happened on a machine, and counts it.
    pub fn count(&self, id: NodeId, what: &str) {
        self.note(format_args!("{}: *** {what}", name_of(id)));
        self.tally(what);
    }

    /// Counts what happens too often to be noted.
    fn tally(&self, what: &str) {
        *self.record.lock().counts.entry(what.into()).or_default() += 1;
    }

    /// Cuts a machine's power, which comes back within two seconds.
    pub fn cut_power(&self, id: NodeId, why: &str) {
        let torn = self.machine(id).cut_power(self.elapsed() + rand::random_range(10..2000));
        if let Some(torn) = torn {
            self.count(id, why);
            if torn {
                self.count(id, "unsynced writes lost or torn");
            }
        }
    }
}

/// One life of one machine, from a boot to the next loss of power.
#[derive(Clone)]
struct Life {
    world: Arc<World>,
    id: NodeId,
    number: u64,
}

impl Life {
    /// The machine, unless this life is over.
    fn machine(&self) -> Option<MutexGuard<'_, Machine>> {
        Some(self.world.machine(self.id)).filter(|machine| machine.life == Some(self.number))
    }

    fn is_on(&self) -> bool {
        self.machine().is_some()
    }
}

impl std::fmt::Debug for Life {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "life {} of {}", self.number, name_of(self.id))
    }
}
