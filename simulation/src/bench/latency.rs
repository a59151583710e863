//! Measures how soon subscribers hear of a vote.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::{Pacer, run_closed_loop};
use super::node::Node;
use super::process::free_address;
use super::report::{Report, percentile_ms};
use super::tenant::Tenant;

/// The load on the node while frames are timed.
const CYCLES_PER_SECOND: f64 = 1000.0;

/// Measures the time from sending a vote until its frame arrives on the stream.
pub async fn vote_to_frame(report: &mut Report, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    let mut stream = Connection::subscribe(node.address, &tenant.approver).await?;

    let pacer = Pacer::new(CYCLES_PER_SECOND);
    let end = Instant::now() + duration;
    let vote_sent_at = RefCell::new(HashMap::new());
    let cycle = async |connection: &mut Connection| {
        pacer.wait().await;
        let request = tenant.submit(connection).await?;
        vote_sent_at.borrow_mut().insert(request.id.clone(), Instant::now());
        tenant.approve(connection, &request).await?;
        tenant.consume(connection, &request).await
    };
    let addresses = [node.address];
    let load = run_closed_loop(&addresses, CONNECTIONS, || Instant::now() < end, cycle);

    let mut latencies = Vec::new();
    let read_frames = async {
        while Instant::now() < end {
            let frame = stream.next_frame().await?;
            ensure!(frame["lagged"] != true, "the subscriber lagged");
            if frame["event"] == "approval_decided"
                && let Some(id) = frame["pending_id"].as_str()
            {
                let sent_at =
                    vote_sent_at.borrow_mut().remove(id).context("a decision that was never made")?;
                latencies.push(sent_at.elapsed());
            }
        }
        Ok(())
    };
    tokio::try_join!(load, read_frames)?;

    let expected = CYCLES_PER_SECOND * duration.as_secs_f64();
    ensure!(latencies.len() as f64 >= 0.95 * expected, "the node fell short of the rate");
    report.at_most("Decide → frame at 1,000 cycles/s, p99", percentile_ms(&mut latencies, 99), 2.0, "ms");
    Ok(())
}

/// One side of a federation: a node that listens for peers, with one tenant.
struct Organisation {
    node: Node,
    tenant: Tenant,
}

impl Organisation {
    async fn start(name: &str) -> Result<Self> {
        let address = free_address()?;
        let node = Node::spawn(address, &format!("quic.listen = '{address}'"))?;
        node.wait_until_ready().await?;
        let tenant = node.create_tenant(name).await?;
        Ok(Self { node, tenant })
    }

    async fn add_peer(&self, peer: &Self, role: &str) -> Result<()> {
        let spec = json!({
            "addresses": [peer.node.address],
            "tenant": peer.tenant.name,
            "public_key": peer.tenant.public_key,
            "roles": [role],
            "namespaces": ["*"],
        });
        self.node.send_signed::<Value>(&self.tenant.approver, "PUT", "/peers/other", spec, 201).await?;
        Ok(())
    }
}

/// Measures the time from sending a vote until its frame arrives on the stream of a peer.
pub async fn vote_to_peer_frame(report: &mut Report, duration: Duration) -> Result<()> {
    let home = Organisation::start("vendor").await?;
    let peer = Organisation::start("customer").await?;
    home.add_peer(&peer, "viewer").await?;
    peer.add_peer(&home, "agent").await?;

    let mut stream = Connection::subscribe(peer.node.address, &peer.tenant.approver).await?;
    let mut connection = home.node.connect().await?;
    let end = Instant::now() + duration / 2;
    let mut latencies = Vec::new();
    while Instant::now() < end {
        let request = home.tenant.submit(&mut connection).await?;
        let frame = stream.next_frame().await?;
        ensure!(frame["event"] == "approval_requested", "the peer was not told of the request");
        tokio::time::sleep(Duration::from_millis(5)).await;

        let sent_at = Instant::now();
        let vote = home.tenant.approve(&mut connection, &request);
        let ((), frame) = tokio::try_join!(vote, stream.next_frame())?;
        latencies.push(sent_at.elapsed());
        ensure!(frame["decision"] == "approve", "the peer was not told of the decision");
    }

    report.at_most("Decide → frame on a peer's stream, p99", percentile_ms(&mut latencies, 99), 20.0, "ms");
    Ok(())
}
