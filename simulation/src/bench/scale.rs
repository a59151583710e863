//! Measures memory use, and the cost of a large number of stored requests.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt as _;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::run_closed_loop;
use super::node::Node;
use super::report::{Report, percentile_ms};
use super::search::{History, plant_needle};
use super::tenant::{CallSize, Tenant};

const SUBSCRIBERS: usize = 10_000;

/// The number of pending requests when the inbox is timed.
const PENDING_REQUESTS: usize = 1000;

pub async fn memory(report: &mut Report) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    let mut connection = node.connect().await?;
    tenant.cycle(&mut connection).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;

    let idle_mb = node.resident_mb()?;
    report.at_most("Memory, idle", idle_mb, 35.0, "MB");

    let mut streams = Vec::new();
    for _ in 0..SUBSCRIBERS {
        streams.push(Connection::subscribe(node.address, &tenant.approver).await?);
    }
    let request = tenant.submit(&mut connection).await?;
    for stream in &mut streams {
        ensure!(stream.next_frame().await?["pending_id"] == request.id, "a subscriber got another frame");
    }

    let added_kib = (node.resident_mb()? - idle_mb) * 1e6 / 1024.0;
    report.at_most("Memory per subscriber, at 10,000", added_kib / SUBSCRIBERS as f64, 20.0, "KiB");
    Ok(())
}

pub async fn million_requests(report: &mut Report, duration: Duration, shrink: usize) -> Result<()> {
    let node = Node::start().await?;
    let tenant = Tenant { call_size: CallSize::Typical, ..node.create_tenant("acme").await? };
    let needle = plant_needle(&node, &tenant).await?;
    let mut store = GrowingStore::new(node, tenant);

    store.grow_to(100_000 / shrink as u64).await?;
    let small_rate = store.grow_for(duration).await?;
    store.grow_to(1_000_000 / shrink as u64).await?;
    let large_rate = store.grow_for(duration).await?;

    let ratio = large_rate / small_rate;
    let result = format!("{large_rate:.0}, {ratio:.2}× its {small_rate:.0} at 100,000");
    report.row_with_goal("Cycles/s at a million stored requests", &result, "0.8×", ratio >= 0.8);
    report.at_most("Memory, the most on the way there", store.node.peak_resident_mb()?, 300.0, "MB");

    let slowest_ms = store.slowest_inbox_read_ms().await?;
    report.at_most("The inbox's first page there, slowest of 100", slowest_ms, 20.0, "ms");
    History { node: &store.node, tenant: &store.tenant, needle: &needle }.measure(report, duration).await?;

    // The node is killed straight after a period of load, so that it has a journal to replay.
    store.grow_for(duration / 2).await?;
    let recovery = store.kill_and_recover().await?;
    report.at_most("From `kill -9` there to a first whole cycle", recovery.as_secs_f64(), 2.0, "s");
    store.node.check_releases_stored(&store.tenant, store.releases.get()).await?;

    let kib_per_request = store.disk_bytes()? as f64 / 1024.0 / store.releases.get() as f64;
    report.at_most("Disk per request of 400 bytes, with its audit entries", kib_per_request, 3.0, "KiB");
    Ok(())
}

/// A node that is being filled with one tenant's requests.
pub struct GrowingStore {
    pub node: Node,
    pub tenant: Tenant,
    releases: Cell<u64>,
}

impl GrowingStore {
    pub fn new(node: Node, tenant: Tenant) -> Self {
        Self { node, tenant, releases: Cell::new(0) }
    }

    pub fn releases(&self) -> u64 {
        self.releases.get()
    }

    async fn grow_while(&self, should_continue: impl Fn() -> bool) -> Result<()> {
        let cycle = async |connection: &mut Connection| {
            self.tenant.cycle(connection).await?;
            self.releases.update(|count| count + 1);
            Ok(())
        };
        run_closed_loop(&[self.node.address], CONNECTIONS, should_continue, cycle).await
    }

    pub async fn grow_to(&self, releases: u64) -> Result<()> {
        self.grow_while(|| self.releases.get() < releases).await
    }

    /// Runs cycles for `duration`, and returns how many it ran per second.
    async fn grow_for(&self, duration: Duration) -> Result<f64> {
        let started = Instant::now();
        let before = self.releases.get();
        self.grow_while(|| started.elapsed() < duration).await?;
        Ok((self.releases.get() - before) as f64 / started.elapsed().as_secs_f64())
    }

    async fn slowest_inbox_read_ms(&self) -> Result<f64> {
        let mut connection = self.node.connect().await?;
        for _ in 0..PENDING_REQUESTS {
            self.tenant.submit(&mut connection).await?;
        }

        let mut latencies = Vec::new();
        for _ in 0..100 {
            let started = Instant::now();
            let page: Value = self.node.get(&self.tenant.approver, "/approvals?status=pending").await?;
            latencies.push(started.elapsed());

            let is_full_page = page["requests"][49].is_object();
            ensure!(page["matched"] == PENDING_REQUESTS && is_full_page, "the inbox is not the one expected");
        }
        Ok(percentile_ms(&mut latencies, 100))
    }

    /// Returns the time from the node's death until it has completed a cycle again.
    pub async fn kill_and_recover(&mut self) -> Result<Duration> {
        self.node.kill();
        let killed_at = Instant::now();
        self.node.restart().await?;
        self.tenant.cycle(&mut self.node.connect().await?).await?;
        Ok(killed_at.elapsed())
    }

    /// Counts allocated blocks, because the files may be sparse.
    fn disk_bytes(&self) -> Result<u64> {
        let mut blocks = 0;
        for file in std::fs::read_dir(self.node.dir.path().join("data"))? {
            blocks += file?.metadata()?.blocks();
        }
        Ok(blocks * 512)
    }
}
