//! The HTTP socket: connections, TLS, and warp under hyper's builder, which has the timeouts.

mod patience;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign_core::Code;
use futures_util::{StreamExt as _, TryStreamExt as _};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use warp::filters::BoxedFilter;
use warp::{Filter as _, Reply as _};

use self::patience::{HEAD_LIMIT, Patient};
use super::api::{Api, Body, Call, Head};
use super::config::{Config, Tls};

/// The most connections, unless the process may open fewer files. More wait to be accepted.
const CONNECTION_LIMIT: u64 = 65_536;
/// Files that are kept back for the store and for webhooks.
const SPARE_FILES: u64 = 512;
/// The most bytes in a call's head, and in what is buffered for a reader that is slow.
const BUFFER_LIMIT: usize = 64 << 10;

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

fn acceptor(Tls { cert, key }: &Tls) -> Result<TlsAcceptor> {
    let read = |name: &str, path: &Path| {
        let text = std::fs::read_to_string(path);
        let text = text.with_context(|| format!("{name}: {} cannot be read as PEM", path.display()))?;
        anyhow::Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    let chain = CertificateDer::pem_slice_iter(read("cert", cert)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.with_context(|| format!("cert: {} cannot be read as PEM", cert.display()))?;
    ensure!(!chain.is_empty(), "cert: {} holds no PEM certificate", cert.display());
    let key = PrivateKeyDer::from_pem_slice(read("key", key)?.as_bytes())
        .with_context(|| format!("key: {} cannot be read as a PEM private key", key.display()))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.context("cert and key must be a certificate chain and its own key")?).into())
}

/// Hands every call to the API, which has the table of routes.
fn filter(api: Arc<Api>) -> BoxedFilter<(warp::reply::Response,)> {
    let query = warp::query::raw().or(warp::any().map(String::new)).unify();
    let head = warp::method().and(warp::path::full()).and(query).and(warp::header::headers_cloned());
    let head = head.map(|method, path: warp::path::FullPath, query, headers| Head {
        method,
        path: path.as_str().into(),
        query,
        headers,
    });
    let answer = move |head: Head, body| {
        let api = api.clone();
        async move {
            let unread = Arc::new(AtomicBool::new(head.has_body()));
            let mut reply = api.answer(Call::new(head, chunks(body, unread.clone()))).await;
            // hyper hangs up on a body that was left unread. A client that is not told so loses its next call.
            if unread.load(Ordering::Relaxed) {
                reply.headers.insert(CONNECTION, HeaderValue::from_static("close"));
            }
            let mut response = match reply.body {
                Body::Whole(bytes) => warp::reply::Response::new(bytes.into()),
                Body::Stream(stream) => {
                    // warp wants a stream that is `Sync`.
                    let stream = parking_lot::Mutex::new(stream);
                    let stream =
                        futures_util::stream::poll_fn(move |context| stream.lock().poll_next_unpin(context));
                    warp::reply::stream(stream.map(Ok::<_, std::convert::Infallible>)).into_response()
                }
            };
            (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
            response
        }
    };
    head.and(warp::body::stream()).then(answer).boxed()
}

/// Clears `unread` at the end of the body.
fn chunks(
    body: impl futures_util::Stream<Item = Result<impl bytes::Buf, warp::Error>> + Send + 'static,
    unread: Arc<AtomicBool>,
) -> futures_util::stream::BoxStream<'static, countersign_core::Result<bytes::Bytes>> {
    let body = body.map_ok(|mut chunk| chunk.copy_to_bytes(chunk.remaining()));
    let end = futures_util::stream::poll_fn(move |_| {
        unread.store(false, Ordering::Relaxed);
        Poll::Ready(None)
    });
    body.map_err(|error| Code::Invalid.because(format!("the body cannot be read: {error}")))
        .chain(end)
        .boxed()
}

impl Listener {
    pub async fn bind(config: &Config) -> Result<Self> {
        let tls = config.tls.as_ref().map(acceptor).transpose().context("[tls]")?;
        let listen = || {
            let socket = if config.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(config.listen)?;
            socket.listen(4096)
        };
        Ok(Self {
            socket: listen().with_context(|| {
                format!("cannot listen on {}; stop what does, or set `listen`", config.listen)
            })?,
            tls,
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    /// Serves until `stopping`, and then until the calls that are under way have been answered.
    pub async fn serve(self, api: Arc<Api>, mut stopping: watch::Receiver<bool>) {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = files.saturating_sub(SPARE_FILES).max(files / 2).min(CONNECTION_LIMIT) as usize;
        let (filter, mut connections) = (filter(api), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept(), if connections.len() < limit => accepted,
                Some(_) = connections.join_next() => continue,
                _ = stopping.changed() => break,
            };
            let Ok((socket, _)) =
                accepted.inspect_err(|error| tracing::warn!("a connection cannot be accepted: {error}"))
            else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            socket.set_nodelay(true).ok();
            let (filter, stopping) = (filter.clone(), stopping.clone());
            match self.tls.clone() {
                None => connections.spawn(converse(socket, filter, stopping)),
                Some(tls) => connections.spawn(async move {
                    if let Ok(Ok(socket)) = tokio::time::timeout(HEAD_LIMIT, tls.accept(socket)).await {
                        converse(socket, filter, stopping).await;
                    }
                }),
            };
        }
        drop(self.socket);
        connections.join_all().await;
    }
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    filter: BoxedFilter<(warp::reply::Response,)>,
    mut stopping: watch::Receiver<bool>,
) {
    let (mut socket, warp) = (Patient::new(socket), TowerToHyperService::new(warp::service(filter)));
    let calls = socket.calls();
    let service = service_fn(|request| {
        let (call, response) = (calls.begin(), warp.call(request));
        async move { response.await.map(|response| call.end(response)) }
    });
    {
        let connection = http1::Builder::new()
            .max_buf_size(BUFFER_LIMIT)
            .serve_connection(TokioIo::new(&mut socket), service);
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = stopping.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await.ok();
            }
        }
    }
    socket.close().await;
}
