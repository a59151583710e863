//! Runs with no faults and a heavy load, which answer an operator's questions.
//!
//! A simulated node has no CPU limit. Its times come from waiting on the network and the disk alone,
//! at a millisecond or two for each packet and for each job of the disk.

pub mod lag;
pub mod plan;
mod plot;
pub mod sharding;

use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

/// What a scenario found: Markdown tables, and a picture of them.
pub struct Report {
    pub text: String,
    pub svg: String,
}

/// Starts `count` jobs at this rate, whether or not the earlier ones have ended, and waits for all.
async fn at_rate<T: 'static, F>(per_second: u64, count: u64, job: impl Fn(u64) -> F) -> anyhow::Result<Vec<T>>
where
    F: Future<Output = anyhow::Result<T>> + 'static,
{
    let (mut jobs, mut ticks) = (Vec::new(), interval(Duration::from_nanos(1_000_000_000 / per_second)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
    for number in 0..count {
        ticks.tick().await;
        jobs.push(tokio::task::spawn_local(job(number)));
    }
    futures_util::future::try_join_all(jobs).await?.into_iter().collect()
}

fn percentile(values: &[u64], share: f64) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted.get((sorted.len() as f64 * share).ceil().max(1.0) as usize - 1).copied().unwrap_or_default()
}

fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(head.len()))
}
