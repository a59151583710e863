//! Measures which subscribers lag at each `stream_capacity`, and how a noisy tenant affects a quiet one.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures_util::StreamExt as _;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::plot::{self, Chart, Series};
use super::{Report, layout, markdown_table, percentile, run_open_loop};
use crate::workload::{Client, StreamEvent, Tenant, subscribe};
use crate::world::{Layout, World};

const CAPACITIES: [usize; 6] = [16, 64, 256, 1024, 4096, 16384];
const LOAD_SECONDS: u64 = 4;

/// Submits per second. Each submit produces one frame.
const NOISY_RATE: u64 = 2000;
const QUIET_RATE: u64 = 50;

const STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Reader {
    Prompt,
    /// Takes 2 ms for each frame.
    Slow,
    /// Stops for [`STALL`] after its tenth frame.
    Stalled,
}

/// Each tenant has one subscriber of each kind, in this order.
const READERS: [Reader; 3] = [Reader::Prompt, Reader::Slow, Reader::Stalled];

impl Reader {
    fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Slow => "slow",
            Self::Stalled => "stalled",
        }
    }
}

struct SubscriberStats {
    frames_sent: u64,
    times_lagged: u64,
    /// For each frame that arrived, the time since its submit started.
    latencies_ms: Vec<u64>,
}

impl SubscriberStats {
    fn percent_missed(&self) -> f64 {
        let sent = self.frames_sent as f64;
        100.0 * (sent - self.latencies_ms.len() as f64) / sent
    }
}

/// The results of one simulation. The subscribers are in the order of [`READERS`].
struct Measurement {
    noisy_subscribers: Vec<SubscriberStats>,
    quiet_subscribers: Vec<SubscriberStats>,
    quiet_submits_ms: Vec<u64>,
}

impl Measurement {
    fn submit_p99(&self) -> u64 {
        percentile(&self.quiet_submits_ms, 99)
    }

    fn frame_p99(&self) -> u64 {
        percentile(&self.quiet_subscribers[Reader::Prompt as usize].latencies_ms, 99)
    }
}

pub fn report() -> Result<Report> {
    let mut by_capacity = Vec::new();
    for capacity in CAPACITIES {
        by_capacity.push(measure(capacity, NOISY_RATE)?);
    }
    let without_noise = measure(1024, 0)?;

    let markdown = format!(
        "Frames missed, and in brackets how often the subscriber was told `lagged`:\n\n{}\n{}",
        missed_frames_table(&by_capacity),
        latency_table(&by_capacity, &without_noise)
    );
    Ok(Report { markdown, svg: plot::render(&charts(&by_capacity, &without_noise))? })
}

fn measure(stream_capacity: usize, noisy_rate: u64) -> Result<Measurement> {
    let world = World::new(Layout { stream_capacity, ..layout(3, 1) }, false);
    world.clone().run(async move {
        let client = Rc::new(Client::new(world.clone(), 3));
        let noisy = TenantLoad::create(&world, &client, "noisy", noisy_rate).await?;
        let quiet = TenantLoad::create(&world, &client, "quiet", QUIET_RATE).await?;

        let subscribers =
            [&noisy, &quiet].into_iter().flat_map(|load| READERS.map(|reader| load.read(reader)));
        let (mut noisy_subscribers, _, quiet_submits_ms) =
            tokio::try_join!(try_join_all(subscribers), noisy.submit_all(), quiet.submit_all())?;

        let quiet_subscribers = noisy_subscribers.split_off(READERS.len());
        Ok(Measurement { noisy_subscribers, quiet_subscribers, quiet_submits_ms })
    })?
}

/// A tenant that submits at a fixed rate. Each request's summary holds the time at which its submit started.
struct TenantLoad {
    world: Arc<World>,
    client: Rc<Client>,
    tenant: Tenant,
    rate: u64,
}

impl TenantLoad {
    async fn create(world: &Arc<World>, client: &Rc<Client>, name: &str, rate: u64) -> Result<Self> {
        let tenant =
            Tenant::create(client, name.into(), json!({"quotas": {"pending_per_agent": 10_000}})).await?;
        Ok(Self { world: world.clone(), client: client.clone(), tenant, rate })
    }

    /// Returns the latency of each submit in milliseconds.
    async fn submit_all(&self) -> Result<Vec<u64>> {
        // This gives the subscribers time to connect.
        sleep(Duration::from_millis(100)).await;

        let submit = |_| {
            let world = self.world.clone();
            let client = self.client.clone();
            let started_ms = world.elapsed_ms();
            let body = json!({"action": "work", "summary": started_ms.to_string()});
            let request = self.tenant.agent.post("/approvals", body);
            async move {
                let response = client.send(request).await;
                ensure!(response.status == 201, "a submit was refused: {}", response.text);
                Ok(world.elapsed_ms() - started_ms)
            }
        };
        run_open_loop(self.rate.max(1), self.rate * LOAD_SECONDS, submit).await
    }

    /// Reads the stream until it goes quiet.
    async fn read(&self, reader: Reader) -> Result<SubscriberStats> {
        let mut events =
            subscribe(&self.client, 1, &self.tenant.owner, None).await.context("the stream did not open")?;
        let mut stats = SubscriberStats {
            frames_sent: self.rate * LOAD_SECONDS,
            times_lagged: 0,
            latencies_ms: Vec::new(),
        };

        while let Ok(event) = timeout(2 * STALL, events.next()).await {
            let StreamEvent::Frame { data, .. } = event.context("a stream ended")? else {
                stats.times_lagged += 1;
                continue;
            };
            let started_ms: u64 = data.summary.flatten().unwrap_or_default().parse()?;
            stats.latencies_ms.push(self.world.elapsed_ms() - started_ms);

            match reader {
                Reader::Slow => sleep(Duration::from_millis(2)).await,
                Reader::Stalled if stats.latencies_ms.len() == 10 => sleep(STALL).await,
                _ => {}
            }
        }
        Ok(stats)
    }
}

fn missed_frames_table(by_capacity: &[Measurement]) -> String {
    let header = [
        "`stream_capacity`",
        "Noisy: prompt",
        "Noisy: slow",
        "Noisy: stalled",
        "Quiet: prompt",
        "Quiet: slow",
        "Quiet: stalled",
    ];

    let mut rows = Vec::new();
    for (capacity, measurement) in CAPACITIES.iter().zip(by_capacity) {
        let mut row = vec![capacity.to_string()];
        for stats in measurement.noisy_subscribers.iter().chain(&measurement.quiet_subscribers) {
            row.push(match stats.times_lagged {
                0 => format!("{:.0}%", stats.percent_missed()),
                times => format!("{:.0}% ({times})", stats.percent_missed()),
            });
        }
        rows.push(row);
    }
    markdown_table(&header, rows)
}

fn latency_table(by_capacity: &[Measurement], without_noise: &Measurement) -> String {
    let row = |label: String, measurement: &Measurement| {
        vec![
            label,
            format!("{} ms", percentile(&measurement.quiet_submits_ms, 50)),
            format!("{} ms", measurement.submit_p99()),
            format!("{} ms", measurement.frame_p99()),
        ]
    };

    let mut rows = vec![row("Alone".into(), without_noise)];
    for (capacity, measurement) in CAPACITIES.iter().zip(by_capacity) {
        rows.push(row(format!("Beside the noise, capacity {capacity}"), measurement));
    }
    markdown_table(&["The quiet tenant", "Submit, median", "Submit, p99", "Submit to frame, p99"], rows)
}

fn charts(by_capacity: &[Measurement], without_noise: &Measurement) -> [Chart; 3] {
    let series = |name: &str, value: &dyn Fn(&Measurement) -> f64| Series {
        name: name.into(),
        values: by_capacity.iter().map(value).collect(),
    };
    let chart = |title, series: [Series; 3]| Chart {
        title,
        x_title: "stream_capacity",
        x_labels: CAPACITIES.map(|capacity| capacity.to_string()).into(),
        series: series.into(),
    };

    let noisy_missed = READERS
        .map(|reader| series(reader.name(), &|run| run.noisy_subscribers[reader as usize].percent_missed()));
    let quiet_missed = READERS
        .map(|reader| series(reader.name(), &|run| run.quiet_subscribers[reader as usize].percent_missed()));
    let latency = [
        series("submit, beside the noise", &|run| run.submit_p99() as f64),
        series("submit, alone", &|_| without_noise.submit_p99() as f64),
        series("submit to frame, beside the noise", &|run| run.frame_p99() as f64),
    ];
    [
        chart("Noisy tenant: frames missed, %", noisy_missed),
        chart("Quiet tenant: frames missed, %", quiet_missed),
        chart("Quiet tenant: p99, simulated ms", latency),
    ]
}
