//! The benchmark's entry point. `simulation/bench` builds and runs it.

use clap::Parser as _;
use countersign_simulation::bench::Bench;

/// The load generator uses one thread, to take as little CPU as possible from the nodes.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    Bench::parse().run().await
}
