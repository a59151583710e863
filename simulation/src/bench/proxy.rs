//! Measures what `countersign mcp-proxy` adds to a tool call that policy allows, over stdio and as a gateway.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use warp::Filter as _;

use super::connection::{Connection, HttpRequest};
use super::floor::serve_filter;
use super::node::{ALLOW_ALL_POLICY, Node};
use super::process::{Process, countersign_binary, free_address, wait_for_startup};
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

    let server = free_address()?;
    let serving = tokio::spawn(serve_filter(server, warp::body::json().map(respond)));
    let gateway = free_address()?;
    let mut command = Command::new(countersign_binary()?);
    command.args(["mcp-proxy", "--tenant", "acme", "--listen", &gateway.to_string()]);
    command.args(["--url", &format!("http://{server}/mcp")]).stderr(Stdio::null());
    command.envs(node.client_environment(&tenant.agent)).env("HOME", node.dir.path());
    let _process = Process::start(&mut command)?;

    let headers = format!("authorization: Bearer {}\r\n", tenant.agent.api_key.expose());
    for size in ARGUMENT_SIZES {
        let added =
            median_post_ms(gateway, &headers, size).await? - median_post_ms(server, &headers, size).await?;
        report.row(
            &format!("What the MCP gateway adds to an allowed call of {size} bytes, median"),
            &format!("{added:.1} ms"),
        );
    }
    serving.abort();
    node.check_releases_stored(&tenant, 2 * CALLS * ARGUMENT_SIZES.len() as u64).await
}

/// The same server as [`SERVER`], over HTTP.
fn respond(request: Value) -> warp::reply::Json {
    warp::reply::json(&json!({"jsonrpc": "2.0", "id": request["id"], "result": {"content": []}}))
}

fn tool_call(id: u64, size: usize) -> Value {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    let params = json!({"name": "write", "arguments": {"text": "x".repeat(size)}, "_meta": meta});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

fn check_response(response: &[u8], id: u64) -> Result<()> {
    let response: Value = serde_json::from_slice(response)?;
    ensure!(response["id"] == id && response["result"] == json!({"content": []}), "the call got {response}");
    Ok(())
}

async fn median_post_ms(address: SocketAddr, headers: &str, size: usize) -> Result<f64> {
    let mut connection = wait_for_startup(async || Connection::open(address).await).await?;
    let mut times = Vec::new();
    for id in 0..CALLS {
        let body = tool_call(id, size).to_string();

        let started = Instant::now();
        let response = connection.send(HttpRequest::post("/mcp", headers, &body), 200).await?;
        times.push(started.elapsed());

        check_response(response, id)?;
    }
    Ok(percentile_ms(&mut times, 50))
}

fn median_call_ms(server: &mut Command, size: usize) -> Result<f64> {
    let mut child = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut input = child.stdin.take().context("no input")?;
    let mut output = BufReader::new(child.stdout.take().context("no output")?).lines();

    let mut times = Vec::new();
    for id in 0..CALLS {
        let line = tool_call(id, size).to_string() + "\n";

        let started = Instant::now();
        input.write_all(line.as_bytes())?;
        let response = output.next().context("the server ended")??;
        times.push(started.elapsed());

        check_response(response.as_bytes(), id)?;
    }
    drop(input);
    child.wait()?;
    Ok(percentile_ms(&mut times, 50))
}
