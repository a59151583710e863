//! A socket wrapper that enforces a connection's read and write timeouts.
//!
//! hyper has a single timeout for both a slow request head and an idle connection, and closes the
//! connection without a response. That does not suit a node: load balancers need a long idle timeout,
//! and a slow client should get a 408 that explains the problem. So the timeouts are enforced here,
//! according to the phase that the connection is in:
//!
//! ```text
//! ReadingHead ─(head parsed)─► Handling ─(response ready)─► Idle ─(next byte)─► ReadingHead
//! HEAD_TIMEOUT                 no read timeout              IDLE_TIMEOUT
//! ```

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::Response;
use hyper::body::Body;
use hyper::header::{CONNECTION, HeaderValue};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, ReadBuf};
use tokio::time::{Instant, Sleep, sleep, timeout};

/// The time allowed from the start of a connection, or the first byte of a later request, to the end of
/// the request's head.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// The time allowed between requests, which is longer than load balancers keep an idle connection. It is
/// also how long a write may be blocked by a client that reads nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(620);

/// How long a closing connection keeps discarding input, so that the client can read the last response.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

const HEAD_TIMEOUT_BODY: &str =
    r#"{"error":"the call's headers took over 10 s to arrive: send them at once","code":"timeout"}"#;

#[derive(Clone, Copy)]
enum Phase {
    ReadingHead {
        since: Instant,
    },
    /// The API is handling a request, and applies its own timeouts to reading the body.
    Handling,
    Idle {
        since: Instant,
    },
}

/// Lets the HTTP service tell its connection's [`TimeoutStream`] when each request starts and ends.
#[derive(Clone)]
pub struct RequestTracker {
    phase: Arc<Mutex<Phase>>,
}

impl RequestTracker {
    pub fn request_started(&self) {
        *self.phase.lock() = Phase::Handling;
    }

    /// Starts the idle timeout. A response of unknown length is a stream, whose end is not visible here,
    /// so that response is made the connection's last instead.
    pub fn response_ready<B: Body>(&self, mut response: Response<B>) -> Response<B> {
        if response.body().size_hint().exact().is_some() {
            *self.phase.lock() = Phase::Idle { since: Instant::now() };
        } else {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

pub struct TimeoutStream<S> {
    socket: S,
    phase: Arc<Mutex<Phase>>,
    /// This timer fires no later than the current phase's deadline. It is moved to a later deadline only
    /// after it has fired, so that a busy connection rarely has to reset it.
    read_timer: Pin<Box<Sleep>>,
    /// This timer runs while a write is blocked.
    write_timer: Option<Pin<Box<Sleep>>>,
    /// Whether the client should be sent a 408 before the connection closes.
    head_timed_out: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> TimeoutStream<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            phase: Arc::new(Mutex::new(Phase::ReadingHead { since: Instant::now() })),
            read_timer: Box::pin(sleep(HEAD_TIMEOUT)),
            write_timer: None,
            head_timed_out: false,
        }
    }

    pub fn request_tracker(&self) -> RequestTracker {
        RequestTracker { phase: self.phase.clone() }
    }

    /// Closes the connection, after sending a 408 if the request's head timed out.
    pub async fn close(mut self) {
        let _ = timeout(LINGER_TIMEOUT, self.shut_down_and_drain()).await;
    }

    async fn shut_down_and_drain(&mut self) -> io::Result<()> {
        if self.head_timed_out {
            let length = HEAD_TIMEOUT_BODY.len();
            let response = format!(
                "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: application/json\r\n\
                 content-length: {length}\r\n\r\n{HEAD_TIMEOUT_BODY}"
            );
            self.socket.write_all(response.as_bytes()).await?;
        }
        self.socket.shutdown().await?;

        // Closing a socket that has unread bytes sends a TCP reset, which can destroy a response in transit.
        let mut discarded = vec![0; 16 << 10];
        while self.socket.read(&mut discarded).await? > 0 {}
        Ok(())
    }

    /// Becomes ready once `deadline` has passed.
    fn poll_read_deadline(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if deadline < self.read_timer.deadline() || self.read_timer.is_elapsed() {
            self.read_timer.as_mut().reset(deadline);
        }
        ready!(self.read_timer.as_mut().poll(context));

        // If the timer fired for an earlier deadline, the next poll resets it.
        if Instant::now() < deadline {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Passes on the result of polling a write, or fails if writes have been blocked for too long.
    fn apply_write_timeout(
        &mut self,
        context: &mut Context<'_>,
        write: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.write_timer = None;
            return write;
        }
        let timer = self.write_timer.get_or_insert_with(|| Box::pin(sleep(IDLE_TIMEOUT)));
        ready!(timer.as_mut().poll(context));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TimeoutStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        let phase = *self.phase.lock();

        if read.is_ready() {
            if let Phase::Idle { .. } = phase {
                *self.phase.lock() = Phase::ReadingHead { since: Instant::now() };
            }
            return read;
        }

        let deadline = match phase {
            Phase::Handling => return Poll::Pending,
            Phase::ReadingHead { since } => since + HEAD_TIMEOUT,
            Phase::Idle { since } => since + IDLE_TIMEOUT,
        };
        ready!(self.poll_read_deadline(context, deadline));
        self.head_timed_out = matches!(phase, Phase::ReadingHead { .. });
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TimeoutStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.apply_write_timeout(context, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.socket).poll_write_vectored(context, buffers);
        self.apply_write_timeout(context, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    /// Only flushes. [`TimeoutStream::close`] shuts the socket down, because it may have to send a 408 first.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
