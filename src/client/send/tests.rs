//! Retries and failover, against scripted servers.

use std::sync::Arc;

use countersign_core::approval::wire::SubmitBody;
use countersign_core::identity::signature::SigningSecret;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpSocket};

use super::*;

/// The status with any further header lines, and the body. `HANG_UP` sends nothing.
type Step = (&'static str, &'static str);

const HANG_UP: Step = ("", "");
const DONE: Step = ("204 No Content", "");
const REPLAY: Step = ("401 Unauthorized", r#"{"error":"signature replay","code":"signature_replay"}"#);
const MISSING: Step = ("404 Not Found", r#"{"error":"there is none","code":"not_found"}"#);
const NO_LEADER: Step = ("503 Unavailable", r#"{"error":"no leader","code":"unavailable"}"#);

struct Server {
    url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    async fn start(script: &[Step]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), heads: Arc::default() };
        let (heads, mut script) = (server.heads.clone(), Vec::from(script).into_iter());
        tokio::spawn(async move {
            loop {
                let (mut socket, _) = listener.accept().await.unwrap();
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    head.push(socket.read_u8().await.unwrap().into());
                }
                let length = value(&head, "content-length").parse().unwrap_or(0);
                socket.read_exact(&mut vec![0; length]).await.unwrap();
                heads.lock().push(head);
                if let Some((status, body)) = script.next().filter(|step| *step != HANG_UP) {
                    let length = body.len();
                    let reply = format!(
                        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
                    );
                    socket.write_all(reply.as_bytes()).await.unwrap();
                }
            }
        });
        server
    }

    fn sent(&self, header: &str) -> Vec<String> {
        self.heads.lock().iter().map(|head| value(head, header)).collect()
    }
}

fn value(head: &str, header: &str) -> String {
    head.lines().find_map(|line| line.strip_prefix(header)?.strip_prefix(": ")).unwrap_or_default().into()
}

/// A port that is held, and refuses connections.
fn down() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

async fn signed_call(urls: &str) -> Result<Reply> {
    let client = Client::new(urls, &"key".into()).unwrap().signing_with(SigningSecret::Hmac("secret".into()));
    client.send(Call::delete("/peers/acme").signed()).await
}

#[tokio::test]
async fn a_signed_call_keeps_its_signature_from_node_to_node() {
    let ((_held, down), cut_off, sound) =
        (down(), Server::start(&[NO_LEADER]).await, Server::start(&[DONE]).await);
    signed_call(&format!("{down},{},{}", cut_off.url, sound.url)).await.unwrap();
    assert_eq!(cut_off.sent(SIGNATURE_HEADER), sound.sent(SIGNATURE_HEADER));
}

#[tokio::test]
async fn after_a_lost_reply_no_refusal_is_taken_as_the_answer() {
    for script in [[HANG_UP, REPLAY], [NO_LEADER, REPLAY], [HANG_UP, MISSING]] {
        let server = Server::start(&script).await;
        assert!(matches!(signed_call(&server.url).await, Err(Error::Unknown(_))), "{script:?}");
        let signatures = server.sent(SIGNATURE_HEADER);
        assert_eq!(signatures, [signatures[0].clone(), signatures[0].clone()]);
    }
}

#[tokio::test]
async fn a_signature_that_an_identical_call_spent_is_dated_a_second_later() {
    let server = Server::start(&[REPLAY, DONE]).await;
    signed_call(&server.url).await.unwrap();
    let timestamps: Vec<u64> =
        server.sent(TIMESTAMP_HEADER).iter().map(|text| text.parse().unwrap()).collect();
    assert_eq!(timestamps, [timestamps[0], timestamps[0] + 1]);
}

#[tokio::test]
async fn a_write_that_reached_no_node_is_known_not_to_have_happened() {
    let (_held, down) = down();
    assert!(matches!(signed_call(&down).await, Err(Error::Unavailable(cause)) if cause.contains(&down)));
}

#[tokio::test]
async fn a_submit_is_repeated_under_its_key_and_the_repeat_is_believed() {
    let server = Server::start(&[HANG_UP, MISSING]).await;
    let body = SubmitBody::new("deploy".parse().unwrap());
    let error =
        Client::anonymous(&server.url).unwrap().submit(&body, &"k1".parse().unwrap()).await.unwrap_err();
    assert_eq!(error.code(), Some(Code::NotFound));
    assert_eq!(server.sent("idempotency-key"), ["k1", "k1"]);
}

#[tokio::test]
async fn nothing_is_sent_again_before_its_retry_after() {
    let full = ("429 Too Many\r\nretry-after: 3600", r#"{"error":"full","code":"quota_exceeded"}"#);
    let server = Server::start(&[full, DONE]).await;
    assert_eq!(signed_call(&server.url).await.unwrap_err().code(), Some(Code::QuotaExceeded));

    let server = Server::start(&[("503 Unavailable\r\nretry-after: 3600", ""), DONE]).await;
    assert!(matches!(signed_call(&server.url).await, Err(Error::Unknown(_))));

    let server = Server::start(&[("429 Too Many\r\nretry-after: 0", full.1), DONE]).await;
    signed_call(&server.url).await.unwrap();
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let server = Server::start(&[("307 Elsewhere\r\nlocation: /elsewhere", ""), DONE]).await;
    assert!(matches!(signed_call(&server.url).await, Err(Error::Unreadable(_))));
    assert_eq!(server.heads.lock().len(), 1);
}

#[tokio::test]
async fn a_prefix_is_sent_but_not_signed() {
    let server = Server::start(&[DONE]).await;
    signed_call(&format!("{}/gate/", server.url)).await.unwrap();
    assert!(server.heads.lock()[0].starts_with("DELETE /gate/api/v1/peers/acme "));
    let timestamp = server.sent(TIMESTAMP_HEADER)[0].parse().unwrap();
    let signature = SigningSecret::Hmac("secret".into()).sign(timestamp, "DELETE", "/api/v1/peers/acme", b"");
    assert_eq!(server.sent(SIGNATURE_HEADER), [signature.to_string()]);
}
