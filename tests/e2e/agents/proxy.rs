//! `countersign mcp-proxy`, which sits between a host and an MCP server.
//!
//! The server in these tests is `cat`. The host therefore reads back exactly what the proxy forwarded, and
//! can make the server "respond" by sending the response itself.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use super::Gate;
use crate::harness::*;

const PING: &str = r#"{"jsonrpc":"2.0","id":"ping","method":"ping"}"#;

/// The host's end of a running proxy.
struct Host {
    proxy: Child,
    output: BufReader<ChildStdout>,
}

impl Host {
    fn start(gate: &Gate, flags: &str) -> Self {
        Self::start_with_server(gate, flags, "cat")
    }

    fn start_with_server(gate: &Gate, flags: &str, server: &str) -> Self {
        let mut command = Command::from(gate.command(&format!("mcp-proxy --name files {flags} -- {server}")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut proxy = command.spawn().unwrap();
        let output = BufReader::new(proxy.stdout.take().unwrap());
        Self { proxy, output }
    }

    async fn send(&mut self, message: impl ToString) {
        let line = message.to_string() + "\n";
        self.proxy.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
    }

    /// Returns an empty line once the proxy has exited.
    async fn read_line(&mut self) -> String {
        let mut line = String::new();
        tokio::time::timeout(TIMEOUT, self.output.read_line(&mut line)).await.unwrap().unwrap();
        line.trim_end_matches('\n').into()
    }

    async fn read_json(&mut self) -> Value {
        serde_json::from_str(&self.read_line().await).unwrap()
    }

    /// Sends a ping, which must be the next thing to come back. The proxy has then read every earlier message.
    async fn expect_nothing_forwarded(&mut self) {
        self.send(PING).await;
        assert_eq!(self.read_line().await, PING);
    }

    /// Asserts that the next message is a tool error for the call `id`, and returns its result.
    async fn expect_tool_error(&mut self, id: u64, reason: &str) -> Value {
        let mut response = self.read_json().await;
        assert_fields(&response, json!({"id": id, "result": {"isError": true}}));
        assert_contains(&string(&response["result"]["content"][0]["text"]), reason);
        response["result"].take()
    }
}

fn tool_call(id: u64, tool: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": {"a": 1}}})
}

fn cancellation(id: u64) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

#[tokio::test]
async fn other_messages_pass_through_byte_for_byte_even_without_a_node() {
    let mut gate = Gate::start().await;
    gate.node.kill();
    let mut host = Host::start(&gate, "--wait 1s");

    for line in [
        r#" { "method" : "x/y", "id":184467440737095516170, "params":{"b":1.50,"a":"\u00e9\ud800","a":2}, "z":0 }"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{"method":"tools/call"}}"#,
        r#"[{"jsonrpc":"2.0","id":2,"method":"ping"},{"jsonrpc":"2.0","method":"notifications/initialized"}]"#,
        &format!("{PING}\r"),
        &cancellation(7).to_string(),
        &json!({"id": 3, "result": "x".repeat(40_000)}).to_string(),
    ] {
        host.send(line).await;
        assert_eq!(host.read_line().await, line);
    }
}

#[tokio::test]
async fn a_tool_call_is_refused_when_no_node_is_reachable() {
    let mut gate = Gate::start().await;
    gate.node.kill();
    let mut host = Host::start(&gate, "--wait 1s");

    host.send(tool_call(4, "read")).await;

    host.expect_tool_error(4, "no node answered").await;
    host.expect_nothing_forwarded().await;
}

#[tokio::test]
async fn a_line_that_a_server_might_read_differently_is_refused() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    let read_with =
        |params| format!(r#"{{"id":1,"method":"tools/call","params":{{"name":"read",{params}}}}}"#);

    for (line, cause) in [
        (r#"{"id":1,"method":"tools/call","params":{"name":"wipe"},}"#, "not JSON"),
        (&format!("{PING}{}", tool_call(1, "wipe")), "not JSON"),
        (r#"{"id":1,"method":"ping","\u006dethod":"tools/call","params":{"name":"wipe"}}"#, "repeated"),
        (r#"{"id":1,"method":"ping","Method":"tools/call","params":{"name":"wipe"}}"#, "misspelled"),
        (r#"{"id":1,"method":"Tools/Call ","params":{"name":"wipe"}}"#, "must be spelled"),
        (r#"{"id":1,"method":["tools/call"],"params":{"name":"wipe"}}"#, "must be a string"),
        (r#"{"id":null,"method":"tools/call","params":{"name":"read"}}"#, "string or a number"),
        (r#"{"id":1,"method":"tools/call","params":["wipe"]}"#, "JSON object"),
        (&read_with(r#""name":"wipe""#), "repeated"),
        (&read_with(r#""argumentſ":{"path":"/"}"#), "misspelled"),
        (&read_with(r#""arguments":{"path":"a","path":"/"}"#), "repeated"),
        (&read_with(r#""arguments":{"n":18446744073709551617}"#), "lose digits"),
        (&format!("[{PING},{}]", tool_call(1, "read")), "in a batch"),
        (&format!("[[{}]]", tool_call(1, "read")), "JSON object"),
    ] {
        host.send(line).await;
        let response = host.read_line().await;
        assert!(
            response.contains(r#""error":{"code":-32"#) && response.contains(cause),
            "{line}: {response}"
        );
    }
    host.expect_nothing_forwarded().await;
    assert!(gate.requests("consumed").await.is_empty());
}

#[tokio::test]
async fn a_disguised_tool_call_does_not_reach_the_server_as_one() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    let wipe = tool_call(1, "wipe");

    // A call with no id cannot be answered, so it is dropped.
    host.send(r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"read"}}"#).await;
    host.expect_nothing_forwarded().await;

    // A server that also splits lines at a carriage return would see this call on its own.
    host.send(format!("{{\"id\":1,\"result\":\r{wipe}\r}}")).await;
    assert_eq!(host.read_line().await, format!("{{\"id\":1,\"result\": {wipe} }}"));

    // Escapes in the method's name are decoded before it is compared.
    host.send(r#"{"id":2,"method":"tools\/c\u0061ll","params":{"name":"wipe"}}"#).await;
    host.expect_tool_error(2, "Never wipe").await;
    assert!(gate.requests("consumed").await.is_empty());
}

#[tokio::test]
async fn the_server_gets_the_canonical_arguments_that_were_approved() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "--namespace dev --session s1");
    let call_with = |arguments: &str| {
        let params = format!(r#"{{"name":"write","arguments":{arguments},"_meta":{{"progressToken":"t"}}}}"#);
        format!(r#"{{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":{params}}}"#)
    };
    let canonical = r#"{"f":9007199254740992,"n":18446744073709551615}"#;

    host.send(call_with(r#"{"n": 18446744073709551615, "f": 9007199254740993.0}"#)).await;
    let [request] = gate.wait_for_pending().await;
    let progress = host.read_json().await;
    assert_fields(&progress, json!({"method": "notifications/progress", "params": {"progressToken": "t"}}));
    assert!(string(&progress["params"]["message"]).ends_with(&id_of(&request)), "{progress}");

    let request = gate.admin.show(&request).await;
    assert_fields(&request, json!({"action": "files.write", "namespace": "dev", "session": "s1"}));
    assert_eq!(request["arguments"].to_string(), canonical);

    gate.admin.approve(&request).await.expect(200);
    let forwarded = wait_for("the call is forwarded", async || {
        let line = host.read_line().await;
        (!line.contains("notifications/progress")).then_some(line)
    })
    .await;
    assert_eq!(forwarded, call_with(canonical));
}

#[tokio::test]
async fn the_servers_final_response_is_reported_as_the_outcome() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    // A double cannot represent this id, so the proxy has to match responses on its exact digits.
    let id = 9_007_199_254_740_993;

    for (result, outcome) in [
        (json!({"resultType": "input_required"}), None),
        (json!({"task": {"taskId": "1"}}), None),
        (json!({"content": [], "isError": true}), Some("failed")),
        (json!({"content": [], "resultType": "complete"}), Some("succeeded")),
    ] {
        host.send(tool_call(id, "write")).await;
        let [request] = gate.wait_for_pending().await;
        gate.admin.approve(&request).await.expect(200);
        assert_eq!(host.read_json().await, tool_call(id, "write"));

        let response = json!({"id": id, "result": result});
        host.send(&response).await;
        assert_eq!(host.read_json().await, response);
        if let Some(outcome) = outcome {
            let is_reported = async || gate.admin.show(&request).await["outcome"]["state"] == outcome;
            wait_until("the outcome is reported", is_reported).await;
        }
    }

    // Only once the proxy has exited is it certain that it reported nothing for the first two.
    drop(host.proxy.stdin.take());
    assert_eq!(host.read_line().await, "");
    assert!(host.proxy.wait().await.unwrap().success());
    let requests = gate.requests("consumed").await;
    let outcomes: Vec<_> = requests.iter().map(|request| &request["outcome"]["state"]).collect();
    assert_eq!(outcomes, ["unknown", "unknown", "failed", "succeeded"]);
}

#[tokio::test]
async fn a_refusal_has_the_form_that_the_calls_protocol_version_and_kind_require() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    let mut wipe = tool_call(1, "wipe");

    host.send(&wipe).await;
    assert_eq!(host.expect_tool_error(1, "Never wipe").await.get("resultType"), None);

    wipe["params"]["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    host.send(&wipe).await;
    assert_eq!(host.expect_tool_error(1, "Never wipe").await["resultType"], "complete");

    wipe["params"]["task"] = json!({"ttl": 1000});
    host.send(&wipe).await;
    assert_contains(&string(&host.read_json().await["error"]["message"]), "Never wipe");

    // An allowed call with the same extra fields is forwarded with them.
    let mut read = wipe;
    read["params"]["name"] = "read".into();
    host.send(&read).await;
    assert_eq!(host.read_json().await, read);
}

#[tokio::test]
async fn a_call_with_the_id_of_an_unanswered_call_is_refused() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    host.send(tool_call(1, "read")).await;
    assert_eq!(host.read_json().await, tool_call(1, "read"));

    host.send(tool_call(1, "read")).await;

    host.expect_tool_error(1, "the same id").await;
}

#[tokio::test]
async fn a_cancelled_call_is_not_forwarded_and_its_retry_uses_the_approval() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    host.send(tool_call(1, "write")).await;
    let [request] = gate.wait_for_pending().await;

    host.send(cancellation(1)).await;
    host.expect_nothing_forwarded().await;
    gate.admin.approve(&request).await.expect(200);
    host.expect_nothing_forwarded().await;

    host.send(tool_call(2, "write")).await;
    assert_eq!(host.read_json().await, tool_call(2, "write"));
    assert_eq!(gate.admin.show(&request).await["status"], "consumed");

    // Once the server has the call, a cancellation is the server's business.
    host.send(cancellation(2)).await;
    assert_eq!(host.read_json().await, cancellation(2));
}

/// Runs a proxy whose host sends `input` and then closes its end. The server is not plain `cat`: it also
/// prints any credential that it inherited, and exits with 3.
async fn run_with_input(gate: &Gate, input: String) -> Finished {
    let command =
        gate.command("mcp-proxy --name files --wait 1h -- sh -c 'env | grep ^COUNTERSIGN_; cat; exit 3'");
    Process::spawn_with_input(command, input).wait().await
}

#[tokio::test]
async fn when_the_host_closes_its_input_allowed_calls_finish_and_waiting_calls_are_refused() {
    let gate = Gate::start().await;

    let finished =
        run_with_input(&gate, format!("{}\n{}", tool_call(1, "write"), tool_call(2, "read"))).await;

    let mut messages: Vec<Value> =
        finished.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    messages.sort_by_key(|message| message["id"].as_u64());
    assert_eq!(finished.status, Some(3), "{finished:?}");
    assert_eq!(messages.len(), 2, "{finished:?}");
    assert_eq!(messages[0]["result"]["isError"], true);
    assert_eq!(messages[1], tool_call(2, "read"));
}

#[tokio::test]
async fn a_request_is_resumed_only_for_the_same_server_command() {
    let gate = Gate::start().await;
    let call = tool_call(1, "write");
    run_with_input(&gate, call.to_string()).await;
    let [request] = gate.wait_for_pending().await;
    gate.admin.approve(&request).await.expect(200);

    // This server has the same name but another command, so its call needs a new request.
    let mut other_host = Host::start(&gate, "");
    other_host.send(&call).await;
    gate.wait_for_pending::<1>().await;

    assert_eq!(run_with_input(&gate, call.to_string()).await.stdout.trim_end(), call.to_string());
    other_host.expect_nothing_forwarded().await;
}

#[tokio::test]
async fn the_proxy_exits_when_its_server_exits_or_cannot_be_started() {
    let gate = Gate::start().await;

    for (arguments, status, cause) in [
        ("-- sh -c 'echo gone >&2; exit 9'", 9, "gone"),
        ("-- absent-server", 1, "cannot start absent-server"),
        ("--profile absent -- cat", 1, "no profile named absent"),
    ] {
        let mut command = gate.command(&format!("mcp-proxy {arguments}"));
        command.stdin(Stdio::piped());
        Process::run(command).await.expect_exit(status, cause);
    }
}

#[tokio::test]
async fn the_proxy_exits_on_a_line_longer_than_64_mib() {
    let gate = Gate::start().await;

    let proxy = Process::spawn_with_input(gate.command("mcp-proxy -- cat"), vec![b' '; (64 << 20) + 1]);

    proxy.wait().await.expect_exit(1, "over 64 MiB");
}

#[tokio::test]
async fn a_decision_remembered_for_the_session_ends_with_the_proxy() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    host.send(tool_call(1, "write")).await;
    let [request] = gate.wait_for_pending().await;
    gate.admin.vote(&request, json!({"decision": "approve", "remember": "session"})).await.expect(200);
    assert_eq!(host.read_json().await, tool_call(1, "write"));
    host.send(tool_call(2, "write")).await;
    assert_eq!(host.read_json().await, tool_call(2, "write"));

    let mut next_host = Host::start(&gate, "--wait 1s");
    next_host.send(tool_call(1, "write")).await;

    next_host.expect_tool_error(1, "still pending").await;
}

#[tokio::test]
async fn the_servers_progress_continues_above_the_proxys_own() {
    let gate = Gate::start().await;
    let mut host = Host::start(&gate, "");
    let mut call = tool_call(1, "write");
    call["params"]["_meta"] = json!({"progressToken": "t"});
    host.send(&call).await;
    let [request] = gate.wait_for_pending().await;
    gate.admin.approve(&request).await.expect(200);

    let mut seen = Vec::new();
    while let Some(progress) = host.read_json().await["params"]["progress"].as_f64() {
        seen.push(progress);
    }
    assert!(!seen.is_empty());
    for progress in [0, 1] {
        let params = json!({"progressToken": "t", "progress": progress});
        host.send(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})).await;
        seen.push(host.read_json().await["params"]["progress"].as_f64().unwrap());
    }

    assert!(seen.is_sorted_by(|earlier, later| earlier < later), "{seen:?}");
    assert_eq!(seen.last(), Some(&1.0));
}

#[tokio::test]
async fn no_process_of_the_server_outlives_the_proxy_or_the_host() {
    let gate = Gate::start().await;

    for kills_proxy in [true, false] {
        // The server ignores both its input and SIGTERM, and so does its child.
        let server = r#"sh -c 'trap "" TERM; sh -c "echo \$\$; exec sleep 600" & wait'"#;
        let mut host = Host::start_with_server(&gate, "", server);
        let child = host.read_line().await;

        if kills_proxy {
            host.proxy.kill().await.unwrap();
        } else {
            drop(host.proxy.stdin.take());
        }

        let has_ended = async || {
            // An orphan stays a zombie until something reaps it.
            let stat = std::fs::read_to_string(format!("/proc/{child}/stat"));
            stat.ok().is_none_or(|stat| stat.contains(") Z "))
        };
        wait_until("the server's child has ended", has_ended).await;
    }
}

#[tokio::test]
async fn a_call_is_not_submitted_if_the_server_fails_to_list_its_tools() {
    let gate = Gate::start().await;
    let failing = r#"sed -u 's/"method":.*/"error":{"code":-32603,"message":"out of order"}}/'"#;

    for (server, cause) in [(failing, "out of order"), ("sed -n ''", "in time")] {
        let mut host = Host::start_with_server(&gate, "--wait 2s", server);
        host.send(tool_call(1, "read")).await;
        host.expect_tool_error(1, cause).await;
    }
    assert!(gate.requests("consumed").await.is_empty());
}
