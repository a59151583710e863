//! A plain TCP connection to a node, for what an HTTP library would refuse to send or would hide.

use std::time::Instant;

use reqwest::header::HeaderMap;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::harness::{ApiClient, Reply, TIMEOUT};

pub const HEALTH_CHECK: &str = "GET /healthz HTTP/1.1\r\nhost: node\r\n\r\n";

/// The head of an API call such as `GET /me`. Each line in `extra_headers` must end with CRLF.
pub fn http_head(client: &ApiClient, method_and_path: &str, extra_headers: &str) -> String {
    let (method, path) = method_and_path.split_once(' ').unwrap();
    let key = &client.api_key;
    format!("{method} /api/v1{path} HTTP/1.1\r\nhost: node\r\nx-api-key: {key}\r\n{extra_headers}\r\n")
}

pub struct RawConnection {
    stream: TcpStream,
    /// Bytes that have been received but not yet returned to the test.
    buffer: Vec<u8>,
}

impl RawConnection {
    pub async fn open(client: &ApiClient) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        // A small buffer makes the node's writes block sooner when a test stops reading. This only saves time.
        socket.set_recv_buffer_size(64 << 10).unwrap();

        let address = client.url.trim_start_matches("http://").parse().unwrap();
        Self { stream: socket.connect(address).await.unwrap(), buffer: Vec::new() }
    }

    /// Connects, and sends the [`http_head`] of an API call.
    pub async fn send_head(client: &ApiClient, method_and_path: &str, extra_headers: &str) -> Self {
        let mut connection = Self::open(client).await;
        connection.send(&http_head(client, method_and_path, extra_headers)).await;
        connection
    }

    pub async fn send(&mut self, text: &str) {
        assert!(self.try_send(text).await, "the connection has closed");
    }

    /// Returns false if the connection has closed.
    pub async fn try_send(&mut self, text: &str) -> bool {
        self.stream.write_all(text.as_bytes()).await.is_ok()
    }

    pub async fn send_chunk(&mut self, chunk: &str) {
        self.send(&format!("{:x}\r\n{chunk}\r\n", chunk.len())).await;
    }

    /// Returns everything up to and including the next occurrence of `end`.
    pub async fn read_through(&mut self, end: &str) -> String {
        let started = Instant::now();
        let mut searched = 0;
        loop {
            let found =
                self.buffer[searched..].windows(end.len()).position(|window| window == end.as_bytes());
            if let Some(offset) = found {
                return self.take(searched + offset + end.len());
            }
            searched = self.buffer.len().saturating_sub(end.len());

            // A stream's keepalives would keep each single read from timing out.
            assert!(started.elapsed() < TIMEOUT, "timed out waiting for {end:?}");
            let open = self.fill_buffer().await;
            assert!(open, "the connection closed before {end:?}: {}", String::from_utf8_lossy(&self.buffer));
        }
    }

    pub async fn read_head(&mut self) -> String {
        self.read_through("\r\n\r\n").await
    }

    /// Reads the next reply. Its `headers` are left empty.
    pub async fn read_reply(&mut self) -> Reply {
        let head = self.read_head().await;
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(0, |length| length.parse().unwrap());

        while self.buffer.len() < length {
            assert!(self.fill_buffer().await, "the body was truncated");
        }
        Reply::new(status, HeaderMap::new(), self.take(length))
    }

    pub async fn is_closed(&mut self) -> bool {
        self.buffer.is_empty() && !self.fill_buffer().await
    }

    /// Waits for more bytes. Returns false if the connection has closed instead.
    async fn fill_buffer(&mut self) -> bool {
        self.buffer.reserve(64 << 10);
        let read = timeout(TIMEOUT, self.stream.read_buf(&mut self.buffer)).await.expect("nothing arrived");
        read.is_ok_and(|count| count > 0)
    }

    fn take(&mut self, length: usize) -> String {
        String::from_utf8(self.buffer.drain(..length).collect()).unwrap()
    }
}
