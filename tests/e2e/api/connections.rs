//! HTTP framing, and the limits and timeouts of a connection.

use reqwest::Method;

use super::raw_connection::{HEALTH_CHECK, RawConnection};
use crate::harness::*;

const CHUNKED: &str = "transfer-encoding: chunked\r\n";

#[tokio::test]
async fn a_chunked_body_is_read_as_json_whatever_its_content_type() {
    let node = Node::start().await;
    let headers =
        format!("{CHUNKED}content-type: application/x-www-form-urlencoded\r\nexpect: 100-continue\r\n");

    let mut connection = RawConnection::send_head(&node.admin(), "POST /approvals", &headers).await;
    connection.read_reply().await.expect(100);
    for chunk in [r#"{"act"#, r#"ion":"a"}"#, ""] {
        connection.send_chunk(chunk).await;
    }

    assert_eq!(connection.read_reply().await.expect(201)["action"], "a");
    assert_eq!(node.admin().count_requests().await, 1);
}

#[tokio::test]
async fn an_oversized_or_unauthenticated_body_is_refused_before_it_ends() {
    let node = Node::start().await;
    let admin = node.admin();

    // Sixteen of these chunks make up the limit of 1 MiB.
    let mut connection = RawConnection::send_head(&admin, "POST /approvals", CHUNKED).await;
    for _ in 0..17 {
        connection.send_chunk(&" ".repeat(64 << 10)).await;
    }
    connection.read_reply().await.expect_error(413, "too_large");

    for route in ["POST /approvals", "POST /invites/redeem"] {
        let mut connection = RawConnection::send_head(&admin, route, "content-length: 99999999999\r\n").await;
        connection.read_reply().await.expect_error(413, "too_large");
    }

    let wrong_key = ApiClient::new(&node.url, "wrong");
    let mut connection = RawConnection::send_head(&wrong_key, "POST /approvals", CHUNKED).await;
    connection.read_reply().await.expect_error(401, "unauthenticated");

    assert_eq!(admin.count_requests().await, 0);
}

#[tokio::test]
async fn malformed_http_is_refused() {
    let node = Node::start().await;
    let admin = node.admin();

    let mut bad_chunk_size = RawConnection::send_head(&admin, "POST /approvals", CHUNKED).await;
    bad_chunk_size.send("zz\r\n").await;
    bad_chunk_size.read_reply().await.expect_error_containing(400, "invalid", "body");

    let mut not_http = RawConnection::open(&admin).await;
    not_http.send("\x16\x03\x01 not HTTP\r\n\r\n").await;
    not_http.read_reply().await.expect(400);

    let padding = format!("x-padding: {}\r\n", "x".repeat(200_000));
    let mut huge_head = RawConnection::send_head(&admin, "GET /me", &padding).await;
    huge_head.read_reply().await.expect(431);

    assert_eq!(admin.count_requests().await, 0);
}

#[tokio::test]
async fn a_reply_announces_that_the_connection_closes_only_if_the_body_was_left_unread() {
    let node = Node::start().await;
    let admin = node.admin();
    let wrong_key = ApiClient::new(&node.url, "wrong");

    for (client, path, body_length, status, closes) in [
        (&admin, "/approvals", 2 << 20, 413, true),
        (&admin, "/nowhere", 500_000, 404, true),
        (&wrong_key, "/approvals", 500_000, 401, true),
        (&wrong_key, "/approvals", 0, 401, false),
        (&admin, "/approvals", 500_000, 400, false),
    ] {
        let reply = send(client.build(Method::POST, path).body(" ".repeat(body_length))).await;
        assert_eq!(reply.status, status, "{reply:?}");
        assert_eq!(reply.headers.contains_key("connection"), closes, "{reply:?}");
    }
}

/// The cases share one test so that their timeouts elapse together.
#[tokio::test]
async fn a_stalled_api_call_times_out_but_an_idle_connection_does_not() {
    let node = Node::start().await;
    let admin = node.admin();
    let partial_head = "POST /api/v1/approvals HTTP/1.1\r\nhost: no";

    let mut idle = RawConnection::send_head(&admin, "GET /me", "").await;
    idle.read_reply().await.expect(200);

    let silent = RawConnection::open(&admin).await;

    let mut stalled_first_head = RawConnection::open(&admin).await;
    stalled_first_head.send(partial_head).await;

    let mut stalled_second_head = RawConnection::send_head(&admin, "GET /me", "").await;
    stalled_second_head.read_reply().await.expect(200);
    stalled_second_head.send(partial_head).await;

    let mut short_body = RawConnection::send_head(&admin, "POST /approvals", "content-length: 100\r\n").await;
    short_body.send(r#"{"action":"a"}"#).await;

    let no_chunks = RawConnection::send_head(&admin, "POST /invites/redeem", CHUNKED).await;

    // Other clients are served in the meantime.
    admin.submit(deploy()).await;

    for (mut connection, cause) in [
        (silent, "headers"),
        (stalled_first_head, "headers"),
        (stalled_second_head, "headers"),
        (short_body, "body"),
        (no_chunks, "body"),
    ] {
        connection.read_reply().await.expect_error_containing(408, "timeout", cause);
        assert!(connection.is_closed().await);
    }
    idle.send(HEALTH_CHECK).await;
    idle.read_reply().await.expect(200);
    assert_eq!(admin.count_requests().await, 1);
}
