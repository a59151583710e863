//! Tests of retries and failover, against mock servers that follow a script.

use std::sync::Arc;

use countersign_core::api::SubmitBody;
use countersign_core::base::signature::SigningSecret;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::*;

/// What a mock server does with one request.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// Closes the connection without a response.
    Disconnect,
    /// Sends a response. Further header lines may follow the status in `status`.
    Respond { status: &'static str, body: &'static str },
}

const SUCCESS: Step = Step::Respond { status: "204 No Content", body: "" };
const REPLAY: Step = Step::Respond {
    status: "401 Unauthorized",
    body: r#"{"error":"signature replay","code":"signature_replay"}"#,
};
const NOT_FOUND: Step =
    Step::Respond { status: "404 Not Found", body: r#"{"error":"there is none","code":"not_found"}"# };
const NO_LEADER: Step =
    Step::Respond { status: "503 Unavailable", body: r#"{"error":"no leader","code":"unavailable"}"# };
const QUOTA_EXCEEDED_BODY: &str = r#"{"error":"full","code":"quota_exceeded"}"#;

struct MockServer {
    url: String,
    /// The request line and headers of each request that was received.
    request_heads: Arc<Mutex<Vec<String>>>,
}

impl MockServer {
    async fn start(script: &[Step]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, request_heads: Arc::default() };

        let request_heads = server.request_heads.clone();
        let mut script = Vec::from(script).into_iter();
        tokio::spawn(async move {
            loop {
                let (mut socket, _) = listener.accept().await.unwrap();
                let head = read_request(&mut socket).await;
                request_heads.lock().push(head);

                if let Some(Step::Respond { status, body }) = script.next() {
                    let length = body.len();
                    let response = format!(
                        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
                    );
                    socket.write_all(response.as_bytes()).await.unwrap();
                }
            }
        });
        server
    }

    /// The value of the header `name` in each request that was received.
    fn received_headers(&self, name: &str) -> Vec<String> {
        self.request_heads.lock().iter().map(|head| find_header(head, name)).collect()
    }
}

/// Reads one request, discards its body and returns its head.
async fn read_request(socket: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap().into());
    }
    let body_length = find_header(&head, "content-length").parse().unwrap_or(0);
    socket.read_exact(&mut vec![0; body_length]).await.unwrap();
    head
}

fn find_header(head: &str, name: &str) -> String {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default().into()
}

/// A port that is bound but not listening, so that it refuses connections and no other test can take it.
struct ClosedPort {
    url: String,
    _socket: TcpSocket,
}

impl ClosedPort {
    fn bind() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { url: format!("http://{}", socket.local_addr().unwrap()), _socket: socket }
    }
}

fn signing_secret() -> SigningSecret {
    SigningSecret::Hmac("secret".into())
}

async fn send_signed(urls: &str) -> Result<ApiResponse> {
    let client = Client::new(urls, &"key".into()).unwrap().with_signing_secret(signing_secret());
    client.fetch_text(ApiRequest::delete("/peers/acme").signed()).await
}

#[tokio::test]
async fn failover_keeps_the_signature() {
    let down = ClosedPort::bind();
    let partitioned = MockServer::start(&[NO_LEADER]).await;
    let healthy = MockServer::start(&[SUCCESS]).await;

    send_signed(&format!("{},{},{}", down.url, partitioned.url, healthy.url)).await.unwrap();

    assert_eq!(partitioned.received_headers(SIGNATURE_HEADER), healthy.received_headers(SIGNATURE_HEADER));
}

#[tokio::test]
async fn an_error_after_an_attempt_in_doubt_is_indeterminate() {
    for script in [[Step::Disconnect, REPLAY], [NO_LEADER, REPLAY], [Step::Disconnect, NOT_FOUND]] {
        let server = MockServer::start(&script).await;
        assert!(matches!(send_signed(&server.url).await, Err(Error::Indeterminate(_))), "{script:?}");

        let signatures = server.received_headers(SIGNATURE_HEADER);
        assert_eq!(signatures, [signatures[0].clone(), signatures[0].clone()]);
    }
}

#[tokio::test]
async fn a_node_that_takes_no_nonce_is_sent_a_signature_without_one() {
    let refusal =
        Step::Respond { status: "401 Unauthorized", body: r#"{"error":"no","code":"bad_signature"}"# };
    let server = MockServer::start(&[refusal, SUCCESS]).await;
    send_signed(&server.url).await.unwrap();

    let has_nonce: Vec<_> =
        server.request_heads.lock().iter().map(|head| head.contains(NONCE_HEADER)).collect();
    assert_eq!(has_nonce, [true, false]);
}

#[tokio::test]
async fn a_write_that_reached_no_node_is_reported_as_unavailable() {
    let down = ClosedPort::bind();
    let result = send_signed(&down.url).await;
    assert!(matches!(result, Err(Error::Unavailable(cause)) if cause.contains(&down.url)));
}

#[tokio::test]
async fn a_submit_is_retried_with_its_idempotency_key_and_the_retry_is_trusted() {
    let server = MockServer::start(&[Step::Disconnect, NOT_FOUND]).await;
    let client = Client::anonymous(&server.url).unwrap();
    let body = SubmitBody::new("deploy".parse().unwrap());

    let error = client.submit(&body, &"k1".parse().unwrap()).await.unwrap_err();

    assert_eq!(error.code(), Some(RefusalCode::NotFound));
    assert_eq!(server.received_headers("idempotency-key"), ["k1", "k1"]);
}

#[tokio::test]
async fn a_429_with_a_long_retry_after_is_not_retried() {
    let rate_limited =
        Step::Respond { status: "429 Too Many\r\nretry-after: 3600", body: QUOTA_EXCEEDED_BODY };
    let server = MockServer::start(&[rate_limited, SUCCESS]).await;
    assert_eq!(send_signed(&server.url).await.unwrap_err().code(), Some(RefusalCode::QuotaExceeded));
}

#[tokio::test]
async fn a_503_with_a_long_retry_after_is_not_retried() {
    let unavailable = Step::Respond { status: "503 Unavailable\r\nretry-after: 3600", body: "" };
    let server = MockServer::start(&[unavailable, SUCCESS]).await;
    assert!(matches!(send_signed(&server.url).await, Err(Error::Indeterminate(_))));
}

#[tokio::test]
async fn a_429_with_a_short_retry_after_is_retried_with_a_new_signature() {
    let rate_limited = Step::Respond { status: "429 Too Many\r\nretry-after: 0", body: QUOTA_EXCEEDED_BODY };
    let server = MockServer::start(&[rate_limited, SUCCESS]).await;
    send_signed(&server.url).await.unwrap();

    let signatures = server.received_headers(SIGNATURE_HEADER);
    assert_ne!(signatures[0], signatures[1]);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let redirect = Step::Respond { status: "307 Elsewhere\r\nlocation: /elsewhere", body: "" };
    let server = MockServer::start(&[redirect, SUCCESS]).await;
    assert!(matches!(send_signed(&server.url).await, Err(Error::InvalidResponse(_))));
    assert_eq!(server.request_heads.lock().len(), 1);
}

#[tokio::test]
async fn a_path_prefix_is_sent_but_not_signed() {
    let server = MockServer::start(&[SUCCESS]).await;
    send_signed(&format!("{}/gate/", server.url)).await.unwrap();
    assert!(server.request_heads.lock()[0].starts_with("DELETE /gate/api/v1/peers/acme "));

    let timestamp = &server.received_headers(TIMESTAMP_HEADER)[0];
    let nonce = &server.received_headers(NONCE_HEADER)[0];
    let signature =
        signing_secret().sign_bytes(format!("v2.{nonce}.{timestamp}.DELETE./api/v1/peers/acme.").as_bytes());
    assert_eq!(server.received_headers(SIGNATURE_HEADER), [signature.to_string()]);
}
