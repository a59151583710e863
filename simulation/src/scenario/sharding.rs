//! How skewed tenants load the nodes, by the number of shards, and what moving the hottest costs.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign_core::cluster::wire::ClusterInfo;
use hyper::Method;
use serde_json::json;
use tokio::time::sleep;

use super::plan::Costs;
use super::plot::{Panel, svg};
use super::{Report, at_rate, table};
use crate::workload::{Client, Key, Tenant};
use crate::world::{Layout, Traffic, World};

const NODES: [u64; 3] = [3, 6, 9];
const SHARDS: [usize; 5] = [1, 2, 4, 8, 16];
const TENANTS: usize = 48;
/// Decisions a second, for a second before the move and a second from its start.
const RATE: u64 = 400;
/// A decision is a submit, a vote and a consume.
pub(super) const WRITES: u64 = 3;
/// How many requests a tenant has when the pause of its move is measured alone.
const SIZES: [u64; 4] = [10, 100, 1000, 10_000];

struct Cluster {
    world: Arc<World>,
    client: Client,
    tenants: Vec<Tenant>,
}

pub(super) struct Run {
    /// The share of all writes that each node applies, before the move and after it.
    pub before: Vec<f64>,
    after: Vec<f64>,
    /// For each write, over all nodes, less what they send and sync when idle.
    packets: f64,
    pub bytes: f64,
    syncs: f64,
    /// Packets a second, over all nodes.
    idle: u64,
    pause: Option<u64>,
}

/// The tenant of rank r has a share of the load in proportion to 1/r.
pub(super) fn share(rank: usize, tenants: usize) -> f64 {
    1.0 / (rank + 1) as f64 / (1..=tenants).map(|rank| 1.0 / rank as f64).sum::<f64>()
}

pub(super) fn busiest(loads: &[f64]) -> f64 {
    loads.iter().copied().fold(0.0, f64::max)
}

fn on<T: 'static>(
    nodes: u64,
    shards: usize,
    tenants: usize,
    script: impl AsyncFnOnce(Rc<Cluster>) -> Result<T> + 'static,
) -> Result<T> {
    let world = World::new(
        Layout { nodes, shards, partner: false, stream_capacity: 1024, flush_bytes: 32 << 20, tick: 1 },
        false,
    );
    world.clone().run(async move {
        let mut cluster = Cluster { client: Client::new(world.clone(), nodes), world, tenants: Vec::new() };
        for rank in 0..tenants {
            cluster.tenants.push(Tenant::create(&cluster.client, format!("t{rank:02}"), json!({})).await?);
        }
        // Leaders spread themselves, and what setting up wrote is flushed.
        sleep(Duration::from_secs(4)).await;
        script(Rc::new(cluster)).await
    })?
}

impl Cluster {
    async fn decide(self: Rc<Self>, rank: usize) -> Result<usize> {
        let (client, Tenant { agent, owner, .. }) = (&self.client, &self.tenants[rank]);
        let mut submit = agent.request(Method::POST, "/approvals", json!({"action": "work"}));
        submit.headers.push(("idempotency-key", client.moment().to_string()));
        let id =
            client.insist(agent, || submit.clone()).await?.json["id"].as_str().context("no id")?.to_owned();
        let vote = owner.request(Method::POST, &format!("/approvals/{id}"), json!({"decision": "approve"}));
        // A vote that a move left in doubt may have counted, which the consume shows.
        while client.call(client.sign(owner, &id, vote.clone())).await.is_doubtful() {
            sleep(Duration::from_millis(100)).await;
        }
        let consume = agent.request(
            Method::POST,
            &format!("/approvals/{id}/consume"),
            json!({"attempt": "a", "action": "work"}),
        );
        client.insist(agent, || consume.clone()).await.map(|_| rank)
    }

    /// A second of load. Gives the tenant of each decision.
    async fn load(self: &Rc<Self>) -> Result<Vec<usize>> {
        // Evenly spread fractions, so that each tenant gets its share with no luck involved.
        let rank = |number: u64| {
            let mut left = (number as f64 * std::f64::consts::GOLDEN_RATIO).fract();
            (0..TENANTS).find(|&rank| {
                left -= share(rank, TENANTS);
                left < 0.0
            })
        };
        at_rate(RATE, RATE, |number| self.clone().decide(rank(number).unwrap_or(0))).await
    }

    fn traffic(&self) -> Traffic {
        self.world.machines().map(|id| self.world.machine(id).traffic).fold(Traffic::default(), |sum, one| {
            Traffic {
                packets: sum.packets + one.packets,
                bytes: sum.bytes + one.bytes,
                syncs: sum.syncs + one.syncs,
            }
        })
    }

    async fn shard_of(&self, rank: usize) -> Result<usize> {
        let listed =
            self.client.read(&Key::operator(None), &format!("/tenants/{}", self.tenants[rank].name)).await?;
        Ok(listed.json["shard"].as_u64().context("a tenant has no shard")? as usize)
    }

    /// For each shard, its share of `decisions` and the nodes that apply it. All follow shard 0.
    async fn shards(&self, decisions: &[usize]) -> Result<Vec<(f64, Vec<u64>)>> {
        let cluster: ClusterInfo =
            serde_json::from_str(&self.client.read(&Key::operator(None), "/cluster").await?.text)?;
        let mut shards: Vec<_> = cluster.shards.into_iter().map(|shard| (0.0, shard.members)).collect();
        shards[0].1 = cluster.nodes.iter().map(|node| node.id).collect();
        for rank in 0..self.tenants.len() {
            let own = decisions.iter().filter(|&&tenant| tenant == rank).count();
            shards[self.shard_of(rank).await?].0 += own as f64 / decisions.len() as f64;
        }
        Ok(shards)
    }

    fn loads(&self, shards: &[(f64, Vec<u64>)]) -> Vec<f64> {
        let load =
            |node| shards.iter().filter(|(_, nodes)| nodes.contains(&node)).map(|(share, _)| share).sum();
        (1..=self.world.layout.nodes).map(load).collect()
    }

    /// Moves the hottest tenant. Gives the longest time in which none of its reads was served.
    async fn pause_of_move(self: &Rc<Self>, to: usize) -> Result<u64> {
        let (last, longest) = (Rc::new(Cell::new(self.world.elapsed())), Rc::new(Cell::new(0)));
        let probe = |_| {
            let (cluster, last, longest) = (self.clone(), last.clone(), longest.clone());
            async move {
                if cluster.client.call(cluster.tenants[0].agent.get("/me")).await.status == 200 {
                    let now = cluster.world.elapsed();
                    longest.set(longest.get().max(now - last.replace(now)));
                }
                Ok(())
            }
        };
        let moved = async {
            self.tenants[0].move_to(&self.client, to as u32).await;
            while self.shard_of(0).await? != to {
                sleep(Duration::from_millis(100)).await;
            }
            sleep(Duration::from_millis(100)).await;
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            moved = moved => moved?,
            probed = at_rate(500, 500 * 60, probe) => ensure!(probed.is_err(), "the move took over a minute"),
        }
        Ok(longest.get().max(self.world.elapsed() - last.get()))
    }
}

fn run(nodes: u64, shards: usize) -> Result<Run> {
    on(nodes, shards, TENANTS, async |cluster| {
        let start = cluster.traffic();
        sleep(Duration::from_secs(1)).await;
        let (rested, began) = (cluster.traffic(), cluster.world.elapsed());
        let decisions = cluster.load().await?;
        let (loaded, seconds) = (cluster.traffic(), (cluster.world.elapsed() - began) as f64 / 1000.0);
        let per_write = |of: fn(&Traffic) -> u64| {
            ((of(&loaded) - of(&rested)) as f64 - seconds * (of(&rested) - of(&start)) as f64)
                / (RATE * WRITES) as f64
        };

        // It goes to the shard that then leaves the busiest node with the least.
        let (placed, from) = (cluster.shards(&decisions).await?, cluster.shard_of(0).await?);
        let worst = |&to: &usize| {
            let mut shards = placed.clone();
            shards[from].0 -= share(0, TENANTS);
            shards[to].0 += share(0, TENANTS);
            (busiest(&cluster.loads(&shards)) * 1e4) as u64
        };
        let to = (0..placed.len()).filter(|&to| to != from).min_by_key(worst);
        let moving = async {
            futures_util::future::OptionFuture::from(to.map(|to| cluster.pause_of_move(to))).await.transpose()
        };
        let (later, pause) = tokio::try_join!(cluster.load(), moving)?;
        Ok(Run {
            before: cluster.loads(&placed),
            after: cluster.loads(&cluster.shards(&later).await?),
            packets: per_write(|traffic| traffic.packets),
            bytes: per_write(|traffic| traffic.bytes),
            syncs: per_write(|traffic| traffic.syncs),
            idle: rested.packets - start.packets,
            pause,
        })
    })
}

fn pause_at_size(requests: u64) -> Result<u64> {
    on(3, 2, 1, async move |cluster| {
        at_rate(2000, requests, |_| cluster.clone().decide(0)).await?;
        cluster.pause_of_move(1 - cluster.shard_of(0).await?).await
    })
}

pub fn report(costs: &Costs) -> Result<Report> {
    let grid = NODES.iter().flat_map(|&nodes| SHARDS.map(|shards| (nodes, shards)));
    let runs: Vec<Run> = grid.clone().map(|(nodes, shards)| run(nodes, shards)).collect::<Result<_>>()?;
    let pauses: Vec<u64> = SIZES.into_iter().map(pause_at_size).collect::<Result<_>>()?;

    let percent = |share: f64| format!("{:.0}%", 100.0 * share.abs());
    let rows = grid.zip(&runs).map(|((nodes, shards), run)| {
        let lightest = run.before.iter().copied().fold(1.0, f64::min);
        vec![
            nodes.to_string(),
            shards.to_string(),
            format!("{} to {}", percent(lightest), percent(busiest(&run.before))),
            format!("{:.1}", run.packets),
            format!("{:.1}", run.syncs),
            run.idle.to_string(),
            run.pause.map_or(String::new(), |_| percent(busiest(&run.after))),
            run.pause.map_or(String::new(), |pause| format!("{pause} ms")),
        ]
    });
    let head = [
        "Nodes",
        "Shards",
        "Load of a node",
        "Packets a write",
        "Syncs a write",
        "Packets/s at rest",
        "Busiest after the move",
        "Pause",
    ];
    let sizes = SIZES.iter().zip(&pauses).map(|(size, pause)| vec![size.to_string(), format!("{pause} ms")]);
    let text = format!(
        "{}\n{}\n{}",
        table(&head, rows),
        table(&["Requests that the tenant holds", "Pause of its move"], sizes),
        costs.plan(runs.last().context("no runs")?)
    );

    let by_nodes = |title, value: fn(&Run) -> f64| Panel {
        title,
        x_title: "shards",
        x: SHARDS.map(|it| it.to_string()).into(),
        lines: NODES
            .iter()
            .zip(runs.chunks(SHARDS.len()))
            .map(|(nodes, runs)| (format!("{nodes} nodes"), runs.iter().map(value).collect()))
            .collect(),
    };
    let pause = Panel {
        title: "Pause of a move, simulated ms",
        x_title: "requests that the tenant holds",
        x: SIZES.map(|it| it.to_string()).into(),
        lines: vec![("3 nodes".into(), pauses.iter().map(|&pause| pause as f64).collect())],
    };
    let load = by_nodes("Busiest node: % of all writes", |run| 100.0 * busiest(&run.before));
    Ok(Report { text, svg: svg(&[load, by_nodes("Packets a write", |run| run.packets), pause])? })
}
