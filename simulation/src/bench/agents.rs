//! What the gate adds for an agent's host, and for a peer.

use std::io::Write as _;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::connection::Connection;
use super::node::{Node, binary, free_address};
use super::report::{Report, percentile};
use super::throughput::ALLOW_ALL;

const HOOK_RUNS: u64 = 200;

/// The whole process, from its start to its exit.
pub async fn hook(report: &mut Report) -> Result<()> {
    let node = Node::start().await?;
    let party = node.party("acme").await?;
    node.set_policy(&party, ALLOW_ALL).await?;
    let mut hook = Command::new(binary()?);
    hook.arg("hook").env("HOME", node.folder.path()).stdin(Stdio::piped()).stdout(Stdio::null());
    hook.env("COUNTERSIGN_URL", format!("http://{}", node.address))
        .env("COUNTERSIGN_API_KEY", party.agent.api_key.expose());
    let run = |number| {
        let input = json!({"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/", "tool_name": "Read", "tool_input": {"file_path": format!("/{number}")}});
        let (began, mut child) = (Instant::now(), hook.spawn()?);
        child.stdin.take().context("no input")?.write_all(input.to_string().as_bytes())?;
        ensure!(child.wait()?.success(), "the hook blocked a call that policy allows");
        Ok(began.elapsed())
    };
    let mut times = (0..HOOK_RUNS).map(run).collect::<Result<Vec<_>>>()?;
    node.check_kept(&party, HOOK_RUNS).await?;
    report.at_most("The hook, on a call that policy allows, p99", percentile(&mut times, 99), 20.0, "ms");
    Ok(())
}

/// From sending a decision to its frame on the stream of a peer that is told of it.
pub async fn peer(report: &mut Report, time: Duration) -> Result<()> {
    let start = async |name: &str| {
        let address = free_address()?;
        let node = Node::launch(address, &format!("quic.listen = '{address}'"))?;
        node.ready().await?;
        node.party(name).await.map(|party| (node, party))
    };
    let (home, away) = (start("vendor").await?, start("customer").await?);
    for ((node, party), (other_node, other), role) in [(&home, &away, "viewer"), (&away, &home, "agent")] {
        let spec = json!({"addresses": [other_node.address], "tenant": other.name, "public_key": other.public_key, "roles": [role], "namespaces": ["*"]});
        node.signed::<Value>(&party.approver, ("PUT", "/peers/other"), &spec.to_string(), 201).await?;
    }
    let (mut stream, mut connection) = (
        Connection::subscribe(away.0.address, &away.1.approver).await?,
        Connection::open(home.0.address).await?,
    );
    let (end, mut delays) = (Instant::now() + time / 2, Vec::new());
    while Instant::now() < end {
        let asked = home.1.submit(&mut connection).await?;
        ensure!(
            stream.next_data().await?["event"] == "approval_requested",
            "the peer was not told of the request"
        );
        tokio::time::sleep(Duration::from_millis(5)).await;
        let sent = Instant::now();
        let (_, frame) = tokio::try_join!(home.1.approve(&mut connection, &asked), stream.next_data())?;
        delays.push(sent.elapsed());
        ensure!(frame["decision"] == "approve", "the peer was not told of the decision");
    }
    report.at_most("Decide → frame on a peer's stream, p99", percentile(&mut delays, 99), 20.0, "ms");
    Ok(())
}
