//! A minimal HTTP/1.1 client. It has to be cheap, because it shares the CPU with the nodes.

use std::io::{ErrorKind, Write as _};
use std::net::SocketAddr;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::Secret;
use countersign_core::base::signature::SigningSecret;
use serde::Deserialize;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

#[derive(Clone)]
pub struct Credential {
    pub api_key: Secret,
    pub secret: SigningSecret,
}

impl Credential {
    /// The header line that authenticates an API call.
    pub fn header(&self) -> String {
        format!("x-api-key: {}\r\n", self.api_key.expose())
    }

    /// The header lines that authenticate and sign an API call.
    pub fn signed_headers(&self, method: &str, target: &str, body: &str) -> String {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let signature = self.secret.sign(now, method, target, body.as_bytes());
        format!("{}x-ai-memory-timestamp: {now}\r\nx-ai-memory-signature: {signature}\r\n", self.header())
    }
}

#[derive(Clone, Copy)]
pub struct HttpRequest<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// Complete header lines, each ending in CRLF.
    pub headers: &'a str,
    pub body: &'a str,
}

impl<'a> HttpRequest<'a> {
    pub fn get(path: &'a str, headers: &'a str) -> Self {
        Self { method: "GET", path, headers, body: "" }
    }

    pub fn post(path: &'a str, headers: &'a str, body: &'a str) -> Self {
        Self { method: "POST", path, headers, body }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{status}: {body}")]
struct UnexpectedStatus {
    status: u16,
    body: String,
}

/// The response's status, if `error` reports a status other than the expected one.
pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<UnexpectedStatus>().map(|error| error.status)
}

struct ResponseHead {
    status: u16,
    length: usize,
    body_length: usize,
    closes_connection: bool,
}

impl ResponseHead {
    /// Returns `None` if `bytes` does not hold the whole head yet.
    fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; 24];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = response.parse(bytes)? else { return Ok(None) };

        let status = response.code.context("no status")?;
        let mut head = Self { status, length, body_length: 0, closes_connection: false };
        for header in response.headers {
            if header.name.eq_ignore_ascii_case("content-length") {
                head.body_length = str::from_utf8(header.value)?.parse()?;
            } else if header.name.eq_ignore_ascii_case("connection") {
                head.closes_connection = header.value == b"close";
            }
        }
        Ok(Some(head))
    }
}

pub struct Connection {
    address: SocketAddr,
    socket: TcpStream,
    buffer: Vec<u8>,
    /// The number of bytes at the start of `buffer` that have been parsed.
    consumed: usize,
    /// Whether the last response closed the connection. A node does that if it refuses without reading the body.
    closed: bool,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self { address, socket, buffer: Vec::new(), consumed: 0, closed: false })
    }

    /// Opens the event stream. Read it with [`Connection::next_frame`].
    pub async fn subscribe(address: SocketAddr, credential: &Credential) -> Result<Self> {
        let mut connection = Self::open(address).await?;
        connection.send(HttpRequest::get("/api/v1/approvals/stream", &credential.header()), 200).await?;
        Ok(connection)
    }

    /// Sends a request, and returns the response's body. Fails unless the response has `expected_status`.
    pub async fn send(&mut self, request: HttpRequest<'_>, expected_status: u16) -> Result<&[u8]> {
        let (status, body) = self.exchange(request).await?;
        ensure!(
            status == expected_status,
            UnexpectedStatus { status, body: String::from_utf8_lossy(body).into() }
        );
        Ok(body)
    }

    /// Sends a request, and returns the response's status and body.
    pub async fn exchange(&mut self, request: HttpRequest<'_>) -> Result<(u16, &[u8])> {
        if self.closed {
            *self = Self::open(self.address).await?;
        }
        // An exchange that fails or is cancelled leaves the connection unusable.
        self.closed = true;

        self.buffer_head(request)?;
        self.buffer.extend_from_slice(request.body.as_bytes());
        // A node that refuses a large body closes the connection without reading it. Its response can still be
        // read, and any other failure shows up there too.
        let _ = self.socket.write_all(&self.buffer).await;

        self.buffer.clear();
        let head = loop {
            self.read_more().await?;
            if let Some(head) = ResponseHead::parse(&self.buffer)? {
                break head;
            }
        };
        self.consumed = head.length + head.body_length;
        while self.buffer.len() < self.consumed {
            self.read_more().await?;
        }

        self.closed = head.closes_connection;
        Ok((head.status, &self.buffer[head.length..self.consumed]))
    }

    /// Sends a request's head, which announces its body, and nothing more.
    pub async fn send_head(&mut self, request: HttpRequest<'_>) -> Result<()> {
        self.buffer_head(request)?;
        Ok(self.socket.write_all(&self.buffer).await?)
    }

    /// The status and the start of the body of the response to [`Connection::send_head`], if it has arrived.
    pub fn response_if_any(&self) -> Result<Option<(u16, String)>> {
        let mut bytes = [0; 4096];
        match self.socket.try_read(&mut bytes) {
            Ok(0) => bail!("the connection was closed"),
            Ok(length) => {
                let head = ResponseHead::parse(&bytes[..length])?;
                Ok(head
                    .map(|head| (head.status, String::from_utf8_lossy(&bytes[head.length..length]).into())))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Like [`Connection::send`], and parses the response's body as JSON.
    pub async fn fetch_json<'a, T: Deserialize<'a>>(
        &'a mut self,
        request: HttpRequest<'_>,
        expected_status: u16,
    ) -> Result<T> {
        Ok(serde_json::from_slice(self.send(request, expected_status).await?)?)
    }

    /// Returns the data of the stream's next frame.
    ///
    /// The node never splits a line between HTTP chunks, so the chunk headers can be skipped like any other
    /// line that does not start with `data:`.
    pub async fn next_frame(&mut self) -> Result<serde_json::Value> {
        loop {
            let unread = &self.buffer[self.consumed..];
            let Some(line_length) = unread.iter().position(|&byte| byte == b'\n') else {
                self.buffer.drain(..self.consumed);
                self.consumed = 0;
                self.read_more().await?;
                continue;
            };

            self.consumed += line_length + 1;
            if let Some(data) = unread[..line_length].strip_prefix(b"data: ") {
                return Ok(serde_json::from_slice(data)?);
            }
        }
    }

    fn buffer_head(&mut self, HttpRequest { method, path, headers, body }: HttpRequest<'_>) -> Result<()> {
        let length = body.len();
        self.buffer.clear();
        write!(
            self.buffer,
            "{method} {path} HTTP/1.1\r\nhost: bench\r\n{headers}content-length: {length}\r\n\r\n"
        )?;
        Ok(())
    }

    async fn read_more(&mut self) -> Result<()> {
        self.buffer.reserve(4096);
        let length = self.socket.read_buf(&mut self.buffer).await?;
        ensure!(length > 0, "the connection was closed");
        Ok(())
    }
}
