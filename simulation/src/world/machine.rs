//! The state of one simulated machine: its files, its faults, and the process that is running on it.

use std::sync::{Arc, Weak};

use countersign_cluster::Node;
use countersign_core::machine;
use tokio::sync::{Notify, mpsc};

use super::disk::Files;
use super::process::IncomingCall;
use super::{DiskFault, DiskSpeed};

/// The boot time of a machine that stays off.
pub(super) const NEVER: u64 = u64::MAX;

/// What a machine has sent and fsynced since the run began.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoCounters {
    pub packets: u64,
    pub bytes: u64,
    pub syncs: u64,
}

pub(super) struct PowerCut {
    pub had_unsynced_writes: bool,
}

/// What an operator can change about a node, which takes effect when the node next starts.
#[derive(Clone, Copy, PartialEq)]
pub struct NodeConfig {
    /// The byte that the master key repeats.
    pub master_key: u8,
    pub old_master_key: Option<u8>,
    /// The newest version of the commands that the node's release knows.
    pub version: u32,
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self { master_key: 1, old_master_key: None, version: machine::VERSION }
    }
}

#[derive(Default)]
pub struct Machine {
    pub config: NodeConfig,
    /// The config with which the latest process started.
    pub(super) running_config: NodeConfig,
    /// Whether the process is running a compaction of the cluster.
    pub is_compacting: bool,
    /// How far the wall clock is ahead of the true time.
    pub clock_offset_ms: i64,
    pub disk_fault: Option<DiskFault>,
    pub disk_speed: DiskSpeed,
    /// How many of the next actors that read the clock will panic.
    pub pending_panics: u32,
    pub io: IoCounters,
    pub(super) files: Files,

    /// The number of the running process, or `None` while the machine is down.
    pub(super) current_process: Option<u64>,
    boot_count: u64,
    /// When the machine boots, if it is down.
    boot_at_ms: u64,
    /// Whether turmoil still has the tasks of a process that has ended.
    needs_cleanup: bool,

    /// The process's tokio runtime, which tells log lines and panics of different machines apart.
    pub(super) runtime: Option<tokio::runtime::Id>,
    /// Stands in for the process's HTTP listener.
    pub(super) listener: Option<mpsc::UnboundedSender<IncomingCall>>,
    pub(super) node: Weak<Node>,
    pub(super) shutdown: Arc<Notify>,
    pub(super) compaction_requested: Arc<Notify>,
}

impl Machine {
    pub(super) fn new(boot_at_ms: u64) -> Self {
        Self { boot_at_ms, ..Self::default() }
    }

    /// Returns `true` once after a process has ended. The caller must then drop the process's tasks.
    pub(super) fn take_needs_cleanup(&mut self) -> bool {
        std::mem::take(&mut self.needs_cleanup)
    }

    /// Returns `true` if the machine boots now. The caller must then start a process.
    pub(super) fn boot_if_due(&mut self, now_ms: u64) -> bool {
        if self.current_process.is_some() || now_ms < self.boot_at_ms {
            return false;
        }
        self.boot_count += 1;
        self.running_config = self.config;
        self.current_process = Some(self.boot_count);
        true
    }

    /// Ends the running process. As on a real machine, its unsynced writes stay in the page cache.
    pub(super) fn end_process(&mut self, boot_at_ms: u64) {
        self.current_process = None;
        self.needs_cleanup = true;
        self.boot_at_ms = boot_at_ms;
        self.listener = None;
        self.is_compacting = false;
        self.runtime = None;
        self.node = Weak::new();
    }

    /// Ends the process, and loses a random part of its unsynced writes. Returns `None` if already down.
    pub(super) fn cut_power(&mut self, boot_at_ms: u64) -> Option<PowerCut> {
        self.current_process?;
        self.end_process(boot_at_ms);
        self.disk_fault = None;

        let mut had_unsynced_writes = false;
        for file in self.files.values() {
            had_unsynced_writes |= file.lock().tear_unsynced_writes();
        }
        Some(PowerCut { had_unsynced_writes })
    }

    /// Whether this is the spare machine, and has not been switched on.
    pub fn is_spare(&self) -> bool {
        self.boot_at_ms == NEVER
    }

    /// Makes a machine that is down boot at the next tick.
    pub fn switch_on(&mut self) {
        self.boot_at_ms = 0;
    }

    /// Gives the machine an empty disk. The machine must be down.
    pub fn replace_disk(&mut self) {
        self.files.clear();
    }

    /// Asks the node to stop cleanly, as SIGTERM does.
    pub fn request_shutdown(&self) {
        self.shutdown.notify_waiters();
    }

    /// Asks the node to compact its cluster, as `countersign compact` does.
    pub fn request_compaction(&self) {
        self.compaction_requested.notify_waiters();
    }

    pub fn needs_restart(&self) -> bool {
        !self.is_spare() && self.running_config != self.config
    }

    pub fn node(&self) -> Option<Arc<Node>> {
        self.node.upgrade()
    }
}
