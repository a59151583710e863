//! Measures what `countersign mcp-proxy` adds to a tool call that policy allows.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::node::{ALLOW_ALL_POLICY, Node};
use super::process::countersign_binary;
use super::report::{Report, percentile_ms};

const CALLS: u64 = 300;
const ARGUMENT_SIZES: [usize; 3] = [100, 10_000, 100_000];

/// An MCP server that answers every request with an empty result.
const SERVER: [&str; 4] = [
    "python3",
    "-u",
    "-c",
    r#"
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"content": []}}))
"#,
];

pub async fn measure(report: &mut Report) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    node.set_policy(&tenant, ALLOW_ALL_POLICY).await?;

    let mut direct = Command::new(SERVER[0]);
    direct.args(&SERVER[1..]);
    let mut proxied = Command::new(countersign_binary()?);
    proxied.args(["mcp-proxy", "--"]).args(SERVER);
    proxied.envs(node.client_environment(&tenant.agent)).env("HOME", node.dir.path());

    for size in ARGUMENT_SIZES {
        let added = median_call_ms(&mut proxied, size)? - median_call_ms(&mut direct, size)?;
        report.row(
            &format!("What the MCP proxy adds to an allowed call of {size} bytes, median"),
            &format!("{added:.1} ms"),
        );
    }
    node.check_releases_stored(&tenant, CALLS * ARGUMENT_SIZES.len() as u64).await
}

fn median_call_ms(server: &mut Command, size: usize) -> Result<f64> {
    let mut child = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut input = child.stdin.take().context("no input")?;
    let mut output = BufReader::new(child.stdout.take().context("no output")?).lines();

    let mut times = Vec::new();
    for id in 0..CALLS {
        let params = json!({"name": "write", "arguments": {"text": "x".repeat(size)}});
        let line =
            json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string() + "\n";

        let started = Instant::now();
        input.write_all(line.as_bytes())?;
        let response = output.next().context("the server ended")??;
        times.push(started.elapsed());

        let response: Value = serde_json::from_str(&response)?;
        ensure!(
            response["id"] == id && response["result"] == json!({"content": []}),
            "the call got {response}"
        );
    }
    drop(input);
    child.wait()?;
    Ok(percentile_ms(&mut times, 50))
}
