use clap::Parser as _;

/// One thread, so that the load takes as little as it can from what it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    countersign_simulation::bench::Bench::parse().run().await
}
