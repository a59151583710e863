//! How soon people hear, and how little a neighbour matters.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};

use super::CONNECTIONS;
use super::connection::{Connection, Refused};
use super::load::{Pace, Party, repeat};
use super::node::Node;
use super::report::{Report, percentile};
use super::throughput::ALLOW_ALL;

/// A second, while frames are timed.
const CYCLES: f64 = 1000.0;

/// From sending a decision to reading its frame.
pub async fn frame(report: &mut Report, time: Duration) -> Result<()> {
    let node = Node::start().await?;
    let party = node.party("acme").await?;
    let mut stream = Connection::subscribe(node.address, &party.approver).await?;
    let (pace, end, sent, mut delays) =
        (Pace::new(CYCLES), Instant::now() + time, RefCell::new(HashMap::new()), Vec::new());
    let cycle = async |connection: &mut Connection| {
        pace.wait().await;
        let asked = party.submit(connection).await?;
        sent.borrow_mut().insert(asked.id.clone(), Instant::now());
        party.approve(connection, &asked).await?;
        party.consume(connection, &asked).await
    };
    let watch = async {
        while Instant::now() < end {
            let frame = stream.next_data().await?;
            ensure!(frame["lagged"] != true, "the subscriber lagged");
            if let (Some(id), true) = (frame["pending_id"].as_str(), frame["event"] == "approval_decided") {
                delays
                    .push(sent.borrow_mut().remove(id).context("a decision that was never made")?.elapsed());
            }
        }
        Ok(())
    };
    let addresses = [node.address];
    tokio::try_join!(repeat(&addresses, CONNECTIONS, || Instant::now() < end, cycle), watch)?;
    ensure!(delays.len() as f64 >= 0.95 * CYCLES * time.as_secs_f64(), "the node fell short of the rate");
    report.at_most("Decide → frame at 1,000 cycles/s, p99", percentile(&mut delays, 99), 5.0, "ms");
    Ok(())
}

/// The time of each call of a tenant that does 50 cycles a second. Any error ends the benchmark.
async fn quiet_calls(node: &Node, party: &Party, end: Instant) -> Result<Vec<Duration>> {
    let (pace, times) = (Pace::new(50.0), RefCell::new(Vec::new()));
    let cycle = async |connection: &mut Connection| {
        // From when it was due, so that a stall counts against every cycle that it delayed.
        let mut since = pace.wait().await;
        let mut lap = || times.borrow_mut().push(std::mem::replace(&mut since, Instant::now()).elapsed());
        let asked = party.submit(connection).await.inspect(|_| lap())?;
        party.approve(connection, &asked).await.map(|()| lap())?;
        party.consume(connection, &asked).await.map(|()| lap())
    };
    repeat(&[node.address], 16, || Instant::now() < end, cycle).await.map(|()| times.into_inner())
}

pub async fn flood(report: &mut Report, time: Duration) -> Result<()> {
    let floods = [("1 MiB", (1 << 20) - 100, CONNECTIONS), ("100 KiB", 100 << 10, 256), ("small", 16, 1024)];
    for (name, size, connections) in floods {
        let node = Node::start().await?;
        let (noisy, quiet) = (node.party("noisy").await?, node.party("quiet").await?);
        node.set_policy(&noisy, ALLOW_ALL).await?;
        let (end, address) = (Instant::now() + time, node.address);
        // On a thread of its own, so that the quiet tenant's times are the node's and not the load's.
        let flooding = std::thread::spawn(move || {
            let (body, taken) = (
                format!(r#"{{"action":"upload","arguments":{{"text":"{}"}}}}"#, "x".repeat(size)),
                Cell::new(0u64),
            );
            let call = async |connection: &mut Connection| match connection
                .send(("POST", "/api/v1/approvals"), &noisy.agent.header(), &body, 201)
                .await
            {
                Err(error) if error.downcast_ref().is_some_and(|refused: &Refused| refused.status == 429) => {
                    Ok(())
                }
                sent => sent.map(|_| taken.update(|taken| taken + 1)),
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime
                .block_on(repeat(&[address], connections, || Instant::now() < end, call))
                .map(|()| taken.get())
        });
        let mut times = quiet_calls(&node, &quiet, end).await?;
        let rate = flooding.join().ok().context("the flood panicked")?? as f64 / time.as_secs_f64();
        ensure!(rate > 0.0, "none of the flood was taken");
        let measure = format!(
            "A quiet tenant's p99 beside a flood of {name} bodies ({connections} connections, {rate:.0}/s taken)"
        );
        report.at_most(&measure, percentile(&mut times, 99), 50.0, "ms");
    }
    Ok(())
}
