//! Who lags beside a noisy tenant, by `stream_capacity`, and what the quiet tenant notices.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures_util::StreamExt as _;
use futures_util::future::try_join_all;
use hyper::Method;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::plot::{Panel, svg};
use super::{Report, at_rate, percentile, table};
use crate::workload::{Client, Tenant, subscribe};
use crate::world::{Layout, World};

const CAPACITIES: [usize; 6] = [16, 64, 256, 1024, 4096, 16384];
const SECONDS: u64 = 4;
/// Submits a second, each of which is one frame.
const NOISY: u64 = 2000;
const QUIET: u64 = 50;
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Prompt,
    /// Takes 2 ms over each frame.
    Slow,
    /// Stops once, after its tenth frame.
    Stalled,
}

#[derive(Default)]
struct Reading {
    lagged: u64,
    /// For each frame, the milliseconds from the start of its submit.
    delays: Vec<u64>,
}

struct Run {
    /// Prompt, slow and stalled: of the noisy tenant, and then of the quiet one.
    readings: Vec<Reading>,
    quiet_submits: Vec<u64>,
}

async fn read(world: &World, client: &Client, tenant: &Tenant, reader: Reader) -> Result<Reading> {
    let mut frames = subscribe(client, 1, &tenant.owner, None).await.context("the stream did not open")?;
    let mut reading = Reading::default();
    while let Ok(frame) = timeout(2 * STALL, frames.next()).await {
        let Some((_, frame)) = frame.context("a stream ended")? else {
            reading.lagged += 1;
            continue;
        };
        reading.delays.push(world.elapsed() - frame.summary.flatten().unwrap_or_default().parse::<u64>()?);
        match reader {
            Reader::Slow => sleep(Duration::from_millis(2)).await,
            Reader::Stalled if reading.delays.len() == 10 => sleep(STALL).await,
            _ => {}
        }
    }
    Ok(reading)
}

/// Gives each submit's time, in milliseconds.
async fn submit(world: &Arc<World>, client: &Rc<Client>, tenant: &Tenant, rate: u64) -> Result<Vec<u64>> {
    sleep(Duration::from_millis(100)).await;
    let one = |_| {
        let (world, client, began) = (world.clone(), client.clone(), world.elapsed());
        let request = tenant.agent.request(
            Method::POST,
            "/approvals",
            json!({"action": "work", "summary": began.to_string()}),
        );
        async move {
            let answer = client.call(request).await;
            ensure!(answer.status == 201, "a submit was refused: {}", answer.text);
            Ok(world.elapsed() - began)
        }
    };
    at_rate(rate.max(1), rate * SECONDS, one).await
}

fn run(stream_capacity: usize, noise: u64) -> Result<Run> {
    let layout =
        Layout { nodes: 3, shards: 1, partner: false, stream_capacity, flush_bytes: 32 << 20, tick: 1 };
    let world = World::new(layout, false);
    world.clone().run(async move {
        let (client, spec) =
            (Rc::new(Client::new(world.clone(), 3)), json!({"quotas": {"pending_per_agent": 10_000}}));
        let noisy = Tenant::create(&client, "noisy".into(), spec.clone()).await?;
        let quiet = Tenant::create(&client, "quiet".into(), spec).await?;
        let readers = [&noisy, &quiet].into_iter().flat_map(|tenant| {
            [Reader::Prompt, Reader::Slow, Reader::Stalled]
                .map(|reader| read(&world, &client, tenant, reader))
        });
        let (readings, _, quiet_submits) = tokio::try_join!(
            try_join_all(readers),
            submit(&world, &client, &noisy, noise),
            submit(&world, &client, &quiet, QUIET)
        )?;
        Ok(Run { readings, quiet_submits })
    })?
}

pub fn report() -> Result<Report> {
    let runs: Vec<Run> = CAPACITIES.iter().map(|&capacity| run(capacity, NOISY)).collect::<Result<_>>()?;
    let alone = run(1024, 0)?;
    let missed = |run: &Run, at: usize| {
        let sent = (SECONDS * if at < 3 { NOISY } else { QUIET }) as f64;
        100.0 * (sent - run.readings[at].delays.len() as f64) / sent
    };
    let submit_p99 = |run: &Run| percentile(&run.quiet_submits, 0.99);
    let frame_p99 = |run: &Run| percentile(&run.readings[3].delays, 0.99);

    let lags = CAPACITIES.iter().zip(&runs).map(|(capacity, run)| {
        let cell = |at: usize| match run.readings[at].lagged {
            0 => format!("{:.0}%", missed(run, at)),
            times => format!("{:.0}% ({times})", missed(run, at)),
        };
        [capacity.to_string()].into_iter().chain((0..6).map(cell)).collect()
    });
    let labels = CAPACITIES.iter().map(|capacity| format!("Beside the noise, capacity {capacity}"));
    let times = ["Alone".to_owned()].into_iter().chain(labels).zip([&alone].into_iter().chain(&runs)).map(
        |(label, run)| {
            let figures = [percentile(&run.quiet_submits, 0.5), submit_p99(run), frame_p99(run)];
            [label].into_iter().chain(figures.map(|millis| format!("{millis} ms"))).collect()
        },
    );
    let who = [
        "`stream_capacity`",
        "Noisy: prompt",
        "Noisy: slow",
        "Noisy: stalled",
        "Quiet: prompt",
        "Quiet: slow",
        "Quiet: stalled",
    ];
    let text = format!(
        "Frames missed, and in brackets how often the subscriber was told `lagged`:\n\n{}\n{}",
        table(&who, lags),
        table(&["The quiet tenant", "Submit, median", "Submit, p99", "Submit to frame, p99"], times)
    );

    let line = |name: &str, value: &dyn Fn(&Run) -> f64| (name.to_owned(), runs.iter().map(value).collect());
    let panel = |title, lines| Panel {
        title,
        x_title: "stream_capacity",
        x: CAPACITIES.map(|it| it.to_string()).into(),
        lines,
    };
    let readers = |first: usize| {
        (first..)
            .zip(["prompt", "slow", "stalled"])
            .map(|(at, name)| line(name, &|run| missed(run, at)))
            .collect()
    };
    let latency = vec![
        line("submit, beside the noise", &|run| submit_p99(run) as f64),
        line("submit, alone", &|_| submit_p99(&alone) as f64),
        line("submit to frame, beside the noise", &|run| frame_p99(run) as f64),
    ];
    let panels = [
        panel("Noisy tenant: frames missed, %", readers(0)),
        panel("Quiet tenant: frames missed, %", readers(3)),
        panel("Quiet tenant: p99, simulated ms", latency),
    ];
    Ok(Report { text, svg: svg(&panels)? })
}
