//! The benchmark. It measures real processes on loopback, checks every reply, and measures PostgreSQL and
//! etcd in the same run as baselines.
//!
//! A *cycle* is the three API calls that release one request: a submit, a signed approval and a consume.

mod baseline;
mod cluster;
mod connection;
mod hook;
mod isolation;
mod latency;
mod load;
mod neighbour;
mod node;
mod overload;
mod patterns;
mod process;
mod report;
mod scale;
mod search;
mod tenant;
mod throughput;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::report::Report;

/// The number of connections that generate load, unless a measurement has its own.
const CONNECTIONS: usize = 64;

/// Measurements run in this order, so each baseline comes before the rates that are compared with it.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measurement {
    Postgres,
    Cycles,
    Tenants,
    Subscribers,
    Allowed,
    Rules,
    Patterns,
    Ed25519,
    Webhook,
    Etcd,
    Cluster,
    Failover,
    Frame,
    Peer,
    Hook,
    Flood,
    Neighbour,
    Memory,
    Million,
    Overload,
}

/// Measures countersign beside PostgreSQL and etcd
#[derive(Parser)]
pub struct Bench {
    /// What to measure [default: all but overload]
    measures: Vec<Measurement>,
    /// How long each rate is measured for
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// How long the overload lasts
    #[arg(long, default_value_t = 600)]
    overload_seconds: u64,
    /// Runs only these scenarios of `neighbour`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    scenario: Vec<String>,
    /// Divides the sizes in `neighbour` and `million`, to try them out quickly. The results then mean nothing
    #[arg(long, value_name = "FACTOR", default_value = "1")]
    shrink: NonZeroUsize,
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        process::raise_open_file_limit()?;

        let mut report = Report::start();
        for &measurement in Measurement::value_variants() {
            if self.is_selected(measurement) {
                self.measure(measurement, &mut report).await?;
            }
        }
        Ok(())
    }

    fn is_selected(&self, measurement: Measurement) -> bool {
        if self.measures.is_empty() {
            return measurement != Measurement::Overload;
        }
        self.measures.contains(&measurement)
    }

    async fn measure(&self, measurement: Measurement, report: &mut Report) -> Result<()> {
        let duration = Duration::from_secs(self.seconds);
        match measurement {
            Measurement::Postgres => baseline::postgres(report, duration).await,
            Measurement::Cycles => throughput::cycles(report, duration).await,
            Measurement::Tenants => throughput::many_tenants(report, duration).await,
            Measurement::Subscribers => throughput::idle_subscribers(report, duration).await,
            Measurement::Allowed => throughput::allowed_calls(report, duration).await,
            Measurement::Rules => throughput::many_rules(report, duration).await,
            Measurement::Patterns => patterns::measure(report).await,
            Measurement::Ed25519 => throughput::ed25519_votes(report, duration).await,
            Measurement::Webhook => throughput::unresponsive_webhook(report, duration).await,
            Measurement::Etcd => baseline::etcd(report, duration).await,
            Measurement::Cluster => cluster::writes(report, duration).await,
            Measurement::Failover => cluster::failover(report).await,
            Measurement::Frame => latency::vote_to_frame(report, duration).await,
            Measurement::Peer => latency::vote_to_peer_frame(report, duration).await,
            Measurement::Hook => hook::measure(report).await,
            Measurement::Flood => isolation::floods(report, duration).await,
            Measurement::Neighbour => neighbour::measure(report, &self.scenario, self.shrink.get()).await,
            Measurement::Memory => scale::memory(report).await,
            Measurement::Million => scale::million_requests(report, duration, self.shrink.get()).await,
            Measurement::Overload => overload::run(report, Duration::from_secs(self.overload_seconds)).await,
        }
    }
}
