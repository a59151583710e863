//! Measures the write rate and failover time of a three-node cluster.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::api::{ClusterInfo, ShardInfo};

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::{measure_rate, run_closed_loop};
use super::node::{Node, operator};
use super::process::{free_address, wait_for_startup};
use super::rates::{Rate, Rates};
use super::report::{Report, percentile_ms};

const FAILOVERS: usize = 7;
const WRITES_PER_CYCLE: f64 = 3.0;

/// Returns the nodes in the order of their ids, which start at 1.
pub async fn start_cluster(size: usize, shards: usize, replicas: usize) -> Result<Vec<Node>> {
    let addresses = (0..size).map(|_| free_address()).collect::<Result<Vec<_>>>()?;
    let members: Vec<_> = (1..).zip(&addresses).map(|(id, address)| format!("{id} = '{address}'")).collect();
    let layout = format!("shards = {shards}, replicas = {replicas}, nodes = {{ {} }}", members.join(", "));

    let mut nodes = Vec::new();
    for (id, address) in (1..).zip(addresses) {
        let config = format!("quic.listen = '{address}'\ncluster = {{ node = {id}, {layout} }}");
        nodes.push(Node::spawn(address, &config)?);
    }
    for node in &nodes {
        node.wait_until_ready().await?;
    }
    Ok(nodes)
}

/// Starts two nodes, of which the first relays every tenant's API calls to the second.
pub async fn start_relaying_cluster() -> Result<Vec<Node>> {
    // With more nodes than replicas, new tenants are not placed in shard 0, which every node has.
    let mut nodes = start_cluster(2, 2, 1).await?;
    let holder = wait_for_startup(async || match shard_info(&nodes[0]).await?.members[..] {
        [holder] => Ok(holder),
        _ => bail!("the tenants' shard is not on exactly one node"),
    })
    .await?;
    if holder == 1 {
        nodes.reverse();
    }
    Ok(nodes)
}

/// The state of the cluster's last shard, which holds the benchmark's tenants.
async fn shard_info(node: &Node) -> Result<ShardInfo> {
    let mut cluster: ClusterInfo = node.get(&operator(), "/cluster").await?;
    cluster.shards.pop().context("no shard")
}

pub async fn writes(rates: &mut Rates, duration: Duration) -> Result<()> {
    let nodes = start_cluster(3, 1, 3).await?;
    let tenant = nodes[0].create_tenant("acme").await?;
    let addresses: Vec<_> = nodes.iter().map(|node| node.address).collect();
    let term_before = shard_info(&nodes[0]).await?.term;

    let cycle = async |connection: &mut Connection| tenant.cycle(connection).await;
    let cycles = measure_rate(&addresses, CONNECTIONS, duration, cycle).await?;
    rates.record(Rate::Cluster, WRITES_PER_CYCLE * cycles);

    let elections = shard_info(&nodes[0]).await?.term - term_before;
    ensure!(elections == 0, "the load caused {elections} elections");
    Ok(())
}

/// Measures the time from killing the leader under load until a write that started later is acknowledged.
pub async fn failover(report: &mut Report) -> Result<()> {
    let mut nodes = start_cluster(3, 1, 3).await?;
    let tenant = nodes[0].create_tenant("acme").await?;

    let releases = Cell::new(0);
    let cycle = async |connection: &mut Connection| {
        tenant.cycle(connection).await?;
        releases.update(|count| count + 1);
        Ok(())
    };

    let mut outages = Vec::new();
    for _ in 0..FAILOVERS {
        let leader_index = shard_info(&nodes[0]).await?.leader.context("no leader")? as usize - 1;
        let mut followers: Vec<_> = nodes.iter().map(|node| node.address).collect();
        followers.remove(leader_index);
        let leader = &mut nodes[leader_index];

        let mut probe = Connection::open(followers[0]).await?;
        let recovered = Cell::new(false);
        let load = run_closed_loop(&followers, 16, || !recovered.get(), &cycle);
        let kill_leader = async {
            tokio::time::sleep(Duration::from_millis(rand::random_range(500..1000))).await;
            let killed_at = Instant::now();
            leader.kill();

            tenant.submit(&mut probe).await?;
            outages.push(killed_at.elapsed());
            recovered.set(true);
            Ok(())
        };
        tokio::try_join!(load, kill_leader)?;

        leader.restart().await?;
        leader.check_releases_stored(&tenant, releases.get()).await?;
    }

    let median = percentile_ms(&mut outages, 50);
    report.at_most("Writes resume after `kill -9` of the leader, median of 7", median, 1000.0, "ms");
    Ok(())
}
