//! Calls the URLs that tenants give the node, with protection against server-side request forgery.
//!
//! A request may go only to a public address, or to a network in `allow_networks`. The check is made on
//! the addresses that are connected to, after DNS resolution, so neither an unusual spelling of the host
//! nor a change of its DNS records can bypass it. An egress proxy is asked for a tunnel to the address that was
//! checked, and never to resolve a name. No redirect is followed.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use countersign_actors::{HttpClient, OutboundRequest, OutboundResponse};
use countersign_core::Label;
use countersign_core::base::network::is_permitted;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::header::{AUTHORIZATION, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{Method, Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::{Service, ServiceExt as _, service_fn};
use url::{Position, Url};

/// How long a server has to respond.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);

/// The error code of a request to an address that is not permitted.
const ADDRESS_REFUSED: Label = Label::from_static("address_refused");
const NO_ANSWER: Label = Label::from_static("no_answer");

type BoxError = Box<dyn Error + Send + Sync>;
type PooledClient = Client<HttpsConnector<GuardedConnector>, Full<Bytes>>;

pub struct GuardedHttpClient {
    connector: GuardedConnector,
    /// The client is built on first use, because building it loads the system's root certificates.
    client: OnceLock<Option<PooledClient>>,
}

impl GuardedHttpClient {
    pub fn new(allow_networks: Vec<IpNet>, egress_proxy: Option<Url>) -> Self {
        let connector = GuardedConnector {
            allow_networks: allow_networks.into(),
            egress_proxy: egress_proxy.map(Arc::new),
        };
        Self { connector, client: OnceLock::new() }
    }

    async fn exchange(&self, request: OutboundRequest) -> Result<OutboundResponse, Label> {
        let max_response_size = request.max_response_size;
        let request = to_hyper(request).map_err(|_| ADDRESS_REFUSED)?;
        let response = self.client()?.request(request).await.map_err(|error| error_code(&error))?;

        let status = response.status().as_u16();
        let retry_after = response.headers().get(RETRY_AFTER).and_then(parse_retry_after);
        let body = match max_response_size {
            Some(limit) => {
                Limited::new(response.into_body(), limit).collect().await.map_err(|_| NO_ANSWER)?.to_bytes()
            }
            None => Bytes::new(),
        };
        Ok(OutboundResponse { status, retry_after, body })
    }

    fn client(&self) -> Result<&PooledClient, Label> {
        let client = self.client.get_or_init(|| {
            let tls = HttpsConnectorBuilder::new()
                .with_provider_and_platform_verifier(rustls::crypto::aws_lc_rs::default_provider())
                .inspect_err(|error| tracing::error!("no outbound call can be made: {error}"))
                .ok()?;
            let connector = tls.https_or_http().enable_http1().wrap_connector(self.connector.clone());
            Some(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
        });
        client.as_ref().ok_or(Label::from_static("no_tls_roots"))
    }
}

impl HttpClient for GuardedHttpClient {
    fn send(&self, request: OutboundRequest) -> BoxFuture<'_, Result<OutboundResponse, Label>> {
        Box::pin(async {
            let exchange = tokio::time::timeout(RESPONSE_TIMEOUT, self.exchange(request));
            exchange.await.unwrap_or(Err(Label::from_static("timeout")))
        })
    }
}

fn to_hyper(request: OutboundRequest) -> Result<Request<Full<Bytes>>, BoxError> {
    let url = Url::parse(request.url.expose())?;
    let mut builder = Request::builder()
        .method(if request.body.is_some() { Method::POST } else { Method::GET })
        .uri(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]));
    for (name, value) in &request.headers {
        builder = builder.header(name, value.expose());
    }
    let mut built = builder.body(Full::new(request.body.unwrap_or_default()))?;

    let headers = built.headers_mut();
    headers
        .entry(USER_AGENT)
        .or_insert(HeaderValue::from_static(concat!("countersign/", env!("CARGO_PKG_VERSION"))));
    if let Some(credentials) = basic_credentials(&url) {
        headers.entry(AUTHORIZATION).or_insert(credentials);
    }
    Ok(built)
}

/// The header for the user name and password in `url`, if it has them.
fn basic_credentials(url: &Url) -> Option<HeaderValue> {
    let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&credentials).collect::<Vec<_>>());
    HeaderValue::try_from(format!("Basic {encoded}")).ok().filter(|_| credentials != ":")
}

/// The header is a number of seconds, or a date.
fn parse_retry_after(header: &HeaderValue) -> Option<u64> {
    let text = header.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().or_else(|| until_date().map(|wait| wait.as_secs() + 1))
}

#[derive(Debug, thiserror::Error)]
enum ConnectError {
    #[error("the address is not public")]
    NoPermittedAddress,
    #[error("the egress proxy opened no tunnel")]
    NoTunnel,
}

fn error_code(error: &hyper_util::client::legacy::Error) -> Label {
    let mut causes = std::iter::successors(Some(error as &dyn Error), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref()) {
        Some(ConnectError::NoPermittedAddress) => ADDRESS_REFUSED,
        Some(ConnectError::NoTunnel) => Label::from_static("proxy_failed"),
        None if error.is_connect() => Label::from_static("connect_failed"),
        None => NO_ANSWER,
    }
}

/// Opens TCP connections to permitted addresses only.
#[derive(Clone)]
struct GuardedConnector {
    allow_networks: Arc<[IpNet]>,
    egress_proxy: Option<Arc<Url>>,
}

impl GuardedConnector {
    async fn connect(self, uri: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let mut addresses =
            countersign_actors::resolve(format!("{}:{port}", uri.host().unwrap_or_default())).await?;
        addresses.retain(|address| is_permitted(address.ip(), &self.allow_networks));
        if addresses.is_empty() {
            return Err(ConnectError::NoPermittedAddress.into());
        }
        if let Some(proxy) = &self.egress_proxy {
            return open_tunnel(proxy, addresses).await;
        }

        // The connector tries IPv6 and IPv4 side by side. Its resolver gives it only what has been checked.
        let checked = service_fn(move |_| std::future::ready(io::Result::Ok(addresses.clone().into_iter())));
        let mut connector = HttpConnector::new_with_resolver(checked);
        connector.enforce_http(false);
        connector.set_nodelay(true);
        Ok(connector.oneshot(uri).await?)
    }
}

async fn open_tunnel(proxy: &Url, mut addresses: Vec<SocketAddr>) -> Result<TokioIo<TcpStream>, BoxError> {
    let mut tunnel = Tunnel::new(proxy.origin().ascii_serialization().parse()?, HttpConnector::new());
    if let Some(credentials) = basic_credentials(proxy) {
        tunnel = tunnel.with_auth(credentials);
    }
    // The node cannot tell whether the proxy has IPv6.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    for address in addresses {
        if let Ok(stream) = tunnel.clone().oneshot(format!("http://{address}").parse()?).await {
            return Ok(stream);
        }
    }
    Err(ConnectError::NoTunnel.into())
}

impl Service<Uri> for GuardedConnector {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}
