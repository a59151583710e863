//! How long a connection may keep the node waiting.
//!
//! hyper has one timeout for a head that is slow and a connection that is idle, and says nothing as
//! it closes. A load balancer needs the second to be long, and a slow caller should hear why.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::Response;
use hyper::body::Body;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, ReadBuf};
use tokio::time::{Instant, Sleep, sleep, timeout};

/// From a connection's start, or a call's first byte, to the end of its head.
pub const HEAD_LIMIT: Duration = Duration::from_secs(10);
/// Between calls: longer than load balancers keep an idle connection. Also how long a reader may
/// take nothing of a reply or a stream.
const IDLE_LIMIT: Duration = Duration::from_secs(620);
/// How long what a caller still sends is read and dropped, so that it gets to read the last reply.
const LINGER: Duration = Duration::from_secs(2);

const TOO_SLOW: &str =
    r#"{"error":"the call's headers took over 10 s to arrive: send them at once","code":"timeout"}"#;

#[derive(Clone, Copy)]
enum Phase {
    Head(Instant),
    /// The API has timeouts of its own.
    Answering,
    Idle(Instant),
}

/// Tells a connection when its calls begin and end.
#[derive(Clone)]
pub struct Calls(Arc<Mutex<Phase>>);

impl Calls {
    pub fn begin(&self) -> Self {
        *self.0.lock() = Phase::Answering;
        self.clone()
    }

    /// A reply of unknown length is a stream, which is the connection's last.
    pub fn end<B: Body>(self, mut response: Response<B>) -> Response<B> {
        match response.body().size_hint().exact() {
            Some(_) => *self.0.lock() = Phase::Idle(Instant::now()),
            None => drop(
                response.headers_mut().insert("connection", hyper::header::HeaderValue::from_static("close")),
            ),
        }
        response
    }
}

pub struct Patient<S> {
    socket: S,
    calls: Calls,
    /// Never later than the deadline of the phase. It is put forward only when it rings.
    alarm: Pin<Box<Sleep>>,
    stalled: Option<Pin<Box<Sleep>>>,
    too_slow: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Patient<S> {
    pub fn new(socket: S) -> Self {
        let calls = Calls(Arc::new(Mutex::new(Phase::Head(Instant::now()))));
        Self { socket, calls, alarm: Box::pin(sleep(HEAD_LIMIT)), stalled: None, too_slow: false }
    }

    pub fn calls(&self) -> Calls {
        self.calls.clone()
    }

    pub async fn close(mut self) {
        let closing = async {
            if self.too_slow {
                let head =
                    "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: application/json";
                self.socket
                    .write_all(
                        format!("{head}\r\ncontent-length: {}\r\n\r\n{TOO_SLOW}", TOO_SLOW.len()).as_bytes(),
                    )
                    .await?;
            }
            self.socket.shutdown().await?;
            // Closing a socket with unread bytes resets it, which can destroy a reply on its way.
            let mut scrap = vec![0; 16 << 10];
            while self.socket.read(&mut scrap).await? > 0 {}
            io::Result::Ok(())
        };
        timeout(LINGER, closing).await.ok();
    }

    fn written(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        self.stalled
            .get_or_insert_with(|| Box::pin(sleep(IDLE_LIMIT)))
            .as_mut()
            .poll(context)
            .map(|()| Err(ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Patient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        let (read, mut phase) = (Pin::new(&mut this.socket).poll_read(context, buffer), this.calls.0.lock());
        let deadline = match (*phase, &read) {
            (Phase::Idle(_), Poll::Ready(_)) => {
                *phase = Phase::Head(Instant::now());
                return read;
            }
            (Phase::Answering, _) | (_, Poll::Ready(_)) => return read,
            (Phase::Head(since), _) => since + HEAD_LIMIT,
            (Phase::Idle(since), _) => since + IDLE_LIMIT,
        };
        if deadline < this.alarm.deadline() || this.alarm.is_elapsed() {
            this.alarm.as_mut().reset(deadline);
        }
        std::task::ready!(this.alarm.as_mut().poll(context));
        if Instant::now() < deadline {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        this.too_slow = matches!(*phase, Phase::Head(_));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Patient<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.written(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(context, parts);
        self.written(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    /// Left to [`Patient::close`], which may have a last word.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
