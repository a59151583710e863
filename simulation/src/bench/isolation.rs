//! Measures a quiet tenant's latency while another tenant floods the same node.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};

use super::CONNECTIONS;
use super::connection::{Connection, HttpRequest, status_of};
use super::load::{Pacer, run_closed_loop};
use super::node::{ALLOW_ALL_POLICY, Node};
use super::report::{Report, percentile_ms};
use super::tenant::Tenant;

const QUIET_CYCLES_PER_SECOND: f64 = 50.0;

#[derive(Clone, Copy)]
struct Flood {
    label: &'static str,
    argument_bytes: usize,
    connections: usize,
}

const FLOODS: [Flood; 3] = [
    // The rest of the body must also fit within the limit of 1 MiB.
    Flood { label: "1 MiB", argument_bytes: (1 << 20) - 100, connections: CONNECTIONS },
    Flood { label: "100 KiB", argument_bytes: 100 << 10, connections: 256 },
    Flood { label: "small", argument_bytes: 16, connections: 1024 },
];

pub async fn floods(report: &mut Report, duration: Duration) -> Result<()> {
    for flood in FLOODS {
        let node = Node::start().await?;
        let noisy = node.create_tenant("noisy").await?;
        let quiet = node.create_tenant("quiet").await?;
        node.set_policy(&noisy, ALLOW_ALL_POLICY).await?;

        // The flood has its own thread, so that it does not delay the quiet tenant in the load generator.
        let end = Instant::now() + duration;
        let address = node.address;
        let flood_thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(send_flood(flood, address, &noisy, end))
        });
        let mut latencies = quiet_latencies(address, &quiet, end).await?;
        let accepted = flood_thread.join().ok().context("the flood panicked")??;
        ensure!(accepted > 0, "none of the flood was taken");

        let label = format!(
            "A quiet tenant's p99 beside a flood of {} bodies ({} connections, {:.0}/s taken)",
            flood.label,
            flood.connections,
            accepted as f64 / duration.as_secs_f64()
        );
        report.at_most(&label, percentile_ms(&mut latencies, 99), 50.0, "ms");
    }
    Ok(())
}

/// Submits as fast as possible until `end`, and returns how many submits the node accepted.
async fn send_flood(flood: Flood, address: SocketAddr, tenant: &Tenant, end: Instant) -> Result<u64> {
    let headers = tenant.agent.header();
    let body =
        format!(r#"{{"action":"upload","arguments":{{"text":"{}"}}}}"#, "x".repeat(flood.argument_bytes));

    let accepted = Cell::new(0);
    let submit = async |connection: &mut Connection| {
        match connection.send(HttpRequest::post("/api/v1/approvals", &headers, &body), 201).await {
            Ok(_) => accepted.update(|count| count + 1),
            Err(error) if status_of(&error) == Some(429) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    };
    run_closed_loop(&[address], flood.connections, || Instant::now() < end, submit).await?;
    Ok(accepted.get())
}

/// Runs cycles at a low rate until `end`, and returns the latency of each API call. Any refusal is an error.
async fn quiet_latencies(address: SocketAddr, tenant: &Tenant, end: Instant) -> Result<Vec<Duration>> {
    let pacer = Pacer::new(QUIET_CYCLES_PER_SECOND);
    let latencies = RefCell::new(Vec::new());

    let cycle = async |connection: &mut Connection| {
        // The submit is timed from when it was due, so a stall counts against every cycle that it delays.
        let due = pacer.wait().await;
        let request = tenant.submit(connection).await?;
        let submitted = Instant::now();
        tenant.approve(connection, &request).await?;
        let approved = Instant::now();
        tenant.consume(connection, &request).await?;

        latencies.borrow_mut().extend([submitted - due, approved - submitted, approved.elapsed()]);
        Ok(())
    };
    run_closed_loop(&[address], 16, || Instant::now() < end, cycle).await?;
    Ok(latencies.into_inner())
}
