//! Offers a node twice the load that it can sustain, for a long time.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::connection::{Connection, status_of};
use super::load::{Pacer, run_closed_loop};
use super::node::Node;
use super::report::{Report, percentile_ms};
use super::throughput::cycle_rate;

/// Far more than the number of API calls that one tenant may have running and queued.
const CONNECTIONS: usize = 4096;

/// Records how long the node took to refuse each API call that it refused as overloaded.
#[derive(Default)]
struct Refusals {
    latencies: RefCell<Vec<Duration>>,
}

impl Refusals {
    /// Runs an API call. Returns `None` if the node refused it with 429 or 503.
    async fn attempt<T>(&self, call: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let started = Instant::now();
        match call.await {
            Ok(value) => Ok(Some(value)),
            Err(error) if matches!(status_of(&error), Some(429 | 503)) => {
                self.latencies.borrow_mut().push(started.elapsed());
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

pub async fn run(report: &mut Report, duration: Duration) -> Result<()> {
    let mut node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    let offered_rate = 2.0 * cycle_rate(&node, &tenant, Duration::from_secs(5)).await?;

    let pacer = Pacer::new(offered_rate);
    let end = Instant::now() + duration;
    let releases = Cell::new(0);
    let refusals = Refusals::default();

    // A refused submit is dropped. A request that was accepted is retried until it is released.
    let cycle = async |connection: &mut Connection| {
        pacer.wait().await;
        let Some(request) = refusals.attempt(tenant.submit(connection)).await? else { return Ok(()) };
        while refusals.attempt(tenant.approve(connection, &request)).await?.is_none() {}
        while refusals.attempt(tenant.consume(connection, &request)).await?.is_none() {}
        releases.update(|count| count + 1);
        Ok(())
    };
    let addresses = [node.address];
    let load = run_closed_loop(&addresses, CONNECTIONS, || Instant::now() < end, cycle);
    let ((), memory_samples) = tokio::try_join!(load, sample_memory(&node, duration))?;

    let seconds = duration.as_secs_f64();
    let mut latencies = refusals.latencies.into_inner();
    let release_rate = releases.get() as f64 / seconds;
    let refusal_rate = latencies.len() as f64 / seconds;
    report.row(
        &format!("{seconds} s at up to {offered_rate:.0} cycles/s, on {CONNECTIONS} connections"),
        &format!("{release_rate:.0} cycles/s done; {refusal_rate:.0} calls/s refused"),
    );

    let median = percentile_ms(&mut latencies, 50);
    let p99 = percentile_ms(&mut latencies, 99);
    report.row("A refusal's time, median; p99", &format!("{median:.0} ms; {p99:.0} ms"));
    report.row("Memory after each fifth of that time", &format!("{} MB", memory_samples.join(", ")));

    node.kill();
    node.restart().await?;
    node.check_releases_stored(&tenant, releases.get()).await?;
    report.row("Acknowledged releases, all there after `kill -9`", &releases.get().to_string());
    Ok(())
}

/// Returns the node's resident memory in MB after each fifth of `duration`.
async fn sample_memory(node: &Node, duration: Duration) -> Result<Vec<String>> {
    let mut samples = Vec::new();
    for _ in 0..5 {
        tokio::time::sleep(duration / 5).await;
        samples.push(format!("{:.0}", node.resident_mb()?));
    }
    Ok(samples)
}
