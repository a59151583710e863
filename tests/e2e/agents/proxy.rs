//! `mcp-proxy`, line by line. The server is `cat`, so the host sees exactly what the server was given,
//! and can make it answer by sending the answer.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use super::Gated;
use super::hook::feed;
use crate::harness::{DEADLINE, eventually, text};

const PING: &str = r#"{"jsonrpc":"2.0","id":"ping","method":"ping"}"#;

struct Host {
    proxy: Child,
    output: BufReader<ChildStdout>,
}

impl Host {
    fn of(gated: &Gated, flags: &str) -> Self {
        let mut command = Command::from(gated.command(&format!("mcp-proxy --name files {flags} -- cat")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut proxy = command.spawn().unwrap();
        Self { output: BufReader::new(proxy.stdout.take().unwrap()), proxy }
    }

    async fn send(&mut self, line: impl ToString) {
        self.proxy.stdin.as_mut().unwrap().write_all((line.to_string() + "\n").as_bytes()).await.unwrap();
    }

    /// Empty once the proxy has ended.
    async fn line(&mut self) -> String {
        let mut line = String::new();
        tokio::time::timeout(DEADLINE, self.output.read_line(&mut line)).await.unwrap().unwrap();
        line.trim_end_matches('\n').into()
    }

    async fn json(&mut self) -> Value {
        serde_json::from_str(&self.line().await).unwrap()
    }

    /// The server has been given nothing else, and the proxy has read all that was sent.
    async fn quiet(&mut self) {
        self.send(PING).await;
        assert_eq!(self.line().await, PING);
    }

    /// The next line must be the tool error for `id`.
    async fn refused(&mut self, id: u64, reason: &str) -> Value {
        let reply = self.json().await;
        assert!(reply["id"] == id && reply["result"]["isError"] == true, "{reply}");
        assert!(text(&reply["result"]["content"][0]["text"]).contains(reason), "{reply}");
        reply["result"].clone()
    }
}

fn call(id: u64, tool: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": {"a": 1}}})
}

fn cancel(id: u64) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

#[tokio::test]
async fn all_but_a_tool_call_passes_byte_for_byte_with_no_node() {
    let mut gated = Gated::start().await;
    gated.node.kill();
    let mut host = Host::of(&gated, "--wait 1s");
    for line in [
        r#" { "method" : "x/y", "id":184467440737095516170, "params":{"b":1.50,"a":"\u00e9\ud800","a":2}, "z":0 }"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{"method":"tools/call"}}"#,
        r#"[{"jsonrpc":"2.0","id":2,"method":"ping"},{"jsonrpc":"2.0","method":"notifications/initialized"}]"#,
        &format!("{PING}\r"),
        &cancel(7).to_string(),
        &json!({"id": 3, "result": "x".repeat(40_000)}).to_string(),
    ] {
        host.send(line).await;
        assert_eq!(host.line().await, line);
    }
    host.send(call(4, "read")).await;
    host.refused(4, "no node answered").await;
    host.quiet().await;
}

#[tokio::test]
async fn a_line_that_could_hide_a_call_does_not_pass() {
    let gated = Gated::start().await;
    let mut host = Host::of(&gated, "");
    let read =
        |arguments| format!(r#"{{"id":1,"method":"tools/call","params":{{"name":"read",{arguments}}}}}"#);
    for (line, cause) in [
        (r#"{"id":1,"method":"tools/call","params":{"name":"wipe"},}"#, "not JSON"),
        (&format!("{PING}{}", call(1, "wipe")), "not JSON"),
        (r#"{"id":1,"method":"ping","\u006dethod":"tools/call","params":{"name":"wipe"}}"#, "repeated"),
        (r#"{"id":1,"method":"ping","Method":"tools/call","params":{"name":"wipe"}}"#, "misspelled"),
        (r#"{"id":1,"method":"Tools/Call ","params":{"name":"wipe"}}"#, "must be spelled"),
        (r#"{"id":1,"method":["tools/call"],"params":{"name":"wipe"}}"#, "must be a string"),
        (r#"{"id":null,"method":"tools/call","params":{"name":"read"}}"#, "string or a number"),
        (r#"{"id":1,"method":"tools/call","params":["wipe"]}"#, "JSON object"),
        (&read(r#""name":"wipe""#), "repeated"),
        (&read(r#""argumentſ":{"path":"/"}"#), "misspelled"),
        (&read(r#""arguments":{"path":"a","path":"/"}"#), "repeated"),
        (&read(r#""arguments":{"n":18446744073709551617}"#), "lose digits"),
        (&format!("[{PING},{}]", call(1, "read")), "in a batch"),
        (&format!("[[{}]]", call(1, "read")), "JSON object"),
    ] {
        host.send(line).await;
        let reply = host.line().await;
        assert!(reply.contains(r#""error":{"code":-32"#) && reply.contains(cause), "{line}: {reply}");
    }
    host.send(r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"read"}}"#).await;
    host.quiet().await;

    host.send(format!("{{\"id\":1,\"result\":\r{}\r}}", call(1, "wipe"))).await;
    assert_eq!(host.line().await, format!("{{\"id\":1,\"result\": {} }}", call(1, "wipe")));
    host.send(r#"{"id":2,"method":"tools\/c\u0061ll","params":{"name":"wipe"}}"#).await;
    host.refused(2, "Never wipe").await;
    assert_eq!(gated.requests("consumed").await, [] as [Value; 0]);
}

#[tokio::test]
async fn the_server_gets_the_call_that_was_approved_and_its_answer_is_the_outcome() {
    let gated = Gated::start().await;
    let mut host = Host::of(&gated, "--namespace dev --session s1");
    let line = |arguments: &str| {
        let params = format!(r#"{{"name":"write","arguments":{arguments},"_meta":{{"progressToken":"t"}}}}"#);
        format!(r#"{{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":{params}}}"#)
    };
    let approved = r#"{"f":9007199254740992,"n":18446744073709551615}"#;
    for (answer, outcome) in [
        (json!({"resultType": "input_required"}), "unknown"),
        (json!({"task": {"taskId": "1"}}), "unknown"),
        (json!({"content": [], "isError": true}), "failed"),
        (json!({"content": [], "resultType": "complete"}), "succeeded"),
    ] {
        host.send(line(r#"{"n": 18446744073709551615, "f": 9007199254740993.0}"#)).await;
        let ([request], notice) = (gated.pending().await, host.json().await);
        assert_eq!([&notice["method"], &notice["params"]["progressToken"]], ["notifications/progress", "t"]);
        assert!(text(&notice["params"]["message"]).ends_with(&text(&request["id"])), "{notice}");
        let shown = gated.admin.show(&request).await;
        assert_eq!(
            ["action", "namespace", "session"].map(|field| &shown[field]),
            ["files.write", "dev", "s1"]
        );
        assert_eq!(shown["arguments"].to_string(), approved);

        gated.admin.approve(&request).await.expect(200);
        let forwarded =
            async || Some(host.line().await).filter(|line| !line.contains("notifications/progress"));
        assert_eq!(eventually("the call is forwarded", forwarded).await, line(approved));
        let answer = json!({"id": 9007199254740993_u64, "result": answer});
        host.send(&answer).await;
        assert_eq!(host.json().await, answer);
        let reported =
            async || (gated.admin.show(&request).await["outcome"]["state"] == outcome).then_some(());
        eventually("the outcome is reported", reported).await;
    }
    host.proxy.stdin.take();
    assert!(host.line().await.is_empty() && host.proxy.wait().await.unwrap().success());
    let outcomes =
        gated.requests("consumed").await.into_iter().map(|request| text(&request["outcome"]["state"]));
    assert_eq!(outcomes.collect::<Vec<_>>(), ["unknown", "unknown", "failed", "succeeded"]);
}

#[tokio::test]
async fn a_refusal_takes_the_form_that_the_call_expects() {
    let gated = Gated::start().await;
    let (mut host, mut wipe) = (Host::of(&gated, ""), call(1, "wipe"));
    host.send(&wipe).await;
    assert_eq!(host.refused(1, "Never wipe").await.get("resultType"), None);
    wipe["params"]["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    host.send(&wipe).await;
    assert_eq!(host.refused(1, "Never wipe").await["resultType"], "complete");
    wipe["params"]["task"] = json!({"ttl": 1000});
    host.send(&wipe).await;
    assert!(text(&host.json().await["error"]["message"]).contains("Never wipe"));

    wipe["params"]["name"] = "read".into();
    host.send(&wipe).await;
    assert_eq!(host.json().await, wipe);
    host.send(call(1, "read")).await;
    host.refused(1, "the same id").await;
}

#[tokio::test]
async fn a_cancelled_call_does_not_run_and_its_retry_picks_up_the_approval() {
    let gated = Gated::start().await;
    let mut host = Host::of(&gated, "");
    host.send(call(1, "write")).await;
    let [request] = gated.pending().await;
    host.send(cancel(1)).await;
    host.quiet().await;
    gated.admin.approve(&request).await.expect(200);
    host.quiet().await;

    host.send(call(2, "write")).await;
    assert_eq!(host.json().await, call(2, "write"));
    host.send(cancel(2)).await;
    assert_eq!(host.json().await, cancel(2));
    assert_eq!(gated.admin.show(&request).await["status"], "consumed");
}

#[tokio::test]
async fn a_host_that_leaves_gets_what_is_allowed_and_waits_for_nothing() {
    let gated = Gated::start().await;
    let script = "--wait 1h -- sh -c 'env | grep ^COUNTERSIGN_; cat; exit 3'";
    let input = format!("{}\n{}", call(1, "write"), call(2, "read"));
    let ran = feed(gated.command(&format!("mcp-proxy --name files {script}")), input).end().await;
    let mut lines: Vec<Value> = ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.sort_by_key(|line| line["id"].as_u64());
    assert_eq!((ran.status, lines.len(), &lines[1]), (Some(3), 2, &call(2, "read")), "{ran:?}");
    assert_eq!(lines[0]["result"]["isError"], true);

    // Another server of the same name does not pick its request up.
    let [request] = gated.pending().await;
    gated.admin.approve(&request).await.expect(200);
    let mut host = Host::of(&gated, "");
    host.send(call(1, "write")).await;
    gated.pending::<1>().await;
    let ran = feed(gated.command(&format!("mcp-proxy --name files {script}")), call(1, "write").to_string());
    assert_eq!(ran.end().await.out.trim_end(), call(1, "write").to_string());
    host.quiet().await;
}

#[tokio::test]
async fn the_proxy_ends_with_its_server_or_without_one() {
    let gated = Gated::start().await;
    for (line, status, cause) in [
        ("-- sh -c 'echo gone >&2; exit 9'", 9, "gone"),
        ("-- absent-server", 1, "cannot start absent-server"),
        ("--profile absent -- cat", 1, "no profile named absent"),
    ] {
        let mut command = gated.command(&format!("mcp-proxy {line}"));
        command.stdin(Stdio::piped());
        crate::cli::process::Running::start(command).end().await.fails(status, cause);
    }
    feed(gated.command("mcp-proxy -- cat"), vec![b' '; (64 << 20) + 1]).end().await.fails(1, "over 64 MiB");
}
