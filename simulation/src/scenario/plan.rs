//! A capacity plan: arithmetic on one measured cost and the simulated spread of load.

use countersign_core::cluster::SIZE_LIMIT;

use super::sharding::{Run, WRITES, busiest, share};
use super::table;

const REPLICAS: f64 = 3.0;
/// How much of a node the plan uses. The rest is for bursts, and for a neighbour that has failed.
const UTILISATION: f64 = 0.7;

#[derive(clap::Args)]
pub struct Costs {
    /// Writes a second that one node sustains alone, as the benchmark measures it
    #[arg(long, default_value_t = 10_000.0)]
    node_writes: f64,
    /// Decisions a second to plan for
    #[arg(long, default_value_t = 1_000_000.0)]
    decisions: f64,
    /// Tenants to plan for
    #[arg(long, default_value_t = 10_000)]
    tenants: usize,
}

impl Costs {
    /// `run` is the largest simulated cluster.
    pub(super) fn plan(&self, run: &Run) -> String {
        let (writes, usable) = (self.decisions * WRITES as f64, self.node_writes * UTILISATION);
        let imbalance = busiest(&run.before) / (run.before.iter().sum::<f64>() / run.before.len() as f64);
        let [even, skewed] =
            [1.0, imbalance].map(|imbalance| (writes * REPLICAS * imbalance / usable).ceil());
        let ceiling = usable / WRITES as f64;
        let hottest = self.decisions * share(0, self.tenants);
        let over = (1..=self.tenants).take_while(|&rank| hottest / rank as f64 > ceiling).count();
        let rows = [
            ("Writes a second", format!("{writes:.0}"), "3 for each decision"),
            ("Writes a second that a node takes", format!("{usable:.0}"), "70% of the measured figure"),
            ("Nodes, if load is even", format!("{even}"), "3 replicas, each at the full cost"),
            ("Busiest node over the mean", format!("{imbalance:.2}"), "Simulated: 9 nodes, 16 shards"),
            ("Nodes, with that imbalance", format!("{skewed}"), "The two rows above"),
            ("Clusters", format!("{}", (skewed / SIZE_LIMIT as f64).ceil()), "At most 256 nodes in each"),
            (
                "Traffic between nodes, for each",
                format!("{:.0} Mbit/s", writes * run.bytes * 8e-6 / skewed),
                "Simulated bytes a write",
            ),
            (
                "Most decisions a second for one tenant",
                format!("{ceiling:.0}"),
                "A tenant lives in one shard",
            ),
            ("Tenants over that, if skewed as here", over.to_string(), "Each must be split into several"),
        ];
        table(
            &["Plan", "Figure", "From"],
            rows.map(|(what, figure, from)| vec![what.into(), figure, from.into()]),
        )
    }
}
