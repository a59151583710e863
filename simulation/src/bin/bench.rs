//! The benchmark's entry point. `simulation/bench` builds and runs it.

use clap::Parser as _;
use countersign_simulation::bench::Bench;

fn main() -> anyhow::Result<()> {
    Bench::parse().run()
}
