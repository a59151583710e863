//! A bare connection, for what an HTTP client would not send or would not show.

use serde_json::Value;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::harness::{Answer, Caller, DEADLINE};

pub struct Socket {
    stream: TcpStream,
    unread: Vec<u8>,
}

impl Socket {
    pub async fn open(caller: &Caller) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        // So that the node soon feels it when this is not read.
        socket.set_recv_buffer_size(64 << 10).unwrap();
        let address = caller.url.trim_start_matches("http://").parse().unwrap();
        Self { stream: socket.connect(address).await.unwrap(), unread: Vec::new() }
    }

    /// Sends the head of a call such as `GET /me`. Each of `headers` ends its own line.
    pub async fn begin(caller: &Caller, call: &str, headers: &str) -> Self {
        let (mut socket, (method, path)) = (Self::open(caller).await, call.split_once(' ').unwrap());
        let key = &caller.api_key;
        socket
            .send(format!(
                "{method} /api/v1{path} HTTP/1.1\r\nhost: node\r\nx-api-key: {key}\r\n{headers}\r\n"
            ))
            .await;
        socket
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).await.unwrap();
    }

    pub async fn send_chunk(&mut self, chunk: &str) {
        self.send(format!("{:x}\r\n{chunk}\r\n", chunk.len())).await;
    }

    /// Says whether more came.
    async fn fill(&mut self) -> bool {
        self.unread.reserve(64 << 10);
        let read = timeout(DEADLINE, self.stream.read_buf(&mut self.unread)).await;
        read.expect("nothing came").is_ok_and(|count| count > 0)
    }

    /// What comes up to and including `end`.
    pub async fn until(&mut self, end: &str) -> String {
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread[searched..].windows(end.len()).position(|it| it == end.as_bytes()) {
                return String::from_utf8(self.unread.drain(..searched + at + end.len()).collect()).unwrap();
            }
            searched = self.unread.len().saturating_sub(end.len());
            assert!(self.fill().await, "it closed before {end:?}: {}", String::from_utf8_lossy(&self.unread));
        }
    }

    /// The next reply. It has no headers.
    pub async fn answer(&mut self) -> Answer {
        let head = self.until("\r\n\r\n").await;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(0, |length| length.parse().unwrap());
        while self.unread.len() < length {
            assert!(self.fill().await, "the body was cut short");
        }
        let text = String::from_utf8(self.unread.drain(..length).collect()).unwrap();
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        Answer { status: head[9..12].parse().unwrap(), headers: Default::default(), text, json }
    }

    pub async fn is_closed(&mut self) -> bool {
        self.unread.is_empty() && !self.fill().await
    }
}
