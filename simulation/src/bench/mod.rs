//! The benchmark. It measures real processes on loopback, checks every reply, and measures its baselines
//! in the same run: PostgreSQL, etcd, `ctrlrun` and the [floor].
//!
//! A *cycle* is the three API calls that release one request: a submit, a signed approval and a consume.

mod baseline;
mod cluster;
mod connection;
mod floor;
mod history;
mod hook;
mod isolation;
mod latency;
mod load;
mod neighbour;
mod node;
mod overload;
mod patterns;
mod process;
mod proxy;
mod python;
mod rates;
mod report;
mod scale;
mod search;
mod tenant;
mod throughput;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::rates::Rates;
use self::report::Report;

/// The number of connections that generate load, unless a measurement has its own.
const CONNECTIONS: usize = 64;

/// Measurements run in this order. Those up to `Python` are rates, which are measured once in each round.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measurement {
    Floor,
    Postgres,
    Cycles,
    Allowed,
    Ed25519,
    Tenants,
    Subscribers,
    Webhook,
    Rules,
    Etcd,
    Cluster,
    Python,
    Patterns,
    Failover,
    Frame,
    Peer,
    Hook,
    Proxy,
    Flood,
    Neighbour,
    Memory,
    History,
    Million,
    Overload,
}

/// Measures countersign beside PostgreSQL and etcd
#[derive(Parser)]
pub struct Bench {
    /// What to measure [default: all but overload]
    measures: Vec<Measurement>,
    /// How long each rate is measured for in a round. Any other timed measurement takes twice as long
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    /// How many times each rate is measured
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How long the overload lasts
    #[arg(long, default_value_t = 600)]
    overload_seconds: u64,
    /// Runs only these scenarios of `neighbour`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    scenario: Vec<String>,
    /// Divides the sizes in `neighbour`, `history` and `million`, to try them out quickly. The results then mean nothing
    #[arg(long, value_name = "FACTOR", default_value = "1")]
    shrink: NonZeroUsize,
    /// Runs as the floor's server
    #[arg(long, hide = true)]
    serve_floor: Option<SocketAddr>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        if let Some(address) = self.serve_floor {
            return floor::serve(address);
        }
        process::raise_open_file_limit()?;

        // The load generator uses one thread, to take as little CPU as possible from the nodes.
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.measure_all())
    }

    async fn measure_all(&self) -> Result<()> {
        let selected = || {
            Measurement::value_variants().iter().copied().filter(|&measurement| self.is_selected(measurement))
        };
        let mut report = Report::start();

        let mut rates = Rates::default();
        for _ in 0..self.rounds {
            for measurement in selected() {
                self.measure_if_rate(measurement, &mut rates).await?;
            }
        }
        rates.report(&report);

        for measurement in selected() {
            self.measure_unless_rate(measurement, &mut report).await?;
        }
        Ok(())
    }

    fn is_selected(&self, measurement: Measurement) -> bool {
        if self.measures.is_empty() {
            return measurement != Measurement::Overload;
        }
        self.measures.contains(&measurement)
    }

    async fn measure_if_rate(&self, measurement: Measurement, rates: &mut Rates) -> Result<()> {
        let duration = Duration::from_secs(self.seconds);
        match measurement {
            Measurement::Floor => throughput::floor(rates, duration).await,
            Measurement::Postgres => baseline::postgres(rates, duration).await,
            Measurement::Cycles => throughput::cycles(rates, duration).await,
            Measurement::Allowed => throughput::allowed_calls(rates, duration).await,
            Measurement::Ed25519 => throughput::ed25519_votes(rates, duration).await,
            Measurement::Tenants => throughput::many_tenants(rates, duration).await,
            Measurement::Subscribers => throughput::idle_subscribers(rates, duration).await,
            Measurement::Webhook => throughput::unresponsive_webhook(rates, duration).await,
            Measurement::Rules => throughput::many_rules(rates, duration).await,
            Measurement::Etcd => baseline::etcd(rates, duration).await,
            Measurement::Cluster => cluster::writes(rates, duration).await,
            Measurement::Python => python::measure(rates, duration).await,
            _ => Ok(()),
        }
    }

    async fn measure_unless_rate(&self, measurement: Measurement, report: &mut Report) -> Result<()> {
        let duration = Duration::from_secs(2 * self.seconds);
        let shrink = self.shrink.get();
        match measurement {
            Measurement::Patterns => patterns::measure(report).await,
            Measurement::Failover => cluster::failover(report).await,
            Measurement::Frame => latency::vote_to_frame(report, duration).await,
            Measurement::Peer => latency::vote_to_peer_frame(report, duration).await,
            Measurement::Hook => hook::measure(report).await,
            Measurement::Proxy => proxy::measure(report).await,
            Measurement::Flood => isolation::floods(report, duration).await,
            Measurement::Neighbour => neighbour::measure(report, &self.scenario, shrink).await,
            Measurement::Memory => scale::memory(report).await,
            Measurement::History => history::measure(report, shrink).await,
            Measurement::Million => scale::million_requests(report, duration, shrink).await,
            Measurement::Overload => overload::run(report, Duration::from_secs(self.overload_seconds)).await,
            _ => Ok(()),
        }
    }
}
