//! One HTTP/1.1 connection that costs little, since it shares the machine with what it measures.

use std::io::Write as _;
use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use countersign_core::Secret;
use countersign_core::identity::signature::SigningSecret;
use serde::Deserialize;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

#[derive(Clone)]
pub struct Credential {
    pub api_key: Secret,
    pub secret: SigningSecret,
}

impl Credential {
    pub fn header(&self) -> String {
        format!("x-api-key: {}\r\n", self.api_key.expose())
    }

    /// The headers of a signed call.
    pub fn sign(&self, method: &str, target: &str, body: &str) -> String {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let signature = self.secret.sign(now, method, target, body.as_bytes());
        format!("{}x-ai-memory-timestamp: {now}\r\nx-ai-memory-signature: {signature}\r\n", self.header())
    }
}

/// A reply with another status than the one that was expected.
#[derive(Debug, thiserror::Error)]
#[error("{status}: {body}")]
pub struct Refused {
    pub status: u16,
    body: String,
}

pub struct Connection {
    socket: TcpStream,
    buffer: Vec<u8>,
    /// How much of the buffer the last reply took.
    taken: usize,
    /// Whether the last reply ended it, as a refusal does that leaves the body unread.
    ended: bool,
    address: SocketAddr,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, buffer: Vec::new(), taken: 0, ended: false, address })
    }

    async fn fill(&mut self) -> Result<()> {
        self.buffer.reserve(4096);
        ensure!(self.socket.read_buf(&mut self.buffer).await? > 0, "the connection was closed");
        Ok(())
    }

    /// Makes a call, and gives the reply's body. A stream's is left to [`Connection::next_data`].
    pub async fn send(
        &mut self,
        (method, path): (&str, &str),
        headers: &str,
        body: &str,
        expected: u16,
    ) -> Result<&[u8]> {
        if self.ended {
            *self = Self::open(self.address).await?;
        }
        self.buffer.clear();
        write!(
            self.buffer,
            "{method} {path} HTTP/1.1\r\nhost: bench\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        )?;
        self.socket.write_all(&self.buffer).await?;
        self.buffer.clear();
        let (status, start, length) = loop {
            self.fill().await?;
            let mut headers = [httparse::EMPTY_HEADER; 24];
            let mut reply = httparse::Response::new(&mut headers);
            if let httparse::Status::Complete(start) = reply.parse(&self.buffer)? {
                let length =
                    reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
                let length = length.map_or(Ok(0), |header| String::from_utf8_lossy(header.value).parse())?;
                self.ended = reply.headers.iter().any(|header| header.value == b"close");
                break (reply.code.context("no status")?, start, length);
            }
        };
        self.taken = start + length;
        while self.buffer.len() < self.taken {
            self.fill().await?;
        }
        let body = &self.buffer[start..self.taken];
        ensure!(status == expected, Refused { status, body: String::from_utf8_lossy(body).into() });
        Ok(body)
    }

    pub async fn json<'a, T: Deserialize<'a>>(
        &'a mut self,
        call: (&str, &str),
        headers: &str,
        body: &str,
        expected: u16,
    ) -> Result<T> {
        Ok(serde_json::from_slice(self.send(call, headers, body, expected).await?)?)
    }

    pub async fn subscribe(address: SocketAddr, who: &Credential) -> Result<Self> {
        let mut connection = Self::open(address).await?;
        connection.send(("GET", "/api/v1/approvals/stream"), &who.header(), "", 200).await?;
        Ok(connection)
    }

    /// The data of the stream's next frame. The node never splits a line between two chunks.
    pub async fn next_data(&mut self) -> Result<serde_json::Value> {
        loop {
            let Some(length) = self.buffer[self.taken..].iter().position(|&byte| byte == b'\n') else {
                self.buffer.drain(..std::mem::take(&mut self.taken));
                self.fill().await?;
                continue;
            };
            self.taken += length + 1;
            if let Some(data) = self.buffer[self.taken - length - 1..self.taken].strip_prefix(b"data: ") {
                return Ok(serde_json::from_slice(data)?);
            }
        }
    }
}
