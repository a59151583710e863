//! Generates load from many connections at once.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::TryStreamExt as _;
use futures_util::stream::FuturesUnordered;

use super::connection::Connection;

/// Steps that finish this early in a measurement are not counted.
const WARM_UP: Duration = Duration::from_secs(1);

/// Repeats `step` on each of `connections` connections, spread over `addresses`, while `should_continue`.
pub async fn run_closed_loop(
    addresses: &[SocketAddr],
    connections: usize,
    should_continue: impl Fn() -> bool,
    step: impl AsyncFn(&mut Connection) -> Result<()>,
) -> Result<()> {
    let run_client = async |address: &SocketAddr| {
        let mut connection = Connection::open(*address).await?;
        while should_continue() {
            step(&mut connection).await?;
        }
        Ok(())
    };
    let clients: FuturesUnordered<_> = addresses.iter().cycle().take(connections).map(run_client).collect();

    // All the clients run in one task, and a few of them would use up tokio's cooperative budget for it.
    tokio::task::unconstrained(clients.try_collect()).await
}

/// Runs a closed loop, and returns how many times per second it completes `step`.
pub async fn measure_rate(
    addresses: &[SocketAddr],
    connections: usize,
    duration: Duration,
    step: impl AsyncFn(&mut Connection) -> Result<()>,
) -> Result<f64> {
    let start = Instant::now() + WARM_UP;
    let end = start + duration;

    let completed = Cell::new(0u64);
    let counted_step = async |connection: &mut Connection| {
        step(connection).await?;
        if (start..end).contains(&Instant::now()) {
            completed.update(|count| count + 1);
        }
        Ok(())
    };
    run_closed_loop(addresses, connections, || Instant::now() < end, counted_step).await?;

    Ok(completed.get() as f64 / duration.as_secs_f64())
}

/// Hands out start times at a fixed rate, no matter how slow the responses are.
pub struct Pacer {
    next_start: Cell<Instant>,
    interval: Duration,
}

impl Pacer {
    pub fn new(per_second: f64) -> Self {
        Self { next_start: Cell::new(Instant::now()), interval: Duration::from_secs_f64(1.0 / per_second) }
    }

    pub fn next_start(&self) -> Instant {
        self.next_start.get()
    }

    /// Waits for the next start time, and returns it. It is in the past if the load has fallen behind.
    pub async fn wait(&self) -> Instant {
        let start = self.next_start.get();
        self.next_start.set(start + self.interval);
        tokio::time::sleep_until(start.into()).await;
        start
    }
}
