//! Calculates a capacity plan from one measured write rate and the simulated distribution of load.

use countersign_core::model::MAX_CLUSTER_SIZE;

use super::markdown_table;
use super::sharding::{Measurement, WRITES_PER_CYCLE, max_load, zipf_share};

const REPLICAS: f64 = 3.0;

/// The fraction of a node's capacity that the plan uses. The rest is for bursts and for failed nodes.
const UTILISATION: f64 = 0.7;

#[derive(clap::Args)]
pub struct PlanInputs {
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

/// Returns the plan as a Markdown table. `largest` is the measurement of the largest simulated cluster.
pub(super) fn capacity_plan(inputs: &PlanInputs, largest: &Measurement) -> String {
    let writes = inputs.decisions * WRITES_PER_CYCLE as f64;
    let writes_per_node = inputs.node_writes * UTILISATION;

    let loads = &largest.loads_before_move;
    let mean_load = loads.iter().sum::<f64>() / loads.len() as f64;
    let imbalance = max_load(loads) / mean_load;

    let nodes_if_even = (writes * REPLICAS / writes_per_node).ceil();
    let nodes = (writes * REPLICAS * imbalance / writes_per_node).ceil();
    let clusters = (nodes / MAX_CLUSTER_SIZE as f64).ceil();
    let megabits_per_node = writes * largest.bytes_per_write * 8e-6 / nodes;

    let tenant_limit = writes_per_node / WRITES_PER_CYCLE as f64;
    let busiest_tenant = inputs.decisions * zipf_share(0, inputs.tenants);
    let tenants_over_limit =
        (1..=inputs.tenants).take_while(|&rank| busiest_tenant / rank as f64 > tenant_limit).count();

    let row = |label: &str, value: String, source: &str| vec![label.into(), value, source.into()];
    let rows = [
        row("Writes a second", format!("{writes:.0}"), "3 for each decision"),
        row(
            "Writes a second that a node takes",
            format!("{writes_per_node:.0}"),
            "70% of the measured figure",
        ),
        row("Nodes, if load is even", nodes_if_even.to_string(), "3 replicas, each at the full cost"),
        row("Busiest node over the mean", format!("{imbalance:.2}"), "Simulated: 9 nodes, 16 shards"),
        row("Nodes, with that imbalance", nodes.to_string(), "The two rows above"),
        row("Clusters", clusters.to_string(), "At most 256 nodes in each"),
        row(
            "Traffic between nodes, for each",
            format!("{megabits_per_node:.0} Mbit/s"),
            "Simulated bytes a write",
        ),
        row(
            "Most decisions a second for one tenant",
            format!("{tenant_limit:.0}"),
            "A tenant lives in one shard",
        ),
        row(
            "Tenants over that, if skewed as here",
            tenants_over_limit.to_string(),
            "Each must be split into several",
        ),
    ];
    markdown_table(&["Plan", "Figure", "From"], rows)
}
