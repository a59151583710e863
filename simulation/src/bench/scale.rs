//! Memory, and what a long history costs.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::{Party, repeat};
use super::node::Node;
use super::report::{Report, percentile};

const SUBSCRIBERS: usize = 10_000;
const PENDING: usize = 1000;

pub async fn memory(report: &mut Report) -> Result<()> {
    let node = Node::start().await?;
    let (party, mut connection) = (node.party("acme").await?, Connection::open(node.address).await?);
    party.cycle(&mut connection).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let (idle, mut streams) = (node.memory("VmRSS")?, Vec::new());
    report.at_most("Memory, idle", idle, 25.0, "MB");
    for _ in 0..SUBSCRIBERS {
        streams.push(Connection::subscribe(node.address, &party.approver).await?);
    }
    let asked = party.submit(&mut connection).await?;
    for stream in &mut streams {
        ensure!(stream.next_data().await?["pending_id"] == asked.id, "a subscriber got another frame");
    }
    let each = (node.memory("VmRSS")? - idle) * 1e6 / 1024.0 / SUBSCRIBERS as f64;
    report.at_most("Memory per subscriber, at 10,000", each, 20.0, "KiB");
    Ok(())
}

/// Does cycles for as long as `goes_on`, adds them to `stored`, and gives their rate.
async fn grow(node: &Node, party: &Party, stored: &Cell<u64>, goes_on: impl Fn() -> bool) -> Result<f64> {
    let (began, before) = (Instant::now(), stored.get());
    let cycle = async |connection: &mut Connection| {
        party.cycle(connection).await.map(|()| stored.update(|count| count + 1))
    };
    repeat(&[node.address], CONNECTIONS, goes_on, cycle).await?;
    Ok((stored.get() - before) as f64 / began.elapsed().as_secs_f64())
}

pub async fn million(report: &mut Report, time: Duration) -> Result<()> {
    let mut node = Node::start().await?;
    let (party, stored, mut rates) = (node.party("acme").await?, Cell::new(0), Vec::new());
    for size in [100_000, 1_000_000] {
        grow(&node, &party, &stored, || stored.get() < size).await?;
        let end = Instant::now() + time;
        rates.push(grow(&node, &party, &stored, || Instant::now() < end).await?);
    }
    let result = format!("{:.0}, {:.2}× its {:.0} at 100,000", rates[1], rates[1] / rates[0], rates[0]);
    report.row("Cycles/s at a million stored requests", result, "0.8×".into(), rates[1] >= 0.8 * rates[0]);
    report.at_most("Memory, the most on the way there", node.memory("VmHWM")?, 300.0, "MB");

    let (mut connection, mut times) = (Connection::open(node.address).await?, Vec::new());
    for _ in 0..PENDING {
        party.submit(&mut connection).await?;
    }
    for _ in 0..100 {
        let began = Instant::now();
        let page: Value = node.get(&party.approver, "/approvals?status=pending").await?;
        times.push(began.elapsed());
        ensure!(
            page["matched"] == PENDING && page["requests"][49].is_object(),
            "the inbox is not the one expected"
        );
    }
    report.at_most("The inbox's first page there, slowest of 100", percentile(&mut times, 100), 20.0, "ms");

    let end = Instant::now() + time / 2;
    grow(&node, &party, &stored, || Instant::now() < end).await?;
    node.kill();
    let killed = Instant::now();
    node.resume()?;
    node.ready().await?;
    party.cycle(&mut Connection::open(node.address).await?).await?;
    report.at_most("From `kill -9` there to a first whole cycle", killed.elapsed().as_secs_f64(), 2.0, "s");
    node.check_kept(&party, stored.get()).await?;
    let files = std::fs::read_dir(node.folder.path().join("data"))?
        .map(|file| Ok(std::os::unix::fs::MetadataExt::blocks(&file?.metadata()?)));
    report.note(
        "Disk per request, with its audit entries",
        format!("{:.1} kB", files.sum::<Result<u64>>()? as f64 * 0.512 / stored.get() as f64),
    );
    Ok(())
}
