//! Bad calls get an error that names the cause, and cost nobody else anything.

use reqwest::Method;
use serde_json::json;

use super::socket::Socket;
use super::*;

const CHUNKED: &str = "transfer-encoding: chunked\r\n";

fn nested(depth: usize) -> String {
    format!(r#"{{"action":"a","arguments":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
}

/// A submit of exactly `length` bytes.
fn sized(length: usize) -> String {
    format!(r#"{{"action":"a","arguments":"{}"}}"#, "x".repeat(length - 29))
}

#[tokio::test]
async fn a_bad_body_is_refused_with_its_cause_and_makes_no_request() {
    let node = Node::start().await;
    let admin = node.admin();
    let send = |body: Vec<u8>| Answer::of(admin.request(Method::POST, "/approvals").body(body));
    let with = |field: &str| format!(r#"{{"action":"a",{field}}}"#);
    for (body, words) in [
        (String::new(), "action"),
        ("[]".into(), "object"),
        ("action=a".into(), "JSON"),
        (r#"{"action":"a""#.into(), "line 1"),
        (r#"{"action":"a"} {}"#.into(), "trailing"),
        (r#"{"action":""}"#.into(), "action"),
        (r#"{"action":7}"#.into(), "action"),
        (r#"{"action":"Countersign.policy"}"#.into(), "countersign."),
        (json!({"action": "é".repeat(129)}).to_string(), "256"),
        (with(r#""action":"b""#), "repeated"),
        (with(r#""arguments":[{"k":1,"k":2}]"#), "repeated"),
        (with(r#""arguments":18446744073709551617"#), "digits"),
        (with(r#""arguments":1e999"#), "range"),
        (with(r#""arguments":"\ud800""#), "JSON"),
        (with(r#""risk_tier":"low""#), "risk_tier"),
        (with(r#""mode":"dry""#), "simulate"),
        (with(r#""ttl":0"#), "ttl"),
        (with(r#""ttl":"10m""#), "ttl"),
        (with(&format!(r#""summary":"{}""#, "x".repeat(4097))), "4096"),
        (nested(65), "64"),
        (nested(400_000), "64"),
    ] {
        assert_refused(send(body.into()).await, 400, "invalid", words);
    }
    assert_refused(send(b"{\"action\":\"\xff\"}".into()).await, 400, "invalid", "JSON");
    assert_refused(send(sized((1 << 20) + 1).into()).await, 413, "too_large", "1048576");
    let long_key = admin.header("idempotency-key", &"k".repeat(257));
    assert_refused(long_key.post("/approvals", deploy()).await, 400, "invalid", "idempotency-key");
    assert_eq!(admin.get("/approvals").await.expect(200)["matched"], 0);

    let at_limits =
        json!({"action": "é".repeat(128), "summary": "x".repeat(4096), "ttl": u64::MAX}).to_string();
    for body in [nested(64), sized(1 << 20), at_limits, "\u{feff}{\r\n\"action\": \"a\"\r\n}\r\n".into()] {
        send(body.into()).await.expect(201);
    }
}

#[tokio::test]
async fn unknown_routes_methods_and_parameters_get_json_errors() {
    let node = Node::start().await;
    let admin = node.admin();
    for path in ["/api/v2/approvals", "/api/v1/approvals/", "/api/v1/approvals/x/y", "/approvals"] {
        assert_refused(admin.open(path).await, 404, "not_found", path);
    }
    let wrong = Answer::of(admin.request(Method::PATCH, "/approvals")).await;
    assert_eq!([&wrong.headers["allow"], &wrong.headers["content-type"]], ["POST, GET", "application/json"]);
    wrong.refused(405, "method_not_allowed");
    admin.post("/approvals/stream", json!({})).await.refused(405, "method_not_allowed");
    assert_refused(admin.get("/me?verbose=1").await, 400, "invalid", "verbose");
    assert_refused(admin.post("/approvals?wait=5", deploy()).await, 400, "invalid", "wait");
    admin.get("/approvals/%ff").await.refused(400, "invalid");
    admin.get("/approvals/..%2Fprincipals").await.refused(404, "not_found");
    for probe in ["/healthz", "/readyz"] {
        admin.open(probe).await.expect(200);
    }
}

#[tokio::test]
async fn bodies_are_read_however_they_are_framed_up_to_the_limit() {
    let node = Node::start().await;
    let admin = node.admin();
    let form =
        format!("{CHUNKED}content-type: application/x-www-form-urlencoded\r\nexpect: 100-continue\r\n");
    let mut socket = Socket::begin(&admin, "POST /approvals", &form).await;
    socket.answer().await.expect(100);
    for chunk in [r#"{"act"#, r#"ion":"a"}"#, ""] {
        socket.send_chunk(chunk).await;
    }
    assert_eq!(socket.answer().await.expect(201)["action"], "a");

    // None of these ends its body, so the refusal cannot have waited for that.
    let mut endless = Socket::begin(&admin, "POST /approvals", CHUNKED).await;
    for _ in 0..17 {
        endless.send_chunk(&" ".repeat(64 << 10)).await;
    }
    endless.answer().await.refused(413, "too_large");
    let huge = "content-length: 99999999999\r\n";
    Socket::begin(&admin, "POST /approvals", huge).await.answer().await.refused(413, "too_large");
    Socket::begin(&admin, "POST /invites/redeem", huge).await.answer().await.refused(413, "too_large");
    let stranger = Caller::new(&node.url, "wrong");
    Socket::begin(&stranger, "POST /approvals", CHUNKED).await.answer().await.refused(401, "unauthenticated");

    let mut broken = Socket::begin(&admin, "POST /approvals", CHUNKED).await;
    broken.send("zz\r\n").await;
    assert_refused(broken.answer().await, 400, "invalid", "body");
    let mut garbage = Socket::open(&admin).await;
    garbage.send("\x16\x03\x01 not HTTP\r\n\r\n").await;
    garbage.answer().await.expect(400);
    let padding = format!("x-padding: {}\r\n", "x".repeat(200_000));
    Socket::begin(&admin, "GET /me", &padding).await.answer().await.expect(431);
    assert_eq!(admin.get("/approvals").await.expect(200)["matched"], 1);
}

#[tokio::test]
async fn a_refusal_that_leaves_the_body_unread_says_that_the_connection_ends() {
    let node = Node::start().await;
    let (admin, stranger) = (node.admin(), Caller::new(&node.url, "wrong"));
    for (caller, path, length, status, closes) in [
        (&admin, "/approvals", 2 << 20, 413, true),
        (&admin, "/nowhere", 500_000, 404, true),
        (&stranger, "/approvals", 500_000, 401, true),
        (&stranger, "/approvals", 0, 401, false),
        (&admin, "/approvals", 500_000, 400, false),
    ] {
        let answer = Answer::of(caller.request(Method::POST, path).body(" ".repeat(length))).await;
        assert_eq!(
            (answer.status, answer.headers.contains_key("connection")),
            (status, closes),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn slow_headers_and_bodies_are_cut_off_but_an_idle_connection_is_not() {
    let node = Node::start().await;
    let admin = node.admin();
    let (mut idle, mut reused) =
        (Socket::begin(&admin, "GET /me", "").await, Socket::begin(&admin, "GET /me", "").await);
    idle.answer().await.expect(200);
    reused.answer().await.expect(200);
    let (silent, mut fresh) = (Socket::open(&admin).await, Socket::open(&admin).await);
    for socket in [&mut fresh, &mut reused] {
        socket.send("POST /api/v1/approvals HTTP/1.1\r\nhost: no").await;
    }
    let mut short = Socket::begin(&admin, "POST /approvals", "content-length: 100\r\n").await;
    short.send(r#"{"action":"a"}"#).await;
    let unended = Socket::begin(&admin, "POST /invites/redeem", CHUNKED).await;
    admin.submit(deploy()).await;

    for (mut socket, words) in
        [(silent, "headers"), (fresh, "headers"), (reused, "headers"), (short, "body"), (unended, "body")]
    {
        assert_refused(socket.answer().await, 408, "timeout", words);
        assert!(socket.is_closed().await);
    }
    idle.send("GET /healthz HTTP/1.1\r\nhost: node\r\n\r\n").await;
    idle.answer().await.expect(200);
    assert_eq!(admin.get("/approvals").await.expect(200)["matched"], 1);
}
