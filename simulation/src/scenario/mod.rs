//! Simulated runs with a heavy load and no faults, which show how a cluster behaves at different settings.
//!
//! A simulated node has unlimited CPU. Its latency comes only from waiting for the network and the disk,
//! which take a millisecond or two for each packet and each disk job.

pub mod lag;
pub mod plan;
mod plot;
pub mod sharding;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::{MissedTickBehavior, interval};

use crate::world::Layout;

/// The results of a scenario, as tables and as a chart.
pub struct Report {
    pub markdown: String,
    pub svg: String,
}

/// A cluster with a node's default settings, and a tick that is short enough to measure latency.
fn layout(nodes: u64, shards: usize) -> Layout {
    Layout { nodes, shards, has_peer: false, stream_capacity: 1024, flush_bytes: 32 << 20, tick_ms: 1 }
}

/// Starts `count` jobs at a fixed rate, whether or not earlier ones have finished, and waits for them all.
async fn run_open_loop<T, F>(per_second: u64, count: u64, job: impl Fn(u64) -> F) -> Result<Vec<T>>
where
    T: 'static,
    F: Future<Output = Result<T>> + 'static,
{
    let mut ticks = interval(Duration::from_nanos(1_000_000_000 / per_second));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);

    let mut tasks = Vec::new();
    for number in 0..count {
        ticks.tick().await;
        tasks.push(tokio::task::spawn_local(job(number)));
    }
    try_join_all(tasks).await?.into_iter().collect()
}

fn percentile(values: &[u64], percent: usize) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    let index = (sorted.len() * percent).div_ceil(100).saturating_sub(1);
    sorted.get(index).copied().unwrap_or_default()
}

fn markdown_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(header.len()));
    for row in rows {
        table += &format!("| {} |\n", row.join(" | "));
    }
    table
}
