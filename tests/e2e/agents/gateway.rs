//! `countersign mcp-proxy --listen`, which serves hosts over HTTP. The interop tests use real hosts and servers.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::Gate;
use crate::harness::*;

/// A server that answers each request with its method and parameters, and appends its input to a file.
const SERVER: &str =
    r#"sh -c 'tee -a input | sed -un "/\"id\"/s/\"method\":\(.*\)}$/\"result\":{\"method\":\1}}/p"'"#;

struct Gateway {
    port: Port,
    _process: Process,
}

impl Gateway {
    async fn start(gate: &Gate, flags: &str) -> Self {
        let port = Port::reserve();
        let arguments = format!("mcp-proxy --name files --listen {} {flags} -- {SERVER}", port.address());
        let mut process = Process::spawn(gate.command(&arguments));
        process.wait_for_output("Listening at").await;
        Self { port, _process: process }
    }

    fn request(&self, method: Method, caller: &ApiClient) -> RequestBuilder {
        http_client().request(method, format!("{}/mcp", self.port.url())).bearer_auth(&caller.api_key)
    }

    fn post(&self, caller: &ApiClient, method: &str, params: Value) -> RequestBuilder {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
        self.request(Method::POST, caller).body(body)
    }

    fn initialize(&self, caller: &ApiClient) -> RequestBuilder {
        self.post(caller, "initialize", json!({}))
    }

    async fn open_session(&self, caller: &ApiClient) -> String {
        let reply = send(self.initialize(caller)).await;
        reply.headers["mcp-session-id"].to_str().unwrap().into()
    }

    async fn call(&self, caller: &ApiClient, session: &str, params: Value) -> Reply {
        send(self.post(caller, "tools/call", params).header("mcp-session-id", session)).await
    }
}

fn expect_refusal(reply: Reply, status: u16, reason: &str) {
    assert_contains(&string(&reply.expect(status)["error"]["message"]), reason);
}

#[tokio::test]
async fn only_an_agent_of_the_tenant_and_namespace_reaches_the_server() {
    let gate = Gate::start().await;
    let gateway = Gateway::start(&gate, "--namespace eu").await;
    let other_owner = gate.admin.create_tenant("other", json!({})).await;
    gate.admin.put("/principals/us", json!({"roles": ["agent"], "namespaces": ["us"]})).await.expect(201);

    for (caller, status, reason) in [
        (ApiClient::new("", "unknown"), 401, "API key"),
        (other_owner.create_principal("bot", "agent").await, 403, "not of the tenant"),
        (gate.admin.create_principal("ann", "approver").await, 403, "lacks the role agent"),
        (gate.admin.issue_credential("us").await, 403, "may not act in the namespace eu"),
    ] {
        expect_refusal(send(gateway.initialize(&caller)).await, status, reason);
    }
    let anonymous = http_client().post(format!("{}/mcp", gateway.port.url())).body("{}");
    expect_refusal(send(anonymous).await, 401, "Bearer KEY");
    assert!(!gate.node.path("input").exists(), "a server was started");

    assert_eq!(send(gateway.initialize(&gate.bot)).await.expect(200)["result"]["method"], "initialize");
}

#[tokio::test]
async fn a_revoked_key_loses_its_session_and_its_stream() {
    let gate = Gate::start().await;
    let gateway = Gateway::start(&gate, "").await;
    let session = gateway.open_session(&gate.bot).await;
    let listen = gateway.request(Method::GET, &gate.bot).header("mcp-session-id", &session);
    let mut stream = EventStream::new(listen.send().await.unwrap().error_for_status().unwrap());

    gate.admin.delete(&gate.bot.credential_path().await).await;

    let ping = gateway.post(&gate.bot, "ping", json!({})).header("mcp-session-id", &session);
    send(ping).await.expect(401);
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_web_page_is_refused_unless_its_origin_is_allowed() {
    let gate = Gate::start().await;
    let gateway = Gateway::start(&gate, "--allow-origin https://app.example/").await;

    for (origin, status) in [("https://app.example", 200), ("https://app.example.net", 403), ("null", 403)] {
        send(gateway.initialize(&gate.bot).header("origin", origin)).await.expect(status);
    }
}

#[tokio::test]
async fn callers_share_neither_a_session_nor_an_approval() {
    let gate = Gate::start().await;
    let gateway = Gateway::start(&gate, "--wait 1s").await;
    let other = gate.admin.create_principal("other", "agent").await;
    let session = gateway.open_session(&gate.bot).await;
    let write = json!({"name": "write", "arguments": {"a": 1}});

    gateway.call(&gate.bot, &session, write.clone()).await.expect(200);
    let [request] = gate.wait_for_pending().await;
    gate.admin.vote(&request, json!({"decision": "approve", "remember": "session"})).await.expect(200);

    expect_refusal(gateway.call(&other, &session, write.clone()).await, 404, "no such session");
    let refused = gateway.call(&other, &gateway.open_session(&other).await, write.clone()).await;
    assert_contains(&refused.text, "still pending");

    // The first call uses the approval, and the second the remembered decision, which no other session has.
    for _ in 0..2 {
        let result = gateway.call(&gate.bot, &session, write.clone()).await.expect(200);
        assert_eq!(result["result"]["params"], write);
    }
    let refused = gateway.call(&gate.bot, &gateway.open_session(&gate.bot).await, write).await;
    assert_contains(&refused.text, "still pending");
    assert_eq!(String::from_utf8(gate.node.read("input")).unwrap().matches("tools/call").count(), 2);
}

#[tokio::test]
async fn a_caller_cannot_choose_what_its_call_is_judged_as() {
    let gate = Gate::start().await;
    let gateway = Gateway::start(&gate, "").await;
    let session = gateway.open_session(&gate.bot).await;
    let claims = json!({"action": "x", "mode": "simulate", "namespace": "x", "context": {"server": "x"}});
    let params = merged(&claims, json!({"name": "read", "_meta": claims}));

    let call = gateway.post(&gate.bot, "tools/call", params).header("mcp-session-id", session);
    send(call.header("x-agent-id", "admin")).await.expect(200);

    let request = gate.admin.show(&gate.requests("consumed").await[0]).await;
    let judged =
        json!({"action": "files.read", "agent_id": "bot", "namespace": "default", "mode": "execute"});
    assert_fields(&request, merged(&judged, json!({"context": {"server": "sh"}})));
}

#[tokio::test]
async fn a_message_that_could_hide_a_tool_call_is_refused() {
    let gate = Gate::start().await;
    let gateway = Gateway::start(&gate, "").await;
    let sessionless = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});

    let batch = gateway.request(Method::POST, &gate.bot).body(r#"[{"id":1,"method":"ping"}]"#);
    expect_refusal(send(batch).await, 400, "no batch");

    let read = gateway.post(&gate.bot, "tools/call", json!({"name": "read", "_meta": sessionless}));
    expect_refusal(send(read.header("mcp-name", "wipe")).await, 400, "does not match the body");
}

#[tokio::test]
async fn a_set_up_that_would_expose_a_credential_is_refused() {
    let gate = Gate::start().await;

    for (flags, cause) in [
        ("--listen 0.0.0.0:0 -- cat", "--tls-cert"),
        ("--url http://mcp.example/mcp --header 'Authorization: Bearer x'", "https"),
        ("--url http://127.0.0.1:1/mcp --header 'Authorization: Bearer ${ABSENT}'", "ABSENT is not set"),
    ] {
        Process::run(gate.command(&format!("mcp-proxy {flags}"))).await.expect_exit(1, cause);
    }
}
