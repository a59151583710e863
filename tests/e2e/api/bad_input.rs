//! A malformed API call gets an error that names the cause, and changes nothing.

use reqwest::Method;
use serde_json::json;

use crate::harness::*;

const BODY_LIMIT: usize = 1 << 20;

/// A call whose JSON is nested exactly `depth` levels deep.
fn nested_call(depth: usize) -> String {
    format!(r#"{{"action":"a","arguments":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
}

/// A call that is exactly `length` bytes long.
fn sized_call(length: usize) -> String {
    let overhead = r#"{"action":"a","arguments":""}"#.len();
    format!(r#"{{"action":"a","arguments":"{}"}}"#, "x".repeat(length - overhead))
}

async fn submit_raw(client: &ApiClient, body: impl Into<Vec<u8>>) -> Reply {
    send(client.build(Method::POST, "/approvals").body(body.into())).await
}

#[tokio::test]
async fn a_malformed_submit_is_refused_with_its_cause_and_creates_no_request() {
    let node = Node::start().await;
    let admin = node.admin();
    let call_with = |field: &str| format!(r#"{{"action":"a",{field}}}"#);

    for (body, cause) in [
        (String::new(), "action"),
        ("[]".into(), "object"),
        ("action=a".into(), "JSON"),
        (r#"{"action":"a""#.into(), "line 1"),
        (r#"{"action":"a"} {}"#.into(), "trailing"),
        (r#"{"action":""}"#.into(), "action"),
        (r#"{"action":7}"#.into(), "action"),
        (r#"{"action":"Countersign.policy"}"#.into(), "countersign."),
        (json!({"action": "é".repeat(129)}).to_string(), "256"),
        (call_with(r#""action":"b""#), "repeated"),
        (call_with(r#""arguments":[{"k":1,"k":2}]"#), "repeated"),
        (call_with(r#""arguments":18446744073709551617"#), "digits"),
        (call_with(r#""arguments":1e999"#), "range"),
        (call_with(r#""arguments":"\ud800""#), "JSON"),
        (call_with(r#""risk_tier":"low""#), "risk_tier"),
        (call_with(r#""mode":"dry""#), "simulate"),
        (call_with(r#""ttl":0"#), "ttl"),
        (call_with(r#""ttl":"10m""#), "ttl"),
        (call_with(&format!(r#""summary":"{}""#, "x".repeat(4097))), "4096"),
        (nested_call(65), "64"),
        (nested_call(400_000), "64"),
    ] {
        submit_raw(&admin, body).await.expect_error_containing(400, "invalid", cause);
    }
    submit_raw(&admin, b"{\"action\":\"\xff\"}").await.expect_error_containing(400, "invalid", "JSON");
    submit_raw(&admin, sized_call(BODY_LIMIT + 1)).await.expect_error_containing(413, "too_large", "1048576");
    let with_long_key = admin.with_idempotency_key(&"k".repeat(257));
    with_long_key.post("/approvals", deploy()).await.expect_error_containing(
        400,
        "invalid",
        "idempotency-key",
    );

    assert_eq!(admin.count_requests().await, 0);
}

#[tokio::test]
async fn a_submit_exactly_at_each_limit_is_accepted() {
    let node = Node::start().await;
    let longest_fields = json!({"action": "é".repeat(128), "summary": "x".repeat(4096), "ttl": u64::MAX});

    for body in [nested_call(64), sized_call(BODY_LIMIT), longest_fields.to_string()] {
        submit_raw(&node.admin(), body).await.expect(201);
    }
}

#[tokio::test]
async fn a_body_saved_on_windows_is_accepted() {
    let node = Node::start().await;
    submit_raw(&node.admin(), saved_on_windows("{\n\"action\": \"a\"\n}\n")).await.expect(201);
}

#[tokio::test]
async fn only_known_paths_are_served() {
    let node = Node::start().await;
    let admin = node.admin();

    for path in ["/api/v2/approvals", "/api/v1/approvals/", "/api/v1/approvals/x/y", "/approvals"] {
        admin.get_public(path).await.expect_error_containing(404, "not_found", path);
    }
    admin.get("/approvals/%ff").await.expect_error(400, "invalid");
    admin.get("/approvals/..%2Fprincipals").await.expect_error(404, "not_found");
    for path in ["/healthz", "/readyz"] {
        admin.get_public(path).await.expect(200);
    }
}

#[tokio::test]
async fn a_wrong_method_gets_405_with_the_allowed_methods() {
    let node = Node::start().await;
    let admin = node.admin();

    let reply = send(admin.build(Method::PATCH, "/approvals")).await;
    assert_eq!(reply.headers["allow"], "POST, GET");
    assert_eq!(reply.headers["content-type"], "application/json");
    reply.expect_error(405, "method_not_allowed");

    admin.post("/approvals/stream", json!({})).await.expect_error(405, "method_not_allowed");
}

#[tokio::test]
async fn an_unknown_query_parameter_is_refused_by_name() {
    let node = Node::start().await;
    let admin = node.admin();

    admin.get("/me?verbose=1").await.expect_error_containing(400, "invalid", "verbose");
    admin.post("/approvals?wait=5", deploy()).await.expect_error_containing(400, "invalid", "wait");
}
