//! The HTTP listener of the node and the MCP gateway: accepts connections, does the TLS handshake, and serves HTTP/1.1 on each.
//!
//! Connections are driven by hyper directly, and not by warp's own server, so that they can have limits
//! and timeouts. A request passes through these layers:
//!
//! ```text
//! TCP ─► TLS (optional) ─► TimeoutStream ─► hyper ─► warp filter ─► the handler
//! ```

mod filter;
mod timeout_stream;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use self::filter::ApiFilter;
pub use self::filter::api_filter;
use self::timeout_stream::{HEAD_TIMEOUT, TimeoutStream};
use self::tls::ReloadingTls;
use super::config::TlsFiles;

/// The limit on connections, unless the limit on open files is lower. Further ones wait to be accepted.
const MAX_CONNECTIONS: u64 = 65_536;

/// The file descriptors that are reserved for the store and for webhooks.
const RESERVED_FILES: u64 = 512;

/// The limit on the size of a request's head, and on the output that is buffered for a slow reader.
const MAX_BUFFER_BYTES: usize = 64 << 10;

/// The limit on what the kernel holds for a client that is not reading. By default it holds megabytes, which
/// for thousands of unread streams would use up the memory that all the machine's sockets share.
const MAX_UNSENT_BYTES: u32 = 64 << 10;

const LISTEN_BACKLOG: u32 = 4096;

/// The pause after a failed `accept`, so that a lasting error does not cause a busy loop.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct Listener {
    socket: TcpListener,
    tls: Option<ReloadingTls>,
    pub max_connections: usize,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<&TlsFiles>) -> Result<Self> {
        let tls = tls.map(ReloadingTls::load).transpose().context("TLS")?;
        let socket = bind_socket(address).with_context(|| {
            format!("cannot listen on {address}; stop what does, or choose another address")
        })?;
        raise_open_file_limit();
        Ok(Self { socket, tls, max_connections: connection_limit() })
    }

    /// The bound address, which has the real port if the configured port is 0.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    /// Accepts connections until `shutdown` changes, and then waits for the requests in flight.
    pub async fn serve(mut self, filter: ApiFilter, mut shutdown: watch::Receiver<bool>) {
        let mut connections = JoinSet::new();

        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept(), if connections.len() < self.max_connections => accepted,
                Some(_) = connections.join_next() => continue,
                _ = shutdown.changed() => break,
            };
            match accepted {
                Ok((socket, _)) => {
                    let _ = socket.set_nodelay(true);
                    let _ = SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
                    match self.tls.as_mut().map(ReloadingTls::acceptor) {
                        Some(tls) => {
                            connections.spawn(serve_tls(socket, tls, filter.clone(), shutdown.clone()))
                        }
                        None => connections.spawn(serve_http(socket, filter.clone(), shutdown.clone())),
                    };
                }
                Err(error) => {
                    tracing::warn!("a connection cannot be accepted: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }

        drop(self.socket);
        connections.join_all().await;
    }
}

fn bind_socket(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

/// Raises the soft limit on open files to the hard limit. If that fails, the old limit stays.
fn raise_open_file_limit() {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit });
}

/// Connections get the file descriptors that are not reserved, and always at least half of them.
fn connection_limit() -> usize {
    let max_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let available = max_files.saturating_sub(RESERVED_FILES).max(max_files / 2);
    available.min(MAX_CONNECTIONS) as usize
}

async fn serve_tls(socket: TcpStream, tls: TlsAcceptor, filter: ApiFilter, shutdown: watch::Receiver<bool>) {
    if let Ok(Ok(stream)) = tokio::time::timeout(HEAD_TIMEOUT, tls.accept(socket)).await {
        serve_http(stream, filter, shutdown).await;
    }
}

/// Serves the requests of one connection until it ends or the node shuts down.
async fn serve_http(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    filter: ApiFilter,
    mut shutdown: watch::Receiver<bool>,
) {
    let mut stream = TimeoutStream::new(socket);
    let tracker = stream.request_tracker();
    let warp_service = TowerToHyperService::new(warp::service(filter));
    let service = service_fn(|request| {
        tracker.request_started();
        let tracker = tracker.clone();
        let response = warp_service.call(request);
        async move { response.await.map(|response| tracker.response_ready(response)) }
    });

    // The connection borrows the stream until the end of this block.
    {
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = shutdown.changed() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
    stream.close().await;
}
