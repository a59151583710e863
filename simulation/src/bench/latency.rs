//! Measures how soon subscribers hear of a vote, and how long the hook delays a tool call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write as _;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::{Pacer, run_closed_loop};
use super::node::{ALLOW_ALL_POLICY, Node};
use super::process::{countersign_binary, free_address};
use super::report::{Report, percentile_ms};
use super::tenant::Tenant;

/// The load on the node while frames are timed.
const CYCLES_PER_SECOND: f64 = 1000.0;

const HOOK_RUNS: u64 = 200;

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
    report.at_most("Decide → frame at 1,000 cycles/s, p99", percentile_ms(&mut latencies, 99), 5.0, "ms");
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

/// Measures `countersign hook` from the start of its process to its exit.
pub async fn hook(report: &mut Report) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    node.set_policy(&tenant, ALLOW_ALL_POLICY).await?;

    let mut command = Command::new(countersign_binary()?);
    command.arg("hook").stdin(Stdio::piped()).stdout(Stdio::null());
    command.env("HOME", node.dir.path());
    command.env("COUNTERSIGN_URL", format!("http://{}", node.address));
    command.env("COUNTERSIGN_API_KEY", tenant.agent.api_key.expose());

    let mut latencies = Vec::new();
    for number in 0..HOOK_RUNS {
        let input = json!({
            "hook_event_name": "PreToolUse",
            "session_id": "s",
            "cwd": "/",
            "tool_name": "Read",
            "tool_input": {"file_path": format!("/{number}")},
        });
        let started = Instant::now();
        let mut child = command.spawn()?;
        child.stdin.take().context("no input")?.write_all(input.to_string().as_bytes())?;
        ensure!(child.wait()?.success(), "the hook blocked a call that policy allows");
        latencies.push(started.elapsed());
    }
    node.check_releases_stored(&tenant, HOOK_RUNS).await?;

    let p99 = percentile_ms(&mut latencies, 99);
    report.at_most("The hook, on a call that policy allows, p99", p99, 20.0, "ms");
    Ok(())
}
