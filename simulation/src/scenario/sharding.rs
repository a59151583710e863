//! Measures how the number of shards spreads a skewed load over the nodes, and what moving a tenant costs.
//!
//! Tenants are identified by their rank: tenant 0 has the most load, and is the one that is moved.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use countersign_core::api::ClusterInfo;
use countersign_core::model::NodeId;
use serde_json::json;
use tokio::time::sleep;

use super::plan::{PlanInputs, capacity_plan};
use super::plot::{self, Chart, Series};
use super::{Report, layout, markdown_table, run_open_loop};
use crate::workload::{Client, Credential, Tenant};
use crate::world::{IoCounters, World};

const NODE_COUNTS: [u64; 3] = [3, 6, 9];
const SHARD_COUNTS: [usize; 5] = [1, 2, 4, 8, 16];
const TENANTS: usize = 48;

/// A cycle is a submit, a vote and a consume.
pub(super) const WRITES_PER_CYCLE: u64 = 3;
const CYCLES_PER_SECOND: u64 = 400;

/// The numbers of stored requests with which a move is timed on an otherwise idle cluster.
const TENANT_SIZES: [u64; 4] = [10, 100, 1000, 10_000];

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The results for one number of nodes and shards.
pub(super) struct Measurement {
    nodes: u64,
    shards: usize,
    /// For each node, the fraction of all writes that it applies.
    pub loads_before_move: Vec<f64>,
    loads_after_move: Vec<f64>,
    // These are summed over all nodes, and exclude what an idle cluster does.
    packets_per_write: f64,
    pub bytes_per_write: f64,
    syncs_per_write: f64,
    idle_packets_per_second: u64,
    /// `None` if there is no other shard to move to.
    move_pause_ms: Option<u64>,
}

/// A tenant's fraction of the load, which is proportional to `1 / (rank + 1)`.
pub(super) fn zipf_share(rank: usize, tenants: usize) -> f64 {
    let total: f64 = (1..=tenants).map(|divisor| 1.0 / divisor as f64).sum();
    1.0 / (rank + 1) as f64 / total
}

/// The tenant that runs a cycle. Multiples of the golden ratio are spread evenly modulo 1, so each tenant gets
/// its share without random noise.
fn tenant_of_cycle(number: u64) -> usize {
    let mut remaining = (number as f64 * std::f64::consts::GOLDEN_RATIO).fract();
    for rank in 0..TENANTS {
        remaining -= zipf_share(rank, TENANTS);
        if remaining < 0.0 {
            return rank;
        }
    }
    0
}

pub(super) fn max_load(loads: &[f64]) -> f64 {
    loads.iter().copied().fold(0.0, f64::max)
}

pub fn report(plan_inputs: &PlanInputs) -> Result<Report> {
    let mut measurements = Vec::new();
    for nodes in NODE_COUNTS {
        for shards in SHARD_COUNTS {
            measurements.push(Cluster::simulate(nodes, shards, TENANTS, measure)?);
        }
    }
    let pauses_ms: Vec<_> = TENANT_SIZES.into_iter().map(measure_pause_at_size).collect::<Result<_>>()?;

    let pause_rows = TENANT_SIZES
        .iter()
        .zip(&pauses_ms)
        .map(|(size, pause)| vec![size.to_string(), format!("{pause} ms")]);
    let markdown = format!(
        "{}\n{}\n{}",
        load_table(&measurements),
        markdown_table(&["Requests that the tenant holds", "Pause of its move"], pause_rows),
        capacity_plan(plan_inputs, measurements.last().context("no runs")?)
    );
    Ok(Report { markdown, svg: plot::render(&charts(&measurements, &pauses_ms))? })
}

/// Measures one second at rest, one under load, and one under load while the busiest tenant moves.
async fn measure(cluster: Rc<Cluster>) -> Result<Measurement> {
    let world = &cluster.world;

    let io_at_start = world.total_io();
    sleep(Duration::from_secs(1)).await;
    let io_after_rest = world.total_io();

    let load_started_ms = world.elapsed_ms();
    let cycles = cluster.run_load().await?;
    let load_seconds = (world.elapsed_ms() - load_started_ms) as f64 / 1000.0;
    let io_after_load = world.total_io();

    let per_write = |counter: fn(&IoCounters) -> u64| {
        let idle_per_second = (counter(&io_after_rest) - counter(&io_at_start)) as f64;
        let under_load = (counter(&io_after_load) - counter(&io_after_rest)) as f64;
        (under_load - load_seconds * idle_per_second) / (CYCLES_PER_SECOND * WRITES_PER_CYCLE) as f64
    };

    let shards_before = cluster.shard_loads(&cycles).await?;
    let target = cluster.best_move_target(&shards_before, cluster.shard_of(0).await?);
    let timed_move = async {
        match target {
            Some(target) => cluster.time_move(target).await.map(Some),
            None => Ok(None),
        }
    };
    let (cycles, move_pause_ms) = tokio::try_join!(cluster.run_load(), timed_move)?;
    let shards_after = cluster.shard_loads(&cycles).await?;

    Ok(Measurement {
        nodes: world.layout.nodes,
        shards: world.layout.shards,
        loads_before_move: cluster.node_loads(&shards_before),
        loads_after_move: cluster.node_loads(&shards_after),
        packets_per_write: per_write(|io| io.packets),
        bytes_per_write: per_write(|io| io.bytes),
        syncs_per_write: per_write(|io| io.syncs),
        idle_packets_per_second: io_after_rest.packets - io_at_start.packets,
        move_pause_ms,
    })
}

fn measure_pause_at_size(requests: u64) -> Result<u64> {
    Cluster::simulate(3, 2, 1, async move |cluster| {
        run_open_loop(2000, requests, |_| cluster.clone().run_cycle(0)).await?;
        let other_shard = 1 - cluster.shard_of(0).await?;
        cluster.time_move(other_shard).await
    })
}

#[derive(Clone)]
struct ShardLoad {
    /// The fraction of all writes that go to this shard.
    share: f64,
    /// The nodes that apply its writes.
    nodes: Vec<NodeId>,
}

struct Cluster {
    world: Arc<World>,
    client: Client,
    tenants: Vec<Tenant>,
}

impl Cluster {
    /// Starts a cluster, creates its tenants, and runs `script` against it.
    fn simulate<T: 'static>(
        nodes: u64,
        shards: usize,
        tenant_count: usize,
        script: impl AsyncFnOnce(Rc<Self>) -> Result<T> + 'static,
    ) -> Result<T> {
        let world = World::new(layout(nodes, shards), false);
        world.clone().run(async move {
            let client = Client::new(world.clone(), nodes);
            let mut tenants = Vec::new();
            for rank in 0..tenant_count {
                tenants.push(Tenant::create(&client, format!("t{rank:02}"), json!({})).await?);
            }

            // This lets leadership spread over the nodes, and the writes so far be flushed.
            sleep(Duration::from_secs(4)).await;
            script(Rc::new(Self { world, client, tenants })).await
        })?
    }

    /// Runs one second of load, and returns the rank of the tenant of each cycle.
    async fn run_load(self: &Rc<Self>) -> Result<Vec<usize>> {
        let cycle = |number| self.clone().run_cycle(tenant_of_cycle(number));
        run_open_loop(CYCLES_PER_SECOND, CYCLES_PER_SECOND, cycle).await?;
        Ok((0..CYCLES_PER_SECOND).map(tenant_of_cycle).collect())
    }

    async fn run_cycle(self: Rc<Self>, rank: usize) -> Result<()> {
        let client = &self.client;
        let Tenant { agent, owner, .. } = &self.tenants[rank];

        let submit =
            agent.post("/approvals", json!({"action": "work"})).with_header("idempotency-key", client.tick());
        let submitted = client.send_with_retries(agent, || submit.clone()).await?;
        let id = submitted.json["id"].as_str().context("no id")?;

        // A retried vote is refused if an earlier try counted, so it is the consume that checks for success.
        let vote = owner.post(&format!("/approvals/{id}"), json!({"decision": "approve"}));
        while client.send(client.sign_with_target(owner, id, vote.clone())).await.needs_retry() {
            sleep(POLL_INTERVAL).await;
        }

        let consume =
            agent.post(&format!("/approvals/{id}/consume"), json!({"attempt": "a", "action": "work"}));
        client.send_with_retries(agent, || consume.clone()).await?;
        Ok(())
    }

    async fn shard_of(&self, rank: usize) -> Result<usize> {
        self.tenants[rank].shard(&self.client).await
    }

    /// Attributes `cycles`, each given as its tenant's rank, to the shards where those tenants are now.
    async fn shard_loads(&self, cycles: &[usize]) -> Result<Vec<ShardLoad>> {
        let info: ClusterInfo = self.client.read(&Credential::operator(), "/cluster").await?.parse()?;
        let mut shards: Vec<_> =
            info.shards.into_iter().map(|shard| ShardLoad { share: 0.0, nodes: shard.members }).collect();
        // Every node follows shard 0, whether or not it votes there.
        shards[0].nodes = info.nodes.iter().map(|node| node.id).collect();

        for rank in 0..self.tenants.len() {
            let tenant_cycles = cycles.iter().filter(|&&tenant| tenant == rank).count();
            shards[self.shard_of(rank).await?].share += tenant_cycles as f64 / cycles.len() as f64;
        }
        Ok(shards)
    }

    fn node_loads(&self, shards: &[ShardLoad]) -> Vec<f64> {
        let load_of =
            |node| shards.iter().filter(|shard| shard.nodes.contains(&node)).map(|shard| shard.share).sum();
        (1..=self.world.layout.nodes).map(load_of).collect()
    }

    /// The shard to move tenant 0 to, so that the busiest node has the least load afterwards.
    fn best_move_target(&self, shards: &[ShardLoad], source: usize) -> Option<usize> {
        let max_load_after = |&target: &usize| {
            let mut shards = shards.to_vec();
            shards[source].share -= zipf_share(0, TENANTS);
            shards[target].share += zipf_share(0, TENANTS);
            // Floats are not `Ord`, so the loads are compared in hundredths of a percent.
            (max_load(&self.node_loads(&shards)) * 1e4) as u64
        };
        (0..shards.len()).filter(|&target| target != source).min_by_key(max_load_after)
    }

    /// Moves tenant 0, and returns the longest time in milliseconds in which none of its reads succeeded.
    async fn time_move(self: &Rc<Self>, target: usize) -> Result<u64> {
        const PROBES_PER_SECOND: u64 = 500;

        let last_success_ms = Rc::new(Cell::new(self.world.elapsed_ms()));
        let longest_gap_ms = Rc::new(Cell::new(0));
        let probe = |_| {
            let cluster = self.clone();
            let last_success_ms = last_success_ms.clone();
            let longest_gap_ms = longest_gap_ms.clone();
            async move {
                if cluster.client.send(cluster.tenants[0].agent.get("/me")).await.status == 200 {
                    let now_ms = cluster.world.elapsed_ms();
                    let gap_ms = now_ms - last_success_ms.replace(now_ms);
                    longest_gap_ms.update(|longest| longest.max(gap_ms));
                }
                Ok(())
            }
        };

        let run_move = async {
            self.tenants[0].move_to(&self.client, target).await;
            while self.shard_of(0).await? != target {
                sleep(POLL_INTERVAL).await;
            }
            // This lets a probe reach the new shard.
            sleep(POLL_INTERVAL).await;
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            result = run_move => result?,
            _ = run_open_loop(PROBES_PER_SECOND, 60 * PROBES_PER_SECOND, probe) => bail!("the move took over a minute"),
        }

        let current_gap_ms = self.world.elapsed_ms() - last_success_ms.get();
        Ok(longest_gap_ms.get().max(current_gap_ms))
    }
}

fn load_table(measurements: &[Measurement]) -> String {
    // The sum of no floats is negative zero, which would print as "-0%".
    let percent = |share: f64| format!("{:.0}%", 100.0 * share.abs());
    let header = [
        "Nodes",
        "Shards",
        "Load of a node",
        "Packets a write",
        "Syncs a write",
        "Packets/s at rest",
        "Busiest after the move",
        "Pause",
    ];

    let mut rows = Vec::new();
    for measurement in measurements {
        let loads = &measurement.loads_before_move;
        let min_load = loads.iter().copied().fold(1.0, f64::min);
        let mut row = vec![
            measurement.nodes.to_string(),
            measurement.shards.to_string(),
            format!("{} to {}", percent(min_load), percent(max_load(loads))),
            format!("{:.1}", measurement.packets_per_write),
            format!("{:.1}", measurement.syncs_per_write),
            measurement.idle_packets_per_second.to_string(),
        ];
        if let Some(pause_ms) = measurement.move_pause_ms {
            row.push(percent(max_load(&measurement.loads_after_move)));
            row.push(format!("{pause_ms} ms"));
        }
        row.resize(header.len(), String::new());
        rows.push(row);
    }
    markdown_table(&header, rows)
}

fn charts(measurements: &[Measurement], pauses_ms: &[u64]) -> [Chart; 3] {
    let chart_by_shards = |title, value: fn(&Measurement) -> f64| {
        let series = NODE_COUNTS.map(|nodes| Series {
            name: format!("{nodes} nodes"),
            values: measurements.iter().filter(|measurement| measurement.nodes == nodes).map(value).collect(),
        });
        let x_labels = SHARD_COUNTS.map(|shards| shards.to_string());
        Chart { title, x_title: "shards", x_labels: x_labels.into(), series: series.into() }
    };

    let pauses =
        Series { name: "3 nodes".into(), values: pauses_ms.iter().map(|&pause| pause as f64).collect() };
    [
        chart_by_shards("Busiest node: % of all writes", |run| 100.0 * max_load(&run.loads_before_move)),
        chart_by_shards("Packets a write", |run| run.packets_per_write),
        Chart {
            title: "Pause of a move, simulated ms",
            x_title: "requests that the tenant holds",
            x_labels: TENANT_SIZES.map(|size| size.to_string()).into(),
            series: vec![pauses],
        },
    ]
}
