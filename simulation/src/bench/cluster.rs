//! Three nodes, with the load spread over them all.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use countersign_core::cluster::wire::{ClusterInfo, ShardInfo};
use futures_util::future::try_join_all;

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::{rate, repeat};
use super::node::{Node, free_address};
use super::report::{Base, Report, percentile};

const FAILOVERS: usize = 7;

async fn start() -> Result<Vec<Node>> {
    let [a, b, c] = [free_address()?, free_address()?, free_address()?];
    let config = |id, address| {
        format!(
            "quic.listen = '{address}'\ncluster = {{ node = {id}, nodes = {{ 1 = '{a}', 2 = '{b}', 3 = '{c}' }} }}"
        )
    };
    let nodes = (1..)
        .zip([a, b, c])
        .map(|(id, address)| Node::launch(address, &config(id, address)))
        .collect::<Result<Vec<_>>>()?;
    try_join_all(nodes.iter().map(Node::ready)).await.map(|_| nodes)
}

async fn shard(node: &Node) -> Result<ShardInfo> {
    node.get::<ClusterInfo>(&Node::operator(), "/cluster").await?.shards.pop().context("no shard")
}

pub async fn writes(report: &mut Report, time: Duration) -> Result<()> {
    let nodes = start().await?;
    let (party, addresses, before) = (
        nodes[0].party("acme").await?,
        nodes.iter().map(|node| node.address).collect::<Vec<_>>(),
        shard(&nodes[0]).await?,
    );
    let cycles =
        rate(&addresses, CONNECTIONS, time, async |connection| party.cycle(connection).await).await?;
    report.rate("Writes/s, three nodes", 3.0 * cycles, 2.0, Base::Etcd);
    let elections = shard(&nodes[0]).await?.term - before.term;
    report.row("Elections under that load", elections.to_string(), "0".into(), elections == 0);
    Ok(())
}

/// From `kill -9` of the leader to the first acknowledged write that began after it.
pub async fn failover(report: &mut Report) -> Result<()> {
    let mut nodes = start().await?;
    let (party, released, mut gaps) = (nodes[0].party("acme").await?, Cell::new(0), Vec::new());
    for _ in 0..FAILOVERS {
        let leader = shard(&nodes[0]).await?.leader.context("no leader")? as usize - 1;
        let others: Vec<_> = nodes
            .iter()
            .map(|node| node.address)
            .filter(|&address| address != nodes[leader].address)
            .collect();
        let (over, mut probe) = (Cell::new(false), Connection::open(others[0]).await?);
        let load = repeat(
            &others,
            16,
            || !over.get(),
            async |connection| party.cycle(connection).await.map(|()| released.update(|count| count + 1)),
        );
        let kill = async {
            tokio::time::sleep(Duration::from_millis(rand::random_range(500..1000))).await;
            let killed = Instant::now();
            nodes[leader].kill();
            party.submit(&mut probe).await.map(|_| (killed.elapsed(), over.set(true)).0)
        };
        gaps.push(tokio::try_join!(load, kill)?.1);
        nodes[leader].resume()?;
        nodes[leader].ready().await?;
        nodes[leader].check_kept(&party, released.get()).await?;
    }
    report.at_most(
        "Writes resume after `kill -9` of the leader, median of 7",
        percentile(&mut gaps, 50),
        1000.0,
        "ms",
    );
    Ok(())
}
