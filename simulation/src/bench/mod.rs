//! The benchmark: real processes on loopback, every reply checked, and the baselines in the same run.

mod agents;
mod baseline;
mod cluster;
mod connection;
mod isolation;
mod load;
mod node;
mod overload;
mod report;
mod scale;
mod throughput;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::report::Report;

/// How many connections carry the load, unless a measure says otherwise.
const CONNECTIONS: usize = 64;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    Postgres,
    Cycles,
    Tenants,
    Subscribers,
    Allowed,
    Rules,
    Ed25519,
    Webhook,
    Etcd,
    Cluster,
    Failover,
    Frame,
    Peer,
    Hook,
    Flood,
    Memory,
    Million,
    Overload,
}

/// Measures countersign beside PostgreSQL and etcd
#[derive(Parser)]
pub struct Bench {
    /// What to measure [default: all but overload]
    measures: Vec<Measure>,
    /// How long each rate is measured for
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// How long the overload lasts
    #[arg(long, default_value_t = 600)]
    overload_seconds: u64,
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        node::allow_many_files()?;
        let (time, mut report) = (Duration::from_secs(self.seconds), Report::start());
        for &measure in Measure::value_variants() {
            if !self.measures.contains(&measure)
                && (!self.measures.is_empty() || measure == Measure::Overload)
            {
                continue;
            }
            let report = &mut report;
            match measure {
                Measure::Postgres => baseline::postgres(report, time).await,
                Measure::Cycles => throughput::cycles(report, time).await,
                Measure::Tenants => throughput::tenants(report, time).await,
                Measure::Subscribers => throughput::subscribers(report, time).await,
                Measure::Allowed => throughput::allowed(report, time).await,
                Measure::Rules => throughput::rules(report, time).await,
                Measure::Ed25519 => throughput::ed25519(report, time).await,
                Measure::Webhook => throughput::webhook(report, time).await,
                Measure::Etcd => baseline::etcd(report, time).await,
                Measure::Cluster => cluster::writes(report, time).await,
                Measure::Failover => cluster::failover(report).await,
                Measure::Frame => isolation::frame(report, time).await,
                Measure::Peer => agents::peer(report, time).await,
                Measure::Hook => agents::hook(report).await,
                Measure::Flood => isolation::flood(report, time).await,
                Measure::Memory => scale::memory(report).await,
                Measure::Million => scale::million(report, time).await,
                Measure::Overload => overload::run(report, Duration::from_secs(self.overload_seconds)).await,
            }?;
        }
        Ok(())
    }
}
