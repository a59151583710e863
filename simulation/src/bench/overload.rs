//! Twice what the node can take, for a long time.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::connection::{Connection, Refused};
use super::load::{Pace, repeat};
use super::node::Node;
use super::report::{Report, percentile};
use super::throughput::cycle_rate;

/// Well past what a tenant may have under way and waiting.
const CONNECTIONS: usize = 4096;

pub async fn run(report: &mut Report, time: Duration) -> Result<()> {
    let mut node = Node::start().await?;
    let party = node.party("acme").await?;
    let sustainable = cycle_rate(&node, &party, Duration::from_secs(5)).await?;
    let (pace, end) = (Pace::new(2.0 * sustainable), Instant::now() + time);
    let (released, refusals) = (Cell::new(0), RefCell::new(Vec::new()));
    // Says whether the call was taken. One that is refused is timed, and anything else is an error.
    let outcome = |began: Instant, result: Result<()>| match result {
        Err(error)
            if error.downcast_ref().is_some_and(|refused: &Refused| matches!(refused.status, 429 | 503)) =>
        {
            refusals.borrow_mut().push(began.elapsed());
            Ok(false)
        }
        result => result.map(|()| true),
    };
    let cycle = async |connection: &mut Connection| {
        pace.wait().await;
        let began = Instant::now();
        let asked = match party.submit(connection).await {
            Ok(asked) => asked,
            Err(error) => return outcome(began, Err(error)).map(drop),
        };
        while !outcome(Instant::now(), party.approve(connection, &asked).await)? {}
        while !outcome(Instant::now(), party.consume(connection, &asked).await)? {}
        released.update(|count| count + 1);
        Ok(())
    };
    let watch = async {
        let mut figures = Vec::new();
        for _ in 0..5 {
            tokio::time::sleep(time / 5).await;
            figures.push(format!("{:.0}", node.memory("VmRSS")?));
        }
        Ok(figures.join(", "))
    };
    let addresses = [node.address];
    let ((), memory) =
        tokio::try_join!(repeat(&addresses, CONNECTIONS, || Instant::now() < end, cycle), watch)?;
    let (seconds, mut refusals) = (time.as_secs_f64(), refusals.into_inner());
    let rates = format!(
        "{:.0} cycles/s done; {:.0} calls/s refused",
        released.get() as f64 / seconds,
        refusals.len() as f64 / seconds
    );
    report.note(
        &format!("{seconds} s at up to {:.0} cycles/s, on {CONNECTIONS} connections", 2.0 * sustainable),
        rates,
    );
    report.note(
        "A refusal's time, median; p99",
        format!("{:.0} ms; {:.0} ms", percentile(&mut refusals, 50), percentile(&mut refusals, 99)),
    );
    report.note("Memory after each fifth of that time", format!("{memory} MB"));
    node.kill();
    node.resume()?;
    node.ready().await?;
    node.check_kept(&party, released.get()).await?;
    report.note("Acknowledged releases, all there after `kill -9`", released.get().to_string());
    Ok(())
}
