//! The A2A endpoint, called with plain JSON-RPC. `tests/interop` tests it with the official client.
//!
//! An A2A task is a request. The agent consumes it by sending a message that has an `attempt`, and gets the
//! receipt as the task's artifact.

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::harness::*;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const INTERNAL_ERROR: i64 = -32603;
const TASK_NOT_FOUND: i64 = -32001;
const PUSH_NOT_SUPPORTED: i64 = -32003;
const UNSUPPORTED_OPERATION: i64 = -32004;
const CONTENT_TYPE_NOT_SUPPORTED: i64 = -32005;
const VERSION_NOT_SUPPORTED: i64 = -32009;

const GET_UNKNOWN_TASK: &str =
    r#"{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "none"}}"#;

fn build_post(client: &ApiClient, path: &str, body: &str) -> RequestBuilder {
    http_client().post(format!("{}{path}", client.url)).bearer_auth(&client.api_key).body(body.to_owned())
}

fn build_rpc(client: &ApiClient, method: &str, params: &Value) -> RequestBuilder {
    let body = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
    build_post(client, "/a2a", &body.to_string()).header("a2a-version", "1.0")
}

async fn rpc(client: &ApiClient, method: &str, params: &Value) -> Reply {
    let reply = send(build_rpc(client, method, params)).await;
    assert_fields(&reply.json, json!({"jsonrpc": "2.0", "id": 7}));
    reply
}

async fn streaming_rpc(client: &ApiClient, method: &str, params: &Value) -> EventStream {
    EventStream::new(build_rpc(client, method, params).send().await.unwrap())
}

async fn next_result(stream: &mut EventStream) -> Value {
    stream.next().await.expect("the stream ended").data["result"].take()
}

/// The parameters of a `SendMessage` that returns without waiting for a decision.
fn message(id: &str, data: Value) -> Value {
    let message = json!({"messageId": id, "role": "ROLE_USER", "parts": [{"data": data}]});
    json!({"message": message, "configuration": {"returnImmediately": true}})
}

/// The parameters of a `SendMessage` that continues an existing task.
fn follow_up(task: &Value, data: Value) -> Value {
    let mut params = message("a follow-up", data);
    params["message"]["taskId"] = task["id"].clone();
    params
}

/// Sends a message that must succeed, and returns its task.
async fn send_message(client: &ApiClient, params: &Value) -> Value {
    let mut response = rpc(client, "SendMessage", params).await.expect(200);
    assert_eq!(response["error"], Value::Null);
    response["result"]["task"].take()
}

async fn get_task(client: &ApiClient, task: &Value) -> Value {
    rpc(client, "GetTask", &json!({"id": task["id"]})).await.expect(200)["result"].take()
}

#[track_caller]
fn assert_task(task: &Value, state: &str, artifact_count: usize) {
    assert_eq!(task["status"]["state"], format!("TASK_STATE_{state}"), "{task}");
    assert_eq!(array(&task["artifacts"]).len(), artifact_count, "{task}");
}

/// Asserts the HTTP status, the JSON-RPC error code, and the error code that the HTTP API would give.
#[track_caller]
fn assert_error(reply: Reply, status: u16, rpc_code: i64, api_code: &str) {
    let error = &reply.expect(status)["error"];
    assert_eq!(error["code"], rpc_code, "{error}");
    assert_eq!(error["data"][0]["metadata"]["code"], api_code, "{error}");
}

async fn approve(admin: &ApiClient, task: &Value) {
    admin.approve(&admin.show(task).await).await.expect(200);
}

fn refund(attempt: Option<&str>) -> Value {
    json!({"action": "refund", "arguments": [u64::MAX], "attempt": attempt})
}

fn deploy_with_attempt() -> Value {
    json!({"action": "deploy", "attempt": "a1"})
}

#[tokio::test]
async fn a_task_is_working_until_it_is_approved_and_then_requires_input() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let task = send_message(&bot, &message("m1", refund(None))).await;
    assert_task(&task, "WORKING", 0);
    assert_eq!(admin.show(&task).await["arguments"], json!([u64::MAX]));
    let too_early = rpc(&bot, "SendMessage", &follow_up(&task, refund(Some("a1")))).await;
    assert_error(too_early, 200, UNSUPPORTED_OPERATION, "not_approved");

    let mut stream = streaming_rpc(&bot, "SubscribeToTask", &json!({"id": task["id"]})).await;
    assert_eq!(next_result(&mut stream).await["task"], task);
    approve(&admin, &task).await;

    assert_eq!(
        next_result(&mut stream).await["statusUpdate"]["status"]["state"],
        "TASK_STATE_INPUT_REQUIRED"
    );
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn reading_a_task_neither_consumes_it_nor_reveals_its_receipt() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let submit = message("m1", refund(None));
    let task = send_message(&bot, &submit).await;
    let assert_reads_as = async |state| {
        for read in
            [get_task(&bot, &task).await, get_task(&admin, &task).await, send_message(&bot, &submit).await]
        {
            assert_eq!(read["id"], task["id"]);
            assert_task(&read, state, 0);
        }
    };

    approve(&admin, &task).await;
    assert_reads_as("INPUT_REQUIRED").await;

    assert_task(&send_message(&bot, &follow_up(&task, refund(Some("a1")))).await, "COMPLETED", 1);
    assert_reads_as("COMPLETED").await;
    assert_eq!(admin.count_requests().await, 1);
}

#[tokio::test]
async fn only_one_attempt_by_the_requester_with_the_approved_call_gets_the_receipt() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let other_agent = admin.create_principal("other", "agent").await;
    let task = send_message(&bot, &message("m1", refund(None))).await;
    approve(&admin, &task).await;
    let consume = follow_up(&task, refund(Some("a1")));
    let with_other_arguments =
        follow_up(&task, json!({"action": "refund", "arguments": [1], "attempt": "a1"}));

    assert_error(rpc(&admin, "SendMessage", &consume).await, 403, INVALID_REQUEST, "forbidden");
    assert_error(rpc(&other_agent, "SendMessage", &consume).await, 200, TASK_NOT_FOUND, "not_found");
    assert_error(
        rpc(&bot, "SendMessage", &with_other_arguments).await,
        200,
        INVALID_PARAMS,
        "digest_mismatch",
    );
    assert_eq!(admin.show(&task).await["status"], "approved");

    let released = send_message(&bot, &consume).await;
    assert_task(&released, "COMPLETED", 1);
    assert_eq!(send_message(&bot, &consume).await, released);

    for second_attempt in [follow_up(&task, refund(Some("a2"))), message("m1", refund(Some("a2")))] {
        assert_error(
            rpc(&bot, "SendMessage", &second_attempt).await,
            200,
            UNSUPPORTED_OPERATION,
            "already_consumed",
        );
    }
    assert_eq!(admin.count_requests().await, 1);
}

#[tokio::test]
async fn two_agents_can_use_the_same_message_id() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let other_agent = admin.create_principal("other", "agent").await;
    let submit = message("m1", refund(Some("a1")));

    assert_ne!(send_message(&bot, &submit).await["id"], send_message(&other_agent, &submit).await["id"]);
    assert_eq!(admin.count_requests().await, 2);
}

#[tokio::test]
async fn a_waiting_message_can_be_sent_again_after_a_restart_to_get_its_receipt() {
    let Fixture { mut node, admin, bot, .. } = Fixture::start().await;
    let waiting_submit = merged(&message("m1", deploy_with_attempt()), json!({"configuration": {}}));
    let mut interrupted = streaming_rpc(&bot, "SendStreamingMessage", &waiting_submit).await;
    let task = next_result(&mut interrupted).await["task"].take();

    node.restart().await;
    let last_frame = interrupted.next().await.unwrap();
    assert_eq!(last_frame.data["error"]["data"][0]["metadata"]["code"], "unavailable");

    let mut stream = streaming_rpc(&bot, "SendStreamingMessage", &waiting_submit).await;
    assert_eq!(next_result(&mut stream).await["task"], task);
    let (released, ()) = tokio::join!(send_message(&bot, &waiting_submit), approve(&admin, &task));

    assert_task(&released, "COMPLETED", 1);
    assert_eq!(next_result(&mut stream).await["artifactUpdate"]["artifact"], released["artifacts"][0]);
    assert_eq!(next_result(&mut stream).await["statusUpdate"]["status"], released["status"]);
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn an_approval_to_simulate_gives_a_receipt_only_for_a_simulation() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let submit = message("m1", deploy_with_attempt());
    let task = send_message(&bot, &submit).await;
    admin.vote(&task, json!({"decision": "approve_simulate"})).await.expect(200);

    let task = send_message(&bot, &submit).await;
    assert_task(&task, "INPUT_REQUIRED", 0);
    assert_eq!(task["metadata"]["effective_mode"], "simulate");

    let simulate = follow_up(&task, json!({"action": "deploy", "attempt": "a1", "mode": "simulate"}));
    let released = send_message(&bot, &simulate).await;
    assert_eq!(released["artifacts"][0]["parts"][0]["data"]["mode"], "simulate");
}

#[tokio::test]
async fn a_task_returns_to_working_when_a_stricter_policy_voids_its_approval() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let submit = message("m1", deploy_with_attempt());
    approve(&admin, &send_message(&bot, &submit).await).await;

    admin.set_policy(TWO_VOTES_POLICY).await;

    assert_task(&send_message(&bot, &submit).await, "WORKING", 0);
}

#[tokio::test]
async fn a_task_fails_when_its_request_expires() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let mut waiting_submit = message("m1", json!({"action": "deploy", "attempt": "a1", "ttl": 1}));
    waiting_submit["configuration"] = Value::Null;

    assert_task(&send_message(&bot, &waiting_submit).await, "FAILED", 0);
}

#[tokio::test]
async fn only_version_1_0_of_the_protocol_is_served() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;

    for (path, code) in [
        ("/a2a", VERSION_NOT_SUPPORTED),
        ("/a2a?A2A-Version=", VERSION_NOT_SUPPORTED),
        ("/a2a?A2A-Version=0.3", VERSION_NOT_SUPPORTED),
        ("/a2a?A2A-Version=1.1", VERSION_NOT_SUPPORTED),
        ("/a2a?A2A-Version=1.0", TASK_NOT_FOUND),
        ("/a2a?A2A-Version=1.0.1", TASK_NOT_FOUND),
    ] {
        let response = send(build_post(&bot, path, GET_UNKNOWN_TASK)).await.expect(200);
        assert_eq!(response["error"]["code"], code, "{path}");
    }
}

#[tokio::test]
async fn a_body_that_is_not_a_single_json_rpc_request_is_refused() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;

    for (body, code) in [
        ("{".to_owned(), PARSE_ERROR),
        (format!("[{GET_UNKNOWN_TASK}]"), INVALID_REQUEST),
        (GET_UNKNOWN_TASK.replace("2.0", "1.0"), INVALID_REQUEST),
        (GET_UNKNOWN_TASK.replace("\"id\": 1,", ""), INVALID_REQUEST),
        (GET_UNKNOWN_TASK.replace("1,", "{},"), INVALID_REQUEST),
    ] {
        let response = send(build_post(&bot, "/a2a", &body)).await.expect(200);
        assert_eq!(response["error"]["code"], code, "{body}");
    }
}

#[tokio::test]
async fn an_unknown_api_key_gets_an_http_401() {
    let node = Node::start().await;
    let client = ApiClient::new(&node.url, "no key");

    send(build_rpc(&client, "GetTask", &json!({}))).await.expect_error(401, "unauthenticated");
}

#[tokio::test]
async fn an_invalid_call_gets_the_protocols_error_code_and_creates_no_request() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    let submit = message("m1", deploy());
    let task = send_message(&bot, &submit).await;
    let submit_with = |pointer: &str, field: &str, value: Value| {
        let mut params = submit.clone();
        params.pointer_mut(pointer).unwrap()[field] = value;
        params
    };
    let mut in_other_context = follow_up(&task, deploy_with_attempt());
    in_other_context["message"]["contextId"] = "another".into();

    for (method, params, code) in [
        ("message/send", submit.clone(), METHOD_NOT_FOUND),
        ("ListTasks", json!({"pageSize": 101}), INVALID_PARAMS),
        ("ListTasks", json!({"pageToken": "x"}), INVALID_PARAMS),
        ("ListTasks", json!({"status": "done"}), INVALID_PARAMS),
        ("CreateTaskPushNotificationConfig", json!({}), PUSH_NOT_SUPPORTED),
        ("GetTask", Value::Null, INVALID_PARAMS),
        ("SendMessage", message("m1", json!({"action": "another"})), INVALID_PARAMS),
        ("SendMessage", message("m2", json!({"action": "deploy", "argumnets": {}})), INVALID_PARAMS),
        ("SendMessage", message("", deploy()), INVALID_PARAMS),
        ("SendMessage", in_other_context, INVALID_PARAMS),
        ("SendMessage", submit_with("", "tenant", "another".into()), INVALID_PARAMS),
        (
            "SendMessage",
            submit_with("/message", "parts", json!([{"text": "may I deploy?"}])),
            CONTENT_TYPE_NOT_SUPPORTED,
        ),
        ("SendMessage", submit_with("/message", "taskId", "none".into()), TASK_NOT_FOUND),
        (
            "SendMessage",
            submit_with("/configuration", "taskPushNotificationConfig", json!({})),
            PUSH_NOT_SUPPORTED,
        ),
    ] {
        let response = rpc(&bot, method, &params).await.expect(200);
        assert_eq!(response["error"]["code"], code, "{method} {params}");
    }
    assert_eq!(admin.count_requests().await, 1);
}

#[tokio::test]
async fn an_unknown_field_of_a_message_is_ignored() {
    let Fixture { bot, node: _node, .. } = Fixture::start().await;
    let mut submit = message("m1", deploy());
    let task = send_message(&bot, &submit).await;

    submit["message"]["aFieldOfALaterVersion"] = true.into();

    assert_eq!(send_message(&bot, &submit).await, task);
}

#[tokio::test]
async fn an_exceeded_quota_gets_an_http_429_with_retry_after() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    send_message(&bot, &message("m1", deploy())).await;
    admin.put("/tenants/default", json!({"quotas": {"pending": 1}})).await.expect(200);

    let reply = rpc(&bot, "SendMessage", &message("m2", deploy())).await;

    assert!(reply.headers.contains_key("retry-after"));
    assert_error(reply, 429, INTERNAL_ERROR, "quota_exceeded");
    assert_eq!(admin.count_requests().await, 1);
}

#[tokio::test]
async fn an_erased_task_says_so_and_gives_no_receipt() {
    let Fixture { admin, bot, node: _node, .. } = Fixture::start().await;
    admin.set_policy(ALLOW_ALL_POLICY).await;
    let params = message("m1", refund(Some("a1")));
    let task = send_message(&bot, &params).await;
    assert_task(&task, "COMPLETED", 1);

    admin.post_signed(&request_path(&task, "/erase"), json!({})).await.expect(200);

    let erased = get_task(&bot, &task).await;
    assert_task(&erased, "COMPLETED", 0);
    assert_contains(&erased["status"]["message"].to_string(), "erased");
    for retry in [params, follow_up(&task, refund(Some("a1")))] {
        assert_error(rpc(&bot, "SendMessage", &retry).await, 200, UNSUPPORTED_OPERATION, "erased");
    }
}
